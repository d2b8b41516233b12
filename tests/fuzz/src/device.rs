//! What a client can tell a mounted device: commands, slots and `ctl`. It also rewrites and remaps
//! its ring, in the window or outside it, while a command runs.

use crate::arena::{self, Arena, BUFFERS, MAPPINGS};
use crate::script::Script;
use crate::texts;
use dev_mpi::Slot;
use dev_mpi::files::{Files, Opener, Peers, Settings};
use dev_mpi::mounted::Server;
use kernel_sim::host::{Access, Behaviour, ByteOrder, Driver, Mount};
use kernel_sim::open::Options;
use nix::poll::{PollFd, PollFlags, poll};
use std::fs::File;
use std::io::{Read, Write};
use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, OnceLock};

/// The client is this program in a second process. In the server's, a crash would leave it waiting
/// for itself for ever.
pub const CLIENT: &str = "client of commands";
const SLOTS: usize = 8;
const WORDS: usize = Slot::STRIDE / 4;
/// The first word after `userdata`.
const COUNT: usize = offset_of!(Slot, count) / 4;

static TO_CLIENT: OnceLock<(UnixDatagram, Mount)> = OnceLock::new();

fn server() -> Server {
    let mut settings = Settings::default();
    (settings.feed.size, settings.feed.pattern.bodies) = (17 << 10, 1);
    settings.window = arena::BYTES;
    let peers = Peers::feeds(Options::default(), Opener::Mounted).unwrap();
    Server::new(Files::new(peers, settings, ByteOrder::Big))
}

pub fn mount() -> Vec<Vec<u8>> {
    let mount = Mount::new(Arc::new(server()), "mount".as_ref(), Access::Owner, || {});
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    let mut client = Command::new(std::env::current_exe().unwrap());
    client
        .env("FUZZ_TARGET", CLIENT)
        .stdin(OwnedFd::from(theirs));
    kernel_sim::job::tether(&mut client, None);
    #[expect(clippy::zombie_processes, reason = "it lives as long as we do")]
    client.spawn().unwrap();
    TO_CLIENT.get_or_init(|| (ours, mount.unwrap()));
    // A receive from the feed, all in the window; the same outside it; a send to oneself and its
    // receive; and a ring in the window that is remapped and rewritten, between and in commands.
    let seeds: [&[u8]; 4] = [
        b"r\x08\x01\0f\0\x44\xfc\0\x01\0\0\0\0\0\x01\0g",
        b"f\0\x44\xfc\0\x01\0\0\0\0\0\0\0g",
        b"f\0\x09\x01\x01\x05\0\x01\0\0\0pf\x01\x08\x01\xff\xff\0\0\0\0\x20wcr\x02\0\0g",
        b"r\x08\x01\0f\0\x08\x01\0\0\0\x01\0\x01\0m\x01\0gm\x04\0m\0\0s\0\x07\0tgtpoo",
    ];
    seeds.map(Vec::from).into()
}

pub fn commands(input: &[u8]) -> bool {
    let (client, mut answer) = (&TO_CLIENT.get().unwrap().0, [0]);
    client.send(input).unwrap();
    while let Err(error) = client.recv(&mut answer) {
        // libFuzzer's timer does this.
        assert_eq!(error.kind(), std::io::ErrorKind::Interrupted);
    }
    answer == [1]
}

/// An address for `len` bytes: a multiple of `step` along the `size` bytes at one of `starts`, or
/// else a bad one.
fn address(script: &mut Script, starts: [usize; 2], size: usize, len: u64, step: u64) -> usize {
    let room = (size as u64).checked_sub(len);
    match (script.below(4), script.number(), room) {
        (which @ (0 | 1), at, Some(room)) => {
            starts[which] + (at % (room / step + 1) * step) as usize
        }
        // Nothing is mapped this high, or this low.
        (2, at, _) => usize::MAX - at as u32 as usize,
        (_, at, _) => usize::from(at as u16),
    }
}

pub fn be_the_client() -> ! {
    let (mut input, mut server) = (vec![0; 1 << 16], std::io::stdin());
    loop {
        let len = server.read(&mut input).unwrap();
        let has_moved = obey(&input[..len]);
        nix::unistd::write(&server, &[has_moved.into()]).unwrap();
    }
}

/// What a client does to both of its rings.
#[derive(Clone, Copy)]
enum Change {
    /// Sets a word. It is never half of a pointer, which could then point into the client itself.
    Word(usize, u32),
    /// One of [`MAPPINGS`], and whether the buffers get it too.
    Mapping(usize, bool),
}

impl Change {
    fn apply(self, arenas: &[Arena]) {
        for arena in arenas {
            match self {
                Self::Word(index, value) => arena.words()[index].store(value, Relaxed),
                Self::Mapping(mapping, with_buffers) => arena.remap(mapping, with_buffers),
            }
        }
    }
}

/// Runs `call` while another thread makes `changes` over and over.
fn race(changes: &[Change], arenas: &[Arena], call: impl FnOnce()) {
    if changes.is_empty() {
        return call();
    }
    let (started, is_over) = (Barrier::new(2), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            started.wait();
            let changes = changes.iter().cycle();
            (changes.take_while(|_| !is_over.load(Relaxed))).for_each(|it| it.apply(arenas));
        });
        started.wait();
        call();
        is_over.store(true, Relaxed);
    });
}

