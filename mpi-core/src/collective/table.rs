//! The table of algorithms: for each collective, which one serves which ranks and lengths.
//!
//! A rank's own part is `None` when it is in place, and only a root has `all`. Blocks `are_even` if
//! the call gives them all one length. Only what serves short data on a board is inlined.
//!
//! After the table come the choices that each writer on a board makes by itself.

use super::placement::Place::{Apart, Board, Group, Inter, Levels};
use super::shared::Outgoing::{Each, Same};
use super::shared::Takers;
use super::tree::{Radix, Tree};
use super::{Block, Team, boxed};
use crate::board::{self, Kind};
use crate::datatype::Data;
use crate::op::Operands;
use kernel_sim::memory::{MIN_DEVICE_BYTES, locate};

const KIB: usize = 1 << 10;

/// So few ranks do better to send straight to each other than to pass messages on.
pub const FEW: usize = 4;
/// Up to this length over the square of their number, a board's ranks each do a whole allreduce.
const MAX_LINEAR_BYTES: usize = 256 * KIB;
/// The same for a reduce-scatter, whatever their number. Each posts more than the others need.
const MAX_LINEAR_SCATTER_BYTES: usize = 32 * KIB;
/// The same for all that a rank reads, where the others post and go on without waiting.
const MAX_ONE_WAY_BYTES: usize = 64 * KIB;
/// The same in a scan. Past it, a chain of messages is less work, as each rank reads one array.
const MAX_LINEAR_SCAN_BYTES: usize = 4 * KIB;
/// A longer array may be device memory, which is best combined where it lies.
const MAX_COPIED_BYTES: usize = MIN_DEVICE_BYTES;
/// Blocks of up to this length together are posted whole. Longer ones go in pieces, so that their
/// two copies overlap.
const MAX_POSTED_BYTES: usize = 64 * KIB;
/// Up to so many ranks of one node, a root serves each rank sooner than it would through leaders.
const MAX_LINEAR_ROOTED_RANKS: usize = 64;
/// Up to this length, two ranks both do all the work of an allreduce with messages.
const MAX_DIRECT_BYTES_FOR_TWO: usize = 64 * KIB;
/// The same for a few more.
const MAX_DIRECT_BYTES_FOR_FEW: usize = 4 * KIB;
/// From this length for each rank, more ranks share the work.
const MIN_RABENSEIFNER_BYTES: usize = 8 * KIB;
/// Up to this length a message costs its sender less than a further level would cost everyone.
const MAX_WIDE_TREE_BYTES: usize = 8 * KIB;
/// Among more than a few ranks, shorter blocks are not worth a message each.
const MIN_BLOCK_BYTES: usize = 2 * KIB;
/// Up to so many ranks that are apart, a scan is linear, which is the least work.
const MAX_LINEAR_SCAN_RANKS: usize = 8;
/// Up to this length, the messages that an all-to-all saves pay for further hops.
const MAX_HOPPING_BYTES: usize = 256;
const MIN_BRUCK_RANKS: usize = 32;
/// From this length an arriving array is combined where the transport has it, and not copied.
const MIN_FOLDED_BYTES: usize = 2 * KIB;
/// A board costs about as much as so many collectives with messages, and some communicators do not
/// live that long.
const COLLECTIVES_BEFORE_A_BOARD: u64 = 8;
/// The most blocks of an all-to-all that pass through one leader.
const MAX_LEADERS_BLOCKS: usize = 1 << 16;

/// Defines a collective. The first arms are inlined, and the others share one allocation. It
/// `synchronises` if no rank can end it before all have begun it.
macro_rules! table {
    ($(fn $name:ident<$life:lifetime>($team:ident $(, $argument:ident: $type:ty)*) {
        synchronises: $synchronises:literal,
        $(Board($board:ident) $(if $is_short:expr)? => $inlined:expr,)?
        else { $($place:pat $(if $condition:expr)? => $algorithm:expr,)* }
    })*) => {
        #[allow(clippy::extra_unused_lifetimes, reason = "a barrier has no data")]
        impl Team {$(
            #[doc = concat!("The algorithm of `", stringify!($name), "`, for [`complete`](Self::complete) or [`spawn`](Self::spawn).")]
            #[inline(always)]
            pub fn $name<$life>(&self $(, $argument: $type)*) -> impl Future<Output = ()> {
                let $team = self;
                #[inline(always)]
                async move {
                    // Making a board takes every rank, so it is left to a call that needs them all.
                    let makes_board = $synchronises && $team.number >= COLLECTIVES_BEFORE_A_BOARD;
                    match $team.enter(makes_board).await {
                        $(Board($board) $(if $is_short)? => $inlined.await,)?
                        place => boxed(async move {
                            match place {
                                $($place $(if $condition)? => $algorithm.await,)*
                            }
                        }).await,
                    }
                }
            }
        )*}
    };
}

