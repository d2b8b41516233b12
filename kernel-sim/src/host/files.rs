//! The answers to the kernel's requests. None of them blocks.
//!
//! Each lookup gets an inode of its own with no lifetime. The kernel serialises the writes to an
//! inode and gives it one backing file, so openers that shared one would wait for each other and
//! map the same window.

use super::client::Caller;
use super::follower::{THIS_THREAD, bind};
use super::handles::{Handle, Line, OPEN_FLAGS, READABLE, Shared, Signals, WRITABLE, errno};
use super::{Access, Behaviour, Driver, File, Opening, User};
use fuser::{
    FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenAccMode, OpenFlags, PollEvents, PollFlags, PollNotifier, ReplyAttr, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyPoll, ReplyWrite, Request, RequestId,
    Version, WriteFlags,
};
use portable_atomic::{AtomicU64, Ordering::Relaxed};
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, SystemTime};
use std::{io, thread};

const FIRST_FILE: u64 = INodeNo::ROOT.0 + 1;
/// Each open file holds some of the server's memory.
const MAX_FILES_PER_USER: usize = 1024;

/// The version of the FUSE protocol that added `FOPEN_NOFLUSH`, which [`OPEN_FLAGS`] needs.
const NO_FLUSH_SINCE: Version = Version(7, 35);

/// The kernel's FUSE is older than [`NO_FLUSH_SINCE`].
#[derive(Debug, thiserror::Error)]
#[error("the kernel's FUSE is too old")]
pub(super) struct OldKernel;

pub(super) struct Files<D> {
    pub driver: Arc<D>,
    pub shared: Arc<Shared>,
    pub access: Access,
    pub started: SystemTime,
    /// Numbers both lookups and opens.
    pub serial: AtomicU64,
}

impl<D> File<D> {
    fn mode(&self) -> u16 {
        match self.behaviour {
            Behaviour::Clock(_) | Behaviour::Text(_, None) => 0o444,
            Behaviour::Text(..) | Behaviour::Commands(_) => 0o666,
        }
    }
}

fn caller(request: &Request) -> Caller {
    let sent = "ids are withheld only from a server that asks for id-mapped mounts";
    Caller {
        thread: request.pid(),
        user: request.uid().expect(sent),
        group: request.gid().expect(sent),
    }
}

impl<D: Driver> Files<D> {
    fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed) + 1
    }

    fn file(inode: INodeNo) -> &'static File<D> {
        &D::FILES[((inode.0 - FIRST_FILE) % D::FILES.len() as u64) as usize]
    }

    fn attributes(&self, ino: INodeNo) -> FileAttr {
        let (kind, mode) = match ino {
            INodeNo::ROOT => (FileType::Directory, 0o555),
            _ => (FileType::RegularFile, Self::file(ino).mode()),
        };
        FileAttr {
            ino,
            size: 0,
            blocks: 0,
            atime: self.started,
            mtime: self.started,
            ctime: self.started,
            crtime: self.started,
            kind,
            perm: match self.access {
                Access::Owner => mode & 0o700,
                Access::Everyone => mode,
            },
            nlink: 1,
            uid: nix::unistd::getuid().as_raw(),
            gid: nix::unistd::getgid().as_raw(),
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }

    fn add_handle(&self, user: User, line: Option<Line>) -> FileHandle {
        let (number, text) = (self.next_serial(), Default::default());
        (self.shared.handles()).insert(number, Handle { user, text, line });
        FileHandle(number)
    }

    fn open_commands(
        &self,
        opener: Caller,
        inode: INodeNo,
        reply: ReplyOpen,
        serve: fn(&D, Opening),
    ) {
        let handles = self.shared.handles();
        let opens = || handles.values().filter(|handle| handle.line.is_some());
        let by_user = opens().filter(|open| open.user == opener.user).count();
        let admitted = self.driver.admit(opener.user, by_user, opens().count());
        drop(handles);
        let signals = match admitted.and_then(|()| Signals::new()) {
            Ok(signals) => Arc::new(signals),
            Err(why) => return reply.error(errno(why)),
        };
        let (sender, calls) = channel();
        let line = Line::new(sender, signals.clone());
        self.shared.kernel_thread.get_or_init(nix::unistd::gettid);
        let handle = self.add_handle(opener.user, Some(line));
        // Before the new thread inherits a binding to another opener's core.
        bind(THIS_THREAD, None);
        let opening = Opening {
            shared: self.shared.clone(),
            opener,
            inode,
            handle,
            reply,
            calls,
            signals,
            backing: None,
        };
        let (driver, thread) = (
            self.driver.clone(),
            thread::Builder::new().name("opener".into()),
        );
        // A reply that is dropped says EIO.
        if thread.spawn(move || serve(&driver, opening)).is_err() {
            self.shared.handles().remove(&handle.0);
        }
    }
}

