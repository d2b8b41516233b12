//! A run through a mounted device's file.

use crate::failure::Failure;
use crate::meter::{Measured, Meter};
use crate::options::Options;
use crate::plan::{Length, Plan};
use crate::report::{self, PairResult, Report};
use crate::rounds::{self, Slots};
use dev_mpi::client::{Controls, FileRing, Lines};
use dev_mpi::{ANY, Kind, Pattern, Slot};
use kernel_sim::Rank;
use measure::cli::{Memory, refuse};
use measure::clock::{self, Clock};
use measure::host::Host;
use measure::pinning::Pinning;
use measure::record::{self, Transport};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, statfs};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// The tag of the empty message with which a receiver in a job starts the timed rounds.
const START: u32 = 1;

/// An open device, and the run that it allows.
struct Run {
    plan: Plan,
    ring: FileRing,
    /// Another driver's device has none, and its data means nothing to us.
    controls: Option<Controls>,
    rank: Rank,
    /// Another testring of the same job, if that is at the other end. Otherwise rank 0 is.
    partner: Option<Rank>,
    is_on_one_node: bool,
}

/// In a job, only the receivers get a report.
pub fn run(path: &Path, options: &Options) -> Result<Option<Report>, Failure> {
    refuse_contradictions(path, options)?;
    let mut run = match Controls::of(path) {
        Some(controls) => Run::on_ours(controls, options)?,
        None => Run::on_foreign(path, options)?,
    };
    let sends = run.sends();
    for index in 0..run.plan.nring + usize::from(sends) {
        run.plan.prepare(sends, index, run.ring.buffer_mut(index));
    }
    if sends && run.partner.is_some() {
        return clock::run(run.send()).map(|()| None);
    }
    options.say_proceeding();
    let mut report = clock::run(run.time(options))?;
    report.details.push(("device", path.display().to_string()));
    Ok(Some(report))
}

fn refuse_contradictions(path: &Path, options: &Options) -> Result<(), Failure> {
    let file = fs::metadata(path)?;
    let is_served = file.is_file() && statfs(path)?.filesystem_type() == FUSE_SUPER_MAGIC;
    if !(file.file_type().is_char_device() || (is_served && file.len() == 0)) {
        refuse(format!("{} is not a device", path.display()));
    }
    let mut chosen = options.network.variables().map(|(name, _)| name);
    if chosen.any(|name| name != "DEVMPI_TRANSPORT") {
        refuse("a device's server chooses its network: give those options to the server");
    }
    // A launcher around `devmpi exec` is the server's, but one inside it has left its connection.
    let is_set = |name| std::env::var_os(name).is_some();
    let has_connection = ["PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"].map(is_set);
    let is_servers = is_set("DEVMPI_RANK") && !has_connection.contains(&true);
    if is_set("DEVMPI_LOCAL") || is_servers {
        return Ok(());
    }
    Ok(options.leave_job(&format!(
        "{} is not part of the launcher's job: launch devmpi exec testring, or use --local",
        path.display()
    ))?)
}

/// The tag of a sender's first, empty message, from which its receiver knows if they share a node.
fn node_tag() -> u32 {
    let mix = |hash: u32, byte| hash.wrapping_mul(131).wrapping_add(u32::from(byte));
    kernel_sim::job::node_id().bytes().fold(0, mix) % ANY
}

fn plan_for(options: &Options, default_size: usize) -> Plan {
    let plan = Plan::with_defaults(options, default_size, 128);
    plan.check_memory(2);
    plan
}

fn transport_asked_for(options: &Options) -> Option<String> {
    options.network.options().ok()?.transport
}

