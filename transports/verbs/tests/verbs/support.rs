//! Ranks on one card, stepped by one thread.

use devmpi_verbs::Verbs;
use kernel_sim::Rank;
use kernel_sim::memory::{Buffer, Kind, Payload};
use kernel_sim::open::Options;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use std::time::{Duration, Instant};

pub type Outcome = Result<Path, TransferError>;

pub const HEADER: Header = [1, 2, 3];
/// Too long for one frame.
pub const READ_BYTES: usize = 9000;
pub const READ: Outcome = Ok("RDMA read");
pub const STAGED: Outcome = Ok("staged sends");

/// What a rank has been told.
#[derive(Default)]
pub struct Heard {
    pub messages: usize,
    pub offers: Vec<Offer>,
    pub ended: Vec<(Transfer, Outcome)>,
    pub loss: Option<String>,
}

impl Completions for Heard {
    fn received(&mut self, _: Rank, _: Header, _: &[u8]) -> bool {
        self.messages += 1;
        true
    }

    fn offered(&mut self, _: Rank, _: Header, offer: Offer) {
        self.offers.push(offer);
    }

    fn transferred(&mut self, transfer: Transfer, result: Result<Path, TransferError>) {
        self.ended.push((transfer, result));
    }

    fn lost(&mut self, _: Rank, why: &str) {
        assert_eq!(self.loss.replace(why.into()), None);
    }
}

pub fn options() -> Options {
    Options {
        interface: Some("lo".into()),
        ..Options::default()
    }
}

pub fn until(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "it never happened"
        );
    }
}

pub fn transfer(memory: impl Into<Payload>) -> Transfer {
    let payload = memory.into();
    Transfer {
        id: 0,
        len: payload.source().unwrap().len() as u64,
        payload,
    }
}

pub fn filled(kind: Kind, len: usize, byte: u8) -> Buffer {
    let mut buffer = Buffer::new(kind, len).unwrap();
    buffer.fill(byte);
    buffer
}

/// Rank 0 sends, and rank 1 receives.
pub struct Two {
    pub ends: [Verbs; 2],
    pub heard: [Heard; 2],
    /// Whether polls do the slow chores.
    pub tend: bool,
}

impl Two {
    pub fn with(options: [Options; 2]) -> Self {
        let mut ends = [0, 1].map(|rank| Verbs::new(rank, 2, &options[rank as usize]).unwrap());
        let address = ends[1].address();
        ends[0].connect(1, &address);
        Self {
            ends,
            heard: Default::default(),
            tend: true,
        }
    }

    /// A read needs both queue pairs, so the handshake is over.
    pub fn connected(options: Options) -> Self {
        let mut two = Self::with([options.clone(), options]);
        let [source, sink] = [1, 0].map(|byte| filled(Kind::Device, READ_BYTES, byte));
        assert_eq!(two.carry(source, sink).1, READ);
        two
    }

    pub fn poll(&mut self, rank: usize) -> &mut Heard {
        self.ends[rank].poll(self.tend, &mut self.heard[rank]);
        &mut self.heard[rank]
    }

    pub fn until(&mut self, mut has_happened: impl FnMut(&mut Self) -> bool) {
        until(|| {
            has_happened(self) || {
                self.poll(0);
                self.poll(1);
                false
            }
        });
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.until(|two| two.ends[0].send(1, HEADER, bytes));
    }

    pub fn offer(&mut self, source: impl Into<Payload>) {
        let mut source = Some(transfer(source));
        self.until(|two| {
            source = two.ends[0].offer(1, HEADER, source.take().unwrap()).err();
            source.is_none()
        });
    }

    pub fn pull(&mut self, sink: impl Into<Payload>) {
        self.until(|two| !two.heard[1].offers.is_empty());
        self.ends[1].pull(0, self.heard[1].offers.pop().unwrap(), transfer(sink));
    }

    /// Waits for a transfer, and returns its source and sink, and what the receiver says of it.
    pub fn finish(&mut self) -> ([Buffer; 2], Outcome) {
        self.until(|two| two.heard.iter().all(|heard| !heard.ended.is_empty()));
        let ended = self
            .heard
            .each_mut()
            .map(|heard| heard.ended.pop().unwrap());
        let result = ended[1].1;
        (
            ended.map(|(it, _)| it.payload.into_buffer().unwrap_or_default()),
            result,
        )
    }

    pub fn carry(
        &mut self,
        source: impl Into<Payload>,
        sink: impl Into<Payload>,
    ) -> ([Buffer; 2], Outcome) {
        self.offer(source);
        self.pull(sink);
        self.finish()
    }
}

/// The number after `name` in a file of `/proc`.
pub fn proc_number(file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(file).unwrap();
    let (_, rest) = text.split_once(name).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
