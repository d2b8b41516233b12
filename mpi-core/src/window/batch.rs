//! Carrying out a batch: in this process, or in another by cross-memory attach (CMA) or a card.
#![allow(unsafe_code)]

use super::control::{Control, NONCE, Table};
use super::wire::{Entry, Verdict};
use crate::datatype::{Data, Stride};
use crate::kernel::Builtin;
use kernel_sim::clock;
use kernel_sim::memory::{Sink, copy_process, read_process};
use nix::sys::uio::RemoteIoVec;
use nix::unistd::Pid;
use std::cell::Cell;
use std::io;
use std::ops::Range;
use zerocopy::IntoBytes;

/// `IOV_MAX`.
const MAX_RUNS: usize = 1024;

/// The memory that a rank has given to a window.
#[derive(Default)]
pub struct Ranges {
    /// Starts and ends, ascending and apart.
    bounds: Vec<[usize; 2]>,
    /// Where no bytes were given, which may be inside another range.
    empty: Vec<usize>,
}

impl Ranges {
    /// Adds a range, unless it overlaps another.
    ///
    /// # Safety
    /// Its owner leaves it to the window until it is removed.
    pub unsafe fn insert(&mut self, Range { start, end }: Range<usize>) -> bool {
        if start == end {
            self.empty.push(start);
            return true;
        }
        let index = self.bounds.partition_point(|it| it[1] <= start);
        let is_apart = self.bounds.get(index).is_none_or(|next| end <= next[0]);
        is_apart
            .then(|| self.bounds.insert(index, [start, end]))
            .is_some()
    }

    /// Removes the range that begins at `start`, if there is one.
    pub fn remove(&mut self, start: usize) -> bool {
        if let Some(index) = self.empty.iter().position(|&it| it == start) {
            self.empty.swap_remove(index);
            return true;
        }
        let found = self.bounds.binary_search_by_key(&start, |it| it[0]);
        found.map(|index| self.bounds.remove(index)).is_ok()
    }

    pub(super) fn table(&self) -> Table {
        Table {
            address: self.bounds.as_ptr().expose_provenance(),
            count: self.bounds.len(),
        }
    }

    #[inline]
    pub(super) fn cover(&self, Range { mut start, end }: Range<usize>) -> bool {
        let mut rest = self.bounds[self.bounds.partition_point(|it| it[1] <= start)..].iter();
        while start < end {
            match rest.next() {
                Some(next) if next[0] <= start => start = next[1],
                _ => return false,
            }
        }
        true
    }

    /// Gives the batch back if it stays within these ranges, and fetches `reply_len` bytes.
    #[inline]
    pub fn check<'a>(&'a self, batch: &'a [u8], reply_len: usize) -> Result<Checked<'a>, Verdict> {
        let fits = self.fetched_by(batch) == Some(reply_len);
        fits.then_some(Checked(batch)).ok_or(Verdict::OutOfRange)
    }

    #[inline]
    fn fetched_by(&self, batch: &[u8]) -> Option<usize> {
        let (mut rest, mut fetched) = (batch, 0);
        while !rest.is_empty() {
            let (entry, _) = Entry::take(&mut rest)?;
            fetched += if entry.action.fetches {
                entry.runs.bytes()
            } else {
                0
            };
            if !self.cover(entry.span()?) {
                let mut is_inside = true;
                entry.each_run(|at, len| is_inside &= self.cover(at..at + len));
                is_inside.then_some(())?;
            }
        }
        Some(fetched)
    }
}

/// A batch that touches only the window.
#[derive(Clone, Copy)]
pub struct Checked<'a>(&'a [u8]);

/// Copies between runs of another process's memory and our bytes: to the runs if it is given `true`.
pub type Copier<'a> = &'a dyn Fn(&[RemoteIoVec], Sink, bool) -> io::Result<()>;

/// A process of this node.
pub struct Process {
    id: Pid,
    /// Where it has its control words.
    control: usize,
    /// Whether it could be reached, and when. Once it has ended, its number may go to another.
    is_reached: Cell<Option<(bool, u64)>>,
}

impl Process {
    pub fn new(id: u64, control: usize) -> Self {
        Self {
            id: Pid::from_raw(id as i32),
            control,
            is_reached: Cell::new(None),
        }
    }

