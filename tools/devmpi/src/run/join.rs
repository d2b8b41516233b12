//! `--join`: how a node finds the others, and becomes their hub if it is the host that they name.

use std::collections::HashSet;
use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kernel_sim::job::rendezvous::{self, Hello, Hub, JoinError, MAX_NODES, Node};
use measure::connect::socket::{self, Acceptor, Mismatch};
use measure::{Side, cli, output};

/// Between two attempts to reach the host.
const PAUSE: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);
/// A stranger that calls again and again must not fill the log.
const MAX_COMPLAINTS: usize = 100;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "A job on several nodes, each of which runs this command")]
pub struct Options {
    /// How many nodes form the job, at most 4096
    #[arg(long, value_name = "N", requires = "join", value_parser = node_count)]
    pub nodes: Option<u32>,

    /// One of the nodes, and a free TCP port, on which it serves the job
    #[arg(long, value_name = "HOST:PORT", requires = "nodes", value_parser = host_and_port)]
    join: Option<(String, u16)>,

    /// Admit only nodes that have the key in this file: 16 bytes or more [env: DEVMPI_KEY, the key itself]
    #[arg(long, value_name = "FILE", requires = "join")]
    key_file: Option<PathBuf>,

    /// Nodes are ranked by their names [default: the host's name]
    #[arg(long, value_name = "NAME", requires = "join", value_parser = node_name)]
    node_name: Option<String>,

    /// How long to wait for the other nodes
    #[arg(long, value_name = "SECONDS", requires = "join", default_value = "300", value_parser = wait)]
    join_timeout: Duration,
}

fn node_count(text: &str) -> Result<u32, String> {
    match cli::count(text)? {
        nodes @ ..=MAX_NODES => Ok(nodes),
        _ => Err(format!("a job has at most {MAX_NODES} nodes")),
    }
}

fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let expected = "expected HOST:PORT, such as node1:7000 or [fd00::1]:7000";
    let (host, port) = text.rsplit_once(':').ok_or(expected)?;
    let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let host = bracketed.or((!host.contains(':')).then_some(host));
    let host = host.filter(|it| !it.is_empty()).ok_or(expected)?;
    Ok((host.into(), cli::count(port)?))
}

fn node_name(text: &str) -> Result<String, String> {
    rendezvous::check_name(text).map(|()| text.into())
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    let wait = Some(cli::seconds(text)?).filter(|it| *it <= LONGEST_WAIT);
    wait.ok_or("at most 86400 seconds")
}

/// This node, in a job that has all its nodes.
pub struct Joined {
    pub node: Node,
    /// The thread that runs the hub, on the host.
    pub hub: Option<JoinHandle<()>>,
}

/// One node's search for the others.
pub struct Joiner {
    host: String,
    port: u16,
    key: Vec<u8>,
    hello: Hello,
    deadline: Instant,
    peer_timeout: Duration,
}

impl Joiner {
    /// For a node that starts so many `ranks`. There is none without `--join`.
    pub fn new(options: &Options, ranks: u32) -> Option<Self> {
        let ((host, port), nodes) = options.join.clone().zip(options.nodes)?;
        let key = socket::key(options.key_file.as_deref()).unwrap_or_else(|it| cli::refuse(it));
        if key.is_empty() {
            cli::refuse(
                "--join needs the same key on every node, in --key-file or DEVMPI_KEY: \
                 make one with `head -c 18 /dev/urandom | base64`",
            );
        }
        let network = kernel_sim::open::Options::from_environment();
        let name = options.node_name.clone();
        Some(Self {
            host,
            port,
            key,
            hello: Hello {
                name: name.unwrap_or_else(|| measure::host::Host::this().name),
                nodes,
                ranks,
                patience_ms: 0,
            },
            deadline: Instant::now() + options.join_timeout,
            peer_timeout: network.unwrap_or_else(|it| cli::refuse(it)).peer_timeout,
        })
    }

    /// Waits for the other nodes. The host may start late, and its name may not resolve before that.
    pub fn join(&self) -> Result<Joined, Failure> {
        loop {
            let problem = match self.attempt() {
                Ok(joined) => return Ok(joined),
                Err(JoinError::NotAdmitted(problem)) => problem,
                Err(failure) => return Err(failure.into()),
            };
            if Instant::now() >= self.deadline {
                let (host, port, nodes) = (&self.host, self.port, self.hello.nodes);
                return Err(format!(
                    "the time to join is up, and {} of {nodes} nodes may be missing: \
                     cannot join at {host} port {port}: {problem}",
                    nodes - 1
                )
                .into());
            }
            thread::sleep(PAUSE);
        }
    }

