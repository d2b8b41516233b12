//! Moving data on a board: some ranks write, and some read what each has written.
//!
//! A writer chooses by itself how its bytes travel, and its post says how. So ranks need not agree
//! on lengths, datatypes or kinds of memory.

use super::room_to_read;
use crate::board::{Board, Kind, Post, STAGING_BYTES};
use crate::collective::{AnyBlock, Block, Team, boxed};
use crate::datatype::Data;
use dev_mpi::Payload;
use kernel_sim::cpu;
use kernel_sim::memory::{GRAIN, Sink};
use std::ops::Range;

/// A rank's own block is copied at once up to this length, and a longer one while it waits.
const MAX_PROMPT_COPY_BYTES: usize = 64 << 10;
/// How many steps a writer may be ahead of its readers.
const DEPTH: usize = 8;
const STEP_BYTES: usize = STAGING_BYTES / DEPTH;
/// The lines of its buffer that a reader takes while it waits.
const MAX_CLAIMED_BYTES: usize = 1 << 10;

/// What a writer gives.
#[derive(Clone, Copy)]
pub enum Outgoing<F> {
    /// One block for all its readers. The function ignores the rank.
    Same(F),
    /// A block for each rank.
    Each(F),
}

impl<'a, F: Fn(usize) -> Data<'a>> Outgoing<F> {
    #[inline(always)]
    fn to(&self, rank: usize) -> Data<'a> {
        let (Self::Same(block) | Self::Each(block)) = self;
        block(rank)
    }

    /// How many blocks leave a writer among `size` ranks.
    #[inline(always)]
    fn count(&self, size: usize) -> usize {
        match self {
            Self::Same(_) => 1,
            Self::Each(_) => size - 1,
        }
    }

    /// Which of the blocks that leave `writer` is for this rank. They start with its next rank up.
    #[inline(always)]
    fn index(&self, team: &Team, writer: usize) -> usize {
        match self {
            Self::Same(_) => 0,
            Self::Each(_) => team.below(writer) - 1,
        }
    }
}

/// Blocks that pass through a staging ring, a piece of each in a step.
#[derive(Clone, Copy)]
struct Stream<'a> {
    post: Post<'a>,
    blocks: usize,
    len: usize,
    piece: usize,
}

impl<'a> Stream<'a> {
    fn new(post: Post<'a>, blocks: usize, len: usize) -> Self {
        let piece = STEP_BYTES / blocks / GRAIN * GRAIN;
        Self {
            post,
            blocks,
            len,
            piece,
        }
    }

    fn steps(self) -> usize {
        self.len.div_ceil(self.piece)
    }

    fn room(self) -> usize {
        self.steps().min(DEPTH) * self.blocks * self.piece
    }

    /// The bytes of a block that move in `step`.
    fn range(self, step: usize) -> Range<usize> {
        step * self.piece..self.len.min((step + 1) * self.piece)
    }

    fn staged(self, step: usize, block: usize) -> Sink<'a> {
        let offset = (step % DEPTH * self.blocks + block) * self.piece;
        self.post.staged(offset, self.range(step).len())
    }
}

/// Only a closure that is an argument can have an attribute.
#[inline(always)]
fn inlined<'a>(block: impl Block<'a>) -> impl Block<'a> {
    block
}

impl Team {
    /// Every writer's block goes to every reader, itself included.
    #[inline(always)]
    pub(in crate::collective) fn exchange_shared<'a>(
        &self,
        board: &Board,
        (writers, outgoing): (Range<usize>, Outgoing<impl Block<'a>>),
        (readers, incoming): (Range<usize>, impl Block<'a>),
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let (writes, reads) = (writers.contains(&self.rank), readers.contains(&self.rank));
            let mut must_post = false;
            if writes && readers != (self.rank..self.rank + 1) {
                let block = inlined(
                    #[inline(always)]
                    |index| outgoing.to(self.above(index + 1)),
                );
                let (count, len) = (outgoing.count(self.size), block(0).len());
                must_post = !Self::posts_whole(count, block(0))
                    || (count > 1 && (1..count).any(|it| block(it).len() != len));
                if !must_post {
                    self.post_blocks(board, (count, len), block).await;
                }
            }
            let mut is_long = must_post;
            if writes && reads && !is_long {
                let own = outgoing.to(self.rank);
                is_long = own.len() > MAX_PROMPT_COPY_BYTES;
                if !is_long {
                    self.copy(incoming(self.rank), own);
                }
            }
            let mut writer = writers.start;
            if reads
                && !writes
                && let Some(into) = incoming(writer).sink()
            {
                let lines = (GRAIN..into.source().len().min(MAX_CLAIMED_BYTES)).step_by(GRAIN);
                lines.for_each(|at| cpu::prefetch_for_write(into.as_ptr().wrapping_add(at)));
            }
            while reads && !is_long && writer < writers.end {
                if writer != self.rank
                    && let Some(post) = self.read(board, writer).await
                {
                    let (index, len) = (outgoing.index(self, writer), post.len());
                    match post.bytes(index * len, len) {
                        Some(bytes) => self.take(writer, incoming(writer), bytes.into()),
                        None => is_long = true,
                    }
                }
                writer += 1;
            }
            if is_long {
                boxed(async move {
                    let block: AnyBlock = &|rank| outgoing.to(rank);
                    let outgoing = match outgoing {
                        Outgoing::Same(_) => Outgoing::Same(block),
                        Outgoing::Each(_) => Outgoing::Each(block),
                    };
                    let (writers, readers) =
                        ((writers, outgoing), (readers, &incoming as AnyBlock));
                    self.exchange_long(board, writers, readers, must_post).await;
                })
                .await;
            }
        }
    }

