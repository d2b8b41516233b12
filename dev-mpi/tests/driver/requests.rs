//! What requests can do beyond slots.

use crate::model::{Chunked, contents};
use crate::support::*;
use dev_mpi::{ANY, Endpoint, Envelope, Status};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

fn at(peer: u32) -> Envelope {
    Envelope::new(peer, 0)
}

/// Rank 1 as the receiver of rank 0's messages and of its own, short and long.
const CASES: [(usize, usize); 6] = [(0, 0), (0, SHORT), (0, LONG), (1, 0), (1, SHORT), (1, LONG)];

#[test]
fn a_synchronous_send_ends_only_once_it_is_matched() {
    let mut all = endpoints::<2>();
    for (sender, len) in CASES {
        let sent = all[sender].send_synchronous(at(1), message(1, len), len as u64);
        fence(&mut all);
        assert_eq!(all[1].probe(at(ANY)), Some((at(sender as u32), len as u64)));
        fence(&mut all);
        assert!(!all[sender].is_done(&sent));
        let received = receive(&mut all[1], at(ANY), len);
        assert_received(finish(&mut all, 1, received), 1, len);
        assert_received(finish(&mut all, sender, sent), 1, len);
    }
}

#[test]
fn a_short_send_ends_before_it_is_received() {
    let mut all = endpoints::<2>();
    for sender in 0..2 {
        let sent = send(&mut all[sender], at(1), 1, SHORT);
        assert_received(finish(&mut all, sender, sent), 1, SHORT);
    }
}

#[test]
fn a_matched_probe_hides_its_message_from_other_receives() {
    let mut all = endpoints::<2>();
    for (sender, len) in CASES {
        let _sent = [1, 2].map(|number| send(&mut all[sender], at(1), number, len));
        fence(&mut all);
        assert!(all[1].probe_matched(Envelope::new(ANY, 1)).is_none());
        let first = all[1].probe_matched(at(ANY)).unwrap();
        assert_eq!(
            (first.envelope(), first.size()),
            (at(sender as u32), len as u64)
        );
        let second = receive(&mut all[1], at(ANY), len);
        assert_received(finish(&mut all, 1, second), 2, len);
        assert_eq!(all[1].probe(at(ANY)), None);
        let first = all[1].receive_message(first, room(len), len as u64);
        assert_received(finish(&mut all, 1, first), 1, len);
    }
}

#[test]
fn cancel_ends_one_unmatched_receive_and_nothing_else() {
    let mut all = endpoints::<2>();
    let [cancelled, kept] = [(); 2].map(|()| receive(&mut all[1], at(0), LONG));
    assert!(all[1].cancel(&cancelled) && !all[1].cancel(&cancelled));
    let sent = send(&mut all[0], at(1), 1, LONG);
    assert!(!all[0].cancel(&sent));
    until(&mut all, |all| all[1].is_done(&kept));
    assert!(!all[1].cancel(&kept));
    assert_received(finish(&mut all, 1, kept), 1, LONG);
    let done = all[1].finish(cancelled).unwrap();
    assert_eq!(
        (done.outcome.status, done.outcome.bytes),
        (Status::Cancelled, 0)
    );
    assert_eq!(contents(done.payload), vec![0; LONG]);
}

#[test]
fn a_sink_that_faults_fails_the_receive_and_not_the_send() {
    let mut all = endpoints::<2>();
    for (sender, len) in CASES.into_iter().filter(|it| it.1 > 0) {
        let sent = send(&mut all[sender], at(1), 1, len);
        let received = all[1].receive(at(ANY), Box::new(Chunked(vec![0; len - 1])), len as u64);
        assert_eq!(
            finish(&mut all, 1, received).outcome.status,
            Status::BadAddress
        );
        assert_received(finish(&mut all, sender, sent), 1, len);
    }
}

