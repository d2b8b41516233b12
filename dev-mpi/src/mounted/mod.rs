//! The mounted host: the device behind a file, for programs that only know `open`, `write` and
//! `mmap`. A [`Server`] is a [`Driver`], so [`Mount`](kernel_sim::host::Mount) serves it.

mod batch;
mod layout;
mod quota;
mod session;
mod slots;

pub use quota::Quota;

use crate::files::Files;
use kernel_sim::host::{Behaviour, Driver, File, User};
use nix::errno::Errno;

/// A device's files, served to other processes.
#[derive(derive_more::Deref)]
pub struct Server {
    /// The memory that it may hold for its users. At first there is no limit.
    pub quota: Quota,
    #[deref]
    files: Files,
}

impl Server {
    /// A server of `files`.
    pub fn new(files: Files) -> Self {
        let quota = Quota::new(u64::MAX, u64::MAX);
        Self { quota, files }
    }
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
            behaviour: Behaviour::Text(
                |server, user| server.read_ctl(user),
                Some(|server, user, text| server.write_ctl(user, text)),
            ),
        },
        File {
            name: "status",
            behaviour: Behaviour::Text(|server, user| server.read_status(user), None),
        },
    ];

    fn admit(&self, user: User, by_user: usize, by_all: usize) -> Result<(), Errno> {
        self.files.admit(user, by_user, by_all)
    }
}
