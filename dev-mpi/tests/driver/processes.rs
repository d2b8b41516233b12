//! A peer in a second process, which is killed.

use crate::support::*;
use dev_mpi::{ANY, Buffer, Envelope, Feed, FeedPlan, Kind, Pattern, Ring, Slot, Status};
use std::time::Duration;

#[test]
fn a_killed_peer_wakes_a_sleeper_and_fails_its_requests() {
    let (mut endpoint, process) = with_peer("a_killed_peer_wakes", &options(), |mut endpoint| {
        let _offered = send(&mut endpoint, Envelope::new(1, 1), 1, LONG);
        for tag in [2, 3] {
            let sent = send(&mut endpoint, Envelope::new(1, tag), 2, SHORT);
            endpoint.wait(sent);
        }
        compute();
    });
    let ready = receive(&mut endpoint, Envelope::new(0, 3), SHORT);
    assert_received(endpoint.wait(ready), 2, SHORT);
    let requests = [
        receive(&mut endpoint, Envelope::new(0, 4), SHORT),
        receive(&mut endpoint, Envelope::new(ANY, 4), SHORT),
        send(&mut endpoint, Envelope::new(0, 0), 0, LONG),
    ];
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(50));
        drop(process);
    });
    for request in requests {
        assert_eq!(endpoint.wait(request).outcome.status, Status::PeerLost);
    }
    assert!(endpoint.why_lost(0).is_some());

    // What came whole is kept; what was only offered is gone.
    let kept = receive(&mut endpoint, Envelope::new(0, 2), SHORT);
    assert_received(endpoint.wait(kept), 2, SHORT);
    let offered = receive(&mut endpoint, Envelope::new(0, 1), LONG);
    let late = send(&mut endpoint, Envelope::new(0, 0), 0, SHORT);
    for request in [offered, late] {
        assert_eq!(endpoint.wait(request).outcome.status, Status::PeerLost);
    }
}

#[test]
fn a_peer_killed_in_mid_stream_leaves_no_good_slot_with_bad_bytes() {
    for (from, into) in KINDS.into_iter().flat_map(|it| KINDS.map(|to| (it, to))) {
        let (mut endpoint, process) = with_peer("a_peer_killed_in", &options(), |mut endpoint| {
            let order = receive(&mut endpoint, Envelope::new(1, ANY), 0);
            let kind = KINDS[endpoint.wait(order).outcome.envelope.tag as usize];
            let plan = FeedPlan {
                kind,
                ..FeedPlan::default()
            };
            Feed::new(1, plan).unwrap().run(&mut endpoint, || false);
        });
        let _order = send(
            &mut endpoint,
            Envelope::new(0, (from == Kind::Malloc).into()),
            0,
            0,
        );
        let (mut ring, mut process) = (Ring::with_slots(endpoint, 4).unwrap(), Some(process));
        for index in 0..4 {
            let buffer = Buffer::new(into, 1 << 20).unwrap();
            ring.set(index, Slot::receive(0, 0, 1 << 20), buffer)
                .unwrap();
        }
        for round in 0.. {
            ring.arm_all();
            if round == 3 {
                ring.poll().unwrap();
                process.take();
            }
            let result = ring.go();
            for index in 0..4 {
                let (number, bytes) = (4 * round + index as u64, ring.buffer(index).unwrap());
                match ring.slot(index).status {
                    0 => assert_eq!(Pattern::default().check(number, bytes), Ok(())),
                    status => assert!(status == Status::PeerLost as u32 && round >= 3),
                }
            }
            if result.is_err() {
                break;
            }
        }
    }
}
