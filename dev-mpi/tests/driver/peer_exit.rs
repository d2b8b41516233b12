//! What a wildcard receive makes of a peer that closes, and of one that crashes.

use crate::support::*;
use dev_mpi::{ANY, Command, CommandError, Endpoint, Envelope, Ring, Slot, Status, Step};
use kernel_sim::open::Options;

/// Lets `exchange` connect ranks 0 and 2 and closes rank 2. A wildcard receive of rank 0 must still
/// get rank 1's message.
fn wildcard_outlives_a_close(options: &Options, exchange: impl FnOnce(&mut [Endpoint; 3])) {
    let mut all = endpoints_with::<3>(options);
    let wildcard = receive(&mut all[0], Envelope::new(ANY, 9), SHORT);
    exchange(&mut all);
    let [first, second, leaver] = all;
    let mut rest = [first, second];
    let closing = std::thread::spawn(|| drop(leaver));
    until(&mut rest, |rest| rest[0].why_lost(2).is_some());
    closing.join().unwrap();
    let _sent = send(&mut rest[1], Envelope::new(0, 9), 1, SHORT);
    assert_received(finish(&mut rest, 0, wildcard), 1, SHORT);
}

#[test]
fn a_peer_that_only_pulled_says_goodbye() {
    wildcard_outlives_a_close(&options(), |all| {
        let sent = send(&mut all[0], Envelope::new(2, 0), 0, LONG);
        let received = receive(&mut all[2], Envelope::new(ANY, 0), LONG);
        assert_received(finish(all, 2, received), 0, LONG);
        assert_eq!(finish(all, 0, sent).outcome.status, Status::Ok);
    });
}

#[test]
fn shm_says_goodbye_through_a_full_channel_or_none_of_its_own() {
    let shm = Options::default();
    wildcard_outlives_a_close(&shm, |all| {
        let _first = send(&mut all[2], Envelope::new(0, 0), 0, 8);
        while all[2].try_send(Envelope::new(0, 0), &[]) {}
    });
    wildcard_outlives_a_close(&shm, |all| {
        assert!(all[0].probe(Envelope::new(2, 0)).is_none())
    });
}

#[test]
fn go_fails_a_wildcard_receive_for_a_crash_that_it_is_the_first_to_see() {
    let mut ports = ports(3);
    let crasher = ports.pop().unwrap();
    let mut ring = Ring::with_slots(Endpoint::new(ports.remove(0)), 1).unwrap();
    ring.endpoint().probe(Envelope::new(2, 0));
    drop(crasher);
    std::thread::sleep(std::time::Duration::from_millis(20));
    ring.set(0, Slot::receive(ANY, 0, 8), room(8)).unwrap();
    let mut go = ring.start(Command::Go).unwrap();
    let (index, status) = (0, Status::PeerLost);
    eventually(|| ring.step(&mut go) == Step::Finished(Err(CommandError::Slot { index, status })));
}

/// Rank 0 connects to rank 1 only to watch it, when it is too late for a goodbye.
#[test]
fn a_wildcard_outlives_a_rank_that_closed_before_it_was_contacted() {
    let [first, leaver, last] = endpoints();
    drop(leaver);
    let mut rest = [first, last];
    let wildcard = receive(&mut rest[0], Envelope::new(ANY, 9), SHORT);
    until(&mut rest, |rest| rest[0].why_lost(1).is_some());
    let _sent = send(&mut rest[1], Envelope::new(0, 9), 1, SHORT);
    assert_received(finish(&mut rest, 0, wildcard), 1, SHORT);
}
