//! A rank with many peers: what they cost, which get private channels, and what one cannot do to
//! the others.

#[allow(dead_code, reason = "the rest is for other tests")]
#[path = "../../../kernel-sim/tests/common/mod.rs"]
mod common;

use common::{Log, in_a_process_of_its_own, use_up_descriptors};
use devmpi_shm::Shm;
use kernel_sim::Rank;
use kernel_sim::memory::SharedBytes;
use kernel_sim::transport::{Access, OneSided, Transport};
use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

/// Ranks that check the order of all that they get.
struct Job {
    ranks: Vec<Shm>,
    /// What each rank has yet to get, from each sender. A message starts with its sender.
    expected: Vec<Vec<VecDeque<Vec<u8>>>>,
    sent: usize,
    began: Instant,
}

impl Job {
    fn new(size: u32, channels: usize) -> Self {
        let start = |rank| Shm::with_private_channels(rank, size, channels).unwrap();
        Self {
            ranks: (0..size).map(start).collect(),
            expected: vec![vec![VecDeque::new(); size as usize]; size as usize],
            sent: 0,
            began: Instant::now(),
        }
    }

    fn connect(&mut self, from: usize, to: usize) {
        let address = self.ranks[to].address();
        self.ranks[from].connect(to as Rank, &address);
    }

    fn try_send(&mut self, from: usize, to: usize, len: usize) -> bool {
        assert!(self.began.elapsed() < Duration::from_secs(120), "gave up");
        self.sent += 1;
        let mut bytes = vec![self.sent as u8; len];
        bytes[0] = from as u8;
        let is_sent = self.ranks[from].send(to as Rank, [0; 3], &bytes);
        self.expected[to][from].extend(is_sent.then_some(bytes));
        is_sent
    }

    fn poll(&mut self, rank: usize) {
        let mut log = Log::default();
        while self.ranks[rank].poll(true, &mut log) {}
        assert_eq!(log.loss, None);
        for message in log.messages {
            let expected = self.expected[rank][usize::from(message[0])].pop_front();
            assert!(expected == Some(message), "out of order, or damaged");
        }
    }

    /// Sends a burst of mixed lengths. Only the sender polls between them, unless room is lacking.
    fn burst(&mut self, from: usize, to: usize) {
        for len in [1, 48, 49, 3000, 8, 20_000].repeat(10) {
            while !self.try_send(from, to, len) {
                self.poll(to);
            }
            self.poll(from);
        }
        self.poll(to);
        assert!(self.expected[to][from].is_empty());
    }

    fn burst_until_private(&mut self, from: usize, to: usize) {
        while !self.ranks[from].private_peers().contains(&(to as Rank)) {
            self.burst(from, to);
        }
    }
}

#[test]
fn an_idle_peers_channel_goes_to_a_busy_one_and_order_holds() {
    let mut job = Job::new(4, 2);
    (1..4).for_each(|to| job.connect(0, to));
    for to in [1, 2, 3, 1, 2] {
        job.burst_until_private(0, to);
        assert!(job.ranks[0].private_peers().len() <= 2);
        // These are still unread when the channel is given up.
        assert!((0..5).all(|_| job.try_send(0, to, 100)));
    }
    (1..4).for_each(|to| job.burst(0, to));
}

#[test]
fn a_receiver_takes_a_bounded_number_of_channels() {
    let mut job = Job::new(5, 1);
    (1..5).for_each(|from| job.connect(from, 0));
    (1..3).for_each(|from| job.burst_until_private(from, 0));
    for from in [3, 4].repeat(40) {
        job.burst(from, 0);
        assert!(job.ranks[from].private_peers().is_empty());
    }
    // A rank that goes frees its channel.
    job.ranks[1] = Shm::new(1, 5).unwrap();
    while job.ranks[0].poll(true, &mut Log::default()) {}
    job.burst_until_private(3, 0);
}

#[test]
fn peers_that_never_read_leave_room_for_one_that_does() {
    const IDLE: std::ops::Range<usize> = 2..20;
    let mut job = Job::new(20, 0);
    (1..20).for_each(|to| job.connect(0, to));
    // They take every block, and every shared line.
    for len in [64 << 10, 512, 1] {
        IDLE.for_each(|to| while job.try_send(0, to, len) {});
    }
    job.burst(0, 1);
    IDLE.for_each(|to| job.burst(0, to));
}

