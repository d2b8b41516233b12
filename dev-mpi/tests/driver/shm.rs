//! What only the shm transport promises: its copy paths, and its listener.

use crate::support::*;
use dev_mpi::{Buffer, Endpoint, Envelope, Kind, Request};
use kernel_sim::memory::sealed_memfd;
use kernel_sim::open::Options;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr,
};
use std::io::IoSlice;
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

/// Posts two sends from device memory, and only then goes off to compute.
fn post_and_compute(mut endpoint: Endpoint) {
    let sends = [Kind::Device; 2].map(|kind| {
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
    all[0].wait(sent).payload.into_buffer().unwrap().fill(0);
    assert_received(finish(&mut all, 1, received), 1, LEN);
}

#[test]
fn a_waiting_receiver_soon_takes_in_a_short_send_of_device_memory() {
    const LEN: usize = 48 << 10;
    let mut all = endpoints_with::<2>(&shm());
    fence(&mut all);
    let source = message_in(Kind::Device, 1, LEN);
    let sent = all[0].send(Envelope::new(1, 0), source, LEN as u64);
    fence(&mut all);
    assert!(!all[0].is_done(&sent));
    // Far less than a sender without credit waits.
    all[1].keep_waiting();
    std::thread::sleep(std::time::Duration::from_micros(10));
    all[1].keep_waiting();
    finish(&mut all, 0, sent);
    let received = receive(&mut all[1], Envelope::new(0, 0), LEN);
    assert_received(finish(&mut all, 1, received), 1, LEN);
}

#[test]
fn sends_of_device_memory_past_the_credit_do_not_wait_a_millisecond_each() {
    const LEN: usize = 48 << 10;
    let mut all = endpoints_with::<2>(&shm());
    for number in 0..40 {
        let source = message_in(Kind::Device, number, LEN);
        let sent = all[0].send(Envelope::new(1, 0), source, LEN as u64);
        until(&mut all, |all| {
            // The first send past 1 MiB waits until the receiver's patience ends.
            let next_look = all[1].keep_waiting().unwrap_or_default();
            assert!(number < 25 || next_look.as_micros() < 100, "{next_look:?}");
            all[0].is_done(&sent)
        });
        finish(&mut all, 0, sent);
    }
    for number in 0..40 {
        let received = receive(&mut all[1], Envelope::new(0, 0), LEN);
        assert_received(finish(&mut all, 1, received), number, LEN);
    }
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
            .into_buffer()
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
