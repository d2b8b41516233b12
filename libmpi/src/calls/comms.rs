//! Communicators.

use super::groups::constant_of;
use super::prelude::*;
use super::sessions::process_set;
use mpi_core::Duplicate;

/// The hints that a communicator keeps. The library is as fast without them.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// The one kind of hardware resource that ranks can be split by: a node.
const SHARED_MEMORY: &str = "mpi_shared_memory";

/// Gives what `make` makes a handle, and the error handler of `parent`. After an error the handle is
/// null.
pub fn publish<C: Into<Option<Rc<Comm>>>>(
    parent: &Comm,
    out: &Slot<Comm>,
    make: impl FnOnce() -> Result<C>,
) -> Result {
    out.set_handle(COMM_NULL)?;
    let child = make()?.into();
    (child.iter()).for_each(|child| child.face().handler.set(parent.face().handler.get()));
    out.set_or_null(child)
}

pub fn comm_rank(_: Mpi, comm: &Comm, rank: Out<Int>) -> Result {
    rank.set(comm.rank)
}

pub fn comm_size(_: Mpi, comm: &Comm, size: Out<Int>) -> Result {
    size.set(comm.local_group().size())
}

pub fn comm_group(_: Mpi, comm: &Comm, group: Slot<Group>) -> Result {
    group.set(comm.local_group().clone())
}

pub fn comm_compare(_: Mpi, a: &Comm, b: &Comm, result: Out<Int>) -> Result {
    result.set(match constant_of(a.compare(b)) {
        IDENT if !std::ptr::eq(a, b) => CONGRUENT,
        likeness => likeness,
    })
}

/// Gives `out` a duplicate with copies of the attributes, and has `finish` make it ready for use.
fn duplicate(
    mpi: Mpi,
    comm: &Rc<Comm>,
    hints: &Hints,
    out: Slot<Comm>,
    finish: impl FnOnce(Duplicate) -> Result,
) -> Result {
    let duplicate = comm.prepare_duplicate(mpi)?;
    let (child, face) = (duplicate.comm.clone(), comm.face());
    comm_set_info(mpi, &child, hints)?;
    publish(comm, &out, || Ok(child.clone()))?;
    let copied = (face.attributes).copy_to(mpi, face.handle.get(), &child.face().attributes);
    let result = copied.and_then(|()| finish(duplicate));
    result.or_else(|error| comm_free(mpi, out).and(Err(error)))
}

pub fn comm_dup(mpi: Mpi, comm: &Rc<Comm>, out: Slot<Comm>) -> Result {
    comm_dup_with_info(mpi, comm, &Hints::default(), out)
}

pub fn comm_dup_with_info(mpi: Mpi, comm: &Rc<Comm>, hints: &Hints, out: Slot<Comm>) -> Result {
    duplicate(mpi, comm, hints, out, Duplicate::complete)
}

pub fn comm_idup(
    mpi: Mpi,
    comm: &Rc<Comm>,
    out: Slot<Comm>,
    request: Out<RequestHandle>,
) -> Result {
    comm_idup_with_info(mpi, comm, &Hints::default(), out, request)
}

pub fn comm_idup_with_info(
    mpi: Mpi,
    comm: &Rc<Comm>,
    hints: &Hints,
    out: Slot<Comm>,
    request: Out<RequestHandle>,
) -> Result {
    duplicate(mpi, comm, hints, out, |it| request.set(it.spawn()))
}

pub fn comm_create(mpi: Mpi, comm: &Rc<Comm>, group: &Rc<Group>, out: Slot<Comm>) -> Result {
    publish(comm, &out, || comm.create(mpi, group.clone()))
}

pub fn comm_create_group(
    mpi: Mpi,
    comm: &Comm,
    group: &Rc<Group>,
    tag: Int,
    out: Slot<Comm>,
) -> Result {
    publish(comm, &out, || {
        comm.create_group(mpi, group.clone(), tag as u32)
    })
}

