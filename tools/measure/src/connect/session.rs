//! What two connected ends settle first: who they are, and the network that they measure.

use crate::end::End;
use crate::error::{Error, Result, forbid};
use crate::pinning::{self, Pinning};
use crate::record::{self, Rank, Record};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{Adapter, Limits, Software};
use kernel_sim::{Port, job};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use transports::{Row, Scope};

/// One end of a connection, from its handshake to its result.
pub struct Session {
    /// Its control channel and clock.
    pub end: End,
    /// Describes the ends and the transport, once they are known. A tool adds its points.
    pub record: Record,
    network: Options,
    is_one_node: bool,
    pub(super) pinning: Pinning,
    /// This end of the TCP connection between a server and a client.
    pub(super) address: Option<IpAddr>,
    /// Whether the card is the one that has `address`.
    pub(super) by_route: bool,
    /// A model makes its ports beforehand.
    pub(super) model_port: Option<Port>,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    tool: String,
    node: String,
    rank: Rank,
    transport: Option<String>,
    traffic_class: Option<u8>,
    partition_key: Option<u16>,
    service_level: u8,
    by_route: bool,
}

impl Session {
    /// A session of `tool` on `network`. It begins with a [`handshake`](Self::handshake).
    pub fn new(end: End, tool: &str, network: Options) -> Self {
        Self {
            end,
            record: Record::new(tool, "", "device"),
            network,
            is_one_node: false,
            pinning: Pinning::unpinned(),
            address: None,
            by_route: false,
            model_port: None,
        }
    }

    /// Introduces the ends. The server takes the client's transport, and its traffic class,
    /// partition key and service level if it has none.
    pub async fn handshake(&mut self) -> Result<()> {
        let (end, network) = (&mut self.end, &mut self.network);
        let ours = Hello {
            tool: self.record.tool.clone(),
            node: job::node_id(),
            rank: Rank {
                rank: end.side as u32,
                host: self.record.host.clone(),
                pinning: self.pinning.clone(),
            },
            transport: network.transport.clone(),
            traffic_class: network.traffic_class,
            partition_key: network.partition_key,
            service_level: network.service_level,
            by_route: self.by_route,
        };
        let [mut client, mut server] = end.exchange_both(ours).await?;
        let cpus = self.pinning.cpus().len();
        let kernels = [&client, &server].map(|it| it.node.rsplit_once('-').map(|it| it.0));
        let may_collide = kernels[0] == kernels[1] && client.rank.pinning == server.rank.pinning;
        // Ends that were to be pinned, and found only one core, can still have a thread each.
        let shares_threads = matches!(client.rank.pinning, Pinning::Bound { .. }) && cpus > 1;
        if may_collide && (self.address.is_some() || shares_threads) {
            let pinning = pinning::keep_to_half(end.side as usize);
            [client.rank.pinning, server.rank.pinning] = end.exchange_both(pinning).await?;
        }
        let (planned, served) = (&client.tool, &server.tool);
        let other_tool = format_args!("the client runs {planned} but the server runs {served}");
        forbid(planned != served, other_tool)?;
        if let (Some(planned), Some(given)) = (&client.transport, &server.transport) {
            let problem = format_args!(
                "the server's --transport {given} contradicts the client's plan, which has {planned}"
            );
            forbid(planned != given, problem)?;
        }
        network.transport = client.transport.or(server.transport);
        // Otherwise the replies would miss the lossless queue.
        network.traffic_class = network.traffic_class.or(client.traffic_class);
        network.partition_key = network.partition_key.or(client.partition_key);
        if network.service_level == 0 {
            network.service_level = client.service_level.min(15);
        }
        self.by_route |= client.by_route;
        self.is_one_node = client.node == server.node;
        let available = crate::host::available_memory() / (1 + u64::from(self.is_one_node));
        end.memory_limit = end.memory_limit.min(available);
        self.record.ranks = vec![client.rank, server.rank];
        if self.is_one_node && end.clock.is_real() {
            let note = "both ends are on one node, so this may not measure a link";
            self.record.notes.push(note.into());
        }
        Ok(())
    }

