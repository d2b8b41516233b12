//! An account that several processes keep together, in a file that each has opened for itself.
//!
//! The file holds a count of turns, and then the account as JSON. The kernel frees the locks of a
//! process that dies.

use super::account::Account;
use kernel_sim::descriptor::Private;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, F_UNLCK, F_WRLCK, c_int};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Each part's offset. Its first byte is locked for it.
const TURNS: u8 = 0;
const ACCOUNT: u8 = 4;

pub struct SharedAccount(Private<File>);

impl SharedAccount {
    pub fn open(path: &Path) -> io::Result<Self> {
        Private::new(|| File::options().read(true).write(true).open(path)).map(Self)
    }

    fn lock(&self, part: u8, kind: c_int, waits: bool) -> nix::Result<()> {
        let byte = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: part.into(),
            l_len: 1,
            l_pid: 0,
        };
        loop {
            let request = match waits {
                true => FcntlArg::F_OFD_SETLKW(&byte),
                false => FcntlArg::F_OFD_SETLK(&byte),
            };
            match fcntl(&self.0, request) {
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }

    /// Has `work` done on the latest account. If the kernel has no memory for the file, `account`
    /// is this process's alone.
    pub(super) fn update<T>(
        &self,
        account: &mut Account,
        work: impl FnOnce(&mut Account) -> T,
    ) -> T {
        let _ = self.lock(ACCOUNT, F_WRLCK, true);
        if let Some(mut latest) = self.load() {
            latest.opens = account.opens;
            *account = latest;
        }
        let result = work(account);
        let text = serde_json::to_vec(account).expect("its keys are strings");
        let _ = self.0.write_all_at(&text, ACCOUNT.into());
        let _ = self.lock(ACCOUNT, F_UNLCK, false);
        result
    }

    /// The end of a longer account may follow it.
    fn load(&self) -> Option<Account> {
        let mut bytes = vec![0; self.0.metadata().ok()?.len().try_into().ok()?];
        self.0.read_exact_at(&mut bytes, 0).ok()?;
        let text = serde_json::Deserializer::from_slice(bytes.get(ACCOUNT.into()..)?);
        text.into_iter().next()?.ok()
    }

    /// The number of the next turn, which lasts until this is dropped. Unless it `waits`, it fails
    /// with `WouldBlock` during another process's.
    pub fn take_turn(&self, waits: bool) -> io::Result<u32> {
        self.lock(TURNS, F_WRLCK, waits)?;
        let mut count = [0; size_of::<u32>()];
        self.0.read_exact_at(&mut count, TURNS.into())?;
        let turn = u32::from_ne_bytes(count);
        self.0
            .write_all_at(&(turn + 1).to_ne_bytes(), TURNS.into())?;
        Ok(turn)
    }
}
