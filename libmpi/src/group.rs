//! Ordered sets of the job's ranks.

use crate::abi::{IDENT, SIMILAR, UNDEFINED, UNEQUAL};
use crate::error::Result;
use crate::ffi::Int;
use indexmap::IndexSet;
use kernel_sim::Rank;
use rustc_hash::FxBuildHasher;

/// Ranks of the job, in order. The set operators keep the order that MPI's do.
pub type Ranks = IndexSet<Rank, FxBuildHasher>;

#[derive(Default)]
pub struct Group {
    /// Each member's rank in the job.
    pub ranks: Ranks,
}

impl Group {
    pub fn size(&self) -> Int {
        self.ranks.len() as Int
    }

    /// The job's rank for a rank in the group.
    pub fn member(&self, rank: Int) -> Result<Rank> {
        let (member, size) = (self.ranks.get_index(rank as usize).copied(), self.size());
        member.ok_or_else(|| error!(ERR_RANK, "there is no rank {rank} among {size}"))
    }

    /// The rank in the group for a rank of the job, or `MPI_UNDEFINED`.
    #[inline]
    pub fn rank_of(&self, member: Rank) -> Int {
        if self.ranks.get_index(member as usize) == Some(&member) {
            return member as Int;
        }
        (self.ranks.get_index_of(&member)).map_or(UNDEFINED, |rank| rank as Int)
    }

    /// The members that have these ranks, which must all differ.
    pub fn select(&self, ranks: impl IntoIterator<Item = Int>) -> Result<Ranks> {
        let mut chosen = Ranks::default();
        for rank in ranks {
            let is_new = chosen.insert(self.member(rank)?);
            ensure!(is_new, ERR_RANK, "rank {rank} is given twice");
        }
        Ok(chosen)
    }

    pub fn compare(&self, other: &Self) -> Int {
        if self.ranks.as_slice() == other.ranks.as_slice() {
            IDENT
        } else if self.ranks == other.ranks {
            SIMILAR
        } else {
            UNEQUAL
        }
    }
}