    /// The transport that was chosen, if one was.
    fn row(&self) -> Result<Option<&'static Row>> {
        let name = self.network.transport.as_deref();
        name.map(transports::named)
            .transpose()
            .map_err(Error::local)
    }

    /// A port on which the other end is the rank of its side.
    pub async fn port(&mut self) -> Result<Port> {
        let mut port = match self.model_port.take() {
            Some(port) => port,
            None => self.open_port().await?,
        };
        let transport = port.route(self.end.side.other() as u32);
        let transport = transport.ok_or_else(|| Error::local("no transport joins the two ends"))?;
        let transport = record::Transport::new(transport.name(), transport.settings());
        (self.record).set_transport(transport, !self.end.clock.is_real());
        Ok(port)
    }

    async fn open_port(&mut self) -> Result<Port> {
        if let Some(Row { name, scope, .. }) = self.row()? {
            let apart =
                format_args!("the two ends are on different nodes, which {name} cannot join");
            forbid(*scope == Scope::Node && !self.is_one_node, apart)?;
        }
        // The data takes the network by which the user named the server, and no other is opened.
        let (network, rank) = (&mut self.network, self.end.side as u32);
        let loopback = self.is_one_node.then(|| "lo".into());
        let named = self.address.and_then(interface_of);
        network.interface = network.interface.take().or(named).or(loopback);
        let transports = transports::start(rank, 2, network).map_err(Error::local)?;
        let card = self.end.exchange(&Port::card(&transports)).await?;
        let directory = Box::new(move |_| Ok(card.clone()));
        Ok(Port::new(rank, 2, transports, directory))
    }

    /// The card itself, or software queue pairs on any other transport. Its limits are the lesser
    /// of the two ends', after each has lowered its own.
    pub async fn adapter(
        &mut self,
        lower: impl FnOnce(&mut Limits),
    ) -> Result<(Box<dyn Adapter>, Limits)> {
        let adapter = match self.row()?.and_then(|row| Some((row, row.adapter?))) {
            Some((row, open)) => {
                let adapter = self
                    .follow_route(row)
                    .and_then(|()| Ok(open(&self.network)?));
                let adapter = adapter.map_err(|error| {
                    let remedy = "to measure without a card, use --transport tcp";
                    Error::Local(format!("cannot use {}: {error}; {remedy}", row.name))
                })?;
                let transport = record::Transport::new(row.name, adapter.settings());
                self.record.set_transport(transport, false);
                adapter
            }
            None => {
                let peer = self.end.side.other() as u32;
                Box::new(Software::new(self.port().await?, peer)?)
            }
        };
        let mut limits = adapter.limits();
        lower(&mut limits);
        let ours = (limits.mtu, limits.message, limits.depth, limits.reads);
        let (mtu, message, depth, reads) = self.end.exchange(&ours).await?;
        let limits = Limits {
            mtu: mtu.min(limits.mtu).max(256),
            message: message.min(limits.message),
            depth: depth.min(limits.depth).max(2),
            reads: reads.min(limits.reads),
        };
        Ok((adapter, limits))
    }

    /// Chooses the card that has this end's address, if that was asked for.
    fn follow_route(&mut self, row: &Row) -> Result<()> {
        let (true, Some(address), Some(locate)) = (self.by_route, self.address, row.locate) else {
            return Ok(());
        };
        let ((card, port, gid_index), network) = (locate(address)?, &mut self.network);
        if let Some(named) = &network.card {
            let problem = format_args!("the route from {address} is by {card}, not {named}");
            forbid(*named != card, problem)?;
        }
        (network.card, network.card_port) = (Some(card), Some(port));
        network.gid_index = network.gid_index.or(gid_index);
        let note = format!("card and GID chosen by the route from {address}, without rdma_cm");
        self.record.notes.push(note);
        Ok(())
    }
}

fn interface_of(address: IpAddr) -> Option<String> {
    let mut interfaces = nix::ifaddrs::getifaddrs().ok()?;
    let found = interfaces.find(|interface| {
        interface.address.is_some_and(|it| match address {
            IpAddr::V4(address) => it.as_sockaddr_in().is_some_and(|it| it.ip() == address),
            IpAddr::V6(address) => it.as_sockaddr_in6().is_some_and(|it| it.ip() == address),
        })
    });
    found.map(|interface| interface.interface_name)
}