#[test]
fn a_source_that_faults_fails_the_send_and_delivers_nothing_as_good() {
    let mut all = endpoints::<2>();
    for (sender, len) in CASES.into_iter().filter(|it| it.1 > 0) {
        let faulty = all[sender].send(at(1), Box::new(Chunked(vec![0; len - 1])), len as u64);
        let _sound = send(&mut all[sender], at(1), 1, len);
        let first = receive(&mut all[1], at(ANY), len);
        assert_eq!(
            finish(&mut all, sender, faulty).outcome.status,
            Status::BadAddress
        );
        // A long message's envelope has gone ahead, so its receive fails too.
        let mut done = finish(&mut all, 1, first);
        if len == LONG {
            assert_eq!(done.outcome.status, Status::BadAddress);
            let second = receive(&mut all[1], at(ANY), len);
            done = finish(&mut all, 1, second);
        }
        assert_received(done, 1, len);
    }
}

#[test]
fn a_wait_that_only_this_rank_could_end_does_not_hang() {
    let [mut endpoint, _peer] = endpoints();
    let unmatched = receive(&mut endpoint, Envelope::new(0, 1), SHORT);
    let synchronous = endpoint.send_synchronous(at(0), message(1, SHORT), SHORT as u64);
    let too_long_to_keep = endpoint.send(at(0), Box::<Milestones>::default(), (256 << 20) + 1);
    for request in [unmatched, synchronous, too_long_to_keep] {
        assert_eq!(endpoint.wait(request).outcome.status, Status::Invalid);
    }
    let kept = send(&mut endpoint, at(0), 2, LONG);
    assert_received(endpoint.wait(kept), 2, LONG);
    let received = receive(&mut endpoint, at(0), LONG);
    assert_received(endpoint.wait(received), 2, LONG);
}

/// Rank 2 sends until it has to wait, and closes. Returns how many of its sends were finished.
fn flood_and_close(all: &mut Vec<Endpoint>) -> u64 {
    let greeting = send(&mut all[2], at(0), 0, SHORT);
    finish(all, 2, greeting);
    let mut leaver = all.pop().unwrap();
    let sent = (1..).find(|&number| !leaver.try_send(at(0), &message(number, SHORT)));
    std::thread::spawn(move || drop(leaver));
    until(all, |all| all[0].why_lost(2).is_some());
    sent.unwrap()
}

#[test]
fn finished_sends_outlive_their_endpoint() {
    let mut all = Vec::from(endpoints::<3>());
    for number in 0..flood_and_close(&mut all) {
        let received = receive(&mut all[0], at(2), SHORT);
        assert_received(finish(&mut all, 0, received), number, SHORT);
    }
    let received = receive(&mut all[0], at(2), SHORT);
    assert_eq!(
        finish(&mut all, 0, received).outcome.status,
        Status::PeerLost
    );
}

#[test]
fn a_peer_that_closes_in_good_order_spares_wildcards_while_another_lives() {
    let mut all = Vec::from(endpoints::<3>());
    let [first, second, last] = [(); 3].map(|()| receive(&mut all[0], at(ANY), SHORT));
    for (leaver, received) in [(2, first), (1, second)] {
        let _sent = send(&mut all[leaver], at(0), 1, SHORT);
        assert_received(finish(&mut all, 0, received), 1, SHORT);
        all.pop();
        until(&mut all, |all| all[0].why_lost(leaver as u32).is_some());
    }
    assert_eq!(
        all[0].finish(last).unwrap().outcome.status,
        Status::PeerLost
    );
}

#[test]
fn ranks_that_share_one_core_pass_a_message_round() {
    let mut one_core = CpuSet::new();
    one_core.set(sched_getcpu().unwrap()).unwrap();
    let take_part = move |mut endpoint: Endpoint| {
        sched_setaffinity(Pid::from_raw(0), &one_core).unwrap();
        let rank = endpoint.rank();
        for turn in 0..150 {
            let len = [SHORT, LONG][turn as usize / 3 % 2];
            if turn % 3 == rank {
                let sent = send(&mut endpoint, at((rank + 1) % 3), turn.into(), len);
                assert_received(endpoint.wait(sent), turn.into(), len);
            } else if (turn + 1) % 3 == rank {
                let received = receive(&mut endpoint, at(turn % 3), len);
                assert_received(endpoint.wait(received), turn.into(), len);
            }
        }
    };
    for thread in endpoints::<3>().map(|it| std::thread::spawn(move || take_part(it))) {
        thread.join().unwrap();
    }
}

