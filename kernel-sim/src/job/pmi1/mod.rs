//! Both sides of the PMI-1 wire protocol, which MPICH's `mpiexec` and `srun --mpi=pmi2` speak.

pub mod client;
pub mod relay;
pub mod server;
pub mod store;
pub mod wire;
