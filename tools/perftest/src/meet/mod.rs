//! The ways in which two ends meet: as server and client, from one command, or as two ranks.

mod end;
mod plan;
mod port_line;
mod socket;
mod venue;

pub use end::{End, Line, Side};
pub(crate) use plan::note_plan;
pub use port_line::PortLine;
pub use socket::dial;
pub(crate) use venue::VERBS;
pub use venue::{Arrival, Venue};

use crate::clock::{self, Clock, VirtualTime};
use crate::{Error, Result};
use kernel_sim::job::Job;
use kernel_sim::open::Options as NetworkOptions;
use kernel_sim::transport::torus::{self, Fault, Parameters, Torus};
use measure::cli::{self, refuse};
use measure::network::Network;
use measure::output::complain;
use measure::pairing::find_role;
use measure::pinning::{self, Pinning};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

/// The options that every tool has for meeting its peer.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Meeting the other end")]
pub(crate) struct Options {
    /// Run both ends here, on shm unless a transport or card is named
    #[arg(long)]
    pub local: bool,

    /// The server's TCP port
    #[arg(long, value_name = "N", default_value = "18515", value_parser = cli::count::<u16>)]
    port: u16,

    /// Serve on this address only
    #[arg(long, value_name = "ADDRESS", conflicts_with = "local")]
    bind: Option<IpAddr>,

    /// Meet only an end that has the key in this file: 16 bytes or more [env: DEVMPI_KEY, the key itself]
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

/// A tool, with its options.
pub(crate) trait Tool: Sync {
    /// Whether it sits on the driver, which takes the best transport, and not on queue pairs.
    const USES_DRIVER: bool = false;

    fn name(&self) -> &str;

    /// Applies its own ways of choosing a network.
    fn choose(&self, _network: &mut NetworkOptions) {}

    /// Refuses at once what would stop this end from saving its results.
    fn prepare(&self, side: Side) -> Result<()>;

    /// Says that the server is ready.
    fn listening(&self);

    async fn run(&self, end: &mut End, venue: &mut Venue) -> Result<()>;
}

/// What a tool's own options say about the meeting.
#[derive(Default)]
pub(crate) struct Wish<'a> {
    pub host: Option<&'a str>,
    pub serve: bool,
    pub by_address: bool,
}

struct Meeting<'a, T> {
    tool: &'a T,
    options: &'a Options,
    network: NetworkOptions,
    by_address: bool,
}

/// Runs `tool` at whichever ends this process has.
pub(crate) fn run<T: Tool>(tool: &T, options: &Options, wish: Wish) -> Result<ExitCode> {
    let mut network = options.network.options().unwrap_or_else(|it| refuse(it));
    tool.choose(&mut network);
    let is_modelled = network.transport.as_deref() == Some(torus::NAME);
    let serves = wish.serve || options.bind.is_some();
    let ways = u8::from(options.local) + u8::from(serves) + u8::from(wish.host.is_some());
    if ways > 1 {
        refuse("be a server, a client with a host, or both with --local: not two of these");
    } else if is_modelled && !options.local {
        refuse("the torus is simulated inside one process: add --local");
    } else if !is_modelled && (options.model.is_some() || !options.fault.is_empty()) {
        refuse("--model and --fault need --transport torus");
    }
    let meeting = Meeting {
        tool,
        options,
        network,
        by_address: wish.by_address,
    };
    let job = match ways {
        1 => None,
        _ => Job::from_environment().map_err(Error::here)?,
    };
    let result = match &job {
        Some(job) if job.size() == 2 && wish.by_address => {
            refuse("--rdma_cm goes by the route to a host, and ranks name none: use --ib-dev")
        }
        Some(job) if job.size() == 2 => return meeting.as_rank(job),
        // A launcher is also a common way to start one server.
        Some(job) if job.size() > 2 || T::USES_DRIVER => {
            let (name, size) = (tool.name(), job.size());
            refuse(format_args!(
                "{name} needs 2 ranks, and this job has {size}"
            ))
        }
        _ if is_modelled => meeting.in_model(),
        _ if options.local => meeting.locally(),
        _ => meeting.by_socket(wish.host),
    };
    job.as_ref()
        .map(Job::finalize)
        .transpose()
        .map_err(Error::here)?;
    result.map(|()| ExitCode::SUCCESS)
}

/// The two ends of a line within this process.
pub fn line_pair() -> Result<[(Side, UnixStream); 2]> {
    let (client, server) = UnixStream::pair().map_err(Error::here)?;
    for line in [&client, &server] {
        line.set_nonblocking(true).map_err(Error::here)?;
    }
    Ok([(Side::Client, client), (Side::Server, server)])
}

