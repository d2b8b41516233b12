//! A channel with its control socket, from each end, and the frames that it carries.

use super::channel::{Channel, Consumer, INLINE, Producer, Ring, Shared};
use super::socket::{Control, FORGET, HELLO, SEGMENT, Socket};
use kernel_sim::Rank;
use kernel_sim::memory::{Segment, SharedBytes, Source, locate, sealed_memfd};
use kernel_sim::transport::Header;
use nix::unistd::Pid;
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

/// From this length on, a burst of messages would soon fill the payload ring.
const LONG_BYTES: usize = 1024;

/// The kinds of frame, and what each has in its header and bytes.
pub mod kind {
    /// The caller's header and bytes.
    pub const MESSAGE: u8 = 0;
    /// The caller's header; the offer's length, and then its token.
    pub const OFFER: u8 = 1;
    /// `[offer]`: the receiver took what it wanted by itself.
    pub const TAKEN: u8 = 2;
    /// `[offer, ticket]`; a length: asks for that much in chunks.
    pub const STAGE: u8 = 3;
    /// `[ticket, offset low, offset high]`; the bytes.
    pub const CHUNK: u8 = 4;
    /// `[ticket]`: the source faulted, and no more chunks will come.
    pub const FAULTED: u8 = 5;
    /// `[ticket]`: the receiver needs no more chunks.
    pub const CMA_DONE: u8 = 6;
    /// `[offer, first piece]`; the sink's [`Place`](super::Place): asks for help with the copy.
    pub const SPLIT: u8 = 7;
    /// `[piece]`: the sender copied it.
    pub const PUSHED: u8 = 8;
    /// `[piece]`: the receiver copied it.
    pub const PULLED: u8 = 9;
}

/// Bytes in a segment that the peer has been given: `[segment, offset, length]`. Segment 0 is none.
pub type Place = [u64; 3];

/// The sending end, made by the sender. With one for each direction, two ranks that connect at
/// once have nothing to agree on.
pub struct Outbound {
    pub producer: Producer,
    pub socket: Socket,
    exported: HashMap<u32, Weak<Segment>>,
}

impl Outbound {
    pub fn open(name: &str, key: u128, rank: Rank) -> io::Result<Self> {
        let file = sealed_memfd("devmpi-channel", size_of::<Channel>())?;
        let producer = Producer::new(Shared::new(&file)?);
        let socket = Socket::connect(name)?;
        let (kind, number, key) = (HELLO, rank, key.into());
        socket.send(&Control { kind, number, key }, Some(&file))?;
        Ok(Self {
            producer,
            socket,
            exported: HashMap::new(),
        })
    }

    /// See [`Producer::push`].
    #[inline(always)]
    pub fn push(
        &mut self,
        ring: Ring,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> u8,
    ) -> bool {
        let pushed = self.producer.push(ring, header, len, fill);
        if pushed && self.producer.must_wake() {
            self.socket.ring_doorbell();
        }
        pushed
    }

    #[inline(always)]
    pub fn send(&mut self, kind: u8, header: Header, bytes: Source) -> bool {
        // Word by word: a wider load would wait for the caller's stores to reach the cache.
        let [first, second, third] = header;
        match bytes.len() <= INLINE {
            true => self.copy_in(Ring::Payload, kind, [first, second, third], bytes),
            false => self.send_in_ring(kind, &[first, second, third], bytes),
        }
    }

    /// Apart, so that a short frame's path makes no call and saves no register.
    #[inline(never)]
    fn send_in_ring(&mut self, kind: u8, header: &Header, bytes: Source) -> bool {
        let ring = if bytes.len() < LONG_BYTES {
            Ring::Payload
        } else {
            Ring::Staging
        };
        self.copy_in(ring, kind, *header, bytes)
    }

    #[inline(always)]
    fn copy_in(&mut self, ring: Ring, kind: u8, header: Header, bytes: Source) -> bool {
        self.push(
            ring,
            header,
            bytes.len(),
            #[inline(always)]
            |into| {
                bytes.copy_to(into);
                kind
            },
        )
    }

    /// Sends a short frame for which [`Producer::has_room`] has just said yes.
    pub fn tell(&mut self, kind: u8, header: Header, bytes: &[u8]) {
        assert!(self.send(kind, header, bytes.into()), "room was checked");
    }

    /// Lets the peer map `bytes`, if they are device memory.
    pub fn export(&mut self, bytes: Source) -> Option<Place> {
        let extent = locate(bytes)?;
        let segment = extent.segment();
        if !self.exported.contains_key(&segment.id()) {
            self.forget_freed_segments();
            let control = Control::new(SEGMENT, segment.id());
            #[allow(unsafe_code)]
            // SAFETY: the peer runs this code, which writes only to the sinks that we name and to
            // the bytes that we share.
            let file = unsafe { segment.file() }?;
            self.socket.send(&control, Some(file)).ok()?;
            self.exported.insert(segment.id(), Arc::downgrade(segment));
        }
        let offset = extent.offset_in_segment(bytes);
        Some([segment.id().into(), offset as u64, bytes.len() as u64])
    }

    fn forget_freed_segments(&mut self) {
        self.exported.retain(|&id, segment| {
            segment.strong_count() > 0 || self.socket.send(&Control::new(FORGET, id), None).is_err()
        });
    }
}

/// The receiving end.
pub struct Inbound {
    pub consumer: Consumer,
    pub sender: Sender,
}

/// What the receiving end knows of the sender, and can reach of its memory.
pub struct Sender {
    pub socket: Socket,
    pub process: Pid,
    /// None for a segment that could not be mapped.
    imported: HashMap<u32, Option<SharedBytes>>,
}

impl Inbound {
    pub fn new(channel: Shared, socket: Socket, process: Pid) -> Self {
        let sender = Sender {
            socket,
            process,
            imported: HashMap::new(),
        };
        let consumer = Consumer::new(channel);
        Self { consumer, sender }
    }
}

impl Sender {
    /// Reads every waiting control message. An error means that the sender is gone.
    pub fn read_control(&mut self) -> nix::Result<()> {
        while let Some((control, file)) = self.socket.receive()? {
            if control.kind == SEGMENT {
                let mapping = file.and_then(|file| SharedBytes::map(&file).ok());
                self.imported.insert(control.number, mapping);
            } else if control.kind == FORGET {
                self.imported.remove(&control.number);
            }
        }
        Ok(())
    }

    /// One of the sender's segments, which it sent before any frame that names it.
    pub fn segment(&mut self, id: u64) -> Option<&SharedBytes> {
        let id = u32::try_from(id).ok().filter(|&id| id != 0)?;
        if !self.imported.contains_key(&id) {
            self.read_control().ok()?;
        }
        self.imported.get(&id)?.as_ref()
    }

    /// The sender's bytes at a place, if they are mapped here.
    pub fn bytes(&mut self, [segment, offset, len]: Place) -> Option<SharedBytes> {
        self.segment(segment)?.part(offset as usize, len as usize)
    }
}
