//! Ordered sets of the job's ranks.

use crate::error::Result;
use crate::send_buffer::SendBuffer;
use indexmap::IndexSet;
use kernel_sim::Rank;
use rustc_hash::FxBuildHasher;

/// Ranks of the job, in order. The set operators keep the order that MPI's do.
pub type Ranks = IndexSet<Rank, FxBuildHasher>;

/// `MPI_Group`.
#[derive(Default)]
pub struct Group {
    /// Each member's rank in the job.
    pub ranks: Ranks,
    /// The buffer of the session that it comes from, if it comes from one.
    pub session: Option<SendBuffer>,
}

/// How two groups compare, from the most alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// The same members in the same order.
    Identical,
    /// The same members.
    Similar,
    /// Other members.
    Unequal,
}

impl Group {
    /// Another group of the same session.
    pub fn derive(&self, ranks: Ranks) -> Self {
        let session = self.session.clone();
        Self { ranks, session }
    }

    /// How many members it has.
    #[inline]
    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// The job's rank for a rank in the group.
    pub fn member(&self, rank: usize) -> Result<Rank> {
        let (member, size) = (self.ranks.get_index(rank).copied(), self.size());
        let given = rank.cast_signed();
        member.ok_or_else(|| error!(Rank, "there is no rank {given} among {size}"))
    }

    /// The rank in the group for a rank of the job.
    #[inline]
    pub fn rank_of(&self, member: Rank) -> Option<usize> {
        if self.ranks.get_index(member as usize) == Some(&member) {
            return Some(member as usize);
        }
        self.ranks.get_index_of(&member)
    }

    /// The members that have these ranks, which must all differ.
    pub fn select(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Ranks> {
        let mut chosen = Ranks::default();
        for rank in ranks {
            let is_new = chosen.insert(self.member(rank)?);
            ensure!(is_new, Rank, "rank {rank} is given twice");
        }
        Ok(chosen)
    }

    /// `MPI_Group_compare`.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.ranks.as_slice() == other.ranks.as_slice() {
            Likeness::Identical
        } else if self.ranks == other.ranks {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }
}