impl<D: Driver> Filesystem for Files<D> {
    /// Asynchronous direct I/O is left off: a writer must stay blocked until it is answered.
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // The protocol's version also tells of a feature that a distribution has backported.
        if config.kernel_abi() < NO_FLUSH_SINCE {
            return Err(io::Error::other(OldKernel));
        }
        // A shell's `>` truncates. Each is refused only by a kernel that lacks it.
        let _ = config.add_capabilities(InitFlags::FUSE_ATOMIC_O_TRUNC);
        let _ = config.add_capabilities(InitFlags::FUSE_PASSTHROUGH);
        let _ = config.set_max_stack_depth(1);
        Ok(())
    }

    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let Some(index) = D::FILES.iter().position(|file| name == file.name) else {
            return reply.error(fuser::Errno::ENOENT);
        };
        let inode = FIRST_FILE + self.next_serial() * D::FILES.len() as u64 + index as u64;
        reply.entry(
            &Duration::ZERO,
            &self.attributes(INodeNo(inode)),
            Generation(0),
        );
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &self.attributes(inode));
    }

    fn readdir(
        &self,
        _: &Request,
        root: INodeNo,
        _: FileHandle,
        at: u64,
        mut reply: ReplyDirectory,
    ) {
        let directories = [".", ".."].map(|name| (root, FileType::Directory, name));
        let files = (D::FILES.iter().zip(FIRST_FILE..))
            .map(|(file, inode)| (INodeNo(inode), FileType::RegularFile, file.name));
        let mut entries = directories
            .into_iter()
            .chain(files)
            .zip(1..)
            .skip(at as usize);
        entries.any(|((inode, kind, name), next)| reply.add(inode, next, kind, name));
        reply.ok();
    }

    fn open(&self, request: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let (file, opener) = (Self::file(inode), caller(request));
        if flags.acc_mode() != OpenAccMode::O_RDONLY && file.mode() & 0o200 == 0 {
            return reply.error(fuser::Errno::EACCES);
        }
        if self.shared.files_of(opener.user) >= MAX_FILES_PER_USER {
            return reply.error(fuser::Errno::EMFILE);
        }
        match file.behaviour {
            Behaviour::Commands(serve) => self.open_commands(opener, inode, reply, serve),
            _ => reply.opened(self.add_handle(opener.user, None), OPEN_FLAGS),
        }
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut handles = self.shared.handles();
        match (&Self::file(inode).behaviour, handles.get_mut(&handle.0)) {
            (Behaviour::Clock(clock), _) => {
                match clock(&self.driver).read(len as usize, &mut Default::default()) {
                    Ok(fields) => reply.data(fields),
                    Err(why) => reply.error(errno(why)),
                }
            }
            (Behaviour::Text(make, _), Some(Handle { text, user, .. })) => {
                reply.data(text.read(offset, len as usize, || make(&self.driver, *user)));
            }
            _ => reply.error(fuser::Errno::EINVAL),
        }
    }

    fn write(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        _: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let mut handles = self.shared.handles();
        let Some(handle) = handles.get_mut(&handle.0) else {
            return reply.error(fuser::Errno::EBADF);
        };
        match (&Self::file(inode).behaviour, &mut handle.line) {
            (Behaviour::Text(_, Some(take)), _) => {
                match take(&self.driver, handle.user, &String::from_utf8_lossy(bytes)) {
                    Ok(()) => reply.written(bytes.len() as u32),
                    Err(why) => reply.error(errno(why)),
                }
            }
            (_, Some(line)) => line.write(request.request_id(), caller(request), bytes, reply),
            _ => reply.error(fuser::Errno::EBADF),
        }
    }

    /// A write that is not recorded yet is announced again once `write` has returned.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), fuser::Errno> {
        let handles = self.shared.handles();
        let mut lines = handles.values().filter_map(|handle| handle.line.as_ref());
        if let Some(line) = lines.find(|line| line.latest == Some(request)) {
            line.interrupt();
        }
        Ok(())
    }

    /// Every file answers: `ENOSYS` from one would make the kernel call them all ready.
    fn poll(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        notifier: PollNotifier,
        _: PollEvents,
        flags: PollFlags,
        reply: ReplyPoll,
    ) {
        let notifier = (flags.contains(PollFlags::FUSE_POLL_SCHEDULE_NOTIFY)).then_some(notifier);
        let mut handles = self.shared.handles();
        match handles.get_mut(&handle.0).and_then(|it| it.line.as_mut()) {
            Some(line) => line.poll(caller(request), notifier, reply),
            None => reply.poll(READABLE | WRITABLE),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let closed = self.shared.handles().remove(&handle.0);
        if closed.is_some_and(|it| it.line.is_some()) {
            bind(THIS_THREAD, None);
        }
        reply.ok();
    }
}
