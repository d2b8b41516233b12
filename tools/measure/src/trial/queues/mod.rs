//! One end's queue pairs and buffers for a trial: posting and polling.

mod atomics;
mod checking;
mod memory;
mod stock;
mod waiting;

pub use stock::Step;

use super::layout::Layout;
use super::{Shape, Trial, Verb};
use crate::check::{Checker, fetched_by};
use crate::end::End;
use crate::error::{Error, Result, forbid};
use crate::progress::Progress;
use kernel_sim::queue_pair::{
    Access, Adapter, Completion, Endpoint, Finished, Operation, Place, Receive, Region, Settings,
    Work,
};
use kernel_sim::wait::Idle;
use memory::{allocate, touch};

/// One queue pair's counts of messages, since it was opened.
#[derive(Clone, Default)]
pub(super) struct Counts {
    pub posted: u64,
    pub finished: u64,
    /// The number of the last message that arrived, plus one.
    pub received: u64,
    unsignalled: u32,
}

/// One end of a trial, connected and ready to measure.
pub struct Queues<'a> {
    pub(super) end: &'a mut End,
    /// The adapter, which is open.
    pub adapter: &'a mut dyn Adapter,
    /// The trial, with its depths as they were fitted to a check.
    pub trial: Trial,
    /// A stock perftest's queue pairs.
    stock_endpoints: Vec<Endpoint>,
    /// How many messages had come and gone when a wait for a stock perftest last looked, and since when.
    last_progress: (u64, u64),
    pub(super) layout: Layout,
    source: Region,
    sink: Region,
    checker: Checker,
    /// What each word of the other end's holds for the next atomic. Stock's begin unknown.
    words: Vec<Option<u64>>,
    pub(super) counts: Vec<Counts>,
    /// Totals over the queue pairs.
    pub(super) finished: u64,
    pub(super) arrived: u64,
    /// Whether the empty message that starts an unreliable stream has come.
    pub(super) may_start: bool,
    pub(super) progress: Progress,
    completes_receives: bool,
    /// Whether a message's last byte is its number plus one, for want of another way to tell.
    has_counter: bool,
    /// Whether messages in one place have the same bytes and the same work.
    is_plain: bool,
    /// The work for each place of each queue pair, made once.
    works: Vec<Work>,
    batch: Vec<Work>,
    completions: Vec<Completion>,
    /// Receives to post again, which waits until a reply is on its way.
    unposted: Vec<Receive>,
    /// Their queue pair.
    unposted_pair: u32,
    /// The wait for events.
    sleep: Idle,
}

