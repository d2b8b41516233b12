//! The calls that make, copy and close descriptors.

use crate::files;
use crate::interpose::reply;
use crate::process::{LAUNCH, between_feeds};
use dev_mpi::in_process::table::{self, File, may_hold};
use kernel_sim::numbering::is_contended;
use libc::{c_int, c_long, c_uint};
use nix::errno::Errno;

unsafe extern "C-unwind" {
    /// The C library's other name for `close`, which we leave to it.
    fn __close(descriptor: c_int) -> c_int;
}

fn is_kept(descriptor: c_int) -> bool {
    table::file(descriptor) == Some(File::Kept)
}

/// Notes that `new`, if the call succeeded, is now a copy of `old`.
fn copied(old: c_int, new: c_int) -> Option<c_int> {
    if new >= 0 && new != old && (may_hold(old) || may_hold(new)) {
        files::copy(old, new);
    }
    Some(new)
}

fn copy_onto(old: c_int, new: c_int, call: impl FnOnce() -> c_int) -> Option<c_int> {
    let copy = || match is_kept(new) {
        true => reply(Err(Errno::EBUSY)),
        false => call(),
    };
    copied(old, between_feeds(copy))
}

/// Has `close` close each stretch of the range that holds none of the library's own descriptors:
/// at once, or on `exec`.
fn close_around(
    first: c_uint,
    last: c_uint,
    is_at_once: bool,
    mut close: impl FnMut(c_uint, c_uint) -> c_int,
) -> c_int {
    let inside = || table::entries().filter(|it| (first..=last).contains(&(it.0 as c_uint)));
    // Once a number is free another thread may get it, so its entry goes first.
    let closed = inside().filter(|it| is_at_once && it.1.file != File::Kept);
    closed.for_each(|it| files::forget(it.0));
    let kept = inside()
        .filter(|it| it.1.file == File::Kept)
        .map(|it| u64::from(it.0 as c_uint));
    let close_up_to = |start: u64, end: u64| {
        (start >= end || close(start as c_uint, (end - 1) as c_uint) == 0).then_some(end + 1)
    };
    let mut ends = kept.chain([u64::from(last) + 1]);
    between_feeds(|| ends.try_fold(first.into(), close_up_to)).map_or(-1, |_| 0)
}

fn close_range(
    first: c_uint,
    last: c_uint,
    flags: c_uint,
    mut close: impl FnMut(c_uint, c_uint) -> c_int,
) -> Option<c_int> {
    let is_at_once = flags & libc::CLOSE_RANGE_CLOEXEC == 0;
    // A range that holds no descriptor shows whether the kernel takes the call.
    (first <= last && close(c_uint::MAX, c_uint::MAX) == 0)
        .then(|| close_around(first, last, is_at_once, close))
}

fn close(descriptor: c_int, call: impl FnOnce() -> c_int) -> Option<c_int> {
    if files::is_ours(descriptor) {
        files::forget(descriptor);
    }
    Some(between_feeds(|| match is_kept(descriptor) {
        true => reply(Err(Errno::EBADF)),
        false => call(),
    }))
}

/// The C library does a spawn's actions itself, so they must go round the launch's descriptors.
/// `close_from` adds the action that closes all from a number up.
unsafe fn close_in_spawn(
    actions: *mut libc::posix_spawn_file_actions_t,
    first: c_int,
    close_from: impl FnOnce(c_int) -> c_int,
) -> Option<c_int> {
    let launch = LAUNCH.as_ref()?;
    let highest = launch
        .descriptors()
        .max()
        .filter(|it| (0..=*it).contains(&first))?;
    let others = (first..highest).filter(|&other| launch.descriptors().all(|it| it != other));
    // SAFETY: the caller gives its list of actions.
    let mut errors =
        others.map(|it| unsafe { libc::posix_spawn_file_actions_addclose(actions, it) });
    Some(
        errors
            .find(|&error| error != 0)
            .unwrap_or_else(|| close_from(highest + 1)),
    )
}

interpose! {
    [posix_spawn_file_actions_addclosefrom_np](actions: *mut libc::posix_spawn_file_actions_t, first: c_int) -> c_int,
    if true => |next| close_in_spawn(actions, first, |first| next(actions, first));

    [close](descriptor: c_int) -> c_int,
    if may_hold(descriptor) || is_contended() => |next| self::close(descriptor, || next(descriptor));

    [close_range](first: c_uint, last: c_uint, flags: c_uint) -> c_int,
    if true => |next| self::close_range(first, last, flags, |first, last| next(first, last, flags));

    [closefrom](first: c_int) -> (),
    if true => |next| {
        close_around(first.max(0) as c_uint, c_uint::MAX, true, |first, last| {
            match last {
                c_uint::MAX => next(first as c_int),
                _ => (first..=last).for_each(|it| _ = __close(it as c_int)),
            }
            0
        });
        Some(())
    };

    // A number that was closed behind our back would lead to the device when it is next used.
    [syscall](number: c_long; a: c_long, b: c_long, c: c_long, d: c_long, e: c_long, f: c_long) -> c_long,
    if matches!(number, libc::SYS_close | libc::SYS_close_range) => |next| {
        let stretch = |first: c_uint, last: c_uint| next(number, first, last, c) as c_int;
        match number {
            libc::SYS_close => self::close(a as c_int, || next(number, a) as c_int),
            _ => self::close_range(a as c_uint, b as c_uint, c as c_uint, stretch),
        }
        .map(c_long::from)
    };

    [dup](old: c_int) -> c_int,
    if may_hold(old) || is_contended() => |next| copied(old, between_feeds(|| next(old)));

    [dup2](old: c_int, new: c_int) -> c_int,
    if may_hold(old) || may_hold(new) || is_contended()
        => |next| copy_onto(old, new, || next(old, new));

    [dup3](old: c_int, new: c_int, flags: c_int) -> c_int,
    if may_hold(old) || may_hold(new) || is_contended()
        => |next| copy_onto(old, new, || next(old, new, flags));

    [fcntl, fcntl64](old: c_int, command: c_int; argument: usize) -> c_int,
    if may_hold(old) || is_contended() => |next| match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => {
            copied(old, between_feeds(|| next(old, command, argument)))
        }
        libc::F_SETFD if is_kept(old) => Some(reply(Err(Errno::EBADF))),
        _ => None,
    };

    // The other calls that make descriptors. Each takes at most four words, and returns one.
    // `accept` is left out, since it would hold up the feed whenever it blocks.
    [
        epoll_create, epoll_create1, eventfd, inotify_init, inotify_init1, memfd_create, mkostemp,
        mkostemp64, mkstemp, mkstemp64, opendir, pipe, pipe2, shm_open, signalfd, socket,
        socketpair, timerfd_create, tmpfile, tmpfile64
    ](a: isize, b: isize, c: isize, d: isize) -> isize,
    if is_contended() => |next| Some(between_feeds(|| next(a, b, c, d)));
}
