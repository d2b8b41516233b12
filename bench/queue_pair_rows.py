"""The rows for the perftest family and netpipe, in million messages a second."""

from commands import KIB, LINE, MIB, MILLIONS, Row, peers

# Each size's name, and messages for a run of about a fifth of a second.
SIZES = {8: ("8 B", 5_000_000), 4 * KIB: ("4 KiB", 500_000), MIB: ("1 MiB", 3000)}
TRIPS = 200_000


def ucx(test: str, size: int, count: int) -> dict[str, str]:
    """Left to choose, UCX copies puts of 4 KiB and all gets by system call, which `mm` rules out."""
    command = f"peer ucx-perftest -t {test} -s {size} -n {count} -w {count // 20} -z"
    return {"ucx": command, "ucx-mm": f"TLS=mm,self {command}"}


def bandwidth(tool: str, test: str, size: int) -> Row:
    name, count = SIZES[size]
    ours = f"devmpi {tool} --local -s {size} -n {count} --output=message_rate"
    return Row(f"{tool} {name}", MILLIONS, ours, ucx(test, size, count), "1 ×, aim 2 ×")


def latency(tool: str, test: str, target: str, limits: dict[str, str]) -> Row:
    ours = f"devmpi {tool} --local -s 8 -n {TRIPS} --output=latency | awk '{{ print 1 / $1 }}'"
    return Row(f"{tool} 8 B", MILLIONS, ours, ucx(test, 8, TRIPS), target, limits)


def atomics(operation: str, test: str) -> Row:
    count = SIZES[8][1]
    ours = f"devmpi atomic_bw --local -A {operation} -n {count} --output=message_rate"
    return Row(f"atomic_bw {operation}", MILLIONS, ours, ucx(test, 8, count), "1 ×")


def netpipe(size: int) -> Row:
    """The peers' buffers are ordinary memory, so ours are too."""
    options = f"-start {size} -end {size} -reps 1 -buffers malloc -out /dev/null"
    ours = f"devmpi netpipe --local {options} | awk '/ times / {{ print 1e-6 * $7 * 2^17 / $2 }}'"
    return Row(f"netpipe {SIZES[size][0]}", MILLIONS, ours, peers(f"pingpong {size}"), "1 ×")


STREAMS = {"send_bw": "tag_bw", "write_bw": "ucp_put_bw", "read_bw": "ucp_get"}
QUEUE_PAIR_ROWS = [
    latency("send_lat", "tag_lat", "0.83 × limit", LINE),
    latency("write_lat", "ucp_put_lat", "1 ×", LINE),
    latency("atomic_lat", "ucp_fadd", "1 ×", {}),
    atomics("FETCH_AND_ADD", "ucp_fadd"),
    atomics("CMP_AND_SWAP", "ucp_cswap"),
    *(bandwidth(tool, test, size) for tool, test in STREAMS.items() for size in SIZES),
    *map(netpipe, SIZES),
]
