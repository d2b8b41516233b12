//! The device: slots and commands, as a thin layer over an endpoint's requests.

mod command;
mod ring;
mod slot;

pub use command::{Command, CommandError};
pub use ring::{OwnedSlots, Ring};
pub use slot::{MAX_SLOTS, Order, Slot, Slots};

use crate::{Endpoint, Outcome, Payload, Request, Status};
use kernel_sim::wait::{Idle, Wake};
use std::ops::Range;

/// Busy steps between looks at whether a wait was interrupted.
const STEPS_PER_LOOK: u32 = 64;

/// A command that has started.
#[derive(Debug)]
pub struct Running {
    command: Command,
    /// The device's count of completed slots when the command started.
    completed_before: u64,
    /// The count of lost peers when we last looked for stuck slots.
    settled_at: Option<u32>,
}

/// The state of a command after a step.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// It is over.
    Finished(Result<(), CommandError>),
    /// It did some work.
    Busy,
    /// It waits for a peer.
    Idle,
}

/// An endpoint with a ring of slots in the memory `S`.
pub struct Device<S> {
    endpoint: Endpoint,
    slots: S,
    /// For each slot in flight, its request and whether it is a send.
    flights: Vec<Option<(Request, bool)>>,
    in_flight: usize,
    completed: u64,
    /// The first failure that no command has reported.
    failure: Option<CommandError>,
}

impl<S: Slots> Device<S> {
    /// A device with no ring yet.
    pub fn new(endpoint: Endpoint, slots: S) -> Self {
        Self {
            endpoint,
            slots,
            flights: Vec::new(),
            in_flight: 0,
            completed: 0,
            failure: None,
        }
    }

    /// The endpoint, for requests that are not slots.
    #[inline]
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    /// Gives up the ring. The endpoint is of further use only if no slot is in flight.
    pub fn into_endpoint(self) -> Endpoint {
        self.endpoint
    }

    /// The ring's memory.
    #[inline]
    pub fn memory(&mut self) -> &mut S {
        &mut self.slots
    }

    /// The ring's memory and the endpoint together.
    pub fn parts(&mut self) -> (&mut S, &mut Endpoint) {
        (&mut self.slots, &mut self.endpoint)
    }

