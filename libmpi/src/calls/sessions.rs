//! Sessions, and the communicators that are made from groups alone.

use super::comms::comm_set_info;
use super::prelude::*;
use crate::{handler, lifetime};
use mpi_core::{Extension, Ranks};

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

/// By the value of their constants.
const THREAD_LEVELS: [&str; 4] = [
    "MPI_THREAD_SINGLE",
    "MPI_THREAD_FUNNELED",
    "MPI_THREAD_SERIALIZED",
    "MPI_THREAD_MULTIPLE",
];

/// The members of a process set. As in other libraries, its name may be in either case.
pub fn process_set(mpi: Mpi, name: &[u8]) -> Result<Ranks> {
    let index = PROCESS_SETS
        .iter()
        .position(|it| it.as_bytes().eq_ignore_ascii_case(name));
    let index = index.ok_or_else(|| {
        error!(
            Arg,
            "there is no process set {:?}",
            String::from_utf8_lossy(name)
        )
    })?;
    Ok([0..mpi.size, mpi.rank..mpi.rank + 1][index]
        .clone()
        .collect())
}

/// Runs `make`, which gives a handle for `out`. Its error goes to `handler`, which is for a `T`.
fn with_handler<T: Faced>(
    handler: Handle,
    out: Option<Out<Handle>>,
    make: impl FnOnce() -> Result<Handle>,
) -> Result {
    let unmade = Extension::default();
    unmade.get::<Face>().handle.set(T::NULL);
    unmade
        .get::<Face>()
        .handler
        .set(Some(handler::check::<T>(handler)?));
    let out = out.ok_or_else(|| error!(Arg, "a pointer argument is null"));
    let result = out.and_then(|out| out.set(T::NULL).and_then(|()| out.set(make()?)));
    result.map_err(|mut error| {
        error.blamed = Some(unmade);
        error
    })
}

pub fn session_init(info: Handle, handler: Handle, out: Option<Out<Handle>>) -> Result {
    with_handler::<Session>(handler, out, || {
        let hints = info::hints(info)?;
        let name = hints
            .get("thread_level")
            .unwrap_or(THREAD_LEVELS[THREAD_MULTIPLE as usize]);
        let level = THREAD_LEVELS.iter().position(|&it| it == name);
        let level = level.ok_or_else(|| error!(InfoValue, "{name:?} is no thread level"))?;
        lifetime::open_session(|mpi| {
            let thread_level = level.min(mpi.thread_level as usize);
            let session = Session {
                thread_level,
                ..Session::default()
            };
            session.face().handler.set(Some(handler));
            mpi.sessions.add(session)
        })
    })
}

pub fn session_finalize(mpi: Mpi, session: Slot<Session>) -> Result {
    mpi.finish_session(&session.take()?.buffer);
    lifetime::close_session();
    Ok(())
}

pub fn session_get_info(_: Mpi, session: &Session, out: Out<Handle>) -> Result {
    let level = ("thread_level", THREAD_LEVELS[session.thread_level]);
    out.set(info::in_use(Hints::from_iter([level])))
}

pub fn session_get_num_psets(_: Mpi, _: &Session, _info: Handle, count: Out<Int>) -> Result {
    count.set(PROCESS_SETS.len())
}

pub fn session_get_nth_pset(
    _: Mpi,
    _: &Session,
    _info: Handle,
    index: Int,
    len: Out<Int>,
    name: TextOut,
) -> Result {
    let found = PROCESS_SETS.get(index as usize);
    name.write_sized(
        found.ok_or_else(|| error!(Arg, "there is no process set number {index}"))?,
        len,
    )
}

pub fn session_get_pset_info(mpi: Mpi, _: &Session, name: &[u8], out: Out<Handle>) -> Result {
    let size = process_set(mpi, name)?.len().to_string();
    out.set(info::add(Hints::from_iter([("mpi_size", size)])))
}

pub fn group_from_session_pset(
    mpi: Mpi,
    session: &Session,
    name: &[u8],
    out: Slot<Group>,
) -> Result {
    let session = Some(session.buffer.clone());
    out.set_handle(GROUP_NULL)?;
    let ranks = process_set(mpi, name)?;
    out.set(Group { ranks, session })
}

/// Gives a new communicator its hints, its error handler and a handle.
fn publish(mpi: Mpi, comm: Rc<Comm>, hints: &Hints, handler: Handle) -> Result<Handle> {
    comm.face().handler.set(Some(handler));
    comm_set_info(mpi, &comm, hints).map(|()| mpi.comms.add(comm))
}

pub fn comm_create_from_group(
    mpi: Mpi,
    group: Handle,
    tag: &[u8],
    info: Handle,
    handler: Handle,
    out: Option<Out<Handle>>,
) -> Result {
    with_handler::<Comm>(handler, out, || {
        let (group, hints) = (mpi.groups.get(group)?, info::hints(info)?);
        match group.size() {
            0 => Ok(COMM_NULL),
            _ => publish(mpi, Comm::from_group(mpi, group, tag)?, &hints, handler),
        }
    })
}

pub fn intercomm_create_from_groups(
    mpi: Mpi,
    local: Handle,
    leader: Int,
    remote: Handle,
    remote_leader: Int,
    tag: &[u8],
    info: Handle,
    handler: Handle,
    out: Option<Out<Handle>>,
) -> Result {
    with_handler::<Comm>(handler, out, || {
        if local == GROUP_EMPTY || remote == GROUP_EMPTY {
            return Ok(COMM_NULL);
        }
        let (local, hints) = (
            (mpi.groups.get(local)?, leader as usize),
            info::hints(info)?,
        );
        let remote_leader =
            (mpi.groups.get(remote)).and_then(|it| it.member(remote_leader as usize));
        publish(
            mpi,
            Comm::from_groups(mpi, local, remote_leader, tag)?,
            &hints,
            handler,
        )
    })
}
