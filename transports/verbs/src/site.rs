//! Choosing a card, a port and its GIDs, and the route from there to a peer.

use super::abi::*;
use super::address::{Address, Gid};
use super::device::{Device, GidEntry};
use super::{Error, Result};
use kernel_sim::open::Options;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

/// Packet sequence numbers and queue pair numbers have 24 bits.
pub const NUMBER_MASK: u32 = 0xff_ffff;

/// Whether this node has a verbs card, usable or not. This loads nothing.
pub fn has_card() -> bool {
    let entries = std::fs::read_dir("/sys/class/infiniband_verbs").into_iter();
    let mut entries = entries.flatten().flatten();
    entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"uverbs"))
}

/// The card, port and GID index that own one of this node's IP addresses: a RoCE v2 address, or
/// that of an IPoIB interface, which leaves the index open.
pub fn card_for(local: IpAddr) -> Result<(String, u8, Option<u8>)> {
    let (local, guid) = (local.to_canonical(), ipoib_guid(local.to_canonical()));
    for port in ports(None)?.into_iter().flatten() {
        for entry in port.gids() {
            let is_roce = entry.is_roce_v2 && entry.gid.to_canonical() == local;
            if is_roce || guid == Some(entry.gid.to_bits() as u64) {
                let index = is_roce.then_some(entry.index);
                return Ok((port.device.name.clone(), port.number, index));
            }
        }
    }
    let remedy = "name the peer by its address on the card's network";
    Err(Error(format!("no card has the address {local}: {remedy}")))
}

/// An IPoIB interface's hardware address has 20 bytes, and ends with its port's GUID.
fn ipoib_guid(local: IpAddr) -> Option<u64> {
    let interface = nix::ifaddrs::getifaddrs().ok()?.find(|interface| {
        interface.address.is_some_and(|address| match local {
            IpAddr::V4(ip) => address.as_sockaddr_in().is_some_and(|it| it.ip() == ip),
            IpAddr::V6(ip) => address.as_sockaddr_in6().is_some_and(|it| it.ip() == ip),
        })
    })?;
    let path = format!("/sys/class/net/{}/address", interface.interface_name);
    let digits = std::fs::read_to_string(path).ok()?.trim().replace(':', "");
    u64::from_str_radix(digits.get(24..40)?, 16).ok()
}

struct CardPort {
    device: Arc<Device>,
    number: u8,
    state: ibv_port_attr,
}

impl CardPort {
    fn gids(&self) -> impl Iterator<Item = GidEntry> {
        let indices = (0..=u8::MAX).take(self.state.gid_tbl_len as usize);
        indices.filter_map(|index| self.device.gid(self.number, index))
    }
}

/// Every port of the card called `wanted`, or of every card.
fn ports(wanted: Option<&str>) -> Result<Vec<Result<CardPort>>> {
    let ports_of = |device: Arc<Device>| {
        let port = |number| {
            let (state, device) = (device.port(number)?, device.clone());
            Ok(CardPort {
                device,
                number,
                state,
            })
        };
        (1..=device.attributes.phys_port_cnt).map(port).collect()
    };
    let devices = Device::open_all(wanted)?.into_iter();
    let ports = devices.flat_map(|it| it.map_or_else(|error| vec![Err(error)], ports_of));
    Ok(ports.collect())
}

fn first_active_port(options: &Options) -> Result<CardPort> {
    let mut reasons = Vec::new();
    for port in ports(options.card.as_deref())? {
        reasons.push(match port {
            Err(Error(why)) => why,
            Ok(port) if options.card_port.is_some_and(|it| it != port.number) => continue,
            Ok(port) if port.state.state == IBV_PORT_ACTIVE => return Ok(port),
            Ok(CardPort {
                device,
                number,
                state,
            }) => match state.state {
                IBV_PORT_DOWN => format!("{}:{number} is down", device.name),
                _ => format!("{}:{number} waits for a subnet manager", device.name),
            },
        });
    }
    Err(Error(match options.card_port {
        Some(number) if reasons.is_empty() => format!("the card has no port {number}"),
        _ => format!(
            "no active port ({}): check the cable and the link, choose another with --card, or \
             use --transport tcp",
            reasons.join("; ")
        ),
    }))
}

