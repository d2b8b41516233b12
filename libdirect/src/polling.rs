//! The calls that wait for descriptors. `mpi` is readable when a slot in flight has ended, and
//! always writable. Our other files are always ready, as the kernel says of them.

use crate::interpose::reply;
use crate::process::undisturbed;
use dev_mpi::in_process::Open;
use dev_mpi::in_process::opens::{self, Place, have_begun};
use dev_mpi::in_process::table::{self, File, may_hold};
use kernel_sim::clock;
use libc::{POLLIN, POLLOUT, POLLPRI, POLLRDNORM, c_int, c_short, c_ulong, fd_set, nfds_t, pollfd};
use libc::{sigset_t, size_t, timespec, timeval};
use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use std::ptr::null;
use std::time::Duration;

const READABLE: c_short = POLLIN | POLLRDNORM;
/// A longer wait is made of several, so that its time fits any `time_t`.
const LONGEST_SLEEP: Duration = Duration::from_secs(i32::MAX as u64);
const SET_WORD_BITS: usize = c_ulong::BITS as usize;

fn open_of(descriptor: c_int) -> Option<&'static Place> {
    match may_hold(descriptor).then(|| table::file(descriptor))?? {
        File::Mpi(number) => Some(opens::place(number)),
        _ => None,
    }
}

/// Answers if `mpi` is among the descriptors to be read.
unsafe fn poll(
    list: *mut pollfd,
    count: nfds_t,
    limit: Duration,
    mask: *const sigset_t,
) -> Option<c_int> {
    // SAFETY: the caller gives `count` entries.
    let list = (!list.is_null())
        .then(|| unsafe { std::slice::from_raw_parts_mut(list, count as usize) })?;
    let asked = list
        .iter()
        .enumerate()
        .filter(|it| it.1.events & READABLE != 0);
    let opens: Vec<_> = asked
        .filter_map(|(index, it)| Some((index, open_of(it.fd)?)))
        .collect();
    // SAFETY: the mask is the caller's own.
    (!opens.is_empty()).then(|| reply(unsafe { wait(list, &opens, limit, mask) }))
}

/// The kernel waits on the event descriptors of the `opens`, each of which has its index in `list`.
unsafe fn wait(
    list: &mut [pollfd],
    opens: &[(usize, &Place)],
    limit: Duration,
    mask: *const sigset_t,
) -> nix::Result<c_int> {
    let (mut longer, start) = (list.to_vec(), clock::now());
    for &(index, open) in opens {
        longer[index].events &= !READABLE;
        let fd = undisturbed(|| open.events())?;
        longer.push(pollfd { fd, ..list[index] });
    }
    loop {
        let mut left = limit.saturating_sub(clock::since(start));
        list.iter_mut().for_each(|it| it.revents = 0);
        for &(index, open) in opens {
            if undisturbed(|| open.visit(Open::is_readable))?? {
                list[index].revents = list[index].events & READABLE;
                left = Duration::ZERO;
            }
        }
        let sleep = TimeSpec::from(left.min(LONGEST_SLEEP));
        // SAFETY: the list is whole. It asks to read no `mpi`, so the call goes to the C library.
        Errno::result(unsafe {
            ppoll(
                longer.as_mut_ptr(),
                longer.len() as nfds_t,
                sleep.as_ref(),
                mask,
            )
        })?;
        (list.iter_mut().zip(&longer)).for_each(|(it, answer)| it.revents |= answer.revents);
        let ready = list.iter().filter(|it| it.revents != 0).count();
        if ready > 0 || left.is_zero() {
            return Ok(ready as c_int);
        }
    }
}

/// A negative number means no limit.
fn milliseconds(limit: c_int) -> Duration {
    limit
        .try_into()
        .map_or(Duration::MAX, Duration::from_millis)
}

/// Gives `None` for a time that the kernel refuses.
unsafe fn duration(limit: *const timespec) -> Option<Duration> {
    // SAFETY: the caller gives null or a time.
    let Some(limit) = (unsafe { limit.as_ref() }) else {
        return Some(Duration::MAX);
    };
    let nanoseconds = limit
        .tv_nsec
        .try_into()
        .ok()
        .filter(|&it| it < 1_000_000_000)?;
    Some(Duration::new(limit.tv_sec.try_into().ok()?, nanoseconds))
}

/// A set's word for `descriptor`, and its bit there. A set may be of any length.
unsafe fn bit<'a>(set: *mut fd_set, descriptor: c_int) -> Option<(&'a mut c_ulong, c_ulong)> {
    let (word, bit) = (
        descriptor as usize / SET_WORD_BITS,
        descriptor as usize % SET_WORD_BITS,
    );
    // SAFETY: the caller's set is null or reaches that far.
    (!set.is_null()).then(|| (unsafe { &mut *set.cast::<c_ulong>().add(word) }, 1 << bit))
}

