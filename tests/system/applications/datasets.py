"""datasets.py EDGE STEPS: writes square arrays with parallel HDF5, and reads them back."""

import hashlib
import importlib
import sys
import time
from typing import Any

# They are installed only where this runs, so the type checker cannot see them.
MPI: Any = importlib.import_module("mpi4py.MPI")
h5py: Any = importlib.import_module("h5py")
numpy: Any = importlib.import_module("numpy")

world = MPI.COMM_WORLD
edge, steps = int(sys.argv[1]), int(sys.argv[2])
whole = numpy.arange(edge * edge, dtype="f8").reshape(edge, edge)
FILE = "datasets.h5"
LAYOUTS: dict[str, dict[str, object]] = {
    "contiguous": {},
    "chunked": {"chunks": (48, 80)},
    "filtered": {"chunks": (48, 80), "fletcher32": True},
}


def share(rank: int) -> slice:
    rank %= world.size
    return slice(edge * rank // world.size, edge * (rank + 1) // world.size)


def write() -> None:
    mine = share(world.rank)
    with h5py.File(FILE, "w", driver="mpio", comm=world) as file:
        for step in range(steps):
            # A share of the columns is many small pieces of the file.
            for name, layout in LAYOUTS.items():
                dataset = file.create_dataset(f"{step}/{name}", whole.shape, "f8", **layout)
                with dataset.collective:
                    dataset[:, mine] = whole[:, mine] + step
            dataset = file.create_dataset(f"{step}/independent", whole.shape, "f8")
            dataset[mine] = whole[mine] + step


def read() -> None:
    """Each rank reads what another wrote."""
    other = share(world.rank + 1)
    with h5py.File(FILE, "r", driver="mpio", comm=world) as file:
        for step in range(steps):
            for dataset in file[str(step)].values():
                with dataset.collective:
                    assert (dataset[:, other] == whole[:, other] + step).all(), dataset.name
                assert (dataset[other] == whole[other] + step).all(), dataset.name


def digest() -> str:
    """Of the last step, which it reads and checks without MPI."""
    with h5py.File(FILE, "r") as file:
        arrays = [file[f"{steps - 1}/{name}"][...] for name in [*LAYOUTS, "independent"]]
    assert all((array == whole + steps - 1).all() for array in arrays)
    return hashlib.sha256(numpy.stack(arrays)).hexdigest()


world.Barrier()
start = time.perf_counter()
write()
read()
seconds = time.perf_counter() - start

if world.rank == 0:
    print("answer", digest())
    print("library", MPI.Get_library_version().split()[0])
    print("seconds", seconds)
