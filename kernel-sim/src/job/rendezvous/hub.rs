//! The hub: gathers the nodes, serves the job's store, and decides how the job has ended.

use super::message::{self, Hello, MAX_NODE_RANKS, MAX_RANKS, Place, ToHub, ToNode, Verdict};
use crate::Rank;
use crate::job::pmi1::store::Store;
use itertools::Itertools;
use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a node may take to report once it is told to stop, or to make room for a message.
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// How long the nodes get to take the verdict before their connections are closed.
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);
/// A node that sends faster than the hub works is held back once so many messages wait.
const QUEUE: usize = 256;
const READER_STACK: usize = 256 << 10;
/// The most names that one message spells out.
const MAX_LISTED: usize = 8;

enum Input {
    Connected(UnixStream),
    /// From the connection of this number. An error is its last.
    Read(usize, io::Result<ToHub>),
}

/// A handle on the hub's thread.
#[derive(Debug)]
pub struct Hub {
    inputs: SyncSender<Input>,
    is_gathering: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Hub {
    /// Starts the hub of a job of so many `nodes`.
    pub fn start(nodes: u32) -> io::Result<Self> {
        let (sender, inputs) = mpsc::sync_channel(QUEUE);
        let is_gathering = Arc::new(AtomicBool::new(true));
        let session = Session {
            sender: sender.clone(),
            inputs,
            is_gathering: is_gathering.clone(),
            connections: HashMap::new(),
            accepted: 0,
        };
        let thread = thread::Builder::new().name("hub".to_owned());
        Ok(Self {
            inputs: sender,
            is_gathering,
            thread: thread.spawn(move || session.run(nodes))?,
        })
    }

    /// Takes a node's connection, which may be any blocking stream socket.
    pub fn admit(&self, connection: UnixStream) {
        // A hub that has ended closes it.
        let _ = self.inputs.send(Input::Connected(connection));
    }

    /// Whether it still waits for nodes.
    pub fn is_gathering(&self) -> bool {
        self.is_gathering.load(Relaxed)
    }

    /// Waits until the nodes have the verdict.
    pub fn finish(self) {
        self.thread.join().expect("the hub does not panic");
    }
}

/// A node that has said hello.
struct Member {
    connection: usize,
    name: String,
    ranks: Range<Rank>,
    report: Option<Verdict>,
}

struct Session {
    /// For the threads that read the connections.
    sender: SyncSender<Input>,
    inputs: Receiver<Input>,
    is_gathering: Arc<AtomicBool>,
    connections: HashMap<usize, Arc<UnixStream>>,
    accepted: usize,
}

impl Session {
    fn run(mut self, nodes: u32) {
        let members = self.gather(nodes);
        self.is_gathering.store(false, Relaxed);
        let verdict = members.map_or_else(Verdict::failure, |members| self.serve(members));
        self.broadcast(&ToNode::End(verdict));
        // Closing a socket that has unread bytes would discard what it has not yet delivered.
        let deadline = Instant::now() + TIME_TO_LEAVE;
        while !self.connections.is_empty() && self.next(Some(deadline)).is_some() {}
        for connection in self.connections.values() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// The next message of an open connection, or `None` once the deadline has passed.
    fn next(&mut self, deadline: Option<Instant>) -> Option<(usize, io::Result<ToHub>)> {
        loop {
            let left = match deadline {
                Some(deadline) => deadline.checked_duration_since(Instant::now())?,
                None => Duration::MAX,
            };
            match self.inputs.recv_timeout(left).ok()? {
                Input::Connected(socket) if self.is_gathering.load(Relaxed) => {
                    // If this fails the connection is closed, and its node tries again.
                    let _ = self.accept(socket);
                }
                Input::Read(from, message) if self.connections.contains_key(&from) => {
                    if message.is_err() {
                        self.close(from);
                    }
                    return Some((from, message));
                }
                _ => {}
            }
        }
    }

    fn accept(&mut self, socket: UnixStream) -> io::Result<()> {
        socket.set_write_timeout(Some(TIME_TO_ANSWER))?;
        let (socket, number, sender) = (Arc::new(socket), self.accepted, self.sender.clone());
        let shared = socket.clone();
        let read = move || {
            let mut reader = BufReader::new(&*shared);
            loop {
                let message = message::receive(&mut reader);
                let is_last = message.is_err();
                if sender.send(Input::Read(number, message)).is_err() || is_last {
                    return;
                }
            }
        };
        thread::Builder::new()
            .stack_size(READER_STACK)
            .spawn(read)?;
        self.connections.insert(number, socket);
        self.accepted += 1;
        Ok(())
    }

    fn close(&mut self, connection: usize) {
        if let Some(socket) = self.connections.remove(&connection) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// If it fails, the connection's reader reports the loss.
    fn send(&self, connection: usize, message: &ToNode) {
        if let Some(socket) = self.connections.get(&connection) {
            let _ = message::send(socket, message).or_else(|_| socket.shutdown(Shutdown::Both));
        }
    }

    fn broadcast(&self, message: &ToNode) {
        (self.connections.keys()).for_each(|&connection| self.send(connection, message));
    }

    /// Waits for all `nodes`, until the first of them runs out of patience, and ranks them.
    fn gather(&mut self, nodes: u32) -> Result<Vec<Member>, String> {
        let mut joined = HashMap::<usize, Hello>::new();
        let mut deadline: Option<Instant> = None;
        while joined.len() < nodes as usize {
            let Some((from, message)) = self.next(deadline) else {
                let missing = nodes as usize - joined.len();
                let verb = if missing == 1 { "is" } else { "are" };
                let names = list(joined.values().map(|it| &it.name));
                return Err(format!(
                    "the time to join is up, and {missing} of {nodes} nodes {verb} missing; \
                     these have joined: {names}"
                ));
            };
            match (joined.get(&from), message) {
                (None, Ok(ToHub::Hello(version, hello))) => {
                    check(&version, &hello, nodes, joined.values())?;
                    let theirs = Instant::now() + hello.patience();
                    deadline = Some(deadline.map_or(theirs, |it| it.min(theirs)));
                    joined.insert(from, hello);
                    self.send(from, &ToNode::Admitted);
                }
                // A measuring tool may have the same key.
                (None, _) => self.close(from),
                (Some(node), message) => return Err(lost(&node.name, message.err())),
            }
        }
        let surplus = self.connections.keys().copied();
        for connection in Vec::from_iter(surplus.filter(|it| !joined.contains_key(it))) {
            self.close(connection);
        }
        let mut size = 0;
        let ranked = (joined.into_iter()).sorted_by_cached_key(|it| name_order(&it.1.name));
        let members = Vec::from_iter(ranked.map(|(connection, hello)| {
            size += hello.ranks;
            Member {
                connection,
                name: hello.name,
                ranks: size - hello.ranks..size,
                report: None,
            }
        }));
        match size {
            ..=MAX_RANKS => Ok(members),
            _ => Err(format!("a job has at most {MAX_RANKS} ranks, not {size}")),
        }
    }

    /// Starts the job, and serves it until every node has reported or is lost.
    fn serve(&mut self, mut members: Vec<Member>) -> Verdict {
        let ranks = members.iter().zip(0..);
        let nodes =
            Vec::from_iter(ranks.flat_map(|(it, node)| it.ranks.clone().map(move |_| node)));
        let mut store = Store::new(&nodes);
        let indices: HashMap<_, _> = members.iter().map(|it| it.connection).zip(0..).collect();
        for member in &members {
            let (ranks, size) = (member.ranks.clone(), nodes.len() as u32);
            self.send(member.connection, &ToNode::Start(Place { ranks, size }));
        }
        let (mut unreported, mut deadline) = (members.len(), None);
        while unreported > 0 {
            let Some((from, message)) = self.next(deadline) else {
                let silent = members.iter().filter(|it| it.report.is_none());
                let names = list(silent.map(|it| &it.name));
                return Verdict::failure(format!("the job has failed, and {names} did not answer"));
            };
            let member: &mut Member = &mut members[indices[&from]];
            let has_failed = match message {
                Ok(ToHub::Request(rank, line)) if member.ranks.contains(&rank) => {
                    for reply in store.handle(rank, line.as_ref()) {
                        let node = nodes[reply.rank() as usize] as usize;
                        self.send(members[node].connection, &ToNode::Reply(reply));
                    }
                    false
                }
                Ok(ToHub::Failing) => true,
                Ok(ToHub::Done(report)) if member.report.is_none() => {
                    unreported -= 1;
                    member.report.insert(report).why.is_some()
                }
                // Its ranks' peers may have failed first, but this is the cause.
                message => return Verdict::failure(lost(&member.name, message.err())),
            };
            if has_failed && deadline.is_none() {
                deadline = Some(Instant::now() + TIME_TO_ANSWER);
                self.broadcast(&ToNode::Stop);
            }
        }
        first_failure(members, &store).unwrap_or_default()
    }
}

/// The order in which ranks left the job tells a failure from its consequences.
fn first_failure(members: Vec<Member>, store: &Store) -> Option<Verdict> {
    let failures = members.into_iter().filter_map(|member| {
        let report = member.report?;
        let why = Some(format!("on {}: {}", member.name, report.why?));
        Some(Verdict { why, ..report })
    });
    failures.min_by_key(|it| (it.rank).map(|rank| store.departure(rank).unwrap_or(usize::MAX)))
}

/// Says why a node does not fit with the `others` of a job of so many `nodes`, if so.
fn check<'a>(
    version: &str,
    hello: &Hello,
    nodes: u32,
    mut others: impl Iterator<Item = &'a Hello>,
) -> Result<(), String> {
    let (name, ours) = (&hello.name, message::VERSION);
    message::check_name(name)?;
    Err(if version != ours {
        format!("{name} has devmpi {version:.20}, not {ours}: run one build on every node")
    } else if hello.nodes != nodes {
        let theirs = hello.nodes;
        format!("{name} expects {theirs} nodes, not {nodes}: give all the same --nodes")
    } else if !(1..=MAX_NODE_RANKS).contains(&hello.ranks) {
        format!("{name} must start 1 to {MAX_NODE_RANKS} ranks")
    } else if others.any(|other| other.name == *name) {
        format!("two nodes are named {name}: start one on each, or give each a --node-name")
    } else {
        return Ok(());
    })
}

/// Without an `error`, the node has sent a message out of turn.
fn lost(name: &str, error: Option<io::Error>) -> String {
    let error = error.unwrap_or_else(message::nonsense);
    format!("lost the node {name}: {error}")
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names = names.sorted_by_cached_key(|name| name_order(name));
    let rest = names.len().saturating_sub(MAX_LISTED);
    let rest = (rest > 0).then(|| format!("and {rest} more"));
    names.take(MAX_LISTED).cloned().chain(rest).join(", ")
}

/// A sort key that compares runs of digits as numbers, so that `node2` comes before `node10`.
fn name_order(name: &str) -> (Vec<u8>, String) {
    const WIDEST: usize = 20;
    let runs = (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padded = runs.flat_map(|run| {
        let width = if run[0].is_ascii_digit() { WIDEST } else { 0 };
        std::iter::repeat_n(&b'0', width.saturating_sub(run.len())).chain(run)
    });
    (padded.copied().collect(), name.to_owned())
}

#[test]
fn numbers_in_names_are_compared_as_numbers() {
    let names = ["a", "n02", "n2", "n2-9", "n2-10", "n10", "nb", "é1"];
    assert!(names.is_sorted_by_key(|name| name_order(name)));
}
