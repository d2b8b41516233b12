//! Communicators. Making one is collective, and is in `construct`.
//!
//! A *context* is the number by which the driver keeps communicators' messages apart. Each rank
//! chooses its own for a new communicator and tells the others, who send to it with that number.
//! So ranks need not agree on one, even when several threads make communicators at once. The next few
//! numbers carry the collectives.

pub mod placement;

use crate::error::{Error, Extension, Result};
use crate::grid::Axis;
use crate::group::{Group, Likeness};
use crate::send_buffer::SendBuffer;
use crate::status::{MAX_TAG, Peer, Status, Tag};
use crate::topology::{Neighbours, Topology};
use dev_mpi::{ANY, Envelope};
use placement::Placement;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

/// The contexts that a communicator takes: its own, one for each variant of a collective, and one
/// for partitioned sends.
pub const CONTEXTS: u32 = 6;
pub const PARTITIONED_CONTEXT: u32 = CONTEXTS - 1;

/// `MPI_Comm`.
pub struct Comm {
    /// The ranks that a message can name. In an inter-communicator they are the remote group.
    pub group: Rc<Group>,
    /// This process's rank in the local group.
    pub rank: usize,
    pub(crate) context: u32,
    /// Every member's context.
    pub(crate) contexts: Vec<Cell<u32>>,
    /// How many collectives have started. It is their tag, which keeps them apart.
    collectives: Cell<u32>,
    pub(crate) placement: Placement,
    /// Its own buffer for buffered sends.
    pub buffer: SendBuffer,
    /// The local group of an inter-communicator, with the same context.
    pub(crate) local: Option<Rc<Comm>>,
    pub(crate) topology: Option<Rc<Topology>>,
    neighbours: OnceCell<[Neighbours; 2]>,
    /// The errors of its requests are blamed on this.
    pub extension: Extension,
}

impl Comm {
    /// The communicator of the job's rank `member`. It assumes that every member has `context`.
    pub(crate) fn new(group: Rc<Group>, member: u32, context: u32) -> Self {
        Self {
            contexts: vec![Cell::new(context); group.size()],
            rank: group.rank_of(member).expect("the group holds this rank"),
            group,
            context,
            collectives: Cell::new(0),
            placement: Placement::default(),
            buffer: SendBuffer::default(),
            local: None,
            topology: None,
            neighbours: OnceCell::new(),
            extension: Extension::default(),
        }
    }

    /// The inter-communicator between these ranks and `remote`.
    pub(crate) fn facing(self, remote: Rc<Group>) -> Self {
        let blank = Self::new(
            self.group.clone(),
            self.group.ranks[self.rank],
            self.context,
        );
        Self {
            contexts: vec![Cell::new(self.context); remote.size()],
            group: remote,
            local: Some(Rc::new(self)),
            ..blank
        }
    }

    /// Whether it joins two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.local.is_some()
    }

    /// Refuses an inter-communicator.
    pub fn check_intra(&self) -> Result<&Self> {
        ensure!(
            !self.is_inter(),
            Comm,
            "the call cannot take an inter-communicator"
        );
        Ok(self)
    }

    /// The group that holds this rank.
    #[inline]
    pub fn local_group(&self) -> &Rc<Group> {
        &self.local.as_deref().unwrap_or(self).group
    }

    /// The other group of an inter-communicator.
    pub fn remote_group(&self) -> Result<&Rc<Group>> {
        ensure!(
            self.is_inter(),
            Comm,
            "the call needs an inter-communicator"
        );
        Ok(&self.group)
    }

    /// How its groups compare with another's.
    pub fn compare(&self, other: &Self) -> Likeness {
        let local = self.local_group().compare(other.local_group());
        local.max(self.group.compare(&other.group))
    }

    /// Directs `error` to this communicator's error handler.
    #[cold]
    pub fn blame(&self, mut error: Error) -> Error {
        error.blamed = Some(self.extension.clone());
        error
    }

    /// How many ranks a message can name.
    #[inline]
    pub fn size(&self) -> usize {
        self.contexts.len()
    }

    /// Whether a message can name no other rank.
    pub(crate) fn is_alone(&self) -> bool {
        self.size() == 1 && !self.is_inter()
    }

    /// The job's ranks for the others that a message can name, from the next one up.
    pub(crate) fn others(&self) -> impl Iterator<Item = u32> {
        let (ranks, rank) = (&self.group.ranks, self.rank);
        let (above, below) = if self.is_inter() {
            (0, 0)
        } else {
            (rank + 1, rank)
        };
        ranks[above..].iter().chain(&ranks[..below]).copied()
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// Its Cartesian topology, for a call that needs one.
    pub fn grid(&self) -> Result<&[Axis]> {
        match self.topology() {
            Some(Topology::Grid(grid)) => Ok(grid),
            _ => Err(error!(
                Topology,
                "the communicator has no Cartesian topology"
            )),
        }
    }

    /// This rank's sources and destinations in its topology.
    pub fn neighbours(&self) -> Result<&[Neighbours; 2]> {
        let none = || error!(Topology, "the communicator has no topology");
        let topology = self.topology().ok_or_else(none)?;
        Ok(self
            .neighbours
            .get_or_init(|| topology.neighbours(self.rank)))
    }

    /// The tag of the next collective. Those above are for `MPI_Comm_create_group`.
    #[inline]
    pub(crate) fn next_tag(&self) -> u32 {
        self.collectives
            .replace((self.collectives.get() + 1) & MAX_TAG)
    }

    /// The envelope of a message to `rank`, which exists.
    #[inline(always)]
    pub(crate) fn to(&self, rank: usize, tag: u32) -> Envelope {
        let (peer, comm) = (self.group.ranks[rank], self.contexts[rank].get());
        Envelope { peer, tag, comm }
    }

    /// The envelope of a receive from `rank`, which exists, or from any rank.
    #[inline(always)]
    pub(crate) fn from(&self, rank: Option<usize>, tag: u32) -> Envelope {
        let peer = rank.map_or(ANY, |rank| self.group.ranks[rank]);
        let comm = self.context;
        Envelope { peer, tag, comm }
    }

    /// The status of a message that came on this communicator.
    #[inline(always)]
    pub(crate) fn status_of(&self, envelope: Envelope, bytes: u64) -> Status {
        // A receive that failed has its own envelope, which may have wildcards.
        Status {
            source: (self.group.rank_of(envelope.peer)).map_or(Peer::Any, Peer::Rank),
            tag: match envelope.tag {
                ANY => Tag::Any,
                tag => Tag::Is(tag),
            },
            bytes,
            is_cancelled: false,
        }
    }

    /// This communicator cut down to `group`, which holds this rank, for one collective with `tag`.
    pub(crate) fn within(&self, group: Rc<Group>, tag: u32) -> Self {
        let context_of =
            |&rank| self.contexts[self.group.rank_of(rank).expect("it is a subgroup")].clone();
        Self {
            contexts: group.ranks.iter().map(context_of).collect(),
            collectives: Cell::new(tag),
            ..Self::new(group, self.group.ranks[self.rank], self.context)
        }
    }
}
