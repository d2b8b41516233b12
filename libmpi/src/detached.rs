//! Sends and receives that nobody waits for: buffered sends, and requests that the program freed.

use crate::library::Library;
use crate::scratch::Scratch;
use crate::work::take;
use dev_mpi::Request;

pub struct Detached {
    request: Request,
    /// A buffered send's copy, and its share of the attached buffer.
    copy: Option<(Scratch, usize)>,
}

impl Library {
    /// Leaves a request to end by itself. Nobody hears of its error.
    pub fn detach(&self, request: Request, copy: Option<(Scratch, usize)>) {
        let mut all = self.detached.borrow_mut();
        self.endpoint()
            .set_watcher(&request, all.vacant_key() as u32);
        all.insert(Detached { request, copy });
    }

    /// Forgets the detached requests that have ended. Returns whether there were any.
    #[inline(never)]
    pub fn reap_detached(&self) -> bool {
        let ended = std::mem::take(self.endpoint().finished());
        for &key in &ended {
            let Detached { request, copy } = self.detached.borrow_mut().remove(key as usize);
            take(&mut self.endpoint(), request);
            if let Some((_, share)) = copy {
                self.attached.used.update(|used| used - share);
            }
        }
        !ended.is_empty()
    }

    /// Cancels the detached requests that nothing has matched, and waits for all to end.
    pub fn finish_detached(&self) {
        for (_, detached) in self.detached.borrow().iter() {
            self.endpoint().recall(&detached.request);
        }
        self.wait_until(|| self.detached.borrow().is_empty(), || false);
    }
}
