//! One stream of bytes each way between two ranks, whoever connected.
//!
//! A rank that is computing answers no handshake, so a caller writes as soon as the peer's
//! kernel has answered. If both ranks connect, the lower's socket wins, because replies on one socket
//! carry each other's acknowledgements. The higher goes on there from the byte that it had
//! reached, and the lower first reads the losing socket to its end.
//!
//! A second socket carries nothing but keepalive. The stream cannot do that job:
//! with a full window its probes come minutes apart, and `TCP_USER_TIMEOUT` would take a peer
//! that merely reads nothing for a dead one.

use super::connector::Connector;
use super::listener::Accepted;
use super::socket::{Socket, Sockets, is_transient, token};
use super::wire::{Awaited, hostile, out_of_descriptors, role};
use kernel_sim::memory::{Sink, Source, read_socket, write_socket};
use kernel_sim::{Rank, clock};
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Duration;

/// Longer than the peer's kernel takes to answer within a cluster.
const ROUND_TRIP: Duration = Duration::from_millis(5);

/// What must come before the frames on the stream can be read.
#[derive(Default)]
enum Stage {
    /// We opened it: the answer.
    Asked(Awaited),
    /// The answer came at `since`: `earlier` bytes on the losing socket.
    Behind { earlier: u64, since: u64 },
    #[default]
    Open,
}

#[derive(Default)]
pub struct Connection {
    peer: Rank,
    /// Whether our rank is below the peer's.
    is_lower: bool,
    peer_timeout: Duration,
    connector: Option<Connector>,
    pub stream: Option<Socket>,
    stage: Stage,
    keepalive: Option<Socket>,
    /// The higher rank's stream, when both connected.
    loser: Option<Socket>,
    has_accepted: bool,
    wakes_for_room: bool,
    has_nagle: bool,
    written: u64,
    read_from_loser: u64,
    /// Why the stream ends after what has already arrived.
    failure: Option<io::Error>,
}

impl Connection {
    pub fn new(set: &Sockets, peer: Rank) -> Self {
        Self {
            peer,
            is_lower: set.rank < peer,
            peer_timeout: set.peer_timeout,
            ..Self::default()
        }
    }

    pub fn is_writable(&self) -> bool {
        self.stream.is_some() && self.failure.is_none()
    }

    pub fn connect(&mut self, connector: Connector) {
        self.connector = Some(connector);
        // Otherwise the first message would wait for the caller's next call, however far off.
        kernel_sim::wait::retry(ROUND_TRIP, || {
            self.tend();
            self.connector.is_none().then_some(())
        });
    }

    /// Looks at every socket that carries no frames.
    pub fn tend(&mut self) {
        self.try_tend().unwrap_or_else(|error| self.fail(error));
    }

    fn try_tend(&mut self) -> io::Result<()> {
        if let Some(connector) = &mut self.connector
            && let Some([stream, keepalive]) = connector.advance()?
        {
            let address = self.connector.take().expect("it has connected").address;
            stream.greet(role::STREAM, address.caller_key, 0)?;
            keepalive.greet(role::KEEPALIVE, address.caller_key, 0)?;
            stream.wake(token::STREAM, self.peer, false)?;
            (self.stream, self.stage) = (Some(stream), Stage::Asked(Awaited::new(address.answer)));
            self.set_keepalive(keepalive, self.is_lower)?;
        }
        reap(&mut self.keepalive)?;
        match self.is_lower {
            true => Ok(()),
            false => reap(&mut self.loser),
        }
    }

    fn set_keepalive(&mut self, keepalive: Socket, is_lowers: bool) -> io::Result<()> {
        if self.keepalive.is_none() || is_lowers {
            // Keepalive does not start while the greeting is unacknowledged.
            keepalive.set_tcp_user_timeout(Some(self.peer_timeout))?;
            keepalive.wake(token::ASIDE, self.peer, false)?;
            self.keepalive = Some(keepalive);
        }
        Ok(())
    }

    /// Takes a socket that the peer opened. Returns whether there may be more to read.
    pub fn adopt(&mut self, caller: Accepted, answer: u128) -> bool {
        let is_open = self.stream.is_some() && matches!(self.stage, Stage::Open);
        let is_wanted = !(self.has_accepted || is_open);
        let is_stream = caller.role == role::STREAM && is_wanted;
        let Some(socket) = caller.socket else {
            self.fail(out_of_descriptors("this rank"));
            return false;
        };
        let outcome = match caller.role {
            role::KEEPALIVE => self.set_keepalive(socket, !self.is_lower),
            _ if is_stream => self.adopt_stream(socket, answer),
            _ => Ok(()),
        };
        outcome.unwrap_or_else(|error| self.fail(error));
        is_stream
    }

