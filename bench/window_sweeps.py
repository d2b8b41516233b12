"""One-sided calls in each kind of epoch, which `windows.c` describes."""

from commands import KIB, MIB, MILLIONS, Row, peers, size_name

SIZES = [8, 4 * KIB, 64 * KIB, MIB]
CASES = [
    *((call, size) for call in ["put", "get", "accumulate"] for size in SIZES),
    *((call, 8) for call in ["fetch_and_op", "compare_and_swap"]),
    ("get_accumulate", 4 * KIB),
    *((f"{call}-many", 8) for call in ["put", "get", "accumulate"]),
    *((f"{call}-vector", 64 * KIB) for call in ["put", "get", "accumulate"]),
    *((f"put-{epoch}", 8) for epoch in ["lock", "fence", "post"]),
]
TARGETS = {"create": "none slower, mean 1.5 ×", "allocate": "none slower"}


def row(memory: str, call: str, size: int) -> Row:
    job = f"{memory} {call} {size}"
    theirs = {name: f"PROGRAM=windows {command}" for name, command in peers(job).items()}
    ours = f"devmpi run -n 2 mpi-windows {job}"
    return Row(f"{call} {size_name(size)}", MILLIONS, ours, theirs, TARGETS[memory])


WINDOW_SWEEPS = {f"windows, {it}": [row(it, *case) for case in CASES] for it in TARGETS}
