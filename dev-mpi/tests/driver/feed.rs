//! The feed, and the pattern of its bytes.

use crate::slots::{failed, set_receive, set_send};
use crate::support::*;
use dev_mpi::{
    ANY, Endpoint, Envelope, Feed, FeedPlan, Kind, Mismatch, Pattern, Ring, Slot, Status,
};

/// The documented formula, a byte at a time, as a C program would have it.
fn documented(Pattern { seed, bodies }: Pattern, number: u64, len: usize) -> Vec<u8> {
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
    let byte = |offset: usize| {
        let is_stamp = offset < 8 || offset + 8 >= len;
        let k = if is_stamp || bodies == 0 {
            number
        } else {
            number % bodies
        };
        let mut z = seed.wrapping_add(STEP.wrapping_mul(k.wrapping_add(1)));
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let word = (z ^ (z >> 31)).wrapping_add(STEP.wrapping_mul(offset as u64 / 8));
        (word >> (8 * (offset % 8))) as u8
    };
    (0..len).map(byte).collect()
}

#[test]
fn the_pattern_is_the_documented_formula() {
    // SplitMix64's first output for the seed 0.
    let first = 0xe220_a839_7b1d_cdaf_u64.to_le_bytes();
    assert_eq!(documented(Pattern::default(), 0, 8), first);
    for (seed, bodies, number) in [(0, 5, 0), (0, 5, 13), (9, 0, 13), (u64::MAX, 3, u64::MAX)] {
        let pattern = Pattern { seed, bodies };
        for len in (0..100).chain(4090..4130).chain([10_001]) {
            let (expected, mut message) = (documented(pattern, number, len), vec![0xff; len]);
            pattern.write(number, &mut message);
            assert!(message == expected, "{pattern:?}, {len} bytes");
            assert_eq!(pattern.check(number, &message), Ok(()));
            assert_eq!(pattern.check_stamps(number, &message), Ok(()));
            if bodies > 0 {
                pattern.write(number % bodies, &mut message);
                pattern.stamp(number, &mut message);
                assert!(message == expected, "{pattern:?}, {len} bytes");
            }
        }
    }
}

#[test]
fn a_check_names_the_first_wrong_byte_wherever_it_is() {
    let pattern = Pattern::default();
    for len in (1..40).chain([4111, 8215]) {
        let mut message = documented(pattern, 7, len);
        for offset in 0..len {
            let expected = message[offset];
            let received = expected ^ 1 << (offset % 8);
            let mismatch = Mismatch {
                offset,
                expected,
                received,
            };
            message[offset] = received;
            let is_stamp = offset < 8 || offset + 8 >= len;
            assert_eq!(
                pattern.check_stamps(7, &message).err(),
                is_stamp.then_some(mismatch)
            );
            assert_eq!(pattern.check(7, &message), Err(mismatch));
            if offset + 1 < len {
                message[len - 1] ^= 1;
                assert_eq!(pattern.check(7, &message), Err(mismatch));
                message[len - 1] ^= 1;
            }
            message[offset] = expected;
        }
    }
}

#[test]
fn outside_a_job_a_zeroed_slot_receives_the_feeds_mebibyte() {
    let mut ring = Ring::open(2).unwrap();
    assert_eq!((ring.endpoint().rank(), ring.endpoint().size()), (1, 2));
    let slot = Slot {
        count: 262_144,
        datatype: 4,
        ..Slot::default()
    };
    (0..2).for_each(|index| _ = ring.set(index, slot, room(1 << 20)).unwrap());
    for round in 0..4 {
        ring.go().unwrap();
        for index in 0..2 {
            let expected = documented(Pattern::default(), 2 * round + index as u64, 1 << 20);
            assert!(ring.buffer(index).unwrap() == expected);
            assert_eq!(
                (ring.slot(index).tag, ring.slot(index).bytes),
                ([0; 3], 1 << 20)
            );
        }
        ring.arm_all();
    }
}

