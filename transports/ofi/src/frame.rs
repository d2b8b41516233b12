//! The buffers that messages are sent from and received in.

use kernel_sim::memory::Buffer;
use std::rc::Rc;

/// A buffer for one message of libfabric's. An outbox and the provider may share it.
///
/// The count is not atomic, since an atomic operation would wait for the stores of the last send.
#[derive(Clone)]
pub struct Frame(Rc<Contents>);

struct Contents {
    buffer: Buffer,
    len: usize,
    region: usize,
}

impl Frame {
    pub fn new(buffer: Buffer, region: usize) -> Self {
        let len = 0;
        Self(Rc::new(Contents {
            buffer,
            len,
            region,
        }))
    }

    /// Which of its endpoint's regions it lies in, if the provider wants it registered.
    #[inline]
    pub fn region(&self) -> usize {
        self.0.region
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0.buffer[..self.0.len]
    }

    /// Panics if the frame is shared.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.resize(self.0.len)
    }

    /// Sets the length, and gives the bytes. Panics if the frame is shared.
    #[inline]
    pub fn resize(&mut self, len: usize) -> &mut [u8] {
        let contents = Rc::get_mut(&mut self.0).expect("it is not shared");
        contents.len = len;
        &mut contents.buffer[..len]
    }
}
