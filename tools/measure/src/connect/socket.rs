//! The control channel between a server and a client: TCP, after a greeting that authenticates both.
//!
//! Each side sends `GREETING` and a random challenge, and then proves that it has the key. The
//! key is never sent. Without one, the key is empty.
//!
//! Whoever has a proof can guess the key offline. So keys must be long, and the server sends its
//! proof only to a client that has sent a good one.

use crate::end::Channel;
use crate::error::{Error, Result, forbid};
use crate::side::Side;
use hmac_sha256::HMAC;
use kernel_sim::wait;
use nix::poll::{PollFd, PollFlags, poll};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A stock perftest takes this for our version, and answers with its own. From 6.28 it would go on to
/// send a structure that depends on how it was built. Our own version follows the `v`.
const GREETING: &[u8; 16] = b"6.20 devmpi v3\0\0";
/// A stock `ib_write_bw` is silent for its first second.
const GREETING_TIME: Duration = Duration::from_secs(5);
/// How long a client waits for its server to start.
pub(super) const CONNECT_TIME: Duration = Duration::from_secs(5);
/// How many clients are greeted at once.
const MAX_CLIENTS: usize = 64;
/// Past that, each further address gets one greeting, so that silent strangers lock nobody out.
const MAX_ADDRESSES: usize = 256;
/// All the nodes of a job may connect at once.
const BACKLOG: i32 = 4096;
const SHORTEST_KEY: usize = 16;
const LONGEST_KEY: u64 = 1 << 20;
/// The variable that holds the key when no file does.
pub const KEY_VARIABLE: &str = "DEVMPI_KEY";

/// Why a greeting failed. The words follow a name for the other end.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Mismatch {
    #[error("is a stock perftest {0}, which has no such test")]
    Stock(String),
    #[error("is a stock perftest, which cannot prove a key: unset --key-file and DEVMPI_KEY")]
    Keyless,
    #[error("is another version of devmpi: run the same at both ends")]
    Version,
    #[error("did not greet us as devmpi or perftest does")]
    Unknown(#[from] io::Error),
    #[error("has another key: give both ends the same --key-file or DEVMPI_KEY")]
    Key,
}

/// The key in `file`, or else in the environment.
pub fn key(file: Option<&Path>) -> Result<Vec<u8>> {
    let key = match file {
        Some(path) => read_key(path)
            .map_err(|error| Error::Local(format!("cannot read {path:?}: {error}")))?,
        None => std::env::var_os(KEY_VARIABLE)
            .unwrap_or_default()
            .into_vec(),
    };
    let (is_wanted, key) = (file.is_some() || !key.is_empty(), key.trim_ascii());
    let guessable = format_args!(
        "a key of under {SHORTEST_KEY} bytes can be guessed: \
         make one with `head -c 18 /dev/urandom | base64`"
    );
    forbid(is_wanted && key.len() < SHORTEST_KEY, guessable).map(|()| key.to_vec())
}

fn read_key(path: &Path) -> io::Result<Vec<u8>> {
    let mut key = Vec::new();
    File::open(path)?
        .take(LONGEST_KEY + 1)
        .read_to_end(&mut key)?;
    if key.len() as u64 > LONGEST_KEY {
        return Err(io::Error::other("a key has at most 1 MiB"));
    }
    // Some editors begin a file with a byte order mark.
    Ok(key
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&key)
        .to_vec())
}

/// Fails unless all the bytes come by the `deadline`. The stream must not block.
fn read<const N: usize>(stream: &mut impl Channel, deadline: Instant) -> io::Result<[u8; N]> {
    let (mut rest, mut bytes) = (stream.take(N as u64), Vec::new());
    let whole = || match rest.read_to_end(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        ended => Some(ended),
    };
    wait::retry(deadline.saturating_duration_since(Instant::now()), whole).transpose()?;
    bytes.try_into().or(Err(ErrorKind::UnexpectedEof.into()))
}

/// Greets the other end, and proves the key to it. The stream is left non-blocking.
pub fn greet(mut stream: &TcpStream, side: Side, key: &[u8]) -> Result<(), Mismatch> {
    prepare(stream)?;
    greet_over(&mut stream, side, key)
}

/// Makes a connection fit to be a control channel.
pub(super) fn prepare(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)
}

/// The few bytes that this writes always have room. The client speaks first, as iWARP requires.
pub(super) fn greet_over(
    stream: &mut impl Channel,
    side: Side,
    key: &[u8],
) -> Result<(), Mismatch> {
    let deadline = Instant::now() + GREETING_TIME;
    if side == Side::Client {
        stream.write_all(GREETING)?;
    }
    let theirs = read::<16>(stream, deadline)?;
    if side == Side::Server {
        stream.write_all(GREETING)?;
    }
    if theirs != *GREETING {
        return Err(match crate::stock::version(&theirs) {
            Some(version) => Mismatch::Stock(version),
            None if theirs.windows(6).any(|it| it == b"devmpi") => Mismatch::Version,
            None => Mismatch::Unknown(ErrorKind::InvalidData.into()),
        });
    }
    let mut ours = [0; 16];
    getrandom::fill(&mut ours).map_err(io::Error::from)?;
    stream.write_all(&ours)?;
    let challenges = side.arrange(ours, read(stream, deadline)?);
    let signed = |by: Side| [challenges.as_flattened(), &[by as u8]].concat();
    let proof = HMAC::mac(signed(side), key);
    if side == Side::Client {
        stream.write_all(&proof)?;
    }
    let is_proof = HMAC::verify(signed(side.other()), key, &read(stream, deadline)?);
    if side == Side::Server {
        stream.write_all(&if is_proof { proof } else { [0; 32] })?;
    }
    is_proof.then_some(()).ok_or(Mismatch::Key)
}

