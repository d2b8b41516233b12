//! Active messages that wait to be sent, and spare buffers for the next ones.

use super::wire::Label;
use dev_mpi::Endpoint;
use kernel_sim::Rank;
use std::cell::RefCell;

const MAX_SPARE: usize = 32;

#[derive(Default)]
pub struct Outbox {
    /// Each makes sense in any order.
    messages: RefCell<Vec<(Rank, Label, Vec<u8>)>>,
    spare: RefCell<Vec<Vec<u8>>>,
}

impl Outbox {
    /// An empty buffer.
    #[inline]
    pub fn buffer(&self) -> Vec<u8> {
        self.spare.borrow_mut().pop().unwrap_or_default()
    }

    #[inline]
    pub fn recycle(&self, mut buffer: Vec<u8>) {
        let mut spare = self.spare.borrow_mut();
        if buffer.capacity() > 0 && spare.len() < MAX_SPARE {
            buffer.clear();
            spare.push(buffer);
        }
    }

    #[inline]
    pub fn push(&self, peer: Rank, label: Label, bytes: Vec<u8>) {
        self.messages.borrow_mut().push((peer, label, bytes));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.borrow().is_empty()
    }

    /// Sends those that there is room for, and returns whether there were any.
    pub fn send(&self, endpoint: &mut Endpoint) -> bool {
        let mut messages = self.messages.borrow_mut();
        let before = messages.len();
        messages.retain_mut(|(peer, label, bytes)| {
            let is_over = endpoint.send_active(*peer, label.header(), bytes)
                || endpoint.why_lost(*peer).is_some();
            if is_over {
                self.recycle(std::mem::take(bytes));
            }
            !is_over
        });
        endpoint.flush();
        messages.len() < before
    }
}
