//! What the conformance suite cannot arrange: wrong addresses, and a process that just ends.

use devmpi_ofi::Ofi;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use kernel_sim::{Rank, wait};
use nix::poll::{PollFd, PollFlags, poll};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::SliceRandom};
use std::net::TcpStream;
use std::time::Duration;

/// A rank, and what it has heard.
struct End(Ofi, Heard);

#[derive(Default)]
struct Heard {
    messages: Vec<u32>,
    loss: Option<String>,
}

impl Completions for Heard {
    fn received(&mut self, _: Rank, header: Header, _: &[u8]) -> bool {
        self.messages.push(header[0]);
        true
    }

    fn offered(&mut self, _: Rank, _: Header, _: Offer) {}

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {
        panic!("nothing was offered or pulled");
    }

    fn lost(&mut self, _: Rank, why: &str) {
        assert_eq!(self.loss.replace(why.into()), None);
    }
}

/// Rank 0 connects to rank 1 with one `field` of its address replaced.
fn pair(field: usize, value: &str) -> [End; 2] {
    let mut options = super::options();
    options.peer_timeout = Duration::from_secs(2);
    let mut ends = [0, 1].map(|rank| End(Ofi::new(rank, 2, &options).unwrap(), Heard::default()));
    let address = ends[1].0.address();
    let mut fields = Vec::from_iter(address.split(','));
    fields[field] = value;
    ends[0].0.connect(1, &fields.join(","));
    ends
}

fn until(ends: &mut [End], mut has_happened: impl FnMut(&mut [End]) -> bool) {
    let happened = wait::retry(Duration::from_secs(120), || {
        for End(transport, heard) in &mut *ends {
            transport.poll(true, heard);
        }
        has_happened(ends).then_some(())
    });
    happened.expect("it never happened");
}

fn expect_both_lost(ends: &mut [End], reason: &str) {
    until(ends, |ends| ends.iter().all(|end| end.1.loss.is_some()));
    for End(_, heard) in ends {
        let why = heard.loss.as_ref().unwrap();
        assert!(why.contains(reason) && heard.messages.is_empty(), "{why}");
    }
}

/// Frames with a wrong key are dropped, just as a broken network would drop them.
#[test]
fn a_peer_that_polls_but_gets_nothing_is_lost() {
    let mut ends = pair(1, "0");
    until(&mut ends, |ends| ends[0].0.send(1, [0; 3], b"lost"));
    expect_both_lost(&mut ends, "libfabric has carried nothing");
}

#[test]
fn both_ranks_hear_why_an_address_is_of_no_use() {
    expect_both_lost(&mut pair(0, "cxi"), "the same FI_PROVIDER");
    expect_both_lost(&mut pair(2, "no name"), "address is damaged");
}

/// A port scan does this. Only the `tcp` provider has a port to connect to.
#[test]
fn a_stray_connection_does_not_keep_a_rank_with_no_peers_awake() {
    let transport = Ofi::new(0, 2, &super::options()).unwrap();
    let address = transport.address();
    let _stray = address.starts_with("tcp").then(|| {
        // The name is a `sockaddr_in` or a `sockaddr_in6`.
        let name = hex::decode(address.split(',').nth(2).unwrap()).unwrap();
        let host = if name.len() == 16 { "127.0.0.1" } else { "::1" };
        TcpStream::connect((host, u16::from_be_bytes([name[2], name[3]]))).unwrap()
    });
    until(&mut [End(transport, Heard::default())], |ends| {
        let limit = ends[0].0.arm();
        let watched = PollFd::new(ends[0].0.descriptor().unwrap(), PollFlags::POLLIN);
        limit != Some(Duration::ZERO) && poll(&mut [watched], 0u8) == Ok(0)
    });
}

/// The wrong key keeps libfabric from delivering them.
#[test]
fn messages_are_handed_over_to_a_peer_that_does_not_poll() {
    let mut ends = pair(1, "0");
    for number in 0..10 {
        until(&mut ends, |ends| ends[0].0.send(1, [number; 3], b"kept"));
    }
    assert!(ends[0].0.has_undelivered());
    until(&mut ends[..1], |ends| !ends[0].0.has_undelivered());
    let [sender, mut receiver] = ends;
    receiver.0.poll(true, &mut receiver.1);
    assert!(receiver.1.messages.is_empty(), "TCP stood in for libfabric");
    drop(sender);
    until(std::slice::from_mut(&mut receiver), |ends| {
        ends[0].1.loss.is_some()
    });
    assert_eq!(receiver.1.messages, Vec::from_iter(0..10));
}

/// A bare control connection hands over numbered messages in a random order, and then random frames.
#[test]
fn frames_are_put_in_order_and_nonsense_only_ends_the_link() {
    let (mut random, options) = (SmallRng::seed_from_u64(1), super::options());
    let peer = Ofi::new(1, 2, &options).unwrap();
    for _ in 0..20 {
        let mut ends = [End(Ofi::new(0, 2, &options).unwrap(), Heard::default())];
        let mut control = tcp::Tcp::new(1, 2, &options).unwrap();
        control.connect(0, ends[0].0.address().splitn(4, ',').last().unwrap());
        let mut frames = Vec::from_iter((0..30).map(|number| {
            let (kind, word, len) = match number {
                0..20 => (1, number, 8),
                _ => (
                    random.random_range(0..9),
                    random.random_range(0..3),
                    random.random_range(0..7) * 8,
                ),
            };
            let head = [0, 0, 1, number, kind << 16, word, 0, 0].map(u32::to_le_bytes);
            (1, [head.as_flattened(), &vec![1; len]].concat())
        }));
        frames.shuffle(&mut random);
        for (kind, body) in [vec![(0, peer.address().into())], frames, vec![(4, vec![])]].concat() {
            until(&mut ends, |_| {
                control.poll(true, &mut Heard::default());
                control.send(0, [kind, 1, 0], &body)
            });
        }
        control.flush();
        until(&mut ends, |ends| {
            control.poll(true, &mut Heard::default());
            ends[0].1.loss.is_some()
        });
        assert_eq!(ends[0].1.messages[..20], Vec::from_iter(0..20));
    }
}
