//! Windows and their epochs.

use super::attributes::get_attr;
use super::prelude::*;
use mpi_core::{Flavor, LockType, Placement};
use std::num::NonZeroUsize;

pub use Flavor::{Allocate, Shared};

/// The hints that a window keeps, and their defaults. The library is as fast without them.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];

const NONCONTIGUOUS: &str = "alloc_shared_noncontig";
/// Parts that may lie apart share no cache line, and suit any datatype.
const APART: NonZeroUsize = NonZeroUsize::new(128).unwrap();

fn size_of_memory(base: Option<Choice>, size: i64) -> Result<usize> {
    let is_null = base.is_some_and(|it| it.address() == Address::NULL);
    ensure!(size >= 0, Size, "the size {size} is negative");
    ensure!(size == 0 || !is_null, Base, "the memory's address is null");
    natural(size)
}

#[allow(unsafe_code)]
fn make(
    mpi: Mpi,
    flavor: Flavor,
    (base, size, unit): (Option<Choice>, i64, i64),
    hints: &Hints,
    comm: &Rc<Comm>,
    out: &Slot<Win>,
) -> Result {
    out.set_handle(WIN_NULL)?;
    ensure!(
        unit > 0,
        Disp,
        "the displacement unit {unit} is not positive"
    );
    let (len, base) = (
        size_of_memory(base, size)?,
        base.map_or(Address::NULL, Choice::address),
    );
    let is_contiguous = flavor != Shared || hints.get(NONCONTIGUOUS) != Some("true");
    let least = if is_contiguous {
        NonZeroUsize::MIN
    } else {
        APART
    };
    let placement = Placement {
        alignment: hints.alignment().map_or(least, |asked| asked.max(least)),
        is_contiguous,
    };
    // SAFETY: the program gave this size for the memory.
    let window = unsafe { Win::new(mpi, comm, flavor, base, len, natural(unit)?, placement) }?;
    let face = window.face();
    if !is_contiguous {
        face.attributes
            .hints
            .replace(Hints::from_iter([(NONCONTIGUOUS, "true")]));
    }
    face.dimensions.0.set(size as Aint);
    face.dimensions.1.set(unit.try_into().unwrap_or(UNDEFINED));
    face.handler.set(Some(ERRORS_ARE_FATAL));
    win_set_info(mpi, &window, hints)?;
    out.set(window)
}

