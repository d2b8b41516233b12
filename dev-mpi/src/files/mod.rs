//! The state behind `mpi`, `bintime`, `ctl` and `status`, which the [mounted](crate::mounted) host
//! and the [in-process](crate::in_process) one share.

mod account;
mod ctl;
mod explain;
mod peers;
mod shared;

pub(crate) use account::Traffic;
pub use ctl::{MAX_FEED_BYTES, Settings};
pub(crate) use explain::Inspect;
pub use peers::{Opener, Peers};
pub(crate) use shared::SharedAccount;

use crate::Endpoint;
use account::Account;
use kernel_sim::host::{Bintime, ByteOrder, User};
use nix::errno::Errno;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Mutex;

/// The most opens of `mpi` that one user may hold.
pub const MAX_OPENS_PER_USER: usize = 64;
/// The most opens of `mpi` in all.
pub const MAX_OPENS: usize = 1024;

/// One device's peers and clock, and each user's settings and totals.
pub struct Files {
    /// Who its openers talk to.
    pub peers: Peers,
    /// What `bintime` reads.
    pub clock: Bintime,
    /// What a user has who has not written to `ctl`.
    defaults: Settings,
    accounts: Mutex<HashMap<User, Account>>,
    /// The one account, if other processes have it too.
    pub(crate) shared: Option<SharedAccount>,
}

impl Files {
    /// A device whose openers talk to `peers`.
    pub fn new(peers: Peers, defaults: Settings, order: ByteOrder) -> Self {
        Self {
            peers,
            clock: Bintime::new(order),
            defaults,
            accounts: Mutex::default(),
            shared: None,
        }
    }

    /// Decides whether `user` may open `mpi`, given the opens that there are.
    pub fn admit(&self, user: User, by_user: usize, by_all: usize) -> Result<(), Errno> {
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

    /// How many of `user`'s opens, commands and writes to `ctl` have failed, and why the first
    /// did. Many programs never check a write, so a host says this when they end.
    pub fn failures(&self, user: User) -> Option<String> {
        self.account(user, |account| {
            let why = account.first_error.as_ref()?;
            Some(match account.failures {
                1 => format!("1 command failed: {why}"),
                count => format!("{count} commands failed, first: {why}"),
            })
        })
    }

    /// Keeps the words that go with `errno`, for `status`.
    pub fn fail(&self, user: User, errno: Errno, why: impl Display) -> Errno {
        let why = why.to_string().replace('\n', " ");
        self.account(user, |account| {
            account.failures += 1;
            account.first_error.get_or_insert_with(|| why.clone());
            account.last_error = Some(why);
        });
        errno
    }

    /// The text of `status`.
    pub fn read_status(&self, user: User) -> String {
        self.account(user, |account| format!("{}{account}", self.peers))
    }

    /// The text of `ctl`.
    pub fn read_ctl(&self, user: User) -> String {
        self.account(user, |account| account.settings.lines())
    }

    /// Obeys every line of `text`, or none.
    pub fn write_ctl(&self, user: User, text: &str) -> Result<(), Errno> {
        let in_job = self.peers.is_exclusive();
        self.account(user, |account| account.settings.apply(text, in_job))
            .map_err(|why| self.fail(user, Errno::EINVAL, format!("ctl: {why}")))
    }

    pub(crate) fn account<T>(&self, user: User, work: impl FnOnce(&mut Account) -> T) -> T {
        let mut accounts = self.accounts.lock().expect("no holder panics");
        let account = (accounts.entry(user)).or_insert_with(|| Account::new(self.defaults));
        match &self.shared {
            Some(shared) => shared.update(account, work),
            None => work(account),
        }
    }

    /// Shows a new open's window, and the transport to its feed, in `status`.
    pub(crate) fn note_open(&self, user: User, window: usize, endpoint: &mut Endpoint) {
        self.account(user, |account| {
            account.window = window;
            if let Some(feed) = self.peers.feed() {
                account.note_transport(endpoint.port(), feed);
            }
        });
    }

    /// Takes an open out of `status`.
    pub(crate) fn note_close(&self, user: User, in_flight: usize) {
        self.account(user, |account| {
            account.opens -= 1;
            if in_flight > 0 {
                let why =
                    format!("the device was closed with slots in flight: {in_flight} abandoned");
                account.last_error = Some(why);
            }
        });
    }
}
