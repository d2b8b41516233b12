//! One side of a pair, on the device inside this process, in real or in virtual time.
//!
//! The receiver sends three empty messages: after the warm-up, as its clock starts, and at the end.
//! The sender waits for the second, so no timed byte moves before the clock has started.

use crate::failure::{Corruption, Failure};
use crate::meter::Meter;
use crate::options::Options;
use crate::plan::Plan;
use crate::report::{self, PairResult};
use crate::rounds::{self, Slots};
use dev_mpi::{
    Buffer, Command, Endpoint, Envelope, Feed, Request, Ring, Running, Slot, Status, Step,
};
use kernel_sim::Port;
use kernel_sim::job::pairing::Role;
use kernel_sim::wait::{Idle, Wake};
use measure::clock::{self, Clock};
use measure::record::Transport;

/// The tag of the receiver's empty messages.
const SIGNAL: u32 = 1;

pub struct Side {
    plan: Plan,
    role: Role,
    clock: Clock,
    idle: Idle,
    /// It has no slots on the side that runs the feed.
    ring: Ring,
    running: Option<Running>,
    /// The next round to start.
    round: u64,
    feed: Option<Feed>,
    /// With `--send`, the one buffer of the sender's that is in no slot.
    resting: Option<Buffer>,
    /// Only the receiver has one.
    meter: Option<Meter>,
    /// Whether the sender is told to stop before corrupt data is reported. Otherwise it loses us,
    /// and a launcher may give its exit status instead of ours.
    stops_sender: bool,
    /// What was found, until the sender has been told.
    corruption: Option<Failure>,
}

impl Side {
    /// Allocates the buffers, and touches them.
    pub fn new(
        options: &Options,
        plan: &Plan,
        port: Port,
        role: Role,
        clock: Clock,
    ) -> Result<Self, Failure> {
        let (peer, sends) = (role.partner, role.has_ring == plan.send);
        let pair = (port.size() > 2).then_some([peer, port.rank()]);
        let mut ring = Ring::new(Endpoint::new(port), Default::default());
        let (mut feed, mut resting) = (None, None);
        if sends && !plan.send {
            let started = Feed::new(peer, plan.feed());
            feed = Some(started.map_err(|error| format!("cannot start the feed: {error}"))?);
        } else {
            let mut buffers = Buffer::many(plan.kind, plan.size, plan.nring + usize::from(sends))
                .map_err(|error| format!("cannot allocate the buffers: {error}"))?;
            for (index, buffer) in buffers.iter_mut().enumerate() {
                plan.prepare(sends, index, buffer);
            }
            resting = sends.then(|| buffers.remove(0));
            ring.resize(plan.nring)?;
            for (index, buffer) in buffers.into_iter().enumerate() {
                ring.set(index, plan.slot(peer, sends), buffer)?;
            }
        }
        Ok(Self {
            plan: *plan,
            role,
            meter: (!sends).then(|| Meter::new(options, plan, clock.clone(), pair)),
            stops_sender: options.quiet && clock.is_real(),
            corruption: None,
            clock,
            idle: Idle::default(),
            ring,
            running: None,
            round: 0,
            feed,
            resting,
        })
    }

    /// Where the slots are, on the side that the report calls the ring.
    pub fn ring_address(&self) -> Option<u64> {
        let address = || std::ptr::from_ref(self.ring.slot(0)).addr() as u64;
        self.role.has_ring.then(address)
    }

    /// Afterwards neither side needs the other, so both may wait for the other pairs.
    pub async fn warm_up(&mut self) -> Result<(), Failure> {
        let plan = self.plan;
        if self.meter.is_none() {
            return self.send_until_signal(Some(plan.warm_up)).await;
        }
        if let Err(failure) = rounds::warm_up(self, &plan).await {
            self.corruption = Some(self.postpone(failure)?);
        }
        self.signal_and_wait().await
    }

    /// Gives back a `failure` that can wait until the sender has been told to stop.
    fn postpone(&self, failure: Failure) -> Result<Failure, Failure> {
        match self.stops_sender && failure.is::<Corruption>() {
            true => Ok(failure),
            false => Err(failure),
        }
    }

    /// Runs the timed rounds. The receiver gets their result.
    pub async fn measure(&mut self) -> Result<Option<PairResult>, Failure> {
        let (plan, sender) = (self.plan, self.role.partner);
        let Some(mut meter) = self.meter.take() else {
            self.send_until_signal(Some(plan.warm_up)).await?;
            self.send_until_signal(plan.all_rounds()).await?;
            return Ok(None);
        };
        self.ring.endpoint().take_paths();
        meter.start();
        // The sender's messages show that it arrived.
        let _ = self.signal();
        let measured = match self.corruption.take() {
            Some(corruption) => Err(corruption),
            None => match rounds::time(self, &plan, meter).await {
                Err(failure) => Err(self.postpone(failure)?),
                measured => measured,
            },
        };
        self.signal_and_wait().await?;
        let measured = measured?;
        let endpoint = self.ring.endpoint();
        let (ranks, paths) = ([sender, endpoint.rank()], endpoint.take_paths());
        let transport = endpoint.port().route(sender).expect("data came over it");
        Ok(Some(PairResult {
            ranks,
            is_on_one_node: self.role.partner_is_on_node,
            transport: Transport::new(transport.name(), transport.settings()),
            copy_path: report::copy_path(paths),
            measured,
        }))
    }