pub fn win_create(
    mpi: Mpi,
    base: Choice,
    size: i64,
    unit: i64,
    hints: &Hints,
    comm: &Rc<Comm>,
    out: Slot<Win>,
) -> Result {
    make(
        mpi,
        Flavor::Create,
        (Some(base), size, unit),
        hints,
        comm,
        &out,
    )
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn allocate(
    mpi: Mpi,
    flavor: Flavor,
    size: i64,
    unit: i64,
    hints: &Hints,
    comm: &Rc<Comm>,
    base: Out<Address>,
    out: Slot<Win>,
) -> Result {
    make(mpi, flavor, (None, size, unit), hints, comm, &out)?;
    base.set(out.get()?.memory_of(comm.rank)?.0)
}

pub fn win_create_dynamic(mpi: Mpi, hints: &Hints, comm: &Rc<Comm>, out: Slot<Win>) -> Result {
    make(mpi, Flavor::Dynamic, (None, 0, 1), hints, comm, &out)
}

#[allow(unsafe_code)]
pub fn win_attach(_: Mpi, window: &Win, base: Choice, size: i64) -> Result {
    // SAFETY: the program gave this size for the memory.
    unsafe { window.attach(base.address(), size_of_memory(Some(base), size)?) }
}

pub fn win_detach(_: Mpi, window: &Win, base: Choice) -> Result {
    window.detach(base.address())
}

pub fn win_free(mpi: Mpi, slot: Slot<Win>) -> Result {
    let window = slot.get()?;
    window.check_idle()?;
    let result = window.free();
    // A delete function may free the memory, so no rank must be using it.
    window.face().attributes.clear(mpi, slot.handle())?;
    slot.take()
        .and(result.map_err(|error| window.comm.blame(error)))
}

pub fn win_shared_query(
    _: Mpi,
    window: &Win,
    rank: Int,
    size: CountOut,
    unit: CountOut,
    base: Out<Address>,
) -> Result {
    ensure!(
        window.flavor != Flavor::Dynamic,
        RmaFlavor,
        "the window is dynamic"
    );
    let memory = window.memory_of(match rank {
        PROC_NULL => window.first_with_memory().unwrap_or(0),
        _ => rank as usize,
    })?;
    base.set(memory.0)
        .and(size.set(memory.1))
        .and(unit.set(memory.2))
}

pub fn win_get_group(_: Mpi, window: &Win, group: Slot<Group>) -> Result {
    group.set(window.comm.group.clone())
}

/// The value of a predefined key is a pointer to a number, except for the base.
pub fn win_get_attr(
    mpi: Mpi,
    window: &Win,
    key: Int,
    value: Out<Address>,
    flag: Out<Int>,
) -> Result {
    let number = |number: &'static Int| Address::of(number);
    value.set(match (key, window.flavor) {
        (WIN_BASE, _) => window.memory_of(window.comm.rank)?.0,
        (WIN_SIZE, _) => Address::of(&window.face().dimensions.0),
        (WIN_DISP_UNIT, _) => Address::of(&window.face().dimensions.1),
        (WIN_CREATE_FLAVOR, Flavor::Create) => number(&WIN_FLAVOR_CREATE),
        (WIN_CREATE_FLAVOR, Flavor::Allocate) => number(&WIN_FLAVOR_ALLOCATE),
        (WIN_CREATE_FLAVOR, Flavor::Dynamic) => number(&WIN_FLAVOR_DYNAMIC),
        (WIN_CREATE_FLAVOR, Flavor::Shared) => number(&WIN_FLAVOR_SHARED),
        (WIN_MODEL, _) => number(&WIN_UNIFIED),
        _ => return get_attr(mpi, window, key, value, flag),
    })?;
    flag.set(true)
}

pub fn win_set_info(_: Mpi, window: &Win, hints: &Hints) -> Result {
    let known = HINTS
        .into_iter()
        .filter_map(|(key, _)| Some((key, hints.get(key)?)));
    (window.face().attributes.hints.borrow_mut().0).extend(Hints::from_iter(known).0);
    Ok(())
}

pub fn win_get_info(_: Mpi, window: &Win, out: Out<Handle>) -> Result {
    let given = window.face().attributes.hints.borrow();
    let layout = (window.flavor == Shared).then_some((NONCONTIGUOUS, "false"));
    let hints = HINTS.into_iter().chain(layout);
    let hints = hints.map(|(key, default)| (key, given.get(key).unwrap_or(default)));
    out.set(info::in_use(hints.collect()))
}

#[inline(always)]
fn check_assertions(given: Int, allowed: Int) -> Result {
    ensure!(
        given & !allowed == 0,
        Assert,
        "{given} has an assertion that is not for this call"
    );
    Ok(())
}

pub fn win_fence(_: Mpi, assert: Int, window: &Win) -> Result {
    check_assertions(
        assert,
        MODE_NOSTORE | MODE_NOPUT | MODE_NOPRECEDE | MODE_NOSUCCEED,
    )?;
    window.fence(assert & MODE_NOPRECEDE == 0, assert & MODE_NOSUCCEED == 0)
}

pub fn win_post(_: Mpi, group: &Group, assert: Int, window: &Win) -> Result {
    check_assertions(assert, MODE_NOCHECK | MODE_NOSTORE | MODE_NOPUT)?;
    window.post(group)
}

pub fn win_start(_: Mpi, group: &Group, assert: Int, window: &Win) -> Result {
    check_assertions(assert, MODE_NOCHECK)?;
    window.start(group)
}

pub fn win_complete(_: Mpi, window: &Win) -> Result {
    window.complete()
}

pub fn win_wait(_: Mpi, window: &Win) -> Result {
    window.end_exposure(true).map(drop)
}

pub fn win_test(_: Mpi, window: &Win, flag: Out<Int>) -> Result {
    flag.set(window.end_exposure(false)?)
}

#[inline(always)]
pub fn win_lock(_: Mpi, kind: Int, rank: Int, assert: Int, window: &Win) -> Result {
    check_assertions(assert, MODE_NOCHECK)?;
    let kind = match kind {
        LOCK_SHARED => LockType::Shared,
        LOCK_EXCLUSIVE => LockType::Exclusive,
        _ => return Err(error!(Locktype, "{kind} is no type of lock")),
    };
    match rank {
        PROC_NULL => Ok(()),
        _ => window.lock(rank as usize, (assert == 0).then_some(kind)),
    }
}

#[inline(always)]
pub fn win_unlock(_: Mpi, rank: Int, window: &Win) -> Result {
    match rank {
        PROC_NULL => Ok(()),
        _ => window.unlock(rank as usize),
    }
}

pub fn win_lock_all(_: Mpi, assert: Int, window: &Win) -> Result {
    check_assertions(assert, MODE_NOCHECK)?;
    window.lock_all(assert == 0)
}

pub fn win_unlock_all(_: Mpi, window: &Win) -> Result {
    window.unlock_all()
}

#[inline(always)]
pub fn flush(_: Mpi, is_local: bool, rank: Int, window: &Win) -> Result {
    match rank {
        PROC_NULL => Ok(()),
        _ => window.flush(Some(rank as usize), is_local),
    }
}

#[inline(always)]
pub fn flush_all(_: Mpi, is_local: bool, window: &Win) -> Result {
    window.flush(None, is_local)
}

#[inline(always)]
pub fn win_sync(_: Mpi, window: &Win) -> Result {
    window.sync();
    Ok(())
}
