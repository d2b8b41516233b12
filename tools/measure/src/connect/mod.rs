//! The ways to connect two ends: as server and client, as two threads, in a model, or as two ranks.
//!
//! Each way makes a control channel and a [`Session`] on it, and runs the same [`Test`].

mod link;
mod port_channel;
mod session;
pub mod socket;

pub use port_channel::PortChannel;
pub use session::{RdmaCm, Session};

use crate::cli::{self, refuse};
use crate::clock::{self, Clock, VirtualTime};
use crate::end::{Channel, End};
use crate::error::{Error, Result};
use crate::network::{self, Network};
use crate::output::complain;
use crate::pinning;
use crate::side::Side;
use crate::stock;
use kernel_sim::job::Job;
use kernel_sim::job::pairing::find_role;
use kernel_sim::open;
use kernel_sim::queue_pair::Rendezvous;
use kernel_sim::transport::torus::{self, Fault, Parameters, Torus};
use link::{Link, Listeners, Terms};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

/// The options that every tool with two ends has.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Connecting the two ends")]
pub struct Options {
    /// Run both ends here, on shm unless a transport or card is named
    #[arg(long)]
    pub local: bool,

    /// The server's TCP port
    #[arg(long, value_name = "N", default_value = "18515", value_parser = cli::count::<u16>)]
    port: u16,

    /// Serve on this address only
    #[arg(long, value_name = "ADDRESS", conflicts_with = "local")]
    bind: Option<IpAddr>,

    /// Accept only an end that has the key in this file: 16 bytes or more [env: DEVMPI_KEY, the key itself]
    #[arg(long, value_name = "FILE", conflicts_with = "local")]
    key_file: Option<PathBuf>,

    /// The most that a client may make this server allocate
    #[arg(long, value_name = "BYTES", default_value = "1G", value_parser = cli::size::<u64>)]
    max_memory: u64,

    /// With --local --transport torus: the model, such as bgq,hop-ns=80
    #[arg(long, value_name = "PARAMETERS", requires = "local")]
    model: Option<Parameters>,

    /// With --local --transport torus: a fault, such as corrupt-byte@50000
    #[arg(long, requires = "local")]
    fault: Vec<Fault>,

    #[command(flatten)]
    network: Network,
}

/// What is run at each end, after the handshake.
pub trait Test: AsyncFn(&mut Session) -> Result<()> + Sync {}

impl<T: AsyncFn(&mut Session) -> Result<()> + Sync> Test for T {}

/// How a tool wants its ends connected.
pub struct Connector<'a> {
    tool: &'a str,
    options: &'a Options,
    /// The network to measure.
    pub network: open::Options,
    /// The server, if this is its client.
    pub host: Option<&'a str>,
    /// Whether this must be a server, even under a launcher.
    pub serves: bool,
    /// What goes through rdma_cm.
    pub rdma_cm: RdmaCm,
    /// Whether perftest has this tool, so that a stock one may be the other end.
    pub is_perftest: bool,
    /// The address to listen on or to call from.
    pub source: Option<IpAddr>,
    /// Whether a client may use only its server's IPv6 addresses.
    pub needs_ipv6: bool,
    /// Whether the tool uses the driver, which takes the best transport, and not queue pairs.
    pub uses_driver: bool,
    /// What a server prints once it can accept its client.
    pub waiting: Option<String>,
}

/// The two ends of a control channel within this process.
pub fn channel_pair() -> Result<[UnixStream; 2]> {
    let pair: [_; 2] = UnixStream::pair().map_err(Error::local)?.into();
    for channel in &pair {
        channel.set_nonblocking(true).map_err(Error::local)?;
    }
    Ok(pair)
}

/// Shakes hands and runs `test`. If either fails, the other end is told why.
async fn run_end(test: &impl Test, mut session: Session) -> Result<()> {
    let result = match session.handshake().await {
        Ok(()) => test(&mut session).await,
        failure => failure,
    };
    match result {
        Err(error) => Err(session.end.abort(error).await),
        success => success,
    }
}

impl<'a> Connector<'a> {
    /// Follows `options` alone. A tool with options of its own then sets the public fields.
    pub fn new(tool: &'a str, options: &'a Options) -> Self {
        Self {
            tool,
            options,
            network: options.network.options().unwrap_or_else(|it| refuse(it)),
            host: None,
            serves: false,
            rdma_cm: RdmaCm::Unused,
            is_perftest: false,
            source: None,
            needs_ipv6: false,
            uses_driver: false,
            waiting: None,
        }
    }

    /// Runs `test` at whichever ends this process has. An end that will report calls `prepare` before
    /// it waits for the other: the moment to refuse.
    pub fn run(&self, prepare: impl Fn(Side), test: &impl Test) -> Result<ExitCode> {
        let options = self.options;
        let is_modelled = self.network.transport.as_deref() == Some(torus::NAME);
        let serves = self.serves || options.bind.is_some();
        let ways = u8::from(options.local) + u8::from(serves) + u8::from(self.host.is_some());
        if ways > 1 {
            refuse("be a server, a client with a host, or both with --local: not two of these");
        } else if is_modelled && !options.local {
            refuse("the torus is simulated inside one process: add --local");
        } else if !is_modelled && (options.model.is_some() || !options.fault.is_empty()) {
            refuse("--model and --fault need --transport torus");
        }
        let job = match ways {
            1 => None,
            _ => Job::from_environment().map_err(Error::local)?,
        };
        match job.as_ref().map(|job| (job, job.size())) {
            Some((_, 2)) if self.rdma_cm != RdmaCm::Unused || self.source.is_some() => {
                refuse("-R, -z and --bind_source_ip need a server and a client, and not ranks")
            }
            Some((job, 2)) => return self.as_rank(prepare, test, job),
            // A launcher is also a common way to start one server.
            Some((_, size)) if size > 2 || self.uses_driver => {
                let tool = self.tool;
                refuse(format!("{tool} needs 2 ranks, and this job has {size}"))
            }
            _ => {}
        }
        let side = Side::BOTH[usize::from(self.host.is_none() && !options.local)];
        prepare(side);
        let result = match options.local {
            true if is_modelled => self.in_model(test),
            true => self.as_threads(test),
            false => self.by_socket(side, test),
        };
        job.iter()
            .try_for_each(Job::finalize)
            .map_err(Error::local)?;
        result.map(|()| ExitCode::SUCCESS)
    }

