"""Every collective from 8 B to 4 MiB, with fixed and changing roots, and warm and cold buffers."""

from commands import KIB, MIB, MILLIONS, PEERS, YIELDING, Row, peers, size_name

SIZES = [8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, MIB, 4 * MIB]
ROOTED = ["bcast", "gather", "scatter", "reduce"]
ROOTLESS = ["allgather", "alltoall", "allreduce", "reduce_scatter", "scan"]
TARGET = "none slower, mean 2 ×"


def row(name: str, job: str, ranks: int = 2, names: str = PEERS) -> Row:
    ours = f"devmpi run -n {ranks} mpi-collectives {job}"
    theirs = {peer: f"PROGRAM=collectives {it}" for peer, it in peers(job, ranks, names).items()}
    return Row(name, MILLIONS, ours, theirs, TARGET)


def by_size(call: str, options: str) -> list[Row]:
    return [row(size_name(size), f"{call} {size} {options}") for size in SIZES]


def crowded(ranks: int) -> list[Row]:
    jobs = ["barrier 0", *(f"{call} {size}" for call in ROOTED + ROOTLESS for size in [8, 32768])]
    return [row(job, f"{job} changing", ranks, YIELDING) for job in jobs]


COLLECTIVE_SWEEPS = {
    ", ".join([f"collective {call}", *options.split()]): by_size(call, options)
    for call in ROOTED + ROOTLESS
    for options in ["", "cold", "allocated"] + ["changing", "changing cold"] * (call in ROOTED)
} | {f"collectives, {ranks} ranks": crowded(ranks) for ranks in [8, 32]}
