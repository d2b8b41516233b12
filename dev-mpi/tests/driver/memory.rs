//! How much memory an endpoint takes, and when.
#![allow(unsafe_code)]

use crate::support::*;
use dev_mpi::{Buffer, Endpoint, Envelope, Feed, FeedPlan, Ring, Slot, Status};
use kernel_sim::Port;
use kernel_sim::transport::Transport;
use shm::Shm;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// This thread's allocations: how many, and their bytes less those that it freed.
    static HEAP: Cell<(u64, isize)> = const { Cell::new((0, 0)) };
}

fn count(allocations: u64, bytes: isize) {
    let (before, held) = HEAP.get();
    HEAP.set((before + allocations, held.wrapping_add(bytes)));
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: our caller's promises are those that this call needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many allocations `work` makes, and how many more bytes are held after it.
fn heap_use(work: impl FnOnce()) -> (u64, isize) {
    let before = HEAP.get();
    work();
    let after = HEAP.get();
    (after.0 - before.0, after.1.wrapping_sub(before.1))
}

/// Queues may still grow now and then, so this allows one allocation in a hundred messages.
#[track_caller]
fn assert_steady(messages_in_a_round: u64, mut round: impl FnMut()) {
    let mut rounds = || (0..2000 / messages_in_a_round).for_each(|_| round());
    rounds();
    let (allocations, _) = heap_use(rounds);
    assert!(allocations < 20, "{allocations} in 2,000 messages");
}

#[test]
fn nothing_is_allocated_for_a_message() {
    for (kind, len) in KINDS
        .into_iter()
        .flat_map(|it| [8, 1000, 70_000].map(|len| (it, len)))
    {
        for (sender, messages_first) in [(0, false), (0, true), (1, false), (1, true)] {
            let mut rings = rings::<2>(8);
            for index in 0..4 {
                let (send, receive) = (Slot::send(1, 0, len), Slot::receive(sender as u32, 0, len));
                let buffer = || Buffer::new(kind, len as usize).unwrap();
                rings[sender].set(index, send, buffer()).unwrap();
                rings[1].set(4 + index, receive, buffer()).unwrap();
            }
            poll_out(&mut rings);
            assert_steady(4, || {
                if messages_first {
                    let unexpected = rings[1].endpoint().counters().unexpected + 4;
                    (0..4).for_each(|index| rings[sender].submit(index));
                    poll_until(&mut rings, |it| {
                        it[1].endpoint().counters().unexpected == unexpected
                    });
                }
                (4..8).for_each(|index| rings[1].submit(index));
                if !messages_first {
                    (0..4).for_each(|index| rings[sender].submit(index));
                }
                assert_eq!(poll_out(&mut rings), []);
            });
        }
    }
}

#[test]
fn nothing_is_allocated_for_a_burst_of_unexpected_messages() {
    let (mut all, mut sink) = (endpoints::<2>(), room(8));
    fence(&mut all);
    assert_steady(1000, || {
        let unexpected = all[1].counters().unexpected + 1000;
        for _ in 0..1000 {
            until(&mut all, |all| {
                all[0].try_send(Envelope::new(1, 0), &[1; 8])
            });
        }
        until(&mut all, |all| all[1].counters().unexpected == unexpected);
        for _ in 0..1000 {
            let received = all[1].receive(Envelope::new(0, 0), std::mem::take(&mut sink), 8);
            sink = finish(&mut all, 1, received).payload.into_buffer().unwrap();
        }
    });
}

#[test]
fn nothing_is_allocated_for_a_message_from_the_feed() {
    for size in [8, 1000, 70_000] {
        let [mut feeder, endpoint] = endpoints();
        let mut feed = Feed::new(
            1,
            FeedPlan {
                size,
                ..FeedPlan::default()
            },
        )
        .unwrap();
        let mut ring = Ring::with_slots(endpoint, 4).unwrap();
        for index in 0..4 {
            ring.set(index, Slot::receive(0, 0, size as u32), room(size))
                .unwrap();
        }
        let mut round = || {
            ring.arm_all();
            eventually(|| {
                feed.step(&mut feeder);
                ring.poll().unwrap();
                ring.in_flight() == 0
            });
        };
        // The feed runs ahead until it has used its credit.
        (0..if size == 8 { 10_000 } else { 1000 }).for_each(|_| round());
        assert_steady(4, round);
    }
}

#[test]
fn a_sender_that_outruns_its_receiver_is_held_back_and_nothing_is_dropped() {
    const LEN: usize = 1000;
    let mut all = endpoints::<2>();
    // Twice, since the credit must come back.
    for _ in 0..2 {
        let to = Envelope::new(1, 0);
        let sends = Vec::from_iter((0..30_000).map(|number| send(&mut all[0], to, number, LEN)));
        let (_, held) = heap_use(|| fence(&mut all));
        assert!(
            held < 15_000_000,
            "{held} bytes are held for 30 MB of messages"
        );
        let finished = sends.iter().filter(|it| all[0].is_done(it)).count();
        assert!(
            (1000..2100).contains(&finished),
            "{finished} went unmatched"
        );

        let receives = sends
            .iter()
            .map(|_| receive(&mut all[1], Envelope::new(0, 0), LEN));
        for ((received, sent), number) in Vec::from_iter(receives).into_iter().zip(sends).zip(0..) {
            assert_received(finish(&mut all, 1, received), number, LEN);
            assert_eq!(finish(&mut all, 0, sent).outcome.status, Status::Ok);
        }
        fence(&mut all);
    }
}

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS:"));
    line.unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

/// Measured in a process that runs no other test, and after traffic that has filled its queues.
#[test]
fn an_idle_endpoint_takes_under_8_mib() {
    let (mut endpoint, _process) = with_peer("an_idle_endpoint", &options(), |mut reporter| {
        let open_and_use = || {
            let mut all = endpoints::<2>();
            for turn in 0..600 {
                let (from, len) = (turn % 2, [SHORT, 1000, LONG][turn % 3]);
                let sent = send(&mut all[from], Envelope::new(1 - from as u32, 0), 1, len);
                let received = receive(&mut all[1 - from], Envelope::new(from as u32, 0), len);
                assert_received(finish(&mut all, 1 - from, received), 1, len);
                finish(&mut all, from, sent);
            }
            all
        };
        // An emulator's translations are not the endpoint's.
        let _first = open_and_use();
        let (before, _second) = (resident_kib(), open_and_use());
        let each = (resident_kib() - before) as u32 / 2;
        let report = send(&mut reporter, Envelope::new(1, each), 0, 0);
        reporter.wait(report);
    });
    let report = receive(&mut endpoint, Envelope::new(0, dev_mpi::ANY), 0);
    let outcome = endpoint.wait(report).outcome;
    assert_eq!(outcome.status, Status::Ok);
    println!("{} KiB for each endpoint", outcome.envelope.tag);
    assert!(outcome.envelope.tag < 8 << 10);
}

#[test]
fn a_peer_costs_nothing_until_it_is_used() {
    let bytes_for_a_pair = |size: u32| {
        let ranks = [0, size - 1];
        let mut all = Vec::with_capacity(2);
        let (_, held) = heap_use(|| {
            let start =
                |rank| -> Vec<Box<dyn Transport>> { vec![Box::new(Shm::new(rank, size).unwrap())] };
            let transports = ranks.map(start);
            let cards = transports.each_ref().map(|it| Port::card(it));
            for (own, transports) in transports.into_iter().enumerate() {
                let card = cards[1 - own].clone();
                let directory = Box::new(move |peer| {
                    assert_eq!(peer, ranks[1 - own], "an unused peer was looked up");
                    Ok(card.clone())
                });
                all.push(Endpoint::new(Port::new(
                    ranks[own], size, transports, directory,
                )));
            }
            let _sent = send(&mut all[0], Envelope::new(ranks[1], 0), 1, SHORT);
            let received = receive(&mut all[1], Envelope::new(0, 0), SHORT);
            assert_received(finish(&mut all, 1, received), 1, SHORT);
        });
        held
    };
    let (small, large) = (bytes_for_a_pair(2), bytes_for_a_pair(100_000));
    assert!(large - small < 100_000, "{small} bytes grew to {large}");
}
