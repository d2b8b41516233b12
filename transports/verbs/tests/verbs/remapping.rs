//! Other pages come to lie at a buffer's address between two messages. A real card shows a stale
//! registration by moving the old bytes, and the stand-in by its count of registrations.
#![allow(unsafe_code)]

use crate::stand_in;
use crate::support::*;
use kernel_sim::memory::{CallerBytes, Kind};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, c_void};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

const LEN: usize = 1 << 20;
const PAGES: usize = 64 << 10;

/// Maps `len` bytes at `start`, in place of whatever is there, or anywhere if that is null.
fn map(start: *mut c_void, len: usize, flags: i32, file: i32) -> *mut c_void {
    let flags = flags | if start.is_null() { 0 } else { MAP_FIXED };
    // SAFETY: the tests name only their own mappings, while no transfer has them.
    let start = unsafe { libc::mmap(start, len, PROT_READ | PROT_WRITE, flags, file, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start
}

fn anonymous(start: *mut c_void, len: usize) -> *mut c_void {
    map(start, len, MAP_PRIVATE | MAP_ANONYMOUS, -1)
}

/// Two ranks, and device memory for the other end of each message.
struct Rig {
    two: Two,
    other: kernel_sim::memory::Buffer,
    byte: u8,
}

impl Rig {
    fn new() -> Self {
        let mut two = Two::connected(options());
        // Both ranks register it.
        let [first, other] = [0, 0].map(|byte| filled(Kind::Device, LEN, byte));
        let ([first, other], _) = two.carry(first, other);
        let ([other, _], _) = two.carry(other, first);
        // The cache must notice without the slow chores.
        two.tend = false;
        Self {
            two,
            other,
            byte: 0,
        }
    }

    /// Sends checked bytes from `start` and then to it. Returns the stand-in's new registrations.
    fn exchange(&mut self, start: *mut c_void) -> Option<u64> {
        let registrations = || stand_in::is_in_use().then(|| stand_in::total("registrations"));
        // SAFETY: the tests keep these bytes mapped meanwhile.
        let ours = unsafe { CallerBytes::new(start.cast(), LEN) };
        let (before, mut bytes) = (registrations(), vec![self.byte + 1; LEN]);
        ours.sink().copy_from(&bytes);
        let ([_, mut other], result) = self.two.carry(ours, std::mem::take(&mut self.other));
        assert!(result == READ && *other == *bytes, "old pages were sent");
        self.byte += 2;
        other.fill(self.byte);
        let ([other, _], result) = self.two.carry(other, ours);
        ours.source().copy_to(&mut bytes);
        assert!(result == READ && *other == *bytes, "old pages were filled");
        self.other = other;
        Some(registrations()? - before?)
    }

    /// Each of the two ranks registers the bytes again after `remap`, and only then.
    #[track_caller]
    fn survives(&mut self, start: *mut c_void, remap: impl Fn()) {
        self.exchange(start);
        for _ in 0..3 {
            assert_eq!(self.exchange(start).unwrap_or(0), 0);
            remap();
            assert_eq!(self.exchange(start).unwrap_or(2), 2);
        }
    }
}

#[test]
fn after_munmap_or_a_fixed_mmap_of_all_or_part() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    rig.survives(start, || {
        // SAFETY: it is our mapping.
        assert_eq!(unsafe { libc::munmap(start, LEN) }, 0);
        anonymous(start, LEN);
    });
    rig.survives(start, || _ = anonymous(start, LEN));
    rig.survives(start, || {
        _ = anonymous(start.wrapping_add(LEN - PAGES), PAGES)
    });
}

#[test]
fn after_mremap_away_or_on_top() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    let shift = |from: *mut c_void, to: *mut c_void| {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both are our mappings.
        assert_eq!(unsafe { libc::mremap(from, LEN, LEN, flags, to) }, to);
    };
    rig.survives(start, || {
        shift(start, anonymous(null_mut(), LEN));
        anonymous(start, LEN);
    });
    rig.survives(start, || shift(anonymous(null_mut(), LEN), start));
}

#[test]
fn after_madvise() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    for advice in [libc::MADV_DONTNEED, libc::MADV_FREE] {
        // SAFETY: they are our pages.
        let discard = || unsafe { libc::madvise(start.wrapping_add(PAGES), PAGES, advice) };
        rig.survives(start, || assert_eq!(discard(), 0));
    }
}

/// The kernel sends no event for either call.
#[test]
fn after_shmat_on_top_and_shmdt() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    let attach = |at: *mut c_void, len| {
        // SAFETY: the segment replaces pages of our own, and ends when it is detached.
        unsafe {
            let segment = libc::shmget(libc::IPC_PRIVATE, len, 0o600);
            let attached = libc::shmat(segment, at, libc::SHM_REMAP);
            libc::shmctl(segment, libc::IPC_RMID, null_mut());
            assert_eq!(attached, at);
        }
    };
    for (at, len) in [(start, LEN), (start.wrapping_add(PAGES), PAGES)] {
        rig.survives(start, || {
            attach(at, len);
            // SAFETY: it is our segment.
            assert_eq!(unsafe { libc::shmdt(at) }, 0);
            anonymous(at, len);
        });
    }
    attach(start, LEN);
    (0..2).for_each(|_| assert_eq!(rig.exchange(start).unwrap_or(2), 2));
}

