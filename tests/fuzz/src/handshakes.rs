//! The first bytes from a stranger or a peer, on each transport. Nothing connects to a fuzzed
//! address.

use crate::frames::{Liar, victim};
use crate::script::Script;
use crate::texts;
use kernel_sim::Rank;
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError, Transport};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr,
};
use shm::Shm;
use std::fs::{self, File};
use std::io::IoSlice;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use tcp::address::{Address, Local};
use verbs::control::{PeerEvent, PeerEvents};

/// Each step may take a descriptor.
const LONGEST: usize = 256;

/// Counts what a transport reports, and holds it to its rules.
#[derive(Default)]
pub struct Tally {
    pub messages: usize,
    pub lost: Vec<Rank>,
}

impl Completions for Tally {
    fn received(&mut self, peer: Rank, _: Header, _: &[u8]) -> bool {
        assert!(peer < 2 && !self.lost.contains(&peer));
        self.messages += 1;
        true
    }

    fn offered(&mut self, peer: Rank, header: Header, _: Offer) {
        self.received(peer, header, &[]);
    }

    fn transferred(&mut self, _: Transfer, _: Result<Path, TransferError>) {
        panic!("nothing was offered or pulled");
    }

    fn lost(&mut self, peer: Rank, _: &str) {
        assert!(peer < 2 && !self.lost.contains(&peer));
        self.lost.push(peer);
    }
}

/// The liar connects; the victim connects; both do.
pub fn tcp_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "\0cg\0\x01\x01\x01\0m\0\0\0\0\x03ppp",
        "\x01Dpaag\0\x03\0\x01\0sm\0\0\0\0\x03pph\x01p",
        "\0Dpaacg\x02\x01\x01\x01\0pm\x02\0\0\0\0h\x02g\0\x03\x01\x01\x10pp",
    ])
}

/// Nobody without a key gets a message in, in whatever order sockets come and go.
pub fn tcp(input: &[u8]) -> bool {
    let script = &mut Script(&input[..input.len().min(LONGEST)]);
    let rank = script.below(2) as u32;
    let (mut tcp, address) = victim(rank);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut ours = Address::parse(&tcp.address()).unwrap();
    ours.sockets = vec![listener.local_addr().unwrap()];
    let (mut liars, mut tally) = (Vec::new(), Tally::default());
    let (mut has_key, mut has_connected) = (false, false);
    while let Some(step) = script.step(b"cDasppgghmx") {
        match step {
            b'c' => liars.push(Liar::new(TcpStream::connect(address.sockets[0]).unwrap())),
            b'a' => liars.extend(listener.accept().map(|it| Liar::new(it.0))),
            b'D' if !has_connected => {
                has_connected = true;
                tcp.connect(1 - rank, &ours.to_string());
            }
            b's' if has_connected => drop(tcp.send(1 - rank, [0; 3], b"hello")),
            _ if b"Dsp".contains(&step) || liars.is_empty() => drop(tcp.poll(true, &mut tally)),
            b'h' => drop(liars.remove(script.below(liars.len()))),
            b'g' => {
                let which = script.below(liars.len());
                let (words, is_right) = ([script.word(), script.word()], script.flag());
                let key = [address.caller_key, address.answer][usize::from(words[0] == 3)];
                liars[which].greet(
                    &address,
                    words,
                    key ^ u128::from(!is_right),
                    script.number(),
                );
                has_key |= is_right;
            }
            lie => {
                let which = script.below(liars.len());
                liars[which].lie(lie, script, 0);
            }
        }
    }
    drop((liars, listener));
    assert!(has_key || tally.messages == 0);
    tally.messages > 0
}

/// A hello whose outbox has the length of a real one, and then a segment and its end.
pub fn shm_seeds() -> Vec<Vec<u8>> {
    let _owner = Shm::new(0, 2).unwrap();
    let is_outbox = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|it| it.to_string_lossy().contains("devmpi-outbox"))
    };
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let outbox = descriptors.map(|it| it.unwrap().path()).find(is_outbox);
    let len = outbox.unwrap().metadata().unwrap().len();
    let rest = b"\x01pn\0\x02\0\0\x01\x40\x01pn\0\x03\0\0\0p";
    vec![[&b"cn\0\x01\x01\x01\x01\xfe"[..], &len.to_le_bytes(), rest].concat()]
}

