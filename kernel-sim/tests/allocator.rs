//! The allocator of device memory, and what a fork does to it and to descriptors.
#![allow(unsafe_code)]

#[allow(dead_code, reason = "the rest is for transports")]
mod common;

use common::{in_a_process_of_its_own, use_up_descriptors};
use kernel_sim::descriptor::{self, Private, above_stdio};
use kernel_sim::memory::{Buffer, Extent, Kind, Payload, SharedBytes, locate};
use nix::sys::resource::{Resource, UsageWho, getrusage, setrlimit};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MIB: usize = 1 << 20;

fn filled(len: usize, byte: u8) -> Arc<Extent> {
    let extent = Extent::unzeroed(len).unwrap();
    // SAFETY: the extent is new, and has that many bytes.
    unsafe { extent.start().write_bytes(byte, extent.size()) };
    extent
}

fn bytes(extent: &Extent) -> &[u8] {
    // SAFETY: nobody writes to it while a test looks.
    unsafe { std::slice::from_raw_parts(extent.start().as_ptr(), extent.size()) }
}

/// Forks. The child runs `check` after the parent has run `meanwhile`, and it must hold.
fn in_a_child(check: impl FnOnce() -> bool, meanwhile: impl FnOnce()) {
    let (mut told, mut tell) = std::io::pipe().unwrap();
    // SAFETY: the child uses only the allocators, which are ready for a fork.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        drop(tell);
        let holds = told.read_exact(&mut [0]).is_ok() && check();
        // SAFETY: it takes any number.
        unsafe { libc::_exit((!holds).into()) }
    };
    meanwhile();
    tell.write_all(&[0]).unwrap();
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}

#[test]
fn threads_get_blocks_that_never_overlap_and_zeros_when_they_ask() {
    let churn = |seed: u8| {
        let (mut random, mut live) = (SmallRng::seed_from_u64(seed.into()), Vec::new());
        for _ in 0..1000 {
            let len = random.random_range(0..MIB / 2) >> random.random_range(0..8);
            if random.random_ratio(1, 4) {
                let mut buffer = Buffer::new(Kind::Device, len).unwrap();
                assert!(*buffer == vec![0; len]);
                buffer.fill(0xff);
            }
            let byte = random.random();
            live.push((filled(len, byte), byte));
            while !live.is_empty() && random.random_ratio(live.len().min(60) as u32, 80) {
                let (extent, byte) = live.swap_remove(random.random_range(0..live.len()));
                assert!(bytes(&extent) == vec![byte; extent.size()]);
                assert!(Arc::ptr_eq(&locate(bytes(&extent)).unwrap(), &extent));
            }
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || churn(seed))));
}

#[test]
fn freed_neighbours_merge_and_are_used_again_with_no_page_fault() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let [first, second, third] = [1, 2, 3].map(|byte| filled(MIB, byte));
    let start = first.start();
    drop((first, third, second));
    let faults = || getrusage(UsageWho::RUSAGE_THREAD).map(|it| it.minor_page_faults());
    let before = faults().unwrap();
    assert_eq!(filled(3 * MIB, 4).start(), start);
    assert!(faults().unwrap() - before < 200);
}

fn file_of(extent: &Extent) -> std::fs::File {
    // SAFETY: the tests only read it.
    unsafe { extent.segment().file() }
        .unwrap()
        .try_clone()
        .unwrap()
}

#[test]
fn most_freed_memory_goes_back_to_the_system() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let blocks = Vec::from_iter((0..60).map(|_| filled(MIB, 1)));
    let file = file_of(&blocks[0]);
    let held = || file.metadata().unwrap().blocks() as usize * 512;
    assert!(held() >= 60 * MIB);
    drop(blocks);
    assert!(held() <= 32 * MIB);
}

