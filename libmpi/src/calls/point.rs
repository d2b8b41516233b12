//! Sends, receives and probes.

use super::*;
use crate::comm::Comm;
use crate::datatype::{Data, Elements};
use crate::fast_path::Arguments;
use crate::point::{Matched, Mode, Transfer};
use crate::request::{Kind, SENT};
use crate::work::{Work, status_from_nobody, status_of};
use dev_mpi::Endpoint;
use std::cell::Cell;

/// Begins a call that is off the fast path: checks its arguments, and gives their objects.
#[inline(always)]
fn check(mpi: Mpi, mode: Mode, of: Arguments) -> Result<(Transfer, Rc<Comm>, Elements)> {
    mpi.post_deferred();
    let comm = mpi.comms.get(of.comm)?;
    let buffer = mpi.elements(of.buffer, of.count, of.datatype)?;
    let Arguments { rank, tag, .. } = of;
    let transfer = Transfer { mode, rank, tag };
    transfer.check(&comm).map(|()| (transfer, comm, buffer))
}

#[inline(never)]
fn send(mpi: Mpi, mode: Mode, arguments: &Arguments) -> Result {
    let (transfer, comm, buffer) = check(mpi, mode, *arguments)?;
    let work = transfer.start(mpi, &comm, buffer.data())?;
    let result = mpi.complete(work, &comm, Out::IGNORE);
    mpi.endpoint().flush();
    result
}

#[inline(never)]
fn receive(mpi: Mpi, arguments: &Arguments, status: Out<Status>) -> Result {
    let (transfer, comm, buffer) = check(mpi, Mode::Receive, *arguments)?;
    if transfer.rank != PROC_NULL
        && let from = comm.from(transfer.rank, transfer.tag as u32)
        && let Some(outcome) = mpi.try_receive(from, buffer.data())
    {
        status.report(|| status_of(&comm, outcome.envelope, outcome.bytes));
        return Ok(());
    }
    mpi.complete(transfer.start(mpi, &comm, buffer.data())?, &comm, status)
}

#[inline(never)]
fn start(mpi: Mpi, mode: Mode, arguments: &Arguments) -> Result<Handle> {
    let (transfer, comm, buffer) = check(mpi, mode, *arguments)?;
    let work = transfer.start(mpi, &comm, buffer.data())?;
    mpi.endpoint().release();
    match work {
        Work::None => Ok(SENT),
        _ => Ok(mpi.add_request(|| Kind::Plain, work, &comm)),
    }
}

/// Defines the non-blocking and persistent calls of a mode, and the blocking one of a send.
macro_rules! transfers {
    ($($mode:ident: $($blocking:ident)?, $immediate:ident, $persistent:ident;)*) => {$(deferring_calls! {
        $(fn $blocking(mpi, buffer: Choice, count: Int, datatype: Handle, rank: Int, tag: Int,
                       comm: Handle) on comm {
            let arguments = || Arguments { buffer, count, datatype, rank, tag, comm };
            match Mode::$mode == Mode::Standard && arguments().send(mpi, Endpoint::flush) {
                true => Ok(()),
                false => send(mpi, Mode::$mode, &arguments()),
            }
        })?

        fn $immediate(mpi, buffer: Choice, count: Int, datatype: Handle, rank: Int, tag: Int,
                      comm: Handle, request: Out<Handle>) on comm {
            let arguments = || Arguments { buffer, count, datatype, rank, tag, comm };
            let request = request.cell()?;
            let started = match Mode::$mode {
                Mode::Standard => arguments().send(mpi, Endpoint::release).then_some(SENT),
                Mode::Receive => arguments().start_receive(mpi),
                Mode::Synchronous | Mode::Buffered => None,
            };
            request.set(match started {
                Some(handle) => handle,
                None => start(mpi, Mode::$mode, &arguments())?,
            });
            Ok(())
        }

        fn $persistent(mpi, buffer: Choice, count: Int, datatype: Handle, rank: Int, tag: Int,
                       comm: Handle, request: Out<Handle>) on comm {
            let arguments = Arguments { buffer, count, datatype, rank, tag, comm };
            let (plan, comm, buffer) = check(mpi, Mode::$mode, arguments)?;
            let kind = || Kind::Persistent(Rc::new((plan, buffer)), false);
            request.fill(|| Ok(mpi.add_request(kind, Work::None, &comm)))
        }
    })*};
}

