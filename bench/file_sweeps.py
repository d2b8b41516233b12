"""Parallel file I/O in the shapes that `files.c` describes, small and large."""

from commands import GB, KIB, MIB, Row, peers, size_name

CASES = [(shape, size) for shape in ["block", "cube"] for size in [4 * KIB, 16 * MIB]]
# Some peers would take minutes over 16 MiB of such pieces.
CASES += [("8", 4 * KIB), ("8", 256 * KIB)]
# Open MPI's I/O is the same over UCX.
PEERS = "impi ompi mpich"


def row(shape: str, size: int, call: str) -> Row:
    job = f"{shape} {size} {call}"
    theirs = {name: f"PROGRAM=files {it}" for name, it in peers(job, names=PEERS).items()}
    ours = f"devmpi run -n 2 mpi-files {job}"
    return Row(f"{shape} {size_name(size)}", GB, ours, theirs, "none slower")


FILE_SWEEPS = {
    f"file {call}": [row(shape, size, call) for shape, size in CASES]
    for call in ["write", "read", "write all", "read all"]
}
