//! Copies to and from a client's memory, with the client's own page protection.
#![allow(unsafe_code)]

use crate::memory::{Fault, Source};
use crate::wait;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Below this, handing over half of a copy costs more than it saves.
const MIN_SHARED_BYTES: usize = 128 << 10;
/// The kernel pins a piece's pages under their page table's lock, and then copies. Two threads
/// that pin at once are slower than one, so they work in pieces, half a piece out of step.
const PIECE_BYTES: usize = 128 << 10;
/// How long the other half is awaited without sleeping. A page fault can hold it for ever.
const PATIENCE: Duration = Duration::from_micros(500);
/// The most runs of bytes in one system call.
const MAX_RUNS: usize = libc::UIO_MAXIOV as usize;
const NOBODY: i32 = 0;

/// One run of bytes to be copied by the kernel.
#[derive(Clone, Copy, Debug)]
struct Run {
    thread: i32,
    ours: usize,
    theirs: usize,
    len: usize,
    first_piece: usize,
    is_write: bool,
}

impl Run {
    /// # Safety
    /// `ours` is the exposed address of `len` bytes that are lent for this copy, mutably unless
    /// it is a write.
    unsafe fn copy(self) -> Result<(), Fault> {
        let iovec = |address, iov_len| libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(address),
            iov_len,
        };
        let piece = PIECE_BYTES.max(self.len / (libc::UIO_MAXIOV as usize / 2));
        let mut theirs = vec![iovec(self.theirs, self.first_piece.min(self.len))];
        let later = (self.first_piece..self.len).step_by(piece);
        theirs.extend(later.map(|at| iovec(self.theirs + at, piece.min(self.len - at))));
        let (ours, pieces) = (iovec(self.ours, self.len), theirs.len() as _);
        let call = match self.is_write {
            true => libc::process_vm_writev,
            false => libc::process_vm_readv,
        };
        // SAFETY: the caller vouches for our side, and the kernel checks the other.
        let copied = unsafe { call(self.thread, &ours, 1, theirs.as_ptr(), pieces, 0) };
        (copied == self.len as isize).then_some(()).ok_or(Fault)
    }

    fn halves(self) -> (Self, Self) {
        let len = self.len / 2;
        let back = Self {
            ours: self.ours + len,
            theirs: self.theirs + len,
            len: self.len - len,
            first_piece: PIECE_BYTES / 2,
            ..self
        };
        (Self { len, ..self }, back)
    }
}

#[derive(Debug, Default)]
enum Half {
    #[default]
    None,
    Offered(Run),
    Copied(Result<(), Fault>),
}

/// Lets a thread that polls anyway do half of each long copy. A blocked client's core is free.
#[derive(Debug, Default)]
pub struct SpareCore {
    /// Spares an idle helper the lock. It orders nothing.
    has_offer: AtomicBool,
    /// Locked while the helper copies.
    half: Mutex<Half>,
}

impl SpareCore {
    /// Copies the half that is on offer, if any, and says whether it did.
    pub fn help(&self) -> bool {
        if !self.has_offer.load(Relaxed) {
            return false;
        }
        self.has_offer.store(false, Relaxed);
        let mut half = self.half.lock().expect("no holder panics");
        let Half::Offered(run) = *half else {
            return false;
        };
        // SAFETY: `share` keeps the bytes lent until it has had the lock again.
        *half = Half::Copied(unsafe { run.copy() });
        true
    }

    /// # Safety
    /// As for [`Run::copy`].
    unsafe fn share(&self, run: Run) -> Result<(), Fault> {
        let (front, back) = run.halves();
        match &mut *self.half.lock().expect("no holder panics") {
            half @ Half::None => *half = Half::Offered(back),
            _ => unreachable!("one thread at a time copies for a client"),
        }
        self.has_offer.store(true, Relaxed);
        // SAFETY: the caller's promise covers both halves.
        let front = unsafe { front.copy() };
        let half = wait::retry(PATIENCE, || self.half.try_lock().ok());
        let mut half = half.unwrap_or_else(|| self.half.lock().expect("no holder panics"));
        match std::mem::take(&mut *half) {
            Half::Copied(back) => front.and(back),
            // SAFETY: as above, and the helper can no longer take it.
            _ => front.and_then(|()| unsafe { back.copy() }),
        }
    }
}

