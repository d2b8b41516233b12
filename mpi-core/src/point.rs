//! Sends, receives and probes.
#![allow(unsafe_code)]

use crate::comm::Comm;
use crate::datatype::{Data, Elements};
use crate::engine::{Engine, Kind, Mpi, Request, Work};
use crate::error::Result;
use crate::status::{MAX_TAG, Peer, Report, Status, Tag, check_tag};
use dev_mpi::{ANY, Endpoint, Envelope, Message};
use kernel_sim::memory::CallerBytes;
use std::cell::Cell;
use std::rc::Rc;

/// A longer receive may be for an offer, whose sender should hear of it at once.
const MAX_SHORT_BYTES: usize = 16 << 10;

/// A send's mode, or a receive.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Also a ready send.
    Standard,
    /// It ends only once it is matched.
    Synchronous,
    /// It ends at once, and a copy is sent.
    Buffered,
    /// No send.
    Receive,
}

/// A send or receive, apart from its buffer and communicator.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Which it is.
    pub mode: Mode,
    /// Its destination or source.
    pub peer: Peer,
    /// Its tag.
    pub tag: Tag,
}

/// A checked transfer. It has no envelope if its peer is null.
#[derive(Clone, Copy)]
pub struct Checked(pub Mode, pub Option<Envelope>);

impl Transfer {
    #[inline(always)]
    pub(crate) fn check(self, comm: &Comm) -> Result<Checked> {
        let receives = self.mode == Mode::Receive;
        let tag = match self.tag {
            Tag::Is(tag) => check_tag(tag)?,
            Tag::Any if receives => ANY,
            Tag::Any => return Err(error!(Tag, "a send cannot have MPI_ANY_TAG")),
        };
        if let Peer::Rank(rank) = self.peer
            && rank >= comm.size()
        {
            comm.group.member(rank)?;
        }
        let envelope = match self.peer {
            Peer::Null => None,
            Peer::Rank(rank) if receives => Some(comm.from(Some(rank), tag)),
            Peer::Rank(rank) => Some(comm.to(rank, tag)),
            Peer::Any if receives => Some(comm.from(None, tag)),
            Peer::Any => return Err(error!(Rank, "a send cannot go to MPI_ANY_SOURCE")),
        };
        Ok(Checked(self.mode, envelope))
    }

    /// Does it, and waits for its end.
    #[inline(always)]
    pub fn complete(self, mpi: Mpi, comm: &Comm, data: Data, status: impl Report) -> Result {
        let checked = self.check(comm)?;
        if let Checked(Mode::Receive, Some(from)) = checked
            && let Some(outcome) = data.try_receive(&mut mpi.endpoint(), from)
        {
            status.report(|| comm.status_of(outcome.envelope, outcome.bytes));
            return Ok(());
        }
        // SAFETY: it is waited for here.
        let result = mpi.complete(unsafe { checked.start(mpi, comm, data) }?, comm, status);
        if self.mode != Mode::Receive {
            mpi.endpoint().flush();
        }
        result
    }

    /// Starts it.
    #[inline(always)]
    pub fn start(self, mpi: Mpi, comm: &Rc<Comm>, buffer: &Elements) -> Result<Request> {
        // SAFETY: the buffer lasts until its operations complete.
        let work = unsafe { self.check(comm)?.start(mpi, comm, buffer.data()) }?;
        Ok(request_for(mpi, work, comm))
    }

    /// Gives a request that does it each time that it is [started](Engine::restart).
    pub fn persistent(self, mpi: Mpi, comm: &Rc<Comm>, buffer: Elements) -> Result<Request> {
        let checked = self.check(comm)?;
        // SAFETY: the buffer lasts until its operations complete.
        let plan =
            Rc::new(move |comm: &Rc<Comm>| unsafe { checked.start(mpi, comm, buffer.data()) });
        Ok(mpi.add_request(|| Kind::Persistent(plan, false), Work::None, comm))
    }
}

/// Ends a call that has started `work`.
#[inline(always)]
fn request_for(mpi: Mpi, work: Work, comm: &Rc<Comm>) -> Request {
    mpi.endpoint().release();
    match work {
        Work::None => Request::ENDED,
        _ => mpi.add_request(|| Kind::Plain, work, comm),
    }
}

impl Checked {
    /// # Safety
    /// As for [`Data::payload`].
    #[inline(always)]
    pub unsafe fn start(self, mpi: Mpi, comm: &Comm, data: Data) -> Result<Work> {
        let len = data.len() as u64;
        // SAFETY: passed on.
        Ok(unsafe {
            match self {
                Self(Mode::Receive, None) => Work::FromNobody,
                Self(_, None) => Work::None,
                Self(Mode::Receive, Some(from)) => {
                    Work::Receive(mpi.endpoint().receive(from, data.payload(), len))
                }
                Self(Mode::Standard, Some(to)) => mpi.send(to, data).map_or(Work::None, Work::Send),
                Self(Mode::Synchronous, Some(to)) => {
                    Work::Send(mpi.endpoint().send_synchronous(to, data.payload(), len))
                }
                Self(Mode::Buffered, Some(to)) => {
                    mpi.send_buffered(comm, to, data).map(|()| Work::None)?
                }
            }
        })
    }
}

