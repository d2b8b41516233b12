//! What a slot's fields mean, and how slots match.

use crate::support::*;
use dev_mpi::{ANY, Buffer, CommandError, Endpoint, Kind, Ring, Slot, Status};
use nix::errno::Errno;
use std::mem::offset_of;

pub fn set_send(ring: &mut Ring, index: usize, (to, tag): (u32, u32), number: u64, len: usize) {
    let slot = Slot::send(to, tag, len as u32);
    ring.set(index, slot, message(number, len)).unwrap();
}

pub fn set_receive(ring: &mut Ring, index: usize, (from, tag): (u32, u32), len: usize) {
    let slot = Slot::receive(from, tag, len as u32);
    ring.set(index, slot, room(len)).unwrap();
}

#[track_caller]
pub fn assert_holds(ring: &Ring, index: usize, number: u64, len: usize) {
    let slot = ring.slot(index);
    assert_eq!((slot.done, slot.status, slot.bytes), (1, 0, len as u64));
    assert_message(ring.buffer(index).unwrap(), number, len);
}

pub fn failed(index: usize, status: Status) -> CommandError {
    CommandError::Slot { index, status }
}

#[test]
fn fields_and_statuses_have_their_published_numbers() {
    macro_rules! offsets {
        ($($field:ident)+) => { [$(offset_of!(Slot, $field)),+] };
    }
    let offsets = offsets!(tag userdata count datatype source itag comm status xmit done bytes);
    match usize::BITS {
        32 => assert_eq!(offsets, [0, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48]),
        _ => assert_eq!(offsets, [0, 16, 24, 28, 32, 36, 40, 44, 48, 52, 56]),
    }
    assert_eq!(
        (Slot::STRIDE, align_of::<Slot>(), ANY),
        (64, 8, 0xffff_ffff)
    );
    use Status::*;
    let statuses = [
        Ok, Truncated, BadAddress, BadRank, PeerLost, Cancelled, Invalid,
    ];
    assert_eq!(statuses.map(|status| status as u32), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn completion_sets_four_fields_and_clearing_done_repeats_the_request() {
    for len in [SHORT, LONG - 1] {
        let mut rings = rings::<2>(1);
        let (count, datatype, comm, status) = (len as u32 / 4, 4, 9, 77);
        let send = Slot {
            count,
            datatype,
            comm,
            status,
            xmit: 0x100,
            ..Slot::send(1, 5, 0)
        };
        let receive = Slot {
            count: count + 3,
            source: ANY,
            itag: ANY,
            xmit: 0,
            ..send
        };
        rings[0].set(0, send, room(len)).unwrap();
        rings[1].set(0, receive, room(len + 12)).unwrap();
        let expected = rings.each_ref().map(|ring| Slot {
            tag: [9, 5, 0],
            status: 0,
            bytes: len as u64,
            done: 1,
            ..*ring.slot(0)
        });
        for round in 0..3 {
            (rings[0].buffer_mut(0).unwrap()).copy_from_slice(&message(round, len));
            assert_eq!(poll_out(&mut rings), []);
            assert_eq!(rings.each_ref().map(|ring| *ring.slot(0)), expected);
            assert_holds(&rings[1], 0, round, len);
            assert_eq!(rings[1].buffer(0).unwrap()[len..], [0; 12]);
            rings.iter_mut().for_each(|ring| ring.slot_mut(0).done = 0);
        }
    }
}

#[test]
fn every_length_arrives_between_every_kind_of_memory() {
    let mut rings = rings::<2>(1);
    let powers = (3..=21).flat_map(|n| [(1 << n) - 1, 1 << n, (1 << n) + 1]);
    for (len, number) in (0..70).chain(powers).zip(0..) {
        for (from, into) in KINDS.into_iter().flat_map(|it| KINDS.map(|to| (it, to))) {
            let (source, sink) = (message_in(from, number, len), Buffer::new(into, len));
            rings[0]
                .set(0, Slot::send(1, 0, len as u32), source)
                .unwrap();
            rings[1]
                .set(0, Slot::receive(0, 0, len as u32), sink.unwrap())
                .unwrap();
            assert_eq!(poll_out(&mut rings), []);
            assert_holds(&rings[1], 0, number, len);
        }
    }
}

#[test]
fn a_parked_slot_is_left_alone_until_it_is_submitted() {
    let [mut ring] = rings(3);
    set_send(&mut ring, 0, (0, 0), 1, SHORT);
    set_receive(&mut ring, 1, (0, 0), SHORT);
    set_receive(&mut ring, 2, (0, 0), SHORT);
    ring.slot_mut(1).done = 1;
    let parked = *ring.slot(1);
    ring.go().unwrap();
    assert_eq!(*ring.slot(1), parked);
    assert_holds(&ring, 2, 1, SHORT);

    ring.submit(1);
    assert_eq!(ring.in_flight(), 1);
    ring.submit(0);
    ring.wait().unwrap();
    assert_holds(&ring, 1, 1, SHORT);
}

#[test]
fn a_slot_in_flight_is_read_once_and_keeps_its_buffer() {
    let mut rings = rings::<2>(1);
    set_receive(&mut rings[1], 0, (0, 4), SHORT);
    rings[1].poll().unwrap();
    assert_eq!(rings[1].buffer(0), None);
    let replaced = rings[1].set(0, Slot::default(), room(1));
    assert_eq!(replaced.unwrap_err(), CommandError::Busy);
    *rings[1].slot_mut(0) = Slot::send(7, 8, 9);
    rings[1].submit(0);
    set_send(&mut rings[0], 0, (1, 4), 1, SHORT);
    assert_eq!(poll_out(&mut rings), []);
    assert_holds(&rings[1], 0, 1, SHORT);
}

#[test]
fn messages_never_overtake_whether_they_or_their_receives_come_first() {
    let lengths = [LONG, SHORT, 0, LONG, LONG, SHORT];
    for messages_first in [true, false] {
        let mut rings = rings::<2>(lengths.len());
        for (index, len) in lengths.into_iter().enumerate() {
            set_send(&mut rings[0], index, (1, 3), index as u64, len);
        }
        if messages_first {
            poll_until(&mut rings, |it| it[1].endpoint().counters().unexpected == 6);
        }
        for (index, from) in [(0, 3), (ANY, 3), (0, ANY), (ANY, ANY), (0, 3), (0, 3)]
            .into_iter()
            .enumerate()
        {
            set_receive(&mut rings[1], index, from, LONG);
        }
        rings[1].poll().unwrap();
        assert_eq!(poll_out(&mut rings), []);
        for (index, len) in lengths.into_iter().enumerate() {
            assert_holds(&rings[1], index, index as u64, len);
        }
    }
}

#[test]
fn slots_match_in_the_order_started_not_by_their_place() {
    let mut rings = rings::<2>(2);
    for index in [1, 0] {
        set_receive(&mut rings[1], index, (0, 0), SHORT);
        rings[1].poll().unwrap();
    }
    for index in 0..2 {
        set_send(&mut rings[0], index, (1, 0), index as u64, SHORT);
    }
    assert_eq!(poll_out(&mut rings), []);
    assert_holds(&rings[1], 1, 0, SHORT);
    assert_holds(&rings[1], 0, 1, SHORT);
}

#[test]
fn the_communicator_is_never_a_wildcard() {
    let mut rings = rings::<2>(2);
    for (index, (sent_on, wanted)) in [(1, ANY), (ANY, 1)].into_iter().enumerate() {
        set_send(&mut rings[0], index, (1, 0), sent_on.into(), SHORT);
        set_receive(&mut rings[1], index, (ANY, ANY), SHORT);
        (rings[0].slot_mut(index).comm, rings[1].slot_mut(index).comm) = (sent_on, wanted);
    }
    assert_eq!(poll_out(&mut rings), []);
    assert_holds(&rings[1], 0, ANY.into(), SHORT);
    assert_holds(&rings[1], 1, 1, SHORT);
}

#[test]
fn a_rank_may_send_to_itself_in_one_command_or_two() {
    let [mut ring] = rings(2);
    for len in [0, SHORT, LONG] {
        for (send, receive) in [(0, 1), (1, 0)] {
            set_send(&mut ring, send, (0, 2), 1, len);
            set_receive(&mut ring, receive, (0, 2), len);
            ring.go().unwrap();
            assert_holds(&ring, receive, 1, len);
        }
        set_send(&mut ring, 0, (0, 2), 2, len);
        ring.go().unwrap();
        ring.buffer_mut(0).unwrap().fill(0);
        set_receive(&mut ring, 1, (ANY, ANY), len);
        ring.go().unwrap();
        assert_holds(&ring, 1, 2, len);
    }
}

#[test]
fn truncation_fills_the_buffer_and_consumes_the_message_and_the_send_succeeds() {
    for (sender, len) in [(0, SHORT), (0, LONG), (1, SHORT), (1, LONG)] {
        for fits in [0, 1, len - 1] {
            let mut rings = rings::<2>(4);
            let source = message_in(Kind::Device, 1, len);
            rings[sender]
                .set(0, Slot::send(1, 0, len as u32), source)
                .unwrap();
            set_send(&mut rings[sender], 1, (1, 0), 2, SHORT);
            let sink = Buffer::new(Kind::Device, len).unwrap();
            rings[1]
                .set(2, Slot::receive(ANY, 0, fits as u32), sink)
                .unwrap();
            set_receive(&mut rings[1], 3, (ANY, 0), len);

            assert_eq!(poll_out(&mut rings), [failed(2, Status::Truncated)]);
            assert_holds(&rings[sender], 0, 1, len);
            assert_holds(&rings[1], 3, 2, SHORT);
            let (slot, (front, rest)) =
                (rings[1].slot(2), rings[1].buffer(2).unwrap().split_at(fits));
            assert_eq!((slot.done, slot.status, slot.bytes), (1, 1, fits as u64));
            assert!(front == &message(1, len)[..fits] && rest.iter().all(|&byte| byte == 0));
        }
    }
}

#[test]
fn a_bad_slot_is_done_with_its_status_and_the_others_go_on() {
    // In 32 bits this length would be 0.
    let (count, datatype) = (1 << 16, 1 << 16);
    for (slot, status) in [
        (Slot::send(1, 0, 9), Status::BadAddress),
        (Slot::send(0, 0, 9), Status::BadAddress),
        (Slot::receive(1, 0, 9), Status::BadAddress),
        (
            Slot {
                count,
                datatype,
                ..Slot::send(1, 0, 0)
            },
            Status::BadAddress,
        ),
        (Slot::send(2, 0, 8), Status::BadRank),
        (Slot::send(ANY, 0, 8), Status::BadRank),
        (Slot::receive(2, 0, 8), Status::BadRank),
        (Slot::send(1, ANY, 8), Status::Invalid),
    ] {
        let mut rings = rings::<2>(2);
        // Once before the peer is connected, and once after.
        for round in 0..2 {
            rings[0].set(0, slot, room(8)).unwrap();
            set_send(&mut rings[0], 1, (1, 0), round, SHORT);
            set_receive(&mut rings[1], 0, (ANY, ANY), SHORT);
            assert_eq!(poll_out(&mut rings), [failed(0, status)], "{slot:?}");
            let slot = rings[0].slot(0);
            assert_eq!((slot.done, slot.status, slot.bytes), (1, status as u32, 0));
            assert_holds(&rings[1], 0, round, SHORT);
        }
        assert_eq!(failed(0, status).errno(), Errno::EIO);
    }
}

#[test]
fn losing_a_peer_fails_its_slots_and_wildcards_and_the_endpoint_goes_on() {
    let mut ports = ports(3);
    // A bare port says no goodbye, like a rank that crashes.
    let crashing = ports.pop();
    let ring = |port| Ring::with_slots(Endpoint::new(port), 4).unwrap();
    let mut rings: Vec<_> = ports.into_iter().map(ring).collect();
    set_send(&mut rings[0], 0, (2, 0), 0, LONG);
    set_receive(&mut rings[0], 1, (2, 0), SHORT);
    set_receive(&mut rings[0], 2, (ANY, 0), SHORT);
    set_receive(&mut rings[0], 3, (1, 0), SHORT);
    rings[0].poll().unwrap();
    drop(crashing);
    assert!(!poll_until(&mut rings, |it| it[0].in_flight() == 1).is_empty());
    for index in 0..3 {
        let slot = rings[0].slot(index);
        assert_eq!((slot.done, slot.status, slot.bytes), (1, 4, 0));
        assert!(rings[0].buffer(index).is_some());
    }
    assert!(rings[0].endpoint().why_lost(2).is_some());

    rings[0].arm_all();
    (0..2).for_each(|index| set_send(&mut rings[1], index, (0, 0), index as u64, SHORT));
    assert_eq!(poll_out(&mut rings), [failed(0, Status::PeerLost)]);
    assert_eq!(rings[0].slot(1).status, 4);
    assert_holds(&rings[0], 3, 0, SHORT);
    assert_holds(&rings[0], 2, 1, SHORT);
}
