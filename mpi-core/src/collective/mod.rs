//! Collectives. `table` chooses an algorithm by where the ranks are and how long the data is.
//!
//! Each algorithm is one `async` function, which the compiler turns into a state machine. A
//! non-blocking call makes a task of it. A blocking call steps it once, on its own stack, and waits
//! wherever a task would pause. The compiler then leaves the state machine out, if the future is
//! inlined; only an `async` block can ask for that.
//!
//! An algorithm always runs to its end, so no rank is left waiting and no buffer is left in use.
//! A rank that has met an error sends empty messages from then on, which fails their receivers too.
//!
//! Some collectives choose their algorithm by length, so ranks that disagree on a count can run
//! different ones, and would wait for each other for ever. Each [`Variant`] therefore has a context
//! of its own, and a waiting rank that finds a message in another's ends the job.

#![expect(clippy::manual_async_fn, reason = "see above")]

mod blocks;
mod bruck;
mod inter;
mod movement;
mod placement;
mod reduction;
mod shared;
mod table;
mod tree;
mod two_level;

pub use blocks::Blocks;

use crate::comm::{Comm, PARTITIONED_CONTEXT};
use crate::datatype::{Data, Items};
use crate::engine::{self, Mpi, end_process, step, take};
use crate::error::{Class, Error, Result};
use crate::op::{Reduction, Side};
use crate::status::Status;
use dev_mpi::{ANY, Envelope, Outcome, Payload, Request};
use std::cell::{Cell, OnceCell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

/// The tags of the library's own collectives have this bit. The next three number the
/// sub-communicator, and are 0 for what a collective does [aside](Team::aside).
const OWN_TAG: u32 = 1 << 31;
const OWN_TAG_BITS: u32 = 28;

/// Gives each rank's block.
pub trait Block<'a>: Fn(usize) -> Data<'a> + Copy {}
impl<'a, F: Fn(usize) -> Data<'a> + Copy> Block<'a> for F {}
type AnyBlock<'a, 'b> = &'a dyn Fn(usize) -> Data<'b>;

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Keeps an algorithm's code and state out of its caller's.
#[inline(never)]
fn boxed<'a, T>(algorithm: impl Future<Output = T> + 'a) -> Boxed<'a, T> {
    Box::pin(algorithm)
}

/// The kind of algorithm that a collective chose by length. Every kind but `Tree` begins with a
/// message to the next rank, so among ranks that differ, one gets a message of another kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    /// Every rank sends to every rank. Also that of the collectives that make no choice.
    Direct = 1,
    /// Up and down a wide tree, through leaders, or Bruck's two hops.
    Tree,
    /// Up and down a tree of radix 4.
    NarrowTree,
    /// A reduce-scatter and an allgather.
    Rabenseifner,
}

const _: () = assert!(Variant::Rabenseifner as u32 + 1 == PARTITIONED_CONTEXT);

/// This rank's part in one collective.
pub struct Team {
    /// The engine.
    pub mpi: Mpi,
    /// The communicator.
    pub comm: Rc<Comm>,
    /// This rank in it.
    pub rank: usize,
    /// How many ranks it has.
    pub size: usize,
    tag: u32,
    /// How many collectives of the communicator came before it. A sub-communicator skips some.
    number: u64,
    variant: Cell<Variant>,
    /// The tag and variant of the collective that this is a part of.
    outer: Option<(u32, Variant)>,
    /// Whether a board that is missing is made now. A part does as its collective does.
    makes_boards: Cell<bool>,
    has_turn: Cell<bool>,
    has_sent: Cell<bool>,
    /// Whether the program has gone on with its own work.
    is_task: bool,
    /// Most short collectives never need it.
    pending: OnceCell<Pending>,
}

/// What is in flight, and the first error.
#[derive(Default)]
struct Pending {
    sends: RefCell<Vec<Request>>,
    /// Each with whether it must bring bytes.
    receives: RefCell<Vec<(Request, bool)>>,
    failure: OnceCell<Error>,
}

impl Drop for Pending {
    /// Only a panic can leave a request in flight, and the memory that it uses is gone.
    fn drop(&mut self) {
        if !(self.sends.get_mut().is_empty() && self.receives.get_mut().is_empty()) {
            end_process(format_args!("a collective was cut short"), 1, |_| {});
        }
    }
}

impl Drop for Team {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_turn.get() {
            self.leave();
        }
    }
}

impl Team {
    /// For the next collective on `comm`.
    #[inline(always)]
    pub fn new(mpi: Mpi, comm: Rc<Comm>) -> Self {
        let started = &comm.placement.started;
        let (tag, number) = (comm.next_tag(), started.replace(started.get() + 1));
        Self::numbered(mpi, comm, tag, number)
    }

    #[inline(always)]
    fn numbered(mpi: Mpi, comm: Rc<Comm>, tag: u32, number: u64) -> Self {
        Self {
            mpi,
            rank: comm.rank,
            size: comm.size(),
            comm,
            tag,
            number,
            variant: Cell::new(Variant::Direct),
            outer: None,
            makes_boards: Cell::new(false),
            has_turn: Cell::new(false),
            has_sent: Cell::new(false),
            is_task: false,
            pending: OnceCell::new(),
        }
    }

