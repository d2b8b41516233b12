//! A reliable-datagram endpoint. Each operation owns its memory until the provider gives it back.
#![allow(unsafe_code)]

use crate::Result;
use crate::abi::*;
use crate::domain::{Domain, Object, Region, Remote, call};
use crate::frame::Frame;
use crate::library::{Info, unnoticed};
use crate::queues::Queues;
use crate::registry::{Exposed, Registration, Registry};
use crate::wire::{FRAME_BYTES, HEAD};
use kernel_sim::Rank;
use kernel_sim::memory::{Buffer, GRAIN, Kind};
use kernel_sim::transport::Transfer;
use slab::Slab;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

/// The memory for posted receives. When they run out, the provider holds messages back.
const RECEIVE_BYTES: usize = 1 << 20;
/// The same for `shm`. The processor fills them in turn, so they must stay in its cache.
const SHM_RECEIVE_BYTES: usize = 128 << 10;
/// Frames are allocated and registered so many at a time.
const FRAMES_AT_ONCE: usize = 32;
/// The longest read: long enough to fill a link, and short enough to show progress.
const READ_BYTES: usize = 4 << 20;
/// The most completions that one poll takes.
const BATCH: usize = 16;

/// A pull by reads, one after another.
pub struct Read {
    region: Option<Registration>,
    sink: Transfer,
    pub ticket: u32,
    source: Remote,
    moved: usize,
}

impl Read {
    pub fn is_finished(&self) -> bool {
        self.moved as u64 == self.sink.len
    }

    pub fn into_sink(self) -> Transfer {
        self.sink
    }
}

pub enum Work {
    Receive(Frame),
    Send(Rank, Frame),
    /// With its key for [`Endpoint::take_read`].
    Read(Rank, usize),
}

/// What the provider knows an operation by.
#[repr(C)]
struct Context {
    /// The provider's own while the operation lasts.
    scratch: fi_context2,
    work: Option<Work>,
}

/// An operation that has failed, and why. A provider may not say which it is.
pub struct Failure(pub Option<Work>, pub String);

pub struct Endpoint {
    /// None once closed.
    queues: Option<Queues>,
    regions: Vec<Region>,
    pub registry: Registry,
    domain: Arc<Domain>,
    contexts: Vec<NonNull<Context>>,
    spare_contexts: Vec<NonNull<Context>>,
    /// Nothing else refers to these.
    spare_frames: Vec<Frame>,
    /// Those that the provider has.
    reads: Slab<Read>,
    frame_bytes: usize,
    missing_receives: usize,
    entries: [fi_cq_msg_entry; BATCH],
    /// The entries that have yet to be taken.
    untaken: std::ops::Range<usize>,
}

impl Endpoint {
    pub fn open(info: Info, peers: u32) -> Result<Self> {
        // A longer message costs `shm` a system call, and a receiver that computes holds up the rest.
        let (longest, receive_bytes) = match info.core() {
            "shm" => (info.inject_size, SHM_RECEIVE_BYTES),
            _ => (info.max_msg_size, RECEIVE_BYTES),
        };
        let frame_bytes = longest.min(FRAME_BYTES);
        let missing_receives = (receive_bytes / frame_bytes).min(info.rx_size);
        let domain = unnoticed(|| Domain::open(info))?;
        let mut endpoint = Self {
            queues: Some(unnoticed(|| Queues::open(&domain, peers))?),
            regions: Vec::new(),
            registry: Registry::default(),
            domain,
            contexts: Vec::new(),
            spare_contexts: Vec::new(),
            spare_frames: Vec::new(),
            reads: Slab::new(),
            frame_bytes,
            missing_receives,
            // SAFETY: an entry is numbers and a pointer.
            entries: unsafe { std::mem::zeroed() },
            untaken: 0..0,
        };
        endpoint.post_receives()?;
        Ok(endpoint)
    }

    pub fn info(&self) -> &Info {
        &self.domain.info
    }

    #[inline]
    pub fn queues(&self) -> Result<&Queues> {
        (self.queues.as_ref()).ok_or_else(|| "the libfabric endpoint is closed".into())
    }

