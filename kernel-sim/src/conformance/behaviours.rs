//! The behaviours, each a function that panics if the transport lacks it.
//!
//! Whatever a behaviour is about, every completion in it is checked: order, headers, bytes, the
//! cutting of chunks, that each transfer ends once and not before its pull, and that a loss is of
//! a dropped port, comes once, and comes last.

use super::Open;
use super::group::{Group, State};
use super::payloads::{DEVICE, GOOD, MALLOC, Make, pairs};
use crate::queue_pair::{Software, conformance};
use crate::transport::{MIN_SEND_LIMIT, TransferError};

/// Longer than any buffer that a transport is likely to have, and not round.
const LARGE: u64 = (5 << 20) + 13;
const MEDIUM: u64 = 150_001;

/// Its name and address fit on a port's card, and its send limit is high enough.
pub fn a_transport_describes_itself(open: Open) {
    let mut group = Group::new(open, 2);
    let theirs = group.transport(1, 0).address();
    let ours = group.transport(0, 1);
    assert!(!ours.name().is_empty() && !ours.name().contains([' ', '=']));
    assert!(!theirs.contains(char::is_whitespace));
    assert!(ours.reaches(&theirs));
    assert!(ours.send_limit() >= MIN_SEND_LIMIT);
}

/// Every short length, and those around each power of two up to the send limit.
pub fn messages_of_every_size_arrive_whole(open: Open) {
    let mut group = Group::new(open, 2);
    for (from, to) in [(0, 1), (1, 0)] {
        let limit = group.transport(from, to).send_limit();
        let powers = (8..=limit.ilog2()).flat_map(|n| [(1 << n) - 1, 1 << n, (1 << n) + 1]);
        for len in (0..300).chain(powers).chain([limit - 1, limit]) {
            group.send(from, to, len.min(limit));
        }
        group.deliver(from, to);
    }
}

/// Thousands of both, of mixed lengths, in both directions.
pub fn messages_and_offers_keep_their_order(open: Open) {
    let mut group = Group::new(open, 2);
    let mut offers = Vec::new();
    for turn in 0..6000 {
        let (from, len) = (turn / 7 % 2, turn as usize * 37 % (MIN_SEND_LIMIT + 1));
        if turn % 5 == 0 {
            offers.push(group.offer(from, 1 - from, len as u64, MALLOC));
        } else {
            group.send(from, 1 - from, len);
        }
    }
    for &number in &offers {
        group.pull(number, group.entry(number).len, MALLOC);
    }
    group.succeed(offers);
    group.deliver(0, 1);
    group.deliver(1, 0);
}

/// Messages that were left for the next poll come then, with nothing new to prompt them.
pub fn a_receiver_may_take_one_message_a_poll(open: Open) {
    let mut group = Group::sleeping(open, 2);
    group.ledger.asks_for_pauses = true;
    for len in 0..1000 {
        group.send(0, 1, len);
    }
    group.deliver(0, 1);
}

/// A sender that outruns its receiver is held back.
pub fn a_full_queue_pair_refuses_and_drops_nothing(open: Open) {
    let mut group = Group::new(open, 2);
    group.round_trip(0, 1);
    for len in [0, 100, group.transport(0, 1).send_limit()] {
        group.states[1] = State::Computing;
        group.fill(0, 1, len);
        group.states[1] = State::Spinning;
        group.transfer(0, 1, MEDIUM, (MALLOC, MALLOC));
    }
}

/// All connect before any polls.
pub fn every_rank_may_connect_to_every_other_at_once(open: Open) {
    let mut group = Group::new(open, 5);
    let links = (0..5).flat_map(|from| (1..5).map(move |step| (from, (from + step) % 5)));
    for (from, to) in links.clone() {
        group.try_send(from, to, 10);
    }
    let offers = links.map(|(from, to)| group.offer(from, to, MEDIUM, GOOD[to as usize % 3]));
    let offers: Vec<_> = offers.collect();
    for &number in &offers {
        group.pull(number, MEDIUM, GOOD[number as usize % 3]);
    }
    group.succeed(offers);
}

/// It is not lost either: neither before its first poll, nor in the middle of a transfer.
pub fn a_peer_that_does_not_poll_holds_up_nobody_else(open: Open) {
    let mut group = Group::new(open, 3);
    for _ in 0..2 {
        group.states[1] = State::Computing;
        group.fill(0, 1, MIN_SEND_LIMIT);
        group.transfer(0, 2, MEDIUM, (MALLOC, DEVICE));
        group.states[1] = State::Spinning;

        let numbers = [(0, 1), (1, 0)].map(|(from, to)| group.offer(from, to, LARGE, MALLOC));
        (numbers.iter()).for_each(|&number| group.pull(number, LARGE, MALLOC));
        group.states[1] = State::Computing;
        group.transfer(2, 0, MEDIUM, (DEVICE, MALLOC));
        group.states[1] = State::Spinning;
        group.succeed(numbers);
    }
}

