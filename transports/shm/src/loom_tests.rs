//! The channel, its wake-ups and split claims, in every interleaving that weak memory allows.
//!
//! Under loom a channel has four frames and two lines in each lane, so either can run out first.
//! Loom fails a test in which two threads touch a line unordered, or all threads sleep.
#![allow(unsafe_code)]

use super::channel::{Channel, Consumer, FRAMES, INLINE, Lane, Laps, Producer};
use super::split::claim;
use super::sync::Ordering::Relaxed;
use loom::sync::mpsc::{Receiver, Sender, channel};
use loom::thread;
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

fn push(producer: &mut Producer, lane: Lane, number: u8, len: usize) -> bool {
    producer.push(lane, [number.into(); 3], len, |bytes| {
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
fn race(lane: Lane, len: usize, pushed_before: u8, frames: u8) {
    for laps in [Laps::Whole, Laps::Shortest] {
        race_with(laps, lane, len, pushed_before, frames);
    }
}

fn race_with(laps: Laps, lane: Lane, len: usize, pushed_before: u8, frames: u8) {
    loom::model(move || {
        let (mut producer, mut consumer) = ends();
        producer.laps = laps;
        assert!((0..pushed_before).all(|number| push(&mut producer, lane, number, len)));
        let consuming = thread::spawn(move || {
            let has_popped = pop(&mut consumer, 0, len);
            consumer.release();
            (consumer, has_popped)
        });
        let refused = (pushed_before..frames).find(|&it| !push(&mut producer, lane, it, len));
        let (mut consumer, has_popped) = consuming.join().unwrap();
        let mut rest = u8::from(has_popped)..refused.unwrap_or(frames);
        assert!(rest.all(|number| pop(&mut consumer, number, len)));
        assert!(consumer.is_empty());
    });
}

/// Each place for a frame's bytes, a length that goes there, and how many such frames fit.
const PLACES: [(Lane, usize, u8); 3] = [
    (Lane::Eager, INLINE, FRAMES as u8),
    (Lane::Eager, 64, 2),
    (Lane::Stage, 64, 2),
];

#[test]
fn a_frame_is_seen_only_once_it_is_written() {
    for (lane, len, _) in PLACES {
        race(lane, len, 0, 2);
    }
}

#[test]
fn room_is_reused_only_once_its_frame_is_read() {
    for (lane, len, full) in PLACES {
        race(lane, len, 1, 3);
        race(lane, len, full, full + 2);
    }
}

/// Tries, announces a sleep, tries once more and only then sleeps, as the `wait` module does.
fn sleep_until<T>(
    end: &mut T,
    arm: fn(&mut T),
    bell: &Receiver<()>,
    mut attempt: impl FnMut(&mut T) -> bool,
) {
    while !attempt(end) {
        arm(end);
        if attempt(end) {
            return;
        }
        bell.recv().unwrap();
    }
}

fn ring_if(must: bool, bell: &Sender<()>) {
    if must {
        bell.send(()).unwrap();
    }
}

#[test]
fn a_sleeping_consumer_is_woken_for_each_frame() {
    loom::model(|| {
        let ((mut producer, mut consumer), (ringer, bell)) = (ends(), channel());
        let producing = thread::spawn(move || {
            for number in 1..=2 {
                assert!(push(&mut producer, Lane::Eager, number, 1));
                ring_if(producer.must_wake(), &ringer);
            }
        });
        for number in 1..=2 {
            sleep_until(&mut consumer, Consumer::arm, &bell, |it| pop(it, number, 1));
        }
        producing.join().unwrap();
    });
}

#[test]
fn a_sleeping_producer_is_woken_for_room() {
    for (lane, len, full) in PLACES {
        loom::model(move || {
            let ((mut producer, mut consumer), (ringer, bell)) = (ends(), channel());
            assert!((1..=full).all(|number| push(&mut producer, lane, number, len)));
            let consuming = thread::spawn(move || {
                assert!(pop(&mut consumer, 1, len));
                ring_if(consumer.release(), &ringer);
            });
            let attempt = |it: &mut _| push(it, lane, 0, len);
            sleep_until(&mut producer, Producer::arm, &bell, attempt);
            consuming.join().unwrap();
        });
    }
}

#[test]
fn each_piece_is_claimed_once_while_both_sides_take_from_one_half() {
    const PIECES: [u32; 3] = [u32::MAX - 1, u32::MAX, 0];
    loom::model(|| {
        let shared = Shared::default();
        shared.claims(0).store(PIECES[0], Relaxed);
        let take_pieces = |shared: Shared| {
            let next = || Some(shared.claims(0).load(Relaxed)).filter(|it| PIECES.contains(it));
            let seen = std::iter::from_fn(next).take(PIECES.len() + 1);
            Vec::from_iter(seen.filter(|&piece| claim(shared.claims(0), piece)))
        };
        let peers = shared.clone();
        let peer = thread::spawn(move || take_pieces(peers));
        let mut taken = [take_pieces(shared), peer.join().unwrap()].concat();
        taken.sort_by_key(|piece| piece.wrapping_sub(PIECES[0]));
        assert_eq!(taken, PIECES);
    });
}
