//! The channel, its wake-ups and split claims, in every interleaving that weak memory allows.
//!
//! Under loom a channel has four frames and two lines in each ring, so either can run out first.
//! Loom fails a test in which two threads touch a line unordered.
#![allow(unsafe_code)]

use super::channel::{Channel, Consumer, FRAMES, Laps, Producer, Ring};
use super::line::INLINE;
use super::split::claim;
use super::sync::AtomicU32;
use super::sync::Ordering::{AcqRel, Relaxed};
use super::wakeup::{ASLEEP, Arming, Raised, SleepFlag};
use loom::thread;
use std::cell::Cell;
use std::sync::Arc;

/// A channel on the heap, since loom's atomics cannot lie in a mapping.
#[derive(Clone, Default)]
pub struct Shared(Arc<Channel>);

// SAFETY: loom runs one thread at a time, and reports any use of a cell that would be a race.
unsafe impl Send for Shared {}

impl Shared {
    pub fn new(_: &std::fs::File) -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

impl std::ops::Deref for Shared {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.0
    }
}

fn ends() -> (Producer, Consumer) {
    let shared = Shared::default();
    (Producer::new(shared.clone()), Consumer::new(shared))
}

fn push(producer: &mut Producer, ring: Ring, number: u8, len: usize) -> bool {
    producer.push(ring, [number.into(); 3], len, |bytes| {
        bytes.fill(number);
        number
    })
}

fn pop(consumer: &mut Consumer, number: u8, len: usize) -> bool {
    let Some(frame) = consumer.pop() else {
        return false;
    };
    assert_eq!((frame.kind, frame.header), (number, [number.into(); 3]));
    assert_eq!(frame.bytes, vec![number; len]);
    true
}

/// Each side goes as far as it can without waiting, so nothing but the channel orders their work.
fn race(ring: Ring, len: usize, pushed_before: u8, frames: u8) {
    for laps in [Laps::Whole, Laps::Shortest] {
        race_with(laps, ring, len, pushed_before, frames);
    }
}

fn race_with(laps: Laps, ring: Ring, len: usize, pushed_before: u8, frames: u8) {
    loom::model(move || {
        let (mut producer, mut consumer) = ends();
        producer.laps = laps;
        assert!((0..pushed_before).all(|number| push(&mut producer, ring, number, len)));
        let consuming = thread::spawn(move || {
            let has_popped = pop(&mut consumer, 0, len);
            consumer.release();
            (consumer, has_popped)
        });
        let refused = (pushed_before..frames).find(|&it| !push(&mut producer, ring, it, len));
        let (mut consumer, has_popped) = consuming.join().unwrap();
        let mut rest = u8::from(has_popped)..refused.unwrap_or(frames);
        assert!(rest.all(|number| pop(&mut consumer, number, len)));
        assert!(consumer.is_empty());
    });
}

/// Each place for a frame's bytes, a length that goes there, and how many such frames fit.
const PLACES: [(Ring, usize, u8); 3] = [
    (Ring::Payload, INLINE, FRAMES as u8),
    (Ring::Payload, 64, 2),
    (Ring::Staging, 64, 2),
];

#[test]
fn a_frame_is_seen_only_once_it_is_written() {
    for (ring, len, _) in PLACES {
        race(ring, len, 0, 2);
    }
}

#[test]
fn room_is_reused_only_once_its_frame_is_read() {
    for (ring, len, full) in PLACES {
        race(ring, len, 1, 3);
        race(ring, len, full, full + 2);
    }
}

loom::lazy_static! {
    static ref INTERRUPTS: AtomicU32 = AtomicU32::new(0);
}

/// The model of membarrier(2), and all that differs from the code that ships. Each light barrier
/// comes wholly before or wholly after each heavy one. An ordinary fence does not pair with either.
pub fn interruptible() {
    INTERRUPTS.fetch_add(1, AcqRel);
}

pub fn register_for_barriers() -> bool {
    // loom orders a static's first use before all later ones, so that comes ahead of the race.
    let _ = &*INTERRUPTS;
    !IS_DENIED.replace(false)
}

pub fn heavy_barrier() -> bool {
    if !IGNORES_BARRIERS.get() {
        INTERRUPTS.fetch_add(1, AcqRel);
    }
    true
}

