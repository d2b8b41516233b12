//! What has been sent, and the rules that every completion is held to.

use super::payloads::{check, check_returned};
use crate::Rank;
use crate::transport::{Completions, Header, Offer, Path, Transfer, TransferError};
use std::collections::{HashMap, HashSet, VecDeque};

/// How one side of a transfer ended.
pub type End = Result<(), TransferError>;

/// A message or an offer that a port accepted. Its number is its index in the ledger.
#[derive(Default)]
pub struct Entry {
    pub from: Rank,
    pub to: Rank,
    pub len: u64,
    pub is_offer: bool,
    pub offer: Option<Offer>,
    pub pulled: Option<u64>,
    pub source_end: Option<End>,
    pub sink_end: Option<End>,
}

#[derive(Default)]
pub struct Ledger {
    pub entries: Vec<Entry>,
    /// The numbers on their way from one rank to another, oldest first.
    in_flight: HashMap<(Rank, Rank), VecDeque<u32>>,
    pub closed: HashSet<Rank>,
    /// Who has lost whom.
    pub losses: HashSet<(Rank, Rank)>,
    /// Whether receivers ask for a pause after each message.
    pub asks_for_pauses: bool,
    /// How many completions there have been.
    pub completions: u64,
}

/// A header that uses every bit, and changes if its bytes are swapped.
pub fn header(number: u32) -> Header {
    [number, !number, 0x8142_2418]
}

/// A transfer's id. Its source and its sink have different ones.
pub fn id(number: u32, is_sink: bool) -> u32 {
    number << 1 | u32::from(is_sink)
}

impl Ledger {
    pub fn next_number(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn accepted(&mut self, from: Rank, to: Rank, len: u64, is_offer: bool) {
        let number = self.next_number();
        self.queue(from, to).push_back(number);
        self.entries.push(Entry {
            from,
            to,
            len,
            is_offer,
            ..Entry::default()
        });
    }

    fn queue(&mut self, from: Rank, to: Rank) -> &mut VecDeque<u32> {
        self.in_flight.entry((from, to)).or_default()
    }

    pub fn has_arrived(&self, from: Rank, to: Rank) -> bool {
        (self.in_flight.get(&(from, to))).is_none_or(VecDeque::is_empty)
    }
}

/// The completions of one rank's port.
pub struct Checker<'a> {
    pub ledger: &'a mut Ledger,
    pub rank: Rank,
}

impl Checker<'_> {
    fn count_completion(&mut self, peer: Rank) {
        let is_lost = self.ledger.losses.contains(&(self.rank, peer));
        assert!(!is_lost, "a completion came after rank {peer} was lost");
        self.ledger.completions += 1;
    }

    fn arrival(&mut self, peer: Rank, got: Header, len: u64, is_offer: bool) -> &mut Entry {
        self.count_completion(peer);
        let number = self.ledger.queue(peer, self.rank).pop_front();
        let number = number.expect("something arrived that was never sent");
        assert_eq!(got, header(number), "out of order, or a wrong header");
        let entry = &mut self.ledger.entries[number as usize];
        assert_eq!((len, is_offer), (entry.len, entry.is_offer));
        entry
    }
}

impl Completions for Checker<'_> {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.arrival(peer, header, bytes.len() as u64, false);
        check(header[0], 0, bytes);
        !self.ledger.asks_for_pauses
    }

    fn offered(&mut self, peer: Rank, header: Header, offer: Offer) {
        self.arrival(peer, header, offer.len, true).offer = Some(offer);
    }

    fn transferred(&mut self, transfer: Transfer, result: Result<Path, TransferError>) {
        let (number, is_sink) = (transfer.id >> 1, transfer.id & 1 == 1);
        let entry = &mut self.ledger.entries[number as usize];
        let (owner, peer, len, end) = match is_sink {
            true => (entry.to, entry.from, entry.pulled, &mut entry.sink_end),
            false => (entry.from, entry.to, Some(entry.len), &mut entry.source_end),
        };
        assert_eq!(owner, self.rank, "another port's transfer");
        assert_eq!(end.replace(result.map(drop)), None, "it ended twice");
        if let Ok(path) = result {
            assert!(!path.is_empty(), "a transfer must say how it moved");
            assert!(entry.pulled.is_some(), "an offer ended before its pull");
            check_returned(transfer.payload, number, len.expect("pulled"), is_sink);
        }
        self.count_completion(peer);
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        self.count_completion(peer);
        let (ledger, rank) = (&mut *self.ledger, self.rank);
        let is_closed = ledger.closed.contains(&peer);
        assert!(
            is_closed,
            "rank {rank} lost rank {peer}, which lives: {why}"
        );
        assert!(!why.is_empty(), "a loss must give its reason");
        for number in std::mem::take(ledger.queue(peer, rank)) {
            let is_offer = ledger.entries[number as usize].is_offer;
            assert!(is_offer, "the loss came before message {number}");
        }
        for (number, it) in ledger.entries.iter().enumerate() {
            let offering = (it.from, it.to) == (rank, peer) && it.is_offer;
            let pulling = (it.from, it.to) == (peer, rank) && it.pulled.is_some();
            let is_open = offering && it.source_end.is_none() || pulling && it.sink_end.is_none();
            assert!(!is_open, "the loss came before transfer {number} ended");
        }
        ledger.losses.insert((rank, peer));
    }
}
