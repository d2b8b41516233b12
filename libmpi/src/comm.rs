//! Communicators.
//!
//! A *context* is the number by which the driver keeps communicators' messages apart. Each rank
//! chooses its own for a new communicator and tells the others, who send to it with that number.
//! So ranks need not agree on one, even when several threads make communicators at once. The next few
//! numbers carry the collectives.

use crate::abi::*;
use crate::attribute::Attributes;
use crate::collective::Placement;
use crate::error::{Error, Result};
use crate::ffi::{Handle, Int};
use crate::grid::Axis;
use crate::group::Group;
use crate::library::Mpi;
use dev_mpi::{ANY, Envelope};
use indexmap::IndexMap;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

/// The value of the attribute `MPI_TAG_UB`.
pub const MAX_TAG: Int = (1 << 30) - 1;

/// The contexts that a communicator takes: its own, and one for each variant of a collective.
pub const CONTEXTS: u32 = 5;

/// `MPI_Info`: keys and values, in the order in which they were first set.
pub type Info = RefCell<IndexMap<Vec<u8>, Vec<u8>>>;

pub struct Comm {
    pub handle: Cell<Handle>,
    pub group: Rc<Group>,
    pub rank: usize,
    pub context: u32,
    /// Every member's context.
    pub contexts: Vec<Cell<u32>>,
    /// How many collectives have started. It is their tag, which keeps them apart.
    collectives: Cell<u32>,
    pub placement: Placement,
    pub handler: Cell<Handle>,
    pub attributes: Attributes,
    pub grid: Option<Vec<Axis>>,
}

impl Comm {
    /// The communicator of the job's rank `member`. It assumes that every member has `context`.
    fn new(group: Rc<Group>, member: u32, context: u32) -> Self {
        Self {
            handle: Cell::new(COMM_NULL),
            contexts: vec![Cell::new(context); group.ranks.len()],
            rank: group.rank_of(member) as usize,
            group,
            context,
            collectives: Cell::new(0),
            placement: Placement::default(),
            handler: Cell::new(ERRORS_ARE_FATAL),
            attributes: Attributes::default(),
            grid: None,
        }
    }

    pub fn predefined(handle: Handle, name: &str, all: Range<u32>, own: u32, context: u32) -> Self {
        let ranks = all.collect();
        let comm = Self::new(Rc::new(Group { ranks }), own, context);
        comm.handle.set(handle);
        comm.attributes.name.replace(name.into());
        comm
    }

    /// Its own handle and its error handler's.
    pub fn handles(&self) -> [Handle; 2] {
        [self.handle.get(), self.handler.get()]
    }

    /// Directs `error` to this communicator's error handler.
    #[cold]
    pub fn blame(&self, mut error: Error) -> Error {
        error.blamed = Some(self.handles());
        error
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.contexts.len()
    }

    /// The other members' ranks in the job, from the next one up.
    pub fn others(&self) -> impl Iterator<Item = u32> {
        let ranks = &self.group.ranks;
        (ranks[self.rank + 1..].iter().chain(&ranks[..self.rank])).copied()
    }

    pub fn grid(&self) -> Result<&[Axis]> {
        let grid = self.grid.as_deref();
        grid.ok_or_else(|| error!(ERR_TOPOLOGY, "the communicator has no Cartesian topology"))
    }

    /// The tag of the next collective. Those above are for `MPI_Comm_create_group`.
    #[inline]
    pub fn next_tag(&self) -> u32 {
        self.collectives
            .replace((self.collectives.get() + 1) & MAX_TAG as u32)
    }

    /// The envelope of a message to `rank`, which exists.
    #[inline(always)]
    pub fn to(&self, rank: usize, tag: u32) -> Envelope {
        let (peer, comm) = (self.group.ranks[rank], self.contexts[rank].get());
        Envelope { peer, tag, comm }
    }

    /// The envelope of a receive from `rank`, which exists or is `MPI_ANY_SOURCE`.
    #[inline(always)]
    pub fn from(&self, rank: Int, tag: u32) -> Envelope {
        let peer = self
            .group
            .ranks
            .get_index(rank as usize)
            .map_or(ANY, |&peer| peer);
        let comm = self.context;
        Envelope { peer, tag, comm }
    }

    /// A communicator over `group`, which holds this rank, with this one's error handler. It
    /// cannot be used until it has learnt the other members' contexts.
    pub fn child(&self, mpi: Mpi, group: Rc<Group>, grid: Option<Vec<Axis>>) -> Result<Rc<Self>> {
        // A context is never used again, so a message for a freed one can match nothing.
        let context = mpi.last_context.get().checked_add(CONTEXTS);
        let context = context.filter(|first| first.checked_add(CONTEXTS).is_some());
        let context = context.ok_or_else(|| error!(ERR_OTHER, "too many communicators"))?;
        mpi.last_context.set(context);
        let child = Rc::new(Self {
            handler: self.handler.clone(),
            grid,
            ..Self::new(group, mpi.rank, context)
        });
        child.handle.set(mpi.comms.add(child.clone()));
        Ok(child)
    }

    /// This communicator cut down to `group`, which holds this rank, for one collective with `tag`.
    pub fn within(&self, mpi: Mpi, group: Rc<Group>, tag: u32) -> Self {
        let context_of = |&rank| self.contexts[self.group.rank_of(rank) as usize].clone();
        Self {
            contexts: group.ranks.iter().map(context_of).collect(),
            collectives: Cell::new(tag),
            ..Self::new(group, mpi.rank, self.context)
        }
    }
}

#[inline(always)]
pub fn check_tag(tag: Int) -> Result<u32> {
    let is_valid = (0..=MAX_TAG).contains(&tag);
    ensure!(is_valid, ERR_TAG, "tag {tag} is not from 0 to {MAX_TAG}");
    Ok(tag as u32)
}
