//! Queue pairs made of a port's sends, offers and pulls, written once for every transport.
//!
//! Each operation is a request to the peer, whose polls carry it out and acknowledge it. Where the
//! transport can map the peer's regions, a small write or read is a direct copy instead.

mod inbox;
mod requester;
mod responder;
mod shared;
mod wire;

use super::{
    Access, Adapter, Completion, Error, Limits, Operation, Place, Receive, Region, Service,
    Settings, Work,
};
use crate::transport::Transport;
use crate::wait::Sleeper;
use crate::{Port, Rank};
use inbox::{Inbox, Pair};
use requester::Requester;
use responder::Responder;
use shared::{Purpose, Shared};
use std::os::fd::BorrowedFd;
use std::time::Duration;
use wire::{EPOCHS, Label, MAX_PAIRS, MAX_REGIONS, VERSION, kind};

const MAX_MTU: usize = 4096;
const MAX_MESSAGE: usize = 1 << 30;
const MAX_DEPTH: u32 = 1 << 15;
const MAX_READS: u8 = 128;

/// An [`Adapter`] over a port, to any one other rank at a time.
pub struct Software {
    port: Port,
    inbox: Inbox,
    transport: &'static str,
    transport_settings: Vec<(&'static str, String)>,
    connected: bool,
    /// Exposed regions that the peer has not been invited to map yet.
    unshared: Vec<u8>,
}

#[inline(always)]
fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error(otherwise()))
    }
}

impl Software {
    /// Takes over `port`, for queue pairs to `peer`.
    pub fn new(port: Port, peer: Rank) -> Result<Self, Error> {
        let mut software = Self {
            port,
            inbox: Inbox::default(),
            transport: "",
            transport_settings: Vec::new(),
            connected: false,
            unshared: Vec::new(),
        };
        software.turn_to(peer).map(|()| software)
    }

    /// Drops the queue pairs, and makes the next ones lead to `peer`.
    pub fn turn_to(&mut self, peer: Rank) -> Result<(), Error> {
        self.close();
        self.inbox.shared.peer = peer;
        if let Some(transport) = self.port.route(peer) {
            self.inbox.shared.send_limit = transport.send_limit();
            (self.transport, self.transport_settings) = (transport.name(), transport.settings());
        } else {
            self.port.tend_soon();
            self.port.poll(&mut self.inbox);
        }
        self.inbox.lost.get(&peer).cloned().map_or(Ok(()), Err)
    }

    fn close(&mut self) {
        let inbox = &mut self.inbox;
        for (_, purpose) in &mut inbox.shared.purposes {
            *purpose = Purpose::None;
        }
        for pair in inbox.pairs.drain(..) {
            for offer in pair.responder.into_held_offers() {
                inbox.shared.pull(offer, None, Purpose::None);
            }
        }
        let old = std::mem::take(&mut inbox.shared);
        inbox.shared = Shared {
            peer: old.peer,
            send_limit: old.send_limit,
            purposes: old.purposes,
            pulls: old.pulls,
            ..Shared::default()
        };
        (inbox.epoch, self.connected) = ((inbox.epoch + 1) % EPOCHS, false);
        inbox.chores.clear();
    }

    /// All of an address but its epoch: what both ends must agree on.
    fn terms(&self) -> String {
        let it = &self.inbox.shared.settings;
        let cast = if it.multicast { "multicast" } else { "unicast" };
        let (service, count, mtu, reads) = (it.service, it.count, it.mtu, it.reads);
        format!("{VERSION}:{count}x{service}:{cast}:mtu{mtu}:reads{reads}:")
    }

    /// Posts one work. The caller's `operation` is the work's, so that each has code of its own.
    #[inline(always)]
    fn post_as(&mut self, operation: Operation, index: u32, work: &Work) -> Result<(), Error> {
        let (inbox, port) = (&mut self.inbox, &mut self.port);
        let shared = &mut inbox.shared;
        let Some(pair) = inbox.pairs.get_mut(index as usize) else {
            return Err(unconnected(index));
        };
        if !pair.requester.has_room() {
            return Err(if self.connected {
                error(FULL)
            } else {
                unconnected(index)
            });
        }
        let service = shared.settings.service;
        let is_possible = match operation {
            Operation::Send => true,
            Operation::Read(_) => service == Service::Rc,
            _ => service != Service::Ud,
        };
        if !is_possible || work.len > shared.longest {
            return Err(impossible(shared, is_possible));
        }
        if !shared.holds(work.local, work.len) {
            return Err(error(OUTSIDE));
        }
        let (requester, responder) = (&mut pair.requester, &mut pair.responder);
        if !requester.post(operation, work, responder, shared, port) {
            inbox.note_chores(index);
        }
        Ok(())
    }