fn write(mut device: &File, command: &[u8]) {
    use nix::libc::{EBUSY, EFAULT, EINVAL, EIO};
    match device.write(command) {
        Ok(len) => assert_eq!(len, command.len()),
        Err(error) => {
            let is_expected = matches!(error.raw_os_error(), Some(EINVAL | EFAULT | EBUSY | EIO));
            assert!(is_expected, "{error}");
        }
    }
}

/// Returns whether a slot moved some bytes.
fn obey(input: &[u8]) -> bool {
    let mut device = loop {
        // The server may not have finished with the earlier opens.
        match File::options().read(true).write(true).open("mount/mpi") {
            Err(error) if error.raw_os_error() == Some(nix::libc::EMFILE) => {}
            opened => break opened.unwrap(),
        }
    };
    let ordinary = kernel_sim::memory::sealed_memfd("ordinary", arena::BYTES).unwrap();
    let arenas = &[ordinary, device.try_clone().unwrap()].map(Arena::new);
    let (rings, buffers) = (
        arenas.each_ref().map(|it| it.ring),
        arenas.each_ref().map(Arena::buffers),
    );
    for slot in 0..SLOTS {
        Change::Word(slot * WORDS + offset_of!(Slot, done) / 4, 1).apply(arenas);
    }
    let words = |words: &[usize]| Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
    let register = |address, count| words(&[b'r'.into(), address, count]);
    device.write_all(&register(rings[0], SLOTS)).unwrap();
    // The changes so far, and how many of them race with the next call.
    let (mut changes, mut racing) = (Vec::new(), 0);
    let script = &mut Script(input);
    while let Some(step) = script.step(b"ffffgpwcrxsmto") {
        let command = match step {
            b'f' => {
                let slot = script.below(SLOTS) * WORDS;
                let [count, datatype, source, itag, comm, xmit, done] =
                    [(); 7].map(|()| script.word());
                let len = u64::from(count) * u64::from(datatype);
                let userdata = address(script, buffers, BUFFERS, len, 1).to_ne_bytes();
                let userdata = userdata
                    .as_chunks()
                    .0
                    .iter()
                    .map(|it| u32::from_ne_bytes(*it));
                let fields = userdata.chain([count, datatype, source, itag, comm, 0, xmit, done]);
                for (index, value) in (slot + offset_of!(Slot, userdata) / 4..).zip(fields) {
                    Change::Word(index, value).apply(arenas);
                }
                continue;
            }
            b's' | b'm' => {
                let change = match step {
                    b's' => {
                        let index = script.below(SLOTS) * WORDS + COUNT + script.below(8);
                        Change::Word(index, script.word())
                    }
                    _ => Change::Mapping(script.below(MAPPINGS.len()), script.flag()),
                };
                change.apply(arenas);
                changes.push(change);
                continue;
            }
            b't' => {
                racing = changes.len();
                continue;
            }
            b'r' => {
                // Slots that were out of step with ours would hold wild pointers.
                let (count, stride) = (script.number(), Slot::STRIDE as u64);
                let (len, size) = (count.saturating_mul(stride), SLOTS * Slot::STRIDE);
                Some(register(
                    address(script, rings, size, len, stride),
                    count as usize,
                ))
            }
            b'o' => None,
            b'x' => Some(script.bytes().into()),
            letter => Some(words(&[letter.into()])),
        };
        let changes = &changes[..std::mem::take(&mut racing)];
        race(changes, arenas, || match command {
            Some(command) => write(&device, &command),
            None => {
                let mut polled = [PollFd::new(device.as_fd(), PollFlags::POLLOUT)];
                poll(&mut polled, 0u8).unwrap();
                assert_eq!(polled[0].revents(), Some(PollFlags::POLLOUT));
            }
        });
    }
    let mut slots = arenas
        .iter()
        .flat_map(|it| it.words().chunks(WORDS).take(SLOTS));
    slots.any(|slot| (slot[offset_of!(Slot, bytes) / 4..].iter()).any(|it| it.load(Relaxed) > 0))
}

pub fn ctl_seeds() -> Vec<Vec<u8>> {
    texts(&["size 4K\nseed 7\nbodies 2\nmemory malloc\nwindow 1G\n"])
}

/// A bad write changes nothing, and what is read can be written.
pub fn ctl(input: &[u8]) -> bool {
    let file = Server::FILES.iter().find(|it| it.name == "ctl").unwrap();
    let Behaviour::Text(read, Some(write)) = file.behaviour else {
        panic!("ctl is not text");
    };
    static SERVER: OnceLock<(Server, String)> = OnceLock::new();
    let (server, usual) = SERVER.get_or_init(|| (server(), read(&server(), 0)));
    let is_taken = write(server, 0, &String::from_utf8_lossy(input)).is_ok();
    let now = read(server, 0);
    assert!(is_taken || now == *usual);
    for text in [&now, usual] {
        write(server, 0, text).unwrap();
        assert_eq!(read(server, 0), *text);
    }
    is_taken
}
