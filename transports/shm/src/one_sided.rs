//! Puts, gets and atomics as plain copies and instructions on the peer's mapped device memory.
//!
//! A token is a segment and an offset in it.

use super::Shm;
use kernel_sim::Rank;
use kernel_sim::memory::{Segment, SharedBytes, Source};
use kernel_sim::transport::{Access, AtomicOp, OneSided, RemoteRegion, Request, Started, Token};

/// Above this an offer, which both cores copy, beats a copy by one.
const MAX_ALONE_BYTES: usize = 128 << 10;

impl OneSided for Shm {
    fn register(&mut self, peer: Rank, region: &SharedBytes, access: Access) -> Option<Token> {
        if access == Access::All && !AtomicOp::IS_LOCK_FREE {
            return None;
        }
        self.share(peer, region.source())
    }

    fn attach(
        &mut self,
        peer: Rank,
        [segment, offset]: Token,
        size: u64,
        is_peer_polling: bool,
    ) -> Option<Box<dyn RemoteRegion>> {
        // A forged token must not reach the peer's buffers, which are in the other segments.
        if !Segment::is_shared_bytes(segment) {
            return None;
        }
        Some(Box::new(Mapped {
            bytes: self.bytes_of(peer, [segment, offset], size.try_into().ok()?)?,
            longest: if is_peer_polling { MAX_ALONE_BYTES } else { !0 },
        }))
    }

    fn maps_memory(&self) -> bool {
        true
    }

    fn share(&mut self, peer: Rank, bytes: Source) -> Option<Token> {
        let [segment, offset, _] = self.link(peer).outbound.as_mut()?.export(bytes)?;
        Some([segment, offset])
    }

    #[allow(unsafe_code)]
    unsafe fn map(&mut self, peer: Rank, token: Token, len: usize) -> Option<SharedBytes> {
        self.bytes_of(peer, token, len)
    }
}

impl Shm {
    fn bytes_of(&mut self, peer: Rank, token: Token, len: usize) -> Option<SharedBytes> {
        self.await_hello(peer);
        // Looking for the segment may use up a doorbell.
        self.schedule(peer);
        let [segment, offset] = token;
        let all = self.link(peer).inbound.as_mut()?.sender.segment(segment)?;
        all.part(offset.try_into().ok()?, len)
    }
}

struct Mapped {
    bytes: SharedBytes,
    longest: usize,
}

impl RemoteRegion for Mapped {
    fn put(&mut self, request: &Request) -> Option<Started> {
        (request.len <= self.longest).then(|| {
            let from = (request.local.source()).part(request.local_offset, request.len);
            self.bytes.put(request.offset as usize, from);
            Started::Done
        })
    }

    fn get(&mut self, request: &Request) -> Option<Started> {
        (request.len <= self.longest).then(|| {
            let from = (self.bytes.source()).part(request.offset as usize, request.len);
            request.local.write(request.local_offset, from);
            Started::Done
        })
    }

    fn atomic(&mut self, request: &Request, change: AtomicOp) -> Option<Started> {
        let is_aligned = self.bytes.source().as_ptr().addr().is_multiple_of(8);
        (AtomicOp::IS_LOCK_FREE && is_aligned).then(|| {
            let old = change.apply(&self.bytes, request.offset as usize);
            (request.local).write(request.local_offset, &old.to_ne_bytes());
            Started::Done
        })
    }
}
