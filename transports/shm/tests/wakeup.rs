//! Sleeping on the real kernel, with membarrier and without. loom has the interleavings.

#[allow(dead_code, reason = "the rest is for other tests")]
#[path = "../../../kernel-sim/tests/common/mod.rs"]
mod common;
#[path = "../../../kernel-sim/tests/common/seccomp.rs"]
mod seccomp;

use common::Log;
use devmpi_shm::Shm;
use kernel_sim::transport::Transport;
use libtest_mimic::{Arguments, Completion, Trial};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::time::Duration;

fn main() {
    let tests: [(_, fn() -> _); _] = [
        ("a_sleep_has_no_limit_and_a_message_ends_it", allowed),
        ("a_sleep_has_a_limit_if_either_end_lacks_membarrier", denied),
    ];
    let tests = tests.map(|(name, test)| Trial::ignorable_test(name, move || Ok(test())));
    libtest_mimic::run(&Arguments::from_args(), tests.into()).exit()
}

fn sender_to(receiver: &str) -> Shm {
    let mut sender = Shm::new(0, 2).unwrap();
    sender.connect(1, receiver);
    sender
}

/// Sleeps and is woken, after stretches of traffic of every length. Returns each sleep's limit.
fn limits(sender: &mut Shm, receiver: &mut Shm) -> Vec<Option<Duration>> {
    let is_readable = |shm: &Shm| {
        let watched = PollFd::new(shm.descriptor().unwrap(), PollFlags::POLLIN);
        poll(&mut [watched], PollTimeout::ZERO) == Ok(1)
    };
    let sleep_after = |messages| {
        (0..messages).for_each(|_| assert!(sender.send(1, [0; 3], b"busy")));
        while receiver.poll(true, &mut Log::default()) {}
        let limit = receiver.arm();
        assert!(!is_readable(receiver));
        assert!(sender.send(1, [0; 3], b"wake"));
        assert!(is_readable(receiver));
        limit
    };
    (0..100).map(sleep_after).collect()
}

fn allowed() -> Completion {
    // SAFETY: it only asks.
    #[allow(unsafe_code)]
    let commands = unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_QUERY, 0, 0) };
    if commands.max(0) as libc::c_int & libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED == 0 {
        return Completion::ignored_with("this kernel has no expedited membarrier");
    }
    let mut receiver = Shm::new(1, 2).unwrap();
    let limits = limits(&mut sender_to(&receiver.address()), &mut receiver);
    assert!(limits.iter().all(Option::is_none));

    // A sender waits for room in a channel that its receiver has not mapped yet.
    let idle = Shm::new(1, 2).unwrap();
    let mut sender = sender_to(&idle.address());
    while sender.send(1, [0; 3], b"fill") {}
    assert_eq!(sender.arm(), None);
    Completion::Completed
}

fn sandboxed<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let work = || seccomp::deny(libc::SYS_membarrier).then(work);
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn denied() -> Completion {
    let mut receiver = Shm::new(1, 2).unwrap();
    let address = receiver.address();
    let Some(mut sender) = sandboxed(|| sender_to(&address)) else {
        return Completion::ignored_with("there is no seccomp to deny the call with");
    };
    let denied_to_sender = limits(&mut sender, &mut receiver);
    assert!(denied_to_sender.iter().all(Option::is_some));

    // The receiver's sandbox begins after it has registered.
    let mut receiver = Shm::new(1, 2).unwrap();
    let mut sender = sender_to(&receiver.address());
    let denied_to_receiver = sandboxed(|| limits(&mut sender, &mut receiver)).unwrap();
    assert!(denied_to_receiver.iter().all(Option::is_some));
    Completion::Completed
}