transfers! {
    Standard: Send, Isend, Send_init;
    Standard: Rsend, Irsend, Rsend_init;
    Synchronous: Ssend, Issend, Ssend_init;
    Buffered: Bsend, Ibsend, Bsend_init;
    Receive: , Irecv, Recv_init;
}

/// `MPI_Sendrecv`. If the buffers are one, a copy is sent.
#[inline(always)]
fn exchange(mpi: Mpi, [out, back]: [Arguments; 2], status: Out<Status>, is_one: bool) -> Result {
    let (send, comm, outgoing) = check(mpi, Mode::Standard, out)?;
    let (receive, _, incoming) = check(mpi, Mode::Receive, back)?;
    status.check()?;
    let mut copy = is_one.then(|| outgoing.data().set_aside(mpi));
    let outgoing = (copy.as_mut()).map_or(outgoing.data(), |copy| Data::of(copy.bytes()));
    let receive = receive.start(mpi, &comm, incoming.data())?;
    let send = send.start(mpi, &comm, outgoing)?;
    let sent = mpi.complete(send, &comm, Out::IGNORE);
    mpi.endpoint().flush();
    mpi.complete(receive, &comm, status).and(sent)
}

/// A probe's flag, unless it blocks, and its status.
type Report = (Option<Out<Int>>, Out<Status>);

/// Looks for a message until there is one or, if there is a `flag` to set, once. Returns whether
/// there is.
fn probe(mpi: Mpi, (comm, source, tag): (&Comm, Int, Int), (flag, status): Report) -> Result<bool> {
    let tell = |found: bool| flag.map_or(Ok(()), |flag| flag.set(found.into()));
    tell(true).and(status.check())?;
    let (mode, rank) = (Mode::Receive, source);
    Transfer { mode, rank, tag }.check(comm)?;
    if source == PROC_NULL {
        status.report(status_from_nobody);
        return Ok(false);
    }
    let from = comm.from(source, tag as u32);
    let mut found = None;
    let mut is_found = || {
        found = mpi.endpoint().probe(from);
        found.is_some()
    };
    let is_from_self = from.peer == mpi.rank || comm.size() == 1;
    let is_deserted = || match source {
        ANY_SOURCE => !is_from_self && !mpi.endpoint().watch_one_of(comm.others()),
        _ => mpi.endpoint().why_lost(from.peer).is_some(),
    };
    // Only this rank could send, and it is waiting here.
    let is_stuck = Cell::new(false);
    if flag.is_some() {
        tell(mpi.poll(&[], is_found))?;
    } else {
        let give_up = || is_from_self && !mpi.lock.is_needed() && !is_stuck.replace(true);
        mpi.wait_until(|| is_found() || is_deserted() || is_stuck.get(), give_up);
    }
    if found.is_none() && is_stuck.get() {
        return Err(mpi.failure(dev_mpi::Status::Invalid, from.peer, 0));
    } else if found.is_none() && is_deserted() {
        return Err(mpi.failure(dev_mpi::Status::PeerLost, from.peer, 0));
    }
    if let Some((envelope, len)) = found {
        status.report(|| status_of(comm, envelope, len));
    }
    Ok(found.is_some())
}

/// Probes, and sets the message aside for `MPI_Mrecv`.
fn claim(mpi: Mpi, (comm, source, tag): (Handle, Int, Int), report: Report) -> Result<Handle> {
    let comm = mpi.comms.get(comm)?;
    Ok(match probe(mpi, (&comm, source, tag), report)? {
        false if source == PROC_NULL => MESSAGE_NO_PROC,
        false => MESSAGE_NULL,
        true => {
            let message = Cell::new(mpi.endpoint().probe_matched(comm.from(source, tag as u32)));
            mpi.messages.add(Matched { message, comm })
        }
    })
}

fn receive_matched(mpi: Mpi, buffer: Elements, handle: Out<Handle>) -> Result<(Work, Rc<Comm>)> {
    let started = if handle.get()? == MESSAGE_NO_PROC {
        (Work::FromNobody, mpi.world())
    } else {
        let matched = mpi.messages.remove(handle.get()?)?;
        let message = matched.message.take().expect("it has one handle");
        let data = buffer.data();
        let request = (mpi.endpoint()).receive_message(message, data.payload(), data.len() as u64);
        (Work::Receive(request), matched.comm.clone())
    };
    handle.set(MESSAGE_NULL).map(|()| started)
}