thread_local! {
    /// Fails the next registration.
    static IS_DENIED: Cell<bool> = const { Cell::new(false) };
    static IGNORES_BARRIERS: Cell<bool> = const { Cell::new(false) };
}

fn raise(flag: Option<&SleepFlag>) -> Raised {
    let mut flags = Raised::default();
    flags.raise(flag);
    flags
}

/// Arms, as the transport does, for a sleep with no limit.
fn arm(flag: Option<&SleepFlag>) {
    assert_eq!(Arming::new().arm(raise(flag)), None);
}

/// The consumer arms and polls while two frames are pushed, from each count that its flag can have.
/// If its poll misses a frame, a wake-up must follow.
fn race_a_sleeping_consumer() {
    for count in 0..ASLEEP {
        loom::model(move || {
            let (mut producer, mut consumer) = ends();
            arm(Some(consumer.sleep_flag()));
            (count..ASLEEP).for_each(|_| _ = producer.must_wake());
            let producing = thread::spawn(move || {
                [1, 2].map(|number| {
                    assert!(push(&mut producer, Ring::Payload, number, 1));
                    producer.must_wake()
                })
            });
            arm(Some(consumer.sleep_flag()));
            let popped = (1..=2).take_while(|&it| pop(&mut consumer, it, 1)).count();
            let woke = producing.join().unwrap();
            let is_woken = popped == 2 || woke[..=popped].contains(&true);
            assert!(is_woken, "a wake-up was lost");
        });
    }
}

#[test]
fn a_sleeping_consumer_is_woken_for_a_frame() {
    race_a_sleeping_consumer();
}

#[test]
#[should_panic = "a wake-up was lost"]
fn without_the_barrier_a_wake_up_is_lost() {
    IGNORES_BARRIERS.set(true);
    race_a_sleeping_consumer();
}

#[test]
fn a_sleeping_producer_is_woken_for_room() {
    for (ring, len, full) in PLACES {
        loom::model(move || {
            let (mut producer, mut consumer) = ends();
            assert!((1..=full).all(|number| push(&mut producer, ring, number, len)));
            assert!(!push(&mut producer, ring, 0, len));
            let consuming = thread::spawn(move || pop(&mut consumer, 1, len) && consumer.release());
            arm(producer.sleep_flag());
            let has_room = push(&mut producer, ring, 0, len);
            assert!(consuming.join().unwrap() || has_room, "a wake-up was lost");
        });
    }
}

#[test]
fn a_waker_that_barriers_cannot_reach_may_attach_during_a_sleep() {
    loom::model(|| {
        IGNORES_BARRIERS.set(true);
        let (shared, mut arming) = (Shared::default(), Arming::new());
        let mut producer = Producer::new(shared.clone());
        while push(&mut producer, Ring::Payload, 1, 1) {}
        let consuming = thread::spawn(move || {
            IS_DENIED.set(true);
            let mut consumer = Consumer::new(shared);
            pop(&mut consumer, 1, 1) && consumer.release()
        });
        let limit = arming.arm(raise(producer.sleep_flag()));
        let has_room = producer.has_room();
        assert!(consuming.join().unwrap() || has_room || limit.is_some());
    });
}

#[test]
fn each_piece_is_claimed_once_while_both_sides_take_from_one_half() {
    const PIECES: [u32; 3] = [u32::MAX - 1, u32::MAX, 0];
    loom::model(|| {
        let shared = Arc::new(AtomicU32::new(0));
        shared.store(PIECES[0], Relaxed);
        let take_pieces = |shared: Arc<AtomicU32>| {
            let next = || Some(shared.load(Relaxed)).filter(|it| PIECES.contains(it));
            let seen = std::iter::from_fn(next).take(PIECES.len() + 1);
            Vec::from_iter(seen.filter(|&piece| claim(&shared, piece)))
        };
        let peers = shared.clone();
        let peer = thread::spawn(move || take_pieces(peers));
        let mut taken = [take_pieces(shared), peer.join().unwrap()].concat();
        taken.sort_by_key(|piece| piece.wrapping_sub(PIECES[0]));
        assert_eq!(taken, PIECES);
    });
}