    /// The most bytes in a frame's body.
    #[inline]
    pub fn body_bytes(&self) -> usize {
        self.frame_bytes - HEAD
    }

    /// A frame of `len` bytes, which `fill` writes.
    #[inline]
    pub fn frame(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Frame> {
        if self.spare_frames.is_empty() {
            self.add_frames()?;
        }
        let mut frame = self.spare_frames.pop().expect("some were added");
        fill(frame.resize(len));
        Ok(frame)
    }

    #[cold]
    fn add_frames(&mut self) -> Result<()> {
        // The odd line spreads the frames' heads over the cache.
        let (stride, region) = (self.frame_bytes + GRAIN, self.regions.len());
        // Device memory is shared, so a fork cannot take its pages from under a card.
        let all = Buffer::new(Kind::Device, stride * FRAMES_AT_ONCE);
        let mut all = all.map_err(|error| format!("cannot allocate memory: {error}"))?;
        if self.info().requires(FI_MR_LOCAL) {
            // SAFETY: only an operation that holds a frame names its bytes.
            let registered = unsafe {
                Region::new(
                    &self.domain,
                    &self.queues()?.endpoint,
                    all.source(),
                    FI_SEND | FI_RECV,
                )?
            };
            self.regions.push(registered);
        }
        let frames = (0..FRAMES_AT_ONCE).map(|_| Frame::new(all.split_to(stride), region));
        self.spare_frames.extend(frames);
        Ok(())
    }

    /// Keeps a frame for later, once both the provider and the peer are done with it.
    #[inline]
    pub fn recycle(&mut self, frame: Frame) {
        if !frame.is_shared() {
            self.spare_frames.push(frame);
        }
    }

    /// Whether a call's status says that it took the operation.
    #[inline]
    fn is_taken(&self, what: &str, status: isize) -> Result<bool> {
        match -status as c_int {
            0 => Ok(true),
            FI_EAGAIN => Ok(false),
            error => Err(self.info().library.failure(what, error)),
        }
    }

    /// Has `post` start an operation with a context. If it does, `work` is taken.
    #[inline]
    fn start(
        &mut self,
        what: &str,
        work: &mut Option<Work>,
        post: impl FnOnce(&Object, Opaque) -> isize,
    ) -> Result<bool> {
        if self.spare_contexts.is_empty() {
            let scratch = fi_context2 { internal: [0; 8] };
            let context = Box::leak(Box::new(Context {
                scratch,
                work: None,
            }))
            .into();
            self.contexts.push(context);
            self.spare_contexts.push(context);
        }
        let context = self.spare_contexts[self.spare_contexts.len() - 1].as_ptr();
        let queues = self.queues()?;
        let status = (queues.watchdog).during(|| post(&queues.endpoint, context.cast()));
        let is_taken = self.is_taken(what, status)?;
        if is_taken {
            self.spare_contexts.pop();
            // SAFETY: the context is ours, and the provider touches only its scratch.
            unsafe { (*context).work = work.take() };
        }
        Ok(is_taken)
    }

    /// Replaces the receives that have completed.
    fn post_receives(&mut self) -> Result<()> {
        while self.missing_receives > 0 {
            let (mut start, len) = (null_mut(), self.frame_bytes);
            let frame = self.frame(len, |bytes| start = bytes.as_mut_ptr())?;
            let local = Region::descriptor(self.regions.get(frame.region()));
            let mut work = Some(Work::Receive(frame));
            // SAFETY: the work keeps the bytes, and nothing else refers to them.
            self.start("post a receive", &mut work, |endpoint, context| unsafe {
                call!(
                    endpoint,
                    fid_ep.msg.recv(start, len, local, FI_ADDR_UNSPEC, context)
                )
            })?;
            if let Some(Work::Receive(refused)) = work {
                self.recycle(refused);
                break;
            }
            self.missing_receives -= 1;
        }
        Ok(())
    }

    /// Has the provider copy a few bytes, if it has room. No completion follows.
    #[inline]
    fn inject(&self, to: u64, bytes: &[u8]) -> Result<bool> {
        let (queues, start) = (self.queues()?, bytes.as_ptr());
        // SAFETY: the provider is done with the bytes when the call returns.
        let inject =
            || unsafe { call!(queues.endpoint, fid_ep.msg.inject(start, bytes.len(), to)) };
        self.is_taken("send", queues.watchdog.during(inject))
    }

    /// Sends a frame, if the provider has room.
    #[inline]
    pub fn send(&mut self, peer: Rank, to: u64, frame: &Frame) -> Result<bool> {
        let (start, len) = (frame.bytes().as_ptr(), frame.bytes().len());
        if len <= self.info().inject_size {
            return self.inject(to, frame.bytes());
        }
        let local = Region::descriptor(self.regions.get(frame.region()));
        let work = &mut Some(Work::Send(peer, frame.clone()));
        // SAFETY: the work keeps the bytes, and a shared frame cannot change.
        self.start("send", work, |endpoint, context| unsafe {
            call!(endpoint, fid_ep.msg.send(start, len, local, to, context))
        })
    }

    /// Registers a transfer's bytes, if they are memory and the provider agrees.
    ///
    /// # Safety
    /// The result is dropped before the transfer.
    unsafe fn register(
        &mut self,
        transfer: &Transfer,
        access: u64,
    ) -> Option<(Registration, Remote)> {
        let bytes = transfer.payload.source()?.part(0, transfer.len as usize);
        let endpoint = &self.queues.as_ref()?.endpoint;
        // SAFETY: promised.
        let region = unsafe { self.registry.find(&self.domain, endpoint, bytes, access)? };
        let remote = region.region().remote(bytes);
        Some((region, remote))
    }

    /// Lets a peer read `source`, if it can be registered.
    pub fn expose(&mut self, source: Transfer) -> Exposed {
        // SAFETY: the source is kept beside its region, and dropped after it.
        let region = unsafe { self.register(&source, FI_REMOTE_READ) };
        Exposed { region, source }
    }

    /// Gives `sink` back unless it is memory that the provider can write to.
    pub fn prepare_read(
        &mut self,
        sink: Transfer,
        source: Remote,
        ticket: u32,
    ) -> Result<Read, Transfer> {
        let must_register = self.info().requires(FI_MR_LOCAL);
        // SAFETY: the sink is kept beside its region, and dropped after it.
        let region = must_register.then(|| unsafe { self.register(&sink, FI_READ) });
        let region = region.flatten().map(|it| it.0);
        if sink.payload.source().is_none() || must_register && region.is_none() {
            return Err(sink);
        }
        Ok(Read {
            region,
            sink,
            ticket,
            source,
            moved: 0,
        })
    }

    /// Starts the next read of a pull, and takes the pull, if the provider has room.
    pub fn read(&mut self, peer: Rank, from: u64, next: &mut Option<Read>) -> Result<bool> {
        let Some(mut read) = next.take() else {
            return Ok(false);
        };
        let longest = READ_BYTES.min(self.info().max_msg_size);
        let (offset, Remote { address, key }) = (read.moved, read.source);
        let len = longest.min(read.sink.len as usize - offset);
        let sink = read.sink.payload.sink().expect("it was prepared");
        let (start, address) = (
            sink.part(offset, len).as_ptr(),
            address.wrapping_add(offset as u64),
        );
        let local = Region::descriptor(read.region.as_ref().map(Registration::region));
        read.moved += len;
        let mut work = Some(Work::Read(peer, self.reads.insert(read)));
        // SAFETY: the endpoint keeps the sink while the work lasts, and nothing else reaches it.
        let result = self.start("read", &mut work, |endpoint, context| unsafe {
            call!(
                endpoint,
                fid_ep
                    .rma
                    .read(start, len, local, from, address, key, context)
            )
        });
        if let Some(Work::Read(_, refused)) = work {
            next.insert(self.take_read(refused)).moved = offset;
        }
        result
    }

    /// Gives back the pull of a [`Work::Read`] that has ended.
    pub fn take_read(&mut self, key: usize) -> Read {
        self.reads.remove(key)
    }

    /// Whether completions are waiting to be taken.
    #[inline]
    pub fn has_untaken(&self) -> bool {
        !self.untaken.is_empty()
    }

    /// Lets the provider work, unless completions are still waiting to be taken.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Failure>> {
        if self.has_untaken() {
            return Ok(None);
        }
        // Receives are replaced now, and not on the way from a message to its reply.
        if self.missing_receives > 0 {
            self.post_receives()?;
        }
        let (entries, queues) = (self.entries.as_mut_ptr(), self.queues()?);
        // SAFETY: the queue has this format, and the array this length.
        let read = || unsafe { call!(queues.completions, fid_cq.ops.read(entries, BATCH)) };
        match queues.watchdog.during(read) {
            count @ 0.. => self.untaken = 0..count as usize,
            status if status == -FI_EAVAIL as isize => return self.take_failure(),
            status => _ = self.is_taken("read its completions", status)?,
        }
        Ok(None)
    }

