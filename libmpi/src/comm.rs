//! Communicators.
//!
//! A *context* is the number by which the driver keeps communicators' messages apart. Each rank
//! chooses its own for a new communicator and tells the others, who send to it with that number.
//! So ranks need not agree on one, even when several threads make communicators at once. The next few
//! numbers carry the collectives.

use crate::abi::*;
use crate::attribute::Attributes;
use crate::collective::{Team, Variant};
use crate::error::Result;
use crate::ffi::{Handle, Int};
use crate::grid::Axis;
use crate::group::Group;
use crate::library::Mpi;
use dev_mpi::{ANY, Envelope};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The value of the attribute `MPI_TAG_UB`.
pub const MAX_TAG: Int = (1 << 30) - 1;

/// The contexts that a communicator takes: its own, and one for each [`Variant`] of a collective.
const CONTEXTS: u32 = 1 + Variant::ALL.len() as u32;

/// `MPI_Info`: keys and values, in the order in which they were first set.
pub type Info = RefCell<Vec<(Vec<u8>, Vec<u8>)>>;

pub struct Comm {
    pub handle: Cell<Handle>,
    pub group: Rc<Group>,
    pub rank: usize,
    pub context: u32,
    /// Every member's context.
    contexts: Vec<Cell<u32>>,
    /// How many collectives have started. It is their tag, which keeps them apart.
    collectives: Cell<u32>,
    pub handler: Cell<Handle>,
    pub attributes: Attributes,
    pub grid: Option<Vec<Axis>>,
}

impl Comm {
    /// The member `rank` of `group`, which takes the others' contexts to be like its own.
    fn new(group: Rc<Group>, rank: usize, context: u32) -> Self {
        Self {
            handle: Cell::new(COMM_NULL),
            contexts: vec![Cell::new(context); group.ranks.len()],
            group,
            rank,
            context,
            collectives: Cell::new(0),
            handler: Cell::new(ERRORS_ARE_FATAL),
            attributes: Attributes::default(),
            grid: None,
        }
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    pub fn predefined(rank: u32, size: u32) -> (Self, Self) {
        let named = |comm, handle, name| Self {
            handle: Cell::new(handle),
            attributes: Attributes::named(name),
            ..comm
        };
        let world = Self::new(Rc::new(Group::new(0..size)), rank as usize, 0);
        let alone = Self::new(Rc::new(Group::new([rank])), 0, CONTEXTS);
        (
            named(world, COMM_WORLD, "MPI_COMM_WORLD"),
            named(alone, COMM_SELF, "MPI_COMM_SELF"),
        )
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
            .get(rank as usize)
            .map_or(ANY, |&peer| peer);
        let comm = self.context;
        Envelope { peer, tag, comm }
    }

    /// A communicator over `group`, which holds this rank, with this one's error handler. It
    /// cannot be used until it is [introduced](Self::introduce).
    pub fn child(&self, mpi: Mpi, group: Rc<Group>, grid: Option<Vec<Axis>>) -> Result<Rc<Self>> {
        // A context is never used again, so a message for a freed one can match nothing.
        let context = mpi.last_context.get().checked_add(CONTEXTS);
        let context = context.filter(|first| first.checked_add(CONTEXTS).is_some());
        let context = context.ok_or_else(|| error!(ERR_OTHER, "too many communicators"))?;
        mpi.last_context.set(context);
        let rank = group.rank_of(mpi.rank) as usize;
        let child = Rc::new(Self {
            handler: self.handler.clone(),
            grid,
            ..Self::new(group, rank, context)
        });
        child.handle.set(mpi.comms.share(child.clone()));
        Ok(child)
    }

    /// Learns the other members' contexts. `team` has the same members in the same order.
    pub async fn introduce(&self, team: &Team) {
        let contexts = team.share(self.context.to_be_bytes()).await;
        for (known, context) in std::iter::zip(&self.contexts, contexts) {
            known.set(u32::from_be_bytes(context));
        }
    }

    /// This communicator cut down to `group`, which holds this rank, to carry one collective.
    pub fn within(&self, mpi: Mpi, group: Rc<Group>) -> Self {
        let context_of = |&rank| self.contexts[self.group.rank_of(rank) as usize].clone();
        let rank = group.rank_of(mpi.rank) as usize;
        Self {
            contexts: group.ranks.iter().map(context_of).collect(),
            ..Self::new(group, rank, self.context)
        }
    }
}

#[inline(always)]
pub fn check_tag(tag: Int) -> Result<u32> {
    let is_valid = (0..=MAX_TAG).contains(&tag);
    ensure!(is_valid, ERR_TAG, "tag {tag} is not from 0 to {MAX_TAG}");
    Ok(tag as u32)
}

/// Makes a communicator of `group`, whose members all call this with one `tag`, and gives its
/// handle. Other ranks of `parent` get the null handle.
pub fn create(
    mpi: Mpi,
    parent: &Comm,
    group: Rc<Group>,
    tag: u32,
    grid: Option<Vec<Axis>>,
) -> Result<Handle> {
    let is_subgroup = group.filter(&parent.group, false).is_empty();
    ensure!(
        is_subgroup,
        ERR_GROUP,
        "the group is not within the communicator"
    );
    if !group.contains(mpi.rank) {
        return Ok(COMM_NULL);
    }
    let team = Team::tagged(mpi, Rc::new(parent.within(mpi, group.clone())), tag);
    let child = parent.child(mpi, group, grid)?;
    team.complete(child.introduce(&team))?;
    Ok(child.handle.get())
}

/// Makes a communicator of the ranks that give the same `colour`, in the order of their keys.
pub fn split(
    mpi: Mpi,
    parent: &Rc<Comm>,
    colour: Option<u64>,
    key: Int,
    grid: Option<Vec<Axis>>,
) -> Result<Handle> {
    let team = Team::new(mpi, parent.clone());
    let wish = [colour.is_some().into(), colour.unwrap_or(0), key as u64].map(u64::to_be_bytes);
    let wishes = team.complete(team.share(wish))?;
    let is_with_us = |&rank: &usize| colour.is_some() && wishes[rank][..2] == wish[..2];
    let mut ranks: Vec<_> = (0..parent.size()).filter(is_with_us).collect();
    ranks.sort_by_key(|&rank| i64::from_be_bytes(wishes[rank][2]));
    let group = Group::new(ranks.iter().map(|&rank| parent.group.ranks[rank]));
    create(mpi, parent, Rc::new(group), parent.next_tag(), grid)
}
