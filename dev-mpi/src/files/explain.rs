//! A failed command in words, with what a program's author needs in order to find the fault.

use super::Files;
use crate::{ANY, Command, CommandError, Device, Slot, Slots, Status};
use kernel_sim::host::User;
use nix::errno::Errno;

/// A program's ring, as an error describes it.
pub trait Inspect: Slots {
    /// Whether the program has 64-bit pointers.
    fn is_wide(&self) -> bool;

    /// Where the ring is.
    fn ring_address(&self) -> u64;

    /// A slot's request, and its buffer's address.
    fn describe(&self, index: usize) -> (Slot, u64);

    /// Why a send to oneself was not kept, if the host refused one.
    fn take_refusal(&mut self) -> Option<String> {
        None
    }
}

impl Files {
    /// Keeps the words for the `error` of the command in `bytes`, and gives what the write returns.
    pub(crate) fn fail_command(
        &self,
        user: User,
        device: &mut Device<impl Inspect>,
        bytes: &[u8],
        error: CommandError,
    ) -> Errno {
        match error {
            CommandError::Interrupted => error.errno(),
            _ => self.fail(user, error.errno(), explain(device, bytes, error)),
        }
    }
}

fn explain(device: &mut Device<impl Inspect>, bytes: &[u8], error: CommandError) -> String {
    match (error, Command::parse(bytes)) {
        (CommandError::Fault, Ok(Command::Register { address, .. })) => {
            let cause = match device.memory().is_wide() && bytes.len() == size_of::<[u32; 3]>() {
                true => "a 64-bit program wrote 32-bit words, which truncates its pointer",
                false => "it is null, unmapped or read-only",
            };
            format!("{error} {address:#x}: {cause}")
        }
        (CommandError::Fault, _) => {
            let address = device.memory().ring_address();
            format!("{error} {address:#x}: it has been unmapped or made read-only")
        }
        (CommandError::Slot { index, status }, _) => {
            let (slot, address) = device.memory().describe(index);
            let (count, datatype) = (slot.count, slot.datatype);
            let [peer, tag] = [slot.source, slot.itag].map(|value| match value {
                ANY => "any".into(),
                _ => value.to_string(),
            });
            let verb = match slot.xmit {
                0 => "receive from",
                _ => "send to",
            };
            let refusal = device.memory().take_refusal();
            let cause = match status {
                Status::PeerLost => device.endpoint().why_lost(slot.source),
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
