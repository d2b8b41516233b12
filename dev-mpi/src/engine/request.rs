//! A request, and how it ended.

use kernel_sim::Rank;
use kernel_sim::memory::Payload;
use std::mem::ManuallyDrop;

/// On a receive, any peer or any tag.
pub const ANY: u32 = u32::MAX;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Envelope {
    /// The destination of a send; the source of a receive, or [`ANY`].
    pub peer: Rank,
    /// The tag, or on a receive [`ANY`].
    pub tag: u32,
    /// The communicator. It has no wildcard.
    pub comm: u32,
}

impl Envelope {
    /// An envelope on communicator 0.
    #[inline]
    pub fn new(peer: Rank, tag: u32) -> Self {
        Self { peer, tag, comm: 0 }
    }

    /// Whether a receive with this envelope takes a message with that one.
    #[inline]
    pub fn accepts(self, message: Self) -> bool {
        self.comm == message.comm
            && (self.peer == message.peer || self.peer == ANY)
            && (self.tag == message.tag || self.tag == ANY)
    }
}

/// How a request ended. The numbers are those of a slot's `status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[repr(u32)]
pub enum Status {
    /// All the bytes were moved.
    #[default]
    #[error("ok")]
    Ok = 0,
    /// The message was longer than the buffer, which is full.
    #[error("message truncated")]
    Truncated = 1,
    /// The buffer, or the sender's, is shorter than the length or cannot be reached.
    #[error("bad address")]
    BadAddress = 2,
    /// The job has no such rank.
    #[error("bad rank")]
    BadRank = 3,
    /// The peer is gone. [`Endpoint::why_lost`](super::Endpoint::why_lost) has the cause.
    #[error("peer lost")]
    PeerLost = 4,
    /// It was cancelled before a message matched it.
    #[error("cancelled")]
    Cancelled = 5,
    /// A send with a wildcard tag, or a wait for something that could never happen.
    #[error("nothing could ever match it")]
    Invalid = 6,
}

/// What happened to a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// The matched message's envelope, or else the request's own.
    pub envelope: Envelope,
    /// Bytes moved. A send that was truncated at the receiver counts whole.
    pub bytes: u64,
}

/// A finished request.
#[derive(Debug)]
pub struct Completion {
    /// What happened.
    pub outcome: Outcome,
    /// What the request was given.
    pub payload: Payload,
}

/// A send or receive in flight. It is good only at the endpoint that made it.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a request holds its payload until it is finished"]
pub struct Request(pub(super) u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    /// A receive that no message has matched.
    Posted,
    /// A send that waits for room in the queue pair.
    Queued,
    /// As `Queued`, and it may not end before it is matched.
    QueuedSynchronous,
    /// A send to this rank that no receive has matched.
    Held,
    /// A send whose payload the transport has.
    Offered,
    /// As `Offered`, and its peer is asked to give it back.
    Recalling,
    /// A matched receive whose payload the transport has, or will have.
    Pulling,
    #[default]
    Done,
}

/// How far the search for a deadlock has come with a request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Suspicion {
    #[default]
    None,
    Probed,
    Deadlocked,
}

/// A request has no watcher.
pub(super) const UNWATCHED: u32 = u32::MAX;
/// A request is nobody's, and is forgotten when it ends.
pub(super) const ORPHAN: u32 = u32::MAX - 1;

#[derive(Default)]
pub(super) struct Entry {
    pub payload: Payload,
    /// Until the request is matched, its own envelope and length.
    pub outcome: Outcome,
    pub state: State,
    pub suspicion: Suspicion,
    /// Put on the list of finished requests when this one is done. A free entry has the next here.
    pub watcher: u32,
}

/// Every unfinished request. Entries are reused in place: moving one costs more than matching it.
#[derive(Default)]
pub(super) struct Requests {
    entries: Vec<Entry>,
    /// The first free entry. The last leads past the end.
    free: u32,
    /// The watchers of the requests that have ended.
    pub finished: Vec<u32>,
}

impl Requests {
    #[inline(always)]
    pub fn add(
        &mut self,
        envelope: Envelope,
        payload: Payload,
        len: u64,
        state: State,
        watcher: u32,
    ) -> u32 {
        // With no drop to run on a panic, the payload can stay in registers.
        let (payload, id) = (ManuallyDrop::new(payload), self.free);
        let entry = match self.entries.get_mut(id as usize) {
            Some(entry) => entry,
            None => Self::grow(&mut self.entries),
        };
        self.free = entry.watcher;
        let filled = Entry {
            payload: ManuallyDrop::into_inner(payload),
            outcome: Outcome {
                status: Status::Ok,
                envelope,
                bytes: len,
            },
            state,
            suspicion: Suspicion::None,
            watcher,
        };
        // What it replaces holds nothing, and dropping that would cost a call.
        std::mem::forget(std::mem::replace(entry, filled));
        id
    }

    #[cold]
    fn grow(entries: &mut Vec<Entry>) -> &mut Entry {
        assert!(entries.len() < 1 << 31, "a number's top bit is a flag");
        let watcher = entries.len() as u32 + 1;
        entries.push_mut(Entry {
            watcher,
            ..Entry::default()
        })
    }

    /// The send numbered `id`, if it is being taken back from `peer`.
    pub fn recalling(&mut self, id: u32, peer: Rank) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(id as usize);
        entry.filter(|it| it.state == State::Recalling && it.outcome.envelope.peer == peer)
    }

    #[inline(always)]
    pub fn end(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.state = State::Done;
        match entry.watcher {
            UNWATCHED => {}
            ORPHAN => self.forget(id),
            watcher => self.finished.push(watcher),
        }
    }

    #[cold]
    fn forget(&mut self, id: u32) {
        self.remove(id);
    }

    #[cold]
    pub fn fail(&mut self, id: u32, status: Status) {
        let entry = &mut self[id];
        entry.outcome.bytes = 0;
        entry.outcome.status = match (status, entry.suspicion) {
            (Status::Cancelled, Suspicion::Deadlocked) => Status::Invalid,
            _ => status,
        };
        self.end(id);
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> Completion {
        let entry = &mut self.entries[id as usize];
        entry.watcher = std::mem::replace(&mut self.free, id);
        Completion {
            outcome: entry.outcome,
            payload: std::mem::take(&mut entry.payload),
        }
    }
}

impl std::ops::Index<u32> for Requests {
    type Output = Entry;

    #[inline]
    fn index(&self, id: u32) -> &Entry {
        &self.entries[id as usize]
    }
}

impl std::ops::IndexMut<u32> for Requests {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Entry {
        &mut self.entries[id as usize]
    }
}