/// What to record of an end that is left wherever it may run.
pub fn unpinned() -> Pinning {
    let cpus = pinning::allowed_cores().unwrap_or_default().concat();
    Pinning::Unpinned { cpus }
}

impl<T: Tool> Meeting<'_, T> {
    fn arrival(&self, is_near: bool, pinning: Pinning) -> Arrival {
        let names_card = self.network.card.is_some();
        Arrival {
            network: self.network.clone(),
            default_transport: match is_near {
                _ if names_card => Some(VERBS),
                true => Some("shm"),
                false => (!T::USES_DRIVER).then_some(VERBS),
            },
            by_address: self.by_address,
            address: None,
            pinning,
            port: None,
        }
    }

    fn prepare(&self, side: Side) {
        self.tool.prepare(side).unwrap_or_else(|it| refuse(it));
    }

    async fn attend(&self, mut end: End, arrival: Arrival) -> Result<()> {
        end.speaks |= end.side == Side::Client;
        let result = match Venue::settle(&mut end, self.tool.name(), arrival).await {
            Ok(mut venue) => self.tool.run(&mut end, &mut venue).await,
            Err(error) => Err(error),
        };
        match result {
            Err(error) => Err(end.give_up(error).await),
            fine => fine,
        }
    }

    /// Neither end is pinned to one core: several pairs are often run side by side.
    fn by_socket(&self, host: Option<&str>) -> Result<()> {
        let Options { bind, port, .. } = *self.options;
        let side = host.map_or(Side::Server, |_| Side::Client);
        self.prepare(side);
        let key = socket::key(self.options.key_file.as_deref()).unwrap_or_else(|it| refuse(it));
        let stream = match host {
            Some(host) => socket::dial(host, port, &key)?,
            None => {
                let listener = socket::listen(bind, port)?;
                self.tool.listening();
                socket::admit(listener, &key)?
            }
        };
        let address = stream.local_addr().map_err(Error::here)?;
        let line = socket::into_line(stream, self.network.peer_timeout).map_err(Error::here)?;
        let mut end = End::new(side, Clock::Real, line);
        if side == Side::Server {
            (end.speaks, end.memory_limit) = (true, self.options.max_memory);
        }
        let mut arrival = self.arrival(false, unpinned());
        arrival.address = Some(address.ip().to_canonical());
        clock::run(self.attend(end, arrival))
    }

    fn locally(&self) -> Result<()> {
        self.prepare(Side::Client);
        let attend = |(side, line): (Side, UnixStream)| {
            let arrival = self.arrival(true, pinning::pin(side as usize, 2));
            clock::run(self.attend(End::new(side, Clock::Real, line), arrival))
        };
        let [client, server] = line_pair()?;
        std::thread::scope(|scope| {
            // The server's failure reaches the client, which reports it.
            scope.spawn(|| attend(server));
            attend(client)
        })
    }

    fn in_model(&self) -> Result<()> {
        self.prepare(Side::Client);
        let model = self.options.model.unwrap_or(Parameters::BLUE_GENE_P);
        let (torus, ports) = Torus::new("2".parse().map_err(Error::here)?, model, 0);
        for &fault in &self.options.fault {
            torus.inject(fault).unwrap_or_else(|it| refuse(it));
        }
        let time = Rc::new(VirtualTime::default());
        let ends = line_pair()?
            .into_iter()
            .zip(ports)
            .map(|((side, line), port)| {
                let mut arrival = self.arrival(true, unpinned());
                arrival.port = Some(port);
                self.attend(End::new(side, Clock::Virtual(time.clone()), line), arrival)
            });
        let results = time.run(ends, || torus.next_due().map(|_| torus.now()));
        results.into_iter().collect()
    }

    fn as_rank(&self, job: &Job) -> Result<ExitCode> {
        let side = [Side::Client, Side::Server][job.rank() as usize];
        if side == Side::Client {
            self.prepare(side);
        }
        let is_near = find_role(job, 0, "")
            .map_err(Error::here)?
            .partner_is_on_node;
        let for_line = NetworkOptions {
            transport: Some(if is_near { "shm" } else { "tcp" }.into()),
            ..self.network.clone()
        };
        let line = PortLine::new(transports::join(job, &for_line).map_err(Error::here)?);
        let pinning = is_near.then(|| pinning::pin(side as usize, 2));
        let arrival = self.arrival(is_near, pinning.unwrap_or_else(unpinned));
        let result = clock::run(self.attend(End::new(side, Clock::Real, line), arrival));
        if let (Err(error), Side::Client) = (&result, side) {
            complain(error);
        }
        // The launcher would end rank 0 in mid-report if rank 1 failed first.
        (job.fence().and_then(|()| job.finalize())).map_err(Error::here)?;
        Ok(result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
    }
}
