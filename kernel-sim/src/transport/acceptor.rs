//! Accepting connections that must first show a key, despite floods, silent callers and a shortage
//! of descriptors.

use crate::clock;
use crate::descriptor::Private;
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// Unfinished handshakes that are kept, besides two for each rank. One more evicts the oldest.
const EXTRA_HANDSHAKES: usize = 64;
/// Enough to empty a listener's queue, yet a flood cannot keep us here.
const ACCEPTS_PER_CALL: usize = 8192;
/// When descriptors are short, a caller that has been silent for this long gives up its own.
const SHORT_SILENCE: Duration = Duration::from_secs(1);
/// How soon we come back for callers that could not be accepted.
const RETRY: Duration = Duration::from_millis(10);

/// A descriptor to give up when there is no other, so that a caller can still be refused.
pub struct Reserve(Option<Private<OwnedFd>>);

impl Reserve {
    fn descriptor() -> nix::Result<Private<OwnedFd>> {
        Private::new(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map(OwnedFd::from))
    }

    /// Takes the descriptor back if it was given up. Returns whether it is held.
    pub fn refill(&mut self) -> bool {
        self.0 = self.0.take().or_else(|| Self::descriptor().ok());
        self.0.is_some()
    }
}

/// A transport's unfinished handshakes, each an `H`.
pub struct Acceptor<H> {
    /// Oldest first, with the time of each one's arrival.
    handshakes: VecDeque<(H, u64)>,
    max_handshakes: usize,
    timeout: Duration,
    reserve: Reserve,
    /// Whether callers may be left in a listener's queue.
    is_behind: bool,
}

impl<H> Acceptor<H> {
    /// For a job of `size` ranks. A caller that is silent for `timeout` is dropped.
    pub fn new(size: u32, timeout: Duration) -> io::Result<Self> {
        Ok(Self {
            handshakes: VecDeque::new(),
            max_handshakes: (size as usize)
                .saturating_mul(2)
                .saturating_add(EXTRA_HANDSHAKES),
            timeout,
            reserve: Reserve(Some(Reserve::descriptor()?)),
            is_behind: false,
        })
    }

    /// Accepts from each of `listeners`, and has `advance` go on with every handshake. It gives back
    /// one that must wait. Returns `false` if a caller was left waiting for resources that no
    /// handshake could free.
    pub fn admit<L>(
        &mut self,
        listeners: &[L],
        accept: impl Fn(&L) -> io::Result<H>,
        mut advance: impl FnMut(H, &mut Reserve) -> Option<H>,
    ) -> bool {
        for (handshake, arrived) in std::mem::take(&mut self.handshakes) {
            let waiting = advance(handshake, &mut self.reserve);
            let waiting = waiting.filter(|_| clock::since(arrived) < self.timeout);
            self.handshakes.extend(waiting.map(|it| (it, arrived)));
        }
        let (mut emptied, mut is_short) = (0, false);
        for listener in listeners {
            for _ in 0..ACCEPTS_PER_CALL {
                match accept(listener).map_err(|error| error.raw_os_error()) {
                    Ok(handshake) => {
                        let waiting = advance(handshake, &mut self.reserve);
                        self.handshakes.extend(waiting.map(|it| (it, clock::now())));
                        if self.handshakes.len() > self.max_handshakes {
                            self.handshakes.pop_front();
                        }
                    }
                    Err(Some(libc::EAGAIN)) => {
                        emptied += 1;
                        break;
                    }
                    Err(Some(libc::EMFILE | libc::ENFILE)) if self.free_descriptor() => {}
                    Err(Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM)) => {
                        is_short = true;
                        break;
                    }
                    // The rest are one connection's errors. See accept(2).
                    Err(_) => {}
                }
            }
        }
        self.is_behind = emptied < listeners.len();
        self.reserve.refill();
        !(is_short && self.handshakes.is_empty())
    }

    fn free_descriptor(&mut self) -> bool {
        let is_silent = |it: &mut (H, u64)| clock::since(it.1) > SHORT_SILENCE;
        self.handshakes.pop_front_if(is_silent).is_some()
            || self.handshakes.is_empty() && self.reserve.0.take().is_some()
    }

    /// Whether [`admit`](Self::admit) has work that no new connection announces.
    pub fn is_due(&self) -> bool {
        self.is_behind || self.longest_sleep() == Some(Duration::ZERO)
    }

    /// The longest sleep before that is so.
    pub fn longest_sleep(&self) -> Option<Duration> {
        let until_timeout = |it: &(H, u64)| self.timeout.saturating_sub(clock::since(it.1));
        (self.is_behind.then_some(RETRY)).or(self.handshakes.front().map(until_timeout))
    }
}
