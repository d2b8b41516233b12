//! Makes MPI's usual commands, which build systems look for, in the directory `mpi/bin`.

mod lay_out;

fn main() -> std::io::Result<()> {
    let links = [
        ("bin/devmpi", "../../devmpi"),
        ("bin/mpicc", "devmpi"),
        ("bin/mpicxx", "devmpi"),
        ("bin/mpic++", "devmpi"),
        ("bin/mpifort", "devmpi"),
        ("bin/mpif90", "devmpi"),
        ("bin/mpif77", "devmpi"),
        ("bin/mpiexec", "devmpi"),
        ("bin/mpirun", "devmpi"),
        // MPICH has its C++ classes here. Its mpicxx links them into programs that use none.
        ("libmpicxx.so.12", "libmpi.so.12"),
        ("libmpichcxx.so.12", "libmpi.so.12"),
    ];
    lay_out::lay_out(&[], &links)
}
