//! How rank 0's commands and the other ranks' results travel: over one TCP connection for each
//! rank, because a launcher copies every value of its store to every node, and frees none.
//!
//! The networks may be as bad as the sweep is meant to find. So every message is acknowledged, and
//! a rank whose connection fails uses the launcher's store from then on.

use crate::Result;
use kernel_sim::job::Job;
use kernel_sim::open::Options;
use kernel_sim::{Rank, wait};
use measure::Side;
use measure::connect::socket::{self, Acceptor, Mismatch};
use measure::network::control_transport;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// The longest message. A batch for 4,096 ranks has about 100 KB.
const MAX_MESSAGE: u64 = 64 << 20;
/// Each rank connects this much later than the one before it, so that rank 0 keeps up.
const STAGGER: Duration = Duration::from_micros(500);

/// What rank 0 publishes.
#[derive(Default, Serialize, Deserialize)]
struct Invitation {
    key: [u8; 16],
    /// Best first.
    addresses: Vec<SocketAddr>,
}

/// A connection that does not block, and how far the current message has got on it.
struct Link {
    stream: BufReader<TcpStream>,
    sent: usize,
    received: Vec<u8>,
}

impl Link {
    fn new(stream: TcpStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            sent: 0,
            received: Vec::new(),
        }
    }

    /// Goes on sending `line`.
    fn send(&mut self, line: &[u8]) -> io::Result<()> {
        while self.sent < line.len() {
            self.sent += self.stream.get_mut().write(&line[self.sent..])?;
        }
        Ok(())
    }

    /// Goes on receiving a line.
    fn receive(&mut self) -> io::Result<()> {
        if !self.has_line() {
            let room = MAX_MESSAGE - self.received.len() as u64;
            (&mut self.stream)
                .take(room)
                .read_until(b'\n', &mut self.received)?;
        }
        (self.has_line().then_some(())).ok_or(ErrorKind::UnexpectedEof.into())
    }

    fn has_line(&self) -> bool {
        self.received.ends_with(b"\n")
    }
}

/// One rank's connections.
pub struct Control {
    job: Job,
    /// At rank 0, one for each other rank; elsewhere, the one to rank 0. A failed one is `None`.
    links: Vec<Option<Link>>,
    /// How long a message may take.
    patience: Duration,
    /// Counts messages, to make their keys unique.
    serial: u32,
}

impl Control {
    /// Every rank calls this. Rank 0 listens only until it returns.
    pub fn open(job: &Job, network: &Options, is_one_node: bool) -> Result<Self> {
        let ours = own_addresses(network, is_one_node)?;
        Self::open_at(job, &ours, is_one_node, network.peer_timeout)
    }

    fn open_at(job: &Job, ours: &[IpAddr], is_one_node: bool, patience: Duration) -> Result<Self> {
        let mut control = Self {
            job: job.clone(),
            links: Vec::new(),
            patience,
            serial: 0,
        };
        match job.rank() {
            0 => control.accept_all(ours, is_one_node)?,
            _ => control.connect(if is_one_node { &[] } else { ours })?,
        }
        Ok(control)
    }

    fn accept_all(&mut self, ours: &[IpAddr], is_one_node: bool) -> Result<()> {
        self.links
            .resize_with(self.job.size() as usize - 1, || None);
        let listen = |&first: &IpAddr| socket::listen(is_one_node.then_some(first), 0).ok();
        let Some(listener) = ours.first().and_then(listen) else {
            // This machine has no TCP, so every rank uses the store.
            self.job
                .exchange("control", Some(&Invitation::default()), 0..0)?;
            return Ok(self.job.barrier()?);
        };
        let (port, mut key) = (listener.local_addr()?.port(), [0; 16]);
        getrandom::fill(&mut key)?;
        let addresses = ours.iter().map(|&ip| SocketAddr::new(ip, port)).collect();
        let mut acceptor = Acceptor::new(listener, &key)?;
        let (job, invitation) = (&self.job, Invitation { key, addresses });
        job.exchange("control", Some(&invitation), 0..0)?;
        let mut unnamed = Vec::new();
        let mut accept = || {
            let greeted = acceptor.poll(Some(1)).into_iter();
            unnamed.extend(greeted.filter_map(|it| Some(Some(Link::new(it.1.ok()?)))));
            (!acceptor.is_greeting()).then_some(())
        };
        // Each rank enters the barrier once it has connected or given up.
        thread::scope(|scope| {
            let settled = scope.spawn(|| job.barrier());
            while !settled.is_finished() {
                accept();
            }
            settled.join().expect("a barrier does not panic")
        })?;
        // Our side of a greeting may end just after the rank's.
        wait::retry(self.patience / 2, accept);
        let names = take(&mut unnamed, self.patience);
        for (link, name) in unnamed.into_iter().zip(names) {
            let rank = name.and_then(|it| serde_json::from_slice::<usize>(&it).ok());
            if let Some(place) = rank.and_then(|it| self.links.get_mut(it.checked_sub(1)?)) {
                *place = link;
            }
        }
        Ok(())
    }

