//! An outbox's queues and wake-ups, in every interleaving that weak memory allows.
//!
//! Under loom a pool has one shared line, and one block of each size.

use super::{Outbox, Pool, Reader, Shortage, Slot, SlotRef};
use crate::line::INLINE;
use loom::thread;
use std::sync::Arc;

/// An outbox on the heap, since loom's atomics cannot lie in a mapping.
#[derive(Clone, derive_more::Deref)]
#[deref(forward)]
pub struct SharedOutbox(Arc<Outbox>);

// SAFETY: loom runs one thread at a time, and reports any use of a cell that would be a race.
unsafe impl Send for SharedOutbox {}

impl SharedOutbox {
    pub fn new(_: &std::fs::File) -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    fn with_two_slots() -> Self {
        Self(Arc::<Outbox<[Slot; 2]>>::default())
    }
}

fn ends() -> (Pool, [Reader; 2]) {
    let mut pool = Pool::new(SharedOutbox::with_two_slots());
    let readers = [0, 1].map(|index| Reader::new(pool.open(index).unwrap()));
    (pool, readers)
}

fn push(pool: &mut Pool, queue: usize, number: u8, len: usize) -> Result<(), Shortage> {
    let room = pool.room(queue, len)?;
    pool.push(queue, room, [number.into(); 3], len, |bytes| {
        bytes.fill(number);
        number
    });
    Ok(())
}

fn pop(reader: &mut Reader, number: u8, len: usize) -> bool {
    let Some((frame, _)) = reader.pop() else {
        return false;
    };
    assert_eq!((frame.kind, frame.header), (number, [number.into(); 3]));
    assert_eq!(frame.bytes, vec![number; len]);
    true
}

/// Each side goes as far as it can without waiting, so nothing but the queue orders their work.
#[test]
fn a_frame_is_seen_once_it_is_written_and_reused_once_it_is_read() {
    for (len, pushed_before) in [(INLINE, 0), (INLINE, 2), (64, 0), (64, 2)] {
        loom::model(move || {
            let (mut pool, [mut reader, _]) = ends();
            (0..pushed_before).for_each(|number| push(&mut pool, 0, number, len).unwrap());
            let reading = thread::spawn(move || {
                let popped = (0..3).take_while(|&it| pop(&mut reader, it, len)).count();
                reader.release();
                (reader, popped as u8)
            });
            let end = pushed_before + 2;
            let refused = (pushed_before..end).find(|&it| push(&mut pool, 0, it, len).is_err());
            let (mut reader, popped) = reading.join().unwrap();
            assert!((popped..refused.unwrap_or(end)).all(|it| pop(&mut reader, it, len)));
            assert!(reader.is_empty());
        });
    }
}

#[test]
fn one_peers_room_goes_to_another_only_once_it_is_read() {
    loom::model(|| {
        let (mut pool, [mut first, mut second]) = ends();
        (1..=2).for_each(|number| push(&mut pool, 0, number, 64).unwrap());
        assert_eq!(push(&mut pool, 1, 3, 64), Err(Shortage::Pool));
        let reading = thread::spawn(move || {
            assert!(pop(&mut first, 1, 64) && pop(&mut first, 2, 64));
            first.release();
        });
        let is_pushed = push(&mut pool, 1, 3, 64).is_ok();
        assert_eq!(pop(&mut second, 3, 64), is_pushed);
        reading.join().unwrap();
    });
}

#[test]
fn a_writer_that_lacks_room_is_woken() {
    loom::model(|| {
        let (mut pool, [mut reader, _]) = ends();
        (1..=2).for_each(|number| push(&mut pool, 0, number, 1).unwrap());
        assert_eq!(push(&mut pool, 0, 3, 1), Err(Shortage::Queue));
        let reading = thread::spawn(move || pop(&mut reader, 1, 1) && reader.release());
        assert!(!pool.announce_sleep());
        let has_room = push(&mut pool, 0, 3, 1).is_ok();
        assert!(reading.join().unwrap() || has_room, "a wake-up was lost");
    });
}

/// The reader polls, announces a sleep and polls again, while two frames are pushed. If that poll
/// finds no ready bit, it has read both frames or a doorbell rings.
#[test]
fn a_sleeping_reader_is_woken_for_a_frame() {
    loom::model(|| {
        let (mut pool, [mut reader, _]) = ends();
        let readers_outbox = SharedOutbox::with_two_slots();
        let slot = SlotRef::new(readers_outbox.clone(), 1).unwrap();
        let writing = thread::spawn(move || {
            [1, 2].map(|number| {
                push(&mut pool, 0, number, 1).unwrap();
                slot.set_ready()
            })
        });
        let mut ready = Vec::new();
        readers_outbox.take_ready(2, &mut ready);
        let is_ready = ready == [1];
        let popped = (1..=2).take_while(|&it| is_ready && pop(&mut reader, it, 1));
        let popped = popped.count();
        readers_outbox.announce_sleep();
        let stays_awake = readers_outbox.has_ready(2);
        let rang = writing.join().unwrap();
        let is_woken = stays_awake || popped == 2 || rang[popped..].contains(&true);
        assert!(is_woken, "a wake-up was lost");
    });
}

/// Two peers' bits share a word. One stops for good before it rings.
#[test]
fn a_peer_that_stops_takes_no_other_peers_wake_up() {
    loom::model(|| {
        let outbox = SharedOutbox::with_two_slots();
        let peers = [0, 1].map(|index| {
            let slot = SlotRef::new(outbox.clone(), index).unwrap();
            thread::spawn(move || slot.set_ready())
        });
        outbox.announce_sleep();
        let stays_awake = outbox.has_ready(2);
        let [_, second_rings] = peers.map(|it| it.join().unwrap());
        assert!(stays_awake || second_rings, "a wake-up was lost");
    });
}

#[test]
fn a_writer_that_has_no_ready_bit_yet_rings_for_a_frame() {
    loom::model(|| {
        let (mut pool, [mut reader, _]) = ends();
        let slot = pool.open(0).unwrap();
        let readers_slot = slot.clone();
        let writing = thread::spawn(move || {
            push(&mut pool, 0, 1, 1).unwrap();
            slot.for_frames.take()
        });
        readers_slot.for_frames.raise();
        let has_popped = pop(&mut reader, 1, 1);
        assert!(writing.join().unwrap() || has_popped, "a wake-up was lost");
    });
}
