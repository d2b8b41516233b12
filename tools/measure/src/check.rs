//! Messages in which every byte can be checked, and the diagnosis of one that is wrong.
//!
//! Messages cycle through fills of 00, ff, 55 and aa, then random bytes. A fill alone would hide a
//! misplaced or old block, so the first 8 bytes of every 64 are always random.

use crate::side::Side;
use dev_mpi::Pattern;
use kernel_sim::memory::{Sink, Source};
use serde::{Deserialize, Serialize};

const FILLS: [Option<u8>; 5] = [Some(0), Some(0xff), Some(0x55), Some(0xaa), None];
const LINE: usize = 64;
const STAMP: usize = 8;
/// Messages are made and compared in pieces that stay in the nearest cache.
const PIECE: usize = 8 << 10;
/// How many earlier messages stale bytes are looked for in.
const HISTORY: u64 = 2048;
/// Fewer bytes than this would match something by chance.
pub(crate) const EVIDENCE: usize = 4;
const SHOWN: usize = 16;

/// The messages from one end on one queue pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Series {
    /// The run's seed.
    pub seed: u64,
    /// Where their bytes come from.
    pub from: Side,
    /// The queue pair's index.
    pub pair: u32,
    /// The length of each.
    pub size: usize,
    /// How many different messages there are, if they repeat: see [`fetched_by`].
    pub ready: Option<u64>,
}

/// Which of `ready` messages, a power of two, read `number` fetches. It moves on each lap, so that
/// a ring of as many sinks is never given the bytes that it already has.
#[inline]
pub fn fetched_by(number: u64, ready: u64) -> u64 {
    (number + (number >> ready.ilog2())) & (ready - 1)
}

/// What has happened to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Bits changed.
    Flipped,
    /// The bytes are those of this earlier message, or were never written.
    Stale(Option<u64>),
    /// The bytes belong at this offset.
    Shifted(usize),
    /// Only this many bytes arrived.
    Short(usize),
}

/// A damaged message.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("damaged data from {} to {}: {}", series.from, series.from.other(), self.details())]
pub struct Damage {
    /// Where it belongs.
    pub series: Series,
    /// Its number there, from 0.
    pub iteration: u64,
    /// Its first wrong or missing byte.
    pub offset: usize,
    /// Some bytes from there on, as sent.
    pub expected: Vec<u8>,
    /// The same, as found.
    pub received: Vec<u8>,
    /// The diagnosis.
    pub kind: Kind,
}

impl Damage {
    /// All but the direction.
    pub fn details(&self) -> String {
        let [expected, received] = [&self.expected, &self.received].map(|bytes| match bytes[..] {
            [] => "nothing".into(),
            _ => hex::encode(bytes),
        });
        let kind = match self.kind {
            Kind::Flipped => "flipped bits".into(),
            Kind::Stale(Some(number)) => format!("stale bytes of iteration {number}"),
            Kind::Stale(None) => "stale bytes, never written".into(),
            Kind::Shifted(offset) => format!("shifted bytes from offset {offset}"),
            Kind::Short(len) => format!("short message of {len} bytes"),
        };
        format!(
            "size {}, iteration {}, offset {}: expected {expected}, received {received}: {kind}; \
             repeat with --seed {}",
            self.series.size, self.iteration, self.offset, self.series.seed
        )
    }
}

impl Series {
    /// Makes the bytes of message `number` at `offset`, a multiple of [`PIECE`].
    fn make(self, number: u64, offset: usize, piece: &mut [u8]) {
        let number = self.ready.map_or(number, |ready| fetched_by(number, ready));
        let place = (offset / PIECE) as u64 | u64::from(self.pair) << 20 | (self.from as u64) << 30;
        let seed = self.seed ^ place ^ (self.size as u64) << 32;
        Pattern { seed, bodies: 0 }.write(number, piece);
        if let Some(fill) = FILLS[(number % FILLS.len() as u64) as usize] {
            let (lines, rest) = piece.as_chunks_mut::<LINE>();
            lines.iter_mut().for_each(|line| line[STAMP..].fill(fill));
            rest.iter_mut().skip(STAMP).for_each(|byte| *byte = fill);
        }
    }

    /// Each piece's offset and length.
    fn pieces(self) -> impl Iterator<Item = (usize, usize)> {
        let offsets = (0..self.size).step_by(PIECE);
        offsets.map(move |offset| (offset, PIECE.min(self.size - offset)))
    }

