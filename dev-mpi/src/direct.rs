//! What `devmpi exec --direct` hands to the processes of its program, each of which has an
//! [in-process](crate::in_process) device.
//!
//! They inherit a memfd with their common `ctl` and `status`, and in a job the launcher's socket. A
//! process that opens `mpi` takes a *turn* as the rank, until it exits, and every rank takes each
//! turn together. Once its program has ended, `exec` itself takes the turns that others ask for.

use crate::files::{Files, Opener, Peers, Settings, SharedAccount};
use crate::in_process::USER;
use crate::{FeedPlan, OpenError};
use kernel_sim::host::ByteOrder;
use kernel_sim::job::pairing::{Role, find_role};
use kernel_sim::job::{Job, Round};
use kernel_sim::open::Options;
use kernel_sim::{Rank, descriptor};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs, io};

/// The variable that holds a [`Launch`].
pub const VARIABLE: &str = "DEVMPI_DIRECT";

/// A path that opens the file of `descriptor` again.
pub fn path_of(descriptor: RawFd) -> PathBuf {
    format!("/proc/thread-self/fd/{descriptor}").into()
}

/// A descriptor that every child gets.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Inherited {
    number: RawFd,
    /// Tells it from whatever a program may have put in its place.
    file: (u64, u64),
}