impl<'a> Queues<'a> {
    /// Makes the buffers and queue pairs, and joins them to the other end's.
    pub async fn open(
        end: &'a mut End,
        adapter: &'a mut dyn Adapter,
        mut trial: Trial,
    ) -> Result<Self> {
        let (name, longest) = (adapter.name(), adapter.limits().message);
        let too_long = format_args!("a message on {name} is at most {longest} bytes");
        forbid(trial.size > longest, too_long)?;
        trial.is_with_stock = end.stock.is_some();
        // Atomics are always checked, in their own way.
        trial.seed = trial.seed.filter(|_| !trial.verb.is_atomic());
        trial.settings.relaxed_ordering &= !trial.polls_buffer();
        let mut layout = Layout::fit(&mut trial);
        layout.widen(end.stock.as_ref().map_or(0, |it| it.cycle_bytes));
        end.check_memory(layout.memory(&trial, end.side, false))?;
        let too_large = "the buffers of all queue pairs together must be under 2 GiB";
        forbid(layout.region_bytes() >= 1 << 31, too_large)?;

        let source = allocate(layout.region_bytes(), trial.huge_pages, &end.clock)?;
        let sink = allocate(layout.region_bytes(), trial.huge_pages, &end.clock)?;
        let is_target = trial.posts(end.side.other());
        let [source_access, sink_access] = match trial.verb {
            Verb::Write if is_target => [Access::Local, Access::Write],
            Verb::Read if is_target => [Access::Read, Access::Local],
            Verb::FetchAdd | Verb::CompareSwap if is_target => [Access::All, Access::Local],
            _ => [Access::Local; 2],
        };
        let regions = [(source.clone(), source_access), (sink.clone(), sink_access)];
        // One more, for the start message.
        let settings = Settings {
            send_depth: trial.settings.send_depth + u32::from(!trial.is_reliable()),
            ..trial.settings
        };
        let ours = adapter.open(&settings, &regions)?;
        // Only now has the last trial's memory been given back.
        touch(&source, atomics::FIRST_BYTE);
        touch(&sink, 0);

        let completes_receives = trial.completes_receives();
        let is_sure = completes_receives && trial.is_reliable() || trial.seed.is_some();
        // A stock perftest numbers only its writes.
        let is_sure = is_sure || completes_receives && trial.is_with_stock;
        let has_counter = trial.shape == Shape::PingPong && !trial.verb.fetches() && !is_sure;
        let words = layout.words as usize * settings.count as usize;
        let first_value = (!trial.is_with_stock).then_some(atomics::FIRST_VALUE);
        let has_immediate = completes_receives && trial.verb == Verb::Write;
        let mut queues = Self {
            end,
            adapter,
            stock_endpoints: Vec::new(),
            last_progress: (u64::MAX, 0),
            layout,
            source,
            sink,
            checker: Checker::default(),
            words: vec![first_value; if trial.verb.is_atomic() { words } else { 0 }],
            counts: vec![Counts::default(); settings.count as usize],
            finished: 0,
            arrived: 0,
            may_start: false,
            progress: Progress::hidden(),
            completes_receives,
            has_counter,
            is_plain: !has_immediate && trial.seed.is_none() && trial.verb != Verb::CompareSwap,
            works: Vec::with_capacity((layout.places * u64::from(settings.count)) as usize),
            batch: Vec::with_capacity(trial.batch as usize),
            completions: Vec::new(),
            unposted: Vec::new(),
            unposted_pair: 0,
            sleep: Idle::sleepy(),
            trial,
        };
        match queues.trial.is_with_stock {
            true => queues.connect_to_stock()?,
            false => queues.connect(ours).await?,
        }
        queues.make_works();
        queues.queue_first_receives().map(|()| queues)
    }

    async fn connect(&mut self, ours: String) -> Result<()> {
        let theirs = self.end.exchange(&ours).await?;
        if self.trial.settings.rendezvous.is_some() {
            self.adapter.rendezvous()?;
            // No receive may be posted before a datagram that belongs to connecting has come.
            self.end.exchange(&()).await?;
        }
        Ok(self.adapter.connect(&theirs)?)
    }

    /// Our queue pairs on a card, each with the part of the region that the other end's work names.
    fn endpoints(&self) -> Vec<Endpoint> {
        let place = |pair| match self.trial.verb {
            Verb::Write => self.layout.sink(pair, 0),
            _ => self.layout.source(pair, 0),
        };
        let mut endpoints = self.adapter.endpoints(place(0).region);
        for (pair, endpoint) in (0..).zip(&mut endpoints) {
            endpoint.address += place(pair).offset as u64;
        }
        endpoints
    }

    /// Our queue pairs and the other end's, for a report. Both ends must ask. Software has none.
    pub async fn both_endpoints(&mut self) -> Result<[Vec<Endpoint>; 2]> {
        let ours = self.endpoints();
        if self.trial.is_with_stock {
            return Ok([ours, self.stock_endpoints.clone()]);
        }
        let lines = Vec::from_iter(ours.iter().map(crate::stock::encode_text));
        let lines = self.end.exchange(&lines).await?;
        let theirs = lines
            .iter()
            .map(|it| crate::stock::decode_text(it.as_bytes()));
        Ok([ours, theirs.flatten().collect()])
    }

