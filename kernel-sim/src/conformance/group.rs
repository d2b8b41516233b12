//! Every port of a job, stepped in turn.

use super::Open;
use super::ledger::{Checker, End, Entry, Ledger, header, id};
use super::payloads::{Make, fill};
use crate::transport::{Transfer, Transport};
use crate::wait::{self, Sleeper};
use crate::{Port, Rank};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const GIVE_UP: Duration = Duration::from_secs(60);
/// A drop that takes longer is taken to wait for its peers.
const PROMPT_DROP: Duration = Duration::from_millis(200);
/// A queue pair that refuses a send after this many polls is full.
const POLLS_FOR_ROOM: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Polled at every step.
    Spinning,
    /// Never polled.
    Computing,
    /// Polled until it finds nothing, and then it sleeps.
    MaySleep,
    Armed(Option<Duration>),
    /// Not polled before this time, unless its descriptor is readable.
    Asleep(Option<Instant>),
}

pub struct Group {
    ports: Vec<Option<Port>>,
    pub states: Vec<State>,
    pub ledger: Ledger,
    drops: Vec<JoinHandle<()>>,
}

fn is_readable(port: &Port) -> bool {
    wait::until_readable(port.descriptors(), Some(Duration::ZERO))
}

impl Group {
    pub fn new(open: Open, size: u32) -> Self {
        let ports = open(size);
        assert!(ports.iter().map(Port::rank).eq(0..size));
        Self {
            ports: ports.into_iter().map(Some).collect(),
            states: vec![State::Spinning; size as usize],
            ledger: Ledger::default(),
            drops: Vec::new(),
        }
    }

    /// A group whose ports sleep whenever they may, if they have a descriptor.
    pub fn sleeping(open: Open, size: u32) -> Self {
        let mut group = Self::new(open, size);
        if group.port(0).descriptors().next().is_some() {
            group.states.fill(State::MaySleep);
        }
        group
    }

    fn port(&mut self, rank: Rank) -> &mut Port {
        self.ports[rank as usize].as_mut().expect("not closed")
    }

    pub fn transport(&mut self, from: Rank, to: Rank) -> &mut dyn Transport {
        self.port(from).route(to).expect("it reaches its own kind")
    }

    pub fn entry(&self, number: u32) -> &Entry {
        &self.ledger.entries[number as usize]
    }