/// The way from our port to a peer's.
pub struct Route {
    pub port: u8,
    pub ours: Gid,
    /// The peer's GID, or a multicast group's.
    pub gid: Ipv6Addr,
    pub lid: u16,
    pub is_global: bool,
    pub traffic_class: u8,
    pub service_level: u8,
    pub first_packet: u32,
    pub their_first_packet: u32,
}

/// The active port that the user's options choose.
pub struct Site {
    pub device: Arc<Device>,
    pub port: u8,
    pub address: Address,
    /// The length of the partition key table.
    pub partitions: u16,
    is_ethernet: bool,
    traffic_class: u8,
    service_level: u8,
}

impl Site {
    pub fn open(options: &Options) -> Result<Self> {
        let port = first_active_port(options)?;
        let (state, limits) = (port.state, port.device.attributes);
        let is_ethernet = u32::from(state.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let all: Vec<_> = port.gids().map(|it| Gid::new(it, is_ethernet)).collect();
        let mut gids = all.clone();
        gids.retain(|gid| options.gid_index.is_none_or(|it| it == gid.index));
        gids.sort_by_key(|gid| gid.kind);
        gids.dedup_by_key(|gid| gid.kind);
        if gids.is_empty() {
            return Err(Error(format!(
                "wrong GID: {}:{} has {}; choose one that it has with --gid-index, or give its \
                 network interface an address",
                port.device.name,
                port.number,
                Gid::list(&all),
            )));
        }
        let reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom);
        let address = Address {
            lid: state.lid,
            mtu: 256 << (state.active_mtu - IBV_MTU_256),
            reads: reads.try_into().unwrap_or(u8::MAX),
            message: state.max_msg_sz,
            // A GID index and a traffic class travel only in the header.
            needs_route_header: u32::from(state.flags) & IBV_QPF_GRH_REQUIRED != 0
                || options.gid_index.is_some()
                || options.traffic_class != 0,
            gids,
        };
        Ok(Self {
            device: port.device,
            port: port.number,
            address,
            partitions: state.pkey_tbl_len,
            is_ethernet,
            traffic_class: options.traffic_class,
            service_level: options.service_level,
        })
    }

    /// The route to `theirs`, given the numbers of our first packet and of theirs.
    pub fn route(&self, theirs: &Address, first_packets: [u32; 2]) -> Result<Route> {
        let (ours, their_gid, is_global) = self.address.agree(theirs)?;
        Ok(Route {
            port: self.port,
            ours,
            gid: their_gid.value,
            lid: theirs.lid,
            is_global,
            traffic_class: self.traffic_class,
            service_level: self.service_level,
            first_packet: first_packets[0] & NUMBER_MASK,
            their_first_packet: first_packets[1] & NUMBER_MASK,
        })
    }

    /// The settings for a report, with the GID that a peer `agreed` to or else our best.
    pub fn settings(&self, agreed: Option<Gid>) -> Vec<(&'static str, String)> {
        let (name, gid) = (&self.device.name, agreed.unwrap_or(self.address.gids[0]));
        let mut settings = vec![
            ("card", name.clone()),
            ("port", self.port.to_string()),
            (
                "link",
                if self.is_ethernet { "Ethernet" } else { "IB" }.into(),
            ),
            ("gid_index", gid.index.to_string()),
            ("gid", gid.value.to_string()),
            ("traffic_class", self.traffic_class.to_string()),
            ("service_level", self.service_level.to_string()),
        ];
        // Only a card made in software has a parent interface.
        if std::fs::exists(format!("/sys/class/infiniband/{name}/parent")).is_ok_and(|it| it) {
            settings.push(("emulated", "true".into()));
        }
        settings
    }
}

/// A number for a first packet, so that a stray packet of an earlier connection is not taken.
pub fn random() -> Result<u32> {
    getrandom::u32().map_err(|error| Error(format!("cannot get a random number: {error}")))
}