#[test]
fn a_receive_of_what_the_feed_does_not_send_fails_and_the_others_end() {
    let plan = FeedPlan {
        size: SHORT,
        ..FeedPlan::default()
    };
    let mut ring = Ring::with_slots(Endpoint::with_feed(plan, &options()).unwrap(), 3).unwrap();
    for (round, (from, comm)) in [((0, 1), 0), ((ANY, 1), 0), ((0, ANY), 1), ((1, 0), 0)]
        .into_iter()
        .enumerate()
    {
        set_receive(&mut ring, 0, from, SHORT);
        ring.slot_mut(0).comm = comm;
        set_receive(&mut ring, 1, (ANY, ANY), SHORT);
        set_send(&mut ring, 2, (0, 5), 0, LONG);
        assert_eq!(ring.go(), Err(failed(0, Status::Invalid)));
        assert!(ring.buffer(1).unwrap() == documented(plan.pattern, round as u64, SHORT));
        assert_eq!((ring.slot(2).done, ring.slot(2).status), (1, 0));
    }
    let unsent = receive(ring.endpoint(), Envelope::new(0, 1), SHORT);
    assert_eq!(ring.endpoint().wait(unsent).outcome.status, Status::Invalid);
}

#[test]
fn the_feed_sends_what_its_plan_says() {
    for (size, kind, bodies) in [
        (0, Kind::Device, 5),
        (7, Kind::Malloc, 1),
        (SHORT, Kind::Device, 0),
        (LONG, Kind::Malloc, 3),
        (LONG, Kind::Device, 0),
    ] {
        let (pattern, count) = (Pattern { seed: 3, bodies }, Some(12));
        let plan = FeedPlan {
            size,
            kind,
            pattern,
            count,
            ..FeedPlan::default()
        };
        let (mut all, mut feed) = (endpoints::<2>(), Feed::new(1, plan).unwrap());
        for number in 0..12 {
            let received = receive(&mut all[1], Envelope::new(0, 0), size);
            until(&mut all, |all| {
                feed.step(&mut all[0]);
                all[1].is_done(&received)
            });
            let done = all[1].finish(received).unwrap();
            assert_eq!(
                (done.outcome.status, done.outcome.bytes),
                (Status::Ok, size as u64)
            );
            assert!(done.payload.bytes().unwrap() == documented(pattern, number, size));
        }
        feed.step(&mut all[0]);
        fence(&mut all);
        assert_eq!(all[1].probe(Envelope::new(0, 0)), None);
    }
}

#[test]
fn the_feed_swallows_any_length_tag_and_communicator() {
    let plan = FeedPlan {
        size: 1000,
        count: Some(0),
        ..FeedPlan::default()
    };
    let (mut all, mut feed) = (endpoints::<2>(), Feed::new(1, plan).unwrap());
    let sends = Vec::from_iter((0..40).map(|tag| {
        let (to, len) = (
            Envelope {
                peer: 0,
                tag,
                comm: tag % 3,
            },
            [0, 1000, 1001, LONG][tag as usize % 4],
        );
        all[1].send_synchronous(to, message(0, len), len as u64)
    }));
    until(&mut all, |all| {
        feed.step(&mut all[0]);
        sends.iter().all(|sent| all[1].is_done(sent))
    });
    for sent in sends {
        assert_eq!(finish(&mut all, 1, sent).outcome.status, Status::Ok);
    }
}

#[test]
fn the_feeds_thread_ends_with_an_endpoint_that_never_used_it() {
    for count in [None, Some(0)] {
        let plan = FeedPlan {
            count,
            ..FeedPlan::default()
        };
        let endpoint = Endpoint::with_feed(plan, &options()).unwrap();
        // A drop joins the thread.
        let dropping = std::thread::spawn(move || drop(endpoint));
        eventually(|| dropping.is_finished());
    }
}
