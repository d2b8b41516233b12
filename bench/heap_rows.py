"""The rows for the shared heap: what it gives messages, and what it costs computing."""

from commands import GB, KIB, MIB, MILLIONS, Row, peers, size_name


def messages(job: str, unit: str, arguments: str, target: str) -> Row:
    ours = f"devmpi run --shared-heap -n 2 mpi-yardstick {arguments}"
    return Row(f"MPI {job}, shared heap", unit, ours, peers(arguments), target)


def computing(job: str, unit: str, size: int) -> Row:
    """The peer is the same program on the C library's heap."""
    command = f"-n 1 mpi-compute {job} {size}"
    ours, other = f"devmpi run --shared-heap {command}", {"glibc": f"devmpi run {command}"}
    return Row(f"{job} {size_name(size)}, shared heap", unit, ours, other, "1 ×")


HEAP_ROWS = [
    messages("ring 4", GB, f"ring {MIB} 4", "3 ×"),
    messages("fresh 4", GB, f"fresh {MIB} 4", "1.3 ×"),
    messages("alltoall 1 MiB", MILLIONS, f"alltoall {MIB}", "2 ×"),
    messages("pingpong 256 KiB", MILLIONS, f"pingpong {256 * KIB}", "2.5 ×"),
    messages("allreduce 1 MiB", MILLIONS, f"allreduce {MIB}", "2 ×"),
    computing("triad", GB, 128 * MIB),
    computing("random", MILLIONS, 512 * MIB),
    computing("first", GB, 64 * MIB),
    computing("refill", GB, 64 * MIB),
    computing("malloc", MILLIONS, 64),
]
