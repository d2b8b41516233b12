"""Every way in which a C program can have the device, beside the Rust ring."""

import os
from pathlib import Path

from commands import GB, KIB, MIB, MILLIONS, Row, peers, rust, size_name

ROOT = Path(__file__).resolve().parent.parent
# The original is not ours to ship. Whoever has a copy gets its row.
ORIGINAL = Path(os.environ.get("ORIGINAL_TESTRING", ROOT / "../shared/original-testring.c"))

# Each way's command, and the memory that it is timed on.
WAYS = {
    "mounted malloc": ("devmpi exec device-yardstick", "malloc"),
    "mounted window": ("devmpi exec device-yardstick", "device"),
    "--direct": ("devmpi exec --direct device-yardstick", "device"),
    "libdevmpi": ("library-yardstick", "device"),
}
IN_PROCESS = ["--direct", "libdevmpi"]
# Bytes and slots: every size, and then every length of ring.
CASES = [(8, 64), (512, 64), (4 * KIB, 64), (64 * KIB, 16), (MIB, 4), (16 * MIB, 4), (256 * MIB, 1)]
CASES += [(8, 1), (8, 8), (8, 512), (8, 4096), (MIB, 1), (64 * KIB, 4096)]


def builds(built: Path, jobs: list[str]) -> list[str]:
    """The commands that make the programs of these jobs."""
    source = "-O3 bench/device.c"
    commands = [
        f"cc -I dev-mpi/include {source} -o '{built}/device-yardstick'",
        f"devmpi cc --device {source} -o '{built}/library-yardstick'",
    ]
    if any("original" in job for job in jobs):
        target = "i686-unknown-linux-gnu"
        commands += [f"tools/static-build {target} cc -O2 '{ORIGINAL}' -o '{built}/original'"]
    return commands


def program(way: str, job: str, size: int, slots: int) -> str:
    command, memory = WAYS[way]
    return f"{command} {job} {size} {slots} {memory}"


def rust_ring(job: str, size: int, slots: int, memory: str = "device") -> str:
    return f"yardstick {job} {size} {slots} {memory}"


def in_gb(command: str) -> str:
    """From million messages of 1 MiB a second."""
    return f"{command} | awk '{{ print $1 * {MIB / 1e3} }}'"


def rows(way: str) -> list[Row]:
    target = "2 × peer, 0.9 × Rust" if way in IN_PROCESS else ""
    return [
        Row(
            f"C program, {way}: rate 8 B",
            MILLIONS,
            f"devmpi run -n 2 {program(way, 'rate', 8, 64)}",
            peers("rate 8 64"),
            target,
            {"Rust": rust("rate 8 64")},
        ),
        Row(
            f"C program, {way}: 4 × 1 MiB",
            GB,
            in_gb(program(way, "receive", MIB, 4)),
            peers(f"ring {MIB} 4"),
            target,
            {"Rust": in_gb(rust_ring("receive", MIB, 4))},
        ),
    ]


def sweep(way: str, job: str) -> list[Row]:
    """The peer is the Rust ring, on the same kind of memory."""
    return [
        Row(
            f"{slots} × {size_name(size)}",
            "",
            program(way, job, size, slots),
            {"Rust": rust_ring(job, size, slots, WAYS[way][1])},
            "0.9 × Rust" if way in IN_PROCESS else "",
        )
        for size, slots in CASES
    ]


DEVICE_ROWS = [row for way in WAYS for row in rows(way)]
if ORIGINAL.exists():
    DEVICE_ROWS.append(
        Row(
            "original testring.c, static i686",
            GB,
            f"DEVMPI_BINTIME=host original 4 2048 | awk '/^nring/ {{ print {8192 * MIB} / $8 }}'",
            peers(f"ring {MIB} 4"),
            "3 ×",
        )
    )
DEVICE_SWEEPS = {
    f"C program, {way}: {job}, over Rust": sweep(way, job)
    for way in WAYS
    for job in ["receive", "send"]
}
