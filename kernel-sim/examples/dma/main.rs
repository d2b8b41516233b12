//! A transport for hardware like Blue Gene/P's, held to the conformance suite:
//! `cargo run --example dma`.

mod frames;
mod hardware;
mod transport;

use hardware::Dma;
use kernel_sim::Port;
use transport::DmaTransport;

fn ports(size: u32) -> Vec<Port> {
    Dma::boot(size)
        .into_iter()
        .map(DmaTransport::port)
        .collect()
}

fn main() {
    for (name, behaviour) in kernel_sim::conformance::ALL {
        behaviour(&ports);
        println!("ok: {}", name.replace('_', " "));
    }
}

#[cfg(test)]
kernel_sim::conformance_tests!(crate::ports);