table! {
    fn barrier<'a>(team) {
        synchronises: true,
        Board(board) => team.allgather_shared(board, Data::of(&mut []), |_| Data::of(&mut [])),
        else {
            Inter => team.barrier_inter(),
            Levels(levels) => team.barrier_two_level(levels),
            _ if team.size <= FEW => team.barrier_k_dissemination(),
            _ => team.barrier_knomial(),
        }
    }

    // No choice depends on the length, so ranks that disagree on that fail and do not hang.
    fn broadcast<'a>(team, data: Data<'a>, root: usize) {
        synchronises: false,
        Board(board) => team.exchange_shared(
            board, (root..root + 1, Same(move |_| data)), (0..team.size, move |_| data)),
        else {
            Inter => team.broadcast_inter(data, root),
            Levels(levels) => team.broadcast_two_level(levels, data, root),
            _ => team.broadcast_knomial(Tree::new(team, root, Radix::Narrow), data),
        }
    }

    fn gather<'a>(team, mine: Option<Data<'a>>, all: Option<impl Block<'a>>, root: usize,
                  are_even: bool) {
        synchronises: false,
        Board(board) => team.exchange_shared(
            board, (0..team.size, Same(own(mine, all, root))), (root..root + 1, of_root(all))),
        else {
            Inter => team.gather_inter(mine, all, root),
            Levels(levels) if are_even && (levels.spans_nodes || team.size > MAX_LINEAR_ROOTED_RANKS) =>
                team.gather_two_level(levels, mine, &of_root(all), root),
            _ => team.gather_linear(mine, all, root),
        }
    }

    fn scatter<'a>(team, all: Option<impl Block<'a>>, mine: Option<Data<'a>>, root: usize,
                   are_even: bool) {
        synchronises: false,
        Board(board) => team.exchange_shared(
            board, (root..root + 1, Each(of_root(all))), (0..team.size, own(mine, all, root))),
        else {
            Inter => team.scatter_inter(all, mine, root),
            Levels(levels) if are_even && (levels.spans_nodes || team.size > MAX_LINEAR_ROOTED_RANKS) =>
                team.scatter_two_level(levels, &of_root(all), mine, root),
            _ => team.scatter_linear(all, mine, root),
        }
    }

    fn allgather<'a>(team, mine: Data<'a>, all: impl Block<'a>) {
        synchronises: true,
        Board(board) => team.allgather_shared(board, mine, all),
        else {
            Inter => team.allgather_inter(mine, &all),
            Levels(levels) => team.allgather_two_level(levels, mine, &all),
            _ if team.prefers_tree(|rank| all(rank).len()) =>
                team.by_tree().allgather_gather_broadcast(mine, &all),
            _ => team.alltoall_scattered(|_| mine, all),
        }
    }

    // Only even blocks are known to have one length on every rank, so that all decide alike.
    fn alltoall<'a>(team, outgoing: Option<impl Block<'a>>, incoming: impl Block<'a>,
                    are_even: bool) {
        synchronises: true,
        Board(board) if outgoing.is_some() => team.exchange_shared(
            board, (0..team.size, Each(of_root(outgoing))), (0..team.size, incoming)),
        else {
            Inter => team.alltoall_inter(&of_root(outgoing), &incoming),
            Levels(levels) if are_even && incoming(0).len() <= MAX_HOPPING_BYTES
                && levels.largest * team.size <= MAX_LEADERS_BLOCKS =>
                team.by_tree().alltoall_two_level(levels, &or(outgoing, incoming), &incoming),
            _ if are_even && incoming(0).len() <= MAX_HOPPING_BYTES
                && team.size >= MIN_BRUCK_RANKS =>
                team.by_tree().alltoall_bruck(&or(outgoing, incoming), &incoming),
            _ if outgoing.is_none() => team.alltoall_pairwise_replace(&incoming),
            _ => team.alltoall_scattered(of_root(outgoing), incoming),
        }
    }

    // With messages no choice depends on the length: a leaf would not stay to notice a disagreement.
    fn reduce<'a>(team, of: Operands<'a>, root: usize) {
        synchronises: false,
        Board(board) if of.has_kernel() && team.is_one_way(of) =>
            team.reduce_linear_shared(board, of, team.rank != root, team.all_if_root(root)),
        else {
            Inter => team.reduce_inter(of, root),
            Board(board) if team.is_one_way(of) =>
                team.reduce_linear_unpacking(board, of, team.rank != root, team.all_if_root(root)),
            Board(board) if of.has_kernel() =>
                team.reduce_rabenseifner_shared(board, of, Takers::Root(root)),
            Board(board) => team.if_all_agree(board, of, team.reduce_in_order(of, root, Radix::Flat)),
            Group => team.reduce_in_order(of, root, Radix::Flat),
            Levels(levels) if levels.is_in_rank_order || of.reduction.commutes() =>
                team.reduce_two_level(levels, of, root),
            _ if of.reduction.commutes() => team.reduce_to_root(of, root),
            _ => team.reduce_in_order(of, root, Radix::Narrow),
        }
    }

    fn allreduce<'a>(team, of: Operands<'a>) {
        synchronises: true,
        Board(board) if of.has_kernel() && team.is_linear(of) =>
            team.reduce_linear_shared(board, of, true, (team.size, 0)),
        else {
            Inter => team.allreduce_inter(of),
            Board(board) if team.is_linear(of) =>
                team.reduce_linear_unpacking(board, of, true, (team.size, 0)),
            Board(board) if of.has_kernel() =>
                team.reduce_rabenseifner_shared(board, of, Takers::All),
            Board(board) => team.if_all_agree(board, of, team.allreduce_with_messages(of, true)),
            Group => team.allreduce_with_messages(of, true),
            Levels(levels) if levels.is_in_rank_order || of.reduction.commutes() =>
                team.allreduce_two_level(levels, of),
            Levels(_) | Apart => team.allreduce_with_messages(of, false),
        }
    }

    // Rank `r` gets the elements from `edges[r]` to `edges[r + 1]` of the result.
    fn reduce_scatter<'a>(team, of: Operands<'a>, edges: &'a [usize]) {
        synchronises: true,
        Board(board) if of.has_kernel() && of.len() <= MAX_LINEAR_SCATTER_BYTES =>
            team.reduce_linear_shared(board, of, true, (team.size, edges[team.rank])),
        else {
            Inter => team.reduce_scatter_inter(of, edges),
            Board(board) if of.len() <= MAX_LINEAR_SCATTER_BYTES =>
                team.reduce_linear_unpacking(board, of, true, (team.size, edges[team.rank])),
            Board(board) if of.has_kernel() =>
                team.reduce_rabenseifner_shared(board, of, Takers::Shares(edges)),
            Board(board) =>
                team.if_all_agree(board, of, team.reduce_scatter_pairwise(of, edges, true)),
            Group if team.prefers_tree(|_| of.len() / team.size) =>
                team.by_tree().reduce_and_scatter(of, edges, Radix::Flat),
            Group => team.reduce_scatter_pairwise(of, edges, true),
            Levels(levels) if (levels.is_in_rank_order || of.reduction.commutes())
                && (levels.spans_nodes || team.prefers_tree(|_| of.len() / team.size)) =>
                team.by_tree().reduce_scatter_two_level(levels, of, edges),
            _ if !of.reduction.commutes() || team.prefers_tree(|_| of.len() / team.size) =>
                team.by_tree().reduce_and_scatter(of, edges, Radix::Narrow),
            _ => team.reduce_scatter_pairwise(of, edges, false),
        }
    }

    fn scan<'a>(team, of: Operands<'a>, inclusive: bool) {
        synchronises: false,
        Board(board) if of.has_kernel() && team.is_linear_scan(of) => team.reduce_linear_shared(
            board, of, team.rank + 1 < team.size, (team.rank + usize::from(inclusive), 0)),
        else {
            Inter => team.scan_inter(),
            Board(board) if team.is_linear_scan(of) => team.reduce_linear_unpacking(
                board, of, team.rank + 1 < team.size, (team.rank + usize::from(inclusive), 0)),
            Board(board) => team.scan_chain_shared(board, of, inclusive),
            Group => team.scan_linear(of, inclusive),
            // Two levels make a group's ranks wait for each other, which only pays between nodes.
            Levels(levels) if levels.is_in_rank_order && levels.spans_nodes =>
                team.scan_two_level(levels, of, inclusive),
            _ if team.size <= MAX_LINEAR_SCAN_RANKS => team.scan_linear(of, inclusive),
            _ => team.scan_recursive_doubling(of, inclusive),
        }
    }
}

