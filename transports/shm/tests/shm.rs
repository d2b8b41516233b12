//! The shm transport, under the limits of a process and of an oversubscribed core.

#[path = "../../../kernel-sim/tests/common/mod.rs"]
mod common;

use common::{Log, in_a_process_of_its_own, use_up_descriptors};
use devmpi_shm::Shm;
use kernel_sim::Port;
use kernel_sim::memory::{Buffer, Chunks, Fault, Kind};
use kernel_sim::transport::{Transfer, Transport};
use kernel_sim::wait::{Idle, Wake};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

fn connected() -> [Shm; 2] {
    let [mut sender, receiver] = [0, 1].map(|rank| Shm::new(rank, 2).unwrap());
    sender.connect(1, &receiver.address());
    [sender, receiver]
}

fn drain(shm: &mut Shm) -> Log {
    let mut log = Log::default();
    while shm.poll(true, &mut log) {}
    log
}

#[test]
fn messages_arrive_whole_while_the_core_fills_and_empties() {
    let [mut sender, mut receiver] = connected();
    let (mut random, mut expected) = (SmallRng::seed_from_u64(1), VecDeque::new());
    for number in 0..20_000 {
        if random.random_ratio(1, 200) {
            sender.set_crowded(random.random());
        }
        let longest = sender.send_limit() >> random.random_range(0..12);
        let bytes = vec![number as u8; random.random_range(0..=longest)];
        let is_sent = sender.send(1, [0; 3], &bytes);
        assert!(is_sent || !expected.is_empty(), "an empty channel has room");
        expected.extend(is_sent.then_some(bytes));
        if !is_sent || random.random_ratio(1, 1 + number % 300) {
            let mut log = Log {
                is_reluctant: random.random(),
                ..Log::default()
            };
            receiver.poll(true, &mut log);
            assert!(expected.drain(..log.messages.len()).eq(log.messages));
        }
    }
    assert!(expected == drain(&mut receiver).messages);
}

/// A sink that hands on what it gets.
struct Relay(mpsc::Sender<Vec<u8>>);

impl Chunks for Relay {
    fn produce(&mut self, _: u64, _: &mut [u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn consume(&mut self, _: u64, from: &[u8]) -> Result<(), Fault> {
        self.0.send(from.into()).or(Err(Fault))
    }
}

#[test]
fn an_offers_head_is_kept_only_by_a_prompt_pull_that_wants_it_all() {
    const HEAD: usize = 16 << 10;
    let [mut sender, mut receiver] = connected();
    receiver.connect(0, &sender.address());
    while sender.private_peers().is_empty() {
        drain(&mut sender);
        drain(&mut receiver);
    }
    let bytes = Vec::from_iter((0..100_000).map(|at| (at % 251) as u8));
    let cases = [(100_000, true, HEAD), (100_000, false, 0), (HEAD, true, 0)];
    for (len, is_prompt, kept) in cases.into_iter().chain([(HEAD + 1, true, HEAD)]) {
        let transfer = |len, payload| Transfer {
            id: 0,
            len: len as u64,
            payload,
        };
        let mut source = Buffer::new(Kind::Malloc, bytes.len()).unwrap();
        source.copy_from_slice(&bytes);
        assert!((sender.offer(1, [0; 3], transfer(bytes.len(), source.into()))).is_ok());
        let mut log = Log::default();
        while log.offers.is_empty() || !is_prompt && receiver.poll(true, &mut log) {
            receiver.poll(true, &mut log);
        }
        let (relay, chunks) = mpsc::channel();
        receiver.pull(
            0,
            log.offers[0],
            transfer(len, Box::new(Relay(relay)).into()),
        );
        receiver.poll(false, &mut log);
        let mut got = Vec::from_iter(chunks.try_iter().flatten());
        assert_eq!(got.len(), kept);
        while log.ends.len() < 2 {
            sender.poll(true, &mut log);
            receiver.poll(true, &mut log);
        }
        got.extend(chunks.try_iter().flatten());
        assert!(got == bytes[..len] && log.ends.iter().all(Result::is_ok));
    }
}

/// Where each of `count` messages lay, if each is read before the next is sent.
fn places(is_oversubscribed: bool, count: usize) -> Vec<usize> {
    let [mut sender, mut receiver] = connected();
    sender.set_crowded(is_oversubscribed);
    let place = |_| {
        assert!(sender.send(1, [0; 3], &[1; 4096]));
        drain(&mut receiver).last_address
    };
    (0..count).map(place).collect()
}

#[test]
fn an_oversubscribed_rank_uses_the_same_bytes_again() {
    assert!(places(false, 9).is_sorted_by(|earlier, later| earlier < later));
    assert!(places(true, 9).is_sorted_by(|earlier, later| earlier == later));
}

#[test]
fn a_rank_out_of_descriptors_says_why_and_takes_later_peers() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let [mut full, mut refused, mut later] = [0, 1, 2].map(|rank| Shm::new(rank, 3).unwrap());
    full.connect(1, &refused.address());
    drain(&mut refused);
    let files = use_up_descriptors();
    drain(&mut full);
    drop(files);
    assert!(drain(&mut refused).loss.is_some());
    assert!(drain(&mut full).loss.unwrap().contains("Too many open"));

    later.connect(0, &full.address());
    assert!(later.send(0, [0; 3], b"welcome"));
    assert_eq!(drain(&mut full).messages, [b"welcome"]);
}

#[test]
fn a_wait_that_outlives_its_wake_up_arms_again() {
    const GIVE_UP: Duration = Duration::from_secs(30);
    let start = |rank| vec![Box::new(Shm::new(rank, 2).unwrap()) as _];
    let mut ports = Port::introduce(vec![start(0), start(1)]);
    let (mut receiver, mut sender) = (ports.remove(1), ports.remove(0));
    let (mut idle, mut log) = (Idle::sleepy(), Log::default());
    let (on, after, began) = (None, Some(GIVE_UP), Instant::now());
    assert!(sender.send(1, [0; 3], &[]));
    while log.messages.is_empty() {
        receiver.poll(&mut log);
    }
    // It arms, and the poll before its sleep takes both a message and that message's doorbell.
    idle.pause(&mut receiver, Wake { on, after });
    assert!(sender.send(1, [0; 3], &[]));
    assert!(receiver.poll(&mut log));
    // The flag is down, so this one rings no doorbell.
    assert!(sender.send(1, [0; 3], &[]));
    idle.pause(&mut receiver, Wake { on, after });
    assert!(began.elapsed() < GIVE_UP, "it slept with a message waiting");
}
