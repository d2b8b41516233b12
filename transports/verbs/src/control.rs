//! The TCP connection beside each queue pair. It carries the handshake. Being the `tcp`
//! transport, it also checks the job's key and reports a lost peer.
//!
//! No message travels here, or a short run could measure this network for the card's. Only a rank
//! that closes before the handshake has ended sends its last message here.

use super::credit::FIRST_WINDOW;
use super::rail::Introduction;
use super::{Error, Result};
use kernel_sim::Rank;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use tcp::Tcp;

/// Of the control messages and of the frames.
const VERSION: u32 = 3;
/// A header is `[kind, version, 0]`. This kind has a [`Hello`], as JSON.
pub const HELLO: u32 = 0;
/// Our queue pair takes packets.
pub const READY: u32 = 1;
/// Has the header of our last message, as JSON.
pub const LAST: u32 = 2;
/// Says why we give up.
pub const FAILED: u32 = 3;
/// Bounds the polls that take in what a peer had left to say.
const MAX_POLLS: usize = 64;

/// What a peer needs in order to answer us.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub control: String,
    /// The peer's first credit.
    pub receives: u16,
    /// Our queue pair on each rail.
    pub rails: Vec<Introduction>,
}

impl Hello {
    fn is_possible(&self) -> bool {
        let is_possible = |it: &Introduction| it.port.is_possible(&[it.number]);
        let has_rails = !self.rails.is_empty() && self.rails.iter().all(is_possible);
        has_rails && u32::from(self.receives) >= FIRST_WINDOW
    }
}

/// A peer's control message, or a failure of our own with that peer.
pub enum PeerEvent {
    Hello(Hello),
    Ready,
    Last(Header),
    /// We give up on it, and owe it the reason.
    Failed(Error),
    /// It is gone, or has given up on us.
    Lost(String),
}

#[derive(Default)]
pub struct PeerEvents(pub VecDeque<(Rank, PeerEvent)>);

impl PeerEvents {
    /// Queues the failure, if `result` is one.
    #[inline]
    pub fn check(&mut self, peer: Rank, result: Result<()>) {
        if let Err(error) = result {
            self.0.push_back((peer, PeerEvent::Failed(error)));
        }
    }

    /// Whether the loss of `peer` is among them.
    pub fn has_lost(&self, peer: Rank) -> bool {
        (self.0.iter()).any(|(it, event)| *it == peer && matches!(event, PeerEvent::Lost(_)))
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has no maps")
}

pub fn broken_protocol() -> Error {
    Error("the verbs protocol was broken".into())
}

impl Completions for PeerEvents {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        let event = match header {
            [HELLO, VERSION, _] => (serde_json::from_slice(bytes).ok())
                .filter(Hello::is_possible)
                .map(PeerEvent::Hello),
            [HELLO, version, _] => Some(PeerEvent::Failed(Error(format!(
                "the two ranks speak versions {VERSION} and {version} of the verbs protocol: run \
                 the same build on every node"
            )))),
            [READY, ..] => Some(PeerEvent::Ready),
            [LAST, ..] => serde_json::from_slice(bytes).ok().map(PeerEvent::Last),
            [FAILED, ..] => {
                let why = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
                Some(PeerEvent::Lost(format!("it gave up: {why}")))
            }
            _ => None,
        };
        let event = event.unwrap_or_else(|| PeerEvent::Failed(broken_protocol()));
        self.0.push_back((peer, event));
        true
    }

    fn offered(&mut self, peer: Rank, _: Header, _: Offer) {
        self.check(peer, Err(broken_protocol()));
    }

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {
        unreachable!("nothing is offered or pulled here");
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        self.0.push_back((peer, PeerEvent::Lost(why.into())));
    }
}

pub struct Control {
    pub tcp: Tcp,
    pub events: PeerEvents,
    /// Control messages that have found no room yet: the peer, the kind and the body.
    unsent: Vec<(Rank, u32, Vec<u8>)>,
}

impl Control {
    pub fn new(tcp: Tcp) -> Self {
        let (events, unsent) = Default::default();
        Self {
            tcp,
            events,
            unsent,
        }
    }

    /// Takes in what has arrived. Returns whether anything happened.
    pub fn poll(&mut self) -> bool {
        let busy = (0..MAX_POLLS).take_while(|_| self.tcp.poll(true, &mut self.events));
        let busy = busy.count() > 0;
        self.send_unsent();
        busy
    }

    /// Sends a message as soon as there is room.
    pub fn send(&mut self, peer: Rank, kind: u32, body: impl Into<Vec<u8>>) {
        self.unsent.push((peer, kind, body.into()));
        self.send_unsent();
    }

    /// The peers that lack our last message or our reason for giving up. Unless told, they wait
    /// for ever.
    pub fn unsent(&self) -> impl Iterator<Item = Rank> {
        let is_final = |it: &&(Rank, u32, _)| matches!(it.1, LAST | FAILED);
        self.unsent.iter().filter(is_final).map(|it| it.0)
    }

    fn send_unsent(&mut self) {
        self.unsent.retain(|(peer, kind, body)| {
            !(self.events.has_lost(*peer) || self.tcp.send(*peer, [*kind, VERSION, 0], body))
        });
        self.tcp.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kernel_sim::{open::Options, wait};
    use std::time::Duration;

    fn pair() -> [Control; 2] {
        let options = Options {
            interface: Some("lo".into()),
            ..Options::default()
        };
        [0, 1].map(|rank| Control::new(Tcp::new(rank, 2, &options).unwrap()))
    }

    fn until(mut has_happened: impl FnMut() -> bool) {
        let happened = wait::retry(Duration::from_secs(60), || has_happened().then_some(()));
        happened.expect("it never happened");
    }

    #[test]
    fn a_rank_that_fails_before_it_is_connected_still_says_why() {
        let [mut failing, mut peer] = pair();
        failing.send(1, FAILED, "no locked memory");
        failing.tcp.connect(1, &peer.tcp.address());
        until(|| {
            failing.poll();
            peer.poll() && peer.events.has_lost(0)
        });
        let says_why = |why: &str| why == "it gave up: no locked memory";
        assert!(matches!(&peer.events.0[0].1, PeerEvent::Lost(why) if says_why(why)));
    }

    #[test]
    fn a_peer_that_cannot_be_reached_is_owed_no_reason() {
        let [mut failing, _] = pair();
        failing.send(1, FAILED, "no locked memory");
        failing.tcp.connect(1, "damaged");
        until(|| failing.poll() && failing.unsent().count() == 0);
    }
}
