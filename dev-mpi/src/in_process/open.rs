//! One open of `mpi`, from its first command to the delivery of its last sends.

use super::USER;
use super::readiness::Readiness;
use super::slots::{CallerSlots, FindWindow};
use crate::files::Files;
use crate::{Command, CommandError, Device};
use kernel_sim::memory::SharedBytes;
use kernel_sim::wait::{self, Sleeper, Wake};
use nix::errno::Errno;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

/// A signal ends a sleep at once. This bounds the wait for one that came just before the sleep, and
/// for another thread that wants the open.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// How long a wait for a slow reader lasts before a line on standard error explains it.
const SILENT_WAIT: Duration = Duration::from_secs(10);
const WAKE: Wake = Wake {
    on: None,
    after: Some(LONGEST_SLEEP),
};
/// The longest command.
const MAX_COMMAND_BYTES: usize = size_of::<[u64; 3]>();

/// One open of `mpi`. Dropping it closes it. A forked child must forget its copy instead.
pub struct Open {
    /// Only the drop takes it.
    device: Option<Device<CallerSlots>>,
    files: Arc<Files>,
    window_bytes: usize,
    window: Option<SharedBytes>,
    /// There is none until the program asks for it, since keeping it true takes system calls.
    readiness: Option<Readiness>,
}

impl Open {
    /// Opens `mpi` with the settings that `ctl` has now.
    pub fn new(files: Arc<Files>) -> Result<Self, Errno> {
        // Counted first, so that two threads cannot both be the only opener.
        let (others, settings) = files.account(USER, |account| {
            account.opens += 1;
            (account.opens - 1, account.settings)
        });
        let lent = files.admit(USER, others, others).and_then(|()| {
            let lent = files
                .peers
                .lend(settings.feed)
                .map(|(endpoint, _)| endpoint);
            lent.map_err(|why| files.fail(USER, Errno::EIO, format!("open: {why}")))
        });
        let mut endpoint = lent.inspect_err(|_| files.note_close(USER, 0))?;
        files.note_open(USER, 0, &mut endpoint);
        Ok(Self {
            device: Some(Device::new(endpoint, CallerSlots::new(files.clone()))),
            files,
            window_bytes: settings.window,
            window: None,
            readiness: None,
        })
    }

    /// The window, which is made on first use. It is as long as `ctl` said at the open.
    pub fn window(&mut self) -> nix::Result<SharedBytes> {
        if self.window.is_none() {
            self.window = SharedBytes::new(self.window_bytes).ok();
        }
        self.window.clone().ok_or(Errno::ENOMEM)
    }

    /// Says that the open has a window, and how to `find` a long buffer in it.
    pub fn set_window(&mut self, find: FindWindow) {
        self.device().memory().window = Some(find);
        (self.files).account(USER, |account| account.window = self.window_bytes);
    }

