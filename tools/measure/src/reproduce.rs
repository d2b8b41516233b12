//! The commands, ours and stock perftest's, that repeat one of a sweep's tests.

use crate::network::control_transport;
use crate::record::sweep::{Command, Port, Sweep, Symptom};
use kernel_sim::open::Options;
use transports::{Row, Scope};

/// The size of the messages with which a sweep measures latency.
pub const LATENCY_BYTES: usize = 8;
/// The messages that a sweep's stream has in flight: enough to keep a fast link full, and few
/// enough for a slow one to drain in time.
pub const IN_FLIGHT: u32 = 16;

/// Long enough for a flapping link or scattered loss to show.
const SECONDS: u32 = 10;
const ROUND_TRIPS: u32 = 10_000;

/// A card's settings, and the option for each in both suites.
const CARD_OPTIONS: [(&str, &str); 4] = [
    ("gid_index", "-x"),
    ("traffic_class", "--tclass"),
    ("service_level", "-S"),
    ("pkey_index", "--pkey_index"),
];

/// Whether the commands depend on a card's setting of that `name`.
pub fn needs(name: &str) -> bool {
    matches!(name, "link" | "provider") || CARD_OPTIONS.iter().any(|it| it.0 == name)
}

/// `word` as a POSIX shell must be given it.
fn quote(word: &str) -> String {
    let word = word.replace(char::is_control, "?");
    let quoted = shlex::try_quote(&word).expect("it has no null character");
    quoted.into_owned()
}

/// The choices that select the port of that `name`.
fn selection(row: &Row, name: &str) -> Options {
    let mut options = Options::default();
    if let Some(ports) = &row.ports {
        (ports.select)(&mut options, name);
    }
    options
}

/// The options that choose `port`. A card's are spelled as both suites spell them.
fn port_options(row: &Row, port: &Port) -> String {
    let selection = selection(row, &port.name);
    let Some(card) = selection.card else {
        let interface = selection
            .interface
            .map(|it| format!(" --interface {}", quote(&it)));
        return format!("--transport {}{}", row.name, interface.unwrap_or_default());
    };
    if row.adapter.is_none() {
        return format!("--transport {} --card {}", row.name, quote(&card));
    }
    // On InfiniBand, naming the first GID would add a routing header that the sweep did not send.
    let needs_gid = port.settings.get("link").is_some_and(|it| it == "Ethernet");
    let settings = CARD_OPTIONS.into_iter().filter_map(|(name, option)| {
        let value = port.settings.get(name)?;
        let is_needed = value != "0" || name == "gid_index" && needs_gid;
        is_needed.then(|| format!(" {option} {}", quote(value)))
    });
    let number = selection.card_port.unwrap_or(1);
    format!(
        "-d {} -i {number}{}",
        quote(&card),
        String::from_iter(settings)
    )
}

/// A sweep whose tests are to be repeated.
pub struct Original<'a> {
    /// What it measured, which may come from any file.
    pub sweep: &'a Sweep,
    /// The name of its transport.
    pub transport: &'a str,
    /// Its `--size`.
    pub size: u64,
}

impl Original<'_> {
    /// A model has no hosts to run commands on.
    fn row(&self) -> Option<&'static Row> {
        let row = transports::named(self.transport).ok()?;
        (row.scope != Scope::Model).then_some(row)
    }

    fn command(&self, suite: &str, rank: usize, line: String) -> Option<Command> {
        let (suite, host) = (suite.into(), self.sweep.members.get(rank)?.host().into());
        Some(Command { suite, host, line })
    }

    /// The command that says why the node of `rank` lacks the transport, or the named `port`.
    pub fn doctor(&self, rank: usize, port: Option<&str>) -> Option<Command> {
        let row = self.row()?;
        let mut line = format!("devmpi doctor --transport {}", row.name);
        if let Some(port) = port {
            let is_card = selection(row, port).card.is_some();
            let option = if is_card { "--card" } else { "--interface" };
            line += &format!(" {option} {}", quote(port));
        }
        self.command("devmpi", rank, line)
    }

    /// The test that shows `symptom` between these `ranks` on `rail`, for longer than a sweep runs
    /// it. The sender is the first rank, and the client. There is none if the sweep lacks that path.
    pub fn commands(&self, rail: usize, ranks: [usize; 2], symptom: Symptom) -> Vec<Command> {
        self.try_commands(rail, ranks, symptom).unwrap_or_default()
    }

    fn try_commands(
        &self,
        rail: usize,
        [from, to]: [usize; 2],
        symptom: Symptom,
    ) -> Option<Vec<Command>> {
        let (row, size, members) = (self.row()?, self.size, &self.sweep.members);
        let test = match symptom {
            Symptom::Latency => format!("send_lat -s {LATENCY_BYTES} -n {ROUND_TRIPS}"),
            Symptom::Corrupt => format!("write_bw -s {size} -D {SECONDS} --check"),
            _ => format!("write_bw -s {size} -t {IN_FLIGHT} -D {SECONDS} --report_gbits"),
        };
        // Ranks of one node use shared memory, unless the sweep has no other node.
        let node = members.get(from)?.node;
        let is_within_node =
            members.get(to)?.node == node && members.iter().any(|it| it.node != node);
        if is_within_node || row.scope == Scope::Node {
            let line = format!(
                "devmpi {test} --local --transport {}",
                control_transport(true)
            );
            return Some(vec![self.command("devmpi", from, line)?]);
        }
        let port = |rank: usize| self.sweep.rails.get(rail)?.ports.get(rank)?.as_ref();
        let (here, there) = (port_options(row, port(from)?), port_options(row, port(to)?));
        let server = port(to)?
            .settings
            .get("address")
            .map_or(members[to].host(), |it| it);
        let end_of_options = if server.starts_with('-') { "-- " } else { "" };
        // Stock perftest needs a card, and has no --check.
        let has_stock = row.adapter.is_some() && symptom != Symptom::Corrupt;
        let provider = port(from)?.settings.get("provider");
        let provider = provider.map(|it| format!("FI_PROVIDER={} ", quote(it)));
        let ours = provider.unwrap_or_default() + "devmpi ";
        let suites = [("devmpi", ours.as_str())]
            .into_iter()
            .chain(has_stock.then_some(("perftest", "ib_")));
        let commands = suites.flat_map(|(suite, program)| {
            let client = format!("{program}{test} {here} {end_of_options}{}", quote(server));
            [
                self.command(suite, to, format!("{program}{test} {there}")),
                self.command(suite, from, client),
            ]
        });
        commands.collect()
    }
}
