//! Waiting, for a completion or for the other end, while its work still goes on.

use super::Queues;
use crate::error::{Error, Result};
use nix::poll::{PollFd, PollFlags, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::Duration;

/// The longest sleep on events, after which the control channel is read.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

impl Queues<'_> {
    /// After a poll that found nothing: whether the wait is long enough to [`rest`](Self::rest).
    #[inline]
    pub(in crate::trial) fn is_bored(&mut self) -> bool {
        self.trial.events || self.end.is_bored()
    }

    /// Yields, or with events first announces a sleep and on the next call sleeps.
    pub(in crate::trial) async fn rest(&mut self) -> Result<()> {
        if !self.trial.events || !self.end.clock.is_real() {
            return self.end.rest().await;
        }
        let Some(longest) = self.armed.take() else {
            self.armed = Some(
                self.adapter
                    .arm()
                    .unwrap_or(LONGEST_SLEEP)
                    .min(LONGEST_SLEEP),
            );
            return Ok(());
        };
        let descriptors = self.adapter.descriptors().into_iter();
        let mut watched: Vec<_> =
            (descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN))).collect();
        let timed_out = poll(&mut watched, longest.as_millis() as u8) == Ok(0);
        self.adapter.woke();
        if timed_out { self.end.poll() } else { Ok(()) }
    }

    /// Waits until both ends can receive. It never sleeps, so that they leave it together.
    pub(in crate::trial) async fn ready(&mut self) -> Result<()> {
        self.post_receives()?;
        self.end.send(&());
        self.receive_while_polling().await
    }

    /// [`End::exchange`](crate::End::exchange) after a measurement, from which the other end may leave for good.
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
                self.end.clock.yield_now().await;
            }
            self.end.poll()?;
        }
    }
}
