//! The TCP connection beside each queue pair. It carries the handshake, and brings the job's key,
//! the keepalive and the news of a loss with it.
//!
//! No message travels here, or a short run could measure this network for the card's. Only a rank
//! that closes before the handshake has ended says its goodbye here.

use super::address::Address;
use super::site::NUMBER_MASK;
use super::{Error, Result};
use kernel_sim::Rank;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use std::collections::VecDeque;
use tcp::Tcp;
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

/// Of these notes and of the frames.
const VERSION: u32 = 1;
/// `[HELLO, version, 0]`, and a [`Hello`] as text.
const HELLO: u32 = 0;
/// `[READY, 0, 0]`: our queue pair takes packets.
const READY: u32 = 1;
/// `[LAST, 0, 0]`, and the header of our last words.
const LAST: u32 = 2;
/// `[FAILED, 0, 0]`, and why we give up.
const FAILED: u32 = 3;
/// Bounds the polls that take in what a peer had left to say.
const MOST_POLLS: usize = 64;

/// What a peer needs in order to answer us.
pub struct Hello {
    pub control: String,
    pub port: Address,
    pub number: u32,
    pub first_packet: u32,
}

impl Hello {
    fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.split(' ');
        Some(Self {
            control: fields.next()?.into(),
            port: Address::parse(fields.next()?)?,
            number: fields
                .next()?
                .parse()
                .ok()
                .filter(|&it| it <= NUMBER_MASK)?,
            first_packet: fields.next()?.parse().ok()?,
        })
    }
}

/// News of a peer.
pub enum Note {
    Hello(Hello),
    Ready,
    Last(Header),
    /// We give up on it, and owe it the reason.
    Failed(Error),
    /// It is gone, or has given up on us.
    Lost(String),
}

#[derive(Default)]
pub struct Notes(pub VecDeque<(Rank, Note)>);

impl Notes {
    /// Queues the failure, if `result` is one.
    #[inline]
    pub fn check(&mut self, peer: Rank, result: Result<()>) {
        if let Err(error) = result {
            self.0.push_back((peer, Note::Failed(error)));
        }
    }

    /// Whether the loss of `peer` is among them.
    pub fn has_lost(&self, peer: Rank) -> bool {
        (self.0.iter()).any(|(it, note)| *it == peer && matches!(note, Note::Lost(_)))
    }
}

pub fn broken_protocol() -> Error {
    Error("the verbs protocol was broken".into())
}

impl Completions for Notes {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        let note = match header {
            [HELLO, VERSION, _] => Hello::parse(bytes).map(Note::Hello),
            [HELLO, version, _] => Some(Note::Failed(Error(format!(
                "the two ranks speak versions {VERSION} and {version} of the verbs protocol: run \
                 the same build on every node"
            )))),
            [READY, ..] => Some(Note::Ready),
            [LAST, ..] => {
                let words = <[U32; 3]>::read_from_bytes(bytes).ok();
                words.map(|words| Note::Last(words.map(U32::get)))
            }
            [FAILED, ..] => {
                let why = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
                Some(Note::Lost(format!("it gave up: {why}")))
            }
            _ => None,
        };
        let note = note.unwrap_or_else(|| Note::Failed(broken_protocol()));
        self.0.push_back((peer, note));
        true
    }

    fn offered(&mut self, peer: Rank, _: Header, _: Offer) {
        self.check(peer, Err(broken_protocol()));
    }

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {
        unreachable!("nothing is offered or pulled here");
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        self.0.push_back((peer, Note::Lost(why.into())));
    }
}

pub struct Control {
    pub tcp: Tcp,
    pub notes: Notes,
    /// Final notes that have found no room yet: the peer, the kind and the body.
    untold: Vec<(Rank, u32, Vec<u8>)>,
}

impl Control {
    pub fn new(tcp: Tcp) -> Self {
        let (notes, untold) = Default::default();
        Self { tcp, notes, untold }
    }

    /// Takes in what has arrived. Returns whether anything happened.
    pub fn listen(&mut self) -> bool {
        let busy = (0..MOST_POLLS).take_while(|_| self.tcp.poll(true, &mut self.notes));
        let busy = busy.count() > 0;
        self.tell();
        busy
    }

    /// Tells `peer` why we give up, as soon as there is room. Unless told, it waits for ever.
    pub fn give_up(&mut self, peer: Rank, why: &str) {
        self.untold.push((peer, FAILED, why.into()));
        self.tell();
    }

    /// Gives `peer` our last words, likewise.
    pub fn say_last(&mut self, peer: Rank, header: Header) {
        let words = header.map(U32::new);
        self.untold.push((peer, LAST, words.as_bytes().into()));
        self.tell();
    }

    /// The peers that are yet to be told either.
    pub fn untold(&self) -> impl Iterator<Item = Rank> {
        self.untold.iter().map(|it| it.0)
    }

    fn tell(&mut self) {
        self.untold.retain(|(peer, kind, body)| {
            !(self.notes.has_lost(*peer) || self.tcp.send(*peer, [*kind, 0, 0], body))
        });
        self.tcp.flush();
    }

    /// Each returns whether there was room.
    pub fn hello(&mut self, peer: Rank, port: &Address, number: u32, first_packet: u32) -> bool {
        let text = format!("{} {port} {number} {first_packet}", self.tcp.address());
        self.tcp.send(peer, [HELLO, VERSION, 0], text.as_bytes())
    }

    pub fn ready(&mut self, peer: Rank) -> bool {
        self.tcp.send(peer, [READY, 0, 0], &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kernel_sim::open::Options;
    use std::time::Instant;

    fn pair() -> [Control; 2] {
        let options = Options {
            interface: Some("lo".into()),
            ..Options::default()
        };
        [0, 1].map(|rank| Control::new(Tcp::new(rank, 2, &options).unwrap()))
    }

    fn until(mut has_happened: impl FnMut() -> bool) {
        let start = Instant::now();
        while !has_happened() {
            assert!(start.elapsed().as_secs() < 60, "it never happened");
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_rank_that_fails_before_it_is_connected_still_says_why() {
        let [mut failing, mut peer] = pair();
        failing.give_up(1, "no locked memory");
        failing.tcp.connect(1, &peer.tcp.address());
        until(|| {
            failing.listen();
            peer.listen() && peer.notes.has_lost(0)
        });
        let says_why = |why: &str| why == "it gave up: no locked memory";
        assert!(matches!(&peer.notes.0[0].1, Note::Lost(why) if says_why(why)));
    }

    #[test]
    fn a_peer_that_cannot_be_reached_is_owed_no_reason() {
        let [mut failing, _] = pair();
        failing.give_up(1, "no locked memory");
        failing.tcp.connect(1, "damaged");
        until(|| failing.listen() && failing.untold().count() == 0);
    }
}
