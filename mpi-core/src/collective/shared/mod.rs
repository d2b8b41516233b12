//! Collectives among a few ranks of one node, through a [`Board`] of shared memory.
//!
//! This file makes the board, and has the ways to wait on it. A wait ends when the other rank has
//! done its part, is lost, or has left the collective without doing it.

mod exchange;
mod reduction;

pub use exchange::Outgoing;
pub use reduction::Takers;

use super::Team;
use crate::board::{Board, INLINE_BYTES, Kind, Post, Room};
use crate::datatype::Data;
use kernel_sim::memory::{MIN_DEVICE_BYTES, SharedBytes, Source};
use kernel_sim::transport::{AtomicOp, Token};
use kernel_sim::wait::Sleeper;
use std::cell::Cell;
use std::future::poll_fn;
use std::hint::spin_loop;
use std::ops::Range;
use std::rc::Rc;
use std::task::Poll;
use zerocopy::IntoBytes;

/// A rank's communicators beyond this many go on with messages, which bounds its shared memory.
const MAX_BOARDS: usize = 64;
/// Looks at the board before a wait starts to make progress: a few microseconds.
const SPINS: u32 = 256;
/// The pauses for which a reader that has caught up with a series of posts lets their writer run.
const HEAD_START: u32 = 100;

impl Team {
    /// The first rank makes a board, and the others map it. Either all get it, or none.
    pub(super) async fn make_board(&self, number: u64) -> Option<Board> {
        let (len, census) = (Board::bytes_for(self.size), self.mpi.boards.clone());
        // The library holds one count, and `census` another.
        let is_able = Rc::strong_count(&census) - 2 < MAX_BOARDS
            && AtomicOp::IS_LOCK_FREE
            && kernel_sim::cpu::register_for_barriers();
        // A rank learns of a death, and is woken, through a connection.
        for rank in self.others() {
            self.mpi.endpoint().port().route(self.peer(rank));
        }
        let mut bytes = (is_able && self.rank == 0)
            .then(|| SharedBytes::new(len).ok())
            .flatten();
        // The others may still be reading when this rank is done with it.
        bytes.as_ref().map(SharedBytes::export);
        let token = bytes
            .as_ref()
            .and_then(|it| self.share_memory(it.source(), 1..self.size));
        let token = self.share(token.unwrap_or_default()).await[0];
        if is_able && self.rank != 0 && token != Token::default() {
            bytes = self.map(0, token, len);
        }
        let mapped = self.share(u8::from(bytes.is_some())).await;
        if self.rank == 0 && self.failure().is_none() && !mapped.contains(&0) {
            bytes.as_ref().map(Board::open);
        }
        // Straight from the first rank: once this has ended in any way, that rank has decided.
        let mut decided = 1_u8;
        let decided = Data::of(decided.as_mut_bytes());
        let blocks = (self.rank == 0).then_some(|_| decided);
        self.scatter_linear(blocks, Some(decided), 0).await;
        Board::join(bytes?, self.rank, number, census)
    }

    /// Lets `readers` map `bytes`, if they are device memory.
    fn share_memory(&self, bytes: Source, readers: Range<usize>) -> Option<Token> {
        let (mut endpoint, mut token) = (self.mpi.endpoint(), None);
        for rank in readers.filter(|&rank| rank != self.rank) {
            let peer = self.peer(rank);
            token = Some(endpoint.port().one_sided(peer)?.share(peer, bytes)?);
        }
        token
    }

    /// As `share_memory`, for a buffer that is long enough to gain from it.
    fn share_buffer(&self, bytes: Source, readers: Range<usize>) -> Option<Token> {
        (bytes.len() >= MIN_DEVICE_BYTES).then(|| self.share_memory(bytes, readers))?
    }

    #[allow(unsafe_code)]
    fn map(&self, rank: usize, token: Token, len: usize) -> Option<SharedBytes> {
        let (mut endpoint, peer) = (self.mpi.endpoint(), self.peer(rank));
        // SAFETY: the peer has shared them for this collective, and waits until we are done.
        unsafe { endpoint.port().one_sided(peer)?.map(peer, token, len) }
    }

