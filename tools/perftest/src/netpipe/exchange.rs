//! NetPIPE's measuring loop, over the driver.

use super::plan::Plan;
use dev_mpi::{Buffer, Endpoint, Envelope, Outcome, Request, Status};
use measure::check::{Checker, Series};
use measure::host;
use measure::{End, Error, Result, Side};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;

/// `-nocache` walks through twice the cache, within these bounds.
const WALKED_BYTES: [u64; 2] = [64 << 20, 512 << 20];
/// Its shortest step, which bounds the number of buffers.
const SHORTEST_STEP: u64 = 1024;
/// Messages that are first awaited without a request, as an MPI receive awaits them.
const SHORT_BYTES: u64 = 1024;

/// One end's endpoint and buffers.
pub struct Exchange<'a> {
    pub end: &'a mut End,
    endpoint: Endpoint,
    pub plan: &'a Plan,
    /// Each is sent in turn.
    sources: VecDeque<Buffer>,
    sink: Buffer,
    checker: Checker,
    /// Messages of this size so far.
    sent: u64,
    received: u64,
}

/// The number and the length of the send buffers for messages of `size`.
fn sources_for(plan: &Plan, size: u64) -> (u64, u64) {
    if !plan.nocache {
        return (1, plan.onebuffer.unwrap_or(size));
    }
    let [min, max] = WALKED_BYTES;
    let walked = (2 * host::cache_bytes().unwrap_or(0)).clamp(min, max);
    let step = size.max(SHORTEST_STEP).next_multiple_of(64);
    ((plan.onebuffer.unwrap_or(walked) / step).max(1), step)
}

/// The bytes that an end allocates for messages of `size`.
pub fn memory_for(plan: &Plan, size: u64) -> u64 {
    let (count, len) = sources_for(plan, size);
    (count + 1) * len + 2 * u64::from(plan.align.unwrap_or(0))
}

impl<'a> Exchange<'a> {
    pub fn new(end: &'a mut End, endpoint: Endpoint, plan: &'a Plan) -> Self {
        Self {
            end,
            endpoint,
            plan,
            sources: VecDeque::new(),
            sink: Buffer::default(),
            checker: Checker::default(),
            sent: 0,
            received: 0,
        }
    }

    /// Aligned, with its pages all there.
    fn allocate(&self, len: u64) -> Result<Buffer> {
        let failed = |why: &dyn std::fmt::Display| {
            Error::Local(format!("cannot allocate {len} bytes: {why}"))
        };
        let align = self.plan.align.unwrap_or(0).max(1);
        let padded = usize::try_from(len + u64::from(align)).map_err(|it| failed(&it))?;
        let mut buffer = Buffer::new(self.plan.kind(), padded).map_err(|it| failed(&it))?;
        let address = buffer.as_ptr().addr();
        buffer.split_to(address.next_multiple_of(align as usize) - address);
        buffer.fill(0x5a);
        Ok(buffer)
    }

    /// Makes the buffers for messages of `size`.
    pub fn resize(&mut self, size: u64) -> Result<()> {
        (self.sent, self.received) = (0, 0);
        if self.plan.onebuffer.is_some() && !self.plan.nocache && !self.sources.is_empty() {
            return Ok(());
        }
        (self.sources, self.sink) = Default::default();
        let (count, len) = sources_for(self.plan, size);
        let mut whole = self.allocate(count * len)?;
        self.sources = (0..count).map(|_| whole.split_to(len as usize)).collect();
        self.sink = self.allocate(len)?;
        Ok(())
    }

    fn series(&self, from: Side, size: u64) -> Option<Series> {
        Some(Series {
            seed: self.plan.check.seed.filter(|_| size > 0)?,
            from,
            pair: 0,
            size: size as usize,
            ready: None,
        })
    }

    #[inline]
    fn peer(&self) -> Envelope {
        Envelope::new(self.end.side.other() as u32, 0)
    }

    /// Polls once, and says whether that has been in vain for long enough to rest.
    #[inline(always)]
    fn must_rest(&mut self) -> bool {
        let busy = self.endpoint.progress();
        if busy {
            self.end.was_busy();
        }
        !busy && self.end.must_rest()
    }

