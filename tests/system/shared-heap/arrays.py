"""NumPy's arrays are device memory, also those from before MPI is loaded, and forks copy them."""

import importlib
import os
from pathlib import Path
from typing import Any

# They are installed only where this runs, so the type checker cannot see them.
numpy: Any = importlib.import_module("numpy")
sent, received = numpy.arange(1e6), numpy.zeros(10**6)
world: Any = importlib.import_module("mpi4py.MPI").COMM_WORLD


def segments() -> dict[str, range]:
    """The addresses of each segment of device memory that is mapped here, by its inode."""
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    ours = [words for words in lines if "/memfd:devmpi-memory" in words]
    return {words[4]: range(*(int(end, 16) for end in words[0].split("-"))) for words in ours}


(inode,) = (inode for inode, addresses in segments().items() if sent.ctypes.data in addresses)
other = 1 - world.rank
world.Sendrecv(sent, other, recvbuf=received, source=other)
assert world.sendrecv(inode, other, source=other) in segments()

if (child := os.fork()) == 0:
    received += 1
    os._exit(int((received != sent + 1).any()))
assert os.waitpid(child, 0)[1] == 0 and (received == sent).all()
if world.rank == 0:
    print("passed")