#[test]
fn a_sender_that_will_lack_blocks_sleeps_only_briefly() {
    let mut job = Job::new(8, 0);
    (1..8).for_each(|to| job.connect(0, to));
    (1..8).for_each(|to| job.poll(to));
    job.poll(0);
    assert!(job.try_send(0, 1, 100));
    (2..8).for_each(|to| while job.try_send(0, to, 64 << 10) {});
    job.ranks[0].arm();
    // Its queue is refused, and is read before the sender asks for a doorbell.
    assert!(!job.try_send(0, 1, 64 << 10));
    job.poll(1);
    assert_eq!(job.ranks[0].arm(), Some(Duration::from_millis(1)));
}

#[test]
fn the_room_that_a_lost_peer_held_is_used_again() {
    let mut job = Job::new(8, 0);
    (1..8).for_each(|to| job.connect(0, to));
    let fill = |job: &mut Job, to| (0..).take_while(|_| job.try_send(0, to, 64 << 10)).count();
    let room = fill(&mut job, 2);
    (3..8).for_each(|to| _ = fill(&mut job, to));
    job.ranks.truncate(2);
    while job.ranks[0].poll(true, &mut Log::default()) {}
    assert!(room > 1 && fill(&mut job, 1) == room);
}

#[test]
fn a_busy_pair_that_lacks_descriptors_for_a_channel_goes_on_without() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let mut job = Job::new(3, 1);
    job.connect(0, 1);
    job.poll(1);
    job.poll(0);
    // The sender proposes one, and the receiver cannot take it.
    assert!((0..100).all(|_| job.try_send(0, 1, 8)));
    job.poll(0);
    let files = use_up_descriptors();
    (0..40).for_each(|_| job.burst(0, 1));
    assert!(job.ranks[0].private_peers().is_empty());
    drop(files);
    job.burst_until_private(0, 1);
}

#[test]
fn a_peer_past_the_limit_is_lost_with_the_reason() {
    let [mut first, gone, last] = [0, 1, 4097].map(|rank| Shm::new(rank, 5000).unwrap());
    let address = gone.address();
    drop(gone);
    (1..=4096).for_each(|peer| first.connect(peer, &address));
    let mut log = Log::default();
    while first.poll(true, &mut log) {}
    assert!(log.loss.take().unwrap().contains("ended"));
    first.connect(4097, &last.address());
    first.poll(true, &mut log);
    assert!(log.loss.unwrap().contains("4096 peers"));
}

fn descriptors() -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap();
    entries.map(|it| it.unwrap().path()).collect()
}

/// The pages that the outboxes have, which exist from their first touch.
fn outbox_bytes() -> u64 {
    let is_outbox = |path: &std::path::PathBuf| {
        std::fs::read_link(path).is_ok_and(|it| it.to_string_lossy().contains("devmpi-outbox"))
    };
    let outboxes = descriptors().into_iter().filter(is_outbox);
    outboxes
        .map(|it| it.metadata().unwrap().blocks() * 512)
        .sum()
}

#[test]
fn a_peer_costs_one_descriptor_and_first_touches_no_page_of_ours() {
    const RANKS: usize = 24;
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let mut job = Job::new(RANKS as u32, 16);
    let before = descriptors().len();
    for from in 0..RANKS {
        for to in (0..RANKS).filter(|&to| to != from) {
            job.connect(from, to);
            assert!(job.try_send(from, to, 5000));
        }
    }
    let touched_by_owners = outbox_bytes();
    (0..2 * RANKS).for_each(|turn| job.poll(turn % RANKS));
    assert!(job.expected.iter().flatten().all(VecDeque::is_empty));
    assert!(touched_by_owners > 0 && outbox_bytes() == touched_by_owners);
    assert_eq!(descriptors().len() - before, RANKS * (RANKS - 1));
}

#[test]
fn mapping_a_peers_memory_loses_no_doorbell() {
    let (mut job, bytes) = (Job::new(2, 0), SharedBytes::new(4096).unwrap());
    job.connect(0, 1);
    job.poll(1);
    // Rank 0 has not polled, so it knows no way to announce a message but the socket.
    let token = job.ranks[0].register(1, &bytes, Access::All).unwrap();
    assert!(job.try_send(0, 1, 8));
    assert!(job.ranks[1].attach(0, token, 4096, true).is_some());
    for _ in 0..2 {
        job.poll(1);
        assert!(job.expected[1][0].is_empty());
        assert!(job.try_send(0, 1, 8));
    }
}
