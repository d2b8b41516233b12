//! Why each unsupported call is refused.

pub const NO_SPAWNING: &str = "this library does not spawn processes";
pub const NO_CONNECTING: &str = "this library does not connect jobs";
pub const NO_STANDARD_ABI: &str = "this library has MPICH's binary interface, not that of MPI 5";
pub const NO_STREAMS: &str = "this library has no GPU streams";