impl Inherited {
    fn new(original: impl AsFd) -> io::Result<Self> {
        let copy = descriptor::high_copy(&original);
        let copy = copy.or_else(|_| original.as_fd().try_clone_to_owned())?;
        fcntl(&copy, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let file = Self::identify(copy.as_raw_fd())?;
        let number = copy.into_raw_fd();
        Ok(Self { number, file })
    }

    fn identify(number: RawFd) -> io::Result<(u64, u64)> {
        let found = fs::metadata(path_of(number));
        let found = found.map_err(|error| io::Error::other(format!("/proc is needed: {error}")))?;
        Ok((found.dev(), found.ino()))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Member {
    socket: Inherited,
    rank: Rank,
    size: u32,
    /// With `--feed`.
    role: Option<Role>,
}

/// One run of `devmpi exec --direct`.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    account: Inherited,
    clock_is_big_endian: bool,
    member: Option<Member>,
    /// Each process takes them from the environment that it starts with.
    #[serde(skip)]
    options: Options,
}

impl Launch {
    /// Takes what [`Peers::connect`] and [`Files::new`] do. It leaves descriptors open for children.
    pub fn new(
        job: Option<&Job>,
        is_fed: bool,
        options: Options,
        settings: Settings,
        order: ByteOrder,
    ) -> Result<Self, Box<dyn Error>> {
        let member = match job {
            None => Peers::feeds(options.clone(), Opener::InProcess).map(|_| None)?,
            Some(job) => {
                let role = is_fed.then(|| find_role(job, &format!("{:?}", settings.feed)));
                Some(Member {
                    socket: Inherited::new(job.socket()?)?,
                    rank: job.rank(),
                    size: job.size(),
                    role: role.transpose().map_err(OpenError::from)?,
                })
            }
        };
        let launch = Self {
            account: Inherited::new(memfd_create("devmpi-account", MFdFlags::MFD_CLOEXEC)?)?,
            clock_is_big_endian: order == ByteOrder::Big,
            member,
            options,
        };
        (launch.files()?).account(USER, |account| account.settings = settings);
        Ok(launch)
    }

    /// The value of [`VARIABLE`].
    pub fn variable(&self) -> String {
        serde_json::to_string(self).expect("it has no maps")
    }

    /// The launch that this process is part of, if its descriptors have reached it.
    pub fn from_environment() -> Option<Self> {
        let mut launch: Self = serde_json::from_str(&env::var(VARIABLE).ok()?).ok()?;
        let options = Options::from_environment();
        launch.options = options
            .inspect_err(|error| eprintln!("devmpi: {error}"))
            .ok()?;
        let is_there = |it: Inherited| Inherited::identify(it.number).ok() == Some(it.file);
        launch.inherited().all(is_there).then_some(launch)
    }

    fn inherited(&self) -> impl Iterator<Item = Inherited> + use<> {
        [self.account]
            .into_iter()
            .chain(self.member.map(|it| it.socket))
    }

    /// The descriptors that must stay open, also through `exec`. The first is the account's.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.inherited().map(|it| it.number)
    }

    /// The launcher's socket, in a job.
    pub fn socket(&self) -> Option<RawFd> {
        self.member.map(|it| it.socket.number)
    }

    /// The files for one process. In a job, `mpi` can be opened only after [`join`](Self::join).
    pub fn files(&self) -> io::Result<Files> {
        let peers = match self.member {
            None => Peers::untried_feeds(self.options.clone(), Opener::InProcess),
            Some(Member {
                rank, size, role, ..
            }) => Peers::unconnected(rank, size, role),
        };
        let order = match self.clock_is_big_endian {
            true => ByteOrder::Big,
            false => ByteOrder::Host,
        };
        let mut files = Files::new(peers, Settings::default(), order);
        files.shared = Some(SharedAccount::open(&path_of(self.account.number))?);
        Ok(files)
    }

    /// Takes a turn for `files`, over [the socket](Self::socket). It waits for the other ranks.
    pub fn join(&self, files: &Files, socket: BorrowedFd) -> Result<(), Errno> {
        let Err(error) = self.take_turn(files, socket, true) else {
            return Ok(());
        };
        Err(match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::WouldBlock) => {
                let why = "open: in a job, the process that opens the device has it until it exits";
                files.fail(USER, Errno::EBUSY, why)
            }
            _ => files.fail(USER, Errno::EIO, format!("open: {error}")),
        })
    }

    /// After a program that succeeded, waits for its last turn to end. Then it stands in for the
    /// rank until every program has ended: a partner is fed, and other peers find it gone.
    pub fn finish(&self, job: &Job) -> Result<(), Box<dyn Error>> {
        let socket = job.socket()?;
        loop {
            let files = self.files()?;
            match self.take_turn(&files, socket, false)? {
                true => files.peers.leave(),
                false => return Ok(()),
            }
        }
    }

    /// Connects `files` and returns `true`, if any rank `has_program` that asks for the turn.
    fn take_turn(
        &self,
        files: &Files,
        socket: BorrowedFd,
        has_program: bool,
    ) -> Result<bool, Box<dyn Error>> {
        let Member {
            rank, size, role, ..
        } = self.member.ok_or("there is no job")?;
        let turn = files
            .shared
            .as_ref()
            .ok_or("they are not ours")?
            .take_turn(!has_program)?;
        let socket = descriptor::above_stdio(|| socket.try_clone_to_owned())?;
        let job = Job::in_turn(socket.into(), turn, rank, size)?;
        if !on_any_rank(&job, has_program)? {
            return Ok(false);
        }
        files.peers.connect_as(match role {
            None => Peers::connect(Some(&job), None, self.options.clone(), Opener::InProcess)?,
            Some(Role {
                partner,
                partner_is_on_node,
                ..
            }) => {
                // The partner's messages go on from the last that it received.
                let (received, feed) =
                    files.account(USER, |it| (it.traffic.received, it.settings.feed));
                let first = job.exchange("received", Some(&received), partner..partner + 1)?[0];
                let ports = transports::join_crosswise(&job, partner, &self.options)?;
                let plan = FeedPlan { first, ..feed };
                Peers::partner(partner, partner_is_on_node, ports, plan, Opener::InProcess)?
            }
        });
        Ok(true)
    }
}

fn on_any_rank(job: &Job, is_so: bool) -> Result<bool, Box<dyn Error>> {
    let any = Round("asks").agree(job, Ok(is_so.to_string()), |reports| {
        Ok(reports.iter().any(|it| it.1 == "true").to_string())
    });
    Ok(any?? == "true")
}
