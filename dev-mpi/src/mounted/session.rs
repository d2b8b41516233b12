//! One open of `mpi`, from open to close, on a thread of its own.

use super::Server;
use super::quota::{self, Use};
use super::slots::ClientSlots;
use crate::files::Inspect;
use crate::{Command, Device, MAX_SLOTS, Slot};
use kernel_sim::host::{AddressSpace, Commands, NotOpener, Opening, User, Write};
use kernel_sim::wait::{Idle, Wake};
use nix::errno::Errno;
use std::sync::Arc;
use std::time::Duration;

/// Busy steps in one poll. Then the caller gets its answer, and asks again if it still waits.
const STEPS_PER_POLL: usize = 64;

struct Session<'a> {
    server: &'a Server,
    user: User,
    device: Device<ClientSlots<'a>>,
    /// The wait that the last poll began.
    idle: Idle,
    longest_sleep: Option<Duration>,
}

pub fn run(server: &Server, mut opening: Opening) {
    let user = opening.user();
    let client = match opening.client() {
        Ok(client) => client,
        Err(why) => return opening.refuse(server.fail(user, Errno::EPERM, format!("open: {why}"))),
    };
    let settings = server.account(user, |account| account.settings);
    let mut share = server.quota.share(user);
    if let Err(why) = share.reserve(Use::Open, quota::open_bytes(&settings.feed)) {
        return opening.refuse(server.fail(user, Errno::ENOMEM, format!("open: {why}")));
    }
    let (mut endpoint, lease) = match server.peers.lend(settings.feed) {
        Ok(lent) => lent,
        Err(why) => return opening.refuse(server.fail(user, Errno::EIO, format!("open: {why}"))),
    };
    // Without a window `mmap` fails, and ordinary buffers still work.
    let room = share.reserve(Use::Window, settings.window as u64);
    let window = room
        .is_ok()
        .then(|| opening.window(settings.window).ok())
        .flatten();
    if window.is_none() {
        share.release(Use::Window);
    }
    server.account(user, |account| {
        if let Err(why) = room {
            account.last_error = Some(format!("the open has no window: {why}"));
        }
        account.opens += 1;
    });
    let window_bytes = window.as_ref().map_or(0, |_| settings.window);
    server.note_open(user, window_bytes, &mut endpoint);

    let space = Arc::new(AddressSpace::new(lease.spare.clone()));
    let slots = ClientSlots::new(&client, space.clone(), window, share);
    let mut session = Session {
        server,
        user,
        device: Device::new(endpoint, slots),
        idle: Idle::sleepy(),
        longest_sleep: None,
    };
    opening.serve(&client, &space, &mut session);

    let in_flight = session.device.in_flight();
    server.note_close(user, in_flight);
    if in_flight == 0 {
        lease.give_back(session.device.into_endpoint());
    } else {
        server.peers.close(lease, session);
    }
}

impl Commands for Session<'_> {
    fn write(&mut self, write: Result<Write, NotOpener>) -> Result<(), Errno> {
        self.obey(&write.map_err(|why| self.server.fail(self.user, Errno::EPERM, why))?)
    }

    fn is_readable(&mut self) -> bool {
        if self.device.in_flight() == 0 {
            return false;
        }
        for _ in 0..STEPS_PER_POLL {
            if !self.device.endpoint().progress() || self.device.has_ended_slot() {
                break;
            }
        }
        if self.device.has_ended_slot() {
            return true;
        }
        // Only a poll may reach the client's memory, so the last look before a sleep is made here.
        self.idle = Idle::sleepy();
        let endpoint = self.device.endpoint();
        self.idle.pause(endpoint.port(), Wake::default());
        self.longest_sleep = endpoint.keep_waiting();
        if endpoint.progress() | endpoint.take_must_not_sleep() {
            self.longest_sleep = Some(Duration::ZERO);
        }
        self.device.has_ended_slot()
    }

    fn sleep(&mut self, wake: Wake) -> bool {
        let may_end = self.device.in_flight() > 0;
        if may_end {
            let after = self.longest_sleep;
            (self.idle).pause(self.device.endpoint().port(), Wake { after, ..wake });
        }
        may_end
    }
}

impl Session<'_> {
    fn obey(&mut self, write: &Write) -> Result<(), Errno> {
        let command = Command::parse(write.bytes);
        if let Ok(Command::Register { count, .. }) = command
            && count <= MAX_SLOTS as u64
        {
            let share = &mut self.device.memory().share;
            let room = share.reserve(Use::Ring, quota::request_bytes(count));
            let refuse = |why| format!("a ring of {count} slots: {why}");
            room.map_err(|why| self.server.fail(self.user, Errno::ENOMEM, refuse(why)))?;
        }
        let result = command.and_then(|command| {
            self.device
                .run(command, write.wake(), || write.is_interrupted())
        });
        let result = self.device.memory().amend(result);
        let traffic = std::mem::take(&mut self.device.memory().traffic);
        let endpoint = self.device.endpoint();
        (self.server).account(self.user, |account| account.count(1, traffic, endpoint));
        let (user, device) = (self.user, &mut self.device);
        result.map_err(|error| self.server.fail_command(user, device, write.bytes, error))
    }
}

impl Inspect for ClientSlots<'_> {
    fn is_wide(&self) -> bool {
        self.client.is_wide()
    }

    fn ring_address(&self) -> u64 {
        self.address
    }

    fn describe(&self, index: usize) -> (Slot, u64) {
        self.request(index)
    }

    fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }
}
