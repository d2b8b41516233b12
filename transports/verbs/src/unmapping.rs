//! Learns from the kernel, through `userfaultfd`, which pages the process has given up.
//!
//! Memory is watched in write-protect mode and never protected, so its page faults go on as usual.
//! `munmap`, `mremap`, `madvise`, `brk` and a fixed `mmap` wait until a thread of ours has read
//! their event. That thread allocates nothing, as the caller may be in `free`.
//!
//! `shmat` with `SHM_REMAP` sends no event, but the mapping that it leaves is not watched.
#![allow(unsafe_code)]

use kernel_sim::descriptor::Private;
use kernel_sim::{maps, wait};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

// From <linux/userfaultfd.h>. Each request's structure is an array of 64-bit words.
const UFFD_API: u64 = 0xaa;
const UFFD_USER_MODE_ONLY: libc::c_int = 1;
const UFFD_FEATURE_EVENT_REMAP: u64 = 1 << 2;
const UFFD_FEATURE_EVENT_REMOVE: u64 = 1 << 3;
const UFFD_FEATURE_EVENT_UNMAP: u64 = 1 << 6;
const UFFD_FEATURE_WP_HUGETLBFS_SHMEM: u64 = 1 << 12;
const UFFD_EVENT_REMAP: u8 = 0x14;
const UFFDIO_REGISTER: u32 = 0;
const UFFDIO_CONTINUE: u32 = 7;
const UFFDIO_API: u32 = 0x3f;
const UFFDIO_REGISTER_MODE_WP: u64 = 2;

/// A reader that falls further behind than this many events is told that everything has gone.
const LOG_LENGTH: usize = 1024;
/// The longest wait for the thread, after which the pages in question are taken to have gone.
const PATIENCE: Duration = Duration::from_secs(1);
const EVERYTHING: Range<usize> = 0..usize::MAX;

/// The process's one watcher, since a mapping can have only one.
pub struct Watcher {
    descriptor: Private<OwnedFd>,
    process: u32,
    /// Set from before an event is read, which lets its caller go on, until it is in the log.
    is_reading: AtomicBool,
    /// Held only to add to the log.
    recording: Mutex<()>,
    events: AtomicUsize,
    log: Vec<[AtomicUsize; 2]>,
}

