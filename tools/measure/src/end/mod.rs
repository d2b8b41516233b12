//! One end of a measurement: its control channel to the other end, and its way of waiting.
//!
//! Each control message is one line of JSON: a value, or the error with which its sender gave up.
//! A stock perftest has messages of its own, and is sent none of these.

mod stock;

use crate::clock::{self, Clock};
use crate::error::{Error, Result, forbid};
use crate::side::Side;
use crate::stock::Peer;
use kernel_sim::wait::{self, Idle, Waiter};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

/// The most that the other end can make us keep of what it sends.
const MAX_UNREAD_BYTES: usize = 1 << 20;
/// How often an end that waits for its transport reads the control channel.
const POLL_EVERY_NS: u64 = 100_000;
/// How long a failing end waits to learn whether the other failed first.
const LINGER: Duration = Duration::from_millis(500);
/// A stock perftest may close the channel when its own part is over, so ours gets this long to end.
const STOCK_GRACE_NS: u64 = 2_000_000_000;

/// A control channel: a stream of bytes that never blocks.
pub trait Channel: Read + Write {}

impl<T: Read + Write> Channel for T {}

/// One end of a measurement.
pub struct End {
    /// Which.
    pub side: Side,
    /// Its time.
    pub clock: Clock,
    /// Whether it reports. Of two ends that one command started, only the client does.
    pub reports: bool,
    /// The most bytes that a measurement may allocate here.
    pub memory_limit: u64,
    /// How long it may live. After that, every wait fails.
    pub time_limit: Duration,
    born_at: u64,
    /// The other end, if it is a stock perftest.
    pub stock: Option<Peer>,
    /// When the channel to a stock perftest closed, and why.
    closed: Option<(u64, String)>,
    /// Knows whether other threads want this end's core.
    pub waiter: Waiter,
    idle: Idle,
    channel: Box<dyn Channel>,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    received: VecDeque<Vec<u8>>,
    polled_at: u64,
}

impl End {
    /// An end with no limits, which does not report.
    pub fn new(side: Side, clock: Clock, channel: impl Channel + 'static) -> Self {
        Self {
            side,
            time_limit: Duration::MAX,
            born_at: clock.now(),
            stock: None,
            closed: None,
            clock,
            reports: false,
            memory_limit: u64::MAX,
            waiter: Waiter::default(),
            idle: Idle::default(),
            channel: Box::new(channel),
            unsent: Vec::new(),
            unread: Vec::new(),
            received: VecDeque::new(),
            polled_at: 0,
        }
    }

    /// Refuses to allocate more than the limit.
    pub fn check_memory(&self, bytes: u64) -> Result<()> {
        let (side, limit) = (self.side, self.memory_limit);
        let problem = format_args!(
            "the test needs {bytes} bytes, and the {side} allows {limit}: \
             that is its free memory, or a server's --max-memory"
        );
        forbid(bytes > limit, problem)
    }

    /// Sends a message, without waiting.
    pub fn send(&mut self, value: &impl Serialize) {
        self.write(Ok(value));
    }

    fn write(&mut self, message: Result<&impl Serialize, &Error>) {
        if self.stock.is_some() {
            return;
        }
        serde_json::to_writer(&mut self.unsent, &message).expect("our messages have text keys");
        self.unsent.push(b'\n');
        self.flush();
    }

    /// A broken channel is reported when it is read, so that the other end's error is seen first.
    fn flush(&mut self) {
        while !self.unsent.is_empty()
            && let Ok(len @ 1..) = self.channel.write(&self.unsent)
        {
            self.unsent.drain(..len);
            self.clock.note_activity();
        }
    }

    fn age(&self) -> Duration {
        Duration::from_nanos(self.clock.now() - self.born_at)
    }