/// `MPI_Message`: a message that a probe has set aside.
pub struct Matched {
    /// There is none from a null peer, or once it is received.
    message: Cell<Option<Message>>,
    comm: Rc<Comm>,
}

impl Matched {
    /// `MPI_MESSAGE_NO_PROC`.
    pub fn from_nobody(comm: Rc<Comm>) -> Self {
        let message = Cell::new(None);
        Self { message, comm }
    }

    /// Receives it.
    pub fn receive(&self, mpi: Mpi, data: Data, status: impl Report) -> Result {
        // SAFETY: it is waited for here.
        let result = mpi.complete(unsafe { self.begin(mpi, data) }, &self.comm, status);
        result.map_err(|error| self.comm.blame(error))
    }

    /// Starts to receive it.
    pub fn start(&self, mpi: Mpi, buffer: &Elements) -> Request {
        // SAFETY: the buffer lasts until its operations complete.
        request_for(mpi, unsafe { self.begin(mpi, buffer.data()) }, &self.comm)
    }

    /// # Safety
    /// As for [`Data::payload`].
    unsafe fn begin(&self, mpi: Mpi, data: Data) -> Work {
        self.message.take().map_or(Work::FromNobody, |message| {
            // SAFETY: passed on.
            let sink = unsafe { data.payload() };
            Work::Receive((mpi.endpoint()).receive_message(message, sink, data.len() as u64))
        })
    }
}

impl Engine {
    /// Starts a send. One that ends at once needs no request.
    ///
    /// # Safety
    /// As for [`Data::payload`].
    #[inline(always)]
    pub(crate) unsafe fn send(&self, to: Envelope, data: Data) -> Option<dev_mpi::Request> {
        let mut endpoint = self.endpoint();
        if data.try_send(&mut endpoint, to) {
            return None;
        }
        // SAFETY: passed on.
        let request = endpoint.send(to, unsafe { data.payload() }, data.len() as u64);
        if !endpoint.is_done(&request) {
            get_under_way(&mut endpoint);
        }
        Some(request)
    }

    fn send_buffered(self: Mpi, comm: &Comm, to: Envelope, data: Data) -> Result {
        let mut nearer = [&comm.buffer].into_iter().chain(&comm.group.session);
        let buffer = nearer.find(|it| it.is_attached()).unwrap_or(&self.buffer);
        let share = loop {
            match buffer.reserve(data.len()) {
                Err(_) if self.progress() => {}
                share => break share?,
            }
        };
        let mut scratch = data.set_aside(self);
        // SAFETY: a detached send keeps its scratch.
        if let Some(request) = unsafe { self.send(to, Data::of(scratch.bytes())) } {
            self.detach(comm, Work::Send(request), Some((scratch, share)));
        }
        Ok(())
    }

    /// Does a send and a receive side by side.
    #[inline(always)]
    pub fn exchange(
        self: Mpi,
        comm: &Comm,
        (send, outgoing): (Transfer, Data),
        (receive, incoming): (Transfer, Data),
        status: impl Report,
    ) -> Result {
        let (send, receive) = (send.check(comm)?, receive.check(comm)?);
        // SAFETY: both are waited for here, whatever becomes of the other.
        let (receive, send) = unsafe {
            (
                receive.start(self, comm, incoming)?,
                send.start(self, comm, outgoing),
            )
        };
        let sent = send.and_then(|send| self.complete(send, comm, ()));
        self.endpoint().flush();
        self.complete(receive, comm, status).and(sent)
    }

    /// Starts a send and a receive under one request. With no `outgoing`, a copy of `incoming` is sent.
    pub fn start_exchange(
        self: Mpi,
        comm: &Rc<Comm>,
        (send, outgoing): (Transfer, Option<Elements>),
        (receive, incoming): (Transfer, Elements),
    ) -> Result<Request> {
        let (send, receive, kept) = (send.check(comm)?, receive.check(comm)?, comm.clone());
        let mut copy = None;
        let outgoing = match &outgoing {
            Some(outgoing) => outgoing.data(),
            None => Data::of(copy.insert(incoming.data().set_aside(self)).bytes()),
        };
        // SAFETY: the buffers last until their operations complete, and the task keeps the copy.
        let (receive, send) = unsafe {
            (
                receive.start(self, comm, incoming.data())?,
                send.start(self, comm, outgoing),
            )
        };
        let send = self.spawn(async move {
            let _copy = copy;
            self.finish(send?, &kept).await
        });
        Ok(self.add_request(|| Kind::Exchange(send), receive, comm))
    }