    #[inline(never)]
    fn post_send(&mut self, index: u32, work: &Work) -> Result<(), Error> {
        self.post_as(Operation::Send, index, work)
    }

    #[inline(never)]
    fn post_write(&mut self, index: u32, work: &Work, to: &Place) -> Result<(), Error> {
        self.post_as(Operation::Write(*to), index, work)
    }

    #[inline(never)]
    fn post_each(&mut self, index: u32, batch: &[Work]) -> Result<(), Error> {
        (batch.iter()).try_for_each(|work| self.post_as(work.operation, index, work))
    }

    /// Whatever could not be done when it came up. Returns whether any of it could now.
    #[inline(never)]
    fn resume(&mut self) -> bool {
        let (inbox, port) = (&mut self.inbox, &mut self.port);
        let mut busy = false;
        inbox.chores.retain(|&index| {
            let pair = &mut inbox.pairs[index as usize];
            busy |= (pair.requester).resume(&mut pair.responder, &mut inbox.shared, port);
            busy |= pair.responder.resume(&mut inbox.shared, port);
            pair.listed = pair.has_chores();
            pair.listed
        });
        busy
    }

    #[inline(never)]
    fn start_pulls(&mut self) {
        for (peer, offer, sink) in self.inbox.shared.pulls.drain(..) {
            if !self.inbox.lost.contains_key(&peer) {
                // Only a peer that cannot be reached is refused, and its loss is reported.
                let _ = self.port.pull(peer, offer, sink);
            }
        }
    }

    #[cold]
    fn share_regions(&mut self) {
        let shared = &mut self.inbox.shared;
        let Some(transport) = self.port.route(shared.peer) else {
            return;
        };
        self.unshared
            .retain(|&index| !share(index, shared, transport));
        for it in self.inbox.shares.drain(..) {
            let mapped = transport.map(shared.peer, it.token);
            let region = mapped.and_then(|rest| rest.part(0, it.size)).map(Region);
            shared.windows[it.region] = region.map(|region| (region, it.access));
        }
    }

    #[cold]
    fn report_failure(&mut self) -> Error {
        let shared = &mut self.inbox.shared;
        let failure = shared.failure.clone().expect("it has failed");
        let label = Label::new(kind::REFUSE, 0, shared.peer_epoch, [0; 2]);
        if shared.must_refuse {
            shared.must_refuse = !self.port.send(shared.peer, label.0, failure.0.as_bytes());
            self.port.flush();
        }
        failure
    }
}

const OUTSIDE: &str = "local protection error: posted bytes are outside the registered regions";
const FULL: &str = "the send queue is full";

#[cold]
fn error(why: &str) -> Error {
    Error(why.into())
}

#[cold]
fn unconnected(index: u32) -> Error {
    Error(format!("queue pair {index} is not connected"))
}

#[cold]
fn impossible(shared: &Shared, is_too_long: bool) -> Error {
    let (service, longest) = (shared.settings.service, shared.longest);
    Error(match is_too_long {
        true => format!("a message on {service} is at most {longest} bytes"),
        false => format!("{service} lacks this operation"),
    })
}

/// Invites the peer to map a region, if the transport can. Returns `false` if there was no room.
fn share(index: u8, shared: &Shared, transport: &mut dyn Transport) -> bool {
    let (region, access) = &shared.regions[usize::from(index)];
    let Some(token) = transport.share(shared.peer, region) else {
        return true;
    };
    let arguments = [region.size() as u32, u32::from(*access == Access::Write)];
    let label = Label::new(kind::SHARE, 0, shared.peer_epoch, arguments).in_region(index);
    let token = token.map(u64::to_le_bytes);
    transport.send(shared.peer, label.0, token.as_flattened())
}