    /// A team on `comm` that works for this one.
    fn helper(&self, comm: &Rc<Comm>, tag: u32, number: u64) -> Self {
        let mut team = Self::numbered(self.mpi, comm.clone(), OWN_TAG | tag, number);
        team.is_task = self.is_task;
        self.has_sent.set(true);
        team
    }

    /// The same ranks, for messages that prepare this collective. Its errors stay with it. Its
    /// tag is fixed, because a rank whose arguments were refused joins from a later collective.
    fn aside(&self) -> Self {
        self.helper(&self.comm, self.comm.placement.sub_comm, 0)
    }

    /// Says that the algorithm which follows was chosen by length, and is a tree.
    fn by_tree(&self) -> &Self {
        self.variant.set(Variant::Tree);
        self
    }

    /// A rank's rank in the job.
    fn peer(&self, rank: usize) -> u32 {
        self.comm.group.ranks[rank]
    }

    /// Checks a root.
    #[inline]
    pub fn root(&self, root: usize) -> Result<usize> {
        let (given, size) = (root.cast_signed(), self.size);
        let is_local =
            || self.comm.is_inter() && matches!(root, Self::THIS_RANK | Self::THIS_GROUP);
        ensure!(
            root < size || is_local(),
            Root,
            "there is no rank {given} among {size}"
        );
        Ok(root)
    }

    /// Runs an algorithm to its end.
    #[inline(always)]
    pub fn complete<T>(&self, algorithm: impl Future<Output = T>) -> Result<T> {
        let result = step(std::pin::pin!(algorithm)).expect("only a task pauses");
        if self.has_sent.get() {
            self.mpi.endpoint().flush();
        }
        self.verdict().map(|()| result)
    }

    /// Starts an algorithm as a task, and gives its request.
    pub fn spawn(self, algorithm: impl AsyncFnOnce(&Self) + 'static) -> engine::Request {
        self.spawn_reporting(async move |team| {
            algorithm(team).await;
            Ok(Status::EMPTY)
        })
    }

    /// As [`spawn`](Self::spawn), for an algorithm that has a status or an error of its own.
    pub fn spawn_reporting(
        self,
        algorithm: impl AsyncFnOnce(&Self) -> Result<Status> + 'static,
    ) -> engine::Request {
        let (mpi, comm) = (self.mpi, self.comm.clone());
        mpi.spawn_request(&comm, self.into_task(algorithm))
    }

    async fn into_task(
        mut self,
        algorithm: impl AsyncFnOnce(&Self) -> Result<Status>,
    ) -> Result<Status> {
        self.is_task = true;
        let result = algorithm(&self).await;
        self.verdict().and(result)
    }

    /// Gives a persistent request that runs an algorithm each time that it is started. Ranks may
    /// start such requests in different orders, so each needs a `duplicate` of `comm` to itself.
    pub fn persistent(
        mpi: Mpi,
        comm: &Rc<Comm>,
        duplicate: Rc<Comm>,
        algorithm: impl AsyncFn(&Self) + 'static,
    ) -> engine::Request {
        let algorithm = Rc::new(algorithm);
        mpi.repeat(comm, Rc::new(()), move || {
            let algorithm = algorithm.clone();
            Self::new(mpi, duplicate.clone()).into_task(async move |team| {
                algorithm(team).await;
                Ok(Status::EMPTY)
            })
        })
    }

    #[inline(always)]
    fn verdict(&self) -> Result {
        self.failure().cloned().map_or(Ok(()), Err)
    }

