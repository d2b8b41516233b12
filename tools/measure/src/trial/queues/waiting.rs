//! Waiting, for a completion or for the other end, while its work still goes on.

use super::Queues;
use crate::error::{Error, Result};
use kernel_sim::wait::{Sleeper, Waiter, Wake};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// With events, the control channel is read this often, and at least after the longest sleep.
const POLL_EVERY_NS: u64 = 1_000_000;
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

impl Sleeper for Queues<'_> {
    fn waiter(&mut self) -> &mut Waiter {
        &mut self.end.waiter
    }

    fn arm(&mut self) -> Option<Duration> {
        self.adapter.arm()
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.adapter.descriptors().into_iter()
    }

    fn tend_soon(&mut self) {
        self.adapter.woke();
    }
}

impl Queues<'_> {
    /// After a poll that found nothing: whether the wait is long enough to [`rest`](Self::rest).
    #[inline]
    pub(in crate::trial) fn must_rest(&mut self) -> bool {
        self.trial.events || self.end.must_rest()
    }

    /// Yields, or with events first announces a sleep and on the next call sleeps.
    pub(in crate::trial) async fn rest(&mut self) -> Result<()> {
        if self.trial.is_with_stock {
            self.watch_stock()?;
        }
        if !self.trial.events || !self.end.clock.is_real() {
            return self.end.rest().await;
        }
        // No event says that a paced sender's next burst is due.
        let gap = (self.trial.pace).map_or(u64::MAX, |it| it.ns_for(it.burst.into()));
        let after = Some(LONGEST_SLEEP.min(Duration::from_nanos(gap / 2)));
        let mut sleep = std::mem::take(&mut self.sleep);
        sleep.pause(self, Wake { on: None, after });
        self.sleep = sleep;
        self.end.poll_every(POLL_EVERY_NS, self.end.clock.now())
    }

    /// Waits until both ends can receive. It never sleeps, so that they leave it together.
    pub(in crate::trial) async fn ready(&mut self) -> Result<()> {
        self.post_receives()?;
        if self.trial.is_with_stock {
            // It has its own barriers, in some tests.
            self.last_progress.0 = u64::MAX;
            return Ok(());
        }
        self.end.send(&());
        self.receive_while_polling().await
    }

    /// Exchanges a value after a measurement. The other end may close its transport at once.
    pub async fn conclude<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        self.end.send(ours);
        match self.receive_while_polling().await {
            Err(Error::Transport(_)) => self.end.receive().await,
            other => other,
        }
    }

    async fn receive_while_polling<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Some(theirs) = self.end.try_receive()? {
                return Ok(theirs);
            }
            if !self.poll()? {
                self.end.yield_now().await;
            }
            self.end.poll()?;
        }
    }
}
