//! One-sided communication.
//!
//! An origin reaches each target in one of three ways:
//!
//! | The target's memory | Operations | Locks |
//! |---|---|---|
//! | This rank's, or device memory on this node | Loads and stores | Atomics on its `control` words |
//! | Other memory on this node | Batches, which the origin takes over if the target is busy | The same |
//! | On another node | The same, where a card can do the taking over | Flags on the first batch and the last |

mod access;
mod action;
mod allocate;
mod batch;
mod card;
mod control;
mod create;
mod epoch;
mod fast_path;
mod outbox;
mod outgoing;
mod queue;
mod region;
mod server;
mod wire;

pub use access::Target;
pub use batch::Ranges;
pub use control::LockType;

use crate::address::Address;
use crate::comm::Comm;
use crate::engine::Mpi;
use crate::error::{Error, Result};
use batch::Process;
use card::Card;
use control::{Control, Guard};
use epoch::{Access, Epochs};
use kernel_sim::Rank;
use outbox::Outbox;
use queue::Queue;
use region::Region;
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::num::NonZeroUsize;
use std::rc::Rc;
use wire::{Kind, Label};

/// A program that polls a window makes progress once in so many calls, and then and again yields.
const CALLS_PER_PROGRESS: u32 = 64;
const CALLS_PER_YIELD: u32 = 1024;

/// Cards reach a region until this is dropped.
type Exposure = Box<dyn Any>;

/// The call that made a window.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    /// `MPI_Win_create`.
    Create,
    /// `MPI_Win_allocate`.
    Allocate,
    /// `MPI_Win_create_dynamic`.
    Dynamic,
    /// `MPI_Win_allocate_shared`.
    Shared,
}

/// Where a rank wants the memory that a window allocates for it.
#[derive(Clone, Copy)]
pub struct Placement {
    /// Its address is a multiple of this. In contiguous memory, only the first part's is.
    pub alignment: NonZeroUsize,
    /// Whether a shared window's parts lie side by side.
    pub is_contiguous: bool,
}

/// `MPI_Win`.
pub struct Window {
    /// A duplicate that only the window uses. The errors of its requests are blamed on this.
    pub comm: Rc<Comm>,
    /// How it was made.
    pub flavor: Flavor,
    mpi: Mpi,
    /// What lets cards reach our control words, and then our memory. It is dropped before those.
    exposed: RefCell<Vec<Exposure>>,
    /// Whether they reach any rank's.
    has_cards: bool,
    members: Box<[Member]>,
    ranges: RefCell<Ranges>,
    epochs: Epochs,
    /// The ranks that have a queue.
    queued: RefCell<Vec<usize>>,
    outbox: Rc<Outbox>,
    /// Whether batches may come or go.
    has_batches: bool,
    calls: Cell<u32>,
}

/// One rank of a window, as this rank sees it.
struct Member {
    peer: Rank,
    /// Its number for the window.
    window: u32,
    /// Its memory's address in its own process.
    base: usize,
    size: usize,
    unit: usize,
    /// Its memory, if this process has it mapped.
    memory: Option<Region>,
    control: Option<Control>,
    process: Process,
    card: Option<Card>,
    access: Cell<Access>,
    /// The lock that the next batch asks for.
    lock_flags: Cell<u8>,
    queue: OnceCell<Box<RefCell<Queue>>>,
    has_posted: Cell<bool>,
    /// The number after its last batch, once it has completed.
    completed: Cell<Option<u32>>,
}

impl Member {
    #[inline]
    fn may_take_over(&self) -> bool {
        self.control.is_some() || self.card.is_some()
    }

    fn notify(&self, label: Label) {
        match label.kind {
            Kind::Post => self.has_posted.set(true),
            _ => self.completed.set(Some(label.number)),
        }
    }

    /// The ranges that it made the window with.
    #[allow(unsafe_code)]
    fn ranges(&self) -> Ranges {
        let mut ranges = Ranges::default();
        // SAFETY: it has given these bytes to the window.
        (self.size > 0).then(|| unsafe { ranges.insert(self.base..self.base + self.size) });
        ranges
    }
}

#[cold]
fn broken(rank: usize) -> Error {
    error!(
        ProcAborted,
        "a rank of the window is lost, and the memory of rank {rank} is locked or freed"
    )
}

#[cold]
fn unreached(rank: usize, why: std::io::Error) -> Error {
    match why.raw_os_error() {
        None | Some(libc::ESRCH) => error!(ProcAborted, "lost rank {rank} of the window: {why}"),
        _ => error!(RmaRange, "cannot reach the memory of rank {rank}: {why}"),
    }
}

impl Window {
    /// The address, size and displacement unit of a rank's memory. The address is null and the size
    /// 0 unless this process can load and store it.
    pub fn memory_of(&self, rank: usize) -> Result<(Address, usize, usize)> {
        let member = self.member(rank)?;
        let is_empty_part = member.size == 0 && self.flavor == Flavor::Shared;
        let memory = member.memory.as_ref().filter(|_| !is_empty_part);
        let (start, size) = memory.map_or((Address::NULL, 0), |it| (it.start(), member.size));
        Ok((start, size, member.unit))
    }

    /// The lowest rank that has given the window any memory.
    pub fn first_with_memory(&self) -> Option<usize> {
        self.members.iter().position(|it| it.size > 0)
    }

    #[inline(always)]
    fn member(&self, rank: usize) -> Result<&Member> {
        let (given, size) = (rank.cast_signed(), self.members.len());
        (self.members.get(rank))
            .ok_or_else(|| error!(Rank, "there is no rank {given} among {size}"))
    }

    fn own(&self) -> &Member {
        &self.members[self.comm.rank]
    }

    fn control(&self) -> &Control {
        self.own().control.as_ref().expect("a rank has its own")
    }

    #[inline]
    fn check_alive(&self, rank: usize) -> Result {
        let peer = self.members[rank].peer;
        let is_lost = self.mpi.endpoint().why_lost(peer).is_some();
        if is_lost {
            Err(self.mpi.failure(dev_mpi::Status::PeerLost, peer, 0))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn wait(&self, is_over: impl FnMut() -> bool) {
        self.mpi.wait_until(is_over, || false);
    }

    /// Waits for something in shared memory, which no message announces.
    #[inline(never)]
    fn watch<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut found = None;
        self.wait(|| {
            found = attempt();
            self.mpi.endpoint().wake_soon();
            found.is_some()
        });
        found.expect("the wait is over")
    }

    #[inline(always)]
    fn guard<'a>(&self, control: &'a Control) -> Guard<'a> {
        match control.try_guard(self.comm.rank) {
            Some(guard) => guard,
            None => self.watch(move || control.try_guard(self.comm.rank)),
        }
    }

    /// For a call that may have nothing to wait for. A program can repeat it until another rank has
    /// done something, and that rank may need this one's answer or its core.
    #[inline(always)]
    fn keep_up(&self) {
        let calls = self.calls.replace(self.calls.get().wrapping_add(1));
        if self.has_batches || calls.is_multiple_of(CALLS_PER_PROGRESS) {
            self.make_progress(calls.is_multiple_of(CALLS_PER_YIELD));
        }
    }

    #[inline(never)]
    fn make_progress(&self, yields: bool) {
        if !self.mpi.progress() {
            self.mpi.endpoint().keep_waiting();
        }
        if yields {
            self.mpi.lock.released(std::thread::yield_now);
        }
    }
}
