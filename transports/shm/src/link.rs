//! The queue pair to one peer: a channel each way, and the transfers on them.

use super::channel::FRAMES;
use super::pipe::{Inbound, Outbound, kind};
use super::staged::MIN_CHUNK;
use super::transfers::Transfers;
use kernel_sim::Rank;
use kernel_sim::memory::locate;
use kernel_sim::transport::{Completions, Header, TransferError};

#[derive(Default)]
pub struct Link {
    peer: Rank,
    pub inbound: Option<Inbound>,
    pub outbound: Option<Outbound>,
    pub transfers: Transfers,
    /// Set once the peer is known to be gone.
    pub lost: bool,
    /// Why we turned the peer away, if we did.
    pub refusal: Option<String>,
}

impl Link {
    pub fn new(peer: Rank) -> Self {
        let mut link = Self::default();
        link.peer = peer;
        link
    }

    #[inline]
    fn has_frames(&self) -> bool {
        (self.inbound.as_ref()).is_some_and(|it| !it.consumer.is_empty())
    }

    #[inline]
    pub fn poll(&mut self, completions: &mut dyn Completions) -> bool {
        let arrived = self.has_frames();
        if arrived {
            self.read_frames(completions);
            if let Some(outbound) = &mut self.outbound {
                outbound.producer.expect_reply();
            }
        } else if let Some(inbound) = &self.inbound {
            inbound.consumer.watch_ring();
        }
        if self.transfers.active
            && let (Some(inbound), Some(outbound)) = (&mut self.inbound, &mut self.outbound)
        {
            return self.transfers.work(inbound, outbound, completions) | arrived;
        }
        arrived
    }

    /// Reads at most one lap, so that a fast sender cannot keep us here.
    #[inline]
    fn read_frames(&mut self, completions: &mut dyn Completions) {
        let Some(Inbound { consumer, sender }) = &mut self.inbound else {
            return;
        };
        for _ in 0..FRAMES {
            let Some(frame) = consumer.pop() else { break };
            let more = if frame.kind == kind::MESSAGE {
                // Word by word: a wider copy would wait for `pop`'s stores to reach the cache.
                let [first, second, third] = frame.header;
                completions.received(self.peer, [first, second, third], frame.bytes)
            } else {
                // The sender is waiting for a long chunk's room, and we may have chunks to send too.
                let more = frame.kind != kind::CHUNK || frame.bytes.len() < MIN_CHUNK as usize;
                self.transfers.handle(self.peer, frame, sender, completions);
                more
            };
            if !more {
                break;
            }
        }
        if consumer.release() {
            sender.socket.ring_doorbell();
        }
    }

    pub fn say_last(&self, header: Header) {
        if let Some(inbound) = &self.inbound {
            inbound.consumer.channel().leave_exit_header(false, header);
        }
        if let Some(outbound) = &self.outbound {
            outbound.producer.channel().leave_exit_header(true, header);
        }
    }

    /// Delivers what a dead peer left in the channel, fails the rest, and frees everything.
    pub fn tear_down(&mut self, why: &str, completions: &mut dyn Completions) {
        while self.has_frames() {
            self.read_frames(completions);
        }
        let (inbound, outbound) = (self.inbound.take(), self.outbound.take());
        let by_its_channel = inbound.and_then(|it| it.consumer.channel().exit_header(true));
        let by_ours = outbound.and_then(|it| it.producer.channel().exit_header(false));
        if let Some(header) = by_its_channel.or(by_ours) {
            completions.received(self.peer, header, &[]);
        }
        for transfer in self.transfers.take_all() {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
        completions.lost(self.peer, why);
    }
}

impl Drop for Link {
    /// The peer lives on and may be copying. A CMA read looks at the socket, so that closes before
    /// any buffer is freed; device memory keeps its pages.
    fn drop(&mut self) {
        (self.inbound, self.outbound) = (None, None);
        for transfer in self.transfers.take_all() {
            if let Some(extent) = transfer.payload.source().and_then(locate) {
                extent.abandon();
            }
        }
    }
}