impl Watcher {
    /// Starts it on first use. There is none if the kernel refuses, or in a forked child.
    pub fn get() -> Option<&'static Self> {
        static WATCHER: LazyLock<Option<Watcher>> = LazyLock::new(Watcher::new);
        static HAS_THREAD: OnceLock<bool> = OnceLock::new();
        let watcher = WATCHER.as_ref()?;
        let is_ours = watcher.process == std::process::id();
        (is_ours && *HAS_THREAD.get_or_init(|| watcher.spawn().is_some())).then_some(watcher)
    }

    fn new() -> Option<Self> {
        let open = |more: libc::c_int| {
            let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | more;
            // SAFETY: the call takes no pointer, and its result is a new descriptor.
            unsafe {
                let number = Errno::result(libc::syscall(libc::SYS_userfaultfd, flags))?;
                Ok::<_, Errno>(OwnedFd::from_raw_fd(number as _))
            }
        };
        // The flag, from Linux 5.11, admits users where `vm.unprivileged_userfaultfd` is 0.
        let descriptor = Private::new(|| open(UFFD_USER_MODE_ONLY).or_else(|_| open(0)));
        let watcher = Self {
            descriptor: descriptor.ok()?,
            process: std::process::id(),
            is_reading: AtomicBool::new(true),
            recording: Mutex::new(()),
            events: AtomicUsize::new(0),
            log: Vec::from_iter((0..LOG_LENGTH).map(|_| Default::default())),
        };
        let events =
            UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP;
        // This unused feature marks Linux 5.19. Before that, a write after `mprotect` replaces a
        // pinned page with a copy, and there is no event.
        let features = events | UFFD_FEATURE_WP_HUGETLBFS_SHMEM;
        watcher.request(UFFDIO_API, [UFFD_API, features, 0]).ok()?;
        let page = memmap2::MmapMut::map_anon(page_size::get()).ok()?;
        let unwatched = page.as_ptr().addr()..page.as_ptr().addr() + page.len();
        (watcher.probe(&unwatched) == Err(Errno::ENOENT)).then_some(watcher)
    }

    /// A request that anonymous memory always refuses, so that it changes nothing and reads no page
    /// table. The error is `EAGAIN` while an event is on its way, `ENOENT` unless `pages` lie in one
    /// watched mapping, and otherwise `EINVAL`.
    fn probe(&self, pages: &Range<usize>) -> nix::Result<()> {
        self.request(
            UFFDIO_CONTINUE,
            [pages.start as u64, pages.len() as u64, 0, 0],
        )
    }

    fn request<const N: usize>(&self, number: u32, mut words: [u64; N]) -> nix::Result<()> {
        let request = libc::_IOWR::<[u64; N]>(UFFD_API as u32, number);
        // SAFETY: the request's number holds the size of `words`, and none of ours changes memory.
        let status = unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request, &raw mut words) };
        Errno::result(status).map(drop)
    }

    /// Returns once the thread has done with allocating.
    fn spawn(&'static self) -> Option<()> {
        // The thread inherits this mask, and so takes none of the program's signals.
        let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
        let thread = std::thread::Builder::new().name("unmapping".into());
        let thread = thread.spawn(|| self.read_events());
        usual.thread_set_mask().ok()?;
        thread.ok()?;
        wait::retry(Duration::MAX, || {
            (!self.is_reading.load(SeqCst)).then_some(())
        })
    }

    /// The calls are raw, since a preloaded library's `read` or `poll` may take a lock.
    fn read_events(&self) {
        let (fd, events, revents) = (self.descriptor.as_raw_fd(), libc::POLLIN, 0);
        let mut waiting = libc::pollfd {
            fd,
            events,
            revents,
        };
        let mut event = [0u64; 4];
        loop {
            self.is_reading.store(false, SeqCst);
            // SAFETY: there is one entry, and no timeout or mask.
            unsafe {
                libc::syscall(
                    libc::SYS_ppoll,
                    &raw mut waiting,
                    1usize,
                    null::<u8>(),
                    null::<u8>(),
                    0usize,
                )
            };
            self.is_reading.store(true, SeqCst);
            // SAFETY: `event` has the size of a `uffd_msg`.
            let status =
                unsafe { libc::syscall(libc::SYS_read, fd, &raw mut event, size_of_val(&event)) };
            match Errno::result(status) {
                Ok(_) => self.record(addresses(event)),
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                // The program has closed our descriptor. `is_watching` fails from now on.
                Err(_) => return,
            }
        }
    }

    fn record(&self, gone: Range<usize>) {
        let _recording = self.recording.lock();
        let entry = &self.log[self.events.load(SeqCst) % LOG_LENGTH];
        entry[0].store(gone.start, SeqCst);
        entry[1].store(gone.end, SeqCst);
        self.events.fetch_add(1, SeqCst);
    }

    /// Starts to watch `pages` if it can, and returns the part of them in each mapping. Only private
    /// anonymous memory can be watched, because a file loses pages with no event when it is truncated.
    pub fn watch(&self, pages: Range<usize>) -> Option<Vec<Range<usize>>> {
        let watch = |mapping: Range<usize>| {
            let part = pages.start.max(mapping.start)..pages.end.min(mapping.end);
            if !self.is_watching(&part) {
                // It may have replaced a watched one with no event, which would no longer show.
                self.record(mapping.clone());
            }
            // Watching a part would split the mapping, and the program's `mremap` would then fail.
            let (start, len) = (mapping.start as u64, mapping.len() as u64);
            let words = [start, len, UFFDIO_REGISTER_MODE_WP, 0];
            self.request(UFFDIO_REGISTER, words).ok().map(|()| part)
        };
        let mappings = maps::anonymous_around(pages.clone())?;
        mappings.into_iter().map(watch).collect()
    }

    /// Whether `pages` lie in one watched mapping, and all unmapping so far is in the log.
    ///
    /// Another thread's `munmap` frees the addresses before it sends its event, so we may already
    /// have been given new pages there. This waits for such an event.
    pub fn is_watching(&self, pages: &Range<usize>) -> bool {
        let attempt = || match self.probe(pages) {
            Err(Errno::EAGAIN) => None,
            Err(Errno::EINVAL | Errno::ENOENT) if self.is_reading.load(SeqCst) => None,
            result => Some(result == Err(Errno::EINVAL)),
        };
        attempt().or_else(|| wait::retry(PATIENCE, attempt)) == Some(true)
    }

    /// Tells `forget` of the addresses in each event after the first `seen`, and counts them there.
    pub fn report(&self, seen: &mut usize, mut forget: impl FnMut(Range<usize>)) {
        let first = std::mem::replace(seen, self.events.load(SeqCst));
        for age in 0..seen.wrapping_sub(first).min(LOG_LENGTH) {
            let [start, end] = &self.log[first.wrapping_add(age) % LOG_LENGTH];
            forget(start.load(SeqCst)..end.load(SeqCst));
        }
        if self.events.load(SeqCst).wrapping_sub(first) >= LOG_LENGTH {
            forget(EVERYTHING);
        }
    }
}

/// The addresses that have lost their pages in a `uffd_msg`.
fn addresses([kind, start, end, len]: [u64; 4]) -> Range<usize> {
    let is_move = kind.to_ne_bytes()[0] == UFFD_EVENT_REMAP;
    start as usize..(if is_move { start + len } else { end }) as usize
}
