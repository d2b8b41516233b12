//! What the driver's tests share.

use dev_mpi::{
    Buffer, Chunks, CommandError, Completion, Endpoint, Envelope, Fault, Kind, Pattern, Request,
    Ring, Status,
};
use kernel_sim::Port;
use kernel_sim::job::{self, Job};
use kernel_sim::open::Options;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

/// A length that goes with its envelope, and one that goes by offer and pull.
pub const SHORT: usize = 100;
pub const LONG: usize = 300_001;
pub const KINDS: [Kind; 2] = [Kind::Device, Kind::Malloc];
const PATTERN: Pattern = Pattern { seed: 1, bodies: 0 };

pub fn options() -> Options {
    Options::from_environment().unwrap()
}

pub fn ports(size: u32) -> Vec<Port> {
    transports::group(size, &options()).unwrap()
}

pub fn endpoints_with<const N: usize>(options: &Options) -> [Endpoint; N] {
    let mut ports = transports::group(N as u32, options).unwrap().into_iter();
    std::array::from_fn(|_| Endpoint::new(ports.next().unwrap()))
}

pub fn endpoints<const N: usize>() -> [Endpoint; N] {
    endpoints_with(&options())
}

pub fn rings<const N: usize>(slots: usize) -> [Ring; N] {
    endpoints().map(|endpoint| Ring::with_slots(endpoint, slots).unwrap())
}

pub fn room(len: usize) -> Buffer {
    Buffer::new(Kind::Malloc, len).unwrap()
}

/// Bytes that differ from those of any other number.
pub fn message_in(kind: Kind, number: u64, len: usize) -> Buffer {
    let mut buffer = Buffer::new(kind, len).unwrap();
    PATTERN.write(number, &mut buffer);
    buffer
}

pub fn message(number: u64, len: usize) -> Buffer {
    message_in(Kind::Malloc, number, len)
}

#[track_caller]
pub fn assert_message(bytes: &[u8], number: u64, len: usize) {
    assert_eq!(PATTERN.check(number, &bytes[..len]), Ok(()));
}

#[track_caller]
pub fn assert_received(done: Completion, number: u64, len: usize) {
    let outcome = done.outcome;
    assert_eq!((outcome.status, outcome.bytes), (Status::Ok, len as u64));
    assert_message(done.payload.bytes().unwrap(), number, len);
}

pub fn send(endpoint: &mut Endpoint, to: Envelope, number: u64, len: usize) -> Request {
    endpoint.send(to, message(number, len), len as u64)
}

pub fn receive(endpoint: &mut Endpoint, from: Envelope, len: usize) -> Request {
    endpoint.receive(from, room(len), len as u64)
}

/// Repeats `step` until it says yes.
#[track_caller]
pub fn eventually(mut step: impl FnMut() -> bool) {
    let since = Instant::now();
    while !step() {
        assert!(since.elapsed() < Duration::from_secs(300), "gave up");
        std::thread::yield_now();
    }
}

#[track_caller]
pub fn until(all: &mut [Endpoint], mut is_over: impl FnMut(&mut [Endpoint]) -> bool) {
    eventually(|| {
        all.iter_mut().for_each(|it| _ = it.progress());
        is_over(all)
    });
}

/// Steps every endpoint until a request of `all[owner]` has ended.
#[track_caller]
pub fn finish(all: &mut [Endpoint], owner: usize, request: Request) -> Completion {
    if !all[owner].is_done(&request) {
        until(all, |all| all[owner].is_done(&request));
    }
    all[owner].finish(request).unwrap()
}

/// A round trip on a communicator of its own, after which all that ranks 0 and 1 had sent each
/// other has arrived.
pub fn fence(all: &mut [Endpoint]) {
    for (from, to) in [(0, 1), (1, 0)] {
        let envelope = |peer: usize| Envelope {
            comm: 999,
            ..Envelope::new(peer as u32, 0)
        };
        let sent = send(&mut all[from], envelope(to), 0, 0);
        let received = receive(&mut all[to], envelope(from), 0);
        assert_received(finish(all, to, received), 0, 0);
        finish(all, from, sent);
    }
}

/// Writes `'p'` to every ring until `is_over`. Returns the failures that were reported.
#[track_caller]
pub fn poll_until(rings: &mut [Ring], is_over: impl Fn(&mut [Ring]) -> bool) -> Vec<CommandError> {
    let mut failures = Vec::new();
    eventually(|| {
        failures.extend(rings.iter_mut().filter_map(|ring| ring.poll().err()));
        is_over(rings)
    });
    failures
}

#[track_caller]
pub fn poll_out(rings: &mut [Ring]) -> Vec<CommandError> {
    poll_until(rings, |rings| rings.iter().all(|it| it.in_flight() == 0))
}

/// A message of any length that costs no memory: each 4,096th byte begins its own offset.
#[derive(Default)]
pub struct Milestones {
    pub seen: u64,
}

fn milestones(offset: u64, len: usize) -> impl Iterator<Item = (usize, [u8; 8])> {
    let last = (offset + len as u64).saturating_sub(7);
    let places = (offset.next_multiple_of(4096)..last).step_by(4096);
    places.map(move |at| ((at - offset) as usize, at.to_le_bytes()))
}

impl Chunks for Milestones {
    fn produce(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        for (at, milestone) in milestones(offset, into.len()) {
            into[at..][..8].copy_from_slice(&milestone);
        }
        Ok(())
    }

    fn consume(&mut self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        assert_eq!(offset, self.seen);
        for (at, milestone) in milestones(offset, from.len()) {
            assert_eq!(from[at..][..8], milestone);
        }
        self.seen += from.len() as u64;
        Ok(())
    }
}

/// A second process, which is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Runs the test named `test` again in a second process, where this call is `rank_0` and never
/// returns. Returns rank 1 of their job.
pub fn with_peer(test: &str, options: &Options, rank_0: fn(Endpoint)) -> (Endpoint, Process) {
    if std::env::var_os("ROLE_IN_TEST").is_some() {
        let job = Job::from_environment().unwrap().unwrap();
        rank_0(Endpoint::join(&job, options).unwrap());
        std::process::exit(0);
    }
    let mut command = job::this_program().unwrap();
    command
        .args([test, "--nocapture"])
        .env("ROLE_IN_TEST", "peer");
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    job::tether(&mut command, None);
    let (child, theirs) = job::spawn(command, 0, 2).unwrap();
    let (process, (served, ours)) = (Process(child), UnixStream::pair().unwrap());
    job::serve(vec![theirs, served], |_| {}).unwrap();
    let job = Job::over(ours, 1, 2).unwrap();
    (Endpoint::join(&job, options).unwrap(), process)
}

/// Keeps the second process away from its endpoint until its standard input closes.
pub fn compute() {
    std::io::read_to_string(std::io::stdin()).unwrap();
}
