//! Sources and sinks of each kind, which check how they are used.

use crate::memory::{Buffer, Chunks, Fault, GRAIN, Kind, Payload, SharedBytes};

/// Bytes after a transfer's end that must stay as they were.
const MARGIN: usize = 70;
const UNTOUCHED: u8 = 0xa5;

/// What a payload is made of.
#[derive(Clone, Copy, Debug)]
pub enum Make {
    Buffer(Kind),
    /// Memory that is only copied, and has no slices.
    Shared,
    Chunks,
    /// Chunks that cannot reach the byte at this offset.
    FaultAt(u64),
}

pub const DEVICE: Make = Make::Buffer(Kind::Device);
pub const MALLOC: Make = Make::Buffer(Kind::Malloc);
pub const GOOD: [Make; 4] = [DEVICE, MALLOC, Make::Chunks, Make::Shared];

/// Every kind of source that does not fault, with every such kind of sink.
pub fn pairs() -> impl Iterator<Item = (Make, Make)> {
    (GOOD.into_iter()).flat_map(|source| GOOD.map(|sink| (source, sink)))
}

fn pattern(number: u32, offset: u64) -> impl Iterator<Item = u8> {
    let mut state = number.wrapping_mul(0x0123_4567).wrapping_add(offset as u32);
    std::iter::repeat_with(move || {
        state = state.wrapping_add(1);
        ((state ^ state >> 9).wrapping_mul(0x9e37_79b1) >> 24) as u8
    })
}

/// Writes message `number`'s bytes from `offset` on.
pub fn fill(number: u32, offset: u64, into: &mut [u8]) {
    for (byte, wanted) in into.iter_mut().zip(pattern(number, offset)) {
        *byte = wanted;
    }
}

/// Panics unless these are message `number`'s bytes from `offset` on.
pub fn check(number: u32, offset: u64, bytes: &[u8]) {
    let mut pairs = bytes.iter().zip(pattern(number, offset));
    if let Some(at) = pairs.position(|(&byte, wanted)| byte != wanted) {
        let at = offset + at as u64;
        panic!("message {number} is wrong at offset {at}");
    }
}

struct Strict {
    number: u32,
    len: u64,
    next: u64,
    fault_at: Option<u64>,
}

impl Strict {
    fn advance(&mut self, offset: u64, len: usize) -> Result<(), Fault> {
        assert_eq!(offset, self.next, "chunks must come in order, each once");
        assert_eq!(offset % GRAIN as u64, 0, "chunks must be cut at the grain");
        let end = offset + len as u64;
        assert!(end <= self.len, "a chunk goes past the transfer's end");
        if self.fault_at.is_some_and(|at| at < end) {
            return Err(Fault);
        }
        self.next = end;
        Ok(())
    }
}

impl Chunks for Strict {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        if offset == 0 {
            self.next = 0;
        }
        self.advance(offset, into.len())?;
        fill(self.number, offset, into);
        Ok(())
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.advance(offset, from.len())?;
        check(self.number, offset, from);
        Ok(())
    }
}

impl Make {
    /// Room for `len` bytes of message `number`. Buffers start at every alignment in turn.
    pub fn sink(self, number: u32, len: u64) -> Payload {
        let (skew, size) = (number as usize % 8, len as usize + MARGIN);
        let fault_at = match self {
            Self::Shared => {
                let all = SharedBytes::new(skew + size).expect("memory");
                all.write(skew, &vec![UNTOUCHED; size]);
                return all.part(skew, size).expect("it is inside").into();
            }
            Self::Buffer(kind) => {
                let mut buffer = Buffer::new(kind, skew + size).expect("memory");
                buffer.fill(UNTOUCHED);
                buffer.split_to(skew);
                return buffer.into();
            }
            Self::Chunks => None,
            Self::FaultAt(offset) => Some(offset),
        };
        Payload::from(Box::new(Strict {
            number,
            len,
            next: 0,
            fault_at,
        }))
    }

    /// The `len` bytes of message `number`.
    pub fn source(self, number: u32, len: u64) -> Payload {
        let mut payload = self.sink(number, len);
        if let Some(memory) = payload.sink() {
            let mut message = vec![0; len as usize];
            fill(number, 0, &mut message);
            memory.part(0, message.len()).copy_from(&message);
        }
        payload
    }
}

/// Checks the payload of a transfer that succeeded, and reuses it at once, as a caller may.
pub fn check_returned(mut payload: Payload, number: u32, len: u64, is_sink: bool) {
    if let Some(memory) = payload.sink() {
        let mut bytes = Vec::new();
        memory.source().append_to(&mut bytes);
        memory.copy_from(&vec![0; bytes.len()]);
        let (message, margin) = bytes.split_at(len as usize);
        check(number, 0, message);
        assert_eq!(margin, [UNTOUCHED; MARGIN], "bytes past the end changed");
    } else {
        let strict = payload.into_chunks::<Strict>().expect("the same payload");
        assert_eq!(strict.number, number, "another transfer's payload");
        assert!(!is_sink || strict.next == len, "the sink lacks bytes");
    }
}
