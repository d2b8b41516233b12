//! Waiting for lists of requests, and testing them.

use super::Engine;
use super::request::{Request, RequestList, pass_sends};
use crate::error::{Error, Result};
use crate::status::Report;

/// A program that polls this often with no result lets another rank have its core.
const POLLS_PER_YIELD: u32 = 64;

/// The requests of a list that failed, by index.
pub type Failures = Vec<(usize, Error)>;

/// Some of a list's requests, by index.
#[derive(Clone, Copy)]
struct Chosen<'a, L>(L, &'a [usize]);

impl<L: RequestList> RequestList for Chosen<'_, L> {
    fn count(self) -> usize {
        self.1.len()
    }

    fn get(self, index: usize) -> Request {
        self.0.get(self.1[index])
    }

    fn clear(self, index: usize) {
        self.0.clear(self.1[index]);
    }
}

impl Engine {
    /// Waits for a list of one request, and retires it.
    #[inline(always)]
    pub fn wait(&self, request: impl RequestList, status: impl Report) -> Result {
        self.endpoint_for_sends().flush();
        match self.retire_deferred(request, move |_| status) {
            0 => self.retire(request, 0, status),
            _ => Ok(()),
        }
    }

    /// Retires each of `requests`, with the statuses in the same order.
    pub fn wait_all<R: Report>(
        &self,
        requests: impl RequestList,
        statuses: impl Fn(usize) -> R + Copy,
    ) -> Failures {
        let (mut index, mut failures) = (self.retire_deferred(requests, statuses), Vec::new());
        while index < requests.count() {
            index = self.retire_ended(requests, statuses, pass_sends(requests, statuses, index));
            if index < requests.count()
                && let Err(error) = self.retire(requests, index, statuses(index))
            {
                failures.push((index, error));
            }
            index += 1;
        }
        self.endpoint().flush();
        failures
    }

    /// Retires the requests at `indices`. Statuses and failures are numbered as `indices` are.
    pub fn retire_some<R: Report>(
        &self,
        requests: impl RequestList,
        indices: &[usize],
        statuses: impl Fn(usize) -> R + Copy,
    ) -> Failures {
        self.wait_all(Chosen(requests, indices), statuses)
    }

    /// Makes progress once, and says whether none of `requests` is busy.
    #[inline]
    pub fn test(&self, requests: impl RequestList) -> bool {
        self.poll(requests, || !requests.each().any(|it| self.is_busy(it)))
    }

    /// The indices of the first `most` requests that are over, after a wait for one or a single poll.
    /// There is no list if all are inactive.
    pub fn find_over(
        &self,
        requests: impl RequestList,
        most: usize,
        waits: bool,
    ) -> Result<Option<Vec<usize>>> {
        let scan = || {
            let (mut over, mut any_busy) = (Vec::new(), false);
            for (index, request) in requests.each().enumerate() {
                if self.is_busy(request) {
                    any_busy = true;
                } else if self.is_active(request)? {
                    over.push(index);
                }
                if over.len() == most {
                    break;
                }
            }
            Ok((any_busy || !over.is_empty()).then_some(over))
        };
        let mut found = Ok(None);
        let is_over = || {
            found = scan();
            !matches!(&found, Ok(Some(over)) if over.is_empty())
        };
        if waits {
            let settle = || self.fail_deserted(requests) || self.settle_one_of(requests);
            self.wait_until(is_over, settle);
        } else {
            self.poll(requests, is_over);
        }
        self.endpoint().flush();
        found
    }

    /// Makes progress for a call that tests `requests` or probes, and says whether `is_over` then.
    #[inline]
    pub(crate) fn poll(
        &self,
        requests: impl RequestList,
        mut is_over: impl FnMut() -> bool,
    ) -> bool {
        let busy = self.progress();
        let is_over = is_over();
        if !is_over {
            self.endpoint().keep_waiting();
        }
        self.idle_polls
            .update(|polls| if busy || is_over { 0 } else { polls + 1 });
        if self.idle_polls.get() == POLLS_PER_YIELD {
            self.idle_polls.set(0);
            self.fail_deserted(requests);
            self.lock.released(std::thread::yield_now);
        }
        is_over
    }
}
