//! Receiving ordinary memory from a sender that computes, with and without `process_vm_readv`.
//!
//! Only a run can tell whether the kernel allows that call, and Rust's own harness cannot skip a
//! test once it has begun.

#[path = "../../kernel-sim/tests/common/seccomp.rs"]
mod seccomp;
#[allow(dead_code, reason = "the rest is for the driver's tests")]
#[path = "driver/support.rs"]
mod support;

use dev_mpi::{Buffer, Endpoint, Envelope, Kind, Request};
use kernel_sim::open::Options;
use libtest_mimic::{Arguments, Completion, Trial};
use nix::errno::Errno;
use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::io::IoSliceMut;
use support::*;

const LEN: usize = (3 << 20) + 5;
const ALLOWED: &str = "ordinary_memory_is_read_from_a_sender_that_computes";
const DENIED: &str = "where_process_vm_readv_is_denied_the_receiver_waits_for_its_sender";

fn main() {
    let tests = vec![
        Trial::ignorable_test(ALLOWED, || Ok(allowed())),
        Trial::ignorable_test(DENIED, || Ok(denied())),
    ];
    libtest_mimic::run(&Arguments::from_args(), tests).exit()
}

/// Starts a sender that posts a send and goes off to compute.
fn with_sender(test: &str) -> (Endpoint, Process) {
    let options = Options {
        transport: Some("shm".into()),
        ..Options::default()
    };
    with_peer(test, &options, |mut endpoint| {
        let source = message_in(Kind::Malloc, 1, LEN);
        let sent = endpoint.send(Envelope::new(1, 0), source, LEN as u64);
        compute();
        endpoint.wait(sent);
    })
}

fn receive(endpoint: &mut Endpoint) -> Request {
    let (from, sink) = (Envelope::new(0, 0), Buffer::new(Kind::Malloc, LEN));
    while endpoint.probe(from).is_none() {
        endpoint.progress();
        std::thread::yield_now();
    }
    endpoint.receive(from, sink.unwrap(), LEN as u64)
}

/// Whether the kernel lets this thread read `process`. If it does, address 0 is the only obstacle.
fn may_read(process: &Process) -> bool {
    let (process, mut byte) = (Pid::from_raw(process.0.id() as i32), [0]);
    let from = [RemoteIoVec { base: 0, len: 1 }];
    process_vm_readv(process, &mut [IoSliceMut::new(&mut byte)], &from) == Err(Errno::EFAULT)
}

fn allowed() -> Completion {
    let (mut endpoint, process) = with_sender(ALLOWED);
    if !may_read(&process) {
        return Completion::ignored_with("process_vm_readv is denied here");
    }
    let received = receive(&mut endpoint);
    assert_received(endpoint.wait(received), 1, LEN);
    assert_eq!(endpoint.take_paths(), [("process_vm_readv", 1)]);
    Completion::Completed
}

fn denied() -> Completion {
    let (mut endpoint, mut process) = with_sender(DENIED);
    // A thread of its own, since a filter cannot be taken off.
    let receiving = std::thread::spawn(move || {
        if !seccomp::deny(libc::SYS_process_vm_readv) && may_read(&process) {
            return Completion::ignored_with("there is no seccomp to deny the call with");
        }
        let received = receive(&mut endpoint);
        for _ in 0..20 {
            endpoint.progress();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert!(!endpoint.is_done(&received));
        drop(process.0.stdin.take());
        assert_received(endpoint.wait(received), 1, LEN);
        assert_eq!(endpoint.take_paths(), [("staged copy", 1)]);
        Completion::Completed
    });
    receiving.join().unwrap()
}
