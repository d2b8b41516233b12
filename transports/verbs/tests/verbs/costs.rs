//! What an emulated card's timing cannot show, counted from outside the transport.
#![allow(unsafe_code)]

use crate::stand_in;
use crate::support::*;
use kernel_sim::memory::{Buffer, Kind};
use kernel_sim::transport::Transport;
use nix::sys::mman::{ProtFlags, mprotect};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::NonNull;

const MIB: usize = 1 << 20;
const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: passed on.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn doorbells() -> u64 {
    match stand_in::is_in_use() {
        true => stand_in::total("doorbells"),
        // Soft-RoCE's doorbell is a `write`.
        false => proc_number("/proc/thread-self/io", "syscw:"),
    }
}

fn pinned_kib() -> u64 {
    match stand_in::is_in_use() {
        true => stand_in::total("registered_bytes") >> 10,
        false => proc_number("/proc/self/status", "VmPin:"),
    }
}

/// The first goes in several frames, and the later ones through blocks.
#[test]
fn a_message_of_64_kib_takes_one_doorbell_and_no_round_trip() {
    let (mut two, bytes) = (Two::connected(options()), vec![7; 64 << 10]);
    two.tend = false;
    for count in 1..=20 {
        two.send(&bytes);
        let before = doorbells();
        two.ends[0].flush();
        assert_eq!(doorbells(), before + 1);
        until(|| two.poll(1).messages == count);
    }
}

#[test]
fn a_batch_rings_one_doorbell() {
    let mut two = Two::connected(options());
    two.tend = false;
    let before = doorbells();
    (0..50).for_each(|_| assert!(two.ends[0].send(1, HEADER, &[7; 100])));
    assert_eq!(doorbells(), before);
    two.ends[0].flush();
    assert_eq!(doorbells(), before + 1);
    two.until(|two| two.heard[1].messages == 50);

    (0..4).for_each(|_| two.offer(filled(Kind::Device, READ_BYTES, 1)));
    two.until(|two| two.heard[1].offers.len() == 4);
    (0..4).for_each(|_| two.pull(filled(Kind::Device, READ_BYTES, 0)));
    let before = doorbells();
    two.ends[1].flush();
    assert_eq!(doorbells(), before + 1);
    (0..4).for_each(|_| assert_eq!(two.finish().1, READ));
}

/// The system test runs this under strace too, and finds only the cache's checks between the marks.
#[test]
fn steady_traffic_needs_no_registration_allocation_or_system_call() {
    let mut two = Two::connected(options());
    let mut all =
        [Kind::Device, Kind::Malloc].map(|kind| [1, 0].map(|it| filled(kind, 100_000, it)));
    let bytes = vec![7; 64 << 10];
    let mut round = |two: &mut Two| {
        (0..20).for_each(|size| two.send(&bytes[..100 * size]));
        two.send(&bytes);
        for buffers in &mut all {
            let [source, sink] = std::mem::take(buffers);
            let result;
            (*buffers, result) = two.carry(source, sink);
            assert_eq!(result, READ);
        }
    };
    (0..10).for_each(|_| round(&mut two));
    two.tend = false;
    let mark = |name: &str| assert!(!std::fs::exists(name).unwrap());
    let registrations = || stand_in::is_in_use().then(|| stand_in::total("registrations"));
    let before = (registrations(), ALLOCATIONS.get());
    mark("/steady-from");
    (0..20).for_each(|_| round(&mut two));
    mark("/steady-to");
    assert_eq!(ALLOCATIONS.get(), before.1);
    assert_eq!(registrations(), before.0);
    assert_eq!(two.heard[1].messages, 630);
}

/// The card reaches pinned pages whatever their protection. A copy of ours would crash, and a
/// second registration would fail.
#[test]
fn on_soft_roce_device_memory_is_registered_once_and_never_copied() {
    let protect = |buffers: &[Buffer; 2], flags| {
        for buffer in buffers {
            // SAFETY: these are whole pages of our own.
            unsafe { mprotect(NonNull::from(&**buffer).cast(), buffer.len(), flags) }.unwrap();
        }
    };
    let mut two = Two::connected(options());
    let [source, sink] = [1, 0].map(|byte| filled(Kind::Device, 3 * MIB, byte));
    let (mut buffers, _) = two.carry(source, sink);
    buffers[0].fill(2);
    protect(&buffers, ProtFlags::PROT_NONE);
    let [source, sink] = buffers;
    let (buffers, result) = two.carry(source, sink);
    protect(&buffers, READ_WRITE);
    assert_eq!(result, READ);
    assert!(buffers[1].iter().all(|&byte| byte == 2));
}

#[test]
fn a_read_needs_nothing_of_the_sender() {
    let mut two = Two::connected(options());
    two.offer(filled(Kind::Malloc, MIB, 1));
    two.pull(filled(Kind::Malloc, MIB, 0));
    until(|| !two.poll(1).ended.is_empty());
    assert_eq!(two.finish().1, READ);
}

#[test]
fn memory_is_unpinned_when_it_is_freed() {
    let mut two = Two::connected(options());
    two.poll(0);
    two.poll(1);
    let before = pinned_kib();
    // So long that `free` unmaps it.
    for (kind, len) in [(Kind::Malloc, 33 * MIB), (Kind::Device, MIB)] {
        let (buffers, result) = two.carry(filled(kind, len, 1), filled(kind, len, 0));
        assert_eq!(result, READ);
        assert!(pinned_kib() >= before + 2 * len as u64 / 1024);
        drop(buffers);
        two.until(|_| pinned_kib() == before);
    }
}

#[test]
fn unpulled_small_offers_pin_nothing() {
    const OFFERS: usize = 100_000;
    let mut two = Two::connected(options());
    two.tend = false;
    let before = pinned_kib();
    let kind = |at| {
        if at % 100 == 0 {
            Kind::Device
        } else {
            Kind::Malloc
        }
    };
    (0..OFFERS).for_each(|at| two.offer(filled(kind(at), 8, 7)));
    two.until(|two| two.heard[1].offers.len() == OFFERS);
    assert!(pinned_kib() <= before);
    two.pull(filled(Kind::Malloc, 8, 0));
    let ([_, sink], result) = two.finish();
    assert_eq!((&*sink, result), (&[7; 8][..], STAGED));
}
