//! Reductions on a board. Each element is combined from the first rank up, as the same ranks
//! would combine it with messages, so the result does not depend on the way or on the memory.

use super::Team;
use crate::board::{Board, Kind, MAX_RANKS, Post, STAGING_BYTES};
use crate::datatype::Data;
use crate::op::{Operands, Reduction};
use kernel_sim::memory::{SharedBytes, Sink};
use std::ops::Range;

/// A piece is staged, combined, and copied out in three steps, and its room is free after a fourth.
const DEPTH: usize = 4;
/// Shares and pieces are multiples of this, so that no element or cache line is split.
const UNIT: usize = 256;
/// What is combined at a time in place. It stays in the nearest cache.
const TILE_BYTES: usize = 8 << 10;

/// Who gets the result of a long reduction.
#[derive(Clone, Copy)]
pub enum Takers<'a> {
    All,
    Root(usize),
    /// Each rank gets the elements from its edge to the next.
    Shares(&'a [usize]),
}

/// A long reduction, in which each rank combines one share of everybody's input.
struct Shares<'a> {
    team: &'a Team,
    board: &'a Board,
    reduction: &'a Reduction,
    input: Sink<'a>,
    output: Sink<'a>,
    takers: Takers<'a>,
}

impl Team {
    /// Posts the input if `is_read`, and combines the elements from `first` of every rank below
    /// `ranks` into the output. The operation has a kernel for packed bytes.
    #[inline(always)]
    pub(in crate::collective) fn reduce_linear_shared(
        &self,
        board: &Board,
        of: Operands<'_>,
        is_read: bool,
        (ranks, first): (usize, usize),
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let [input, output] = of.packed();
            let (len, width) = (input.source().len(), of.reduction.width());
            // From the third rank on, a partial result overwrites an input that is in place.
            let is_spoiled = of.input == of.output && self.rank >= 2;
            if is_read || is_spoiled {
                self.post_blocks(board, (1, len), |_| input.into()).await;
            }
            let (offset, len_out, mut sum) = (first * width, output.source().len(), output);
            let mut own = input.part(offset, len_out);
            if of.input == of.output && first > 0 && !is_spoiled {
                // A share may overlap the output in part, which no kernel allows. The post cannot
                // stand in for it: on a board of two, its room passes to the reader.
                output.copy_from(own.source());
                own = output;
            }
            for rank in 0..ranks {
                let operand = if rank != self.rank {
                    let post = self.read_like_ours(board, rank, len).await;
                    post.and_then(|it| it.bytes(offset, len_out))
                } else if is_spoiled {
                    board.find(rank).and_then(|it| it.bytes(offset, len_out))
                } else {
                    Some(own)
                };
                let Some(operand) = operand else { return };
                if rank > 0 {
                    of.reduction.combine_packed([sum, operand, output]);
                } else if ranks == 1 {
                    output.copy_from(operand.source());
                }
                sum = if rank > 0 { output } else { operand };
            }
        }
    }

    /// The same for a user's operation, and for datatypes with holes.
    pub(in crate::collective) async fn reduce_linear_unpacking(
        &self,
        board: &Board,
        of: Operands<'_>,
        is_read: bool,
        (ranks, first): (usize, usize),
    ) {
        if is_read {
            self.post_blocks(board, (1, of.len()), |_| of.input.data())
                .await;
        }
        let own = of.input.part(first..first + of.output.count()).data();
        let spares = [(); 2].map(|()| of.output.spare(self.mpi));
        let sum = |rank: usize| spares[rank % 2].items();
        for rank in 0..ranks {
            let mut operand = Some(own);
            if rank != self.rank {
                let post = self.read_like_ours(board, rank, of.len()).await;
                let posted = post.and_then(|it| it.bytes(first * of.reduction.width(), own.len()));
                operand = posted.map(Data::from);
            }
            let Some(operand) = operand else { return };
            sum(rank).data().copy_from(operand);
            if rank > 0 {
                (of.reduction).combine([&sum(rank - 1), &sum(rank), &sum(rank)]);
            }
        }
        if let Some(last) = ranks.checked_sub(1) {
            of.output.data().copy_from(sum(last).data());
        }
    }

    /// Waits for `rank`'s post, and fails unless its array has `len` bytes too.
    #[inline(always)]
    fn read_like_ours<'a>(
        &self,
        board: &'a Board,
        rank: usize,
        len: usize,
    ) -> impl Future<Output = Option<Post<'a>>> {
        #[inline(always)]
        async move {
            let post = self.read(board, rank).await?;
            if post.len() == len {
                return Some(post);
            }
            self.disagree(rank, post.len(), len);
            None
        }
    }

    #[cold]
    fn disagree(&self, rank: usize, theirs: usize, ours: usize) {
        let (peer, way) = (
            self.peer(rank),
            if theirs > ours { "longer" } else { "shorter" },
        );
        self.fail(error!(
            Truncate,
            "rank {peer} gave a collective another count than this rank did: its {theirs} bytes \
             are {way} than the buffer's {ours}"
        ));
    }

    /// Whether every rank's post is for `len` bytes. All that get this far give the same answer.
    async fn all_agree(&self, board: &Board, len: usize) -> bool {
        for rank in self.others() {
            self.read_like_ours(board, rank, len).await;
        }
        self.failure().is_none()
    }

    /// Runs an algorithm that uses messages, if every rank will.
    pub(in crate::collective) async fn if_all_agree(
        &self,
        board: &Board,
        of: Operands<'_>,
        algorithm: impl Future<Output = ()>,
    ) {
        self.publish(board, self.draft(board, None).await, Kind::Sent, of.len());
        if self.all_agree(board, of.len()).await {
            algorithm.await;
        }
    }

    /// The longest message to `rank` whose send ends without a receive.
    fn send_limit(&self, rank: usize) -> usize {
        let mut endpoint = self.mpi.endpoint();
        (endpoint.port().route(self.peer(rank))).map_or(0, |it| it.send_limit())
    }

    /// A scan with messages, in which low ranks can run ahead. The posts only show the lengths.
    pub(in crate::collective) async fn scan_chain_shared(
        &self,
        board: &Board,
        of: Operands<'_>,
        inclusive: bool,
    ) {
        self.publish(board, self.draft(board, None).await, Kind::Sent, of.len());
        let next = Some(self.rank + 1).filter(|&next| next < self.size);
        // A long send would never end if the next rank had another count, and did not receive it.
        if let Some(next) = next.filter(|&next| of.len() > self.send_limit(next)) {
            self.read_like_ours(board, next, of.len()).await;
        }
        if let Some(below) = self.rank.checked_sub(1)
            && self.read_like_ours(board, below, of.len()).await.is_none()
        {
            next.inspect(|&next| self.send(next, Data::of(&mut [])));
            return self.finish().await;
        }
        self.scan_linear(of, inclusive).await;
    }

    /// Rabenseifner's reduce-scatter and gather. The operation has a kernel for packed bytes.
    pub(in crate::collective) async fn reduce_rabenseifner_shared(
        &self,
        board: &Board,
        of: Operands<'_>,
        takers: Takers<'_>,
    ) {
        // A share of the result would overwrite another rank's share of the input.
        let overlaps = matches!(takers, Takers::Shares(_)) && of.input == of.output;
        let spare = overlaps.then(|| of.output.spare(self.mpi));
        let sum = spare.as_ref().map_or(of.output, |it| it.items());
        let [input, output] = Operands { output: sum, ..of }.packed();
        let (team, reduction) = (self, of.reduction);
        let shares = Shares {
            team,
            board,
            reduction,
            input,
            output,
            takers,
        };
        shares.run().await;
        of.output.data().copy_from(sum.data());
    }
}