#[test]
fn a_buffer_in_two_mappings_is_kept_until_either_changes() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    // SAFETY: they are our pages. The advice only splits their mapping.
    let status = unsafe { libc::madvise(start, PAGES, libc::MADV_DONTDUMP) };
    assert_eq!(status, 0);
    rig.survives(start, || _ = anonymous(start.wrapping_add(PAGES), PAGES));
}

#[test]
fn after_brk() {
    let mut rig = Rig::new();
    // SAFETY: `malloc` is left with room below the break, and the assertion shows that it has not
    // moved the break since we did.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        drop(Vec::from_iter((0..256).map(|_| vec![1u8; 32 << 10])));
        let start = libc::sbrk(LEN as _);
        rig.survives(start, || {
            assert_eq!(libc::sbrk(0), start.add(LEN));
            libc::sbrk(-(LEN as isize));
            libc::sbrk(LEN as _);
        });
    }
}

#[test]
fn after_more_unmappings_than_the_log_holds() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN + PAGES));
    rig.survives(start, || {
        for offset in [0].into_iter().chain([LEN; 1100]) {
            // SAFETY: they are our pages.
            unsafe { libc::madvise(start.add(offset), PAGES, libc::MADV_DONTNEED) };
        }
    });
}

#[test]
fn after_another_thread_has_remapped() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    let address = start.expose_provenance();
    rig.survives(start, || {
        // SAFETY: it is our mapping, and this only asks whether it is there.
        let is_there = || unsafe { libc::msync(start, LEN, libc::MS_ASYNC) == 0 };
        // SAFETY: it is our mapping, which is not touched until it has been made again.
        let unmap =
            move || unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(address), LEN) };
        // We go on while that call may still be waiting for its event to be read.
        std::thread::spawn(unmap);
        until(|| !is_there());
        anonymous(start, LEN);
    });
}

#[test]
fn a_fork_leaves_the_parent_its_registration_and_the_child_its_bytes() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    rig.exchange(start);
    // SAFETY: the child makes only system calls.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let is_whole = *start.cast::<u8>().add(LEN - 1) == rig.byte;
            libc::_exit(libc::munmap(start, LEN) | i32::from(!is_whole));
        }
        assert_eq!(rig.exchange(start).unwrap_or(0), 0);
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    assert_eq!(rig.exchange(start).unwrap_or(0), 0);
}

#[test]
fn a_file_can_lose_pages_with_no_event_and_so_is_registered_each_time() {
    let (mut rig, file) = (Rig::new(), tempfile::tempfile_in("/dev/shm").unwrap());
    for flags in [MAP_SHARED, MAP_PRIVATE] {
        let start = map(null_mut(), LEN, flags, file.as_raw_fd());
        for _ in 0..3 {
            (file.set_len(0).and(file.set_len(LEN as u64))).unwrap();
            assert_eq!(rig.exchange(start).unwrap_or(2), 2);
        }
    }
}

#[test]
fn a_mapping_of_which_a_part_was_sent_can_still_grow() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), 3 * LEN));
    rig.exchange(start.wrapping_add(LEN));
    // SAFETY: it is our mapping.
    let moved = unsafe { libc::mremap(start, 3 * LEN, 9 * LEN, libc::MREMAP_MAYMOVE) };
    assert_ne!(moved, libc::MAP_FAILED);
    rig.exchange(moved.wrapping_add(LEN));
}

/// Pinned for reading, they would be the kernel's page of zeros, which a write replaces.
#[test]
fn pages_that_were_sent_while_read_only_are_sent_anew_once_written() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    // SAFETY: it is our mapping, and is only read while it is read-only.
    unsafe {
        libc::mprotect(start, LEN, PROT_READ);
        let zeros = CallerBytes::new(start.cast(), LEN);
        assert_eq!(rig.two.carry(zeros, filled(Kind::Device, LEN, 1)).1, READ);
        libc::mprotect(start, LEN, PROT_READ | PROT_WRITE);
    }
    rig.exchange(start);
}

/// The system test denies `userfaultfd`, or plays a kernel whose `fork` needs help.
#[test]
#[ignore = "it needs a kernel that allows no cache"]
fn without_the_kernels_help_nothing_is_kept() {
    let (mut rig, start) = (Rig::new(), anonymous(null_mut(), LEN));
    (0..3).for_each(|_| assert_eq!(rig.exchange(start), Some(2)));
    let [source, sink] = [1, 0].map(|byte| filled(Kind::Malloc, 100_000, byte));
    assert_eq!(rig.two.carry(source, sink).1, STAGED);
}
