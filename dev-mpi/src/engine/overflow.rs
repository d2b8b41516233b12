//! Taking in more than a peer's credit, so that ranks which all send before they receive do not
//! deadlock.
//!
//! A short send without credit goes as an offer and is *held*: it does not end until it is pulled.
//! That is right while the receiver works through the sender's earlier messages. But a receiver
//! that waits for something else may be waiting for that very sender. So it pulls the held offers
//! into buffers of its own and lends their sender more credit, up to a limit. The loan is repaid
//! as the messages are received.
//!
//! A send with credit is held too, if the transport prefers an offer because that saves a copy.
//! The receiver waits only a moment for a matching receive before it makes that copy after all.

use super::Endpoint;
use super::inbox::Body;
use super::protocol::{self, Control, FULL_CREDIT, OVERHEAD, Peer};
use super::request::{State, UNWATCHED};
use kernel_sim::Rank;
use kernel_sim::memory::{Buffer, Kind};
use std::time::Duration;

/// The most that a rank's unexpected messages may cost beyond their senders' own credit.
pub const MAX_OVERFLOW: u64 = 1 << 30;
/// A waiting rank that has received none of a peer's messages for this long is not just slower.
const PATIENCE: Duration = Duration::from_millis(10);
/// The same for a peer that has credit. It is about what the saved copy would take.
const BRIEF_PATIENCE: Duration = Duration::from_micros(3);
/// A waiting rank lets in one credit's worth of further sends in this time.
const BUFFER_EVERY: Duration = Duration::from_millis(1);

impl Peer {
    /// Whether it has held sends although most of its credit is free.
    fn is_held_with_credit(&self) -> bool {
        self.held > 0 && u64::from(self.kept) + self.buffered < u64::from(FULL_CREDIT / 2)
    }

    fn is_stalled(&self, now: Duration) -> bool {
        let patience = match self.is_held_with_credit() {
            true => BRIEF_PATIENCE,
            false => PATIENCE,
        };
        self.held > 0 && self.stalled_at.is_some_and(|at| now >= at + patience)
    }
}

impl Endpoint {
    /// Buffers about one credit's worth of the stalled peers' held sends. The newest go first,
    /// since a blocked sender waits for its last send. Returns how soon to look again, or a peer
    /// for which there is no room.
    pub(super) fn buffer_held_sends(&mut self, now: Duration) -> Result<Duration, Rank> {
        let inbox = &mut self.inbox;
        let (mut room, mut stalled_sends, mut is_brief) = (MAX_OVERFLOW, 0, false);
        for peer in inbox.peers.values_mut().filter(|peer| peer.held > 0) {
            peer.stalled_at.get_or_insert(now);
            is_brief |= peer.is_held_with_credit();
            stalled_sends += if peer.is_stalled(now) { peer.held } else { 0 };
        }
        for (_, peer) in inbox.peers.iter() {
            room -= u64::from(peer.loan) + peer.buffered;
        }
        let (room_before, mut taken, mut refused) = (room, 0, None);
        for (envelope, body) in inbox.unexpected.newest_first() {
            if stalled_sends == 0 || taken >= FULL_CREDIT.into() {
                break;
            }
            let (&mut Body::Offer(offer, number), Some(peer)) =
                (&mut *body, inbox.peers.get_mut(envelope.peer))
            else {
                continue;
            };
            if !(protocol::is_held(number) && peer.is_stalled(now)) {
                continue;
            }
            let cost = offer.len.saturating_add(OVERHEAD.into());
            let buffer = (cost <= room).then(|| Buffer::new(Kind::Malloc, offer.len as usize));
            let Some(Ok(buffer)) = buffer else {
                refused = Some(envelope.peer);
                break;
            };
            let (sink, state) = (buffer.into(), State::Pulling);
            let id = (inbox.requests).add(envelope, sink, offer.len, state, UNWATCHED);
            inbox.pulls.push_back((offer, id));
            *body = Body::Buffered(id, offer.len);
            let needs_loan = !peer.is_held_with_credit();
            peer.buffered += cost;
            peer.held -= 1;
            inbox.held -= 1;
            stalled_sends -= 1;
            taken += cost;

            // Lending what its messages occupy gives the peer its full credit again.
            let occupied = if needs_loan { peer.kept } else { 0 };
            let loan = u64::from(occupied.saturating_sub(peer.loan)).min(room - cost);
            room -= cost + loan;
            if loan > 0 {
                peer.loan += loan as u32;
                peer.owed += loan as u32;
                inbox.controls.push((envelope.peer, Control::Credit));
            }
        }
        self.do_deferred_work();
        // A loan frees many sends, but none from device memory. Those come one for each look.
        let period = match (room_before - room).min(FULL_CREDIT.into()) as u32 {
            _ if is_brief => BRIEF_PATIENCE,
            0 => BUFFER_EVERY,
            let_in => BUFFER_EVERY * let_in / FULL_CREDIT,
        };
        refused.map_or(Ok(period), Err)
    }
}
