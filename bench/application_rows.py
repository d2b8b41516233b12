"""The rows for real applications. The unit is runs a second, without starting and ending."""

from commands import Row

# Intel MPI lacks functions that conda's PETSc imports, and Debian's NWChem is built for MPICH.
PEERS_OF = {
    "nwchem": ["impi", "mpich"],
    "petsc": ["ompi", "ucx", "mpich"],
    "h5py": ["impi", "ompi", "ucx", "mpich"],
    "fftw": ["impi", "ompi", "ucx", "mpich"],
}


def runs_a_second(name: str, launcher: str, build: str = "mpich") -> str:
    run = f"OMP_NUM_THREADS=1 tests/system/applications/run {build} {name} large {launcher}"
    return f"{run} | awk '/^seconds/ {{ print 1 / $2 }}'"


def row(name: str, suffix: str, options: str) -> Row:
    peers = {
        peer: runs_a_second(
            name, f"peer {peer} exec", "openmpi" if peer in ["ompi", "ucx"] else "mpich"
        )
        for peer in PEERS_OF[name]
    }
    ours = runs_a_second(name, f"devmpi run {options} -n 2")
    return Row(f"application {name}{suffix}", "/s", ours, peers, "")


APPLICATION_ROWS = [
    row(name, suffix, options)
    for name in PEERS_OF
    for suffix, options in [("", ""), (", shared heap", "--shared-heap")]
]