    /// Gives the request's buffer and length.
    #[inline(always)]
    async fn wait(&mut self, request: Request) -> Result<(Buffer, u64)> {
        while !self.endpoint.is_done(&request) {
            if self.must_rest() {
                self.end.rest().await?;
            }
        }
        let done = self.endpoint.finish(request).expect("it is done");
        let len = self.length_of(done.outcome)?;
        Ok((done.payload.into_buffer().unwrap_or_default(), len))
    }

    #[inline(always)]
    fn length_of(&self, outcome: Outcome) -> Result<u64> {
        if outcome.status == Status::Ok {
            return Ok(outcome.bytes);
        }
        let why = self.endpoint.why_lost(self.peer().peer);
        let (status, why) = (outcome.status, why.unwrap_or("no more is known"));
        Err(Error::Transport(format!("{status}: {why}")))
    }

    #[inline(always)]
    async fn send(&mut self, size: u64) -> Result<()> {
        let mut source = self.sources.pop_front().expect("resized first");
        if let Some(series) = self.series(self.end.side, size) {
            (self.checker).fill(series, self.sent, (&mut source[..]).into());
            self.sent += 1;
        }
        let peer = self.peer();
        if !self.endpoint.try_send(peer, &source[..size as usize]) {
            let request = self.endpoint.send(peer, source, size);
            source = self.wait(request).await?.0;
        }
        self.sources.push_back(source);
        Ok(())
    }

    #[inline(always)]
    fn start_receive(&mut self, size: u64) -> Request {
        (self.endpoint).receive(self.peer(), std::mem::take(&mut self.sink), size)
    }

    #[inline(always)]
    async fn finish_receive(&mut self, request: Request, size: u64) -> Result<()> {
        let len;
        (self.sink, len) = self.wait(request).await?;
        self.check(size, len)
    }

    #[inline(always)]
    fn check(&mut self, size: u64, len: u64) -> Result<()> {
        if let Some(series) = self.series(self.end.side.other(), size) {
            let arrived = &self.sink[..len as usize];
            self.checker.check(series, self.received, arrived.into())?;
            self.received += 1;
        }
        Ok(())
    }

    /// One message, from `sender`.
    #[inline(always)]
    async fn pass(&mut self, sender: Side, size: u64) -> Result<()> {
        if sender == self.end.side {
            return self.send(size).await;
        }
        if size <= SHORT_BYTES && self.end.clock.is_real() && !self.end.waiter.is_oversubscribed() {
            let (peer, into) = (self.peer(), &mut self.sink[..size as usize]);
            if let Some(outcome) = self.endpoint.try_receive(peer, into) {
                self.end.was_busy();
                return self.check(size, self.length_of(outcome)?);
            }
        }
        let request = self.start_receive(size);
        self.finish_receive(request, size).await
    }

    /// The three empty messages that the original times as its `Sync Time`.
    pub async fn sync(&mut self) -> Result<()> {
        for sender in [Side::Client, Side::Server, Side::Client] {
            self.pass(sender, 0).await?;
        }
        Ok(())
    }

    /// The nanoseconds until all the data of `repeats` repeats has arrived.
    pub async fn time(&mut self, size: u64, repeats: u64) -> Result<u64> {
        // After this both ends are polling, and nothing is ahead of the first message.
        self.pass(Side::Client, 0).await?;
        self.pass(Side::Server, 0).await?;
        let start = self.end.clock.now();
        for _ in 0..repeats {
            if self.plan.headtohead {
                let request = self.start_receive(size);
                self.send(size).await?;
                self.finish_receive(request, size).await?;
            } else {
                self.pass(Side::Client, size).await?;
                if !self.plan.stream {
                    self.pass(Side::Server, size).await?;
                }
            }
        }
        if self.plan.stream || self.plan.headtohead {
            self.pass(Side::Server, 0).await?;
        }
        Ok(self.end.clock.now() - start)
    }

    /// Gives both ends the client's `value`, while the last message still leaves.
    pub async fn share<T: Serialize + DeserializeOwned>(&mut self, value: T) -> Result<T> {
        self.end.send(&value);
        let theirs = loop {
            if let Some(theirs) = self.end.try_receive()? {
                break theirs;
            } else if self.must_rest() {
                self.end.rest().await?;
            }
        };
        let [clients, _] = self.end.side.arrange(value, theirs);
        Ok(clients)
    }
}
