"""The rows for libfabric: each library on the same provider."""

from commands import GB, KIB, MIB, MILLIONS, Row, mpi, size_name

# It has the same libfabric as MPICH, and no libmpi that could take the place of ours.
LIBRARY = "${PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/devmpi-peers}/openmpi/lib"
# As the peers run: with only loopback.
ISOLATED = "unshare --map-root-user --net sh -c 'ip link set lo up && exec \"$@\"' sh"
SLOTS = {"pingpong": 1, "rate": 64, "ring": 4}


def row(provider: str, job: str, size: int) -> Row:
    arguments = f"{job} {size} {SLOTS[job]}"
    installed = f"{{ [ -d {LIBRARY} ] || peer ompi start 0; }}"
    choice = f"LD_LIBRARY_PATH={LIBRARY} FI_PROVIDER={provider} DEVMPI_TRANSPORT=ofi"
    ours = f"{installed} && {choice} {ISOLATED} {mpi(arguments)}"
    peers = {name: f"PROVIDER={provider} peer {name} {arguments}" for name in ["impi", "mpich"]}
    unit = GB if job == "ring" else MILLIONS
    return Row(f"libfabric {provider} {job} {size_name(size)}", unit, ours, peers, "1 ×")


OFI_ROWS = [
    row(provider, job, size)
    for provider in ["tcp", "shm"]
    for size in [8, 4 * KIB, MIB]
    for job in ["pingpong", "ring" if size == MIB else "rate"]
]
