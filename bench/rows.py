"""The device's and libmpi's jobs that have a target."""

from commands import (
    GB,
    LINE,
    MALLOC,
    MIB,
    MILLIONS,
    YIELDING,
    Row,
    limit,
    mpi,
    on_tcp,
    peers,
    rust,
    starts_a_second,
    tcp_peer,
    testring,
)
from mounted_rows import MOUNTED_ROWS


def ring_row(job: str, arguments: str, slots: int, target: str, path: str = "") -> Row:
    kind = "fresh" if "--fresh" in arguments else "ring"
    ours = testring(f"{arguments} {slots} {8192 // slots}")
    limits = limit(path, f"{MIB} {slots}") if path else {}
    return Row(job, GB, ours, peers(f"{kind} {MIB} {slots}"), target, limits)


def mpi_row(job: str, unit: str, arguments: str, target: str) -> Row:
    return Row(f"MPI {job}", unit, mpi(arguments), peers(arguments), target)


RING = f"ring {MIB} 4"

ROWS = [
    ring_row("testring 4, device", "", 4, "0.9 × limit", "split"),
    Row(
        "testring 4, device, beside one-sided put",
        GB,
        testring("4 2048"),
        peers(f"put {MIB} 4"),
        "",
    ),
    ring_row("testring 4, malloc", MALLOC, 4, "0.9 × limit", "staged"),
    ring_row("testring 4 fresh, device", "--fresh", 4, "1.4 ×"),
    ring_row("testring 4 fresh, malloc", f"--fresh {MALLOC}", 4, ""),
    ring_row("testring 256, device", "", 256, "", "split"),
    ring_row("testring 256, malloc", MALLOC, 256, "", "staged"),
    Row("Rust rate 8 B", MILLIONS, rust("rate 8 64"), peers("rate 8 64"), "3 ×", limit("rate")),
    Row(
        "Rust pingpong 8 B",
        MILLIONS,
        rust("pingpong 8"),
        peers("pingpong 8"),
        "1 ×, 0.83 × limit",
        LINE,
    ),
    Row("mounted 4, malloc", GB, "devmpi exec " + testring(f"{MALLOC} 4 1024"), peers(RING), "1 ×"),
    Row("mounted 4, window", GB, "devmpi exec " + testring("4 2048"), peers(RING), "3 ×"),
    *MOUNTED_ROWS,
    Row("TCP testring 4", GB, on_tcp(testring(f"{MALLOC} 4 512")), tcp_peer(RING), "1 ×"),
    Row("TCP pingpong 8 B", MILLIONS, on_tcp(mpi("pingpong 8")), tcp_peer("pingpong 8"), "1 ×"),
    Row("TCP rate 8 B", MILLIONS, on_tcp(mpi("rate 8 64")), tcp_peer("rate 8 64"), "5 ×"),
    Row("MPI ring 4", GB, mpi(RING), peers(RING), "1.2 ×", limit("staged", f"{MIB} 4")),
    mpi_row("fresh 4", GB, f"fresh {MIB} 4", "1.2 ×"),
    mpi_row("ring 256", GB, f"ring {MIB} 256", "1 ×"),
    mpi_row("alltoall 1 MiB", MILLIONS, f"alltoall {MIB}", "1.2 ×"),
    mpi_row("pingpong 256 KiB", MILLIONS, f"pingpong {MIB // 4}", "1.2 ×"),
    mpi_row("rate 8 B", MILLIONS, "rate 8 64", "2.5 ×"),
    Row(
        "MPI pingpong 8 B",
        MILLIONS,
        mpi("pingpong 8"),
        peers("pingpong 8"),
        "1 ×, 0.83 × limit",
        LINE,
    ),
    mpi_row("allreduce 8 B", MILLIONS, "allreduce 8", "2 ×"),
    mpi_row("allreduce 1 MiB", MILLIONS, f"allreduce {MIB}", "1.2 ×"),
    mpi_row("barrier", MILLIONS, "barrier 0", "1.5 ×"),
    Row(
        "MPI allreduce 8 B, 8 ranks",
        MILLIONS,
        mpi("allreduce 8", 8),
        peers("allreduce 8", 8, YIELDING),
        "1.5 ×",
    ),
    Row(
        "MPI start",
        "/s",
        starts_a_second(mpi("start 0")),
        {name: starts_a_second(command) for name, command in peers("start 0").items()},
        "10 ×",
    ),
]
