//! Queue pairs on any port. Each is a stream of an [`Rma`], held to its service and its depths.

use super::{
    Access, Adapter, Completion, Error, Limits, Operation, Receive, Region, Service, Settings,
    UD_HEADER, Work,
};
use crate::rma::{self, Key, Rma};
use crate::transport::Traffic;
use crate::wait::Sleeper;
use crate::{Port, Rank};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// The first field of an address. It changes with the format of any message.
const VERSION: &str = "qp2";

/// An [`Adapter`] over a port, to any one other rank at a time.
pub struct Software {
    port: Port,
    peer: Rank,
    rma: Rma,
    settings: Settings,
    is_connected: bool,
    transport: &'static str,
    transport_settings: Vec<(&'static str, String)>,
    send_limit: usize,
}

impl Software {
    /// Takes over `port`, for queue pairs to `peer`.
    pub fn new(port: Port, peer: Rank) -> Result<Self, Error> {
        let mut software = Self {
            port,
            peer,
            rma: Rma::default(),
            settings: Settings::default(),
            is_connected: false,
            transport: "",
            transport_settings: Vec::new(),
            send_limit: 0,
        };
        software.turn_to(peer).map(|()| software)
    }

    /// Drops the queue pairs, and makes the next ones lead to `peer`.
    pub fn turn_to(&mut self, peer: Rank) -> Result<(), Error> {
        self.peer = peer;
        self.reopen(0);
        if let Some(transport) = self.port.route(peer) {
            self.send_limit = transport.send_limit();
            (self.transport, self.transport_settings) = (transport.name(), transport.settings());
        } else {
            self.port.tend_soon();
            self.port.poll(&mut self.rma);
        }
        self.rma.collect(&mut self.port, &mut Vec::new()).map(drop)
    }

    /// Replaces the queue pairs by `count` new ones, and returns their epoch.
    fn reopen(&mut self, count: u32) -> u32 {
        let settings = &self.settings;
        let streams = rma::Settings {
            peer: self.peer,
            streams: count,
            is_unreliable: settings.service != Service::Rc,
            is_multicast: settings.multicast,
            is_peer_polling: true,
            receive_header: UD_HEADER * usize::from(settings.service == Service::Ud),
            fetches: settings.reads.into(),
            backlog: settings.backlog,
        };
        self.is_connected = false;
        self.rma.open(&mut self.port, streams)
    }

    /// The front of an address: what both ends must agree on.
    fn terms(&self) -> String {
        let it = &self.settings;
        let cast = if it.multicast { "multicast" } else { "unicast" };
        let (service, count, mtu, reads) = (it.service, it.count, it.mtu, it.reads);
        format!("{VERSION}:{count}x{service}:{cast}:mtu{mtu}:reads{reads}:")
    }

    #[inline(always)]
    fn post_one(&mut self, pair: u32, work: &Work) -> Result<(), Error> {
        // The streams have their own limit on lengths.
        self.settings.check_work(work, usize::MAX)?;
        let Some((works, _)) = self.rma.outstanding(pair).filter(|_| self.is_connected) else {
            return Error::refuse(format!("queue pair {} is not connected", { pair }));
        };
        if works >= self.settings.send_depth as usize {
            return Error::refuse("the send queue is full");
        }
        self.rma.post(&mut self.port, pair, work)
    }

    #[inline(never)]
    fn post_each(&mut self, pair: u32, batch: &[Work]) -> Result<(), Error> {
        (batch.iter()).try_for_each(|work| self.post_one(pair, work))
    }
}

impl Adapter for Software {
    fn name(&self) -> &'static str {
        self.transport
    }

    fn limits(&self) -> Limits {
        Limits {
            // A datagram is never offered, since it may be for several queue pairs.
            mtu: 1 << self.send_limit.min(rma::SHORT_BYTES).ilog2(),
            message: rma::MAX_LEN,
            depth: 1 << 15,
            reads: 128,
        }
    }

    /// The address is the terms, the epoch, and each region's key.
    fn open(&mut self, settings: &Settings, regions: &[(Region, Access)]) -> Result<String, Error> {
        let (name, most) = (self.transport, self.send_limit);
        settings.check(name, self.limits(), rma::MAX_STREAMS, 1)?;
        if let Some(size) = settings.inline.filter(|&size| size as usize > most) {
            return Error::refuse(format!(
                "the inline size is {size}, and {name} takes 0 to {most}"
            ));
        }
        for (is_wanted, feature) in [
            (settings.shares_receives, "shared receive queue"),
            (settings.pages_on_demand, "on-demand paging"),
            (settings.avoids_ipv4, "IPv6 GID"),
            (settings.rendezvous.is_some(), "rdma_cm"),
        ] {
            if is_wanted {
                return Error::refuse(format!("{name} has no {feature}: that needs a card"));
            }
        }
        self.settings = settings.clone();
        let mut address = format!("{}{}", self.terms(), self.reopen(settings.count));
        for (region, access) in regions {
            address += &format!(";{}", self.rma.register(&mut self.port, region, *access)?);
        }
        Ok(address)
    }

    fn connect(&mut self, address: &str) -> Result<(), Error> {
        let terms = self.terms();
        let mut fields = address.strip_prefix(&terms).unwrap_or_default().split(';');
        let epoch = fields.next().and_then(|it| it.parse().ok());
        let keys: Option<Vec<_>> = fields.map(Key::parse).collect();
        let Some((epoch, keys)) = epoch.zip(keys) else {
            let why = format!("the peer's queue pairs ({address:.60}) do not match ours ({terms})");
            return Err(Error(why));
        };
        self.rma.connect(&mut self.port, epoch, &keys);
        self.is_connected = true;
        Ok(())
    }

    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<(), Error> {
        let [work] = batch else {
            return self.post_each(pair, batch);
        };
        // Each arm is compiled for its operation alone.
        match work.operation {
            Operation::Send => self.post_one(pair, work),
            Operation::Write(_) => self.post_one(pair, work),
            Operation::Read(_) => self.post_one(pair, work),
            Operation::Atomic(..) => self.post_one(pair, work),
            Operation::WriteImmediate(..) => self.post_each(pair, batch),
        }
    }

    fn post_receives(&mut self, pair: u32, batch: &[Receive]) -> Result<(), Error> {
        let Some((_, receives)) = self.rma.outstanding(pair) else {
            return Error::refuse(format!("there is no queue pair {pair}"));
        };
        if receives + batch.len() > self.settings.receive_depth as usize {
            return Error::refuse("the receive queue is full");
        }
        self.rma.post_receives(pair, batch)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool, Error> {
        // Callers keep polling, so the port need not look at the clock each time.
        self.port.waiter().spin();
        Ok(self.is_connected && self.rma.poll(&mut self.port, completions)?)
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

    fn settings(&self) -> Vec<(&'static str, String)> {
        // A message up to this size may be copied as it is posted, whatever was asked for.
        let inline = ("inline", self.send_limit.to_string());
        [&self.transport_settings[..], &[inline]].concat()
    }

    fn traffic(&mut self) -> Option<Traffic> {
        self.port.route(self.peer)?.traffic(self.peer)
    }
}
