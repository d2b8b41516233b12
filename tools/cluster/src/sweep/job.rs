//! A sweep among a job's ranks. Rank 0 leads, and hands out batches.

use super::control::Control;
use super::fabric::Fabric;
use super::pair::{self, Outcome, Plan};
use super::schedule::Batch;
use super::survey::Tester;
use crate::Result;
use crate::nodes::{self, Placement};
use itertools::Itertools;
use kernel_sim::job::{self, Job, Round};
use kernel_sim::open::Options;
use kernel_sim::transport::inventory::Inventory;
use measure::End;
use measure::clock::{self, Clock};
use measure::connect::{PortChannel, Session};
use measure::network::{control_transport, default_transport, near_cpus};
use measure::output::complain;
use measure::pinning;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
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
    control: Control,
    /// Counts steps, to make conversations unique.
    serial: u32,
}

impl Worker {
    /// Every rank calls this. Rank 0 also learns what there is to test.
    pub fn join(job: Job, mut network: Options) -> Result<(Self, Option<Fabric>)> {
        // Rank 0 has a socket for each rank, and the channel two for each that it has connected to.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let (placement, is_root) = (Placement::this(job.rank()), job.rank() == 0);
        let is_one_node = is_one_node(&job)?;
        let mut control = Control::open(&job, &network, is_one_node)?;
        // A rank without a connection has not waited for rank 0.
        job.barrier()?;
        let ranks = control.gather(placement)?;
        let usual = default_transport(&network, is_one_node);
        let transport = network.transport.take().unwrap_or(usual.into());
        let transport = control.broadcast(is_root.then_some(transport))?;
        let row = transports::named(&transport)?;
        network.transport = Some(transport);
        if is_one_node {
            network.interface.get_or_insert("lo".into());
        }

        // A node that lacks the interface is a fault to report, so the job must still start.
        let mut usable = network.clone();
        let inventory = transports::named(control_transport(is_one_node))?.inventory(&usable);
        usable.interface.take_if(|_| inventory.problem.is_some());
        let mut worker = Self {
            channel: PortChannel::join(&job, &usable, is_one_node)?,
            control,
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
            placements: ranks.iter().map(|it| it.rank.clone()).collect(),
            ..Fabric::new(row.name, nodes::members(&ranks), &inventories)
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
        // Rank 0 may take any time to decide.
        self.job.barrier()?;
        let _watch = self.watch(self.network.peer_timeout * 3, None)?;
        self.control.broadcast(command)
    }

    /// Gives rank 0 every rank's `value`.
    fn gather<T: Serialize + DeserializeOwned>(&mut self, value: T) -> Result<Vec<T>> {
        self.job.barrier()?;
        let _watch = self.watch(self.network.peer_timeout * 3, None)?;
        self.control.gather(value)
    }

    fn list_ports(&mut self) -> Result<Vec<Inventory>> {
        self.gather(self.row.inventory(&self.network))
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
                let network = self.network_towards(partner, batch);
                // From the other socket, a sound port could look slow.
                let _cpus = pinning::restorer();
                pinning::keep_near(&near_cpus(&network, self.is_one_node), 1);
                let mut session = Session::new(end, "sweep", network);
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
            self.job.barrier()?;
            stepped();
        }
        Ok(self.gather(outcomes)?.into_iter().flatten().collect())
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

fn is_one_node(job: &Job) -> Result<bool> {
    let node = Round("sweep-node").agree(job, Ok(job::node_id()), |reports| {
        let mut nodes = reports.iter().map(|it| it.1.clone());
        Ok(nodes.all_equal_value().unwrap_or_default())
    });
    Ok(!node??.is_empty())
}

/// Each pair has a connection of its own, so that no failure outlasts its test.
async fn test(session: &mut Session, plan: &Plan) -> pair::Measurement {
    session.handshake().await?;
    let (mut adapter, limits) = session.adapter(|_| {}).await?;
    plan.test(&mut session.end, adapter.as_mut(), limits).await
}

#[cfg(test)]
mod tests;