    fn queue_first_receives(&mut self) -> Result<()> {
        let is_target = self.trial.posts(self.end.side.other());
        let receives = self.completes_receives && (is_target || !self.trial.is_reliable());
        for pair in 0..self.trial.settings.count {
            for number in (0..self.trial.settings.receive_depth).take_while(|_| receives) {
                self.queue_receive(pair, self.layout.sink(pair, number.into()).offset)?;
            }
        }
        Ok(())
    }

    fn make_works(&mut self) {
        self.works.clear();
        for pair in 0..self.trial.settings.count {
            for number in 0..self.layout.places {
                self.works.push(self.work(pair, number));
                if self.trial.verb == Verb::Read {
                    self.fill(pair, number);
                }
            }
        }
    }

    /// The work that carries message `number`.
    fn work(&self, pair: u32, number: u64) -> Work {
        let layout = self.layout;
        let (source, sink) = (layout.source(pair, number), layout.sink(pair, number));
        let (operation, local) = match self.trial.verb {
            Verb::Send => (Operation::Send, source),
            Verb::Write if self.completes_receives => {
                (Operation::WriteImmediate(sink, number as u32), source)
            }
            Verb::Write => (Operation::Write(sink), source),
            Verb::Read => {
                let theirs = layout.source(pair, fetched_by(number, layout.places));
                (Operation::Read(theirs), sink)
            }
            Verb::FetchAdd | Verb::CompareSwap => (self.atomic(pair, number), sink),
        };
        Work {
            id: number + 1,
            operation,
            local,
            len: self.trial.size,
            signalled: true,
        }
    }

    /// Gives message `number` the bytes and the work that are its own.
    #[inline(never)]
    fn prepare_message(&mut self, pair: u32, number: u64) {
        let (index, next) = (self.layout.index(pair, number), self.change(number));
        if let Operation::Atomic(_, change) = &mut self.works[index].operation {
            *change = next;
            return;
        }
        if self.trial.verb != Verb::Read {
            self.fill(pair, number);
        }
        self.works[index] = self.work(pair, number);
    }

    /// How many more messages `pair` can take.
    #[inline]
    pub(super) fn room(&self, pair: u32) -> u64 {
        let counts = &self.counts[pair as usize];
        u64::from(self.trial.settings.send_depth).saturating_sub(counts.posted - counts.finished)
    }

    /// Posts the one message of a ping-pong.
    #[inline(always)]
    pub(super) fn post_one(&mut self) -> Result<()> {
        let number = self.counts[0].posted;
        self.counts[0].posted += 1;
        if self.has_counter {
            self.source.store(self.trial.size - 1, (number + 1) as u8);
        }
        if !self.is_plain {
            self.prepare_message(0, number);
        }
        let work = &mut self.works[self.layout.index(0, number)];
        work.id = number + 1;
        Ok(self.adapter.post(0, std::slice::from_ref(work))?)
    }

    /// Posts `count` messages of a stream, a batch to each doorbell.
    pub(super) fn post(&mut self, pair: u32, count: u64, is_last: bool) -> Result<()> {
        let Trial {
            batch,
            signal_every,
            ..
        } = self.trial;
        // Without a completion to come, there would never be room for another batch.
        let signal_by = self.trial.settings.send_depth + 1 - batch;
        let counts = &mut self.counts[pair as usize];
        let (mut unsignalled, first, end) =
            (counts.unsignalled, counts.posted, counts.posted + count);
        counts.posted = end;
        let (layout, is_plain) = (self.layout, self.is_plain);
        for number in first..end {
            if !is_plain {
                self.prepare_message(pair, number);
            }
            let work = &mut self.works[layout.index(pair, number)];
            let rings = batch == 1 || self.batch.len() + 1 == batch as usize || number + 1 == end;
            unsignalled += 1;
            work.id = number + 1;
            work.signalled = unsignalled >= signal_every
                || rings && unsignalled >= signal_by
                || is_last && number + 1 == end;
            if work.signalled {
                unsignalled = 0;
            }
            if batch == 1 {
                self.adapter.post(pair, std::slice::from_ref(work))?;
                continue;
            }
            self.batch.push(*work);
            if rings {
                self.adapter.post(pair, &self.batch)?;
                self.batch.clear();
            }
        }
        self.counts[pair as usize].unsignalled = unsignalled;
        Ok(())
    }