    /// Polls each port once, unless it computes or sleeps.
    pub fn step(&mut self) {
        let mut busy = false;
        for (port, state) in self.ports.iter_mut().zip(&mut self.states) {
            let Some(port) = port else { continue };
            let (ledger, rank) = (&mut self.ledger, port.rank());
            let is_polled = !matches!(state, State::Computing | State::Asleep(_));
            let found = is_polled && port.poll(&mut Checker { ledger, rank });
            busy |= found;
            *state = match *state {
                State::MaySleep if !found => {
                    port.tend_soon();
                    State::Armed(port.arm())
                }
                State::Armed(_) if found => State::MaySleep,
                State::Armed(limit) => State::Asleep(limit.map(|limit| Instant::now() + limit)),
                State::Asleep(end)
                    if is_readable(port) || end.is_some_and(|end| end <= Instant::now()) =>
                {
                    port.tend_soon();
                    State::MaySleep
                }
                unchanged => unchanged,
            };
        }
        if !busy {
            thread::yield_now();
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut has_happened: impl FnMut(&mut Self) -> bool) {
        let (mut since, mut completions) = (Instant::now(), self.ledger.completions);
        while !has_happened(self) {
            self.step();
            if completions != self.ledger.completions {
                (since, completions) = (Instant::now(), self.ledger.completions);
            }
            assert!(since.elapsed() < GIVE_UP, "gave up waiting for {what}");
        }
    }

    /// Steps until every port that can sleep does so, with nothing to wake it.
    pub fn until_asleep(&mut self) {
        self.until("the ports to sleep", |group| {
            let mut ports = group.ports.iter().zip(&group.states);
            ports.all(|(port, state)| match (port, state) {
                (Some(port), State::Asleep(_)) => !is_readable(port),
                (Some(_), State::MaySleep | State::Armed(_)) => false,
                _ => true,
            })
        });
    }

    /// A rank that calls its port is awake.
    fn wake(&mut self, rank: Rank) {
        if let state @ (State::Armed(_) | State::Asleep(_)) = &mut self.states[rank as usize] {
            *state = State::MaySleep;
        }
    }

    /// Repeats `attempt` until it finds room. A sleeper tries again only once it is woken.
    pub fn retry_until_room(&mut self, rank: Rank, mut attempt: impl FnMut(&mut Self) -> bool) {
        self.until("room", |group| {
            !matches!(group.states[rank as usize], State::Asleep(_)) && attempt(group)
        });
        self.wake(rank);
    }

    pub fn try_send(&mut self, from: Rank, to: Rank, len: usize) -> bool {
        let (number, mut bytes) = (self.ledger.next_number(), vec![0; len]);
        fill(number, 0, &mut bytes);
        let accepted = match number % 3 {
            0 => self.port(from).send(to, header(number), &bytes),
            1 => (self.port(from)).send_with(to, header(number), len, &mut |into| {
                into.copy_from_slice(&bytes);
            }),
            _ => (self.port(from)).send_from(to, header(number), (&bytes).into()),
        };
        if accepted {
            self.ledger.accepted(from, to, len as u64, false);
        }
        accepted
    }

    pub fn send(&mut self, from: Rank, to: Rank, len: usize) {
        self.wake(from);
        self.retry_until_room(from, |group| group.try_send(from, to, len));
    }

    /// Sends to a rank that computes until there is no more room.
    pub fn fill(&mut self, from: Rank, to: Rank, len: usize) {
        let (mut refusals, mut accepted) = (0, 0);
        while refusals < POLLS_FOR_ROOM {
            self.wake(from);
            if self.try_send(from, to, len) {
                (refusals, accepted) = (0, accepted + len.max(64));
                assert!(accepted < 256 << 20, "a queue pair must have a bound");
            } else {
                refusals += 1;
                self.step();
            }
        }
    }

    /// Offers the next message's `source`, or gives it back.
    pub fn try_offer(&mut self, from: Rank, to: Rank, source: Transfer) -> Result<(), Transfer> {
        let (number, len) = (self.ledger.next_number(), source.len);
        self.port(from).offer(to, header(number), source)?;
        self.ledger.accepted(from, to, len, true);
        Ok(())
    }

    pub fn next_source(&self, len: u64, make: Make) -> Transfer {
        let number = self.ledger.next_number();
        let (id, payload) = (id(number, false), make.source(number, len));
        Transfer { id, len, payload }
    }

    /// Returns the offer's number.
    pub fn offer(&mut self, from: Rank, to: Rank, len: u64, make: Make) -> u32 {
        let (number, mut source) = (self.ledger.next_number(), Some(self.next_source(len, make)));
        self.wake(from);
        self.retry_until_room(from, |group| {
            source = (group.try_offer(from, to, source.take().expect("refused"))).err();
            source.is_none()
        });
        number
    }

    /// Waits for an offer, and starts to pull `len` bytes of it.
    pub fn pull(&mut self, number: u32, len: u64, make: Make) {
        self.until("an offer", |group| group.entry(number).offer.is_some());
        let entry = &mut self.ledger.entries[number as usize];
        entry.pulled = Some(len);
        let (from, to, offer) = (entry.from, entry.to, entry.offer.expect("it arrived"));
        let (id, payload) = (id(number, true), make.sink(number, len));
        self.wake(to);
        (self.transport(to, from)).pull(from, offer, Transfer { id, len, payload });
    }

    /// Waits for both sides of a transfer: how the source ended, and how the sink did.
    pub fn ends(&mut self, number: u32) -> (End, End) {
        let ends =
            |group: &Self| (group.entry(number).source_end).zip(group.entry(number).sink_end);
        self.until("a transfer to end", |group| ends(group).is_some());
        ends(self).expect("both ended")
    }

    #[track_caller]
    pub fn succeed(&mut self, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            assert_eq!(self.ends(number), (Ok(()), Ok(())), "transfer {number}");
        }
    }

    /// Moves one whole message by an offer and a pull.
    pub fn transfer(&mut self, from: Rank, to: Rank, len: u64, (source, sink): (Make, Make)) {
        let number = self.offer(from, to, len, source);
        self.pull(number, len, sink);
        self.succeed([number]);
    }

    pub fn deliver(&mut self, from: Rank, to: Rank) {
        self.until("messages", |group| group.ledger.has_arrived(from, to));
    }

    pub fn round_trip(&mut self, from: Rank, to: Rank) {
        for (from, to) in [(from, to), (to, from)] {
            self.send(from, to, 8);
            self.deliver(from, to);
        }
    }

    /// Drops a rank's port.
    pub fn close(&mut self, rank: Rank) {
        self.ledger.closed.insert(rank);
        let port = self.ports[rank as usize].take();
        let dropping = thread::spawn(move || drop(port));
        wait::retry(PROMPT_DROP, || dropping.is_finished().then_some(()));
        self.drops.push(dropping);
    }

    /// Steps until `rank` has lost `peer`, and checks that the loss is final.
    pub fn lose(&mut self, rank: Rank, peer: Rank) {
        self.until("a loss", |group| {
            group.ledger.losses.contains(&(rank, peer))
        });
        self.until("a drop to end", |group| {
            group.drops.iter().all(JoinHandle::is_finished)
        });
        for dropping in self.drops.drain(..) {
            dropping.join().expect("a drop must not panic");
        }
        for _ in 0..POLLS_FOR_ROOM {
            assert!(!self.try_send(rank, peer, 8), "room after a loss");
            let source = self.next_source(8, Make::Chunks);
            assert!(self.try_offer(rank, peer, source).is_err());
            self.port(rank).tend_soon();
            self.step();
        }
    }
}
