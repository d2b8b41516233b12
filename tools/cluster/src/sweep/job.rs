//! A sweep among a job's ranks. Rank 0 leads, and hands out batches through the launcher, which
//! reaches every rank however bad the network under test is.

use super::fabric::Fabric;
use super::pair::{self, Outcome, Plan};
use super::schedule::Batch;
use super::survey::Tester;
use crate::Result;
use crate::nodes::{self, Placement};
use kernel_sim::job::Job;
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::Inventory;
use measure::End;
use measure::clock::{self, Clock};
use measure::connect::{PortChannel, Session};
use measure::network::{control_transport, default_transport};
use measure::output::complain;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use transports::Row;

/// What rank 0 tells the others.
#[derive(Serialize, Deserialize)]
enum Command {
    Test(Batch),
    /// List the ports again, for their counters.
    Count,
    End,
}

/// One rank's part in the sweep.
pub struct Worker {
    job: Job,
    network: Options,
    /// The transport under test.
    row: &'static Row,
    is_one_node: bool,
    channel: PortChannel,
    /// Counts commands and steps, to make keys and conversations unique.
    serial: u32,
}

impl Worker {
    /// Every rank calls this. Rank 0 also learns what there is to test.
    pub fn join(job: Job, mut network: Options) -> Result<(Self, Option<Fabric>)> {
        let ranks = job.gather("placement", 0, &Placement::this(job.rank()))?;
        let (members, is_root) = (nodes::members(&ranks), job.rank() == 0);
        let is_one_node = nodes::firsts(&members).len() == 1;
        let usual = default_transport(&network, is_one_node);
        let transport = network.transport.take().unwrap_or(usual.into());
        let choice = is_root.then_some((transport, is_one_node));
        let (transport, is_one_node) = job.exchange("transport", choice.as_ref(), 0..1)?.remove(0);
        let row = transports::named(&transport)?;
        network.transport = Some(transport);
        if is_one_node {
            network.interface.get_or_insert("lo".into());
        }

        // The control channel keeps two sockets for each rank that it has connected to.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        // A node that lacks the interface is a fault to report, so the job must still start.
        let mut control = network.clone();
        let inventory = transports::named(control_transport(is_one_node))?.inventory(&control);
        control.interface.take_if(|_| inventory.problem.is_some());
        let worker = Self {
            channel: PortChannel::join(&job, &control, is_one_node)?,
            job,
            network,
            row,
            is_one_node,
            serial: 0,
        };
        let inventories = worker.list_ports()?;
        let fabric = is_root.then(|| Fabric {
            is_oversubscribed: !nodes::oversubscribed(&ranks).is_empty(),
            slurm_names: nodes::slurm_names(&ranks),
            placements: ranks.into_iter().map(|it| it.rank).collect(),
            ..Fabric::new(row.name, members, &inventories)
        });
        Ok((worker, fabric))
    }

    /// Does what rank 0 says, to the end.
    pub fn follow(mut self) -> Result<()> {
        loop {
            match self.command(None)? {
                Command::Test(batch) => _ = self.run_batch(&batch, &mut || {})?,
                Command::Count => _ = self.list_ports()?,
                Command::End => return Ok(self.job.finalize()?),
            }
        }
    }

    /// Lets the other ranks go.
    pub fn end(mut self) -> Result<()> {
        self.command(Some(Command::End))?;
        measure::repeat::go_on()?;
        Ok(self.job.finalize()?)
    }

    /// Rank 0 gives the next command, and the others get it.
    fn command(&mut self, command: Option<Command>) -> Result<Command> {
        self.serial += 1;
        let name = format!("command-{}", self.serial);
        Ok(self.job.exchange(&name, command.as_ref(), 0..1)?.remove(0))
    }

    fn list_ports(&self) -> Result<Vec<Inventory>> {
        let name = format!("ports-{}", self.serial);
        let ports = self.row.inventory(&self.network);
        Ok(self.job.gather(&name, 0, &ports)?)
    }

    fn run_batch(&mut self, batch: &Batch, stepped: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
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
                let values = clock::run(async {
                    let result = test(&mut session, &batch.plan).await;
                    pair::conclude(&mut session.end, result).await
                });
                silent = values.is_err().then_some(partner);
                outcomes.push(Outcome(partner, rank, values));
            }
            // A live rank needs at most one deadline for its test and one to close. The rank whose
            // partner was silent speaks first, as it has a name to give.
            let _watch = self.watch(deadline * if silent.is_some() { 3 } else { 5 }, silent)?;
            self.job.fence()?;
            stepped();
        }
        let name = format!("outcomes-{}", self.serial);
        let outcomes = self.job.gather(&name, 0, &outcomes)?;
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
                let suspect = suspect.map_or(String::new(), |it| format!(", probably rank {it}"));
                complain("the sweep cannot go on: a rank has frozen".to_owned() + &suspect);
                super::unfinished::show();
                let status = measure::Verdict::Unfinished.status().into();
                job.abort(status);
                std::process::exit(status);
            }
        })?;
        Ok(waiting)
    }

    fn end_towards(&self, partner: usize, plan: &Plan) -> End {
        let channel = self.channel.clone();
        channel.turn_to(partner as u32, self.serial);
        let side = pair::side(self.job.rank() as usize, partner);
        let mut end = End::new(side, Clock::Real, channel);
        end.time_limit = self.deadline(plan);
        end
    }

    fn network_towards(&self, partner: usize, batch: &Batch) -> Options {
        let seat = |rank: usize| batch.seats[rank].as_ref().expect("both ends have seats");
        let (node, port) = seat(self.job.rank() as usize);
        let mut network = self.network.clone();
        if *node == seat(partner).0 && !self.is_one_node {
            network.transport = Some(control_transport(true).into());
        } else if let Some(ports) = &self.row.ports {
            (ports.select)(&mut network, port);
        }
        network
    }
}

impl Tester for Worker {
    fn run(&mut self, batch: &Batch, stepped: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
        self.command(Some(Command::Test(batch.clone())))?;
        self.run_batch(batch, stepped)
    }

    fn inventories(&mut self) -> Result<Vec<Inventory>> {
        self.command(Some(Command::Count))?;
        self.list_ports()
    }
}

/// Each pair has a connection of its own, so that no failure outlasts its test.
async fn test(session: &mut Session, plan: &Plan) -> pair::Measurement {
    session.handshake().await?;
    let (mut adapter, limits) = session.adapter(|_| {}).await?;
    plan.test(&mut session.end, adapter.as_mut(), limits).await
}