    #[inline(always)]
    pub(in crate::collective) fn allgather_shared<'a>(
        &self,
        board: &Board,
        mine: Data<'a>,
        all: impl Block<'a>,
    ) -> impl Future<Output = ()> {
        let outgoing = Outgoing::Same(move |_| mine);
        self.exchange_shared(board, (0..self.size, outgoing), (0..self.size, all))
    }

    /// Copies a block that `writer` has posted.
    #[inline(always)]
    fn take(&self, writer: usize, into: Data, block: Data) {
        self.check_room(writer, into.len(), block.len());
        into.copy_from(block);
    }

    /// The same verdict as a message would get.
    #[inline(always)]
    fn check_room(&self, writer: usize, room: usize, len: usize) {
        if len > room {
            let status = dev_mpi::Status::Truncated;
            self.fail(self.mpi.failure(status, self.peer(writer), room as u64));
        } else if len == 0 && room > 0 {
            self.miss(writer);
        }
    }

    /// The first step reads mapped memory, and each later one moves a piece of every stream.
    async fn exchange_long<'a>(
        &self,
        board: &Board,
        (writers, outgoing): (Range<usize>, Outgoing<AnyBlock<'_, 'a>>),
        (readers, incoming): (Range<usize>, AnyBlock<'_, 'a>),
        must_post: bool,
    ) {
        let other_readers = || readers.clone().filter(|&rank| rank != self.rank);
        let reads = readers.contains(&self.rank);
        // Pack once what many will read.
        let is_shared = must_post && outgoing.count(self.size) < other_readers().count();
        let same = is_shared.then(|| outgoing.to(self.rank));
        let mut packed = same
            .filter(|it| it.sink().is_none())
            .map(|it| it.set_aside(self.mpi));
        let packed = packed.as_mut().map(|it| Data::of(it.bytes()));
        let to = |rank| packed.unwrap_or_else(|| outgoing.to(rank));
        let count = outgoing.count(self.size);
        let (mut kind, mut ours) = (Kind::Failed, None);
        if must_post {
            (kind, ours) = self
                .post_long(board, (count, writers.len()), readers.clone(), &to)
                .await;
        }

        let (mut streams, mut unmapped) = (Vec::new(), Vec::new());
        let mut own = (reads && writers.contains(&self.rank))
            .then(|| (incoming(self.rank), outgoing.to(self.rank)));
        // A stream's own copy goes piece by piece too, while its source is in the cache.
        let own_pieces = own.take_if(|(to, from)| {
            ours.is_some_and(|it| {
                [to, from]
                    .iter()
                    .all(|d| d.sink().is_some() && d.len() == it.len)
            })
        });
        let stage = |step: usize| {
            let Some(stream) = ours.filter(|it| step < it.steps()) else {
                return;
            };
            for index in 0..count {
                let piece = to(self.above(index + 1)).part(stream.range(step));
                Data::from(stream.staged(step, index)).copy_from(piece);
            }
        };
        stage(0);
        let sources = (1..self.size).map(|distance| self.below(distance));
        let sources = sources.filter(|it| reads && writers.contains(it));
        // The own copy fills the wait for the writers. Those who are waiting come before it.
        if let Some((to, from)) = own.take_if(|_| kind == Kind::Sent) {
            self.copy(to, from);
        }
        while let Some((to, from)) = own.filter(|_| ours.is_none())
            && sources.clone().any(|it| board.find(it).is_none())
        {
            own = self.copy_piece(to, from);
        }
        for writer in sources {
            let Some(post) = self.read(board, writer).await else {
                continue;
            };
            let (into, len, index) = (incoming(writer), post.len(), outgoing.index(self, writer));
            if let Some(bytes) = post.bytes(index * len, len) {
                self.take(writer, into, bytes.into());
            } else if post.kind() == Kind::Streamed {
                self.check_room(writer, into.len(), len);
                streams.push((
                    writer,
                    Stream::new(post, count, len),
                    self.payload(into),
                    into.len(),
                ));
            } else if post.kind() == Kind::Sent {
                self.post_receive(writer, into);
            } else if let Some(bytes) = self.map(writer, post.token(0), len) {
                self.take(writer, into, bytes.sink().into());
            } else {
                unmapped.push(writer);
                self.post_receive(writer, into);
            }
        }
        board.set_unmapped(unmapped.into_iter());
        self.set_steps(board, 1);

        // A rank that has done `n` steps has staged `n` pieces, and read `n - 2`.
        let all = ours.into_iter().chain(streams.iter().map(|it| it.1));
        for step in 0..all.map(Stream::steps).max().unwrap_or(0) {
            if ours.is_some_and(|it| (DEPTH..it.steps()).contains(&(step + 1))) {
                for reader in other_readers() {
                    self.await_steps(board, reader, step + 4 - DEPTH).await;
                }
            }
            // One piece ahead, so that the readers need not wait for it.
            stage(step + 1);
            self.set_steps(board, step + 2);
            if let Some(((to, from), stream)) = own_pieces.zip(ours.filter(|it| step < it.steps()))
            {
                to.part(stream.range(step))
                    .copy_from(from.part(stream.range(step)));
            }
            for (writer, stream, sink, room) in &mut streams {
                let index = outgoing.index(self, *writer);
                self.read_piece(board, (*writer, *stream), (step, index), (sink, *room))
                    .await;
            }
        }

        // A writer whose block comes as a message needs this rank's answers to go on.
        while let Some((to, from)) = own.filter(|_| !self.is_idle()) {
            self.mpi.endpoint().progress();
            self.collect();
            own = self.copy_piece(to, from);
        }
        own.inspect(|&(to, from)| self.copy(to, from));
        for reader in other_readers().filter(|_| kind == Kind::Mapped) {
            self.await_steps(board, reader, 1).await;
            if board.has_not_mapped(reader, self.rank..self.rank + 1) {
                self.send(reader, to(reader));
            }
        }
        self.finish().await;
    }

    /// Copies the first piece of this rank's own block, and gives the rest.
    fn copy_piece<'a>(&self, to: Data<'a>, from: Data<'a>) -> Option<(Data<'a>, Data<'a>)> {
        if to.sink().and(from.sink()).is_none() || to.len().min(from.len()) <= STEP_BYTES {
            self.copy(to, from);
            return None;
        }
        to.copy_from(from.part(0..STEP_BYTES));
        let rest = |data: Data<'a>| data.part(STEP_BYTES..data.len());
        Some((rest(to), rest(from)))
    }

    /// Chooses how this rank's `count` blocks travel, and posts that.
    async fn post_long<'a, 'b>(
        &self,
        board: &'a Board,
        (count, writers): (usize, usize),
        readers: Range<usize>,
        to: AnyBlock<'_, 'b>,
    ) -> (Kind, Option<Stream<'a>>) {
        let others = readers.clone().filter(|&rank| rank != self.rank);
        let (first, len) = (to(self.above(1)), to(self.above(1)).len());
        let is_plain = |rank| to(rank).len() == len && to(rank).sink().is_some();
        let token = (first.sink()).and_then(|it| self.share_buffer(it.source(), readers));
        let counts = [count, writers, others.clone().count()];
        let blocks = (token.is_some(), others.clone().all(is_plain));
        let kind = match self.failure() {
            Some(_) => Kind::Failed,
            None => self.way_of_long_blocks(board, counts, blocks),
        };
        let stream = Stream::new(board.post(self.rank), count, len);
        let stream = (kind == Kind::Streamed).then_some(stream);
        let post = self
            .draft(board, stream.map(|it| room_to_read(board, it.room())))
            .await;
        post.set_token(0, token.unwrap_or_default());
        self.publish(board, post, kind, len);
        for rank in others.filter(|_| kind == Kind::Sent) {
            self.send(rank, to(rank));
        }
        (kind, stream)
    }

    /// Copies as much of a piece as has `room`.
    async fn read_piece(
        &self,
        board: &Board,
        (writer, stream): (usize, Stream<'_>),
        (step, index): (usize, usize),
        (sink, room): (&mut Payload, usize),
    ) {
        let start = step * stream.piece;
        // Even what does not fit is waited for: the room may be ours next.
        if start < stream.len && !self.await_steps(board, writer, step + 1).await {
            return self.miss(writer);
        }
        if start >= stream.len.min(room) {
            return;
        }
        let piece = stream.staged(step, index).source();
        let consumed =
            sink.consume_from(start as u64, piece.part(0, piece.len().min(room - start)));
        consumed.expect("a datatype takes all the bytes that it has room for");
    }
}