    /// Looks for a message: until there is one if it `waits`, and otherwise once.
    pub fn probe(&self, comm: &Comm, peer: Peer, tag: Tag, waits: bool) -> Result<Option<Status>> {
        let mode = Mode::Receive;
        let Checked(_, Some(from)) = (Transfer { mode, peer, tag }).check(comm)? else {
            return Ok(Some(Status::FROM_NOBODY));
        };
        let mut found = None;
        let mut is_found = || {
            found = self.endpoint().probe(from);
            found.is_some()
        };
        let is_from_self = from.peer == self.rank || comm.is_alone();
        let is_deserted = || match peer {
            Peer::Any => !is_from_self && !self.endpoint().watch_one_of(comm.others()),
            _ => self.endpoint().why_lost(from.peer).is_some(),
        };
        // Only this rank could send, and it is waiting here.
        let is_stuck = Cell::new(false);
        if waits {
            let give_up = || is_from_self && !self.lock.is_needed() && !is_stuck.replace(true);
            self.wait_until(|| is_found() || is_deserted() || is_stuck.get(), give_up);
        } else {
            self.poll(Request::NULL, is_found);
        }
        match found {
            None if is_stuck.get() => Err(self.failure(dev_mpi::Status::Invalid, from.peer, 0)),
            None if is_deserted() => Err(self.failure(dev_mpi::Status::PeerLost, from.peer, 0)),
            _ => Ok(found.map(|(envelope, len)| comm.status_of(envelope, len))),
        }
    }

    /// Probes, and sets the message aside.
    pub fn claim(
        &self,
        comm: &Rc<Comm>,
        peer: Peer,
        tag: Tag,
        waits: bool,
    ) -> Result<Option<(Status, Matched)>> {
        let Some(status) = self.probe(comm, peer, tag, waits)? else {
            return Ok(None);
        };
        let message = source(comm, peer, tag).and_then(|it| self.endpoint().probe_matched(it));
        let (message, comm) = (Cell::new(message), comm.clone());
        Ok(Some((status, Matched { message, comm })))
    }
}

/// The fast paths. Each either does all of its call or nothing, and a [`Transfer`] then takes over,
/// whose checks, counts of references and errors cost twice what a short message does.
impl Engine {
    /// Sends a message if it can go at once. A call that `blocks` leaves none of it held back.
    #[inline(always)]
    pub fn send_short(
        &self,
        comm: &Comm,
        rank: usize,
        tag: u32,
        bytes: CallerBytes,
        blocks: bool,
    ) -> bool {
        if rank >= comm.size() || tag > MAX_TAG {
            return false;
        }
        let Some(run) = Data::from(bytes).run() else {
            return false;
        };
        // SAFETY: MPI lets nobody write to a buffer that is being sent.
        self.try_send(comm.to(rank, tag), unsafe { run.as_ref() }, blocks)
    }

    /// Receives a short message that is here or about to be.
    #[inline(always)]
    pub fn receive_short(
        &self,
        comm: &Comm,
        from: Peer,
        tag: Tag,
        bytes: CallerBytes,
        status: impl Report,
    ) -> bool {
        if let Some(from) = source(comm, from, tag)
            && bytes.source().len() <= MAX_SHORT_BYTES
            && let Some(outcome) = Data::from(bytes).try_receive(&mut self.endpoint(), from)
        {
            status.report(
                #[inline(always)]
                || comm.status_of(outcome.envelope, outcome.bytes),
            );
            return true;
        }
        false
    }

    /// Starts a short receive, of which the driver hears only when it must.
    #[inline(always)]
    pub fn defer_short(
        &self,
        comm: &Rc<Comm>,
        from: Peer,
        tag: Tag,
        bytes: CallerBytes,
    ) -> Option<Request> {
        let from = source(comm, from, tag)?;
        // Another thread may be waiting in a call, which would not know of it.
        let may_defer = bytes.source().len() <= MAX_SHORT_BYTES && !self.lock.is_needed();
        may_defer.then(
            #[inline(always)]
            || self.defer(comm, from, bytes),
        )
    }
}

/// The envelope of a receive whose arguments are good, and whose peer is not null.
#[inline(always)]
fn source(comm: &Comm, peer: Peer, tag: Tag) -> Option<Envelope> {
    let tag = match tag {
        Tag::Is(tag @ ..=MAX_TAG) => tag,
        Tag::Any => ANY,
        Tag::Is(_) => return None,
    };
    let peer = match peer {
        Peer::Rank(rank) => *comm.group.ranks.get_index(rank)?,
        Peer::Any => ANY,
        Peer::Null => return None,
    };
    let comm = comm.context;
    Some(Envelope { peer, tag, comm })
}

/// The program may go off to compute after it has started a long send.
#[inline(never)]
fn get_under_way(endpoint: &mut Endpoint) {
    endpoint.progress();
}