    /// Whether it is the owner of `control`, and the kernel lets us into its memory.
    pub fn is_reached(&self, control: &Control) -> bool {
        let now = clock::coarse();
        let known = (self.is_reached.get()).filter(|&(was, when)| !was || when == now);
        let is_reached = known.map(|it| it.0).unwrap_or_else(|| {
            let mut nonce = [0; 8];
            let run = [RemoteIoVec {
                base: self.control + NONCE,
                len: nonce.len(),
            }];
            // SAFETY: it writes only the nonce back, once it has found it.
            let copy =
                |ours: &mut [u8], writes| unsafe { self.copy(&run, ours.into(), writes) }.is_ok();
            copy(&mut nonce, false) && nonce == control.nonce() && copy(&mut nonce, true)
        });
        self.is_reached.set(Some((is_reached, now)));
        is_reached
    }

    /// Reads its ranges.
    pub fn ranges(&self, Table { address, count }: Table) -> io::Result<Ranges> {
        let (mut bounds, empty) = (vec![[0; 2]; count], Vec::new());
        read_process(self.id, address, bounds.as_mut_bytes().into())?;
        Ok(Ranges { bounds, empty })
    }

    /// # Safety
    /// It [is reached](Self::is_reached), and the runs are in its part of the window.
    pub unsafe fn copy(&self, runs: &[RemoteIoVec], ours: Sink, writes: bool) -> io::Result<()> {
        let mut done = 0;
        for runs in runs.chunks(MAX_RUNS) {
            let len = runs.iter().map(|it| it.len).sum();
            // SAFETY: passed on.
            if unsafe { copy_process(self.id, runs, ours.part(done, len), writes) }? != len {
                return Err(io::Error::from_raw_os_error(libc::EFAULT));
            }
            done += len;
        }
        Ok(())
    }
}

impl Checked<'_> {
    /// Carries it out, and fills `reply` with what it fetches.
    ///
    /// # Safety
    /// It was checked against the ranges of the `process`, or else against our own.
    #[inline]
    pub unsafe fn run(mut self, process: Option<Copier>, mut reply: &mut [u8]) -> io::Result<()> {
        while let Some((entry, operand)) = Entry::take(&mut self.0) {
            let (Entry { action, runs }, fetched) = (entry, usize::from(entry.action.fetches));
            let old = reply
                .split_off_mut(..fetched * runs.bytes())
                .expect("it was checked");
            if process.is_some() || action.padded_pair().is_some() {
                // SAFETY: passed on.
                unsafe { run_on_copy(entry, process, operand, old) }?;
                continue;
            } else if let (2.., Some(Builtin::Replace | Builtin::NoOp)) = (runs.count, action.op) {
                // SAFETY: the runs are in our window, and the gaps are not touched.
                let span = Data::from(unsafe { own(runs.offset as usize, runs.span() as usize) });
                let runs = [Stride { offset: 0, ..runs }];
                action.fetches.then(|| span.gather(&runs, old.into()));
                (action.operands() > 0).then(|| span.scatter(&runs, operand.into()));
                continue;
            }
            let (mut done, operands) = (0, action.operands());
            entry.each_run(
                #[inline(always)]
                |at, len| {
                    // SAFETY: the run is in our window.
                    let target = unsafe { own(at, len) };
                    if action.fetches {
                        target.source().copy_to(&mut old[done..][..len]);
                    }
                    action.apply(target, operand[done * operands..][..len * operands].into());
                    done += len;
                },
            );
        }
        Ok(())
    }
}

/// # Safety
/// The bytes are in our window.
#[inline(always)]
unsafe fn own<'a>(at: usize, len: usize) -> Sink<'a> {
    // SAFETY: passed on.
    unsafe { Sink::new(std::ptr::with_exposed_provenance_mut(at), len) }
}

/// Gathers the target's bytes, changes them and scatters them again.
///
/// # Safety
/// As for [`Checked::run`].
#[inline(never)]
unsafe fn run_on_copy(
    entry: Entry,
    process: Option<Copier>,
    operand: &[u8],
    old: &mut [u8],
) -> io::Result<()> {
    let (action, mut runs, mut copy) = (entry.action, Vec::new(), vec![0; entry.runs.bytes()]);
    entry.each_run(|base, len| runs.push(RemoteIoVec { base, len }));
    let copy = Sink::from(&mut copy[..]);
    // SAFETY: the runs are in the window.
    let transfer = |writes| unsafe {
        if let Some(process) = process {
            return process(&runs, copy, writes);
        }
        runs.iter().fold(0, |done, run| {
            let (ours, theirs) = (copy.part(done, run.len), own(run.base, run.len));
            if writes {
                theirs.copy_from(ours.source())
            } else {
                ours.copy_from(theirs.source())
            }
            done + run.len
        });
        Ok(())
    };
    if action.fetches || action.op != Some(Builtin::Replace) {
        transfer(false)?;
        copy.source().part(0, old.len()).copy_to(old);
    }
    action.apply(copy, operand.into());
    if action.operands() > 0 {
        transfer(true)
    } else {
        Ok(())
    }
}
