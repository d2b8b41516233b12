"""poisson.py EDGE: Poisson's equation on a cube, solved with PETSc by MUMPS and by multigrid."""

import importlib
import sys
import time
from typing import Any

# They are installed only where this runs, so the type checker cannot see them.
MPI: Any = importlib.import_module("mpi4py.MPI")
PETSc: Any = importlib.import_module("petsc4py.PETSc")
numpy: Any = importlib.import_module("numpy")

world = MPI.COMM_WORLD
edge = int(sys.argv[1])
points = edge**3


def laplacian() -> Any:
    """The seven-point stencil. Each rank sets the next rank's rows, so assembly must send them."""
    matrix = PETSc.Mat().createAIJ(points, nnz=(7, 7))
    ranges, other = matrix.getOwnershipRanges(), (world.rank + 1) % world.size
    rows = numpy.arange(ranges[other], ranges[other + 1])
    columns = [rows]
    for stride in (1, edge, edge**2):
        place = rows // stride % edge
        # PETSc ignores a negative column.
        columns.append(numpy.where(place > 0, rows - stride, -1))
        columns.append(numpy.where(place < edge - 1, rows + stride, -1))
    values = numpy.tile([6.0] + 6 * [-1.0], (len(rows), 1))
    indices = numpy.column_stack([rows, *columns]).astype(PETSc.IntType)
    matrix.setValuesRCV(indices[:, :1], indices[:, 1:], values)
    matrix.assemble()
    return matrix


def solve(matrix: Any, method: str, preconditioner: str) -> Any:
    """The whole solution for a source of 1 at every point."""
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType(method)
    solver.setTolerances(rtol=1e-13)
    solver.getPC().setType(preconditioner)
    if preconditioner == "lu":
        solver.getPC().setFactorSolverType("mumps")
    solution, source = matrix.createVecs()
    source.set(1)
    solver.solve(source, solution)
    assert solver.getConvergedReason() > 0
    return numpy.concatenate(world.allgather(solution.array)).reshape(edge, edge, edge)


def residual(solution: Any) -> float:
    """The largest error in the equation, computed without PETSc."""
    padded = numpy.pad(solution, 1)
    neighbours = numpy.sum([numpy.roll(padded, by, axis) for by in (1, -1) for axis in range(3)], 0)
    return float(abs(6 * solution - neighbours[1:-1, 1:-1, 1:-1] - 1).max())


world.Barrier()
start = time.perf_counter()
operator = laplacian()
solutions = {"MUMPS": solve(operator, "preonly", "lu"), "multigrid": solve(operator, "cg", "gamg")}
seconds = time.perf_counter() - start

for name, found in solutions.items():
    assert residual(found) < 1e-9, name
    if world.rank == 0:
        print(f"answer {name}: mean {found.mean():.7e}, maximum {found.max():.7e}")
if world.rank == 0:
    print("library", MPI.Get_library_version().split()[0])
    print("seconds", seconds)