    /// An address that is also `ours`, such as a container bridge's, would not lead to another node.
    fn connect(&mut self, ours: &[IpAddr]) -> Result<()> {
        let invitation = self.job.exchange("control", None, 0..1)?.remove(0);
        let Invitation { key, addresses } = invitation;
        let mut untried = VecDeque::from_iter(addresses);
        untried.retain(|it| !ours.contains(&it.ip()));
        thread::sleep(STAGGER * self.job.rank());
        let (deadline, mut link) = (Instant::now() + self.patience, None);
        while let Some(address) = untried.pop_front()
            && link.is_none()
            && Instant::now() < deadline
        {
            let greet = |stream| (socket::greet(&stream, Side::Client, &key), stream);
            match socket::connect_once(address).map(greet) {
                Ok((Ok(()), stream)) => link = Some(Link::new(stream)),
                // Rank 0 may be busy with the other ranks.
                Ok((Err(Mismatch::Unknown(_)), _)) => untried.push_back(address),
                Err(error) if error.kind() == ErrorKind::TimedOut => untried.push_back(address),
                _ => {}
            }
        }
        self.job.barrier()?;
        self.links = vec![link];
        give(&mut self.links, &line(&self.job.rank())?, self.patience);
        Ok(())
    }

    /// Gives every rank the `value` that rank 0 has. The ranks must come here at about one time.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&mut self, value: Option<T>) -> Result<T> {
        let name = self.next_name();
        let Some(value) = value else {
            let received = take(&mut self.links, self.patience).remove(0);
            self.job.fence()?;
            return self.decode(received, 0, &name);
        };
        self.give_or_publish(&name, &value).map(|()| value)
    }

    /// Gives rank 0 every rank's `value`, and the others nothing. They too must come at about one time.
    pub fn gather<T: Serialize + DeserializeOwned>(&mut self, value: T) -> Result<Vec<T>> {
        let name = self.next_name();
        if self.job.rank() > 0 {
            return self.give_or_publish(&name, &value).map(|()| Vec::new());
        }
        let received = take(&mut self.links, self.patience).into_iter().zip(1..);
        self.job.fence()?;
        let others = received.map(|(line, rank)| self.decode(line, rank, &name));
        [Ok(value)].into_iter().chain(others).collect()
    }

    fn next_name(&mut self) -> String {
        self.serial += 1;
        format!("control-{}", self.serial)
    }

    /// A rank that lacks the value has not acknowledged it, and so will find it in the store.
    fn give_or_publish(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let line = line(value)?;
        give(&mut self.links, &line, self.patience);
        if self.links.iter().any(Option::is_none) {
            self.job.publish(name, &line)?;
        }
        Ok(self.job.fence()?)
    }

    fn decode<T: DeserializeOwned>(
        &self,
        line: Option<Vec<u8>>,
        from: Rank,
        name: &str,
    ) -> Result<T> {
        let line = line.map_or_else(|| self.job.get_from(from, name), Ok)?;
        Ok(serde_json::from_slice(&line)?)
    }
}

