//! What only the shm transport promises: its copy paths, and its listener.
#![allow(unsafe_code)]

use crate::support::*;
use dev_mpi::{Buffer, Endpoint, Envelope, Kind, Request};
use kernel_sim::memory::sealed_memfd;
use kernel_sim::open::Options;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr,
};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;

const LEN: usize = (3 << 20) + 5;

fn shm() -> Options {
    let transport = Some("shm".into());
    Options {
        transport,
        ..Options::default()
    }
}

fn receive_into(endpoint: &mut Endpoint, kind: Kind, tag: u32) -> Request {
    let sink = Buffer::new(kind, LEN).unwrap();
    endpoint.receive(Envelope::new(0, tag), sink, LEN as u64)
}

/// Posts a send from each kind of memory, tagged by its kind, and only then goes off to compute.
fn post_and_compute(mut endpoint: Endpoint) {
    let sends = [Kind::Device, Kind::Device, Kind::Malloc].map(|kind| {
        endpoint.send(
            Envelope::new(1, kind as u32),
            message_in(kind, 1, LEN),
            LEN as u64,
        )
    });
    compute();
    for sent in sends {
        endpoint.wait(sent);
    }
}

#[test]
fn device_memory_is_received_while_its_sender_computes() {
    let (mut endpoint, _process) = with_peer("device_memory_is_received", &shm(), post_and_compute);
    for (sink, path) in [(Kind::Device, "split copy"), (Kind::Malloc, "single copy")] {
        let received = receive_into(&mut endpoint, sink, Kind::Device as u32);
        assert_received(endpoint.wait(received), 1, LEN);
        assert_eq!(endpoint.take_paths(), [(path, 1)]);
    }
}

#[test]
fn device_memory_is_sent_while_its_receiver_computes() {
    let mut all = endpoints_with::<2>(&shm());
    let source = message_in(Kind::Device, 1, LEN);
    let sent = all[0].send(Envelope::new(1, 0), source, LEN as u64);
    fence(&mut all);
    let received = receive_into(&mut all[1], Kind::Device, 0);
    all[0].wait(sent).payload.bytes_mut().unwrap().fill(0);
    assert_received(finish(&mut all, 1, received), 1, LEN);
}

/// Whether the kernel lets this thread read `process`. If it does, address 0 is the only obstacle.
fn may_read(process: &Process) -> bool {
    let (process, mut byte) = (Pid::from_raw(process.0.id() as i32), [0]);
    let from = [RemoteIoVec { base: 0, len: 1 }];
    process_vm_readv(process, &mut [IoSliceMut::new(&mut byte)], &from) == Err(Errno::EFAULT)
}

fn receive_ordinary_memory(mut endpoint: Endpoint, mut process: Process) {
    let from = Envelope::new(0, Kind::Malloc as u32);
    endpoint.wait_until(|endpoint| endpoint.probe(from).is_some());
    let (received, mut path) = (
        receive_into(&mut endpoint, Kind::Malloc, from.tag),
        "process_vm_readv",
    );
    if !may_read(&process) {
        for _ in 0..20 {
            endpoint.progress();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert!(!endpoint.is_done(&received));
        drop(process.0.stdin.take());
        path = "staged copy";
    }
    assert_received(endpoint.wait(received), 1, LEN);
    assert_eq!(endpoint.take_paths(), [(path, 1)]);
}

#[test]
fn ordinary_memory_is_read_from_a_sender_that_computes_if_the_kernel_allows() {
    let (endpoint, process) = with_peer("ordinary_memory_is_read", &shm(), post_and_compute);
    receive_ordinary_memory(endpoint, process);
}

/// Makes `process_vm_readv` fail in this thread. An emulator has neither filters nor that call.
fn deny_process_vm_readv() {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_process_vm_readv as u32,
        ),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: steps.as_mut_ptr(),
    };
    nix::sys::prctl::set_no_new_privs().unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads the program, which outlives the call.
    unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
}

#[test]
fn where_process_vm_readv_is_denied_ordinary_memory_waits_for_its_sender() {
    let (endpoint, process) = with_peer("where_process_vm_readv", &shm(), post_and_compute);
    let receiving = std::thread::spawn(move || {
        deny_process_vm_readv();
        assert!(!may_read(&process));
        receive_ordinary_memory(endpoint, process);
    });
    receiving.join().unwrap();
}

/// The sender comes back after every number of the receiver's polls, and reuses its buffer.
#[test]
fn a_sender_may_come_back_at_any_point_of_a_take_over() {
    let mut all = endpoints_with::<2>(&shm());
    for (kind, polls) in KINDS
        .into_iter()
        .flat_map(|it| (0..16).map(move |polls| (it, polls)))
    {
        let sent = all[0].send(
            Envelope::new(1, 0),
            message_in(kind, polls, LEN),
            LEN as u64,
        );
        fence(&mut all);
        let received = receive_into(&mut all[1], kind, 0);
        for _ in 0..polls {
            all[1].progress();
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
        finish(&mut all, 0, sent)
            .payload
            .bytes_mut()
            .unwrap()
            .fill(0);
        assert_received(finish(&mut all, 1, received), polls, LEN);
    }
}

#[test]
fn strangers_at_the_socket_are_turned_away_and_disturb_nobody() {
    let mut all = endpoints_with::<2>(&shm());
    let address = all[0].port().route(1).unwrap().address();
    let name = UnixAddr::new_abstract(address.rsplit('/').nth(1).unwrap().as_bytes()).unwrap();
    let call = || {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let stranger =
            socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None).unwrap();
        socket::connect(stranger.as_raw_fd(), &name).unwrap();
        stranger
    };
    // Rank 1's hello in all but the key.
    let hello = [1_u32, 1, 0, 0, 0, 0].map(u32::to_ne_bytes).concat();
    let file = sealed_memfd("stranger", 4096).unwrap();
    let notes: [(&[u8], usize); 5] = [
        (&hello, 1),
        (&hello, 0),
        (&hello, 9),
        (b"?", 1),
        (&[0xff; 5000], 0),
    ];
    // Once before rank 1 has connected, and once after.
    for _ in 0..2 {
        let _silent = call();
        drop(call());
        for (bytes, files) in notes {
            let (stranger, files) = (call(), vec![file.as_raw_fd(); files]);
            let rights = (!files.is_empty()).then(|| ControlMessage::ScmRights(&files));
            let (stranger_fd, flags) = (stranger.as_raw_fd(), MsgFlags::empty());
            socket::sendmsg::<()>(
                stranger_fd,
                &[IoSlice::new(bytes)],
                rights.as_slice(),
                flags,
                None,
            )
            .unwrap();
            until(&mut all, |_| {
                socket::recv(stranger_fd, &mut [0], flags) == Ok(0)
            });
        }
        fence(&mut all);
        assert_eq!(all[0].counters().lost, 0);
    }
}