impl Shares<'_> {
    fn len(&self) -> usize {
        self.input.source().len()
    }

    /// Whether `rank` gets every share.
    fn takes_all(&self, rank: usize) -> bool {
        match self.takers {
            Takers::All => true,
            Takers::Root(root) => rank == root,
            Takers::Shares(_) => false,
        }
    }

    /// The bytes that `rank` combines.
    fn share(&self, rank: usize, is_staged: bool) -> Range<usize> {
        let (len, size) = (self.len(), self.team.size);
        let edge = |rank: usize| match self.takers {
            Takers::Shares(edges) => edges[rank] * self.reduction.width(),
            // Of two ranks, the root would copy more than it were spared.
            Takers::Root(root) if is_staged && size == 2 => usize::from(rank > root) * len,
            _ => len.min(len.div_ceil(size).next_multiple_of(UNIT) * rank),
        };
        edge(rank)..edge(rank + 1)
    }

    /// Where `bytes` of this rank's own share go in its output, if it gets them.
    fn own_output(&self, bytes: &Range<usize>) -> Option<Sink<'_>> {
        let start = match self.takers {
            Takers::Shares(edges) => edges[self.team.rank] * self.reduction.width(),
            _ if self.takes_all(self.team.rank) => 0,
            _ => return None,
        };
        Some(self.output.part(bytes.start - start, bytes.len()))
    }

    fn piece_bytes(&self) -> usize {
        let (size, most) = (self.team.size, STAGING_BYTES / DEPTH);
        (self.len().div_ceil(size).next_multiple_of(UNIT)).min(most / size / UNIT * UNIT)
    }

    async fn run(&self) {
        let Self { team, board, .. } = *self;
        let share = |bytes: Sink| team.share_buffer(bytes.source(), 0..team.size);
        let tokens = share(self.input).and_then(|input| match self.takes_all(team.rank) {
            true => Some([input, share(self.output)?]),
            false => Some([input; 2]),
        });
        let pieces = self.len().div_ceil(self.piece_bytes()).min(DEPTH);
        let post = team
            .draft(
                board,
                Some(board.take_room(pieces * team.size * self.piece_bytes())),
            )
            .await;
        for (index, token) in tokens.into_iter().flatten().enumerate() {
            post.set_token(index, token);
        }
        let kind = tokens.map_or(Kind::Streamed, |_| Kind::Mapped);
        team.publish(board, post, kind, self.len());
        if kind == Kind::Mapped {
            if !team.all_agree(board, self.len()).await {
                return;
            }
            let is_mapped = |rank| board.find(rank).is_some_and(|it| it.kind() == Kind::Mapped);
            if team.others().all(is_mapped) && self.run_in_place().await {
                return;
            }
        }
        self.run_staged().await;
    }

    /// Reads every rank's input, and writes every taker's output, where they lie. Returns `false`
    /// if a rank could not map them.
    async fn run_in_place(&self) -> bool {
        let Self { team, board, .. } = *self;
        let map = |rank: usize, index| team.map(rank, board.post(rank).token(index), self.len());
        let mut inputs: [Option<SharedBytes>; MAX_RANKS] = Default::default();
        let mut outputs = Vec::new();
        board.set_unmapped(team.others().filter(|&rank| {
            inputs[rank] = map(rank, 0);
            let lacks_output =
                self.takes_all(rank) && map(rank, 1).map(|it| outputs.push(it)).is_none();
            inputs[rank].is_none() || lacks_output
        }));
        team.set_steps(board, 1);
        if !team.await_all(board, 1).await {
            return true;
        }
        if (0..team.size).any(|rank| board.has_not_mapped(rank, 0..team.size)) {
            return false;
        }
        let share = self.share(team.rank, false);
        let partial = board.post(team.rank).staged(0, TILE_BYTES);
        for start in share.clone().step_by(TILE_BYTES) {
            let len = TILE_BYTES.min(share.end - start);
            let input = |rank: usize| inputs[rank].as_ref().map_or(self.input, SharedBytes::sink);
            let operands = (0..team.size).map(|rank| input(rank).part(start, len));
            let theirs = outputs.iter().map(|it| it.sink().part(start, len));
            let mut results = self
                .own_output(&(start..start + len))
                .into_iter()
                .chain(theirs);
            let result = results.next().expect("somebody gets it");
            self.reduction.fold(operands, partial.part(0, len), result);
            results.for_each(|other| other.copy_from(result.source()));
        }
        team.set_steps(board, 2);
        team.await_all(board, 2).await;
        true
    }

    /// In each step a rank stages a piece of every other rank's share, combines the last step's
    /// pieces of its own, and copies out the results of the step before that.
    async fn run_staged(&self) {
        let Self { team, board, .. } = *self;
        let (size, own, piece_bytes) = (team.size, team.rank, self.piece_bytes());
        let shares: [_; MAX_RANKS] =
            std::array::from_fn(|rank| self.share(rank.min(size - 1), true));
        let piece = |owner: usize, index: usize| {
            let edge = |index: usize| {
                shares[owner]
                    .end
                    .min(shares[owner].start + index * piece_bytes)
            };
            edge(index)..edge(index + 1)
        };
        let staged = |writer: usize, owner: usize, index: usize| {
            let offset = (index % DEPTH * size + owner) * piece_bytes;
            board.post(writer).staged(offset, piece(owner, index).len())
        };
        // It replaces an operand, whose lines the owner has just fetched.
        let result = |owner: usize, index| staged((owner + 1) % size, owner, index);
        let pieces = shares
            .iter()
            .map(|it| it.len().div_ceil(piece_bytes))
            .max()
            .unwrap_or(0);
        let (takes_all, is_taken) = (
            self.takes_all(own),
            team.others().any(|it| self.takes_all(it)),
        );
        let further_steps = match takes_all {
            true => 2,
            false => usize::from(!shares[own].is_empty()),
        };
        // Only the second step waits until the others have read what this rank could not map.
        let steps = (pieces + further_steps).max(2);

        // The first step was for mapping.
        for step in 0..steps {
            for owner in team.others().filter(|&it| !piece(it, step).is_empty()) {
                let bytes = piece(owner, step);
                staged(own, owner, step)
                    .copy_from(self.input.part(bytes.start, bytes.len()).source());
            }
            if step == 0 {
                team.set_steps(board, 2);
                if !team.all_agree(board, self.len()).await {
                    return;
                }
                continue;
            }
            if !team.await_all(board, step + 1).await {
                return;
            }
            let (index, bytes) = (step - 1, piece(own, step - 1));
            if !bytes.is_empty() {
                let operands = (0..size).map(|rank| match rank == own {
                    true => self.input.part(bytes.start, bytes.len()),
                    false => staged(rank, own, index),
                });
                let output = self.own_output(&bytes);
                let sum = output
                    .filter(|_| !is_taken)
                    .unwrap_or_else(|| result(own, index));
                self.reduction.fold(operands, staged(own, own, index), sum);
                output
                    .filter(|_| is_taken)
                    .inspect(|it| it.copy_from(sum.source()));
            }
            for owner in team
                .others()
                .filter(|&it| takes_all && step >= 2 && !piece(it, step - 2).is_empty())
            {
                let bytes = piece(owner, step - 2);
                (self.output.part(bytes.start, bytes.len()))
                    .copy_from(result(owner, step - 2).source());
            }
            team.set_steps(board, step + 2);
        }
    }
}
