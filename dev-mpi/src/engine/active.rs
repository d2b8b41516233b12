//! Active messages: short ones that go to a handler, with no matching and no credit. Their user
//! bounds how many are on their way. The top bit of a header's first word is the endpoint's.

use super::Endpoint;
use super::inbox::Inbox;
use super::protocol::ACTIVE;
use kernel_sim::Rank;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError};

struct Handling<'a, H> {
    inbox: &'a mut Inbox,
    handler: H,
}

impl<H: FnMut(Rank, Header, &[u8])> Completions for Handling<'_, H> {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        if header[0] < ACTIVE {
            return self.inbox.received(peer, header, bytes);
        }
        (self.handler)(peer, flipped(header), bytes);
        // Somebody is waiting for it, or for its reply.
        false
    }

    fn offered(&mut self, peer: Rank, header: Header, offer: Offer) {
        self.inbox.offered(peer, header, offer);
    }

    fn transferred(&mut self, transfer: Transfer, result: Result<Path, TransferError>) {
        self.inbox.transferred(transfer, result);
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        self.inbox.lost(peer, why);
    }
}

fn flipped([first, second, third]: Header) -> Header {
    [first ^ ACTIVE, second, third]
}

impl Endpoint {
    /// As [`progress`](Self::progress), and gives `handler` the active messages in their order.
    /// From the first call on, other polls keep them for the next.
    #[inline]
    pub fn progress_with(&mut self, mut handler: impl FnMut(Rank, Header, &[u8])) -> bool {
        let kept = self.inbox.active.get_or_insert_default();
        let has_kept = !kept.is_empty();
        if has_kept {
            (kept.drain(..)).for_each(|(peer, it, bytes)| handler(peer, flipped(it), &bytes));
        }
        let inbox = &mut self.inbox;
        let busy = self.port.poll(&mut Handling { inbox, handler });
        self.after_poll(busy | has_kept)
    }

    /// Connects to another rank, and gives the length of the longest active message to it. There
    /// is none once it is lost.
    pub fn active_limit(&mut self, peer: Rank) -> Option<usize> {
        self.connect(peer).offer_from.checked_sub(1)
    }

    /// Sends an active message, unless there is no room for it yet or the peer is lost.
    #[inline]
    pub fn send_active(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        self.active_limit(peer) >= Some(bytes.len()) && self.port.send(peer, flipped(header), bytes)
    }

    /// As [`send_active`](Self::send_active), for `len` bytes that `fill` writes. Only a transport
    /// that maps memory or has RDMA is sure to call it just when there is room.
    pub fn send_active_with(
        &mut self,
        peer: Rank,
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        self.active_limit(peer) >= Some(len)
            && self.port.send_with(peer, flipped(header), len, fill)
    }
}