    fn piece(self, number: u64, offset: usize) -> Vec<u8> {
        let mut piece = vec![0; PIECE.min(self.size - offset)];
        self.make(number, offset, &mut piece);
        piece
    }

    /// `received` is the piece at `start` of message `number`, and is not what was sent.
    #[cold]
    fn diagnose(self, number: u64, start: usize, received: &[u8]) -> Damage {
        let expected = self.piece(number, start);
        let is_wrong = |&at: &usize| expected[at] != received[at];
        let first = (0..received.len()).find(is_wrong).expect("they differ");
        let last = (first..received.len().min(first + LINE)).rfind(is_wrong);
        let range = first..last.unwrap_or(first) + 1;
        let wrong = &received[range.clone()];

        let is_telling = wrong.len() >= EVIDENCE;
        let history = if is_telling {
            HISTORY
        } else {
            (wrong.len() == self.size).into()
        };
        let mut earlier = (number.saturating_sub(history)..number).rev();
        let stale = earlier.find(|&it| self.piece(it, start)[range.clone()] == *wrong);
        let shifted = || {
            let mut tail = Vec::new();
            self.pieces().find_map(|(at, _)| {
                let bytes = [&tail[..], &self.piece(number, at)].concat();
                let found = bytes.windows(wrong.len()).position(|it| it == wrong);
                let found = found.map(|within| Kind::Shifted(at + within - tail.len()));
                tail = bytes[bytes.len().saturating_sub(LINE)..].to_vec();
                found
            })
        };
        let kind = match stale {
            Some(_) => Kind::Stale(stale),
            None if !is_telling => Kind::Flipped,
            None if wrong.iter().all(|&byte| byte == 0) => Kind::Stale(None),
            None if wrong.iter().all(|&byte| byte == wrong[0]) => Kind::Flipped,
            None => shifted().unwrap_or(Kind::Flipped),
        };
        self.damage(number, start + first, &received[first..], kind)
    }

    fn damage(self, iteration: u64, offset: usize, received: &[u8], kind: Kind) -> Damage {
        let piece = self.piece(iteration, offset - offset % PIECE);
        let shown = |bytes: &[u8]| bytes[..SHOWN.min(bytes.len())].to_vec();
        Damage {
            series: self,
            iteration,
            offset,
            expected: shown(&piece[offset % PIECE..]),
            received: shown(received),
            kind,
        }
    }

    /// The number of a message that may follow up to `lost` others: the first from `next` on that
    /// begins like it. If none does, it is damaged, and taken to be `next`.
    pub fn identify(self, next: u64, lost: u64, received: Source) -> u64 {
        let len = STAMP.min(self.size);
        let (mut found, mut start) = ([0; STAMP], [0; STAMP]);
        received.part(0, len).copy_to(&mut found[..len]);
        let begins_so = |&number: &u64| {
            self.make(number, 0, &mut start[..len]);
            start == found
        };
        (next..=next + lost).find(begins_so).unwrap_or(next)
    }
}

/// Writes and checks messages, a piece at a time.
#[derive(smart_default::SmartDefault)]
pub struct Checker {
    #[default(vec![0; PIECE])]
    expected: Vec<u8>,
    #[default(vec![0; PIECE])]
    received: Vec<u8>,
}

impl Checker {
    /// Writes message `number`.
    pub fn fill(&mut self, series: Series, number: u64, into: Sink) {
        for (offset, len) in series.pieces() {
            series.make(number, offset, &mut self.expected[..len]);
            into.part(offset, len).copy_from(&self.expected[..len]);
        }
    }

    /// Checks every byte of message `number`; `arrived` is all that came of it.
    pub fn check(
        &mut self,
        series: Series,
        number: u64,
        arrived: Source,
    ) -> Result<(), Box<Damage>> {
        let len = arrived.len();
        if len < series.size {
            return Err(series.damage(number, len, &[], Kind::Short(len)).into());
        }
        for (offset, len) in series.pieces() {
            let (expected, received) = (&mut self.expected[..len], &mut self.received[..len]);
            series.make(number, offset, expected);
            arrived.part(offset, len).copy_to(received);
            if expected != received {
                return Err(series.diagnose(number, offset, received).into());
            }
        }
        Ok(())
    }
}
