//! Where a rank listens, and which of a peer's addresses to try first.

use super::wire::VERSION;
use itertools::Itertools;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use std::io;
use std::net::{IpAddr, SocketAddr};

/// What a rank publishes.
#[derive(derive_more::Display)]
#[display("{VERSION}/{caller_key:x}/{answer:x}/{}/{node}", self.places())]
pub struct Address {
    /// What a caller must say.
    pub caller_key: u128,
    /// What the listener says back.
    pub answer: u128,
    pub node: String,
    pub sockets: Vec<SocketAddr>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (version, rest) = text.split_once('/').unwrap_or((text, ""));
        if version != VERSION.to_string() {
            return Err(format!(
                "it speaks version {version:.8} of the tcp transport, and this rank {VERSION}: \
                 run one build on every node"
            ));
        }
        let mut fields = rest.splitn(4, '/');
        let mut parse = || {
            let mut key = || u128::from_str_radix(fields.next()?, 16).ok();
            let (caller_key, answer) = (key()?, key()?);
            let sockets = fields.next()?.split(',').map(|it| it.parse().ok());
            Some(Self {
                caller_key,
                answer,
                sockets: sockets.collect::<Option<_>>()?,
                node: fields.next()?.into(),
            })
        };
        parse().ok_or_else(|| "its tcp address is damaged".into())
    }

    /// The sockets, with commas between them.
    pub fn places(&self) -> String {
        self.sockets.iter().join(",")
    }

    /// The sockets worth trying from a node with the addresses `ours`, neighbours first.
    ///
    /// An address that both nodes have, such as a container bridge's, would lead back here.
    pub fn routes(&self, our_node: &str, ours: &[Local]) -> Vec<SocketAddr> {
        let is_ours = |ip: IpAddr| ip.is_loopback() || ours.iter().any(|it| it.ip == ip);
        let mut routes = self.sockets.clone();
        routes.retain(|to| self.node == our_node || !is_ours(to.ip()));
        routes.sort_by_key(|to| !ours.iter().any(|it| it.is_neighbour(to.ip())));
        routes
    }
}

/// The IP address in one of an interface's entries, if it holds one.
pub fn ip(entry: Option<SockaddrStorage>) -> Option<IpAddr> {
    match entry?.as_sockaddr_in() {
        Some(v4) => Some(v4.ip().into()),
        None => Some(entry?.as_sockaddr_in6()?.ip().into()),
    }
}

/// An IPv6 link-local address means nothing without the caller's own interface.
pub(crate) fn is_unscoped(ip: &IpAddr) -> bool {
    !matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local())
}

/// One of this node's addresses.
pub struct Local {
    pub interface: String,
    pub ip: IpAddr,
    mask: IpAddr,
}

impl Local {
    /// The unscoped addresses of the interfaces that are up.
    pub fn all() -> io::Result<Vec<Self>> {
        let entries = nix::ifaddrs::getifaddrs()?;
        let up = entries.filter(|it| it.flags.contains(InterfaceFlags::IFF_UP));
        let locals = up.filter_map(|entry| {
            Some(Self {
                ip: ip(entry.address).filter(is_unscoped)?,
                mask: ip(entry.netmask)?,
                interface: entry.interface_name,
            })
        });
        Ok(locals.collect())
    }

    /// Those to listen at: the named interface's or else all, and loopback only by itself.
    pub fn choose<'a>(all: &'a [Self], interface: Option<&str>) -> Vec<&'a Self> {
        let wanted = |it: &&Self| interface.is_none_or(|name| name == it.interface);
        let (mut inner, outer): (Vec<_>, _) = all
            .iter()
            .filter(wanted)
            .partition(|it| it.ip.is_loopback());
        inner.truncate(1);
        match outer.is_empty() || (interface.is_some() && !inner.is_empty()) {
            true => inner,
            false => outer,
        }
    }

    fn is_neighbour(&self, other: IpAddr) -> bool {
        use IpAddr::{V4, V6};
        match (self.ip, self.mask, other) {
            (V4(ip), V4(mask), V4(other)) => ip & mask == other & mask,
            (V6(ip), V6(mask), V6(other)) => ip & mask == other & mask,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Vec<Local> {
        let entries = [
            ("lo", "127.0.0.1", "255.0.0.0"),
            ("lo", "192.0.2.9", "255.255.255.255"),
            ("bridge", "172.17.0.1", "255.255.0.0"),
            ("eth0", "fd00::1", "ffff:ffff::"),
        ];
        let local = |(interface, ip, mask): (&str, &str, &str)| Local {
            interface: interface.into(),
            ip: ip.parse().unwrap(),
            mask: mask.parse().unwrap(),
        };
        entries.map(local).into()
    }

    #[test]
    fn neighbours_come_first_and_our_own_addresses_never() {
        let peer = Address::parse("1/a/b/172.17.0.1:1,10.0.0.2:2,[fd00::2]:3/there").unwrap();
        let ports = |from| Vec::from_iter(peer.routes(from, &node()).iter().map(|it| it.port()));
        assert_eq!(ports("here"), [3, 2]);
        assert_eq!(ports("there"), [1, 3, 2]);
    }

    #[test]
    fn loopback_is_chosen_alone_or_not_at_all() {
        let node = node();
        let chosen =
            |all, name| Vec::from_iter(Local::choose(all, name).iter().map(|it| it.ip.to_string()));
        assert_eq!(chosen(&node, None), ["192.0.2.9", "172.17.0.1", "fd00::1"]);
        assert_eq!(chosen(&node, Some("lo")), ["127.0.0.1"]);
        assert_eq!(chosen(&node, Some("eth0")), ["fd00::1"]);
        assert_eq!(chosen(&node[..1], None), ["127.0.0.1"]);
        assert!(chosen(&node, Some("eth1")).is_empty());
    }
}
