//! The control channel between two ranks of a job, over a port of its own.

use crate::error::{Error, Result};
use kernel_sim::job::Job;
use kernel_sim::open::Options;
use kernel_sim::transport::{
    Completions, Header, MIN_SEND_LIMIT, Offer, Path, Transfer, TransferError,
};
use kernel_sim::wait::Sleeper;
use kernel_sim::{Port, Rank};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;

/// A stream of bytes to one other rank at a time. A clone is the same channel.
#[derive(Clone)]
pub struct PortChannel(Rc<RefCell<(Port, Inbox)>>);

#[derive(Default)]
struct Inbox {
    peer: Rank,
    /// Marks this conversation's messages.
    header: Header,
    bytes: VecDeque<u8>,
    lost: HashMap<Rank, String>,
}

impl PortChannel {
    /// Opens a channel to the next rank: in a job of two, the other. Every rank must call this. It
    /// uses no card, so that it works when the card under test does not.
    pub fn join(job: &Job, network: &Options, is_one_node: bool) -> Result<Self> {
        let network = Options {
            transport: Some(crate::network::control_transport(is_one_node).into()),
            ..network.clone()
        };
        let port = transports::join(job, &network).map_err(Error::local)?;
        let inbox = Inbox {
            peer: (port.rank() + 1) % port.size(),
            ..Inbox::default()
        };
        Ok(Self(Rc::new((port, inbox).into())))
    }

    /// Begins a conversation with `peer`, which gives it the same number. What is left of earlier
    /// ones is dropped.
    pub fn turn_to(&self, peer: Rank, conversation: u32) {
        let inbox = &mut self.0.borrow_mut().1;
        (inbox.peer, inbox.header) = (peer, [conversation, 0, 0]);
        inbox.bytes.clear();
    }
}

impl Completions for Inbox {
    fn received(&mut self, peer: Rank, header: Header, bytes: &[u8]) -> bool {
        if (peer, header) == (self.peer, self.header) {
            self.bytes.extend(bytes);
        }
        true
    }

    fn offered(&mut self, peer: Rank, _: Header, _: Offer) {
        self.lost(peer, "it is another program");
    }

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {
        unreachable!("a control channel starts no transfer");
    }

    fn lost(&mut self, peer: Rank, why: &str) {
        self.lost.insert(peer, why.into());
    }
}

impl Read for PortChannel {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (port, inbox) = &mut *self.0.borrow_mut();
        port.tend_soon();
        port.poll(inbox);
        let lost = inbox.lost.get(&inbox.peer);
        match (inbox.bytes.read(into)?, lost) {
            (0, Some(why)) => Err(io::Error::other(why.clone())),
            (0, None) => Err(ErrorKind::WouldBlock.into()),
            (len, _) => Ok(len),
        }
    }
}

impl Write for PortChannel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (port, inbox) = &mut *self.0.borrow_mut();
        let (peer, len) = (inbox.peer, bytes.len().min(MIN_SEND_LIMIT));
        match port.send(peer, inbox.header, &bytes[..len]) {
            true => {
                port.flush();
                Ok(len)
            }
            false => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