    #[inline(always)]
    pub(super) fn enter_board(&self, board: &Board) {
        if board.enter(self.number) {
            self.keep_up(board);
        }
    }

    /// A rank that never has to wait makes progress now and then all the same.
    #[inline(never)]
    fn keep_up(&self, board: &Board) {
        self.wake_sleepers(board);
        // Whoever steps a task steps the others too.
        match self.is_task {
            true => self.mpi.endpoint().progress(),
            false => self.mpi.progress(),
        };
    }

    #[inline(always)]
    pub(super) fn leave_board(&self, board: &Board) {
        board.leave();
        self.wake_sleepers(board);
    }

    #[inline(always)]
    fn wake_sleepers(&self, board: &Board) {
        if board.has_sleepers() {
            wake(self.mpi, &self.comm, board);
        }
    }

    /// Waits until `is_ready`, which is up to `rank`. Gives `false` if that will never be.
    #[inline(always)]
    fn expect(
        &self,
        board: &Board,
        rank: usize,
        is_ready: impl Fn() -> bool + Copy,
    ) -> impl Future<Output = bool> {
        poll_fn(
            #[inline(always)]
            move |_| match is_ready() {
                true => Poll::Ready(true),
                false => self.wait_for(board, rank, is_ready),
            },
        )
    }

    pub(super) fn is_oversubscribed(&self) -> bool {
        self.mpi.endpoint().port().waiter().is_oversubscribed()
    }

    #[inline(never)]
    fn wait_for(&self, board: &Board, rank: usize, is_ready: impl Fn() -> bool) -> Poll<bool> {
        if !self.is_task && !self.is_oversubscribed() {
            // Close behind a writer, a reader takes each line away just before it is written.
            if board.follows(rank) {
                (0..HEAD_START).for_each(|_| spin_loop());
            }
            for _ in 0..SPINS {
                if is_ready() {
                    return Poll::Ready(true);
                }
                board.watch(rank);
                spin_loop();
            }
        }
        // What was true once counts: see `Board::has_done`.
        let was_ready = Cell::new(false);
        let is_ready = || {
            was_ready.update(|was| was || is_ready());
            was_ready.get()
        };
        match self.wait(|| is_ready() || self.is_hopeless(board, rank) || is_ready()) {
            true => Poll::Ready(is_ready()),
            false => Poll::Pending,
        }
    }

    /// Whether `rank` will do nothing more in this collective. If this rank may be about to sleep,
    /// it first asks to be woken, so the caller must look again.
    fn is_hopeless(&self, board: &Board, rank: usize) -> bool {
        if self.mpi.may_sleep.get() {
            board.ask_to_be_woken(rank);
        }
        board.finished(rank) > board.number() || self.why_lost(rank).is_some()
    }

    fn why_lost(&self, rank: usize) -> Option<crate::error::Error> {
        let (peer, status) = (self.peer(rank), dev_mpi::Status::PeerLost);
        let is_lost = self.mpi.endpoint().why_lost(peer).is_some();
        is_lost.then(|| self.mpi.failure(status, peer, 0))
    }

    /// Fails because `rank` has not done its part.
    #[cold]
    fn miss(&self, rank: usize) {
        let peer = self.peer(rank);
        self.fail(self.why_lost(rank).unwrap_or_else(|| {
            error!(
                Other,
                "rank {peer} failed in the collective, or gave it another count"
            )
        }));
    }

