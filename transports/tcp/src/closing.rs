//! Waiting, as a transport closes, until its peers have what it accepted for them.

use kernel_sim::{Port, Rank, wait};
use std::io::{self, Write};
use std::time::Duration;

/// Repeats `deliver`, which lists the live peers that are still owed something and how much, until
/// it lists none.
///
/// There is no deadline. A peer that is stopped looks like one that computes, and giving up on
/// either would lose sends that were reported as done. So after `patience` the wait is explained.
/// Only a port that is [aborted](Port::abort) gives up then.
pub fn linger(rank: Rank, patience: Duration, mut deliver: impl FnMut() -> Vec<(Rank, usize)>) {
    let (mut minimum, mut peer, mut has_explained) = (usize::MAX, 0, false);
    while minimum > 0 && !std::thread::panicking() {
        // No event says that bytes were acknowledged.
        let progress = wait::retry(patience, || {
            let owed = deliver();
            peer = owed.first().map_or(peer, |it| it.0);
            Some(owed.iter().map(|it| it.1).sum()).filter(|&left| left < minimum)
        });
        if let Some(left) = progress {
            minimum = left;
        } else if Port::is_aborting() {
            let line = format!(
                "devmpi: rank {rank} has failed, and exits before rank {peer} has taken its last \
                 messages\n"
            );
            let _ = io::stderr().write_all(line.as_bytes());
            return;
        } else if !std::mem::replace(&mut has_explained, true) {
            let line = format!(
                "devmpi: rank {rank} is closing, and waits for rank {peer} to take its last \
                 messages: that rank computes or is stopped\n"
            );
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}
