//! How a client reaches its server: by TCP or through rdma_cm, and as one of ours or as a stock perftest.

use super::socket::{self, Acceptor, CONNECT_TIME, Greetings, Mismatch};
use crate::end::Channel;
use crate::error::{Error, Result, forbid};
use crate::output::complain;
use crate::side::Side;
use kernel_sim::wait;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;
use transports::rdma_cm::{Listener, Stream};

/// How often a server that waits on its TCP port also asks rdma_cm.
const RDMA_CM_POLL_MS: u8 = 20;

/// A control channel, after the greeting.
pub struct Link {
    pub channel: Box<dyn Channel>,
    /// Ours and the other end's.
    pub addresses: [IpAddr; 2],
    pub is_rdma_cm: bool,
    /// The other end's version, if it is a stock perftest.
    pub stock: Option<String>,
}

/// What an end asks of its link.
pub struct Terms {
    pub port: u16,
    /// The address to use at this end.
    pub local: Option<IpAddr>,
    pub key: Vec<u8>,
    pub needs_ipv6: bool,
    /// Whether the tool is one that perftest has. Its server also takes clients through rdma_cm.
    pub is_perftest: bool,
    pub needs_rdma_cm: bool,
    pub peer_timeout: Duration,
}

impl Link {
    fn tcp(stream: TcpStream, terms: &Terms) -> io::Result<Self> {
        socket::limit_silence(&stream, terms.peer_timeout)?;
        let addresses = [stream.local_addr()?, stream.peer_addr()?];
        Ok(Self {
            addresses: addresses.map(|it| it.ip().to_canonical()),
            channel: Box::new(stream),
            is_rdma_cm: false,
            stock: None,
        })
    }

    fn rdma_cm(stream: Stream) -> Self {
        Self {
            addresses: stream.addresses,
            channel: Box::new(stream),
            is_rdma_cm: true,
            stock: None,
        }
    }

    /// Decides on a `greeting`. A stock perftest cannot prove a key, so an end that has one never takes it.
    fn admit(mut self, greeting: Result<(), Mismatch>, terms: &Terms) -> Result<Self, Mismatch> {
        match greeting {
            Err(Mismatch::Stock(_)) if !terms.key.is_empty() => return Err(Mismatch::Keyless),
            Err(Mismatch::Stock(version)) if terms.is_perftest => self.stock = Some(version),
            other => other?,
        }
        Ok(self)
    }

    /// Connects to a server, which may start a little later.
    pub fn connect(host: &str, terms: &Terms) -> Result<Self> {
        let addresses = (host, terms.port).to_socket_addrs();
        let addresses =
            addresses.map_err(|error| Error::Local(format!("cannot find {host}: {error}")))?;
        let addresses = Vec::from_iter(addresses.filter(|it| {
            (it.is_ipv6() || !terms.needs_ipv6)
                && terms
                    .local
                    .is_none_or(|local| local.is_ipv6() == it.is_ipv6())
        }));
        forbid(
            addresses.is_empty(),
            format_args!("{host} has no address of the right IP version"),
        )?;
        let mut addresses = addresses.into_iter().cycle();
        let mut failure = io::ErrorKind::TimedOut.into();
        let attempt = || {
            let address = addresses.next()?;
            let link = Self::connect_once(address, terms).map_err(|error| failure = error);
            Some((link.ok()?, address))
        };
        let (mut link, address) = wait::retry(CONNECT_TIME, attempt).ok_or_else(|| {
            Error::Local(format!(
                "cannot connect to {host} port {}: {failure}",
                terms.port
            ))
        })?;
        let greeting = socket::greet_over(&mut link.channel, Side::Client, &terms.key);
        (link.admit(greeting, terms))
            .map_err(|it| Error::Local(format!("the server at {address} {it}")))
    }

    fn connect_once(address: SocketAddr, terms: &Terms) -> io::Result<Self> {
        if terms.needs_rdma_cm {
            let stream = Stream::connect(terms.local, address, CONNECT_TIME);
            return stream.map(Self::rdma_cm).map_err(io::Error::other);
        }
        let stream = socket::connect_from(terms.local, address)?;
        socket::prepare(&stream)?;
        Self::tcp(stream, terms)
    }
}

/// Where a server waits for its client.
pub struct Listeners<'a> {
    terms: &'a Terms,
    tcp: Option<Acceptor>,
    rdma_cm: Option<Listener>,
    rdma_cm_greetings: Greetings<Stream>,
}

impl<'a> Listeners<'a> {
    /// Listens in the way that was asked for. A client chooses for itself, so it also listens in the
    /// other way if it can.
    pub fn new(terms: &'a Terms) -> Result<Self> {
        let on =
            |address: IpAddr| Listener::bind(SocketAddr::new(address, terms.port), CONNECT_TIME);
        let everywhere =
            || on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into()));
        let rdma_cm = || {
            terms
                .local
                .map_or_else(everywhere, on)
                .map_err(Error::local)
        };
        let tcp = || {
            let listener = socket::listen(terms.local, terms.port)?;
            Acceptor::new(listener, &terms.key).map_err(Error::local)
        };
        let (rdma_cm, tcp) = match terms.needs_rdma_cm {
            true => (Some(rdma_cm()?), tcp().ok()),
            false => {
                let tcp = tcp()?;
                let has_use = terms.is_perftest && transports::rdma_cm::has_card();
                (has_use.then(rdma_cm).and_then(Result::ok), Some(tcp))
            }
        };
        Ok(Self {
            terms,
            tcp,
            rdma_cm,
            rdma_cm_greetings: Greetings::new(&terms.key),
        })
    }

    /// The greetings that have ended, which may be none.
    fn poll(&mut self) -> Vec<(Link, Result<(), Mismatch>)> {
        let limit_ms = self.rdma_cm.as_ref().map(|_| RDMA_CM_POLL_MS);
        let by_tcp = self.tcp.as_mut().map(|it| it.poll_streams(limit_ms));
        if by_tcp.is_none() {
            std::thread::sleep(Duration::from_millis(RDMA_CM_POLL_MS.into()));
        }
        match self.rdma_cm.as_ref().and_then(Listener::accept) {
            Some(Ok(stream)) => self.rdma_cm_greetings.start(stream.addresses[1], stream),
            Some(Err(error)) => complain(error),
            None => {}
        }
        let by_tcp = by_tcp
            .into_iter()
            .flatten()
            .filter_map(|(from, stream, greeting)| {
                let link = Link::tcp(stream, self.terms);
                let gone = |error| complain(format!("lost the client at {from}: {error}"));
                Some((link.map_err(gone).ok()?, greeting))
            });
        let by_rdma_cm = self.rdma_cm_greetings.ended().into_iter();
        (by_tcp.chain(by_rdma_cm.map(|(_, stream, greeting)| (Link::rdma_cm(stream), greeting))))
            .collect()
    }

    /// Waits for a client that has the key. Other clients are reported and closed.
    /// Where no key is needed, an incompatible client ends the wait, or its script would hang.
    pub fn accept(mut self) -> Result<Link> {
        loop {
            for (link, greeting) in self.poll() {
                let from = link.addresses[1];
                let mismatch = match link.admit(greeting, self.terms) {
                    Ok(link) => return Ok(link),
                    Err(mismatch) => mismatch,
                };
                let problem = format!("the client at {from} {mismatch}");
                match mismatch {
                    Mismatch::Stock(_) | Mismatch::Version if self.terms.key.is_empty() => {
                        return Err(Error::Local(problem));
                    }
                    _ => complain(problem),
                }
            }
        }
    }
}
