//! Tests that need libfabric. `FI_PROVIDER` chooses what they run on.

mod faults;
mod layout;

use devmpi_ofi::Ofi;
use kernel_sim::Port;
use kernel_sim::open::Options;
use kernel_sim::transport::Transport;

/// The environment's choices, on loopback.
fn options() -> Options {
    let mut options = Options::from_environment().unwrap();
    options.interface = Some("lo".into());
    options
}

fn ports(size: u32) -> Vec<Port> {
    let start = |rank| -> Vec<Box<dyn Transport>> {
        vec![Box::new(Ofi::new(rank, size, &options()).unwrap())]
    };
    Port::introduce((0..size).map(start).collect())
}

kernel_sim::conformance_tests!(ports);
