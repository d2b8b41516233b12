//! A port with its GIDs and partition, and the route from there to a peer.
#![allow(unsafe_code)]

use super::abi::*;
use super::address::{Address, Gid, GidKind, NUMBER_MASK, PartitionKey};
use super::device::Device;
use super::library::zeroed;
use super::{Error, Result};
use derive_more::Display;
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::{Identity, read_sysfs};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

/// DSCP 26 with ECN, for which RoCE networks usually keep their lossless queue. UCX uses it too.
const ROCE_TRAFFIC_CLASS: u8 = 106;

/// The card, port and GID index that own one of this node's IP addresses: a RoCE v2 address, or
/// that of an IPoIB interface, which leaves the index open.
pub fn card_for(local: IpAddr) -> Result<(String, u8, Option<u8>)> {
    let (local, guid) = (local.to_canonical(), ipoib_guid(local.to_canonical()));
    for port in ports(None)?.into_iter().flatten() {
        for gid in port.gids() {
            let is_roce_v2 = !matches!(gid.kind, GidKind::InfiniBand | GidKind::RoceV1);
            let is_roce = is_roce_v2 && gid.value.to_canonical() == local;
            if is_roce || guid == Some(gid.value.to_bits() as u64) {
                let index = is_roce.then_some(gid.index);
                return Ok((port.device.name.clone(), port.number, index));
            }
        }
    }
    let remedy = "name the peer by its address on the card's network";
    Err(Error(format!("no card has the address {local}: {remedy}")))
}

/// An IPoIB interface's hardware address has 20 bytes, and ends with its port's GUID.
fn ipoib_guid(local: IpAddr) -> Option<u64> {
    let mut interfaces = nix::ifaddrs::getifaddrs().ok()?;
    let interface = interfaces.find(|it| tcp::address::ip(it.address) == Some(local))?;
    let path = format!("/sys/class/net/{}/address", interface.interface_name);
    let digits = std::fs::read_to_string(path).ok()?.trim().replace(':', "");
    u64::from_str_radix(digits.get(24..40)?, 16).ok()
}

#[derive(Display)]
#[display("{}:{number}", device.name)]
pub struct CardPort {
    device: Arc<Device>,
    pub number: u8,
    pub state: ibv_port_attr,
}

impl CardPort {
    fn new(device: Arc<Device>, number: u8) -> Result<Self> {
        Ok(Self {
            state: device.port(number)?,
            device,
            number,
        })
    }

    fn is_ethernet(&self) -> bool {
        u32::from(self.state.link_layer) == IBV_LINK_LAYER_ETHERNET
    }

    /// The index and key of the `wanted` partition, or of any. The first with full membership is
    /// best, since a limited member reaches only full ones.
    fn partition(&self, wanted: Option<u16>) -> Result<(u16, PartitionKey)> {
        if self.is_ethernet() {
            return Ok((0, PartitionKey::DEFAULT));
        }
        let entry = |index| Some((index, self.device.partition_key(self.number, index)?));
        let table = Vec::from_iter((0..self.state.pkey_tbl_len).filter_map(entry));
        let wanted = wanted.map(|it| PartitionKey(it).partition());
        let allowed = (table.iter()).filter(|it| wanted.is_none_or(|key| key == it.1.partition()));
        let best = allowed.min_by_key(|it| !it.1.is_full());
        best.copied().ok_or_else(|| {
            let keys = Vec::from_iter(table.iter().map(|it| it.1.to_string())).join(", ");
            Error(match table.is_empty() {
                true => format!("{self} is in no partition"),
                false => format!("wrong --partition-key: {self} has {keys}"),
            })
        })
    }

    /// The traffic class that the administrator has set for the port's RoCE v2 packets, if any.
    fn traffic_class(&self) -> Option<u8> {
        let file = format!("tc/{}/traffic_class", self.number);
        let text = read_sysfs(&self.device.directory, &file)?;
        let mut words = text.strip_prefix("Global tclass=")?.split_whitespace();
        words.next()?.parse().ok()
    }

