"""Jobs that are run over many sizes or shapes, to find the slow corners."""

from collections.abc import Callable, Iterable

from commands import (
    KIB,
    MALLOC,
    MIB,
    PEERS,
    YIELDING,
    Row,
    mpi,
    on_tcp,
    peers,
    rust,
    size_name,
    testring,
)
from datatype_rows import DATATYPE_ROWS

SIZES = [0, 8, 64, 512, 4 * KIB, 16 * KIB, 32 * KIB, 256 * KIB, 2 * MIB, 16 * MIB, 64 * MIB]
FEW = [8, 4 * KIB, 64 * KIB, MIB]
ODD = [3, 49, 1001, 65537, 1000003]
NONE_SLOWER = "none slower"

# Each case's name, and its arguments for the yardstick.
Cases = dict[str, str]


def sweep(
    cases: Cases,
    target: str = NONE_SLOWER,
    ranks: int = 2,
    names: str = PEERS,
    ours: Callable[[str], str] | None = None,
    prefix: str = "",
) -> list[Row]:
    def row(name: str, job: str) -> Row:
        theirs = {peer: prefix + command for peer, command in peers(job, ranks, names).items()}
        return Row(name, "", prefix + (ours(job) if ours else mpi(job, ranks)), theirs, target)

    return [row(name, job) for name, job in cases.items()]


def by_size(job: str, sizes: Iterable[int], rest: str = "") -> Cases:
    return {size_name(size): f"{job} {size} {rest}" for size in sizes}


def windows(job: str, sizes: Iterable[int], most: int = 64, rest: str = "") -> Cases:
    """A window's buffers stay within 256 MiB."""
    slots = {size: max(1, min(most, 256 * MIB // max(size, 1))) for size in sizes}
    return {size_name(size): f"{job} {size} {count} {rest}" for size, count in slots.items()}


def by_count(job: str, counts: Iterable[int]) -> Cases:
    return {f"{count:,}": f"{job} {count}" for count in counts}


def named(*jobs: str) -> Cases:
    return {" ".join([job.split()[0], size_name(int(job.split()[1]))]): job for job in jobs}


def ring_of(options: str, launcher: str = "") -> Callable[[str], str]:
    """The yardstick's `ring SIZE SLOTS` as a run of testring that lasts a fraction of a second."""

    def command(job: str) -> str:
        size, slots = map(int, job.split()[1:])
        rounds = max(4, 4 * KIB * MIB // (slots * (size + KIB) + 64 * KIB))
        return launcher + testring(f"{options} --size {size} {slots} {rounds}")

    return command


def over_tcp(job: str) -> str:
    return on_tcp(mpi(job))


RINGS = windows("ring", [*FEW[:3], 1000003, 16 * MIB, 256 * MIB], 16)
SLOTS = by_count(f"ring {64 * KIB}", [1, 16, 256, 4096])
STRIDES = {
    f"{size_name(size)} in {block}s": f"strided {size} {block}"
    for size in [KIB, 32 * KIB, 4 * MIB]
    for block in [8, 256]
}
COLLECTIVES = ["barrier 0", "bcast 4096", f"allreduce {MIB}", "alltoall 512"]

SWEEPS = {
    "MPI pingpong": sweep(by_size("pingpong", SIZES), "none slower, mean 1.5 ×"),
    "MPI rate": sweep(windows("rate", SIZES), "none slower, mean 2 ×"),
    "MPI bcast": sweep(by_size("bcast", SIZES[1:-1])),
    "MPI alltoall": sweep(by_size("alltoall", SIZES[1:-1])),
    "MPI strided pingpong": sweep(STRIDES, "none slower, mean 1.5 ×"),
    "MPI datatypes, by shape": DATATYPE_ROWS,
    "MPI pingpong, odd and misaligned": sweep(by_size("pingpong", [*ODD, 256 * MIB + 1], "1 1")),
    "MPI rate, odd and misaligned": sweep(windows("rate", ODD, 64, "1")),
    "MPI rate 8 B, by window": sweep(by_count("rate 8", [1, 8, 512, 4096])),
    "MPI ring 64K, by slots": sweep(SLOTS),
    "MPI both directions": sweep(windows("both", FEW, 16)),
    "MPI wildcard receives": sweep(windows("wild", FEW)),
    "MPI sender computes": sweep(windows("busy", [4 * KIB, 64 * KIB, MIB, 16 * MIB], 4)),
    # Open MPI's own matching takes minutes for the larger count.
    "MPI reversed, receives posted": sweep(by_count("posted 8", [10_000, 100_000]), names="ucx"),
    "MPI reversed, messages waiting": sweep(by_count("waiting 8", [10_000, 100_000]), names="ucx"),
    "MPI one core": sweep(
        named("pingpong 8", "rate 8 64", f"pingpong {64 * KIB}", f"ring {MIB} 4"),
        names=YIELDING,
        prefix="taskset -pc $(taskset -pc $$ | grep -o '[0-9]*$') $$ >/dev/null && ",
    ),
    "MPI 7 senders to 1": sweep(windows("funnel", FEW, 16), ranks=8, names=YIELDING),
    "MPI 8 ranks": sweep(named(*COLLECTIVES, f"alltoall {128 * KIB}"), ranks=8, names=YIELDING),
    "MPI 64 ranks": sweep(
        named(*COLLECTIVES, "allreduce 8", "alltoall 64"), ranks=64, names=YIELDING
    ),
    "TCP MPI pingpong": sweep(by_size("pingpong", FEW), names="ompi-tcp", ours=over_tcp),
    "TCP MPI rate": sweep(windows("rate", FEW), names="ompi-tcp", ours=over_tcp),
    "Rust pingpong": sweep(by_size("pingpong", FEW), ours=rust),
    "testring device, by size": sweep(RINGS, ours=ring_of("")),
    "testring device 64K, by slots": sweep(SLOTS, ours=ring_of("")),
    "testring malloc, by size": sweep(RINGS, ours=ring_of(MALLOC)),
    "mounted window, by size": sweep(RINGS, "", ours=ring_of("", "devmpi exec ")),
    "mounted malloc, by size": sweep(RINGS, "", ours=ring_of(MALLOC, "devmpi exec ")),
}