    #[inline(always)]
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.pending.get()?.failure.get()
    }

    #[cold]
    pub(crate) fn fail(&self, error: Error) {
        self.pending().failure.get_or_init(|| error);
    }

    fn pending(&self) -> &Pending {
        self.pending.get_or_init(Pending::default)
    }

    /// The rank `distance` places up, round the ring. `distance` is at most the size.
    #[inline(always)]
    fn above(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        rank.checked_sub(self.size).unwrap_or(rank)
    }

    #[inline(always)]
    fn below(&self, distance: usize) -> usize {
        self.above(self.size - distance)
    }

    /// The other ranks, from the next one up.
    #[inline(always)]
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.size).map(|distance| self.above(distance))
    }

    /// Starts a send.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn send(&self, rank: usize, mut data: Data) {
        self.has_sent.set(true);
        let mut to = self.comm.to(rank, self.tag);
        to.comm += self.variant.get() as u32;
        if self.failure().is_some() {
            data = Data::of(&mut []);
        }
        // SAFETY: see `payload`.
        if let Some(request) = unsafe { self.mpi.send(to, data) } {
            self.pending().sends.borrow_mut().push(request);
        }
    }

    #[inline(always)]
    fn source(&self, rank: usize) -> Envelope {
        let mut from = self.comm.from(Some(rank), self.tag);
        from.comm += self.variant.get() as u32;
        from
    }

    /// Starts a receive. It may spin for a moment, so a step's sends come first.
    #[inline(always)]
    pub(crate) fn receive(&self, rank: usize, data: Data) {
        if !self.is_task
            && self.is_idle()
            && let Some(outcome) = data.try_receive(&mut self.mpi.endpoint(), self.source(rank))
        {
            return self.judge(outcome, data.len() > 0);
        }
        self.post_receive(rank, data);
    }

    #[inline(always)]
    fn post_receive(&self, rank: usize, data: Data) {
        self.receive_into(rank, self.payload(data), data.len());
    }

    /// Starts a receive that combines what arrives with the first of `arrays`, into the second.
    #[allow(unsafe_code)]
    fn receive_folding(&self, rank: usize, by: &Reduction, side: Side, arrays: [&Items; 2]) {
        // SAFETY: see `payload`.
        let sink = unsafe { by.folding(side, arrays) };
        self.receive_into(rank, sink, arrays[1].data().len());
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn payload(&self, data: Data) -> Payload {
        // SAFETY: an algorithm waits for all that it starts, and a team ends the job rather than
        // leave a request in flight.
        unsafe { data.payload() }
    }

    #[inline(never)]
    fn receive_into(&self, rank: usize, sink: Payload, len: usize) {
        let request = (self.mpi.endpoint()).receive(self.source(rank), sink, len as u64);
        self.pending()
            .receives
            .borrow_mut()
            .push((request, len > 0));
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        (self.pending.get())
            .is_none_or(|it| it.sends.borrow().is_empty() && it.receives.borrow().is_empty())
    }

    /// Waits for all that has been started.
    #[inline(always)]
    pub(crate) fn finish(&self) -> impl Future<Output = ()> {
        self.until(|| self.is_idle())
    }

    /// Waits only for the receives. A send may not end until its receiver takes its next step.
    #[inline(always)]
    fn arrivals(&self) -> impl Future<Output = ()> {
        self.until(|| (self.pending.get()).is_none_or(|it| it.receives.borrow().is_empty()))
    }

    #[inline(always)]
    fn until(&self, is_over: impl Fn() -> bool) -> impl Future<Output = ()> {
        std::future::poll_fn(
            #[inline(always)]
            move |_| match is_over() || self.wait(&is_over) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            },
        )
    }

    /// Returns whether it `is_over`. A task does not wait for that.
    #[inline(never)]
    fn wait(&self, is_over: impl Fn() -> bool) -> bool {
        let is_over = || {
            self.collect();
            is_over()
        };
        if self.is_task {
            self.check_agreement();
            return is_over();
        }
        self.mpi.wait_until(is_over, || self.settle());
        true
    }

    /// Looks for a reason why this wait would never end, and says whether a request has ended.
    #[cold]
    fn settle(&self) -> bool {
        self.check_agreement();
        let (sends, receives) = (
            self.pending().sends.borrow(),
            self.pending().receives.borrow(),
        );
        let awaited = receives.last().map(|it| &it.0).or(sends.last());
        awaited.is_some_and(|request| self.mpi.settle_alone(request))
    }

    /// Ends the job if a rank runs another algorithm. An error would leave the others waiting.
    fn check_agreement(&self) {
        for (tag, ours) in [(self.tag, self.variant.get())]
            .into_iter()
            .chain(self.outer)
        {
            for variant in (1..PARTITIONED_CONTEXT).filter(|&it| it != ours as u32) {
                let (peer, comm) = (ANY, self.comm.context + variant);
                let foreign = self.mpi.endpoint().peek(Envelope { peer, tag, comm });
                if let Some((Envelope { peer, .. }, _)) = foreign {
                    let why =
                        format!("rank {peer} gave a collective another count than this rank did");
                    self.mpi.fail(Class::Truncate, &why);
                }
            }
        }
    }

    #[inline(always)]
    fn collect(&self) {
        let is_done = |request: &Request| self.mpi.endpoint().is_done(request);
        let finish = |request| take(&mut self.mpi.endpoint(), request);
        let pending = self.pending();
        let (mut sends, mut receives) = (pending.sends.borrow_mut(), pending.receives.borrow_mut());
        while let Some((request, expects_bytes)) = receives.pop_if(|last| is_done(&last.0)) {
            self.judge(finish(request), expects_bytes);
        }
        while let Some(request) = sends.pop_if(|last| is_done(last)) {
            self.judge(finish(request), false);
        }
    }

    #[inline(always)]
    fn judge(&self, outcome: Outcome, expects_bytes: bool) {
        if let Err(error) = self.mpi.verdict(outcome) {
            self.fail(error);
        } else if expects_bytes && outcome.bytes == 0 {
            let peer = outcome.envelope.peer;
            self.fail(error!(
                Other,
                "rank {peer} failed in the collective, or sent nothing"
            ));
        }
    }
}
