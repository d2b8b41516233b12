//! What a network card offers a program that posts its own operations.

use crate::memory::SharedBytes;
use crate::rma::{Completion, Error, Operation, Receive, Work};
use crate::transport::{Access, Traffic};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A UD message lands this far into its receive, after room for the global route header.
pub const UD_HEADER: usize = 40;

/// Memory for posted operations. A card or a peer may change it at any time, so its bytes are
/// copied in and out, and clones share them. They are never lent as a slice.
pub type Region = SharedBytes;

/// What a queue pair promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "UPPERCASE")]
pub enum Service {
    /// Reliable connection. A message waits for its receive, however long that takes, and an
    /// operation completes only once it has reached the peer.
    #[default]
    Rc,
    /// Unreliable connection: no reads, and a message that finds no receive is dropped. An
    /// operation completes once it has left.
    Uc,
    /// Unreliable datagrams: like UC, but only sends, of at most one MTU.
    Ud,
}

/// What an adapter can do. Two ends use the smaller of their MTUs and reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The port's active MTU in bytes.
    pub mtu: u32,
    /// The longest message on RC and UC.
    pub message: usize,
    /// The deepest send or receive queue.
    pub depth: u32,
    /// The most reads in flight on a queue pair, as requester and as responder.
    pub reads: u8,
}

impl Limits {
    /// What both can do.
    pub fn min(self, other: Self) -> Self {
        Self {
            mtu: self.mtu.min(other.mtu),
            message: self.message.min(other.message),
            depth: self.depth.min(other.depth),
            reads: self.reads.min(other.reads),
        }
    }
}

/// A card's queue pair and one of its regions, in the terms that any verbs program needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// The port's LID.
    pub lid: u16,
    /// Its GID, if packets must name it.
    pub gid: Option<Ipv6Addr>,
    /// The QPN.
    pub number: u32,
    /// The PSN of the first packet that it sends.
    pub first_packet: u32,
    /// The reads and atomics that it serves at once.
    pub reads: u8,
    /// The region's remote key.
    pub key: u32,
    /// The region's address.
    pub address: u64,
}

/// Where rdma_cm connects two ends' queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    /// The address of the end that listens.
    pub server: SocketAddr,
    /// The address of the end that calls. Calls from any other are rejected.
    pub client: IpAddr,
    /// Whether this end listens.
    pub listens: bool,
}

/// How to make a set of queue pairs. Both ends must agree on the first five.
#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Settings {
    /// Their service.
    pub service: Service,
    /// How many. Queue pair `i` is joined to the peer's `i`.
    #[default(1)]
    pub count: u32,
    /// UD only: this end's queue pairs all join a multicast group of its own, and sends go to the
    /// peer's group. So each of the peer's queue pairs gets a copy, and none of ours.
    pub multicast: bool,
    /// The path MTU in bytes: a power of two from 256 to [`Limits::mtu`].
    #[default(1024)]
    pub mtu: u32,
    /// Reads in flight on each, from 1 to [`Limits::reads`]. More may be posted, and wait.
    #[default(1)]
    pub reads: u8,
    /// Operations on each that are posted and not yet known, from a completion, to be finished.
    #[default(128)]
    pub send_depth: u32,
    /// Receives on each that are posted and not yet completed.
    #[default(512)]
    pub receive_depth: u32,
    /// Sends and writes of at most this many bytes are posted inline. None: the adapter's choice.
    pub inline: Option<u32>,
    /// A card's choice is this, or less if it cannot do as much.
    #[default(220)]
    pub preferred_inline: u32,
    /// Whether all take their receives from one shared receive queue (SRQ). Only on a card.
    pub shares_receives: bool,
    /// Whether regions are paged on demand (ODP), and not pinned. Only on a card.
    pub pages_on_demand: bool,
    /// Whether to pass over a card's IPv4 GIDs.
    pub avoids_ipv4: bool,
    /// Where rdma_cm connects them, if it does. Only on a card.
    pub rendezvous: Option<Rendezvous>,
    /// RC retransmits after 4.096 µs × 2 to this power.
    #[default(14)]
    pub timeout: u8,
    /// The index of the partition key. None: the adapter's choice.
    pub partition: Option<u16>,
    /// Whether a card may place bytes in our regions in any order (PCIe relaxed ordering), which is
    /// faster. Then only a completion shows that they have come, and polling the bytes does not.
    pub relaxed_ordering: bool,
    /// Software keeps RC messages that have no receive yet, and fails above this many bytes of
    /// them, counting 128 more for each. A card leaves them with the sender.
    #[default(256 << 20)]
    pub backlog: usize,
}