deferring_calls! {
    fn Recv(mpi, buffer: Choice, count: Int, datatype: Handle, source: Int, tag: Int,
            comm: Handle, status: Out<Status>) on comm {
        status.check()?;
        mpi.post_deferred();
        let arguments = || Arguments { buffer, count, datatype, rank: source, tag, comm };
        match arguments().receive(mpi, status) {
            Some(()) => Ok(()),
            None => receive(mpi, &arguments(), status),
        }
    }

    fn Sendrecv(mpi, buffer: Choice, count: Int, datatype: Handle, to: Int, tag: Int,
                incoming: Choice, in_count: Int, in_type: Handle, from: Int, in_tag: Int,
                comm: Handle, status: Out<Status>) on comm {
        let out = Arguments { buffer, count, datatype, rank: to, tag, comm };
        let (buffer, count, datatype) = (incoming, in_count, in_type);
        let back = Arguments { buffer, count, datatype, rank: from, tag: in_tag, comm };
        exchange(mpi, [out, back], status, false)
    }

    fn Sendrecv_replace(mpi, buffer: Choice, count: Int, datatype: Handle, to: Int, tag: Int,
                        from: Int, in_tag: Int, comm: Handle, status: Out<Status>) on comm {
        let out = Arguments { buffer, count, datatype, rank: to, tag, comm };
        exchange(mpi, [out, Arguments { rank: from, tag: in_tag, ..out }], status, true)
    }
}

calls! {
    fn Probe(mpi, source: Int, tag: Int, comm: Handle, status: Out<Status>) on comm {
        probe(mpi, (&*mpi.comms.get(comm)?, source, tag), (None, status)).map(drop)
    }

    fn Iprobe(mpi, source: Int, tag: Int, comm: Handle, flag: Out<Int>,
              status: Out<Status>) on comm {
        probe(mpi, (&*mpi.comms.get(comm)?, source, tag), (Some(flag), status)).map(drop)
    }

    fn Mprobe(mpi, source: Int, tag: Int, comm: Handle, message: Out<Handle>,
              status: Out<Status>) on comm {
        message.fill(|| claim(mpi, (comm, source, tag), (None, status)))
    }

    fn Improbe(mpi, source: Int, tag: Int, comm: Handle, flag: Out<Int>, message: Out<Handle>,
               status: Out<Status>) on comm {
        message.fill(|| claim(mpi, (comm, source, tag), (Some(flag), status)))
    }

    fn Mrecv(mpi, buffer: Choice, count: Int, datatype: Handle, message: Out<Handle>,
             status: Out<Status>) {
        status.check()?;
        let (work, comm) = receive_matched(mpi, mpi.elements(buffer, count, datatype)?, message)?;
        mpi.complete(work, &comm, status).map_err(|error| comm.blame(error))
    }

    fn Imrecv(mpi, buffer: Choice, count: Int, datatype: Handle, message: Out<Handle>,
              request: Out<Handle>) {
        request.fill(|| {
            let buffer = mpi.elements(buffer, count, datatype)?;
            let (work, comm) = receive_matched(mpi, buffer, message)?;
            mpi.endpoint().release();
            Ok(mpi.add_request(|| Kind::Plain, work, &comm))
        })
    }

    fn Buffer_attach(mpi, buffer: Address, size: Int) {
        ensure!(size >= 0, ERR_ARG, "the size {size} is negative");
        ensure!(mpi.attached.buffer.get().is_none(), ERR_BUFFER, "a buffer is attached already");
        mpi.attached.buffer.set(Some((buffer, size)));
        Ok(())
    }

    fn Buffer_detach(mpi, buffer: Out<Address>, size: Out<Int>) {
        let (buffer, size) = (buffer.cell()?, size.cell()?);
        mpi.wait_until(|| mpi.attached.used.get() == 0, || false);
        let attached = mpi.attached.buffer.take().unwrap_or((Address::NULL, 0));
        buffer.set(attached.0);
        size.set(attached.1);
        Ok(())
    }
}
