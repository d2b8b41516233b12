"""The commands that rows are made of. Each prints a rate as its last word, and higher is better."""

from dataclasses import dataclass, field

KIB = 1 << 10
MIB = 1 << 20
GB = "GB/s"
MILLIONS = "M/s"
MALLOC = "--buffers malloc"
PEERS = "impi ompi ucx mpich"
# With more ranks than cores MPICH spins, and takes a thousand times as long.
YIELDING = "impi ompi ucx"
LINE = {"line": "peer limits line | awk '{ print 1000 / $1 }'"}


@dataclass
class Row:
    job: str
    unit: str
    ours: str
    peers: dict[str, str]
    target: str
    limits: dict[str, str] = field(default_factory=dict)

    def commands(self) -> dict[str, str]:
        return {"ours": self.ours, **self.peers, **self.limits}


def peers(job: str, ranks: int = 2, names: str = PEERS) -> dict[str, str]:
    return {name: f"RANKS={ranks} peer {name} {job}" for name in names.split()}


def tcp_peer(job: str) -> dict[str, str]:
    return peers(job, names="ompi-tcp")


def limit(name: str, arguments: str = "") -> dict[str, str]:
    return {name: f"peer limits {name} {arguments}"}


def testring(arguments: str) -> str:
    return f"testring {arguments} | awk '/^nring/ {{ print $5 / $8 }}'"


def rust(job: str) -> str:
    return f"devmpi run -n 2 yardstick {job}"


def mpi(job: str, ranks: int = 2) -> str:
    return f"devmpi run -n {ranks} mpi-yardstick {job}"


def on_tcp(command: str) -> str:
    return f"DEVMPI_TRANSPORT=tcp {command}"


def starts_a_second(command: str) -> str:
    elapsed = "awk -v from=$from -v to=$EPOCHREALTIME 'BEGIN { print 1 / (to - from) }'"
    return f"export LC_ALL=C; from=$EPOCHREALTIME && {command} && {elapsed}"


def size_name(size: int) -> str:
    for unit, name in [(MIB, "M"), (KIB, "K")]:
        if size and size % unit == 0:
            return f"{size // unit}{name}"
    return str(size)