    fn adopt_stream(&mut self, socket: Socket, answer: u128) -> io::Result<()> {
        (self.has_accepted, self.connector) = (true, None);
        socket.wake(token::STREAM, self.peer, false)?;
        if self.stream.is_some() && self.is_lower {
            self.loser = Some(socket);
            return Ok(());
        }
        // A peer that has sent its messages and gone cannot be answered, but can still be read.
        let answered = socket.greet(role::ANSWER, answer, self.written);
        self.set_nagle(false);
        (self.stage, self.wakes_for_room) = (Stage::Open, false);
        self.loser = self.stream.replace(socket);
        match &self.loser {
            // It stays open until the peer has read it, since the kernel gives up on orphans.
            Some(loser) => {
                loser.wake(token::ASIDE, self.peer, false)?;
                loser.shutdown(Shutdown::Write)?;
            }
            // A failure to connect no longer matters.
            None => self.failure = None,
        }
        answered
    }

    /// Makes the stream end after the bytes that are already here.
    pub fn fail(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
        self.connector = None;
        self.stream.iter().chain(&self.loser).for_each(|socket| {
            // One that is already reset has ended as it is.
            let _ = socket.shutdown(Shutdown::Read);
        });
    }

    /// Reads what has arrived, perhaps nothing. An error is the end.
    pub fn read(&mut self, parts: &[Sink]) -> io::Result<usize> {
        match self.read_in_order(parts) {
            Err(error) if is_transient(&error) => self.failure.take().map_or(Ok(0), Err),
            // A peer that turns us away says why, and what else fails then follows from that.
            Err(error) => Err(match reap(&mut self.keepalive) {
                Err(refusal) if refusal.kind() == ErrorKind::QuotaExceeded => refusal,
                _ if error.kind() == ErrorKind::QuotaExceeded => error,
                _ => self.failure.take().unwrap_or(error),
            }),
            count => count,
        }
    }

    fn read_in_order(&mut self, parts: &[Sink]) -> io::Result<usize> {
        if let Some(loser) = self.loser.as_ref().filter(|_| self.is_lower) {
            match read(loser, parts) {
                Err(error) if !is_transient(&error) => self.loser = None,
                count => return count.inspect(|&count| self.read_from_loser += count as u64),
            }
        }
        let stream = self.stream.as_ref().ok_or(ErrorKind::WouldBlock)?;
        if let Stage::Asked(answer) = &mut self.stage {
            let answer = answer.read(&**stream)?;
            if answer.role.get() == role::FULL {
                return Err(out_of_descriptors("it"));
            }
            let (earlier, since) = (answer.earlier.get(), clock::now());
            self.stage = Stage::Behind { earlier, since };
        }
        if let Stage::Behind { earlier, since } = self.stage {
            if earlier != self.read_from_loser {
                let may_come = !self.has_accepted && clock::since(since) < self.peer_timeout;
                return Err(match may_come {
                    true => ErrorKind::WouldBlock.into(),
                    false => hostile("a stream with a gap"),
                });
            }
            self.stage = Stage::Open;
        }
        read(stream, parts)
    }

    /// Writes what fits, perhaps nothing. A failure shows once the input has been read.
    pub fn write(&mut self, parts: &[Source]) -> usize {
        let Some(stream) = self.stream.as_ref().filter(|_| self.failure.is_none()) else {
            return 0;
        };
        match write_socket(stream.as_fd(), parts) {
            Ok(count) => {
                self.written += count as u64;
                return count;
            }
            Err(error) if is_transient(&error) => {}
            Err(error) => self.fail(error),
        }
        0
    }

    /// Says whether room for output should end a sleep.
    pub fn wake_for_room(&mut self, wanted: bool) {
        if self.wakes_for_room != wanted
            && let Some(stream) = &self.stream
        {
            self.wakes_for_room = wanted;
            let outcome = stream.wake(token::STREAM, self.peer, wanted);
            outcome.unwrap_or_else(|error| self.fail(error));
        }
    }

    /// Lets the kernel hold short writes while an earlier one is unacknowledged. Turning that off
    /// sends what it holds. See `TCP_NODELAY` in tcp(7).
    pub fn set_nagle(&mut self, wanted: bool) {
        if let Some(stream) = self.stream.as_ref().filter(|_| self.has_nagle != wanted) {
            self.has_nagle = wanted;
            let outcome = stream.set_tcp_nodelay(!wanted);
            outcome.unwrap_or_else(|error| self.fail(error));
        }
    }

    /// Sends the acknowledgement that the kernel has put off, if there is one.
    pub fn acknowledge(&self) {
        for socket in self.stream.iter().chain(&self.loser) {
            // Without it the acknowledgement only comes later.
            let _ = socket.set_tcp_quickack(true);
        }
    }

    /// The bytes written that have not reached the peer's kernel.
    pub fn undelivered(&self) -> usize {
        let sockets = self.stream.iter().chain(&self.loser);
        sockets.map(Socket::unacknowledged).sum()
    }
}

fn read(socket: &Socket, parts: &[Sink]) -> io::Result<usize> {
    match read_socket(socket.as_fd(), parts)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}

/// Closes a socket on which nothing but a refusal can come, if the peer has.
fn reap(slot: &mut Option<Socket>) -> io::Result<()> {
    let Some(socket) = slot.take() else {
        return Ok(());
    };
    match (&*socket).read(&mut [0]) {
        Err(error) if is_transient(&error) => *slot = Some(socket),
        Err(error) => return Err(error),
        Ok(0) => {}
        Ok(_) => return Err(out_of_descriptors("it")),
    }
    Ok(())
}
