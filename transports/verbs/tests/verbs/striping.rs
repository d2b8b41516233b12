//! On the stand-in's node with eight ports. Cards 0 to 3 are near the first CPU, and 4 to 7 the rest.

use crate::stand_in::{each, switch_on};
use crate::support::*;
use kernel_sim::memory::{Buffer, Kind};
use kernel_sim::open::Options;
use kernel_sim::transport::{TransferError, Transport};

const STRIPED: Outcome = Ok("RDMA read, striped");
const MIB: usize = 1 << 20;

/// Both ends have learnt which of their rails work.
fn probed(options: Options) -> Two {
    let mut two = Two::connected(options);
    two.poll(0);
    two.poll(1);
    two
}

fn numbered(kind: Kind, len: usize) -> Buffer {
    let mut buffer = filled(kind, len, 0);
    for (page, bytes) in buffer.chunks_mut(1021).enumerate() {
        bytes.fill(page as u8 | 1);
    }
    buffer
}

/// Carries checked bytes, and returns the path and how many each card read.
fn carry(two: &mut Two, kind: Kind, len: usize) -> (Outcome, Vec<usize>) {
    let before = each("bytes_read");
    let ([source, sink], result) = two.carry(numbered(kind, len), filled(kind, len, 0));
    assert!(*source == *sink);
    let read = each("bytes_read").into_iter().zip(before);
    (
        result,
        read.map(|(now, then)| (now - then) as usize).collect(),
    )
}

#[test]
fn long_messages_are_shared_evenly_among_the_ports_of_one_socket() {
    let mut two = probed(options());
    for kind in [Kind::Device, Kind::Malloc] {
        for len in [256 << 10, MIB + 1, 70 * MIB + 13] {
            let (result, read) = carry(&mut two, kind, len);
            assert_eq!((result, read.iter().sum()), (STRIPED, len));
            assert!(
                read[..4].iter().all(|it| it.abs_diff(len / 4) < 16 << 10),
                "{read:?}"
            );
        }
        let short = (256 << 10) - 1;
        assert_eq!(
            carry(&mut two, kind, short),
            (READ, vec![short, 0, 0, 0, 0, 0, 0, 0])
        );
    }
}

#[test]
fn a_card_that_is_named_is_the_only_one_used() {
    let card = Some("mlx5_6".into());
    let (result, read) = carry(
        &mut probed(Options { card, ..options() }),
        Kind::Device,
        MIB,
    );
    assert_eq!((result, read[6]), (READ, MIB));
}

#[test]
fn a_port_that_does_not_reach_the_peer_is_left_out() {
    let _cut = switch_on(2, "is_cut");
    let (result, read) = carry(&mut probed(options()), Kind::Device, 3 * MIB);
    assert_eq!((result, &read[..4]), (STRIPED, &[MIB, MIB, 0, MIB][..]));
}

#[test]
fn a_pull_ends_only_with_its_last_stripe() {
    let (mut two, paused) = (probed(options()), switch_on(3, "is_paused"));
    two.offer(numbered(Kind::Device, MIB));
    two.pull(filled(Kind::Device, MIB, 0));
    // A short one overtakes it.
    let ([_, sink], result) =
        two.carry(numbered(Kind::Device, 9000), filled(Kind::Device, 9000, 0));
    assert_eq!((sink.len(), result), (9000, READ));
    assert!(two.poll(1).ended.is_empty());
    drop(paused);
    let ([source, sink], result) = two.finish();
    assert!(*source == *sink && result == STRIPED);
}

#[test]
fn a_port_that_fails_later_loses_the_peer_and_is_named() {
    let (mut two, _cut) = (probed(options()), switch_on(1, "is_cut"));
    let result = two.carry(filled(Kind::Device, MIB, 1), filled(Kind::Device, MIB, 0));
    assert_eq!(result.1, Err(TransferError::Lost));
    assert!((two.heard.iter()).all(|it| it.loss.as_ref().unwrap().contains("mlx5_1 reports")));
}

#[test]
fn an_end_with_one_port_works_with_an_end_that_has_several() {
    let one = Options {
        card: Some("mlx5_5".into()),
        ..options()
    };
    for options in [[one.clone(), options()], [options(), one]] {
        let mut two = Two::with(options);
        assert_eq!(carry(&mut two, Kind::Device, MIB).0, READ);
        assert!(two.ends[1].send(0, HEADER, b""));
        two.until(|two| two.heard[0].messages == 1);
    }
}