/// A client's memory. Every access faults unless the client is blocked in a command.
#[derive(Debug)]
pub struct AddressSpace {
    blocked_thread: AtomicI32,
    spare: Arc<SpareCore>,
}

impl AddressSpace {
    /// Memory that nobody has [served](super::Opening::serve) yet.
    pub fn new(spare: Arc<SpareCore>) -> Self {
        let blocked_thread = AtomicI32::new(NOBODY);
        Self {
            blocked_thread,
            spare,
        }
    }

    /// Lets `work` reach the memory of `thread`.
    pub(super) fn visit<T>(&self, thread: u32, work: impl FnOnce() -> T) -> T {
        self.blocked_thread.store(thread as i32, Relaxed);
        let result = work();
        self.blocked_thread.store(NOBODY, Relaxed);
        result
    }

    fn thread(&self) -> Result<i32, Fault> {
        let thread = self.blocked_thread.load(Relaxed);
        (thread != NOBODY).then_some(thread).ok_or(Fault)
    }

    /// # Safety
    /// As for [`Run::copy`].
    unsafe fn copy(&self, ours: usize, at: u64, len: usize, is_write: bool) -> Result<(), Fault> {
        let theirs = usize::try_from(at).or(Err(Fault))?;
        theirs.checked_add(len).ok_or(Fault)?;
        let run = Run {
            thread: self.thread()?,
            ours,
            theirs,
            len,
            first_piece: PIECE_BYTES,
            is_write,
        };
        // SAFETY: passed on from the caller.
        unsafe {
            match len {
                0 => Ok(()),
                1..MIN_SHARED_BYTES => run.copy(),
                _ => self.spare.share(run),
            }
        }
    }

    /// Fills `into` from the client's `address`.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let ours = into.as_mut_ptr().expose_provenance();
        // SAFETY: `into` is borrowed mutably until this returns.
        unsafe { self.copy(ours, address, into.len(), false) }
    }

    /// Stores `from` at the client's `address`.
    pub fn write<'a>(&self, address: u64, from: impl Into<Source<'a>>) -> Result<(), Fault> {
        let from = from.into();
        // SAFETY: `from` is borrowed until this returns, and is only read.
        unsafe { self.copy(from.as_ptr().expose_provenance(), address, from.len(), true) }
    }

    /// Stores each piece at its address, in order, with few system calls.
    pub fn scatter<'a>(&self, pieces: impl Iterator<Item = (u64, &'a [u8])>) -> Result<(), Fault> {
        let mut pieces = pieces.peekable();
        while pieces.peek().is_some() {
            let most = pieces.size_hint().0.min(MAX_RUNS);
            let (mut ours, mut theirs) = (Vec::with_capacity(most), Vec::with_capacity(most));
            for (address, bytes) in pieces.by_ref().take(MAX_RUNS) {
                ours.push(IoSlice::new(bytes));
                add_run(&mut theirs, address, bytes.len())?;
            }
            let thread = Pid::from_raw(self.thread()?);
            let len = theirs.iter().map(|run| run.len).sum();
            if process_vm_writev(thread, &ours, &theirs) != Ok(len) {
                return Err(Fault);
            }
        }
        Ok(())
    }

    /// Fills `into` from `places`, each an address and a length, with few system calls.
    pub fn gather(
        &self,
        places: impl Iterator<Item = (u64, usize)>,
        mut into: &mut [u8],
    ) -> Result<(), Fault> {
        let mut runs = Vec::new();
        for (address, len) in places {
            add_run(&mut runs, address, len)?;
        }
        for theirs in runs.chunks(MAX_RUNS) {
            let len = theirs.iter().map(|run| run.len).sum();
            let ours = IoSliceMut::new(into.split_off_mut(..len).ok_or(Fault)?);
            if process_vm_readv(Pid::from_raw(self.thread()?), &mut [ours], theirs) != Ok(len) {
                return Err(Fault);
            }
        }
        Ok(())
    }
}

/// The kernel pins a page for each run, so bytes that follow the last run join it.
fn add_run(runs: &mut Vec<RemoteIoVec>, address: u64, len: usize) -> Result<(), Fault> {
    let base = usize::try_from(address).or(Err(Fault))?;
    base.checked_add(len).ok_or(Fault)?;
    match runs.last_mut() {
        Some(last) if last.base + last.len == base => last.len += len,
        _ => runs.push(RemoteIoVec { base, len }),
    }
    Ok(())
}