    /// Ends that one command started on one node are pinned, and only the client reports.
    fn session(
        &self,
        side: Side,
        clock: Clock,
        channel: impl Channel + 'static,
        is_one_node: bool,
    ) -> Session {
        let mut network = self.network.clone();
        let takes_best = self.uses_driver && !is_one_node && network.card.is_none();
        if side == Side::Client && network.transport.is_none() && !takes_best {
            network.transport = Some(network::default_transport(&network, is_one_node).into());
        }
        // With rdma_cm the route chooses the card, later.
        if self.rdma_cm != RdmaCm::All {
            let near = network::near_cpus(&network, is_one_node);
            pinning::keep_near(&near, 1 + usize::from(is_one_node));
        }
        let mut session = Session::new(End::new(side, clock, channel), self.tool, network);
        if is_one_node && session.end.clock.is_real() {
            session.pinning = pinning::pin(side as usize, 2);
        }
        (session.end.reports, session.rdma_cm) = (side == Side::Client, self.rdma_cm);
        session
    }

    /// Neither end is pinned to one core: several pairs are often run side by side.
    fn by_socket(&self, side: Side, test: &impl Test) -> Result<()> {
        let terms = Terms {
            port: self.options.port,
            local: self.options.bind.or(self.source),
            key: socket::key(self.options.key_file.as_deref()).unwrap_or_else(|it| refuse(it)),
            needs_ipv6: self.needs_ipv6,
            is_perftest: self.is_perftest,
            needs_rdma_cm: self.rdma_cm != RdmaCm::Unused,
            peer_timeout: self.network.peer_timeout,
        };
        let link = match self.host {
            Some(host) => Link::connect(host, &terms)?,
            None => {
                let listeners = Listeners::new(&terms)?;
                self.waiting.iter().for_each(|line| crate::say!("{line}"));
                listeners.accept()?
            }
        };
        let mut session = self.session(side, Clock::Real, link.channel, false);
        let [client, server] = side.arrange(link.addresses[0], link.addresses[1]);
        session.ends = Some(Rendezvous {
            server: SocketAddr::new(server, terms.port),
            client,
            listens: side == Side::Server,
        });
        session.exchanges_by_rdma_cm = link.is_rdma_cm;
        let peer = |version| stock::Peer::new(version, link.is_rdma_cm, terms.peer_timeout);
        session.end.stock = link.stock.map(peer);
        if side == Side::Server {
            (session.end.reports, session.end.memory_limit) = (true, self.options.max_memory);
        }
        clock::run(run_end(test, session))
    }

    fn as_threads(&self, test: &impl Test) -> Result<()> {
        let run = |side, channel| {
            let session = self.session(side, Clock::Real, channel, true);
            clock::run(run_end(test, session))
        };
        let [client, server] = channel_pair()?;
        std::thread::scope(|scope| {
            // The server's failure reaches the client, which reports it.
            scope.spawn(|| run(Side::Server, server));
            run(Side::Client, client)
        })
    }

    fn in_model(&self, test: &impl Test) -> Result<()> {
        let model = self.options.model.unwrap_or(Parameters::BLUE_GENE_P);
        let (torus, ports) = Torus::new("2".parse().map_err(Error::local)?, model, 0);
        for &fault in &self.options.fault {
            torus.inject(fault).unwrap_or_else(|it| refuse(it));
        }
        let time = VirtualTime::new(torus);
        let ends = Side::BOTH.into_iter().zip(channel_pair()?).zip(ports);
        let ends = ends.map(|((side, channel), port)| {
            let mut session = self.session(side, Clock::Virtual(time.clone()), channel, true);
            session.model_port = Some(port);
            ([side as u32, side.other() as u32], run_end(test, session))
        });
        // In the order of the ranks, since the client's error is the one to report.
        BTreeMap::from_iter(time.run(ends)).into_values().collect()
    }

    fn as_rank(&self, prepare: impl Fn(Side), test: &impl Test, job: &Job) -> Result<ExitCode> {
        let side = Side::BOTH[job.rank() as usize];
        if side == Side::Client {
            prepare(side);
        }
        let role = find_role(job, "").map_err(Error::local)?;
        let channel = PortChannel::join(job, &self.network, role.partner_is_on_node)?;
        let session = self.session(side, Clock::Real, channel, role.partner_is_on_node);
        let result = clock::run(run_end(test, session));
        if let (Err(error), Side::Client) = (&result, side) {
            complain(error);
        }
        // The launcher would end rank 0 in mid-report if rank 1 failed first.
        (job.fence().and_then(|()| job.finalize())).map_err(Error::local)?;
        Ok(result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
    }
}
