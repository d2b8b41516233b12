//! Failures that a card reports without a completion. Soft-RoCE has none, so a pipe stands in for
//! the descriptor that libibverbs reads them from.
#![allow(unsafe_code)]

use crate::support::*;
use devmpi_verbs::Card;
use kernel_sim::queue_pair::{Adapter, Settings};
use kernel_sim::transport::Transport;
use nix::fcntl::OFlag;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};

const PORT_ERROR: u64 = 10;
const DEVICE_FATAL: u64 = 8;

/// Has the card that was opened first report events of these types.
fn report(types: &[u64]) {
    let is_for_events = |number: &RawFd| {
        let target = fs::read_link(format!("/proc/self/fd/{number}"));
        target.is_ok_and(|it| it.ends_with("anon_inode:[infinibandevent]"))
    };
    let events = (0..100).find(is_for_events).unwrap();
    let (reader, writer) = nix::unistd::pipe2(OFlag::O_NONBLOCK).unwrap();
    // SAFETY: the descriptor stays open, and the library's to close.
    assert_eq!(unsafe { libc::dup2(reader.as_raw_fd(), events) }, events);
    // The kernel's `ib_uverbs_async_event_desc`, on a little-endian machine.
    let words = types.iter().flat_map(|&kind| [1, kind]);
    let bytes = Vec::from_iter(words.flat_map(u64::to_le_bytes));
    File::from(writer).write_all(&bytes).unwrap();
}

#[test]
fn a_card_that_fails_with_no_work_outstanding_loses_its_peers_and_tells_them() {
    let mut two = Two::connected(options());
    report(&[PORT_ERROR, DEVICE_FATAL]);
    two.until(|two| two.heard.iter().all(|heard| heard.loss.is_some()));
    let why = "rxe0 reports local catastrophic error";
    assert_eq!(two.heard[0].loss.as_deref(), Some(why));
    assert_eq!(two.heard[1].loss, Some(format!("it gave up: {why}")));
}

#[test]
fn a_port_that_goes_down_for_a_while_loses_nobody() {
    let mut two = Two::connected(options());
    report(&[PORT_ERROR]);
    two.poll(0);
    assert!(two.ends[0].send(1, HEADER, b"still here"));
    two.until(|two| two.heard[1].messages == 1);
    assert_eq!(two.heard[0].loss, None);
}

#[test]
fn a_tool_that_only_polls_learns_that_its_card_has_failed() {
    let mut card = Card::open(&options()).unwrap();
    card.open(&Settings::default(), &[]).unwrap();
    assert_eq!(card.poll(&mut Vec::new()), Ok(false));
    report(&[DEVICE_FATAL]);
    until(|| (card.poll(&mut Vec::new())).is_err_and(|it| it.0.contains("catastrophic")));
}