/// The notes on a control socket. What is in the shared memory is trusted, and stays zero.
pub fn shm(input: &[u8]) -> bool {
    let mut shm = Shm::new(0, 2).unwrap();
    let address = shm.address();
    let [key, name] = [0, 1].map(|index| address.rsplit('/').nth(index).unwrap());
    let (key, name) = (
        u128::from_str_radix(key, 16).unwrap(),
        UnixAddr::new_abstract(name.as_bytes()).unwrap(),
    );
    let (mut sockets, mut tally, mut has_key) = (Vec::new(), Tally::default(), false);
    let script = &mut Script(&input[..input.len().min(LONGEST)]);
    while let Some(step) = script.step(b"cnnxhp") {
        if step == b'c' {
            let (family, kind) = (AddressFamily::Unix, SockType::SeqPacket);
            let new = socket::socket(family, kind, SockFlag::SOCK_NONBLOCK, None).unwrap();
            socket::connect(new.as_raw_fd(), &name).unwrap();
            sockets.push(new);
        } else if step == b'p' || sockets.is_empty() {
            shm.poll(true, &mut tally);
        } else if step == b'h' {
            sockets.remove(script.below(sockets.len()));
        } else {
            let to = sockets[script.below(sockets.len())].as_raw_fd();
            let bytes = if step == b'n' {
                let (words, is_right) = ([script.word(), script.word()], script.flag());
                has_key |= is_right;
                let key = (key ^ u128::from(!is_right)).to_be_bytes();
                [words.map(u32::to_ne_bytes).as_flattened(), &key].concat()
            } else {
                script.bytes().into()
            };
            let file = script.flag().then(|| memory(script.word(), script.flag()));
            let file = file.as_ref().map(|it| [it.as_raw_fd()]);
            let rights = file.as_ref().map(|it| ControlMessage::ScmRights(it));
            let (bytes, flags) = ([IoSlice::new(&bytes)], MsgFlags::MSG_NOSIGNAL);
            // The victim may have hung up on us.
            let _ = socket::sendmsg::<()>(to, &bytes, rights.as_slice(), flags, None);
        }
    }
    drop(sockets);
    while shm.poll(true, &mut tally) {}
    // Only a peer that was admitted can be lost.
    assert!(tally.messages == 0 && (has_key || tally.lost.is_empty()));
    !tally.lost.is_empty()
}

fn memory(len: u32, is_sealed: bool) -> File {
    let file = File::from(memfd_create("fuzz", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.set_len(len.into()).unwrap();
    if is_sealed {
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    }
    file
}

pub fn address_seeds() -> Vec<Vec<u8>> {
    texts(&[&victim(0).0.address(), &Shm::new(0, 2).unwrap().address()])
}

/// What `tcp` and `shm` publish.
pub fn addresses(input: &[u8]) -> bool {
    thread_local! {
        static HERE: (Shm, Vec<Local>) = (Shm::new(0, 2).unwrap(), Local::all().unwrap());
    }
    let text = String::from_utf8_lossy(input);
    HERE.with(|(shm, locals)| {
        shm.reaches(&text);
        let address = Address::parse(&text).inspect(|address| {
            address.routes("here", locals);
            let again = Address::parse(&address.to_string()).unwrap();
            assert_eq!(again.to_string(), address.to_string());
        });
        address.is_ok()
    })
}

pub fn verbs_seeds() -> Vec<Vec<u8>> {
    let hello = r#"{"control":"control","receives":16,"rails":[{"number":17,"first_packet":99,"port":{
        "lid":7,"partition_key":65535,"mtu":1024,"reads":16,"message":1073741824,"needs_route_header":false,"gids":[
        {"kind":"Ipv4","index":1,"value":"::ffff:192.0.2.1"},
        {"kind":"InfiniBand","index":0,"value":"fe80::1"}]}}]}"#;
    texts(&[&format!("\0\x03\0{hello}")])
}

/// A message on the control connection: a byte for each word of its header, and then its bytes.
pub fn verbs(input: &[u8]) -> bool {
    let Some((header, bytes)) = input.split_first_chunk() else {
        return false;
    };
    let mut notes = PeerEvents::default();
    notes.received(1, header.map(u32::from), bytes);
    match notes.0.pop_front().expect("each message is a note").1 {
        PeerEvent::Hello(hello) => {
            let (port, mut other) = (&hello.rails[0].port, hello.rails[0].port.clone());
            other.gids.drain(..other.gids.len() / 2);
            drop(port.agree(&other));
            true
        }
        PeerEvent::Lost(why) => {
            assert!(!why.contains(char::is_control));
            false
        }
        _ => false,
    }
}