impl Adapter for Software {
    fn name(&self) -> &'static str {
        self.transport
    }

    fn limits(&self) -> Limits {
        Limits {
            mtu: 1 << self.inbox.shared.send_limit.min(MAX_MTU).ilog2(),
            message: MAX_MESSAGE,
            depth: MAX_DEPTH,
            reads: MAX_READS,
        }
    }

    fn open(&mut self, settings: &Settings, regions: &[(Region, Access)]) -> Result<String, Error> {
        self.close();
        let (name, mtu) = (self.transport, self.limits().mtu);
        let within = |what: &str, value: u32, least: u32, most: u32| {
            require((least..=most).contains(&value), || {
                format!("{name} cannot have {what} of {value}: it takes {least} to {most}")
            })
        };
        within("a queue pair count", settings.count, 1, MAX_PAIRS)?;
        within("an MTU", settings.mtu, 256, mtu)?;
        within("a send depth", settings.send_depth, 1, MAX_DEPTH)?;
        within("a receive depth", settings.receive_depth, 1, MAX_DEPTH)?;
        within("a read depth", settings.reads.into(), 1, MAX_READS.into())?;
        within("a partition index", settings.partition.into(), 0, 0)?;
        let send_limit = self.inbox.shared.send_limit as u32;
        within(
            "an inline size",
            settings.inline.unwrap_or(0),
            0,
            send_limit,
        )?;
        require(
            !settings.multicast || settings.service == Service::Ud,
            || format!("{} has no multicast", settings.service),
        )?;
        let fits = |(region, _): &(Region, _)| region.size() < u32::MAX as usize;
        require(
            regions.len() <= MAX_REGIONS && regions.iter().all(fits),
            || format!("{name} takes up to {MAX_REGIONS} regions of under 4 GiB"),
        )?;

        let inbox = &mut self.inbox;
        (inbox.shared.settings, inbox.shared.regions) = (settings.clone(), regions.to_vec());
        inbox.shared.longest = match settings.service {
            Service::Ud => settings.mtu as usize,
            _ => MAX_MESSAGE,
        };
        inbox.shared.failure = inbox.lost.get(&inbox.shared.peer).cloned();
        inbox.pairs.extend((0..settings.count).map(|index| Pair {
            requester: Requester::new(index),
            responder: Responder::new(index),
            listed: false,
        }));
        let exposed = (0..).zip(regions).filter(|(_, it)| it.1 != Access::Local);
        self.unshared = exposed.map(|(index, _)| index).collect();
        Ok(format!("{}{}", self.terms(), self.inbox.epoch))
    }

    fn connect(&mut self, address: &str) -> Result<(), Error> {
        let terms = self.terms();
        let epoch = address.strip_prefix(&terms).and_then(|it| it.parse().ok());
        self.inbox.shared.peer_epoch = epoch.filter(|&it| it < EPOCHS).ok_or_else(|| {
            Error(format!(
                "the peer's queue pairs ({address:.60}) do not match ours ({terms})"
            ))
        })?;
        self.connected = true;
        for pair in &mut self.inbox.pairs {
            pair.requester.depth = self.inbox.shared.settings.send_depth;
        }
        self.share_regions();
        Ok(())
    }

    fn post(&mut self, index: u32, batch: &[Work]) -> Result<(), Error> {
        let [work] = batch else {
            return self.post_each(index, batch);
        };
        match &work.operation {
            Operation::Send => self.post_send(index, work),
            Operation::Write(to) => self.post_write(index, work, to),
            _ => self.post_each(index, batch),
        }
    }

    fn post_receives(&mut self, index: u32, batch: &[Receive]) -> Result<(), Error> {
        let shared = &self.inbox.shared;
        let pair = self.inbox.pairs.get_mut(index as usize);
        let pair = pair.ok_or_else(move || Error(format!("queue pair {index} is not open")))?;
        let receives = &mut pair.responder.receives;
        let has_room = receives.len() + batch.len() <= shared.settings.receive_depth as usize;
        require(has_room, || "the receive queue is full".into())?;
        for receive in batch {
            require(shared.holds(receive.local, receive.len), || OUTSIDE.into())?;
            receives.push_back(*receive);
        }
        Ok(())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool, Error> {
        if !self.connected {
            return Ok(false);
        }
        // An acknowledgement waits until now, in case a reply can carry it.
        let mut busy = !self.inbox.chores.is_empty() && self.resume();
        // Callers keep polling, so the port need not look at the clock each time.
        self.port.waiter().spin();
        busy |= self.port.poll(&mut self.inbox);
        if self.inbox.has_burst() {
            // The peer can then go on sending while the caller deals with these.
            self.resume();
        }
        if !self.inbox.shared.pulls.is_empty() {
            self.start_pulls();
        }
        if !(self.unshared.is_empty() && self.inbox.shares.is_empty()) {
            self.share_regions();
        }
        let shared = &mut self.inbox.shared;
        if shared.completions.is_empty() {
            return match shared.failure {
                None => Ok(busy),
                Some(_) => Err(self.report_failure()),
            };
        }
        match completions.is_empty() {
            true => std::mem::swap(completions, &mut shared.completions),
            false => completions.append(&mut shared.completions),
        }
        Ok(true)
    }

    fn arm(&mut self) -> Option<Duration> {
        self.port.tend_soon();
        self.port.arm()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.port.descriptors().collect()
    }

    fn woke(&mut self) {
        self.port.tend_soon();
    }

    fn traffic(&mut self) -> Option<crate::transport::Traffic> {
        let peer = self.inbox.shared.peer;
        self.port.route(peer)?.traffic(peer)
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        // A message up to this size may be copied as it is posted, whatever was asked for.
        let inline = ("inline", self.inbox.shared.send_limit.to_string());
        [&self.transport_settings[..], &[inline]].concat()
    }
}