impl Run {
    fn on_foreign(path: &Path, options: &Options) -> Result<Self, Failure> {
        let mut plan = plan_for(options, 1 << 20);
        if plan.check
            || plan.send
            || options.buffers == Some(Memory::Device)
            || transport_asked_for(options).is_some()
        {
            refuse(format!(
                "{} is another driver's: it allows no --check, --fresh, --send, --transport or --buffers device",
                path.display()
            ));
        }
        plan.kind = Kind::Malloc;
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self {
            ring: FileRing::new(file, plan.kind, plan.size, plan.nring)?,
            plan,
            controls: None,
            rank: 1,
            partner: None,
            is_on_one_node: false,
        })
    }

    fn on_ours(controls: Controls, options: &Options) -> Result<Self, Failure> {
        let (status, settings) = (controls.status()?, controls.settings()?);
        let (rank, size): (Rank, u32) = (status.get("rank")?, status.get("size")?);
        let mut plan = plan_for(options, settings.get("size")?);
        // One buffer more than the slots lets a sender rest a body.
        let count = plan.nring + 1;
        let mut wanted = format!("window {}\n", FileRing::room_for(plan.size, count));
        let Pattern { seed, bodies } = plan.pattern;
        let feed: String = status.get("feed")?;
        if plan.send && plan.check && feed != "none" {
            refuse("a device's feed checks nothing, so --send allows no --check or --fresh");
        }
        let partner = match feed.as_str() {
            "own" => {
                wanted += &format!("size {}\nseed {seed}\nbodies {bodies}\n", plan.size);
                None
            }
            _ if options.local => refuse("the device is part of a job: use devmpi exec --local"),
            "none" if !size.is_multiple_of(2) || matches!(plan.length, Length::Time { .. }) => {
                refuse(
                    "a device in a job needs an even number of ranks, and --duration needs devmpi exec --feed",
                )
            }
            "none" => Some((rank + size / 2) % size),
            _ => {
                if plan.fresh || plan.size != settings.get::<usize>("size")? {
                    refuse(
                        "the partner's feed is running: give --size to devmpi exec, and no --fresh",
                    );
                }
                if !plan.send {
                    let (seed, bodies) = (settings.get("seed")?, settings.get("bodies")?);
                    plan.pattern = Pattern { seed, bodies };
                    plan.first_message = status.get("received")?;
                }
                None
            }
        };
        let file = controls.open(&wanted)?;
        if controls.status()?.get::<u64>("window")? == 0 {
            if options.buffers == Some(Memory::Device) {
                refuse("--buffers device needs the device's window, and so a server run by root");
            }
            plan.kind = Kind::Malloc;
        }
        Ok(Self {
            ring: FileRing::new(file, plan.kind, plan.size, count)?,
            plan,
            controls: Some(controls),
            rank,
            partner,
            is_on_one_node: feed == "own" || feed.ends_with("this node"),
        })
    }

    fn status(&self) -> io::Result<Lines> {
        (self.controls.as_ref()).map_or(Ok(Lines::default()), Controls::status)
    }

    fn run_command(&mut self) -> io::Result<()> {
        self.ring.go().map_err(|error| match &self.controls {
            Some(controls) if error.raw_os_error().is_some() => controls.explain(error),
            _ => error,
        })
    }

    /// Sends or receives an empty message.
    fn signal(&mut self, slot: fn(Rank, u32, u32) -> Slot, tag: u32) -> io::Result<()> {
        self.ring.set(0, slot(self.partner.unwrap_or(0), tag, 0), 0);
        self.run_command()
    }

    /// Whether our slots send. In a job the lower half of the ranks does, or with `--send` the upper.
    fn sends(&self) -> bool {
        self.plan.send != self.partner.is_some_and(|partner| partner > self.rank)
    }

    async fn send(&mut self) -> Result<(), Failure> {
        self.signal(Slot::send, node_tag())?;
        for round in 0..self.plan.all_rounds().expect("--duration was refused") {
            if round == self.plan.warm_up {
                self.signal(Slot::receive, START)?;
            }
            self.go(round).await?;
        }
        Ok(())
    }

    async fn time(&mut self, options: &Options) -> Result<Report, Failure> {
        let plan = self.plan;
        let mut meter = Meter::new(options, &plan, Clock::Real, None);
        if self.partner.is_some() {
            self.signal(Slot::receive, ANY)?;
            self.is_on_one_node = self.ring.slot(0).tag[1] == node_tag();
        }
        rounds::warm_up(self, &plan).await?;
        let before = self.status()?;
        let used: String = before.get("transport").unwrap_or_default();
        if let Some(asked) = transport_asked_for(options).filter(|asked| *asked != used) {
            refuse(format!("{asked} was asked for, and the device uses {used}"));
        }
        meter.start();
        if self.partner.is_some() {
            self.signal(Slot::send, START)?;
        }
        let measured = rounds::time(self, &plan, meter).await?;
        Ok(self.report(measured, &before, &self.status()?))
    }

    /// `before` and `after` are the device's status around the timed rounds.
    fn report(&self, measured: Measured, before: &Lines, after: &Lines) -> Report {
        let name = after.get("transport").unwrap_or(String::from("unknown"));
        let settings = after.all("setting").filter_map(|line| line.split_once(' '));
        let mut report = Report::new(&self.plan);
        let mut copy_path = report::copy_path(paths_between(before, after));
        if self.controls.is_none() {
            report.checked = "nothing: another driver's data could not be checked".into();
            copy_path = "unknown".into();
        }
        if self.is_on_one_node && self.rank == 1 {
            let here = |rank| record::Rank {
                rank,
                pinning: Pinning::unpinned(),
                host: Host::this(),
            };
            report.ranks = vec![here(0), here(1)];
        }
        let mut ranks = [self.partner.unwrap_or(0), self.rank];
        if self.sends() {
            ranks.reverse();
            report.checked = "nothing: the feed swallows it, and the sender holds the clock".into();
        }
        report.ring_address = self.ring.address();
        report.pairs.push(PairResult {
            ranks,
            is_on_one_node: self.is_on_one_node,
            transport: Transport::new(&name, settings.map(|(name, it)| (name, it.into()))),
            copy_path,
            measured,
        });
        report
    }
}

impl Slots for Run {
    async fn go(&mut self, round: u64) -> Result<(), Failure> {
        let (plan, sends) = (self.plan, self.sends());
        let slot = plan.slot(self.partner.unwrap_or(0), sends);
        for index in 0..plan.nring {
            let mut buffer = index;
            if sends {
                let number = plan.message(round, index);
                buffer = (number % (plan.nring as u64 + 1)) as usize;
                plan.write(number, self.ring.buffer_mut(buffer));
            }
            self.ring.set(index, slot, buffer);
        }
        Ok(self.run_command()?)
    }

    fn landed(&self, index: usize) -> Option<(&Slot, &[u8])> {
        let is_checked = self.controls.is_some() && !self.sends();
        is_checked.then(|| (self.ring.slot(index), self.ring.buffer(index)))
    }
}

/// How many messages took each copy path between two readings of `status`.
fn paths_between<'a>(before: &Lines, after: &'a Lines) -> Vec<(&'a str, u64)> {
    fn paths(status: &Lines) -> impl Iterator<Item = (&str, u64)> {
        let lines = status.all("path").filter_map(|line| line.split_once(' '));
        lines.filter_map(|(count, path)| Some((path, count.parse().ok()?)))
    }
    let earlier = |path| paths(before).find(|it| it.0 == path).map_or(0, |it| it.1);
    let counts = paths(after).map(|(path, count)| (path, count - earlier(path)));
    counts.filter(|&(_, count)| count > 0).collect()
}
