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
const RETRY: Duration = Duration::from_millis(20);
const MAX_CLIENTS: usize = 64;
const SHORTEST_KEY: usize = 16;

#[derive(Debug, thiserror::Error)]
enum Mismatch {
    #[error("is a stock perftest: both ends must be devmpi's")]
    Stock,
    #[error("is another version of devmpi: run the same at both ends")]
    Version,
    #[error("did not greet us as devmpi does: both ends must be devmpi's")]
    Unknown,
    #[error("has another key: give both ends the same --key-file or DEVMPI_KEY")]
    Key,
}

impl From<io::Error> for Mismatch {
    fn from(_: io::Error) -> Self {
        Self::Unknown
    }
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

fn read<const N: usize>(mut stream: &TcpStream, deadline: Instant) -> io::Result<[u8; N]> {
    let (mut bytes, mut len) = ([0; N], 0);
    while len < N {
        // No time left is refused as invalid, which ends the greeting as well.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut bytes[len..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => len += result?,
        }
    }
    Ok(bytes)
}

fn greet(mut stream: &TcpStream, side: Side, key: &[u8]) -> Result<(), Mismatch> {
    let deadline = Instant::now() + GREETING_TIME;
    stream.set_nodelay(true)?;
    stream.write_all(GREETING)?;
    match read::<16>(stream, deadline)? {
        theirs if theirs == *GREETING => {}
        theirs if theirs[..15] == GREETING[..15] => return Err(Mismatch::Version),
        [b'0'..=b'9', b'.', ..] => return Err(Mismatch::Stock),
        _ => return Err(Mismatch::Unknown),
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

/// Makes a stream a control channel, which fails once the other host has been silent for `timeout`.
pub fn make_channel(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    let probe = (timeout / 4).max(Duration::from_secs(1));
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(timeout))?;
    stream.set_nonblocking(true)
}

/// Connects to a server, which may start a little later.
pub fn connect(host: &str, port: u16, key: &[u8]) -> Result<TcpStream> {
    let addresses = (host, port).to_socket_addrs();
    let addresses =
        addresses.map_err(|error| Error::Local(format!("cannot find {host}: {error}")))?;
    let start = Instant::now();
    for address in addresses.collect::<Vec<_>>().iter().cycle() {
        match TcpStream::connect_timeout(address, CONNECT_TIME / 2) {
            // On one host, the kernel may give the client the very port that it connects to.
            Ok(stream) if stream.local_addr().ok() == Some(*address) => {}
            Ok(stream) => {
                let greeted = greet(&stream, Side::Client, key).map(|()| stream);
                return greeted.map_err(|it| Error::Local(format!("the server at {address} {it}")));
            }
            Err(_) if start.elapsed() < CONNECT_TIME => thread::sleep(RETRY),
            Err(error) => {
                return Err(Error::Local(format!(
                    "cannot connect to {host} port {port}: {error}"
                )));
            }
        }
    }
    Err(Error::Local(format!("{host} has no address")))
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
        socket.listen(MAX_CLIENTS as _)?;
        Ok(socket.into())
    };
    let everywhere =
        || on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into()));
    let listener = address.map_or_else(everywhere, on);
    listener.map_err(|error| Error::Local(format!("cannot listen on port {port}: {error}")))
}

/// Waits for a client that has the key. Other clients are reported and closed, and delay nobody.
/// Where no key is needed, an incompatible client ends the wait, or its script would hang.
pub fn accept(listener: TcpListener, key: &[u8]) -> Result<TcpStream> {
    let mut clients: Vec<(SocketAddr, JoinHandle<_>)> = Vec::new();
    listener.set_nonblocking(true).map_err(Error::local)?;
    loop {
        let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        let _accept_tells = poll(&mut watched, (!clients.is_empty()).then_some(1u8));
        if let Ok((stream, from)) = listener.accept()
            && clients.len() < MAX_CLIENTS
        {
            let key = key.to_vec();
            let greeting = move || greet(&stream, Side::Server, &key).map(|()| stream);
            clients.push((from, thread::spawn(greeting)));
        }
        for (from, greeting) in clients.extract_if(.., |(_, it)| it.is_finished()) {
            let mismatch = match greeting.join().expect("a greeting does not panic") {
                Ok(stream) => return Ok(stream),
                Err(mismatch) => mismatch,
            };
            let problem = format!("the client at {} {mismatch}", from.ip().to_canonical());
            match mismatch {
                Mismatch::Stock | Mismatch::Version if key.is_empty() => {
                    return Err(Error::Local(problem));
                }
                _ => complain(problem),
            }
        }
    }
}
