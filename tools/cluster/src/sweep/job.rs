//! A sweep among a job's ranks. Rank 0 leads, and hands out batches through the launcher, which
//! reaches every rank however bad the network under test is.

use super::fabric::Fabric;
use super::pair::{self, Outcome, Plan};
use super::schedule::Batch;
use super::survey::Bench;
use crate::Result;
use crate::nodes::{self, Presence};
use crate::ports::{self, Port};
use kernel_sim::job::Job;
use kernel_sim::open::Options;
use measure::End;
use measure::clock::{self, Clock};
use measure::connect::{PortChannel, Session};
use measure::output::complain;
use measure::pairing::gather;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use verbs::Card;

/// What rank 0 tells the others.
#[derive(Serialize, Deserialize)]
enum Order {
    /// Open the lines, and list the ports of this transport.
    Begin {
        transport: String,
        is_one_node: bool,
    },
    Test(Batch),
    /// List the ports again, for their counters.
    Count,
    End,
}

/// A rank's ports, or why it has none.
pub type Inventory = std::result::Result<Vec<Port>, String>;

/// One rank's part in the sweep.
pub struct Player {
    job: Job,
    network: Options,
    is_one_node: bool,
    line: Option<PortChannel>,
    /// Counts orders and steps, to make keys and conversations unique.
    serial: u32,
}

impl Player {
    /// Returns where every rank is, on rank 0.
    pub fn join(job: Job, network: Options) -> Result<(Self, Vec<Presence>)> {
        let ranks = gather(&job, "presence", 0, &Presence::this())?;
        let player = Self {
            job,
            network,
            is_one_node: false,
            line: None,
            serial: 0,
        };
        Ok((player, ranks))
    }

