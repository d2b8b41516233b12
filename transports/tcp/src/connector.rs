//! Finding an address at which the peer's kernel answers.

use super::address::Address;
use super::socket::{Socket, Sockets, is_transient, lacks_descriptor};
use super::wire::out_of_descriptors;
use kernel_sim::{Rank, clock};
use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// How long an address has to itself before the next is tried beside it, as in RFC 8305.
pub const HEAD_START: Duration = Duration::from_millis(250);
/// A rank that connects and then computes is as silent as a stranger, and may be turned away.
const RECONNECTS: u32 = 3;

/// A stream and its keepalive socket.
type Pair = [Socket; 2];

pub struct Connector {
    set: Arc<Sockets>,
    peer: Rank,
    pub address: Address,
    untried: VecDeque<SocketAddr>,
    attempts: Vec<(SocketAddr, Pair)>,
    /// When the latest attempt began.
    began: u64,
    reconnects: u32,
    failures: Vec<String>,
}

impl Connector {
    pub fn new(set: Arc<Sockets>, peer: Rank, address: Address, routes: Vec<SocketAddr>) -> Self {
        Self {
            set,
            peer,
            address,
            untried: routes.into(),
            attempts: Vec::new(),
            began: 0,
            reconnects: 0,
            failures: Vec::new(),
        }
    }

    /// The connected sockets, once there are any.
    pub fn advance(&mut self) -> io::Result<Option<Pair>> {
        loop {
            for (to, pair) in std::mem::take(&mut self.attempts) {
                match is_connected(&pair[0]).and_then(|it| Ok(it & is_connected(&pair[1])?)) {
                    Ok(true) => return Ok(Some(pair)),
                    Ok(false) if clock::since(self.began) < self.set.peer_timeout => {
                        self.attempts.push((to, pair));
                    }
                    Ok(false) => self.fail(to, io::ErrorKind::TimedOut.into()),
                    Err(error) => self.fail(to, error),
                }
            }
            let is_due = self.attempts.is_empty() || clock::since(self.began) >= HEAD_START;
            let Some(to) = self.untried.pop_front_if(|_| is_due) else {
                break;
            };
            self.began = clock::now();
            let connect = || Socket::connect(&self.set, self.peer, to);
            match connect().and_then(|stream| Ok([stream, connect()?])) {
                Ok(pair) => self.attempts.push((to, pair)),
                Err(error) if lacks_descriptor(&error) => {
                    return Err(out_of_descriptors("this rank"));
                }
                Err(error) => self.fail(to, error),
            }
        }
        if !self.attempts.is_empty() {
            return Ok(None);
        }
        Err(io::Error::other(format!(
            "cannot connect to {}: it has ended, or needs another --interface or a way through \
             a firewall",
            self.failures.join(" or ")
        )))
    }

    fn fail(&mut self, to: SocketAddr, error: io::Error) {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), UnexpectedEof | ConnectionReset) && self.reconnects < RECONNECTS {
            self.reconnects += 1;
            self.untried.push_front(to);
        } else {
            let cause = error.raw_os_error().map(nix::errno::Errno::from_raw);
            let cause = cause.map_or(error.to_string(), |it| it.desc().to_lowercase());
            self.failures.push(format!("{to} ({cause})"));
        }
    }
}

fn is_connected(socket: &Socket) -> io::Result<bool> {
    match socket.peek(&mut [MaybeUninit::uninit()]) {
        Err(error) if is_transient(&error) => Ok(socket.peer_addr().is_ok()),
        Err(error) => Err(error),
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(_) => Err(io::Error::other("another service answers")),
    }
}