    /// Sends the empty message that tells the other end to begin.
    pub(super) fn send_start(&mut self) -> Result<()> {
        let work = Work {
            id: 0,
            operation: Operation::Send,
            local: Place::default(),
            len: 0,
            signalled: true,
        };
        Ok(self.adapter.post(0, &[work])?)
    }

    #[inline(always)]
    fn queue_receive(&mut self, pair: u32, offset: usize) -> Result<()> {
        if pair != self.unposted_pair {
            self.post_receives()?;
            self.unposted_pair = pair;
        }
        let receive = Receive {
            id: offset as u64,
            local: Place {
                offset,
                ..self.layout.sink(0, 0)
            },
            len: self.layout.receive_len,
        };
        self.unposted.push(receive);
        Ok(())
    }

    #[inline(always)]
    fn post_receives(&mut self) -> Result<()> {
        if !self.unposted.is_empty() {
            self.adapter
                .post_receives(self.unposted_pair, &self.unposted)?;
            self.unposted.clear();
        }
        Ok(())
    }

    /// Brings the counts up to date. Returns whether anything happened.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> Result<bool> {
        self.post_receives()?;
        let mut busy = self.adapter.poll(&mut self.completions)?;
        for index in 0..self.completions.len() {
            self.take(self.completions[index])?;
        }
        self.completions.clear();
        if self.has_counter && !self.completes_receives {
            busy |= self.read_counter(0);
        }
        if busy {
            self.sleep = Idle::sleepy();
            self.end.was_busy();
        }
        Ok(busy)
    }

    #[inline(always)]
    fn take(&mut self, Completion { id, pair, finished }: Completion) -> Result<()> {
        let counts = &mut self.counts[pair as usize];
        let Finished::Receive { len, immediate } = finished else {
            let numbers = counts.finished..id.max(counts.finished);
            self.finished += numbers.end - numbers.start;
            counts.finished = numbers.end;
            return match (self.trial.verb, self.trial.seed) {
                (Verb::Read, Some(_)) => self.check_reads(pair, numbers),
                (Verb::FetchAdd | Verb::CompareSwap, _) => self.check_atomics(pair, numbers),
                _ => Ok(()),
            };
        };
        let (start, len) = (id as usize + self.layout.header, len - self.layout.header);
        if len == 0 && immediate.is_none() && !self.trial.is_reliable() {
            self.may_start |= pair == 0;
        } else {
            self.arrived += 1;
            match self.trial.seed {
                Some(_) => self.check_arrival(pair, start, len, immediate)?,
                None if self.has_counter => _ = self.read_counter(start),
                None if len == self.trial.size => counts.received += 1,
                None => return Err(wrong_size(len, self.trial.size)),
            }
        }
        self.queue_receive(pair, id as usize)
    }

    /// Returns whether the message at `start` is newer than the last.
    #[inline]
    fn read_counter(&mut self, start: usize) -> bool {
        let (counter, counts) = (
            self.sink.load(start + self.trial.size - 1),
            &mut self.counts[0],
        );
        let ahead = counter
            .wrapping_sub(counts.received as u8)
            .cast_signed()
            .max(0);
        counts.received += ahead as u64;
        ahead > 0
    }
}

#[cold]
fn wrong_size(len: usize, size: usize) -> Error {
    Error::Transport(format!("a message has {len} bytes, and not {size}"))
}