    /// How many slots are in flight.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Runs a command to its end. It fails as interrupted once `is_interrupted` says so, which is
    /// asked only now and then, and after anything that `wake` names has ended a sleep.
    #[inline(always)]
    pub fn run(
        &mut self,
        command: Command,
        wake: Wake,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<(), CommandError> {
        let mut running = self.start(command)?;
        // Short messages are mostly done by now, and need none of the loop's preparations.
        if command == Command::Go && self.in_flight == 0 {
            return self.finish();
        }
        let (mut idle, mut steps) = (Idle::default(), 0u32);
        loop {
            let should_look = match self.step(&mut running) {
                Step::Finished(result) => {
                    if command == Command::Poll && self.completed == running.completed_before {
                        self.endpoint.keep_waiting();
                    }
                    return result;
                }
                Step::Busy => {
                    (idle, steps) = (Idle::default(), steps.wrapping_add(1));
                    steps.is_multiple_of(STEPS_PER_LOOK)
                }
                Step::Idle => {
                    if idle.is_long() {
                        self.slots.waits_long(&mut self.endpoint);
                    }
                    if !(idle.is_long() && self.break_deadlock(command)) {
                        self.endpoint.pause(&mut idle, wake);
                    }
                    idle.is_long()
                }
            };
            if should_look && is_interrupted() {
                self.slots.publish()?;
                return Err(CommandError::Interrupted);
            }
        }
    }

    /// Starts a command, for a caller that does its own waiting between [steps](Self::step).
    #[inline(always)]
    pub fn start(&mut self, command: Command) -> Result<Running, CommandError> {
        let completed_before = self.completed;
        match command {
            Command::Register { address, count } => self.register(address, count)?,
            _ if self.flights.is_empty() => return Err(CommandError::NoRing),
            Command::Cancel => {
                for (request, _) in self.flights.iter().flatten() {
                    self.endpoint.cancel(request);
                }
                self.slots.refresh()?;
            }
            Command::Go | Command::Poll | Command::Wait => {
                self.slots.refresh()?;
                self.start_slots(command == Command::Go);
            }
        }
        if matches!(command, Command::Poll | Command::Wait) {
            self.endpoint.progress();
        }
        Ok(Running {
            command,
            completed_before,
            settled_at: None,
        })
    }

    /// Takes a command one step further, without waiting.
    #[inline(always)]
    pub fn step(&mut self, running: &mut Running) -> Step {
        let busy = !self.is_over(running) && self.endpoint.progress();
        self.collect();
        if self.is_over(running) {
            return Step::Finished(self.finish());
        }
        let lost = Some(self.endpoint.counters().lost);
        if !busy && std::mem::replace(&mut running.settled_at, lost) != lost {
            return self.settle(running.command);
        }
        if busy { Step::Busy } else { Step::Idle }
    }

    #[inline(always)]
    fn finish(&mut self) -> Result<(), CommandError> {
        self.endpoint.flush();
        let published = self.slots.publish().map_err(CommandError::from);
        match self.failure {
            None => published,
            Some(failure) => {
                self.failure = None;
                published.and(Err(failure))
            }
        }
    }

    #[inline]
    fn is_over(&self, running: &Running) -> bool {
        match running.command {
            Command::Go => self.in_flight == 0,
            Command::Wait => self.in_flight == 0 || self.completed != running.completed_before,
            Command::Register { .. } | Command::Poll | Command::Cancel => true,
        }
    }

    fn register(&mut self, address: u64, count: u64) -> Result<(), CommandError> {
        if self.in_flight > 0 {
            return Err(CommandError::Busy);
        }
        if !(1..=MAX_SLOTS as u64).contains(&count) {
            return Err(CommandError::Count(count));
        }
        if !address.is_multiple_of(8) {
            return Err(CommandError::Misaligned(address));
        }
        self.slots.register(address, count as usize)?;
        self.flights.resize_with(count as usize, || None);
        self.failure = None;
        Ok(())
    }

    /// Starts the sends and then the receives, each in order. If the command `will_wait`, receives
    /// whose messages come at once are spared the start.
    #[inline(always)]
    fn start_slots(&mut self, will_wait: bool) {
        let (mut receives, mut index) = (self.flights.len()..0, 0);
        while index < self.flights.len() {
            match self.armed(index) {
                Some(order) if order.is_send => self.start_slot(index, order),
                Some(_) => receives = receives.start.min(index)..index + 1,
                None => {}
            }
            index += 1;
        }
        if will_wait && !receives.is_empty() && self.slots.peek(receives.start, 0).is_some() {
            receives.start = self.receive_directly(receives.clone());
        }
        for index in receives {
            if let Some(order) = self.armed(index).filter(|order| !order.is_send) {
                self.start_slot(index, order);
            }
        }
    }

    /// Fills the armed receives among `indices` with the short messages that come at once, without
    /// starting them. Returns the first slot that may still be armed.
    #[inline(always)]
    fn receive_directly(&mut self, mut indices: Range<usize>) -> usize {
        self.endpoint.receive_directly(|envelope, bytes| {
            let mut index = indices.start;
            let order = loop {
                match (self.flights.get(index)?, self.slots.order(index)) {
                    (None, Some(order)) if !order.is_send => break order,
                    _ => index += 1,
                }
            };
            let into = self.slots.peek(index, order.len)?;
            let outcome = Outcome::of_copy(order.envelope, into, envelope, bytes)?;
            self.slots.complete(index, outcome, None);
            self.completed += 1;
            indices.start = index + 1;
            Some(!indices.is_empty())
        });
        indices.start
    }

    /// What a slot asks for, if it is armed.
    #[inline(always)]
    fn armed(&self, index: usize) -> Option<Order> {
        self.flights[index]
            .is_none()
            .then(|| self.slots.order(index))?
    }

    #[inline(always)]
    fn start_slot(&mut self, index: usize, order: Order) {
        let (envelope, len) = (order.envelope, order.len);
        let outcome = |status, bytes| Outcome {
            status,
            envelope,
            bytes,
        };
        if order.is_send
            && let Some(bytes) = self.slots.peek_source(index, len)
            && self.endpoint.try_send(envelope, bytes)
        {
            return self.complete(index, true, outcome(Status::Ok, len), None);
        }
        let Ok(payload) = self.slots.lend(index, order) else {
            return self.complete(index, order.is_send, outcome(Status::BadAddress, 0), None);
        };
        let request = match order.is_send {
            true => (self.endpoint).start_send(envelope, payload, len, false, index as u32),
            false => (self.endpoint).start_receive(envelope, payload, len, index as u32),
        };
        self.flights[index] = Some((request, order.is_send));
        self.in_flight += 1;
    }

    /// Completes the slots whose requests have ended.
    #[inline(always)]
    fn collect(&mut self) {
        if self.endpoint.finished().is_empty() {
            return;
        }
        for at in 0..self.endpoint.finished().len() {
            let index = self.endpoint.finished()[at] as usize;
            let (request, is_send) = self.flights[index].take().expect("it was in flight");
            let done = self.endpoint.take(request);
            self.in_flight -= 1;
            self.complete(index, is_send, done.outcome, Some(done.payload));
        }
        self.endpoint.finished().clear();
    }

    #[inline(always)]
    fn complete(
        &mut self,
        index: usize,
        is_send: bool,
        mut outcome: Outcome,
        lent: Option<Payload>,
    ) {
        let status = outcome.status;
        if !matches!(status, Status::Ok | Status::Cancelled) {
            self.failure
                .get_or_insert(CommandError::Slot { index, status });
        }
        if is_send {
            outcome.envelope.peer = self.endpoint.rank();
        }
        self.completed += 1;
        self.slots.complete(index, outcome, lent);
    }

    /// Whether a slot in flight has ended, so that the next command sets its `done`. A wildcard
    /// receive that has lost every other rank ends now.
    pub fn has_ended_slot(&mut self) -> bool {
        let (rank, size) = (self.endpoint.rank(), self.endpoint.size());
        if self.endpoint.counters().lost > 0 {
            for (request, _) in self.flights.iter().flatten() {
                (self.endpoint).fail_if_deserted(request, (0..size).filter(|&it| it != rank));
            }
        }
        !self.endpoint.finished().is_empty()
    }

    /// Returns whether a slot without which `command` cannot end has been found to be deadlocked.
    fn break_deadlock(&mut self, command: Command) -> bool {
        let mut requests = self.flights.iter().flatten().map(|(request, _)| request);
        (command == Command::Go || self.in_flight == 1)
            && (requests.next()).is_some_and(|request| self.endpoint.break_deadlock(request))
    }

    /// Ends the slots that would keep `command` waiting for ever. `'w'` can return for any other
    /// slot, after which its caller may still send what a stuck one waits for.
    fn settle(&mut self, command: Command) -> Step {
        let requests = || self.flights.iter().flatten().map(|(request, _)| request);
        let is_stuck = |request| self.endpoint.is_stuck(request);
        let hangs = match command {
            Command::Go => requests().any(is_stuck),
            _ => requests().all(is_stuck),
        };
        if !hangs {
            return Step::Idle;
        }
        for request in requests() {
            let may_keep = |messages, bytes| self.slots.may_keep(messages, bytes);
            self.endpoint.settle_within(request, may_keep);
        }
        Step::Busy
    }
}