    /// Its rate, or 0 if sysfs does not say.
    fn gigabits(&self) -> u32 {
        let file = format!("ports/{}/rate", self.number);
        let text = read_sysfs(&self.device.directory, &file).unwrap_or_default();
        let whole = text.split([' ', '.']).next();
        whole.and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    fn gids(&self) -> impl Iterator<Item = Gid> {
        let is_ethernet = self.is_ethernet();
        let indices = (0..=u8::MAX).take(self.state.gid_tbl_len as usize);
        indices.filter_map(move |index| {
            let (value, entry) = self.device.gid(self.number, index)?;
            let is_roce_v2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
            Some(Gid::new(index, value, is_ethernet, is_roce_v2))
        })
    }
}

/// Every port of the card called `wanted`, or of every card.
pub fn ports(wanted: Option<&str>) -> Result<Vec<Result<CardPort>>> {
    let ports_of = |device: Arc<Device>| {
        let numbers = 1..=device.attributes.phys_port_cnt;
        Vec::from_iter(numbers.map(|number| CardPort::new(device.clone(), number)))
    };
    let devices = Device::open_all(wanted)?.into_iter();
    let ports = devices.flat_map(|it| it.map_or_else(|error| vec![Err(error)], ports_of));
    Ok(ports.collect())
}

/// The way from our port to a peer's.
pub struct Route {
    pub ours: Gid,
    /// The peer's GID, or a multicast group's.
    pub gid: Ipv6Addr,
    /// All of the way but that GID.
    pub vector: ibv_ah_attr,
    /// The numbers of our first packet and of theirs.
    pub first_packets: [u32; 2],
}

impl Route {
    /// All of the way.
    pub fn to_peer(&self) -> ibv_ah_attr {
        let mut vector = self.vector;
        vector.grh.dgid.raw = self.gid.octets();
        vector
    }
}

/// An active port, set up as the user's options ask.
#[derive(Display)]
#[display("{}:{port}", device.name)]
pub struct Site {
    pub device: Arc<Device>,
    pub port: u8,
    pub address: Address,
    /// The length of the partition key table.
    pub partitions: u16,
    /// The index in it of the address's key.
    pub partition: u16,
    pub gigabits: u32,
    /// The LID of its subnet manager.
    pub manager: u16,
    traffic_class: Option<u8>,
    /// The class of RoCE v2 packets, if the user chose none.
    roce_traffic_class: u8,
    pub service_level: u8,
}

impl Site {
    pub fn new(port: CardPort, options: &Options) -> Result<Self> {
        let (state, limits) = (port.state, port.device.attributes);
        let all: Vec<_> = port.gids().collect();
        let mut gids = all.clone();
        gids.retain(|gid| options.gid_index.is_none_or(|it| it == gid.index));
        gids.sort_by_key(|gid| gid.kind);
        gids.dedup_by_key(|gid| gid.kind);
        if gids.is_empty() {
            return Err(Error(format!(
                "wrong GID: {port} has {}; choose one that it has with --gid-index, or give its \
                 network interface an address",
                Gid::list(&all),
            )));
        }
        let reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom);
        let (partition, partition_key) = port.partition(options.partition_key)?;
        let address = Address {
            lid: state.lid,
            partition_key,
            mtu: 256 << (state.active_mtu - IBV_MTU_256),
            reads: reads.try_into().unwrap_or(u8::MAX),
            message: state.max_msg_sz,
            // A GID index and a traffic class travel only in the header.
            needs_route_header: u32::from(state.flags) & IBV_QPF_GRH_REQUIRED != 0
                || options.gid_index.is_some()
                || options.traffic_class.is_some_and(|it| it != 0),
            gids,
        };
        Ok(Self {
            gigabits: port.gigabits(),
            roce_traffic_class: port.traffic_class().unwrap_or(ROCE_TRAFFIC_CLASS),
            device: port.device,
            port: port.number,
            address,
            partitions: state.pkey_tbl_len,
            partition,
            manager: state.sm_lid,
            traffic_class: options.traffic_class,
            service_level: options.service_level,
        })
    }

    /// Uses the partition key at `index` from now on.
    pub fn use_partition(&mut self, index: u16) -> Result<()> {
        let key = self.device.partition_key(self.port, index);
        let empty = || Error(format!("{self} has no partition key at index {index}"));
        (self.partition, self.address.partition_key) = (index, key.ok_or_else(empty)?);
        Ok(())
    }

    pub fn traffic_class(&self, kind: GidKind) -> u8 {
        self.traffic_class.unwrap_or(match kind {
            GidKind::InfiniBand | GidKind::RoceV1 => 0,
            _ => self.roce_traffic_class,
        })
    }

    /// The route to `theirs`, given the numbers of our first packet and of theirs.
    pub fn route(&self, theirs: &Address, first_packets: [u32; 2]) -> Result<Route> {
        let (ours, their_gid, is_global) = self.address.agree(theirs)?;
        let mut vector = zeroed!(ibv_ah_attr);
        (vector.port_num, vector.dlid, vector.sl) = (self.port, theirs.lid, self.service_level);
        (vector.is_global, vector.grh.sgid_index) = (is_global.into(), ours.index);
        vector.grh.traffic_class = self.traffic_class(ours.kind);
        // On RoCE v2 this is the packet's time to live.
        vector.grh.hop_limit = 64;
        Ok(Route {
            ours,
            gid: their_gid.value,
            vector,
            first_packets: first_packets.map(|it| it & NUMBER_MASK),
        })
    }

    /// The settings for a report, with the GID that a peer `agreed` to or else our best.
    pub fn settings(&self, agreed: Option<Gid>) -> Vec<(&'static str, String)> {
        let (name, gid) = (&self.device.name, agreed.unwrap_or(self.address.gids[0]));
        let is_ib = gid.kind == GidKind::InfiniBand;
        let mut settings = vec![
            ("card", name.clone()),
            ("port", self.port.to_string()),
            ("link", if is_ib { "IB" } else { "Ethernet" }.into()),
            ("gid_index", gid.index.to_string()),
            ("gid", gid.value.to_string()),
            ("traffic_class", self.traffic_class(gid.kind).to_string()),
            ("partition_key", self.address.partition_key.to_string()),
            ("pkey_index", self.partition.to_string()),
            ("service_level", self.service_level.to_string()),
        ];
        let Identity {
            numa_node, pcie, ..
        } = Identity::of_device(&self.device.directory);
        settings.extend(numa_node.map(|it| ("numa_node", it.to_string())));
        settings.extend(pcie.map(|it| ("pcie", it.now.to_string())));
        if self.device.is_emulated() {
            settings.push(("emulated", "true".into()));
        }
        settings
    }
}

/// A number for a first packet, so that a stray packet of an earlier connection is not taken.
pub fn random() -> Result<u32> {
    getrandom::u32().map_err(|error| Error(format!("cannot get a random number: {error}")))
}
