//! Sends, receives and probes.

use super::prelude::*;
use crate::fast_path::{Arguments, transfer};
pub use mpi_core::Mode::{Buffered, Receive, Standard, Synchronous};
use mpi_core::{Data, Mode};

#[inline(never)]
fn complete_in_general(mpi: Mpi, mode: Mode, arguments: &Arguments, status: impl Report) -> Result {
    let (transfer, comm, buffer) = arguments.check(mpi, mode)?;
    transfer.complete(mpi, &comm, buffer.data(), status)
}

#[inline(never)]
fn start_in_general(mpi: Mpi, mode: Mode, arguments: &Arguments) -> Result<Request> {
    let (transfer, comm, buffer) = arguments.check(mpi, mode)?;
    transfer.start(mpi, &comm, &buffer)
}

#[inline(always)]
pub fn send(mpi: Mpi, mode: Mode, buffer: Buffer, rank: Int, tag: Int, comm: Handle) -> Result {
    // A closure, so that only the general path puts them in memory.
    let arguments = || Arguments::new(buffer, rank, tag, comm);
    match mode == Standard && arguments().send(mpi, true).is_some() {
        true => Ok(()),
        false => complete_in_general(mpi, mode, &arguments(), ()),
    }
}

#[inline(always)]
pub fn recv(
    mpi: Mpi,
    buffer: Buffer,
    rank: Int,
    tag: Int,
    comm: Handle,
    status: StatusOut,
) -> Result {
    let arguments = || Arguments::new(buffer, rank, tag, comm);
    match arguments().receive(mpi, status) {
        Some(()) => Ok(()),
        None => complete_in_general(mpi, Receive, &arguments(), status),
    }
}

#[inline(always)]
pub fn start(
    mpi: Mpi,
    mode: Mode,
    buffer: Buffer,
    rank: Int,
    tag: Int,
    comm: Handle,
    request: Out<RequestHandle>,
) -> Result {
    let arguments = || Arguments::new(buffer, rank, tag, comm);
    let started = match mode {
        Standard => arguments().send(mpi, false).map(|()| Request::ENDED),
        Receive => arguments().defer(mpi),
        Synchronous | Buffered => None,
    };
    request.set(match started {
        Some(started) => started,
        None => start_in_general(mpi, mode, &arguments())?,
    })
}

pub fn prepare(
    mpi: Mpi,
    mode: Mode,
    buffer: Buffer,
    rank: Int,
    tag: Int,
    comm: Handle,
    request: Out<RequestHandle>,
) -> Result {
    let (transfer, comm, buffer) = Arguments::new(buffer, rank, tag, comm).check(mpi, mode)?;
    request.set(transfer.persistent(mpi, &comm, buffer)?)
}

#[inline(always)]
pub fn sendrecv(
    mpi: Mpi,
    outgoing: Elements,
    to: Int,
    tag: Int,
    incoming: Elements,
    from: Int,
    in_tag: Int,
    comm: &Comm,
    status: StatusOut,
) -> Result {
    let send = (transfer(Standard, to, tag), outgoing.data());
    mpi.exchange(
        comm,
        send,
        (transfer(Receive, from, in_tag), incoming.data()),
        status,
    )
}

pub fn sendrecv_replace(
    mpi: Mpi,
    buffer: Elements,
    to: Int,
    tag: Int,
    from: Int,
    in_tag: Int,
    comm: &Comm,
    status: StatusOut,
) -> Result {
    let mut copy = buffer.data().set_aside(mpi);
    let send = (transfer(Standard, to, tag), Data::of(copy.bytes()));
    mpi.exchange(
        comm,
        send,
        (transfer(Receive, from, in_tag), buffer.data()),
        status,
    )
}

pub fn isendrecv(
    mpi: Mpi,
    outgoing: impl Into<Option<Elements>>,
    to: Int,
    tag: Int,
    incoming: Elements,
    from: Int,
    in_tag: Int,
    comm: &Rc<Comm>,
    request: Out<RequestHandle>,
) -> Result {
    let send = (transfer(Standard, to, tag), outgoing.into());
    request.set(mpi.start_exchange(comm, send, (transfer(Receive, from, in_tag), incoming))?)
}

pub fn isendrecv_replace(
    mpi: Mpi,
    buffer: Elements,
    to: Int,
    tag: Int,
    from: Int,
    in_tag: Int,
    comm: &Rc<Comm>,
    request: Out<RequestHandle>,
) -> Result {
    isendrecv(mpi, None, to, tag, buffer, from, in_tag, comm, request)
}

pub fn probe(mpi: Mpi, from: Int, number: Int, comm: &Comm, status: StatusOut) -> Result {
    let found = mpi.probe(comm, peer(from), tag(number), true)?;
    found.inspect(|&it| status.report(|| it));
    Ok(())
}

#[inline]
pub fn iprobe(
    mpi: Mpi,
    from: Int,
    number: Int,
    comm: &Comm,
    flag: Out<Int>,
    status: StatusOut,
) -> Result {
    let found = mpi.probe(comm, peer(from), tag(number), false)?;
    flag.set(found.inspect(|&it| status.report(|| it)).is_some())
}

/// Probes, sets the message aside for `MPI_Mrecv`, and says whether there was one.
fn claim(
    mpi: Mpi,
    (from, number, comm): (Int, Int, &Rc<Comm>),
    waits: bool,
    message: Slot<Message>,
    status: StatusOut,
) -> Result<bool> {
    let Some((found, matched)) = mpi.claim(comm, peer(from), tag(number), waits)? else {
        return message.set_or_null(None).map(|()| false);
    };
    status.report(|| found);
    match from {
        PROC_NULL => message.set_handle(MESSAGE_NO_PROC)?,
        _ => message.set(matched)?,
    }
    Ok(true)
}

pub fn mprobe(
    mpi: Mpi,
    from: Int,
    tag: Int,
    comm: &Rc<Comm>,
    message: Slot<Message>,
    status: StatusOut,
) -> Result {
    claim(mpi, (from, tag, comm), true, message, status).map(drop)
}

pub fn improbe(
    mpi: Mpi,
    from: Int,
    tag: Int,
    comm: &Rc<Comm>,
    flag: Out<Int>,
    message: Slot<Message>,
    status: StatusOut,
) -> Result {
    flag.set(claim(mpi, (from, tag, comm), false, message, status)?)
}

fn take(message: Slot<Message>) -> Result<Rc<Message>> {
    if message.handle() != MESSAGE_NO_PROC {
        return message.take();
    }
    let nobodys = message.get();
    message.set_or_null(None).and(nobodys)
}

pub fn mrecv(mpi: Mpi, buffer: Elements, message: Slot<Message>, status: StatusOut) -> Result {
    take(message)?.receive(mpi, buffer.data(), status)
}

pub fn imrecv(
    mpi: Mpi,
    buffer: Elements,
    message: Slot<Message>,
    request: Out<RequestHandle>,
) -> Result {
    request.set(take(message)?.start(mpi, &buffer))
}