#[test]
fn an_abandoned_range_is_left_to_the_peer() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let [abandoned, _keeps_the_segment] = [7, 8].map(|byte| filled(MIB, byte));
    let file = file_of(&abandoned);
    abandoned.abandon();
    drop(abandoned);
    let (_later, mut seen) = ([1, 2].map(|byte| filled(MIB, byte)), vec![0; MIB]);
    file.read_exact_at(&mut seen, 0).unwrap();
    assert!(seen == vec![7; MIB]);
}

#[test]
fn a_file_size_limit_refuses_only_what_exceeds_it() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    setrlimit(Resource::RLIMIT_FSIZE, 1_000_000, 1_000_000).unwrap();
    let error = Buffer::new(Kind::Device, MIB).unwrap_err();
    assert!(error.to_string().contains("ulimit -f"), "{error}");
    let blocks = std::iter::from_fn(|| Buffer::new(Kind::Device, MIB / 2).ok());
    assert_eq!(Vec::from_iter(blocks).len(), 64);
}

#[test]
fn a_forked_child_has_a_snapshot_of_every_buffer() {
    let new = || -> [Payload; 2] {
        let (pooled, alone) = (Buffer::new(Kind::Device, MIB), SharedBytes::new(MIB));
        [pooled.unwrap().into(), alone.unwrap().into()]
    };
    let [written, freed, childs] = [(); 3].map(|()| std::cell::RefCell::new(new()));
    let set = |buffers: &mut [Payload; 2], byte| {
        (buffers.iter_mut()).for_each(|it| it.consume(9999, &[byte]).unwrap());
    };
    let has = |buffers: &[Payload; 2], byte| {
        buffers.iter().all(|it| {
            let mut seen = [1; 10_000];
            it.source().unwrap().part(0, seen.len()).copy_to(&mut seen);
            (seen[0], seen[9999]) == (0, byte)
        })
    };
    for buffers in [&written, &freed, &childs] {
        set(&mut buffers.borrow_mut(), 7);
    }
    let child = || {
        set(&mut childs.borrow_mut(), 1);
        drop(childs.take());
        set(&mut new(), 2);
        let is_ordinary = locate(written.borrow()[0].source().unwrap()).is_none();
        has(&written.borrow(), 7) && has(&freed.borrow(), 7) && is_ordinary
    };
    in_a_child(child, || {
        set(&mut written.borrow_mut(), 3);
        drop(freed.take());
    });
    assert!(has(&childs.borrow(), 7) && has(&new(), 0));
}

#[test]
fn a_child_can_allocate_whatever_other_threads_were_doing() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                drop((SharedBytes::new(1), Extent::unzeroed(1)));
            }
        });
        (0..20).for_each(|_| in_a_child(|| Buffer::new(Kind::Device, 1).is_ok(), || ()));
        is_over.store(true, Relaxed);
    });
}

#[test]
fn a_child_does_not_hold_a_private_socket_even_with_no_descriptor_free() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    let (ours, mut peers) = UnixStream::pair().unwrap();
    let ours = Private::new(|| std::io::Result::Ok(ours)).unwrap();
    let number = ours.as_raw_fd();
    peers.set_nonblocking(true).unwrap();
    let mut files = use_up_descriptors();
    // Room for the pipe.
    files.truncate(files.len() - 2);
    // SAFETY: it only asks.
    let is_taken = || unsafe { libc::fcntl(number, libc::F_GETFD) } >= 0;
    in_a_child(is_taken, || {
        drop(ours);
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
        while peers.read(&mut [0]).ok() != Some(0) {
            assert!(std::time::Instant::now() < deadline);
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_closed_standard_descriptor_is_passed_over_and_stays_closed() {
    if in_a_process_of_its_own().is_some() {
        return;
    }
    nix::unistd::close(0).unwrap();
    let open = || std::fs::File::open("/").unwrap().as_raw_fd();
    let nested = || [descriptor::event().unwrap().as_raw_fd(), open()];
    assert!(above_stdio(nested).iter().all(|&number| number > 2));
    assert_eq!(open(), 0);
}