/// Device memory, ordinary memory and chunks, from no bytes to megabytes.
pub fn every_kind_of_source_reaches_every_kind_of_sink(open: Open) {
    let mut group = Group::new(open, 2);
    for kinds in pairs() {
        for len in [0, 1, 63, 64, 65, 4097, 32 << 10, MEDIUM, 1 << 20, LARGE] {
            group.transfer(len as u32 % 2, 1 - len as u32 % 2, len, kinds);
        }
    }
}

/// The offer still succeeds, and the rest of the sink is left alone.
pub fn a_pull_may_take_the_front_of_an_offer_or_nothing(open: Open) {
    let mut group = Group::new(open, 2);
    for (source, sink) in pairs() {
        for (offered, pulled) in [(1, 0), (100, 7), (MEDIUM, 0), (MEDIUM, 1), (MEDIUM, 70_003)] {
            let number = group.offer(0, 1, offered, source);
            group.pull(number, pulled, sink);
            group.succeed([number]);
        }
    }
}

/// First each ends before the next is pulled; then all are pulled at once.
pub fn offers_may_be_pulled_in_any_order(open: Open) {
    let mut group = Group::new(open, 2);
    for one_by_one in [true, false] {
        let offers = (0..36).map(|at| group.offer(0, 1, MEDIUM >> (at % 4), GOOD[at % 3]));
        let offers: Vec<_> = offers.collect();
        for turn in 0..offers.len() {
            let number = offers[(35 + turn * 23) % offers.len()];
            group.pull(number, group.entry(number).len, GOOD[turn / 3 % 3]);
            group.succeed(one_by_one.then_some(number));
        }
        group.succeed(offers);
    }
}

/// Neither direction waits for the other, and messages pass between them.
pub fn large_transfers_cross_in_both_directions(open: Open) {
    let mut group = Group::new(open, 2);
    for make in GOOD {
        let numbers = [0, 1, 0, 1].map(|from| group.offer(from, 1 - from, LARGE, make));
        (numbers.iter()).for_each(|&number| group.pull(number, LARGE, make));
        for len in 0..100 {
            group.send(len % 2, 1 - len % 2, len as usize);
            group.step();
        }
        group.succeed(numbers);
        group.round_trip(0, 1);
    }
}

/// The last of 20,000 offers is pulled first, and then the rest with no poll between them.
pub fn unpulled_offers_stay_open_and_hold_up_nothing(open: Open) {
    let mut group = Group::new(open, 2);
    let offers = (0..20_000).map(|at| group.offer(0, 1, at % 4 * 5, GOOD[1 + at as usize % 2]));
    let offers: Vec<_> = offers.collect();
    group.round_trip(0, 1);
    group.transfer(0, 1, MEDIUM, (DEVICE, DEVICE));
    for &number in offers.iter().rev() {
        group.pull(number, group.entry(number).len, MALLOC);
    }
    group.succeed(offers);
}

/// Lengths, and the offset in each of a byte that cannot be reached.
const FAULTS: [(u64, u64); 4] = [(10, 0), (MEDIUM, 0), (MEDIUM, MEDIUM - 1), (LARGE, 1 << 20)];

/// The transfer behind it is unharmed.
pub fn a_faulting_source_fails_both_sides(open: Open) {
    let mut group = Group::new(open, 2);
    for sink in GOOD {
        for (len, at) in FAULTS {
            let ends = fault(&mut group, len, Make::FaultAt(at), sink);
            assert_eq!(ends, [Err(TransferError::Fault); 2], "into {sink:?}");
        }
    }
}

/// The transfer behind it is unharmed.
pub fn a_faulting_sink_fails_only_the_pull(open: Open) {
    let mut group = Group::new(open, 2);
    for source in GOOD {
        for (len, at) in FAULTS {
            let ends = fault(&mut group, len, source, Make::FaultAt(at));
            assert_eq!(ends, [Ok(()), Err(TransferError::Fault)], "from {source:?}");
        }
    }
}

fn fault(group: &mut Group, len: u64, source: Make, sink: Make) -> [Result<(), TransferError>; 2] {
    let faulty = group.offer(0, 1, len, source);
    let good = group.offer(0, 1, MEDIUM, Make::Chunks);
    group.pull(faulty, len, sink);
    group.pull(good, MEDIUM, Make::Chunks);
    group.succeed([good]);
    group.ends(faulty).into()
}

/// Even a full queue pair, and even with a message to the dropped port unread.
pub fn a_dropped_port_delivers_what_it_accepted(open: Open) {
    for (from, to) in [(0, 1), (1, 0)] {
        let mut group = Group::new(open, 2);
        group.round_trip(from, to);
        group.states[to as usize] = State::Computing;
        group.fill(from, to, MIN_SEND_LIMIT);
        group.try_send(to, from, 8);
        group.transport(to, from).flush();
        group.close(from);
        group.states[to as usize] = State::Spinning;
        group.lose(to, from);
    }
}