pub fn comm_split(mpi: Mpi, comm: &Rc<Comm>, colour: Int, key: Int, out: Slot<Comm>) -> Result {
    ensure!(
        colour >= 0 || colour == UNDEFINED,
        Arg,
        "the colour {colour} is negative"
    );
    publish(comm, &out, || {
        comm.split(mpi, colour.try_into().ok(), key.into(), None)
    })
}

pub fn comm_split_type(
    mpi: Mpi,
    comm: &Rc<Comm>,
    kind: Int,
    key: Int,
    hints: &Hints,
    out: Slot<Comm>,
) -> Result {
    let node = (hints.get("mpi_hw_resource_type") == Some(SHARED_MEMORY)).then_some(mpi.node);
    let set = (hints.get("mpi_pset_name")).and_then(|name| process_set(mpi, name.as_bytes()).ok());
    let colour = match kind {
        COMM_TYPE_SHARED | COMM_TYPE_HW_UNGUIDED => Some(mpi.node),
        COMM_TYPE_HW_GUIDED => node,
        COMM_TYPE_RESOURCE_GUIDED => node.or(set.map(|ranks| ranks[0].into())),
        UNDEFINED => None,
        _ => return Err(error!(Arg, "{kind} is no split type")),
    };
    // An unguided split gives only a strict subset.
    let counts = |part: &Rc<Comm>| {
        kind != COMM_TYPE_HW_UNGUIDED || part.local_group().size() < comm.local_group().size()
    };
    publish(comm, &out, || {
        Ok(comm.split(mpi, colour, key.into(), None)?.filter(counts))
    })?;
    out.get()
        .map_or(Ok(()), |part| comm_set_info(mpi, &part, hints))
}

pub fn comm_free(mpi: Mpi, slot: Slot<Comm>) -> Result {
    let comm = mpi.comms.get_freeable(slot.handle())?;
    comm.face().attributes.clear(mpi, slot.handle())?;
    slot.take().map(drop)
}

pub fn comm_disconnect(mpi: Mpi, slot: Slot<Comm>) -> Result {
    mpi.comms.get_freeable(slot.handle())?.quiesce(mpi)?;
    comm_free(mpi, slot)
}

pub fn comm_set_info(_: Mpi, comm: &Comm, hints: &Hints) -> Result {
    let given = ASSERTIONS
        .into_iter()
        .filter_map(|key| Some((key, hints.get(key)?)));
    let valid = Hints::from_iter(given.filter(|it| matches!(it.1, "true" | "false")));
    comm.face().attributes.hints.borrow_mut().0.extend(valid.0);
    Ok(())
}

pub fn comm_get_info(_: Mpi, comm: &Comm, out: Out<Handle>) -> Result {
    let given = comm.face().attributes.hints.borrow();
    let assertions = ASSERTIONS.map(|key| (key, given.get(key).unwrap_or("false")));
    out.set(info::in_use(Hints::from_iter(assertions)))
}

/// No job is spawned.
pub fn comm_get_parent(_: Mpi, parent: Slot<Comm>) -> Result {
    parent.set_handle(COMM_NULL)
}

pub fn comm_test_inter(_: Mpi, comm: &Comm, flag: Out<Int>) -> Result {
    flag.set(comm.is_inter())
}

pub fn comm_remote_size(_: Mpi, comm: &Comm, size: Out<Int>) -> Result {
    size.set(comm.remote_group()?.size())
}

pub fn comm_remote_group(_: Mpi, comm: &Comm, group: Slot<Group>) -> Result {
    group.set(comm.remote_group()?.clone())
}

pub fn intercomm_create(
    mpi: Mpi,
    local: &Rc<Comm>,
    leader: Int,
    peer: Handle,
    remote_leader: Int,
    tag: Int,
    out: Slot<Comm>,
) -> Result {
    let peer = mpi
        .comms
        .get(peer)
        .map(|peer| (peer, remote_leader as usize));
    publish(local, &out, || {
        local.connect(mpi, leader as usize, peer, tag as u32)
    })
}

pub fn intercomm_merge(mpi: Mpi, comm: &Rc<Comm>, is_high: bool, out: Slot<Comm>) -> Result {
    publish(comm, &out, || comm.merge(mpi, is_high))
}
