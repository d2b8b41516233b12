//! The conformance suite on each path that a small job does not take.

use devmpi_shm::Shm;
use kernel_sim::Port;
use kernel_sim::transport::Transport;

fn ports(transports: impl Iterator<Item = Shm>) -> Vec<Port> {
    Port::introduce(transports.map(|it| vec![Box::new(it) as _]).collect())
}

mod queues_only {
    use super::*;

    kernel_sim::conformance_tests!(|size| {
        ports((0..size).map(|rank| Shm::with_private_channels(rank, size, 0).unwrap()))
    });
}

/// A pair moves to private channels in the middle of a behaviour.
mod large_job {
    use super::*;

    kernel_sim::conformance_tests!(|size| {
        ports((0..size).map(|rank| Shm::new(rank, 1000).unwrap()))
    });
}

/// Ranks that never read hold all the blocks, so every long frame goes through the socket.
mod pool_used_up {
    use super::*;

    const IDLE_RANKS: u32 = 6;

    fn open(size: u32) -> Vec<Port> {
        let start = |rank| Shm::with_private_channels(rank, size + IDLE_RANKS, 0).unwrap();
        let idle = Vec::from_iter((size..size + IDLE_RANKS).map(start));
        let mut ports = ports((0..size).map(|rank| {
            let mut shm = start(rank);
            for (peer, idle) in (size..).zip(&idle) {
                shm.connect(peer, &idle.address());
                while shm.send(peer, [0; 3], &[0; 4096]) {}
            }
            shm
        }));
        let idle = std::sync::Arc::new(std::sync::Mutex::new(idle));
        ports.iter_mut().for_each(|it| it.attach(idle.clone()));
        ports
    }

    kernel_sim::conformance_tests!(open);
}
