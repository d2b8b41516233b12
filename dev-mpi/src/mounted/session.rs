//! One open of `mpi`, from open to close, on a thread of its own.

use super::Server;
use super::quota::{self, Use};
use super::slots::ClientSlots;
use crate::{Command, CommandError, Device, MAX_SLOTS, Status};
use kernel_sim::host::{AddressSpace, Opening, User, Write};
use nix::errno::Errno;
use std::sync::Arc;

struct Session<'a> {
    server: &'a Server,
    user: User,
    device: Device<ClientSlots<'a>>,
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
        account.window = window.as_ref().map_or(0, |_| settings.window);
        if let Some(feed) = server.peers.feed() {
            account.note_transport(endpoint.port(), feed);
        }
    });

    let space = Arc::new(AddressSpace::new(lease.spare.clone()));
    let slots = ClientSlots::new(&client, space.clone(), window, share);
    let mut session = Session {
        server,
        user,
        device: Device::new(endpoint, slots),
    };
    opening.serve(&client, &space, |write| match write {
        Ok(write) => session.obey(&write),
        Err(why) => Err(server.fail(user, Errno::EPERM, why)),
    });

    let in_flight = session.device.in_flight();
    server.account(user, |account| {
        account.opens -= 1;
        if in_flight > 0 {
            let why = format!("the device was closed with slots in flight: {in_flight} abandoned");
            account.last_error = Some(why);
        }
    });
    if in_flight == 0 {
        lease.give_back(session.device.into_endpoint());
    } else {
        server.peers.close(lease, session);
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
        let traffic = std::mem::take(&mut self.device.memory().traffic);
        let endpoint = self.device.endpoint();
        (self.server).account(self.user, |account| {
            account.count_command(traffic, endpoint)
        });
        result.map_err(|error| match error {
            CommandError::Interrupted => error.errno(),
            _ => {
                let why = self.explain(error, command.ok(), write.bytes.len());
                self.server.fail(self.user, error.errno(), why)
            }
        })
    }

    /// Adds what a program's author needs in order to find the fault.
    fn explain(&mut self, error: CommandError, command: Option<Command>, len: usize) -> String {
        match (error, command) {
            (CommandError::Fault, Some(Command::Register { address, .. })) => {
                let cause =
                    match self.device.memory().client.is_wide() && len == size_of::<[u32; 3]>() {
                        true => "a 64-bit program wrote 32-bit words, which truncates its pointer",
                        false => "it is null, unmapped or read-only",
                    };
                format!("{error} {address:#x}: {cause}")
            }
            (CommandError::Fault, _) => {
                let address = self.device.memory().address;
                format!("{error} {address:#x}: it has been unmapped or made read-only")
            }
            (CommandError::Slot { index, status }, _) => {
                let (slot, address) = self.device.memory().request(index);
                let (count, datatype) = (slot.count, slot.datatype);
                let [peer, tag] = [slot.source, slot.itag].map(|value| match value {
                    crate::ANY => "any".into(),
                    _ => value.to_string(),
                });
                let verb = if slot.xmit == 0 {
                    "receive from"
                } else {
                    "send to"
                };
                let refusal = self.device.memory().refusal.take();
                let cause = match status {
                    Status::PeerLost => self.device.endpoint().why_lost(slot.source),
                    Status::Invalid if slot.xmit != 0 => refusal.as_deref(),
                    _ => None,
                };
                let cause = cause.map(|why| format!(": {why}")).unwrap_or_default();
                format!(
                    "{error}{cause} ({verb} rank {peer}, tag {tag}, {count} x {datatype} bytes at {address:#x})"
                )
            }
            _ => error.to_string(),
        }
    }
}
