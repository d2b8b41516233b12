//! The accounts of the buffers that the program attaches for buffered sends.

use crate::address::Address;
use crate::error::Result;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

/// The program's buffer for buffered sends. It only sets their limit: the copies are kept in
/// scratch, which is quicker to send from.
#[derive(Clone, Copy)]
pub struct Attachment {
    /// It is only given back.
    pub address: Address,
    /// Its length. `MPI_BUFFER_AUTOMATIC` has no limit.
    pub size: Option<usize>,
    /// What each message takes of it, besides its bytes.
    pub overhead: usize,
}

/// Where a process, a session or a communicator may have an [`Attachment`]. Clones are the same one.
#[derive(Clone, Default)]
pub struct SendBuffer(Rc<Account>);

#[derive(Default)]
struct Account {
    attachment: Cell<Option<Attachment>>,
    used: Cell<usize>,
    /// How many sends there have been, and the numbers of those that have not ended.
    sends: Cell<u64>,
    unfinished: RefCell<BTreeSet<u64>>,
}

/// One send's part of a buffer, which is free again when this is dropped.
pub struct Share {
    account: Rc<Account>,
    number: u64,
    bytes: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.account.used.update(|used| used - self.bytes);
        self.account.unfinished.borrow_mut().remove(&self.number);
    }
}

impl SendBuffer {
    /// Whether one is a clone of the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// Allows buffered sends.
    pub fn attach(&self, buffer: Attachment) -> Result {
        ensure!(!self.is_attached(), Buffer, "a buffer is attached already");
        self.0.attachment.set(Some(buffer));
        Ok(())
    }

    /// Gives the buffer back. Its sends go on.
    pub fn detach(&self) -> Option<Attachment> {
        self.0.attachment.take()
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.0.attachment.get().is_some()
    }

    /// Gives a test of whether the sends that it has now have all ended.
    pub fn flush(&self) -> impl Fn() -> bool + use<> {
        let (account, sends) = (self.0.clone(), self.0.sends.get());
        move || account.unfinished.borrow().range(..sends).next().is_none()
    }

    /// Takes room for a message of `len` bytes.
    pub(crate) fn reserve(&self, len: usize) -> Result<Share> {
        let account = self.0.clone();
        let Some(Attachment { size, overhead, .. }) = account.attachment.get() else {
            return Err(error!(Buffer, "no buffer is attached"));
        };
        let free = size
            .unwrap_or(usize::MAX)
            .saturating_sub(account.used.get());
        let bytes = len + overhead;
        ensure!(
            bytes <= free,
            Buffer,
            "the send needs {bytes} bytes of attached buffer, and {free} are free"
        );
        let number = account.sends.replace(account.sends.get() + 1);
        account.used.update(|used| used + bytes);
        account.unfinished.borrow_mut().insert(number);
        Ok(Share {
            account,
            number,
            bytes,
        })
    }
}