impl Team {
    /// A group's ranks combine `in_order`, from the first up, whatever the algorithm.
    async fn allreduce_with_messages(&self, of: Operands<'_>, in_order: bool) {
        let (len, size) = (of.len(), self.size);
        let can_share = in_order || of.reduction.commutes();
        match size {
            2 if len <= MAX_DIRECT_BYTES_FOR_TWO => self.allreduce_recursive_multiplying(of).await,
            3..=FEW if len <= MAX_DIRECT_BYTES_FOR_FEW => {
                self.allreduce_recursive_multiplying(of).await
            }
            _ if can_share && len >= MIN_RABENSEIFNER_BYTES * size => {
                self.allreduce_rabenseifner(of, in_order).await
            }
            _ if in_order => self.by_tree().allreduce_knomial(of, Radix::Flat).await,
            // Up to 5 ranks, both trees have the same shape.
            _ if len <= MAX_WIDE_TREE_BYTES || size <= 5 => {
                self.by_tree().allreduce_knomial(of, Radix::Wide).await
            }
            _ => self.allreduce_narrow_knomial(of).await,
        }
    }

    #[inline(always)]
    fn is_linear(&self, of: Operands) -> bool {
        of.len().saturating_mul(self.size * self.size) <= MAX_LINEAR_BYTES
            && of.len() <= MAX_COPIED_BYTES
    }