/// This node's addresses. Those of the interface under test come last, so that its faults are
/// least likely to delay the sweep.
fn own_addresses(network: &Options, is_one_node: bool) -> Result<Vec<IpAddr>> {
    if is_one_node {
        return Ok(vec![Ipv4Addr::LOCALHOST.into()]);
    }
    let tcp = transports::named(control_transport(false))?;
    let mut ports = tcp.inventory(&Options::default()).ports;
    ports.sort_by_key(|port| network.interface.as_ref() == Some(&port.name));
    Ok(ports.into_iter().flat_map(|port| port.addresses).collect())
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// Sends `line` on all `links`, and closes those on which it is not acknowledged.
fn give(links: &mut [Option<Link>], line: &[u8], patience: Duration) {
    converse(links, patience, |link| {
        link.send(line).and_then(|()| link.receive())
    });
}

/// Receives a line on each of the `links` that brings one, and closes the others.
fn take(links: &mut [Option<Link>], patience: Duration) -> Vec<Option<Vec<u8>>> {
    converse(links, patience, |link| {
        link.receive().and_then(|()| link.send(b"\n"))
    })
}

/// Repeats `step` on all `links` side by side until it no longer would block, and gives the line that
/// each has received. A link that fails, or takes too long, is closed.
fn converse(
    links: &mut [Option<Link>],
    patience: Duration,
    step: impl Fn(&mut Link) -> io::Result<()>,
) -> Vec<Option<Vec<u8>>> {
    let mut lines = vec![None; links.len()];
    let mut busy = Vec::from_iter(links.iter_mut().zip(&mut lines));
    wait::retry(patience, || {
        busy.retain_mut(|(slot, line)| {
            let Some(link) = slot else { return false };
            match step(link) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                Err(_) => **slot = None,
                Ok(()) => (link.sent, **line) = (0, Some(std::mem::take(&mut link.received))),
            }
            false
        });
        busy.is_empty().then_some(())
    });
    busy.into_iter().for_each(|(slot, _)| *slot = None);
    lines
}

#[test]
fn a_rank_whose_connection_fails_or_falls_silent_goes_through_the_store() {
    use std::os::unix::net::UnixStream;
    let (served, own): (Vec<_>, Vec<_>) = (0..4).map(|_| UnixStream::pair().unwrap()).unzip();
    kernel_sim::job::serve(served, |_| {}).unwrap();
    let take_part = |socket, rank| {
        let job = Job::over(socket, rank, 4).unwrap();
        let mut control = Control::open(&job, &Options::default(), true).unwrap();
        // It is longer than a socket holds.
        let long = (rank == 0).then(|| "x".repeat(5 << 20));
        assert_eq!(control.broadcast(long).unwrap().len(), 5 << 20);
        assert!(control.links.iter().all(Option::is_some));

        control.patience = Duration::from_millis(200);
        let _silent = control.links[0].take_if(|_| rank == 2);
        drop(control.links[0].take_if(|_| rank == 3));
        for round in 0..2 {
            let tens = control.gather(10 * rank + round).unwrap();
            assert_eq!(tens, [0, 10, 20, 30].map(|it| it + round)[..tens.len()]);
            assert_eq!(tens.len(), if rank == 0 { 4 } else { 0 });
            let command = control.broadcast((rank == 0).then_some(round));
            assert_eq!(command.unwrap(), round);
        }
    };
    thread::scope(|scope| {
        for (socket, rank) in own.into_iter().zip(0..) {
            scope.spawn(move || take_part(socket, rank));
        }
    });
}

#[test]
fn ranks_that_have_no_address_use_the_store() {
    use std::os::unix::net::UnixStream;
    let (served, own): (Vec<_>, Vec<_>) = (0..2).map(|_| UnixStream::pair().unwrap()).unzip();
    kernel_sim::job::serve(served, |_| {}).unwrap();
    let take_part = |socket, rank| {
        let job = Job::over(socket, rank, 2).unwrap();
        let mut control = Control::open_at(&job, &[], false, Duration::from_secs(30)).unwrap();
        assert!(matches!(control.links[..], [None]));
        assert_eq!(control.broadcast((rank == 0).then_some(7)).unwrap(), 7);
        assert_eq!(
            control.gather(rank).unwrap(),
            [&[0, 1][..], &[]][rank as usize]
        );
    };
    thread::scope(|scope| {
        for (socket, rank) in own.into_iter().zip(0..) {
            scope.spawn(move || take_part(socket, rank));
        }
    });
}
