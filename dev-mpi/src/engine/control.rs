//! What endpoints tell each other besides messages: credit, and the steps that take an offer back.
//!
//! A recalled offer that no receive has matched is set aside, and the sender is told. Only when the
//! sender has answered is it pulled, for no bytes, so the sender knows why its transfer ended.

use super::Endpoint;
use super::protocol::{self, CREDIT, Control, DISCARD, PROBE, RECALL, RECALLED};
use super::request::{Request, State, Status};
use kernel_sim::Rank;

impl Endpoint {
    /// As [`cancel`](Self::cancel), but a send that has not ended is taken back too, unless a
    /// receive matches it first. It then ends as cancelled, once its peer has made progress.
    pub fn recall(&mut self, request: &Request) {
        let (id, rank) = (request.0, self.rank());
        let entry = &mut self.inbox.requests[id];
        let envelope = entry.outcome.envelope;
        match entry.state {
            State::Posted => drop(self.cancel(request)),
            State::Offered => {
                entry.state = State::Recalling;
                self.inbox
                    .controls
                    .push((envelope.peer, Control::Recall(id)));
            }
            State::Held | State::QueuedSynchronous if envelope.peer == rank => {
                if let Some(spot) = self.locate_own(id) {
                    self.inbox.unexpected.remove(spot);
                    self.inbox.requests.fail(id, Status::Cancelled);
                }
            }
            State::Queued | State::QueuedSynchronous => {
                let backlog = &mut self.inbox.peer(envelope.peer).backlog;
                backlog.retain(|&queued| queued != id);
                self.inbox.requests.fail(id, Status::Cancelled);
            }
            State::Held | State::Recalling | State::Pulling | State::Done => {}
        }
    }

    /// Ends `peer`'s sleep, for a caller that has changed memory which the peer is waiting on.
    pub fn wake(&mut self, peer: Rank) {
        // Credit may go back at any time, and no receive sees it.
        self.inbox.controls.push((peer, Control::Credit));
        self.do_deferred_work();
    }

    /// Sends the control messages that there is room for. Returns whether there were any.
    pub(super) fn send_controls(&mut self) -> bool {
        let mut controls = std::mem::take(&mut self.inbox.controls);
        let before = controls.len();
        controls.retain(|&(rank, control)| {
            !self.inbox.is_lost(rank) && !self.send_control(rank, control)
        });
        self.inbox.controls = controls;
        self.inbox.controls.len() < before
    }

    fn send_control(&mut self, rank: Rank, control: Control) -> bool {
        match control {
            Control::Credit => {
                let owed = &mut self.inbox.peer(rank).owed;
                let sent = self.port.send(rank, [CREDIT, *owed, 0], &[]);
                *owed = if sent { 0 } else { *owed };
                sent
            }
            Control::Recall(id) => {
                let Some(entry) = self.inbox.requests.recalling(id, rank) else {
                    return true;
                };
                let header = protocol::header(RECALL, entry.outcome.envelope);
                self.port.send(rank, header, &id.to_le_bytes())
            }
            Control::Recalled(id) => self.port.send(rank, [RECALLED, id, 0], &[]),
            Control::Discard(id) => self.port.send(rank, [DISCARD, id, 0], &[]),
            Control::Probe(probe) => {
                let header = [PROBE, probe.origin, probe.serial];
                self.port.send(rank, header, &probe.hops.to_le_bytes())
            }
            Control::Watch => {
                self.port.route(rank);
                true
            }
        }
    }
}
