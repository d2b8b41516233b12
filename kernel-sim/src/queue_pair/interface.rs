//! What a network card offers a program that posts its own operations.

use super::Region;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A UD message lands this far into its receive, after room for the global route header.
pub const UD_HEADER: usize = 40;

/// What a queue pair promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["RC", "UC", "UD"][*self as usize])
    }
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

/// How to make a set of queue pairs. Both ends must agree on the first five.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Their service.
    pub service: Service,
    /// How many. Queue pair `i` is joined to the peer's `i`.
    pub count: u32,
    /// UD only: this end's queue pairs all join a multicast group of its own, and sends go to the
    /// peer's group. So each of the peer's queue pairs gets a copy, and none of ours.
    pub multicast: bool,
    /// The path MTU in bytes: a power of two from 256 to [`Limits::mtu`].
    pub mtu: u32,
    /// Reads in flight on each, from 1 to [`Limits::reads`]. More may be posted, and wait.
    pub reads: u8,
    /// Operations on each that are posted and not yet known, from a completion, to be finished.
    pub send_depth: u32,
    /// Receives on each that are posted and not yet completed.
    pub receive_depth: u32,
    /// Sends and writes of at most this many bytes are posted inline. None: the adapter's choice.
    pub inline: Option<u32>,
    /// RC retransmits after 4.096 µs × 2 to this power.
    pub timeout: u8,
    /// The index of the partition key.
    pub partition: u16,
    /// Software keeps RC messages that have no receive yet, and fails above this many bytes of
    /// them, counting up to 128 more for each. A card leaves them with the sender.
    pub backlog: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            service: Service::Rc,
            count: 1,
            multicast: false,
            mtu: 1024,
            reads: 1,
            send_depth: 128,
            receive_depth: 512,
            inline: None,
            timeout: 14,
            partition: 0,
            backlog: 256 << 20,
        }
    }
}

/// What the peer may do to a registered region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Local,
    /// Read it.
    Read,
    /// Write it.
    Write,
}

/// A byte in a registered region, ours or the peer's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The region's index in its owner's call of [`Adapter::open`].
    pub region: u8,
    /// From the region's start.
    pub offset: usize,
}

/// What a [`Work`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Fills the peer's next receive.
    Send,
    /// Writes to the peer's region, unannounced.
    Write(Place),
    /// Writes, then completes the peer's next receive with this number.
    WriteImmediate(Place, u32),
    /// Reads from the peer's region.
    Read(Place),
}

/// One operation for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Comes back in its completion.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// Our bytes: the source, or a read's sink. Leave them alone until it is finished.
    pub local: Place,
    /// Their length.
    pub len: usize,
    /// Whether it makes a completion, which also finishes all earlier work on its queue pair.
    pub signalled: bool,
}

/// Room for one incoming message.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    /// Comes back in its completion.
    pub id: u64,
    /// Where it lands.
    pub local: Place,
    /// The room there, with [`UD_HEADER`] on UD. A write with immediate needs none.
    pub len: usize,
}

/// What a completion finishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finished {
    /// A signalled [`Work`].
    Work,
    /// A [`Receive`].
    Receive {
        /// The bytes sent or written, and on UD [`UD_HEADER`] more.
        len: usize,
        /// The number of a write with immediate.
        immediate: Option<u32>,
    },
}

/// One entry of the completion queue. Each queue's entries come in the order posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The work's or the receive's. Implementations keep its low 48 bits at least.
    pub id: u64,
    /// The index of its queue pair.
    pub pair: u32,
    /// What it finishes.
    pub finished: Finished,
}

/// What went wrong, in a lower-case phrase. The queue pairs are then useless until opened again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// One port of a network card, or its likeness, with one set of queue pairs to one peer at a time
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

    /// Drops any earlier queue pairs and registrations, registers up to four `regions` of under
    /// 4 GiB, and makes new queue pairs. Returns their address, with the keys of the regions that
    /// the peer may reach: text with no white space. Settings that it cannot honour are refused
    /// by name.
    fn open(&mut self, settings: &Settings, regions: &[(Region, Access)]) -> Result<String, Error>;

    /// Joins the queue pairs to those at the peer's `address`, which may be junk.
    fn connect(&mut self, address: &str) -> Result<(), Error>;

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
    fn traffic(&mut self) -> Option<crate::transport::Traffic> {
        None
    }

    /// The settings in force, by name, for reports. A card has at least `card`, `port`, `link`
    /// (`IB` or `Ethernet`), `gid_index` and `gid`; once open, any adapter has `inline`.
    fn settings(&self) -> Vec<(&'static str, String)>;
}