    /// The work of the next completion that the last poll found, if it names any.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Work> {
        let entry = &self.entries[self.untaken.next()?];
        self.finish(entry.op_context, entry.len)
    }

    #[cold]
    fn take_failure(&mut self) -> Result<Option<Failure>> {
        let queue = &self.queues()?.completions;
        // SAFETY: an entry is numbers and pointers, and zeros ask for no details.
        let (status, entry) = unsafe {
            let mut entry: fi_cq_err_entry = std::mem::zeroed();
            (call!(queue, fid_cq.ops.readerr(&mut entry, 0)), entry)
        };
        if status <= 0 {
            return self.is_taken("read its completions", status).map(|_| None);
        }
        // A failed injection has no context of ours, but may have one of the provider's.
        let is_ours = (self.contexts.iter()).any(|it| it.as_ptr().cast() == entry.op_context);
        let work = is_ours.then(|| self.finish(entry.op_context, 0)).flatten();
        let what = match work {
            Some(Work::Send(..)) => "send",
            Some(Work::Receive(_)) => "receive",
            _ => "read",
        };
        let why = self.info().library.failure(what, entry.err.abs());
        Ok(Some(Failure(work, why)))
    }

    /// Takes the work of the operation whose `context` a completion names.
    #[inline(always)]
    fn finish(&mut self, context: Opaque, len: usize) -> Option<Work> {
        let context = NonNull::new(context.cast::<Context>())?;
        // SAFETY: a completion names a context of ours, or none.
        let mut work = unsafe { (*context.as_ptr()).work.take()? };
        self.spare_contexts.push(context);
        if let Work::Receive(frame) = &mut work {
            frame.resize(len.min(self.frame_bytes));
            self.missing_receives += 1;
        }
        Some(work)
    }

    /// Whether a read from a peer that has ended will write no more, even if it has no completion.
    ///
    /// `shm` does not report them all, but it reads within the call, or else as the peer sends.
    pub fn can_abandon_reads(&self) -> bool {
        self.queues.is_none() || self.info().core() == "shm"
    }

    /// Takes back the sinks of the reads from `peer`, if they can be abandoned.
    pub fn abandon_reads(&mut self, peer: Rank) -> Vec<Transfer> {
        let are_over = self.can_abandon_reads();
        let is_ours =
            |work: &mut Work| are_over && matches!(work, Work::Read(it, _) if *it == peer);
        let taken = self.contexts.iter().filter_map(|context| {
            // SAFETY: the context is ours, and the provider touches only its scratch.
            match unsafe { (*context.as_ptr()).work.take_if(is_ours)? } {
                Work::Read(_, key) => Some(self.reads.remove(key).into_sink()),
                _ => None,
            }
        });
        taken.collect()
    }

    /// Ends every operation, with no completion. Nothing may be exposed.
    pub fn close(&mut self) {
        // fi_mr(3): a region that is bound to the endpoint is closed before it, and any other after.
        if self.info().requires(FI_MR_ENDPOINT) {
            (self.regions, self.registry) = Default::default();
            (self.reads.iter_mut()).for_each(|(_, read)| read.region = None);
        }
        if let Some(queues) = self.queues.take() {
            queues.close();
        }
        (self.regions, self.registry) = Default::default();
        (self.missing_receives, self.untaken) = (0, 0..0);
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
        for context in self.contexts.drain(..) {
            // SAFETY: `start` leaked it, and the provider has let go.
            drop(unsafe { Box::from_raw(context.as_ptr()) });
        }
    }
}
