//! A descriptor for event loops. It lets the program do the sleep that a waiting command would.

use crate::{Device, Slots};
use kernel_sim::descriptor::{self, EpollSet, Private};
use kernel_sim::wait::Sleeper;
use nix::sys::epoll::{EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::time::Duration;

/// A timer that is set to zero is off.
const AT_ONCE: Duration = Duration::from_nanos(1);
/// A busy peer must not keep a poll from its other descriptors.
const STEPS_PER_POLL: usize = 64;

pub struct Readiness {
    /// Holds the timer, and the port's descriptors while slots are in flight.
    set: Private<EpollSet>,
    timer: Private<Timer>,
    is_watching: bool,
}

/// Lets a timer be [`Private`].
struct Timer(TimerFd);

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Timer {
    fn from(descriptor: OwnedFd) -> Self {
        // SAFETY: the descriptor's owner hands it over.
        Self(unsafe { TimerFd::from_raw_fd(descriptor.into_raw_fd()) })
    }
}

fn readable() -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, 0)
}

impl Readiness {
    pub fn new() -> nix::Result<Self> {
        let set = descriptor::epoll()?;
        let timer = Private::new(|| {
            TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC).map(Timer)
        })?;
        set.add(&timer, readable())?;
        Ok(Self {
            set,
            timer,
            is_watching: false,
        })
    }

    /// Makes the command take in whatever has woken the program.
    pub fn before_command(device: &mut Device<impl Slots>) {
        device.endpoint().port().tend_soon();
    }

    /// Makes progress, and returns whether a slot in flight has ended. It sets no `done`.
    pub fn poll(&mut self, device: &mut Device<impl Slots>) -> nix::Result<bool> {
        if device.in_flight() == 0 {
            return Ok(false);
        }
        if !device.has_ended_slot() {
            Self::before_command(device);
            for _ in 0..STEPS_PER_POLL {
                if !device.endpoint().progress() || device.has_ended_slot() {
                    break;
                }
            }
        }
        self.update(device)?;
        Ok(device.has_ended_slot())
    }

    /// Makes the descriptor true until the next command.
    #[inline(never)]
    pub fn update(&mut self, device: &mut Device<impl Slots>) -> nix::Result<()> {
        let is_waiting = device.in_flight() > 0;
        if !is_waiting && !self.is_watching {
            return Ok(());
        }
        let has_ended_slot = device.has_ended_slot();
        let endpoint = device.endpoint();
        if std::mem::replace(&mut self.is_watching, is_waiting) != is_waiting {
            for descriptor in endpoint.port().descriptors() {
                match is_waiting {
                    true => self.set.add(descriptor, readable())?,
                    false => self.set.delete(descriptor)?,
                }
            }
        }
        let limit = || match has_ended_slot {
            true => Some(AT_ONCE),
            false => endpoint.prepare_to_sleep(),
        };
        match is_waiting.then(limit).flatten() {
            Some(limit) => {
                let expiration = Expiration::OneShot(limit.max(AT_ONCE).into());
                (*self.timer).0.set(expiration, TimerSetTimeFlags::empty())
            }
            None => (*self.timer).0.unset(),
        }
    }
}

impl AsFd for Readiness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}
