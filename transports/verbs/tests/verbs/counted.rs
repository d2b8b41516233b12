//! What only the stand-in's counters show, on a node with one card.

use crate::stand_in::{switch_on, total};
use crate::support::*;
use devmpi_verbs::Verbs;
use kernel_sim::memory::{Chunks, Fault, Kind};
use kernel_sim::transport::{Transfer, Transport};

/// Rank 0, and `count` peers that have each sent it one message.
fn star(count: u32) -> Vec<(Verbs, Heard)> {
    let open = |rank| {
        (
            Verbs::new(rank, count + 1, &options()).unwrap(),
            Heard::default(),
        )
    };
    let mut ranks = Vec::from_iter((0..=count).map(open));
    let address = ranks[0].0.address();
    for peer in 1..=count as usize {
        ranks[peer].0.connect(0, &address);
        until(|| {
            for (end, heard) in ranks.get_disjoint_mut([0, peer]).unwrap() {
                end.poll(true, heard);
            }
            ranks[peer].0.send(0, HEADER, b"")
        });
    }
    ranks
}

#[test]
fn many_senders_never_find_the_receiver_unready() {
    const SENDERS: u32 = 40;
    let (mut ranks, before) = (star(SENDERS), total("not_ready"));
    let ((receiver, heard), senders) = ranks.split_first_mut().unwrap();
    let (bytes, mut sent) = (vec![7; 64 << 10], SENDERS as usize);
    for len in [0, 8 << 10, 8, 64 << 10, 20_000, 100, 0] {
        // Each sends all that it may while the receiver computes.
        for (sender, heard) in senders.iter_mut() {
            let first = sent;
            loop {
                if sender.send(0, HEADER, &bytes[..len]) {
                    sent += 1;
                } else if !sender.poll(false, heard) {
                    break;
                }
            }
            assert!(sent > first, "no credit came back");
        }
        until(|| {
            receiver.poll(false, heard);
            heard.messages == sent
        });
    }
    assert!(sent > 4096, "{sent} frames would fit in the pool");
    assert_eq!(total("not_ready"), before);
}

#[test]
fn two_ranks_that_flood_each_other_never_run_out_of_credit() {
    let (mut two, before) = (Two::connected(options()), total("not_ready"));
    let (bytes, mut sent) = (vec![7; 64 << 10], [0, 0]);
    two.tend = false;
    // A simple generator picks who acts, and how.
    let mut random = 1u32;
    while sent.iter().any(|&it| it < 3000) {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (rank, len) = (random as usize >> 31, bytes.len() >> (random >> 20 & 15));
        for _ in 0..random >> 12 & 255 {
            sent[rank] += usize::from(two.ends[rank].send(1 - rank as u32, HEADER, &bytes[..len]));
        }
        assert_eq!(two.poll(rank).loss, None);
    }
    two.until(|two| [1, 0].map(|rank| two.heard[rank].messages) == sent);
    assert_eq!(total("not_ready"), before);
}

struct Zeros;

impl Chunks for Zeros {
    fn produce(&mut self, _: u64, into: &mut [u8]) -> Result<(), Fault> {
        into.fill(0);
        Ok(())
    }

    fn consume(&mut self, _: u64, _: &[u8]) -> Result<(), Fault> {
        unreachable!("it is a source")
    }
}

#[test]
fn staging_moves_64_kib_at_a_time_with_several_chunks_on_their_way() {
    let mut two = Two::connected(options());
    let source = Transfer {
        id: 0,
        len: 4 << 20,
        payload: Box::new(Zeros).into(),
    };
    two.ends[0].offer(1, HEADER, source).unwrap();
    two.pull(filled(Kind::Malloc, 4 << 20, 1));
    two.ends[1].flush();
    let before = ["writes", "doorbells"].map(total);
    let since = || [total("writes") - before[0], total("doorbells") - before[1]];
    two.poll(0);
    assert_eq!(since(), [8, 8]);
    let ([_, sink], result) = two.finish();
    assert_eq!((since()[0], result), (64, STAGED));
    assert!(*sink == *vec![0; 4 << 20]);
    assert_eq!(total("strict_writes"), 0);
}

#[test]
fn a_send_is_undelivered_until_the_card_says_that_it_has_arrived() {
    let mut two = Two::connected(options());
    let paused = switch_on(0, "is_paused");
    two.send(b"last words");
    for _ in 0..3 {
        assert!(two.ends[0].has_undelivered());
        two.poll(0);
    }
    drop(paused);
    // The receiver computes.
    until(|| two.poll(0).loss.is_none() && !two.ends[0].has_undelivered());
    two.until(|two| two.heard[1].messages == 1);
}

#[test]
fn nothing_is_undelivered_to_a_peer_that_is_lost() {
    let mut two = Two::connected(options());
    let _cut = switch_on(0, "is_cut");
    two.send(b"lost words");
    two.until(|two| !two.ends[0].has_undelivered());
    assert!(
        two.heard[0]
            .loss
            .as_ref()
            .unwrap()
            .contains("does not answer")
    );
}
