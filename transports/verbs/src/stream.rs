//! A control channel through rdma_cm: an RC queue pair on which each write is one send.

use super::card::Card;
use super::rdma_cm::{Channel, Connections, Id};
use super::site::card_for;
use super::{Error, Result};
use kernel_sim::open::Options;
use kernel_sim::queue_pair::{
    Access, Adapter, Completion, Finished, Operation, Place, Receive, Region, Service, Settings,
    Work,
};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

pub use super::device::has_card;

const MESSAGE_BYTES: usize = 4096;
/// The messages in flight each way.
const SLOTS: u32 = 16;
/// An idle channel sends an empty write this often, to learn whether the other host has died.
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// How long a channel that is dropped waits for its last messages to arrive.
const LINGER: Duration = Duration::from_secs(1);

/// The card and port that have one of this node's addresses, and on RoCE the index of its GID.
pub fn locate(local: IpAddr) -> Result<(String, u8, Option<u8>)> {
    let id = Id::bind(&Channel::new()?, Service::Rc, SocketAddr::new(local, 0));
    // Only a card that has no GID for the address, as on iWARP, needs rdma_cm to find it.
    card_for(local).or_else(|error| {
        let (card, port) = id.ok().and_then(|id| id.card()).ok_or(error)?;
        Ok((card, port, None))
    })
}

/// Waits for [`Stream`]s.
pub struct Listener {
    id: Id,
    patience: Duration,
}

impl Listener {
    /// Listens at `address`, which may stand for all of this node's.
    pub fn bind(address: SocketAddr, patience: Duration) -> Result<Self> {
        let id = Id::bind(&Channel::new()?, Service::Rc, address)?.listen(SLOTS)?;
        Ok(Self { id, patience })
    }

    /// The next caller, if one is waiting.
    pub fn accept(&self) -> Option<Result<Stream>> {
        let event = self.id.channel.next_event()?;
        let (mut id, reads) = (event.request?, event.reads);
        Some(id.separate().and_then(|()| {
            let mut stream = Stream::new(&id, self.patience)?;
            stream
                .connections
                .answer(id, reads, stream.card.first_pair()?)?;
            Ok(stream)
        }))
    }
}

/// A stream of bytes that never blocks. The client must write first.
pub struct Stream {
    /// Our address and the peer's.
    pub addresses: [IpAddr; 2],
    connections: Connections,
    card: Card,
    /// The slots for sends, and then those for receives.
    slots: Region,
    unread: VecDeque<u8>,
    posted: u64,
    finished: u64,
    /// When we last sent. None until the peer is known to be ready.
    sent_at: Option<Instant>,
    has_ended: bool,
}

fn slot(index: u64) -> Place {
    let offset = index as usize * MESSAGE_BYTES;
    Place { region: 0, offset }
}

impl Stream {
    /// Makes one attempt to connect to `server`.
    pub fn connect(source: Option<IpAddr>, server: SocketAddr, patience: Duration) -> Result<Self> {
        let id = Id::resolve(&Channel::new()?, Service::Rc, source, server, None)?;
        let mut stream = Self::new(&id, patience)?;
        stream.connections.call(id, stream.card.first_pair()?)?;
        stream.sent_at = Some(Instant::now());
        Ok(stream)
    }

    fn new(id: &Id, patience: Duration) -> Result<Self> {
        let unbound = || Error("rdma_cm has chosen no card".into());
        let ((name, port), addresses) = id.card().zip(id.addresses()).ok_or_else(unbound)?;
        let mut card = Card::open(&Options {
            card: Some(name),
            card_port: Some(port),
            ..Options::default()
        })?;
        let settings = Settings {
            mtu: card.limits().mtu,
            send_depth: SLOTS,
            receive_depth: SLOTS,
            // About a second for each of the seven retries, so that a busy path does not end a test.
            timeout: 18,
            ..Settings::default()
        };
        let slots = Region::new(2 * SLOTS as usize * MESSAGE_BYTES);
        let slots = slots.map_err(|error| Error(format!("cannot allocate memory: {error}")))?;
        Adapter::open(&mut card, &settings, &[(slots.clone(), Access::Local)])?;
        let mut stream = Self {
            addresses,
            connections: Connections::new(&settings, patience)?,
            card,
            slots,
            unread: VecDeque::new(),
            posted: 0,
            finished: 0,
            sent_at: None,
            has_ended: false,
        };
        (SLOTS..2 * SLOTS).try_for_each(|index| stream.post_receive(index.into()))?;
        Ok(stream)
    }

    fn post_receive(&mut self, id: u64) -> Result<()> {
        let (local, len) = (slot(id), MESSAGE_BYTES);
        self.card.post_receives(0, &[Receive { id, local, len }])
    }

    fn post(&mut self, operation: Operation, bytes: &[u8]) -> Result<()> {
        let local = slot(self.posted % u64::from(SLOTS));
        self.slots.write(local.offset, bytes);
        (self.posted, self.sent_at) = (self.posted + 1, Some(Instant::now()));
        let work = Work {
            id: self.posted,
            operation,
            local,
            len: bytes.len(),
            signalled: true,
        };
        self.card.post(0, &[work])
    }

    fn poll(&mut self) -> Result<()> {
        let mut completions = Vec::new();
        let polled = self.card.poll(&mut completions);
        for Completion { id, finished, .. } in completions {
            let Finished::Receive { len, .. } = finished else {
                self.finished = id;
                continue;
            };
            let mut message = vec![0; len.min(MESSAGE_BYTES)];
            self.slots.read(slot(id).offset, &mut message);
            self.unread.extend(message);
            self.sent_at.get_or_insert_with(Instant::now);
            self.post_receive(id)?;
        }
        polled.map(drop)
    }
}

impl Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.unread.is_empty() {
            return self.unread.read(into);
        }
        // In this order, so that a last message is read before the end.
        self.has_ended |= self.connections.end().is_some();
        let polled = self.poll();
        if !self.unread.is_empty() || self.has_ended {
            return self.unread.read(into);
        }
        polled.map_err(io::Error::other)?;
        if self.finished == self.posted && self.sent_at.is_some_and(|it| it.elapsed() > PROBE_EVERY)
        {
            self.post(Operation::Write(Place::default()), &[])
                .map_err(io::Error::other)?;
        }
        Err(ErrorKind::WouldBlock.into())
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.posted - self.finished == u64::from(SLOTS) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let message = &bytes[..bytes.len().min(MESSAGE_BYTES)];
        self.post(Operation::Send, message)
            .map_err(io::Error::other)?;
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        kernel_sim::wait::retry(LINGER, || {
            let is_over = self.has_ended || self.poll().is_err() || self.finished == self.posted;
            is_over.then_some(())
        });
    }
}