/// Makes a connection fail once the other host has been silent for `timeout`.
pub fn limit_silence(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    let probe = (timeout / 4).max(Duration::from_secs(1));
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(timeout))
}

/// Makes one attempt to connect, of a few seconds at most.
pub fn connect_once(address: SocketAddr) -> io::Result<TcpStream> {
    connect_from(None, address)
}

pub(super) fn connect_from(source: Option<IpAddr>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if let Some(source) = source {
        let unusable = |error| io::Error::other(format!("cannot use {source} here: {error}"));
        socket
            .bind(&SocketAddr::new(source, 0).into())
            .map_err(unusable)?;
    }
    socket.connect_timeout(&address.into(), CONNECT_TIME / 2)?;
    let stream = TcpStream::from(socket);
    // On one host, the kernel may give the client the very port that it connects to.
    match stream.local_addr()? == address {
        true => Err(ErrorKind::ConnectionRefused.into()),
        false => Ok(stream),
    }
}

/// Listens on one address, or on all of IPv6 and IPv4.
pub fn listen(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    let on = |address: IpAddr| -> io::Result<TcpListener> {
        let address = SocketAddr::new(address, port);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    let everywhere =
        || on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into()));
    let listener = address.map_or_else(everywhere, on);
    listener.map_err(|error| Error::Local(format!("cannot listen on port {port}: {error}")))
}

/// A client's address, and its connection if it has the key.
pub type Greeted = (IpAddr, Result<TcpStream, Mismatch>);

/// A client's address, its connection, and how its greeting ended.
type Caller<S> = (IpAddr, S, Result<(), Mismatch>);

/// Greets clients side by side, so that a silent one delays nobody.
pub(super) struct Greetings<S> {
    key: Vec<u8>,
    threads: Vec<(IpAddr, JoinHandle<Caller<S>>)>,
}

impl<S: Channel + Send + 'static> Greetings<S> {
    pub fn new(key: &[u8]) -> Self {
        let (key, threads) = (key.to_vec(), Vec::new());
        Self { key, threads }
    }

    pub fn start(&mut self, from: IpAddr, mut stream: S) {
        let is_known = self.threads.iter().any(|it| it.0 == from);
        if self.threads.len() < MAX_CLIENTS + if is_known { 0 } else { MAX_ADDRESSES } {
            let key = self.key.clone();
            let thread = thread::Builder::new().spawn(move || {
                let greeting = greet_over(&mut stream, Side::Server, &key);
                (from, stream, greeting)
            });
            // Without a thread the connection is closed, as it is past the limit.
            self.threads.extend(thread.map(|thread| (from, thread)));
        }
    }

    pub fn ended(&mut self) -> Vec<Caller<S>> {
        let ended = self.threads.extract_if(.., |it| it.1.is_finished());
        Vec::from_iter(ended.map(|it| it.1.join().expect("a greeting does not panic")))
    }
}

/// Accepts and greets a listener's clients.
pub struct Acceptor {
    listener: TcpListener,
    greetings: Greetings<TcpStream>,
}

impl Acceptor {
    /// Admits the clients that have `key`.
    pub fn new(listener: TcpListener, key: &[u8]) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let greetings = Greetings::new(key);
        Ok(Self {
            listener,
            greetings,
        })
    }

    /// Whether a greeting is under way.
    pub fn is_greeting(&self) -> bool {
        !self.greetings.threads.is_empty()
    }

    /// Waits for at most `limit_ms`, and gives the greetings that have ended, which may be none.
    pub fn poll(&mut self, limit_ms: Option<u8>) -> Vec<Greeted> {
        let callers = self.poll_streams(limit_ms).into_iter();
        Vec::from_iter(callers.map(|(from, stream, greeting)| (from, greeting.map(|()| stream))))
    }

    /// As [`poll`](Self::poll), with the connections of those that failed too.
    pub(super) fn poll_streams(&mut self, limit_ms: Option<u8>) -> Vec<Caller<TcpStream>> {
        let mut watched = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
        let limit_ms = self.is_greeting().then_some(1).or(limit_ms);
        let _accept_tells = poll(&mut watched, limit_ms);
        if let Ok((stream, from)) = self.listener.accept()
            && prepare(&stream).is_ok()
        {
            self.greetings.start(from.ip().to_canonical(), stream);
        }
        self.greetings.ended()
    }
}

#[test]
fn silent_clients_at_one_address_leave_room_for_another() {
    let listener = listen(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (silent, _) = listener.accept().unwrap();
    let mut greetings = Greetings::new(b"");
    let mut call_from = |last: u8| {
        greetings.start([127, 0, 0, last].into(), silent.try_clone().unwrap());
        greetings.threads.len()
    };
    assert_eq!((0..100).map(|_| call_from(1)).max(), Some(MAX_CLIENTS));
    assert_eq!(
        [2, 2, 3].map(call_from),
        [1, 1, 2].map(|it| MAX_CLIENTS + it)
    );
}