    #[inline(always)]
    fn is_one_way(&self, of: Operands) -> bool {
        of.len().saturating_mul(self.size - 1) <= MAX_ONE_WAY_BYTES && of.len() <= MAX_COPIED_BYTES
    }

    /// Of two ranks, the second reads one array either way.
    #[inline(always)]
    fn is_linear_scan(&self, of: Operands) -> bool {
        of.len() <= MAX_POSTED_BYTES && of.len() * (self.size - 2) <= MAX_LINEAR_SCAN_BYTES
    }

    pub(super) fn folds_on_arrival(len: usize) -> bool {
        len >= MIN_FOLDED_BYTES
    }

    /// Whether a writer posts `count` blocks like `first` whole.
    #[inline(always)]
    pub(super) fn posts_whole(count: usize, first: Data) -> bool {
        first.len().saturating_mul(count) <= MAX_POSTED_BYTES
            && !(first.len() >= MIN_DEVICE_BYTES && is_device_memory(first))
    }

    /// How one of `writers` gives `count` blocks that it does not post whole to so many other
    /// `readers`. They `are_plain` if they have one length and no holes.
    pub(super) fn way_of_long_blocks(
        &self,
        board: &board::Board,
        [count, writers, readers]: [usize; 3],
        (can_be_mapped, are_plain): (bool, bool),
    ) -> Kind {
        let is_read_by_many = count < readers;
        // Streams keep all ranks in step, which is slow unless each has a core.
        let is_busy_all_to_all = || count > 1 && writers > 1 && !self.is_oversubscribed();
        match (can_be_mapped, are_plain) {
            (true, _) if is_read_by_many => Kind::Mapped,
            (false, true) if is_read_by_many || is_busy_all_to_all() || board.holds_room() => {
                Kind::Streamed
            }
            // The transport has both ranks copy device memory in place, packs datatypes, and has
            // more room for a writer with one reader or a scatter's root.
            _ => Kind::Sent,
        }
    }

    /// How many ranks' arrays this rank combines in a reduce, and from which element.
    #[inline(always)]
    fn all_if_root(&self, root: usize) -> (usize, usize) {
        (if self.rank == root { self.size } else { 0 }, 0)
    }

    /// Whether there are many ranks, and their blocks are too short to be worth a message each.
    #[inline(always)]
    pub(super) fn prefers_tree(&self, len: impl Fn(usize) -> usize) -> bool {
        self.size > FEW && (0..self.size).map(len).sum::<usize>() < MIN_BLOCK_BYTES * self.size
    }
}

#[inline(never)]
fn is_device_memory(data: Data) -> bool {
    data.sink().is_some_and(|it| locate(it.source()).is_some())
}

/// Blocks that are only asked for where they exist.
#[inline(always)]
fn of_root<'a>(all: Option<impl Block<'a>>) -> impl Block<'a> {
    #[inline(always)]
    move |rank| all.expect("this rank has blocks")(rank)
}

/// This rank's part, which is among the root's blocks if it is in place.
#[inline(always)]
fn own<'a>(mine: Option<Data<'a>>, all: Option<impl Block<'a>>, root: usize) -> impl Block<'a> {
    #[inline(always)]
    move |_| mine.unwrap_or_else(|| of_root(all)(root))
}

fn or<'a>(blocks: Option<impl Block<'a>>, in_place: impl Block<'a>) -> impl Block<'a> {
    move |rank| blocks.map_or_else(|| in_place(rank), |blocks| blocks(rank))
}
