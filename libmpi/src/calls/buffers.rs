//! The buffers of buffered sends.

use super::prelude::*;
use mpi_core::{Attachment, SendBuffer, until};

/// What has a buffer.
pub trait Owner {
    fn buffer(&self) -> &SendBuffer;
}

impl Owner for SendBuffer {
    fn buffer(&self) -> &SendBuffer {
        self
    }
}

impl Owner for Rc<Comm> {
    fn buffer(&self) -> &SendBuffer {
        &self.buffer
    }
}

impl Owner for Rc<Session> {
    fn buffer(&self) -> &SendBuffer {
        &self.buffer
    }
}

pub fn attach(_: Mpi, owner: &impl Owner, buffer: Choice, size: i64) -> Result {
    let (address, overhead) = (buffer.address(), BSEND_OVERHEAD as usize);
    let is_automatic = address.number() == BUFFER_AUTOMATIC as isize;
    ensure!(
        is_automatic || size >= 0,
        Arg,
        "the size {size} is negative"
    );
    let size = (!is_automatic).then(|| natural(size)).transpose()?;
    owner.buffer().attach(Attachment {
        address,
        size,
        overhead,
    })
}

pub fn detach(mpi: Mpi, owner: &impl Owner, address: Out<Address>, size: CountOut) -> Result {
    flush(mpi, owner)?;
    let attached = owner.buffer().detach();
    address.set(attached.map_or(Address::NULL, |it| it.address))?;
    size.set_or_undefined(Some(attached.and_then(|it| it.size).unwrap_or(0)))
}

pub fn flush(mpi: Mpi, owner: &impl Owner) -> Result {
    mpi.wait_until(owner.buffer().flush(), || false);
    Ok(())
}

pub fn iflush(mpi: Mpi, owner: &impl Owner, request: Out<RequestHandle>) -> Result {
    let sends_end = until(owner.buffer().flush());
    request.set(mpi.spawn_request(&mpi.world(), async {
        sends_end.await;
        Ok(mpi_core::Status::EMPTY)
    }))
}
