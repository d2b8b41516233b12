"""Derived datatypes of many shapes, which `shapes.c` describes."""

from commands import KIB, MIB, Row, peers, size_name

SHAPES = ["4", "12", "24", "1000", "picked", "indexed", "structs", "particles"]
CASES = [(shape, size) for size in [32 * KIB, MIB] for shape in SHAPES]
# The cube around a face of 1 MiB would take 370 MiB.
CASES += [(face, 32 * KIB) for face in ["rows", "column"]]


def row(shape: str, size: int) -> Row:
    job = f"{shape} {size}"
    theirs = {name: f"PROGRAM=shapes {command}" for name, command in peers(job).items()}
    ours = f"devmpi run -n 2 mpi-shapes {job}"
    return Row(f"{shape} {size_name(size)}", "", ours, theirs, "none slower, mean 1.5 ×")


DATATYPE_ROWS = [row(shape, size) for shape, size in CASES]