    /// Reads the channel. Fails if the other end has failed or gone.
    pub(crate) fn poll(&mut self) -> Result<()> {
        if self.age() > self.time_limit {
            return Err(Error::TimedOut(self.time_limit.as_secs_f64()));
        }
        self.flush();
        let mut bytes = [0; 4096];
        let len = match self.channel.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return self.close(error.to_string()),
            Ok(0) => return self.close("it has gone".into()),
            Ok(len) => len,
        };
        let other = self.side.other();
        self.clock.note_activity();
        for part in bytes[..len].split_inclusive(|&byte| byte == b'\n') {
            self.unread.extend(part);
            if part.ends_with(b"\n") && self.stock.is_none() {
                let message = std::mem::take(&mut self.unread);
                if let Ok(Err(why)) = serde_json::from_slice::<Result<()>>(&message) {
                    return Err(Error::Remote(other, why.into()));
                }
                self.received.push_back(message);
            }
        }
        let is_flood = self.unread.len() > MAX_UNREAD_BYTES || self.received.len() > 8;
        forbid(is_flood, format_args!("the {other} sends too much"))
    }

    fn close(&mut self, why: String) -> Result<()> {
        let now = self.clock.now();
        let (since, why) = self.closed.get_or_insert((now, why));
        match self.stock.is_some() && now - *since < STOCK_GRACE_NS {
            true => Ok(()),
            false => Err(Error::Disconnected(self.side.other(), why.clone())),
        }
    }

    /// The next message, if a wait has already read it.
    #[inline]
    pub fn try_receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(message) = self.received.pop_front() else {
            return Ok(None);
        };
        match serde_json::from_slice::<Result<T>>(&message) {
            Ok(Ok(value)) => Ok(Some(value)),
            Ok(Err(why)) => Err(Error::Remote(self.side.other(), why.into())),
            Err(error) => Err(self.misunderstood(error)),
        }
    }

    /// The error for a message that does not have the expected form.
    pub fn misunderstood(&self, error: serde_json::Error) -> Error {
        let other = self.side.other();
        Error::Local(format!("cannot understand the {other}: {error}"))
    }

    /// Sends `ours`, and waits for the other end's.
    pub async fn exchange<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        self.send(ours);
        self.receive().await
    }

    /// Sends `ours`, and gives the client's and the server's.
    pub async fn exchange_both<T: Serialize + DeserializeOwned>(
        &mut self,
        ours: T,
    ) -> Result<[T; 2]> {
        let theirs = self.exchange(&ours).await?;
        Ok(self.side.arrange(ours, theirs))
    }

    /// Waits for the next message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Some(theirs) = self.try_receive()? {
                return Ok(theirs);
            } else if !self.clock.is_real() {
                self.rest().await?;
                continue;
            }
            let read = || Some(self.poll()).filter(|it| it.is_err() || !self.received.is_empty());
            wait::retry(Duration::MAX, read).transpose()?;
        }
    }

    /// Notes that a poll of the transport found something.
    #[inline]
    pub fn was_busy(&mut self) {
        self.idle = Idle::default();
        self.clock.note_activity();
    }

    /// Notes that a poll found nothing, and says whether it is time to [`rest`](Self::rest).
    #[inline]
    pub fn must_rest(&mut self) -> bool {
        let spins = self.idle.is_spinning() && self.clock.is_real();
        if spins {
            self.idle.pause_awake(&mut self.waiter);
        }
        !spins
    }

    /// Reads the channel now and then, and yields. It never sleeps, since a write that is polled
    /// for wakes nobody.
    pub async fn rest(&mut self) -> Result<()> {
        match self.clock.is_real() {
            true => self.poll_every(POLL_EVERY_NS, self.clock.now())?,
            false => self.poll()?,
        }
        self.yield_now().await;
        Ok(())
    }

    /// Lets other threads run, or in virtual time other ends.
    pub(crate) async fn yield_now(&mut self) {
        match self.clock.is_real() {
            true => Idle::sleepy().pause_awake(&mut self.waiter),
            false => clock::suspend().await,
        }
    }

    /// Reads the channel, if it has not for `ns`.
    #[inline]
    pub(crate) fn poll_every(&mut self, ns: u64, now: u64) -> Result<()> {
        if now - self.polled_at <= ns {
            return Ok(());
        }
        self.polled_at = now;
        self.poll()
    }

    /// Tells the other end why this one stops. Returns the best explanation: a transport often
    /// fails only because the other end has.
    pub async fn abort(&mut self, error: Error) -> Error {
        match (&error, &self.stock) {
            (Error::Transport(_) | Error::Disconnected(..), Some(_)) => {
                let advice = "a stock perftest needs the same test and options at both ends";
                return Error::Local(format!("{error} ({advice})"));
            }
            (Error::Remote(..), _) | (_, Some(_)) => return error,
            _ => {}
        }
        self.write(Err::<&(), _>(&error));
        self.time_limit = self.time_limit.min(self.age() + LINGER);
        loop {
            match (self.receive::<IgnoredAny>().await, &error) {
                (Ok(_), _) => {}
                (Err(theirs @ Error::Remote(..)), Error::Transport(ours)) => {
                    return Error::Both(theirs.into(), ours.clone());
                }
                (Err(_), _) => return error,
            }
        }
    }
}