#[test]
fn a_receive_with_no_request_takes_only_what_a_request_would() {
    let (mut all, mut into) = (endpoints::<2>(), [0; SHORT]);
    fence(&mut all);
    let mut try_next = |all: &mut [Endpoint], (tag, len), wanted| {
        let sent = send(&mut all[0], Envelope::new(1, tag), 1, len);
        all[0].wait(sent);
        let unexpected = all[1].counters().unexpected;
        let mut outcome = None;
        eventually(|| {
            all[0].progress();
            outcome = all[1].try_receive(wanted, &mut into);
            outcome.is_some() || all[1].counters().unexpected > unexpected
        });
        outcome.inspect(|it| assert_message(&into, 1, it.bytes as usize))
    };
    let outcome = try_next(&mut all, (5, 10), Envelope::new(ANY, ANY)).unwrap();
    assert_eq!((outcome.envelope, outcome.bytes), (Envelope::new(0, 5), 10));
    for (tag, len) in [(5, 10), (0, SHORT + 1)] {
        assert_eq!(try_next(&mut all, (tag, len), at(0)), None);
        let received = receive(&mut all[1], Envelope::new(0, tag), len);
        assert_received(finish(&mut all, 1, received), 1, len);
    }

    // An earlier receive, and then an earlier message, go first.
    let earlier = receive(&mut all[1], at(0), SHORT);
    for number in 2..5 {
        let sent = send(&mut all[0], at(1), number, SHORT);
        all[0].wait(sent);
        assert_eq!(all[1].try_receive(at(0), &mut into), None);
        if number == 3 {
            fence(&mut all);
        }
    }
    assert_received(finish(&mut all, 1, earlier), 2, SHORT);
}

#[test]
fn a_recalled_send_is_never_received_and_its_neighbours_are() {
    let mut all = endpoints::<2>();
    for (sender, len) in CASES {
        let [first, second, third] =
            [1, 2, 3].map(|it| all[sender].send_synchronous(at(1), message(it, len), len as u64));
        all[sender].recall(&second);
        let recalled = finish(&mut all, sender, second).outcome;
        assert_eq!((recalled.status, recalled.bytes), (Status::Cancelled, 0));
        for (number, sent) in [(1, first), (3, third)] {
            let received = receive(&mut all[1], at(ANY), len);
            assert_received(finish(&mut all, 1, received), number, len);
            assert_received(finish(&mut all, sender, sent), number, len);
        }
        assert_eq!(all[1].probe(at(ANY)), None);
    }
}

#[test]
fn a_send_that_is_matched_before_its_recall_is_received() {
    let mut all = endpoints::<2>();
    // A send that still waits for its connection would be taken back.
    fence(&mut all);
    for (sender, len) in CASES {
        let received = receive(&mut all[1], at(ANY), len);
        let sent = all[sender].send_synchronous(at(1), message(1, len), len as u64);
        all[sender].recall(&sent);
        assert_received(finish(&mut all, sender, sent), 1, len);
        assert_received(finish(&mut all, 1, received), 1, len);
    }
}

#[test]
fn sends_are_recalled_from_a_full_queue_pair() {
    let mut all = endpoints::<2>();
    let sends: Vec<_> = (0..2000)
        .map(|_| all[0].send_synchronous(at(1), room(0), 0))
        .collect();
    sends.iter().for_each(|sent| all[0].recall(sent));
    for sent in sends {
        assert_eq!(finish(&mut all, 0, sent).outcome.status, Status::Cancelled);
    }
    fence(&mut all);
    assert_eq!(all[1].probe(at(ANY)), None);
}

#[test]
fn a_long_send_to_oneself_can_be_waited_for_while_a_matched_probe_has_it() {
    let [mut alone] = endpoints();
    let sent = send(&mut alone, at(0), 1, LONG);
    let probed = alone.probe_matched(at(0)).unwrap();
    assert_received(alone.finish(sent).unwrap(), 1, LONG);
    let received = alone.receive_message(probed, room(LONG), LONG as u64);
    assert_received(alone.wait(received), 1, LONG);
}
