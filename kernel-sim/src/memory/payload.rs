//! What a transfer reads or writes: memory, or code that works chunk by chunk.

use super::{Buffer, CallerBytes, SharedBytes, Sink, Source};
use std::any::Any;

/// Every chunk but a message's last is a multiple of this many bytes, so none splits a number.
pub const GRAIN: usize = 64;

/// It stays in the nearest cache.
const BOUNCE_BYTES: usize = 128 * GRAIN;

/// Memory that could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad address")]
pub struct Fault;

/// A message's bytes reached a chunk at a time: another process's memory, a datatype being
/// packed, a reduction.
///
/// Chunks come in ascending order, cut at multiples of [`GRAIN`].
pub trait Chunks: Any + Send {
    /// Fills `into` with the bytes at `offset`. A send that found no room starts again from 0.
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault>;

    /// Takes the bytes at `offset`. Each byte comes exactly once.
    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault>;

    /// As [`consume`](Self::consume), from memory that cannot be lent as a slice, such as a peer's.
    /// Implement it to save a copy.
    fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        let mut room = [0; BOUNCE_BYTES];
        (0..from.len()).step_by(BOUNCE_BYTES).try_for_each(|at| {
            let piece = &mut room[..BOUNCE_BYTES.min(from.len() - at)];
            from.part(at, piece.len()).copy_to(piece);
            self.consume(offset + at as u64, piece)
        })
    }
}

/// The source of a send or the sink of a receive.
#[derive(derive_more::Debug, derive_more::From)]
pub enum Payload {
    /// Memory that the transfer has to itself.
    Buffer(Buffer),
    /// Memory that others may touch meanwhile.
    Shared(SharedBytes),
    /// A C caller's memory.
    Caller(CallerBytes),
    /// Anything else.
    #[from(skip)]
    Chunks(#[debug(skip)] Box<dyn Chunks>),
}

impl Payload {
    /// The bytes, if it is a buffer.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// The bytes to copy from, if it is memory of any kind.
    #[inline(always)]
    pub fn source(&self) -> Option<Source<'_>> {
        match self {
            Self::Buffer(buffer) => Some(buffer.source()),
            Self::Shared(shared) => Some(shared.source()),
            Self::Caller(caller) => Some(caller.source()),
            Self::Chunks(_) => None,
        }
    }

    /// The bytes to copy into, if it is memory of any kind.
    #[inline(always)]
    pub fn sink(&mut self) -> Option<Sink<'_>> {
        self.sink_or_chunks().ok()
    }

    #[inline(always)]
    fn sink_or_chunks(&mut self) -> Result<Sink<'_>, &mut dyn Chunks> {
        match self {
            Self::Buffer(buffer) => Ok(buffer.sink()),
            Self::Shared(shared) => Ok(shared.sink()),
            Self::Caller(caller) => Ok(caller.sink()),
            Self::Chunks(chunks) => Err(&mut **chunks),
        }
    }

    /// Whether it has room for a message of `len` bytes. Chunks speak for themselves, later.
    #[inline]
    pub fn holds(&self, len: u64) -> bool {
        self.source().is_none_or(|bytes| len <= bytes.len() as u64)
    }

    /// Fills `into` with the bytes at `offset`.
    #[inline]
    pub fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        match self.sink_or_chunks() {
            Ok(all) => all.source().part(offset as usize, into.len()).copy_to(into),
            Err(chunks) => chunks.produce(offset, into)?,
        }
        Ok(())
    }

    /// Stores `from` at `offset`.
    #[inline(always)]
    pub fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        match self.sink_or_chunks() {
            Ok(all) => all.part(offset as usize, from.len()).copy_from(from),
            Err(chunks) => chunks.consume(offset, from)?,
        }
        Ok(())
    }

    /// As [`consume`](Self::consume), from memory that cannot be lent as a slice.
    pub fn consume_from(&mut self, offset: u64, from: Source) -> Result<(), Fault> {
        match self.sink_or_chunks() {
            Ok(all) => all.part(offset as usize, from.len()).copy_from(from),
            Err(chunks) => chunks.consume_from(offset, from)?,
        }
        Ok(())
    }

    /// The buffer that this was made from.
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        // Each kind is dropped by itself: the whole's drop glue forces it out of registers.
        match self {
            Self::Buffer(buffer) => return Some(buffer),
            Self::Shared(shared) => drop(shared),
            Self::Caller(_) => {}
            Self::Chunks(chunks) => drop(chunks),
        }
        None
    }

    /// The chunks that this was made from, if they are a `T`.
    pub fn into_chunks<T: Chunks>(self) -> Option<Box<T>> {
        match self {
            Self::Chunks(chunks) => (chunks as Box<dyn Any>).downcast().ok(),
            _ => None,
        }
    }
}

impl Default for Payload {
    #[inline]
    fn default() -> Self {
        Self::Buffer(Buffer::default())
    }
}

impl<T: Chunks> From<Box<T>> for Payload {
    fn from(chunks: Box<T>) -> Self {
        Self::Chunks(chunks)
    }
}
