//! Sends and receives that nobody waits for: buffered sends, and requests that the program freed.

use super::Engine;
use super::scratch::Scratch;
use super::work::{Work, take};
use crate::comm::Comm;
use crate::send_buffer::{SendBuffer, Share};
use dev_mpi::Request;

pub struct Detached {
    request: Request,
    /// The buffer of its communicator's session, which stands for that session.
    session: Option<SendBuffer>,
    /// A buffered send's copy, and its share of the attached buffer.
    _copy: Option<(Scratch, Share)>,
}

impl Engine {
    /// Leaves a request to end by itself. Nobody hears of its error.
    pub(crate) fn detach(&self, comm: &Comm, work: Work, _copy: Option<(Scratch, Share)>) {
        let (Work::Send(request) | Work::Receive(request)) = work else {
            return;
        };
        let mut all = self.detached.borrow_mut();
        self.endpoint()
            .set_watcher(&request, all.vacant_key() as u32);
        all.insert(Detached {
            request,
            session: comm.group.session.clone(),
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

    /// Waits for the detached requests of a session. Its peers may have yet to match them.
    pub fn finish_session(&self, session: &SendBuffer) {
        self.wait_for_detached(|it| it.session.as_ref().is_some_and(|it| it.is(session)));
    }

    /// Cancels the world's detached requests that nothing has matched, and waits for all to end.
    pub fn finish_world(&self) {
        let is_of_world = |it: &Detached| it.session.is_none();
        for (_, detached) in self.detached.borrow().iter().filter(|it| is_of_world(it.1)) {
            self.endpoint().recall(&detached.request);
        }
        self.wait_for_detached(is_of_world);
    }

    fn wait_for_detached(&self, is_awaited: impl Fn(&Detached) -> bool) {
        let is_over = || !self.detached.borrow().iter().any(|it| is_awaited(it.1));
        self.wait_until(is_over, || false);
    }
}