    /// Does what rank 0 says, to the end.
    pub fn follow(mut self) -> Result<()> {
        loop {
            self.serial += 1;
            self.job.fence()?;
            match serde_json::from_slice(&self.job.get(&self.key("order"))?)? {
                Order::Begin {
                    transport,
                    is_one_node,
                } => _ = self.open(transport, is_one_node)?,
                Order::Test(batch) => _ = self.play(&batch, &mut || {})?,
                Order::Count => _ = self.list_ports()?,
                Order::End => return Ok(self.job.finalize()?),
            }
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{name}-{}", self.serial)
    }

    fn order(&mut self, order: &Order) -> Result<()> {
        self.serial += 1;
        (self.job).put(&self.key("order"), &serde_json::to_vec(order)?)?;
        Ok(self.job.fence()?)
    }

    /// Has every rank get ready, and learns what there is to test.
    pub fn begin(&mut self, ranks: &[Presence]) -> Result<Fabric> {
        let members = nodes::members(ranks);
        let is_one_node = nodes::firsts(&members).len() == 1;
        let is_local = is_one_node && self.network.card.is_none();
        let usual = if is_local { "shm" } else { "verbs" };
        let transport = self.network.transport.clone().unwrap_or(usual.into());
        self.order(&Order::Begin {
            transport: transport.clone(),
            is_one_node,
        })?;
        let inventories = self.open(transport.clone(), is_one_node)?;
        Ok(Fabric::new(transport, members, &inventories))
    }

    /// Lets the other ranks go.
    pub fn end(mut self) -> Result<()> {
        self.order(&Order::End)?;
        measure::repeat::go_on()?;
        Ok(self.job.finalize()?)
    }

    fn open(&mut self, transport: String, is_one_node: bool) -> Result<Vec<Inventory>> {
        if is_one_node && transport == "tcp" {
            self.network.interface.get_or_insert("lo".into());
        }
        (self.network.transport, self.is_one_node) = (Some(transport), is_one_node);
        // A line keeps two sockets for each rank that it has met.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let exists = |name: &String| ports::interfaces(Some(name)).iter().any(|it| it.is_active);
        let for_line = Options {
            // A node that lacks the interface is a fault to report, so the job must still start.
            interface: self.network.interface.clone().filter(exists),
            ..self.network.clone()
        };
        self.line = Some(PortChannel::join(&self.job, &for_line, is_one_node)?);
        self.list_ports()
    }

    fn list_ports(&self) -> Result<Vec<Inventory>> {
        let inventory = inventory(&self.network);
        Ok(gather(&self.job, &self.key("ports"), 0, &inventory)?)
    }

    fn play(&mut self, batch: &Batch, stepped: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
        let (rank, mut outcomes) = (self.job.rank() as usize, Vec::new());
        let deadline = self.deadline(&batch.plan);
        for step in &batch.steps {
            self.serial += 1;
            let mut silent = None;
            if let Some(partner) = batch.partner(step, rank) {
                // Closing waits for as long as the partner lives and does not read.
                let _watch = self.watch(deadline * 4, Some(partner))?;
                let end = self.end_towards(partner, &batch.plan);
                let mut session = Session::new(end, "sweep", self.network_towards(partner, batch));
                let figures = clock::run(async {
                    let result = test(&mut session, &batch.plan).await;
                    pair::conclude(&mut session.end, result).await
                });
                silent = figures.is_err().then_some(partner);
                outcomes.push(Outcome(partner, rank, figures));
            }
            // A live rank needs at most one deadline for its test and one to close. The rank whose
            // partner was silent speaks first, as it has a name to give.
            let _watch = self.watch(deadline * if silent.is_some() { 3 } else { 5 }, silent)?;
            self.job.fence()?;
            stepped();
        }
        let outcomes = gather(&self.job, &self.key("outcomes"), 0, &outcomes)?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    fn deadline(&self, plan: &Plan) -> Duration {
        self.network.peer_timeout + plan.working_time()
    }

    /// Ends the job unless the result is dropped in time. No launcher notices a frozen rank.
    fn watch(&self, patience: Duration, suspect: Option<usize>) -> Result<mpsc::Sender<()>> {
        let (waiting, over) = mpsc::channel();
        let job = self.job.clone();
        thread::Builder::new().spawn(move || {
            if over.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                let suspect = suspect.map(|rank| format!(", probably rank {rank}"));
                let suspect = suspect.unwrap_or_default();
                complain(format_args!(
                    "the sweep cannot go on: a rank has frozen{suspect}"
                ));
                super::unfinished::show();
                job.abort(1);
                std::process::exit(1);
            }
        })?;
        Ok(waiting)
    }

    fn end_towards(&self, partner: usize, plan: &Plan) -> End {
        let line = self.line.clone().expect("the sweep has begun");
        line.turn_to(partner as u32, self.serial);
        let side = pair::side(self.job.rank() as usize, partner);
        let mut end = End::new(side, Clock::Real, line);
        end.time_limit = self.deadline(plan);
        end
    }

    fn network_towards(&self, partner: usize, batch: &Batch) -> Options {
        let seat = |rank: usize| batch.seats[rank].as_ref().expect("both ends have seats");
        let (node, port) = seat(self.job.rank() as usize);
        let mut network = self.network.clone();
        match network.transport.as_deref() {
            _ if *node == seat(partner).0 && !self.is_one_node => {
                network.transport = Some("shm".into());
            }
            Some("verbs") => network = Port::select(port, &network),
            _ => network.interface = Some(port.clone()),
        }
        network
    }
}

impl Bench for Player {
    fn run(&mut self, batch: &Batch, stepped: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
        self.order(&Order::Test(batch.clone()))?;
        self.play(batch, stepped)
    }

    fn inventories(&mut self) -> Result<Vec<Inventory>> {
        self.order(&Order::Count)?;
        self.list_ports()
    }
}

/// Each pair has a connection of its own, so that no failure outlasts its test.
async fn test(session: &mut Session, plan: &Plan) -> measure::Result<pair::Measured> {
    session.handshake().await?;
    let (mut adapter, limits) = session.adapter(|_| {}).await?;
    plan.test(&mut session.end, adapter.as_mut(), limits).await
}

fn inventory(network: &Options) -> Inventory {
    match network.transport.as_deref() {
        Some("verbs") => match (ports::cards(network), Card::open(network)) {
            (ports, Err(error)) if !ports.iter().any(|it| it.problem.is_none()) => {
                Err(error.to_string())
            }
            (ports, _) => Ok(ports),
        },
        Some("tcp") => match (
            ports::interfaces(network.interface.as_deref()),
            &network.interface,
        ) {
            (ports, _) if ports.iter().any(|it| it.is_active) => Ok(ports),
            (_, Some(name)) => Err(format!("{name} is missing, down or has no address")),
            (_, None) => Err("no interface is up and has an address".into()),
        },
        _ => Ok(vec![Port::named("shm", None)]),
    }
}