    /// Waits for `rank`'s post.
    #[inline(always)]
    fn read<'a>(&self, board: &'a Board, rank: usize) -> impl Future<Output = Option<Post<'a>>> {
        #[inline(always)]
        async move {
            let mut post = board.find(rank);
            if post.is_none() {
                self.expect(board, rank, move || board.find(rank).is_some())
                    .await;
                post = board.find(rank);
            }
            if let Some(post) = post.filter(|post| post.kind() != Kind::Failed) {
                board.note_read(rank, post);
                return Some(post);
            }
            self.miss(rank);
            None
        }
    }

    /// Waits until `rank` has done so many steps, and says whether it has.
    async fn await_steps(&self, board: &Board, rank: usize, steps: usize) -> bool {
        self.expect(board, rank, || board.has_done(rank, steps))
            .await
    }

    /// The same for all the other ranks. It fails without one.
    async fn await_all(&self, board: &Board, steps: usize) -> bool {
        let mut are_alive = true;
        for rank in self.others() {
            if !self.await_steps(board, rank, steps).await {
                self.miss(rank);
                are_alive = false;
            }
        }
        are_alive
    }

    #[inline(always)]
    fn set_steps(&self, board: &Board, steps: usize) {
        board.set_steps(steps);
        self.mpi.has_stepped.set(true);
        self.wake_sleepers(board);
    }

    /// This rank's post, once nobody reads what it had before, with its `room` free too.
    #[inline(always)]
    fn draft<'a>(&self, board: &'a Board, room: Option<Room>) -> impl Future<Output = Post<'a>> {
        #[inline(always)]
        async move {
            let post = board.post(self.rank);
            let free_after = room.as_ref().map_or(0, |it| it.free_after);
            if board.number() >= board.free_below.get() || free_after > board.all_finished.get() {
                poll_fn(|_| self.wait_for_readers(board, free_after)).await;
            }
            room.inspect(|room| post.set_room(room));
            post
        }
    }

    /// Waits until this collective's post is free, and every rank has finished so many. A rank that
    /// is lost reads nothing.
    #[inline(never)]
    fn wait_for_readers(&self, board: &Board, finished: u64) -> Poll<()> {
        let (mut free_below, mut all_finished) = (u64::MAX, board.number());
        let needs_post = board.number() >= board.free_below.get();
        for rank in self.others() {
            let is_ready = || {
                (!needs_post || board.allows_posts_below(rank) > board.number())
                    && (finished == 0 || board.finished(rank) >= finished)
            };
            if is_ready() || std::task::ready!(self.wait_for(board, rank, is_ready)) {
                free_below = free_below.min(board.allows_posts_below(rank));
            }
            all_finished = all_finished.min(if finished == 0 {
                0
            } else {
                board.finished(rank)
            });
        }
        board.free_below.update(|known| known.max(free_below));
        board.all_finished.update(|known| known.max(all_finished));
        Poll::Ready(())
    }

    #[inline(always)]
    fn publish(&self, board: &Board, post: Post, kind: Kind, len: usize) {
        post.publish(
            if self.failure().is_some() {
                Kind::Failed
            } else {
                kind
            },
            len,
        );
        self.wake_sleepers(board);
    }

    /// Posts `count` blocks of `len` bytes, side by side.
    #[inline(always)]
    fn post_blocks<'a>(
        &self,
        board: &Board,
        (count, len): (usize, usize),
        block: impl Fn(usize) -> Data<'a>,
    ) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let (total, is_inline) = (count * len, count * len <= INLINE_BYTES);
            let short = match self.failure() {
                None => board.take_short_post(total),
                Some(_) => None,
            };
            let post = match short {
                Some(post) => post,
                None => {
                    board.claim_ahead(if is_inline { total } else { 0 });
                    self.draft(board, (!is_inline).then(|| room_to_read(board, total)))
                        .await
                }
            };
            let (kind, all) = match is_inline {
                true => (Kind::Inline, post.inline(0, total)),
                false => (Kind::Staged, post.staged(0, total)),
            };
            for index in 0..count {
                Data::from(all.part(index * len, len)).copy_from(block(index));
            }
            self.publish(board, post, kind, len);
        }
    }
}

/// Room for `len` bytes that the other ranks only read.
#[inline]
fn room_to_read(board: &Board, len: usize) -> Room {
    (board.hand_over_room()).unwrap_or_else(|| board.take_room(len))
}

#[cold]
fn wake(mpi: crate::engine::Mpi, comm: &crate::comm::Comm, board: &Board) {
    for rank in board.take_sleepers() {
        mpi.endpoint().wake(comm.group.ranks[rank]);
    }
}
