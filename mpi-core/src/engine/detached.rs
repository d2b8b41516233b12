//! Sends and receives that nobody waits for: buffered sends, and requests that the program freed.

use super::Engine;
use super::scratch::Scratch;
use super::work::{Work, take};
use crate::send_buffer::Share;
use dev_mpi::Request;

pub struct Detached {
    request: Request,
    is_send: bool,
    /// A buffered send's copy, and its share of the attached buffer.
    _copy: Option<(Scratch, Share)>,
}

impl Engine {
    /// Leaves a request to end by itself. Nobody hears of its error.
    pub(crate) fn detach(&self, work: Work, _copy: Option<(Scratch, Share)>) {
        let is_send = matches!(work, Work::Send(_));
        let (Work::Send(request) | Work::Receive(request)) = work else {
            return;
        };
        let mut all = self.detached.borrow_mut();
        self.endpoint()
            .set_watcher(&request, all.vacant_key() as u32);
        all.insert(Detached {
            request,
            is_send,
            _copy,
        });
    }

    /// Forgets the detached requests that have ended. Returns whether there were any.
    #[inline(never)]
    pub(super) fn reap_detached(&self) -> bool {
        let ended = std::mem::take(self.endpoint().finished());
        for &key in &ended {
            let detached = self.detached.borrow_mut().remove(key as usize);
            take(&mut self.endpoint(), detached.request);
        }
        !ended.is_empty()
    }

    /// Waits until the detached sends are received, or their receivers have left the job.
    pub fn finish_sends(&self) {
        let is_over = || !self.detached.borrow().iter().any(|it| it.1.is_send);
        self.wait_until(is_over, || false);
    }

    /// Cancels the detached requests that nothing has matched, and waits for all to end.
    pub(super) fn finish_detached(&self) {
        for (_, detached) in self.detached.borrow().iter() {
            self.endpoint().recall(&detached.request);
        }
        self.wait_until(|| self.detached.borrow().is_empty(), || false);
    }
}