    /// Runs the command in the `len` bytes at `words`, as [`Device::run`] does.
    ///
    /// # Safety
    /// Every address is checked when it is first seen: `words`, a ring and each buffer. Those that
    /// were good then must still be. The program leaves a buffer alone while its slot is in flight.
    pub unsafe fn write(
        &mut self,
        words: *const u8,
        len: usize,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(), Errno> {
        let device = self.device.as_mut().expect("it is open");
        // As for any file, an empty write never reaches the driver.
        if len == 0 {
            return Ok(());
        }
        device.memory().commands += 1;
        if len > MAX_COMMAND_BYTES {
            return Err(self.fail(&[], CommandError::Length(len)));
        }
        if device.memory().addresses.usable(words.addr(), len, false) < len {
            return Err(Errno::EFAULT);
        }
        // SAFETY: they were readable when they were first seen, and the caller vouches for the rest.
        let bytes = unsafe { std::slice::from_raw_parts(words, len) };
        // The usual command gets a copy of the device's code with nothing else in it.
        if bytes == usize::from(b'g').to_ne_bytes() && self.readiness.is_none() {
            let result = device.run(Command::Go, WAKE, is_interrupted);
            return result.map_err(|error| self.fail(bytes, error));
        }
        self.run(bytes, is_interrupted)
    }

    #[inline(never)]
    fn run(&mut self, bytes: &[u8], is_interrupted: &mut dyn FnMut() -> bool) -> nix::Result<()> {
        let device = self.device.as_mut().expect("it is open");
        if self.readiness.is_some() {
            Readiness::before_command(device);
        }
        let result = Command::parse(bytes).and_then(|it| device.run(it, WAKE, is_interrupted));
        let updated = (self.readiness.as_mut()).map_or(Ok(()), |it| it.update(device));
        result.map_err(|error| self.fail(bytes, error)).and(updated)
    }

    #[cold]
    fn fail(&mut self, bytes: &[u8], error: CommandError) -> Errno {
        self.report();
        let device = self.device.as_mut().expect("it is open");
        self.files.fail_command(USER, device, bytes, error)
    }

    /// Brings `status` up to date. A command does so only if it fails or waits long.
    pub fn report(&mut self) {
        let (slots, endpoint) = self.device().parts();
        slots.report(endpoint);
    }

    /// In a job, waits until the finished sends would outlive this process. Slots in flight may
    /// progress meanwhile.
    ///
    /// There is no deadline: a dead peer is lost, and a live one must get what was reported as sent.
    pub fn deliver(&mut self) {
        if !self.files.peers.is_exclusive() {
            return;
        }
        let endpoint = self.device().endpoint();
        let rank = endpoint.rank();
        let mut attempt = || {
            endpoint.flush();
            if !endpoint.port().has_undelivered() {
                return Some(());
            }
            endpoint.port().tend_soon();
            endpoint.progress();
            None
        };
        if wait::retry(SILENT_WAIT, &mut attempt).is_none() {
            let line = format!(
                "devmpi: rank {rank} waits for a peer to take its last messages: that rank \
                 computes or is stopped\n"
            );
            _ = io::stderr().write_all(line.as_bytes());
            wait::retry(Duration::MAX, attempt);
        }
    }

    /// Ends the open of a program that has failed. Its finished sends are delivered to peers that
    /// take them within the peer timeout. It does not leave the job, so that its peers see a crash.
    pub fn abandon(mut self) {
        self.report();
        let is_in_job = self.files.peers.is_exclusive();
        let port = self.device().endpoint().port();
        port.flush();
        // Unlike progress, an abort fills no buffer of a slot in flight, which may be gone by now.
        if is_in_job && port.has_undelivered() {
            port.abort();
        }
        std::mem::forget(self);
    }

    /// A descriptor that is readable when `'p'` has work to do for the slots in flight, and never
    /// while there are none.
    pub fn descriptor(&mut self) -> nix::Result<BorrowedFd<'_>> {
        if self.readiness.is_none() {
            let mut readiness = Readiness::new()?;
            readiness.update(self.device())?;
            self.readiness = Some(readiness);
        }
        Ok(self.readiness.as_ref().expect("just made").as_fd())
    }

    /// Makes progress, and returns whether `'w'` would return at once with a slot that has ended.
    /// If not, the [descriptor](Self::descriptor) says when to ask again.
    pub fn is_readable(&mut self) -> nix::Result<bool> {
        self.descriptor()?;
        let device = self.device.as_mut().expect("it is open");
        self.readiness.as_mut().expect("just made").poll(device)
    }

    fn device(&mut self) -> &mut Device<CallerSlots> {
        self.device.as_mut().expect("it is open")
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // The endpoint is kept for the next open, and nothing drives it until then.
        if self.device().in_flight() == 0 {
            self.deliver();
        }
        self.report();
        let device = self.device.take().expect("it was open");
        let in_flight = device.in_flight();
        match in_flight {
            0 => self.files.peers.put_back(device.into_endpoint()),
            _ => drop(device),
        }
        self.files.note_close(USER, in_flight);
    }
}
