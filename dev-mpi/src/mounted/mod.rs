//! The mounted host: the device behind a file, for programs that only know `open`, `write` and
//! `mmap`. A [`Server`] is a [`Driver`], so [`Mount`](kernel_sim::host::Mount) serves it.

mod account;
mod ctl;
mod peers;
mod quota;
mod session;
mod slots;

pub use ctl::{MAX_FEED_BYTES, Settings};
pub use peers::Peers;
pub use quota::Quota;

use account::Account;
use kernel_sim::host::{Behaviour, Bintime, ByteOrder, Driver, File, User};
use nix::errno::Errno;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Mutex;

/// The most opens of `mpi` that one user may hold.
pub const MAX_OPENS_PER_USER: usize = 64;
/// The most opens of `mpi` in all.
pub const MAX_OPENS: usize = 1024;

/// The state behind the files `mpi`, `bintime`, `ctl` and `status`.
pub struct Server {
    /// The memory that it may hold for its users. At first there is no limit.
    pub quota: Quota,
    /// Who its openers talk to.
    pub peers: Peers,
    clock: Bintime,
    /// What a user has who has not written to `ctl`.
    defaults: Settings,
    accounts: Mutex<HashMap<User, Account>>,
}

impl Driver for Server {
    const FILES: &[File<Self>] = &[
        File {
            name: "mpi",
            behaviour: Behaviour::Commands(session::run),
        },
        File {
            name: "bintime",
            behaviour: Behaviour::Clock(|server| &server.clock),
        },
        File {
            name: "ctl",
            behaviour: Behaviour::Text(Self::read_ctl, Some(Self::write_ctl)),
        },
        File {
            name: "status",
            behaviour: Behaviour::Text(Self::read_status, None),
        },
    ];

    fn admit(&self, user: User, by_user: usize, by_all: usize) -> Result<(), Errno> {
        if self.peers.is_exclusive() && by_all > 0 {
            let why = "open: in a job, only one program at a time has the device open";
            return Err(self.fail(user, Errno::EBUSY, why));
        }
        if by_user >= MAX_OPENS_PER_USER || by_all >= MAX_OPENS {
            let why = format!("open: too many: {MAX_OPENS_PER_USER} a user, {MAX_OPENS} in all");
            return Err(self.fail(user, Errno::EMFILE, why));
        }
        Ok(())
    }
}

impl Server {
    /// A device whose openers talk to `peers`.
    pub fn new(peers: Peers, defaults: Settings, order: ByteOrder) -> Self {
        Self {
            quota: Quota::new(u64::MAX, u64::MAX),
            peers,
            clock: Bintime::new(order),
            defaults,
            accounts: Mutex::default(),
        }
    }

    /// How many of `user`'s opens, commands and writes to `ctl` have failed, and why the first did.
    pub fn failures(&self, user: User) -> (u64, Option<String>) {
        self.account(user, |it| (it.failures, it.first_error.clone()))
    }

    fn account<T>(&self, user: User, work: impl FnOnce(&mut Account) -> T) -> T {
        let mut accounts = self.accounts.lock().expect("no holder panics");
        work((accounts.entry(user)).or_insert_with(|| Account::new(self.defaults)))
    }

    /// Keeps the words that go with `errno`, for `status`.
    fn fail(&self, user: User, errno: Errno, why: impl Display) -> Errno {
        let why = why.to_string().replace('\n', " ");
        self.account(user, |account| {
            account.failures += 1;
            account.first_error.get_or_insert_with(|| why.clone());
            account.last_error = Some(why);
        });
        errno
    }

    fn read_status(&self, user: User) -> String {
        self.account(user, |account| format!("{}{account}", self.peers))
    }

    fn read_ctl(&self, user: User) -> String {
        self.account(user, |account| account.settings.lines())
    }

    fn write_ctl(&self, user: User, text: &str) -> Result<(), Errno> {
        let in_job = self.peers.is_exclusive();
        self.account(user, |account| account.settings.apply(text, in_job))
            .map_err(|why| self.fail(user, Errno::EINVAL, format!("ctl: {why}")))
    }
}