/// A transport may instead accept nothing until its peer has polled.
pub fn a_port_dropped_before_its_peer_polled_delivers_too(open: Open) {
    for (from, to) in [(0, 1), (1, 0)] {
        let mut group = Group::new(open, 2);
        group.states[to as usize] = State::Computing;
        for len in 0..20 {
            group.step();
            group.try_send(from, to, len);
        }
        group.close(from);
        group.states[to as usize] = State::Spinning;
        group.transport(to, from);
        group.lose(to, from);
    }
}

/// Unpulled offers fail. A transfer under way fails, or succeeds with the right bytes.
pub fn losing_a_peer_ends_its_transfers_first(open: Open) {
    for (source, sink) in pairs() {
        let mut group = Group::new(open, 2);
        let unpulled = [0, MEDIUM].map(|len| group.offer(0, 1, len, source));
        let pulled_late = group.offer(1, 0, MEDIUM, source);
        let [outgoing, incoming] = [0, 1].map(|from| group.offer(from, 1 - from, LARGE, source));
        group.round_trip(0, 1);
        group.pull(outgoing, LARGE, sink);
        group.pull(incoming, LARGE, sink);
        group.step();
        group.close(1);
        group.pull(pulled_late, MEDIUM, sink);
        group.lose(0, 1);
        for number in unpulled {
            let end = group.entry(number).source_end;
            assert_eq!(end, Some(Err(TransferError::Lost)));
        }
        let pulls = [incoming, pulled_late].map(|number| group.entry(number).sink_end);
        for end in pulls.into_iter().chain([group.entry(outgoing).source_end]) {
            assert!(matches!(end, Some(Ok(()) | Err(TransferError::Lost))));
        }
    }
}

/// A connection that fails is reported as a loss.
pub fn a_peer_that_left_before_any_contact_is_lost(open: Open) {
    for (rank, peer) in [(0, 1), (1, 0)] {
        let mut group = Group::sleeping(open, 2);
        group.close(peer);
        group.try_send(rank, peer, 8);
        group.lose(rank, peer);
    }
}

/// A transfer between two others goes on, and new queue pairs can be made.
pub fn losing_one_peer_leaves_the_others(open: Open) {
    let mut group = Group::new(open, 4);
    group.round_trip(0, 1);
    let number = group.offer(2, 0, LARGE, MALLOC);
    group.pull(number, LARGE, MALLOC);
    group.close(1);
    group.lose(0, 1);
    group.succeed([number]);
    group.round_trip(3, 0);
}

/// Its descriptor is quiet after traffic, with an offer unpulled, and after a loss. Without one,
/// it limits the sleep.
pub fn an_idle_port_can_sleep(open: Open) {
    let mut group = Group::sleeping(open, 2);
    group.until_asleep();
    group.round_trip(0, 1);
    let ours = group.transport(0, 1);
    let wakes = ours.descriptor().is_some() || ours.arm().is_some();
    assert!(wakes, "with no descriptor, arm must limit the sleep");
    group.offer(0, 1, MEDIUM, MALLOC);
    group.deliver(0, 1);
    group.until_asleep();
    group.close(1);
    group.lose(0, 1);
    group.until_asleep();
}

/// For a first connection, a message, an offer, a pull, and each step of a transfer.
pub fn a_sleeper_wakes_for_arrivals_and_transfers(open: Open) {
    let mut group = Group::sleeping(open, 2);
    for (source, sink) in pairs() {
        group.until_asleep();
        group.round_trip(1, 0);
        for len in [0, MEDIUM, LARGE] {
            group.until_asleep();
            let number = group.offer(0, 1, len, source);
            group.until_asleep();
            group.pull(number, len, sink);
            group.succeed([number]);
        }
    }
}

/// A sender that was refused sleeps until its receiver has read.
pub fn a_sleeper_wakes_for_room(open: Open) {
    let mut group = Group::sleeping(open, 2);
    group.round_trip(0, 1);
    for len in [8, group.transport(0, 1).send_limit()] {
        group.states[1] = State::Computing;
        group.fill(0, 1, len);
        group.retry_until_room(0, |group| {
            let accepted = group.try_send(0, 1, len);
            if !accepted && group.states[0] != State::MaySleep {
                group.states[1] = State::Spinning;
            }
            accepted
        });
        group.states[1] = State::Spinning;
        group.deliver(0, 1);
    }
}

/// Whether it had only sent to that peer, or only received from it.
pub fn a_sleeper_wakes_for_a_loss(open: Open) {
    for (from, to) in [(0, 1), (1, 0)] {
        let mut group = Group::sleeping(open, 2);
        group.send(from, to, 8);
        group.deliver(from, to);
        group.until_asleep();
        group.close(1);
        group.lose(0, 1);
    }
}

/// One-sided operations work, whether the transport does them itself or carries their messages.
pub fn puts_gets_and_atomics_reach_only_what_is_exposed(open: Open) {
    let ports = <[_; 2]>::try_from(open(2)).ok().expect("two ports");
    let [mut first, mut second] = ports.map(|port| {
        let peer = 1 - port.rank();
        Software::new(port, peer).expect("it reaches its own kind")
    });
    conformance::run(
        conformance::ONE_SIDED,
        [&mut first, &mut second],
        &mut || {},
    );
}
