//! Waiting, as a transport closes, until its peers have what it accepted for them.

use kernel_sim::{Rank, clock};
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

/// No event says that the last bytes were acknowledged, so a closing rank looks this often.
const SHORTEST_NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// Repeats `deliver`, which lists the live peers that are still owed something and how much, until
/// it lists none.
///
/// There is no deadline. A peer that is stopped looks like one that computes, and giving up on
/// either would lose sends that were reported as done. So after `patience` the wait is explained.
pub fn linger(rank: Rank, patience: Duration, mut deliver: impl FnMut() -> Vec<(Rank, usize)>) {
    let (mut least, mut since, mut has_explained) = (usize::MAX, clock::now(), false);
    while !thread::panicking()
        && let owed @ [(peer, _), ..] = &deliver()[..]
    {
        let left = owed.iter().map(|it| it.1).sum();
        if left < least {
            (least, since) = (left, clock::now());
        }
        let waited = clock::since(since);
        if waited > patience && !std::mem::replace(&mut has_explained, true) {
            let line = format!(
                "devmpi: rank {rank} is closing, and waits for rank {peer} to take its last \
                 messages: that rank computes or is stopped\n"
            );
            let _ = io::stderr().write_all(line.as_bytes());
        }
        thread::sleep((waited / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
    }
}
