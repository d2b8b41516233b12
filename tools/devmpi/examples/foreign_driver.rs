//! Another driver's `/dev/mpi`, as small as can be: `'r'` and `'g'` for 64-bit programs, and no
//! `status` or `ctl`. `'g'` fills every armed slot's buffer with zeros.
//!
//! It shows how a device is mounted, and the system tests run `testring` on it.
//!
//!     foreign_driver DIR

use dev_mpi::{Command, Fault, Slot};
use kernel_sim::host::{
    Access, AddressSpace, Behaviour, Commands, Driver, File, Mount, NotOpener, Opening, User, Write,
};
use nix::errno::Errno;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

struct Zeros;

impl Driver for Zeros {
    const FILES: &[File<Self>] = &[File {
        name: "mpi",
        behaviour: Behaviour::Commands(serve),
    }];

    fn admit(&self, _: User, _: usize, _: usize) -> Result<(), Errno> {
        Ok(())
    }
}

fn serve(_: &Zeros, opening: Opening) {
    let Ok(client) = opening.client() else {
        return opening.refuse(Errno::EPERM);
    };
    let (space, ring) = (&AddressSpace::new(Arc::default()), 0..0);
    opening.serve(&client, space, &mut Open { space, ring });
}

struct Open<'a> {
    space: &'a AddressSpace,
    ring: Range<u64>,
}

impl Commands for Open<'_> {
    fn write(&mut self, write: Result<Write, NotOpener>) -> Result<(), Errno> {
        match Command::parse(write.or(Err(Errno::EPERM))?.bytes) {
            Ok(Command::Register { address, count }) => {
                let len = count.saturating_mul(Slot::STRIDE as u64);
                self.ring = address..address.saturating_add(len);
                Ok(())
            }
            Ok(Command::Go) => {
                let mut slots = self.ring.clone().step_by(Slot::STRIDE);
                (slots.try_for_each(|slot| fill(self.space, slot))).or(Err(Errno::EFAULT))
            }
            _ => Err(Errno::EINVAL),
        }
    }
}

fn fill(space: &AddressSpace, slot: u64) -> Result<(), Fault> {
    let mut raw = [0; Slot::STRIDE];
    space.read(slot, &mut raw)?;
    let word = |at: usize| u64::from(u32::from_ne_bytes(raw.as_chunks().0[at / 4]));
    let buffer = u64::from_ne_bytes(raw.as_chunks().0[offset_of!(Slot, userdata) / 8]);
    let len = word(offset_of!(Slot, count)) * word(offset_of!(Slot, datatype));
    if word(offset_of!(Slot, done)) == 0 {
        for at in (0..len).step_by(ZEROS.len()) {
            space.write(
                buffer + at,
                &ZEROS[..(len - at).min(ZEROS.len() as u64) as usize],
            )?;
        }
        space.write(slot + offset_of!(Slot, done) as u64, &1u32.to_ne_bytes())?;
    }
    Ok(())
}

static ZEROS: [u8; 1 << 16] = [0; _];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os()
        .nth(1)
        .ok_or("usage: foreign_driver DIR")?;
    let (ended, wait) = std::sync::mpsc::channel::<()>();
    let _mount = Mount::new(Arc::new(Zeros), folder.as_ref(), Access::Owner, || {
        drop(ended)
    })?;
    let _ = wait.recv();
    Ok(())
}
