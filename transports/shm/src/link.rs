//! The queue pair to one peer: a pipe each way, and the transfers on them.

use super::channel::{FRAMES, Frame};
use super::pipe::{Inbound, Outbound, Sender, kind};
use super::socket::Socket;
use super::transfers::Transfers;
use kernel_sim::Rank;
use kernel_sim::memory::locate;
use kernel_sim::transport::{Completions, Header, TransferError};
use std::sync::Arc;

#[derive(Default)]
pub struct Link {
    pub peer: Rank,
    /// Its place among the links, and the peer's slot in our outbox.
    pub index: usize,
    pub inbound: Option<Inbound>,
    pub outbound: Option<Outbound>,
    pub transfers: Transfers,
    /// Whether it is among the links that every poll visits.
    pub is_polled: bool,
    /// Set once the peer is known to be gone.
    pub lost: bool,
    /// Why we turned the peer away, if we did, and the socket on which it will hang up in turn.
    pub refusal: Option<(String, Arc<Socket>)>,
}

/// Acts on any frame but a move. Returns whether to read another in this poll.
#[inline(always)]
fn deliver(
    peer: Rank,
    frame: Frame,
    transfers: &mut Transfers,
    sender: &mut Sender,
    completions: &mut dyn Completions,
) -> bool {
    if frame.kind == kind::MESSAGE {
        // Word by word: a wider copy would wait for `pop`'s stores to reach the cache.
        let [first, second, third] = frame.header;
        return completions.received(peer, [first, second, third], frame.bytes);
    }
    transfers.handle(peer, frame, sender, completions)
}

impl Link {
    pub fn new(peer: Rank, index: usize) -> Self {
        let mut link = Self::default();
        (link.peer, link.index) = (peer, index);
        link
    }

    #[inline]
    fn has_frames(&self) -> bool {
        (self.inbound.as_ref()).is_some_and(|it| !it.is_empty())
    }

    /// Whether it may have work that no ready bit will announce.
    #[inline]
    pub fn needs_polling(&self) -> bool {
        (self.inbound.as_ref())
            .is_some_and(|it| it.channel.is_some() || self.transfers.active || !it.is_empty())
    }

    #[inline]
    pub fn poll(&mut self, completions: &mut dyn Completions) -> bool {
        let arrived = self.has_frames();
        if arrived {
            self.read_frames(completions);
            if let Some(producer) = self.outbound.as_mut().and_then(|it| it.channel.as_mut()) {
                producer.expect_reply();
            }
        } else if let Some(consumer) = self.inbound.as_ref().and_then(|it| it.channel.as_ref()) {
            consumer.watch_ring();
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
        let Some(inbound) = &mut self.inbound else {
            return;
        };
        let (Some(consumer), sender) = (&mut inbound.channel, &mut inbound.sender) else {
            return self.read_queue(completions);
        };
        for _ in 0..FRAMES {
            let Some(frame) = consumer.pop() else { break };
            if frame.kind == kind::MOVE {
                return inbound.leave_channel();
            }
            if !deliver(self.peer, frame, &mut self.transfers, sender, completions) {
                break;
            }
        }
        if consumer.release() {
            sender.socket().ring_doorbell();
        }
    }

    #[inline(never)]
    fn read_queue(&mut self, completions: &mut dyn Completions) {
        let inbound = self.inbound.as_mut().expect("it has frames");
        let (sender, mut moves) = (&mut inbound.sender, false);
        for _ in 0..FRAMES {
            let bytes;
            let Some((mut frame, is_in_socket)) = inbound.queue.pop() else {
                break;
            };
            if is_in_socket {
                bytes = sender.take_frame_bytes();
                let Some(bytes) = &bytes else {
                    return self.refuse("the kernel had no memory for its message".into());
                };
                frame.bytes = bytes;
            }
            moves = frame.kind == kind::MOVE;
            if moves || !deliver(self.peer, frame, &mut self.transfers, sender, completions) {
                break;
            }
        }
        if inbound.queue.release() {
            sender.socket().ring_doorbell();
        }
        if moves && let Err(error) = inbound.enter_channel() {
            self.refuse(format!("cannot map its channel: {error}"));
        }
    }

    /// Turns the peer away, if it has a socket. It may be copying from our buffers, so it is lost
    /// only once it has hung up in turn.
    #[cold]
    pub fn refuse(&mut self, why: String) {
        let by_its_hello = self.inbound.take().map(|it| it.sender.socket().clone());
        if let Some(socket) = self.outbound.take().map(|it| it.socket).or(by_its_hello) {
            socket.hang_up();
            self.refusal = Some((why, socket));
        }
    }

    pub fn say_last(&self, header: Header) {
        if let Some(inbound) = &self.inbound {
            inbound.sender.slot.peers_exit.set(header);
        }
        if let Some(outbound) = &self.outbound {
            outbound.slot.owners_exit.set(header);
        }
    }

    /// Delivers the frames that a dead peer left, fails the rest, and frees everything.
    pub fn tear_down(&mut self, why: &str, completions: &mut dyn Completions) {
        while self.has_frames() {
            self.read_frames(completions);
        }
        let (inbound, outbound) = (self.inbound.take(), self.outbound.take());
        let in_its_outbox = inbound.and_then(|it| it.sender.slot.owners_exit.get());
        let in_ours = outbound.and_then(|it| it.slot.peers_exit.get());
        if let Some(header) = in_its_outbox.or(in_ours) {
            completions.received(self.peer, header, &[]);
        }
        for transfer in self.transfers.take_all() {
            completions.transferred(transfer, Err(TransferError::Lost));
        }
        let refusal = self.refusal.take();
        completions.lost(self.peer, refusal.as_ref().map_or(why, |it| &it.0));
    }
}

impl Drop for Link {
    /// The peer lives on and may be copying. A CMA read looks at the socket, so that closes before
    /// any buffer is freed; device memory keeps its pages.
    fn drop(&mut self) {
        (self.inbound, self.outbound, self.refusal) = (None, None, None);
        for transfer in self.transfers.take_all() {
            if let Some(extent) = transfer.payload.source().and_then(locate) {
                extent.abandon();
            }
        }
    }
}
