//! `MPI_Status`, and ranks and tags as C writes them.

use super::{Int, Out, Slice};
use crate::abi::{ANY_SOURCE, ANY_TAG, PROC_NULL, SUCCESS};
use mpi_core::{Peer, Report, Result, Tag};

/// A negative rank becomes one that no communicator has.
#[inline(always)]
pub fn peer(rank: Int) -> Peer {
    match rank {
        ANY_SOURCE => Peer::Any,
        PROC_NULL => Peer::Null,
        _ => Peer::Rank(rank as usize),
    }
}

#[inline(always)]
pub fn tag(tag: Int) -> Tag {
    match tag {
        ANY_TAG => Tag::Any,
        _ => Tag::Is(tag as u32),
    }
}

/// `MPI_Status`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    bytes_low: u32,
    /// The rest of the length, above a bit that says whether the request was cancelled.
    bytes_high: u32,
    pub source: Int,
    pub tag: Int,
    pub error: Int,
}

impl Status {
    #[inline(always)]
    pub fn new(source: Int, tag: Int, bytes: u64, cancelled: bool) -> Self {
        Self {
            bytes_low: bytes as u32,
            bytes_high: ((bytes >> 32) as u32) << 1 | u32::from(cancelled),
            source,
            tag,
            error: SUCCESS,
        }
    }

    /// Its form in Fortran.
    pub fn to_integers(self) -> [Int; 5] {
        let (low, high) = (self.bytes_low as Int, self.bytes_high as Int);
        [low, high, self.source, self.tag, self.error]
    }

    pub fn from_integers([low, high, source, tag, error]: [Int; 5]) -> Self {
        let (bytes_low, bytes_high) = (low as u32, high as u32);
        Self {
            bytes_low,
            bytes_high,
            source,
            tag,
            error,
        }
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.bytes_high >> 1) << 32 | u64::from(self.bytes_low)
    }

    pub fn is_cancelled(&self) -> bool {
        self.bytes_high & 1 == 1
    }
}

impl From<mpi_core::Status> for Status {
    #[inline(always)]
    fn from(status: mpi_core::Status) -> Self {
        let source = match status.source {
            Peer::Rank(rank) => rank as Int,
            Peer::Any => ANY_SOURCE,
            Peer::Null => PROC_NULL,
        };
        let tag = match status.tag {
            Tag::Is(tag) => tag as Int,
            Tag::Any => ANY_TAG,
        };
        Self::new(source, tag, status.bytes, status.is_cancelled)
    }
}

/// Where a status goes, unless it is ignored.
#[derive(Clone, Copy)]
pub struct StatusOut(Option<Out<Status>>);

impl StatusOut {
    /// A status may be ignored, but not null.
    ///
    /// # Safety
    /// As for [`Out::new`].
    #[inline(always)]
    pub unsafe fn new(pointer: *mut Status) -> Result<Self> {
        ensure!(!pointer.is_null(), Arg, "a pointer argument is null");
        // SAFETY: passed on.
        Ok(Self(unsafe { Out::given(pointer) }))
    }

    pub fn report_error(self, error: Int) {
        if let Some(out) = self.0 {
            out.cell().update(|old| Status { error, ..old });
        }
    }
}

impl Report for StatusOut {
    /// Sets all but the error, which the standard leaves to the calls that end several requests.
    #[inline(always)]
    fn report(self, status: impl FnOnce() -> mpi_core::Status) {
        if let Some(out) = self.0 {
            let (status, error) = (status().into(), out.get().error);
            out.cell().set(Status { error, ..status });
        }
    }

    fn report_null(self) {
        self.report(|| mpi_core::Status::EMPTY);
        self.report_error(SUCCESS);
    }
}

impl Slice<Status> {
    /// One status, which is ignored if the array is null or ignored. Panics past the end.
    #[inline(always)]
    pub fn at(self, index: usize) -> StatusOut {
        StatusOut(self.place(index))
    }
}
