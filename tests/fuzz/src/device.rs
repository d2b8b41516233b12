//! What a client can tell a mounted device: commands, slots and `ctl`.

use crate::script::Script;
use crate::texts;
use dev_mpi::Slot;
use dev_mpi::files::{Files, Opener, Peers, Settings};
use dev_mpi::mounted::Server;
use kernel_sim::host::{Access, Behaviour, ByteOrder, Driver, Mount};
use kernel_sim::open::Options;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::{Arc, OnceLock};

/// The client is this program in a second process. In the server's, a crash would leave it waiting
/// for itself for ever.
pub const CLIENT: &str = "client of commands";
const SLOTS: usize = 8;
/// More than a message that goes without an offer.
const BUFFERS: usize = 64 << 10;

static TO_CLIENT: OnceLock<(UnixDatagram, Mount)> = OnceLock::new();

fn server() -> Server {
    let mut settings = Settings::default();
    (settings.feed.size, settings.feed.pattern.bodies) = (17 << 10, 1);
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
    // A receive from the feed; then a send to oneself and its receive.
    let seeds: [&[u8]; 2] = [
        b"f\0\x44\xfc\0\x01\0\0\0\0\0\0\0g",
        b"f\0\x09\x01\x01\x05\0\x01\0\0\0pf\x01\x08\x01\xff\xff\0\0\0\0\x20wcr\x02\0\0g",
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

/// An address for `len` bytes: in `ours` and a multiple of `step` along, or else a bad one.
fn address<T>(script: &mut Script, ours: &mut [T], len: u64, step: u64) -> usize {
    let room = (size_of_val(ours) as u64).checked_sub(len);
    match (script.below(4), script.number(), room) {
        (0 | 1, at, Some(room)) => {
            ours.as_mut_ptr().expose_provenance() + (at % (room / step + 1) * step) as usize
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

/// Returns whether a slot moved some bytes.
fn obey(input: &[u8]) -> bool {
    let (mut ring, mut buffers) = ([Slot::parked(); SLOTS], vec![0u8; BUFFERS]);
    let mut device = loop {
        // The server may not have finished with the earlier opens.
        match File::options().write(true).open("mount/mpi") {
            Err(error) if error.raw_os_error() == Some(nix::libc::EMFILE) => {}
            opened => break opened.unwrap(),
        }
    };
    let words = |words: &[usize]| Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
    let register = |address, count| words(&[b'r'.into(), address, count]);
    let start = ring.as_mut_ptr().expose_provenance();
    device.write_all(&register(start, SLOTS)).unwrap();
    let script = &mut Script(input);
    while let Some(step) = script.step(b"ffffgpwcrx") {
        let command = match step {
            b'f' => {
                let index = script.below(SLOTS);
                let [count, datatype, source, itag, comm, xmit, done] =
                    [(); 7].map(|()| script.word());
                let len = u64::from(count) * u64::from(datatype);
                ring[index] = Slot {
                    userdata: address(script, &mut buffers, len, 1),
                    count,
                    datatype,
                    source,
                    itag,
                    comm,
                    xmit,
                    done,
                    ..Slot::default()
                };
                continue;
            }
            b'r' => {
                // Slots that were out of step with ours would hold wild pointers.
                let (count, stride) = (script.number(), Slot::STRIDE as u64);
                let len = count.saturating_mul(stride);
                register(address(script, &mut ring, len, stride), count as usize)
            }
            b'x' => script.bytes().into(),
            letter => words(&[letter.into()]),
        };
        let errors = [
            nix::libc::EINVAL,
            nix::libc::EFAULT,
            nix::libc::EBUSY,
            nix::libc::EIO,
        ];
        match device.write(&command) {
            Ok(len) => assert_eq!(len, command.len()),
            Err(error) => assert!(errors.contains(&error.raw_os_error().unwrap()), "{error}"),
        }
    }
    ring.iter().any(|slot| slot.bytes > 0)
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
