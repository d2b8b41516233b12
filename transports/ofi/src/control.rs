//! The TCP connection beside each link, for what libfabric cannot be trusted to tell: that a peer
//! belongs to the job, that it has died, and that it has ended with nothing left to deliver.

use crate::wire::VERSION;
use kernel_sim::Rank;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use std::collections::{BTreeMap, VecDeque};
use tcp::Tcp;

/// Bounds the polls that take in what a peer had left to say.
const MAX_POLLS: usize = 256;

/// What a control message is. Its header is `[kind, version, 0]`.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Has the sender's address, and says that the sender knows ours.
    Hello,
    /// Has a frame that may not arrive through libfabric.
    Copy,
    /// Asks whether we are polling.
    Probe,
    Answer,
    /// The sender's last. It has the reason, unless it answers our own.
    End,
    /// Never sent: the connection has ended, for this reason.
    Lost,
}

#[derive(Default)]
pub struct Inbox(pub VecDeque<(Rank, Kind, Vec<u8>)>);

impl Completions for Inbox {
    fn received(&mut self, peer: Rank, [kind, version, _]: Header, bytes: &[u8]) -> bool {
        let kinds = [
            Kind::Hello,
            Kind::Copy,
            Kind::Probe,
            Kind::Answer,
            Kind::End,
        ];
        match kinds.get(kind as usize).filter(|_| version == VERSION) {
            Some(&kind) => self.0.push_back((peer, kind, bytes.into())),
            None => self.lost(
                peer,
                "it speaks another protocol: run the same build on every node",
            ),
        }
        true
    }

    fn offered(&mut self, peer: Rank, _: Header, _: Offer) {
        self.lost(peer, &crate::wire::broken());
    }

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {}

    fn lost(&mut self, peer: Rank, why: &str) {
        self.0.push_back((peer, Kind::Lost, why.into()));
    }
}

pub struct Control {
    pub tcp: Tcp,
    pub inbox: Inbox,
    /// The messages that have found no room yet. No queue is empty.
    pub unsent: BTreeMap<Rank, VecDeque<(Kind, Vec<u8>)>>,
}

impl Control {
    pub fn new(tcp: Tcp) -> Self {
        let (inbox, unsent) = Default::default();
        Self { tcp, inbox, unsent }
    }

    /// Takes in all that has arrived. Returns whether anything happened.
    pub fn poll(&mut self, tend: bool) -> bool {
        let polls = (0..MAX_POLLS).take_while(|_| self.tcp.poll(tend, &mut self.inbox));
        let busy = polls.count() > 0;
        self.flush();
        busy
    }

    /// Sends a message as soon as there is room.
    pub fn send(&mut self, peer: Rank, kind: Kind, body: impl Into<Vec<u8>>) {
        (self.unsent.entry(peer).or_default()).push_back((kind, body.into()));
        self.flush();
    }

    fn flush(&mut self) {
        self.unsent.retain(|&peer, queue| {
            let mut send =
                |it: &mut (Kind, Vec<u8>)| self.tcp.send(peer, [it.0 as u32, VERSION, 0], &it.1);
            while queue.pop_front_if(&mut send).is_some() {}
            !queue.is_empty()
        });
        self.tcp.flush();
    }

    /// The peers that have yet to be sent a frame or our end, and how many of those.
    pub fn owed(&self) -> Vec<(Rank, usize)> {
        let is_final = |it: &&(Kind, _)| matches!(it.0, Kind::Copy | Kind::End);
        let counts =
            (self.unsent.iter()).map(|(&peer, all)| (peer, all.iter().filter(is_final).count()));
        counts.filter(|it| it.1 > 0).collect()
    }
}
