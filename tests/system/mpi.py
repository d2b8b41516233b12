"""Objects, arrays and collectives through mpi4py. Its argument is the library's expected name."""

import importlib
import sys
from typing import Any

# They are installed only where this runs, so the type checker cannot see them.
MPI: Any = importlib.import_module("mpi4py.MPI")
numpy: Any = importlib.import_module("numpy")

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
above, below = (rank + 1) % ranks, (rank - 1) % ranks
assert MPI.Get_library_version().startswith(sys.argv[1])

assert world.sendrecv({"from": [rank] * 50_000}, above, source=below) == {"from": [below] * 50_000}
assert world.allgather(rank) == list(range(ranks))
assert world.bcast(f"rank {rank}", root=ranks - 1) == f"rank {ranks - 1}"

numbers = numpy.arange(200_000.0)
received = numpy.empty_like(numbers)
request = world.Irecv(received, below)
world.Send(numbers + rank, above)
request.Wait()
assert (received == numbers + below).all()
world.Allreduce(numbers, received)
assert (received == numbers * ranks).all()

halves = numpy.full(3, 0.5, numpy.float16)
world.Allreduce(MPI.IN_PLACE, halves)
assert (halves == ranks / 2).all()

window = MPI.Win.Allocate(halves.nbytes, comm=world)
window.Fence()
window.Put(halves * rank, above)
window.Fence()
assert (numpy.frombuffer(window, numpy.float16) == halves * below).all()
window.Free()

try:
    MPI.Open_port()
except MPI.Exception as error:
    assert error.error_class == MPI.ERR_UNSUPPORTED_OPERATION
    assert "MPI_Open_port" in error.error_string
    if rank == 0:
        print(f"passed with {ranks} ranks")
