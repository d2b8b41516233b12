"""What a full node costs."""

from commands import Row

RANKS = 128
JOB = "footprint 65536"
RANKS_IN_A_GIB = f"awk '{{ print {RANKS} * 1024 / $2 }}'"

SCALE_ROWS = [
    Row(
        f"MPI memory after all-to-alls, {RANKS} ranks",
        "ranks/GiB",
        f"devmpi run -n {RANKS} mpi-scale {JOB} | {RANKS_IN_A_GIB}",
        {"ompi": f"PROGRAM=scale RANKS={RANKS} peer ompi {JOB} | {RANKS_IN_A_GIB}"},
        "2 ×",
    ),
]
