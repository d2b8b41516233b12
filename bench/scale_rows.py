"""What a full node costs."""

from commands import Row, mpi, starts_a_second

RANKS = 128
JOB = "footprint 65536"
RANKS_IN_A_GIB = f"awk '{{ print {RANKS} * 1024 / $2 }}'"


def starts(ranks: int) -> str:
    return starts_a_second(mpi("start 0", ranks))


SCALE_ROWS = [
    Row(
        f"MPI memory after all-to-alls, {RANKS} ranks",
        "ranks/GiB",
        f"devmpi run -n {RANKS} mpi-scale {JOB} | {RANKS_IN_A_GIB}",
        {"ompi": f"PROGRAM=scale RANKS={RANKS} peer ompi {JOB} | {RANKS_IN_A_GIB}"},
        "2 ×",
    ),
    Row(
        "MPI_Init, 320 ranks",
        "/s",
        starts(320),
        {},
        "1 × limit",
        {"32 ranks ÷ 10": f"{starts(32)} | awk '{{ print $1 / 10 }}'"},
    ),
]
