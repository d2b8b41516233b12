//! The conformance suite, on the transport that `DEVMPI_TRANSPORT` names.

use kernel_sim::open::Options;

kernel_sim::conformance_tests!(|size| {
    devmpi_transports::group(size, &Options::from_environment().unwrap()).unwrap()
});
