//! The control channel between two ends that one thread steps. A model reads it at every event, so
//! it makes no system call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Result, Write};
use std::rc::Rc;

/// One end. It never blocks.
pub struct Pipe {
    incoming: Rc<RefCell<VecDeque<u8>>>,
    outgoing: Rc<RefCell<VecDeque<u8>>>,
}

impl Pipe {
    /// Both ends.
    pub fn pair() -> [Self; 2] {
        let queues: [Rc<RefCell<_>>; 2] = Default::default();
        [0, 1].map(|end: usize| Self {
            incoming: queues[end].clone(),
            outgoing: queues[1 - end].clone(),
        })
    }
}

impl Read for Pipe {
    fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        let is_open = Rc::strong_count(&self.incoming) > 1;
        match self.incoming.borrow_mut().read(into)? {
            0 if is_open => Err(ErrorKind::WouldBlock.into()),
            len => Ok(len),
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.outgoing.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