    fn attempt(&self) -> Result<Joined, JoinError> {
        let addresses = Vec::from_iter((self.host.as_str(), self.port).to_socket_addrs()?);
        // If the port is taken, another node on this host may be serving it.
        let unserved = match addresses.iter().find(|it| is_ours(it.ip())) {
            Some(ours) => match socket::listen(self.listening_address(ours.ip()), self.port) {
                Ok(listener) => return self.serve(listener),
                Err(error) => format!("{error}, and "),
            },
            None => String::new(),
        };
        let mut problem = io::Error::other("it has no address");
        for address in addresses {
            match self.connect(address) {
                Err(JoinError::NotAdmitted(error)) => problem = error,
                node => return node.map(|node| Joined { node, hub: None }),
            }
        }
        Err(io::Error::other(format!("{unserved}{problem}")).into())
    }

    /// A host's own name may stand for another address there than on the other nodes, such as
    /// Debian's 127.0.1.1. So for a name it listens at all of its addresses.
    fn listening_address(&self, resolved: IpAddr) -> Option<IpAddr> {
        (self.host == "localhost" || self.host.parse::<IpAddr>().is_ok()).then_some(resolved)
    }

    fn connect(&self, address: SocketAddr) -> Result<Node, JoinError> {
        let stream = socket::connect_once(address)?;
        let describe = |mismatch| format!("the server at {address} {mismatch}");
        match socket::greet(&stream, Side::Client, &self.key) {
            Ok(()) => self.say_hello(prepare(stream, self.peer_timeout)?),
            // A host that is busy with other nodes may be slow, or hang up.
            Err(mismatch @ Mismatch::Unknown(_)) => Err(io::Error::other(describe(mismatch)))?,
            Err(mismatch) => Err(JoinError::Failed(describe(mismatch))),
        }
    }

    fn say_hello(&self, connection: UnixStream) -> Result<Node, JoinError> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let mut hello = self.hello.clone();
        hello.patience_ms = left.as_millis() as u32;
        Node::join(connection, hello)
    }

    /// Runs the hub, and joins it as any other node does.
    fn serve(&self, listener: TcpListener) -> Result<Joined, JoinError> {
        let mut acceptor = Acceptor::new(listener, &self.key)?;
        let (hub, (ours, hubs)) = (Hub::start(self.hello.nodes)?, UnixStream::pair()?);
        hub.admit(hubs);
        let peer_timeout = self.peer_timeout;
        let thread = thread::Builder::new().spawn(move || {
            let mut said = HashSet::new();
            let mut complain_once = |words: String| {
                if said.len() < MAX_COMPLAINTS && said.insert(words.clone()) {
                    output::complain(words);
                }
            };
            while hub.is_gathering() {
                for (from, greeted) in acceptor.poll(Some(20)) {
                    match greeted.and_then(|stream| Ok(prepare(stream, peer_timeout)?)) {
                        Ok(connection) => hub.admit(connection),
                        Err(why) => complain_once(format!("the client at {from} {why}")),
                    }
                }
            }
            // A job that has started listens no more.
            drop(acceptor);
            hub.finish();
        })?;
        match self.say_hello(ours) {
            Ok(node) => Ok(Joined {
                node,
                hub: Some(thread),
            }),
            Err(error) => {
                // The other nodes are to hear the reason too.
                let _ = thread.join();
                Err(JoinError::Failed(error.to_string()))
            }
        }
    }
}

/// Makes a greeted connection one that blocks, and that fails when the other node falls silent.
fn prepare(stream: TcpStream, peer_timeout: Duration) -> io::Result<UnixStream> {
    socket::limit_silence(&stream, peer_timeout)?;
    stream.set_nonblocking(false)?;
    // From here on only calls common to all stream sockets are made.
    Ok(OwnedFd::from(stream).into())
}

fn is_ours(address: IpAddr) -> bool {
    let entries = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let mut ours = entries.filter_map(|entry| entry.address);
    address.is_loopback()
        || ours.any(|it| match address {
            IpAddr::V4(address) => it.as_sockaddr_in().is_some_and(|it| it.ip() == address),
            IpAddr::V6(address) => it.as_sockaddr_in6().is_some_and(|it| it.ip() == address),
        })
}