    fn signal(&mut self) -> Request {
        let to = Envelope::new(self.role.partner, SIGNAL);
        self.ring.endpoint().send(to, Buffer::default(), 0)
    }

    async fn signal_and_wait(&mut self) -> Result<(), Failure> {
        let signal = self.signal();
        while !self.ring.endpoint().is_done(&signal) {
            let busy = self.advance()?;
            self.wait(busy).await?;
        }
        let _ = self.ring.endpoint().finish(signal);
        Ok(())
    }

    /// Sends until the receiver's next signal, but in all no more than `rounds` rounds.
    async fn send_until_signal(&mut self, rounds: Option<u64>) -> Result<(), Failure> {
        let from = Envelope::new(self.role.partner, SIGNAL);
        let mut signal = self.ring.endpoint().receive(from, Buffer::default(), 0);
        if let Some(feed) = &mut self.feed {
            feed.set_count(rounds.map(|rounds| self.plan.message(rounds, 0)));
        }
        loop {
            if self.feed.is_none() && self.running.is_none() && Some(self.round) != rounds {
                self.start(self.round)?;
            }
            let busy = self.advance();
            // The signal comes first: after its last one the receiver leaves, and our sends fail.
            signal = match self.ring.endpoint().finish(signal) {
                Ok(done) if done.outcome.status == Status::Ok => return Ok(()),
                Ok(_) => return Err(self.explain("a bad signal")),
                Err(signal) => signal,
            };
            self.wait(busy?).await?;
        }
    }

    /// Starts a `'g'`. In a ring that sends, each body first moves up one slot.
    fn start(&mut self, round: u64) -> Result<(), Failure> {
        let (plan, ring) = (&self.plan, &mut self.ring);
        if let Some(resting) = &mut self.resting {
            for index in 0..plan.nring {
                if !plan.fresh {
                    let slot = plan.slot(self.role.partner, true);
                    *resting = ring.set(index, slot, std::mem::take(resting))?;
                }
                let buffer = ring.buffer_mut(index).expect("the last round is over");
                plan.write(plan.message(round, index), buffer);
            }
        }
        ring.arm_all();
        (self.running, self.round) = (Some(ring.start(Command::Go)?), round + 1);
        Ok(())
    }

    /// Polls once. Returns whether anything happened.
    #[inline]
    fn advance(&mut self) -> Result<bool, Failure> {
        let Some(running) = &mut self.running else {
            let endpoint = self.ring.endpoint();
            let fed = self.feed.as_mut().is_some_and(|feed| feed.send(endpoint));
            return Ok(fed | endpoint.progress());
        };
        match self.ring.step(running) {
            Step::Busy => Ok(true),
            Step::Idle => Ok(false),
            Step::Finished(result) => {
                self.running = None;
                result.map(|()| true).map_err(|error| self.explain(error))
            }
        }
    }

    /// Lets time pass, unless the last poll was `busy`.
    #[inline]
    async fn wait(&mut self, busy: bool) -> Result<(), Failure> {
        match &self.clock {
            _ if busy => self.idle = Idle::default(),
            Clock::Real => (self.idle).pause(self.ring.endpoint().port(), Wake::default()),
            Clock::Virtual(time) if time.has_idled() => {
                return Err("it waits, and nothing is under way".into());
            }
            Clock::Virtual(_) => clock::suspend().await,
        }
        Ok(())
    }

    /// The loss of the partner, if that is why `error` came about.
    fn explain(&mut self, error: impl Into<Failure>) -> Failure {
        let peer = self.role.partner;
        let lost = self.ring.endpoint().why_lost(peer);
        lost.map_or(error.into(), |why| {
            format!("lost rank {peer}: {why}").into()
        })
    }
}

impl Slots for Side {
    async fn go(&mut self, round: u64) -> Result<(), Failure> {
        self.start(round)?;
        while self.running.is_some() {
            let busy = self.advance()?;
            self.wait(busy).await?;
        }
        Ok(())
    }

    #[inline]
    fn landed(&self, index: usize) -> Option<(&Slot, &[u8])> {
        let bytes = self.ring.buffer(index).expect("the round is over");
        Some((self.ring.slot(index), bytes))
    }
}
