//! The control channel between a server and a client: TCP, after a greeting that authenticates both.
//!
//! Each side sends `GREETING` and a random challenge, and then proves that it has the key. The
//! key is never sent. Without one, the key is empty.
//!
//! Whoever has a proof can guess the key offline. So keys must be long, and the server sends its
//! proof only to a client that has sent a good one.

use crate::error::{Error, Result, forbid};
use crate::output::complain;
use crate::side::Side;
use hmac_sha256::HMAC;
use kernel_sim::wait;
use nix::poll::{PollFd, PollFlags, poll};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// As long as the version that a stock perftest sends first, so that it answers with its own.
const GREETING: &[u8; 16] = b"devmpi measure 2";
const GREETING_TIME: Duration = Duration::from_millis(1800);
/// How long a client waits for its server to start.
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// How many clients are greeted at once.
const MAX_CLIENTS: usize = 64;
/// All the nodes of a job may connect at once.
const BACKLOG: i32 = 4096;
const SHORTEST_KEY: usize = 16;

/// Why a greeting failed. The words follow a name for the other end.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Mismatch {
    #[error("is a stock perftest: both ends must be devmpi's")]
    Stock,
    #[error("is another version of devmpi: run the same at both ends")]
    Version,
    #[error("did not greet us as devmpi does: both ends must be devmpi's")]
    Unknown(#[from] io::Error),
    #[error("has another key: give both ends the same --key-file or DEVMPI_KEY")]
    Key,
}

/// The key in `file`, or else in the environment.
pub fn key(file: Option<&Path>) -> Result<Vec<u8>> {
    let key = match file {
        Some(path) => std::fs::read(path)
            .map_err(|error| Error::Local(format!("cannot read {path:?}: {error}")))?,
        None => std::env::var_os("DEVMPI_KEY")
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

/// Fails unless all the bytes come by the `deadline`. The stream must not block.
fn read<const N: usize>(stream: &TcpStream, deadline: Instant) -> io::Result<[u8; N]> {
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
    let deadline = Instant::now() + GREETING_TIME;
    stream.set_nodelay(true)?;
    // The few bytes that we write always have room.
    stream.set_nonblocking(true)?;
    stream.write_all(GREETING)?;
    match read::<16>(stream, deadline)? {
        theirs if theirs == *GREETING => {}
        theirs if theirs[..15] == GREETING[..15] => return Err(Mismatch::Version),
        [b'0'..=b'9', b'.', ..] => return Err(Mismatch::Stock),
        _ => return Err(Mismatch::Unknown(ErrorKind::InvalidData.into())),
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
    let stream = TcpStream::connect_timeout(&address, CONNECT_TIME / 2)?;
    // On one host, the kernel may give the client the very port that it connects to.
    match stream.local_addr()? == address {
        true => Err(ErrorKind::ConnectionRefused.into()),
        false => Ok(stream),
    }
}

/// Connects to a server, which may start a little later.
pub fn connect(host: &str, port: u16, key: &[u8]) -> Result<TcpStream> {
    let addresses = (host, port).to_socket_addrs();
    let addresses =
        addresses.map_err(|error| Error::Local(format!("cannot find {host}: {error}")))?;
    let mut addresses = Vec::from_iter(addresses).into_iter().cycle();
    let mut failure = io::Error::other("it has no address");
    let attempt = || {
        let address = addresses.next()?;
        let stream = connect_once(address).map_err(|error| failure = error);
        Some((stream.ok()?, address))
    };
    let (stream, address) = wait::retry(CONNECT_TIME, attempt)
        .ok_or_else(|| Error::Local(format!("cannot connect to {host} port {port}: {failure}")))?;
    let greeted = greet(&stream, Side::Client, key).map(|()| stream);
    greeted.map_err(|it| Error::Local(format!("the server at {address} {it}")))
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

/// Greets a listener's clients side by side, so that a silent one delays nobody.
pub struct Acceptor {
    listener: TcpListener,
    key: Vec<u8>,
    greetings: Vec<JoinHandle<Greeted>>,
}

impl Acceptor {
    /// Admits the clients that have `key`.
    pub fn new(listener: TcpListener, key: &[u8]) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            key: key.to_vec(),
            greetings: Vec::new(),
        })
    }

    /// Whether a greeting is under way.
    pub fn is_greeting(&self) -> bool {
        !self.greetings.is_empty()
    }

    /// Waits for at most `limit_ms`, and gives the greetings that have ended, which may be none.
    pub fn poll(&mut self, limit_ms: Option<u8>) -> Vec<Greeted> {
        let mut watched = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
        let limit_ms = self.is_greeting().then_some(1).or(limit_ms);
        let _accept_tells = poll(&mut watched, limit_ms);
        if let Ok((stream, from)) = self.listener.accept()
            && self.greetings.len() < MAX_CLIENTS
        {
            let (key, from) = (self.key.clone(), from.ip().to_canonical());
            let greeting = move || (from, greet(&stream, Side::Server, &key).map(|()| stream));
            self.greetings.push(thread::spawn(greeting));
        }
        let ended = self.greetings.extract_if(.., |it| it.is_finished());
        Vec::from_iter(ended.map(|it| it.join().expect("a greeting does not panic")))
    }
}

/// Waits for a client that has the key. Other clients are reported and closed.
/// Where no key is needed, an incompatible client ends the wait, or its script would hang.
pub fn accept(listener: TcpListener, key: &[u8]) -> Result<TcpStream> {
    let mut acceptor = Acceptor::new(listener, key).map_err(Error::local)?;
    loop {
        for (from, greeted) in acceptor.poll(None) {
            let mismatch = match greeted {
                Ok(stream) => return Ok(stream),
                Err(mismatch) => mismatch,
            };
            let problem = format!("the client at {from} {mismatch}");
            match mismatch {
                Mismatch::Stock | Mismatch::Version if key.is_empty() => {
                    return Err(Error::Local(problem));
                }
                _ => complain(problem),
            }
        }
    }
}