unsafe extern "C-unwind" {
    /// It leads to our own.
    fn ppoll(
        list: *mut pollfd,
        count: nfds_t,
        limit: *const timespec,
        mask: *const sigset_t,
    ) -> c_int;
}

/// Answers through `ppoll`, if `mpi` is among the descriptors to be read.
unsafe fn select(
    end: c_int,
    sets: [*mut fd_set; 3],
    limit: *const timespec,
    mask: *const sigset_t,
) -> Option<c_int> {
    // For each set, what is asked, and what counts as an answer.
    const EVENTS: [(c_short, c_short); 3] = [
        (POLLIN, POLLIN | libc::POLLHUP | libc::POLLERR),
        (POLLOUT, POLLOUT | libc::POLLERR),
        (POLLPRI, POLLPRI),
    ];
    // SAFETY: each set is null or holds `end` bits.
    let has = |set, fd| unsafe { bit(set, fd) }.is_some_and(|(word, bit)| *word & bit != 0);
    let is_mpi = |file| matches!(file, File::Mpi(_));
    table::entries().find(|&(fd, it)| fd < end && is_mpi(it.file) && has(sets[0], fd))?;
    let mut list = Vec::new();
    let mut answers = Vec::new();
    for (set, (events, answer)) in sets.into_iter().zip(EVENTS) {
        for fd in (0..end).filter(|&fd| has(set, fd)) {
            list.push(pollfd {
                fd,
                events,
                revents: 0,
            });
            answers.push((set, answer));
        }
    }
    // SAFETY: the list is whole, and the rest is the caller's own.
    if unsafe { ppoll(list.as_mut_ptr(), list.len() as nfds_t, limit, mask) } < 0 {
        return Some(-1);
    }
    if list.iter().any(|it| it.revents & libc::POLLNVAL != 0) {
        return Some(reply(Err(Errno::EBADF)));
    }
    let mut ready = 0;
    for (asked, (set, answer)) in list.iter().zip(answers) {
        // SAFETY: as above.
        match unsafe { bit(set, asked.fd) } {
            Some((word, bit)) if asked.revents & answer == 0 => *word &= !bit,
            _ => ready += 1,
        }
    }
    Some(ready)
}

/// Linux leaves in `limit` the time that was not slept.
unsafe fn select_and_count_down(
    end: c_int,
    sets: [*mut fd_set; 3],
    limit: *mut timeval,
) -> Option<c_int> {
    // SAFETY: the caller gives null or a time, and its sets.
    unsafe {
        let Some(limit) = limit.as_mut() else {
            return select(end, sets, null(), null());
        };
        let whole = Duration::from_secs(limit.tv_sec.try_into().ok()?)
            + Duration::from_micros(limit.tv_usec.try_into().ok()?);
        let start = clock::now();
        let ready = select(end, sets, TimeSpec::from(whole).as_ref(), null())?;
        let left = whole.saturating_sub(clock::since(start));
        (limit.tv_sec, limit.tv_usec) = (left.as_secs() as _, left.subsec_micros() as _);
        Some(ready)
    }
}

fn fits(count: nfds_t, room: size_t) -> bool {
    count as usize <= room / size_of::<pollfd>()
}

interpose! {
    [poll](list: *mut pollfd, count: nfds_t, limit: c_int) -> c_int,
    if have_begun() => |_| self::poll(list, count, milliseconds(limit), null());

    [ppoll](list: *mut pollfd, count: nfds_t, limit: *const timespec, mask: *const sigset_t) -> c_int,
    if have_begun() => |_| duration(limit).and_then(|limit| self::poll(list, count, limit, mask));

    [__poll_chk](list: *mut pollfd, count: nfds_t, limit: c_int, room: size_t) -> c_int,
    if have_begun() && fits(count, room) => |_| self::poll(list, count, milliseconds(limit), null());

    [__ppoll_chk](list: *mut pollfd, count: nfds_t, limit: *const timespec, mask: *const sigset_t, room: size_t) -> c_int,
    if have_begun() && fits(count, room) => |_| {
        duration(limit).and_then(|limit| self::poll(list, count, limit, mask))
    };

    [select](end: c_int, reads: *mut fd_set, writes: *mut fd_set, others: *mut fd_set, limit: *mut timeval) -> c_int,
    if have_begun() => |_| select_and_count_down(end, [reads, writes, others], limit);

    [pselect](end: c_int, reads: *mut fd_set, writes: *mut fd_set, others: *mut fd_set, limit: *const timespec, mask: *const sigset_t) -> c_int,
    if have_begun() => |_| self::select(end, [reads, writes, others], limit, mask);

    [epoll_ctl](set: c_int, operation: c_int, descriptor: c_int, event: *mut libc::epoll_event) -> c_int,
    if may_hold(descriptor) => |next| {
        open_of(descriptor).map(|open| reply(undisturbed(|| open.events()).map(|events| next(set, operation, events, event))))
    };
}
