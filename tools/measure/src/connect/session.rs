//! What two connected ends settle first: who they are, and the network that they measure.

use crate::end::End;
use crate::error::{Error, Result, forbid};
use crate::host::Host;
use crate::pinning::{self, Pinning};
use crate::record::{self, Rank, Record};
use crate::side::Side;
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{Adapter, DualPort, Limits, Rendezvous, Software};
use kernel_sim::{Port, job};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;
use transports::{Row, Scope};

/// A stock perftest before this has its barriers in another order.
const OLDEST_STOCK: f64 = 5.70;
const STOCK_TRANSPORT: &str = "verbs";

/// What goes through rdma_cm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RdmaCm {
    /// Nothing.
    Unused,
    /// The control channel.
    Control,
    /// The queue pairs too.
    All,
}

/// One end of a connection, from its handshake to its result.
pub struct Session {
    /// Its control channel and clock.
    pub end: End,
    /// Describes the ends and the transport, once they are known. A tool adds its points.
    pub record: Record,
    network: Options,
    is_one_node: bool,
    pub(super) pinning: Pinning,
    /// The addresses of a server and a client.
    pub(super) ends: Option<Rendezvous>,
    pub(super) rdma_cm: RdmaCm,
    /// Whether the control channel goes through rdma_cm.
    pub exchanges_by_rdma_cm: bool,
    /// Whether the [`adapter`](Self::adapter) is to have two ports.
    pub is_dual_port: bool,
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
    rdma_cm: RdmaCm,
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
            ends: None,
            rdma_cm: RdmaCm::Unused,
            exchanges_by_rdma_cm: false,
            is_dual_port: false,
            model_port: None,
        }
    }

    /// Introduces the ends. The server takes the client's transport, and its traffic class,
    /// partition key and service level if it has none.
    pub async fn handshake(&mut self) -> Result<()> {
        if self.end.stock.is_some() {
            return self.stock_handshake();
        }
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
            rdma_cm: self.rdma_cm,
        };
        let [mut client, mut server] = end.exchange_both(ours).await?;
        let cpus = self.pinning.cpus().len();
        let kernels = [&client, &server].map(|it| it.node.rsplit_once('-').map(|it| it.0));
        let may_collide = kernels[0] == kernels[1] && client.rank.pinning == server.rank.pinning;
        // Ends that were to be pinned, and found only one core, can still have a thread each.
        let shares_threads = matches!(client.rank.pinning, Pinning::Bound { .. }) && cpus > 1;
        if may_collide && (self.ends.is_some() || shares_threads) {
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
        self.rdma_cm = client.rdma_cm.max(server.rdma_cm);
        self.note_ends([client.rank, server.rank], client.node == server.node);
        Ok(())
    }

    /// Stock sends no plan, so we cannot even learn whether a client through rdma_cm had -R or -z.
    fn stock_handshake(&mut self) -> Result<()> {
        let (side, version) = (self.end.side, self.end.stock_peer().version.clone());
        let stock = format!("the {} is a stock perftest {version}", side.other());
        let is_old = self.end.stock_peer().is_older_than(OLDEST_STOCK);
        forbid(
            is_old,
            format_args!("{stock}, and the oldest that works is {OLDEST_STOCK:.2}"),
        )?;
        let differs = self.exchanges_by_rdma_cm == (self.rdma_cm == RdmaCm::Unused);
        forbid(
            differs,
            format_args!("{stock}: give both ends -R, or -z, or neither"),
        )?;
        let transport = self.network.transport.get_or_insert(STOCK_TRANSPORT.into());
        forbid(
            transport != STOCK_TRANSPORT,
            format_args!("{stock}, which has no --transport {transport}"),
        )?;
        self.end.swap_machine_sizes()?;
        let Rendezvous { server, client, .. } = self.ends.expect("stock is a server or a client");
        let ranks = Side::BOTH.map(|it| Rank {
            rank: it as u32,
            host: match it == side {
                true => self.record.host.clone(),
                false => Host {
                    name: [client, server.ip()][it as usize].to_string(),
                    ..Host::default()
                },
            },
            pinning: match it == side {
                true => self.pinning.clone(),
                false => Pinning::Unpinned { cpus: Vec::new() },
            },
        });
        self.record
            .settings
            .insert("peer".into(), format!("perftest {version}"));
        self.note_ends(ranks, client == server.ip());
        Ok(())
    }

    fn note_ends(&mut self, ranks: [Rank; 2], is_one_node: bool) {
        let end = &mut self.end;
        self.is_one_node = is_one_node;
        let available = crate::host::available_memory() / (1 + u64::from(self.is_one_node));
        end.memory_limit = end.memory_limit.min(available);
        self.record.ranks = ranks.into();
        if self.is_one_node && end.clock.is_real() {
            let note = "both ends are on one node, so this may not measure a link";
            self.record.notes.push(note.into());
        }
    }

    /// This end's address, if it is a server or a client.
    fn address(&self) -> Option<IpAddr> {
        (self.ends).map(|it| [it.client, it.server.ip()][self.end.side as usize])
    }

    /// Where rdma_cm is to connect the queue pairs, if it is.
    pub fn rendezvous(&self) -> Option<Rendezvous> {
        self.ends.filter(|_| self.rdma_cm == RdmaCm::All)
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
        let named = self.address().and_then(interface_of);
        let (network, rank) = (&mut self.network, self.end.side as u32);
        let loopback = self.is_one_node.then(|| "lo".into());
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
                let adapter = match self.is_dual_port {
                    true => {
                        let second = open(&self.next_port(row, &*adapter)?)?;
                        Box::new(DualPort::new([adapter, second]))
                    }
                    false => adapter,
                };
                let transport = record::Transport::new(row.name, adapter.settings());
                self.record.set_transport(transport, false);
                adapter
            }
            None => {
                forbid(self.is_dual_port, "--dualport needs a card")?;
                let peer = self.end.side.other() as u32;
                Box::new(Software::new(self.port().await?, peer)?)
            }
        };
        let mut limits = adapter.limits();
        lower(&mut limits);
        if self.end.stock.is_some() {
            let mtu = self.end.swap_mtus(limits.mtu)?;
            limits.mtu = limits.mtu.min(mtu);
            return Ok((adapter, limits));
        }
        let ours = (limits.mtu, limits.message, limits.depth, limits.reads);
        let (mtu, message, depth, reads) = self.end.exchange(&ours).await?;
        let theirs = Limits {
            mtu: mtu.max(256),
            message,
            depth: depth.max(2),
            reads,
        };
        Ok((adapter, limits.min(theirs)))
    }

    /// The options that choose the active port after `adapter`'s. Most cards that have two ports
    /// appear as two devices, so it may be another's.
    fn next_port(&self, row: &Row, adapter: &dyn Adapter) -> Result<Options> {
        let settings = BTreeMap::from_iter(adapter.settings());
        let first = format!("{}:{}", settings["card"], settings["port"]);
        let mut options = Options {
            card: None,
            card_port: None,
            ..self.network.clone()
        };
        let later = row
            .inventory(&options)
            .ports
            .into_iter()
            .skip_while(|it| it.name != first);
        let second = later
            .skip(1)
            .find(|it| it.is_active)
            .zip(row.ports.as_ref());
        let none = || Error::Local(format!("--dualport needs an active port after {first}"));
        let (second, ports) = second.ok_or_else(none)?;
        (ports.select)(&mut options, &second.name);
        Ok(options)
    }

    /// Chooses the card that has this end's address, if rdma_cm is used. The control channel alone
    /// may go by another card than the one that was named.
    fn follow_route(&mut self, row: &Row) -> Result<()> {
        let follows = match self.rdma_cm {
            RdmaCm::Unused => false,
            RdmaCm::Control => self.network.card.is_none(),
            RdmaCm::All => true,
        };
        let (true, Some(address), Some(locate)) = (follows, self.address(), row.locate) else {
            return Ok(());
        };
        let ((card, port, gid_index), network) = (locate(address)?, &mut self.network);
        if let Some(named) = &network.card {
            let problem = format_args!("the route from {address} is by {card}, not {named}");
            forbid(*named != card, problem)?;
        }
        if let Some(named) = network.card_port {
            let problem = format_args!("the route from {address} is by port {port}, not {named}");
            forbid(named != port, problem)?;
        }
        (network.card, network.card_port) = (Some(card), Some(port));
        network.gid_index = match self.rdma_cm {
            RdmaCm::All => gid_index,
            _ => network.gid_index.or(gid_index),
        };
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