impl Settings {
    /// Refuses, by name, what the adapter `name` cannot do with its `limits`, its number of queue
    /// `pairs` and its number of `partitions`.
    pub fn check(
        &self,
        name: &str,
        limits: Limits,
        pairs: u32,
        partitions: u32,
    ) -> Result<(), Error> {
        let (reads, partition) = (self.reads.into(), self.partition.unwrap_or(0).into());
        for (what, value, minimum, maximum) in [
            ("queue pair count", self.count, 1, pairs),
            ("MTU", self.mtu, 256, limits.mtu),
            ("send depth", self.send_depth, 0, limits.depth),
            ("receive depth", self.receive_depth, 0, limits.depth),
            ("number of outstanding reads", reads, 1, limits.reads.into()),
            ("partition index", partition, 0, partitions.max(1) - 1),
            ("timeout", self.timeout.into(), 0, 31),
        ] {
            if !(minimum..=maximum).contains(&value) {
                return Error::refuse(format!(
                    "the {what} is {value}, and {name} takes {minimum} to {maximum}"
                ));
            }
        }
        if !self.mtu.is_power_of_two() {
            return Error::refuse(format!("the MTU, {}, is not a power of two", self.mtu));
        }
        if self.multicast && self.service != Service::Ud {
            return Error::refuse(format!("multicast needs UD, not {}", self.service));
        }
        Ok(())
    }

    /// Refuses work that the service lacks, or that is longer than it or the adapter can carry.
    #[inline(always)]
    pub fn check_work(&self, work: &Work, longest: usize) -> Result<(), Error> {
        let (service, len) = (self.service, work.len);
        let longest = match (service, work.operation) {
            (Service::Ud, Operation::Send) => self.mtu as usize,
            (Service::Ud, _) => return Error::refuse("UD has only sends"),
            (Service::Uc, Operation::Read(_) | Operation::Atomic(..)) => {
                return Error::refuse("UC has no reads or atomics");
            }
            _ => longest,
        };
        if len > longest {
            return Err(too_long(len, service, longest));
        }
        Ok(())
    }
}

#[cold]
fn too_long(len: usize, service: Service, longest: usize) -> Error {
    Error(format!(
        "a message of {len} bytes is too long: {service} carries {longest}"
    ))
}

/// One port of a network card, or software that acts as one, with one set of queue pairs to one peer at a time
/// and one completion queue for them all. No method waits for the peer.
///
/// Both ends [`open`](Self::open), swap addresses by other means, [`connect`](Self::connect), and
/// tell each other so before they post work. Both keep polling while the other has work in flight.
///
/// Operations in flight at once on the same bytes may be placed in any order. When a receive
/// completes, all earlier writes on its queue pair have been placed.
pub trait Adapter: Send {
    /// The transport's name.
    fn name(&self) -> &'static str;

    /// What it can do.
    fn limits(&self) -> Limits;

    /// Drops any earlier queue pairs and registrations, registers `regions`, and makes new queue
    /// pairs. Returns their address, with the regions' keys: text with no white space. Settings
    /// that it cannot honour are refused by name.
    fn open(&mut self, settings: &Settings, regions: &[(Region, Access)]) -> Result<String, Error>;

    /// Joins the queue pairs to those at the peer's `address`, which may be junk.
    fn connect(&mut self, address: &str) -> Result<(), Error>;

    /// Connects through rdma_cm, between [`open`](Self::open) and [`connect`](Self::connect), once
    /// both ends are open. Alone among the methods, it waits for the peer.
    fn rendezvous(&mut self) -> Result<(), Error> {
        Error::refuse(format!("{} has no rdma_cm", self.name()))
    }

    /// A card's open queue pairs, each with the start of the given region. Software has none.
    fn endpoints(&self, _region: u8) -> Vec<Endpoint> {
        Vec::new()
    }

    /// As [`connect`](Self::connect), to any verbs program. On each queue pair, every region of the
    /// peer's is the one in its endpoint.
    fn connect_endpoints(&mut self, _theirs: &[Endpoint]) -> Result<(), Error> {
        Error::refuse(format!("{} is not a card", self.name()))
    }

    /// Posts a batch with one doorbell. It is an error to overfill the queue, to name bytes
    /// outside our regions, or to ask for what the service lacks. Work that names bytes which the
    /// peer has not exposed touches nothing, and on RC fails here or in a later poll.
    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<(), Error>;

    /// Posts receives, any time after [`open`](Self::open). A longer message than its receive
    /// holds fails the receiver's poll, and on RC the sender's.
    fn post_receives(&mut self, pair: u32, batch: &[Receive]) -> Result<(), Error>;

    /// Appends some completions, and returns whether there were any or it did other work.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool, Error>;

    /// Announces a sleep. After one more poll that finds nothing, a descriptor becomes readable
    /// for the next completion. Returns the longest sleep that is safe.
    fn arm(&mut self) -> Option<Duration>;

    /// What to sleep on. A transport in virtual time has nothing.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Takes the events, if any, that ended a sleep.
    fn woke(&mut self);

    /// The packets sent to the peer and lost on the way, if the network counts them.
    fn traffic(&mut self) -> Option<Traffic> {
        None
    }

    /// The logical CPUs of the card's NUMA node, if that is known.
    fn near_cpus(&self) -> Vec<usize> {
        Vec::new()
    }

    /// The settings in force, by name, for reports. A card has at least `card`, `port`, `link`
    /// (`IB` or `Ethernet`), `gid_index` and `gid`; once open, any adapter has `inline`.
    fn settings(&self) -> Vec<(&'static str, String)>;
}
