//! The lines above perftest's table, and the `test_info` of its JSON file.

use super::options::Report;
use kernel_sim::queue_pair::Endpoint;
use measure::record::Record;
use measure::trial::{Shape, Trial, Verb};
use serde_json::{Map, Value, json};

pub const RULE: &str =
    "---------------------------------------------------------------------------------------";

/// How the two ends are connected.
pub struct Connection {
    /// The other end's version, if it is a stock perftest.
    pub stock: Option<String>,
    pub exchanges_by_rdma_cm: bool,
    /// Our queue pairs and the other end's.
    pub endpoints: [Vec<Endpoint>; 2],
}

#[derive(Default)]
pub struct Heading {
    pub lines: Vec<String>,
    pub test_info: Map<String, Value>,
}

fn title(trial: &Trial) -> String {
    let verb = match trial.verb {
        Verb::Send => "Send",
        Verb::Write => "RDMA_Write",
        Verb::Read => "RDMA_Read",
        Verb::FetchAdd => "Atomic FETCH_AND_ADD",
        Verb::CompareSwap => "Atomic CMP_AND_SWAP",
    };
    let parts = [
        Some(verb),
        trial.is_duplex().then_some("Bidirectional"),
        (trial.batch > 1).then_some("Post List"),
        trial.settings.multicast.then_some("Multicast"),
        Some(["BW Test", "Latency Test"][trial.shape as usize]),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

/// As C's `%#0Nx`, which gives zero no prefix.
fn hex(value: impl Into<u64>, width: usize) -> String {
    match value.into() {
        0 => "0".repeat(width),
        value => format!("{value:#0width$x}"),
    }
}

impl Heading {
    /// `cycles` is the number of them in a microsecond.
    pub fn new(
        trial: &Trial,
        record: &Record,
        connection: &Connection,
        options: &Report,
        cycles: u32,
    ) -> Self {
        let (mut it, transport) = (Self::default(), &record.transport);
        let (settings, title) = (&trial.settings, title(trial));
        let setting = |name: &str| transport.settings.get(name).map(String::as_str);
        let (is_send, fetches) = (trial.verb == Verb::Send, trial.verb.fetches());
        it.field("test", 0, title.replace(' ', "_"));
        it.lines
            .push(format!("{RULE}\n                    {title}"));
        let device = setting("card").or(setting("interface")).unwrap_or("none");
        let second_port = setting("second_card").zip(setting("second_port"));
        it.two_fields(
            ["Dual-port", "Device"],
            on_or_off(second_port.is_some()),
            device,
        );
        let is_card = !connection.endpoints[0].is_empty();
        let kind = match setting("iwarp") {
            Some(_) => "IW",
            None if is_card => "IB",
            None => &transport.name,
        };
        it.two_fields(["Number of qps", "Transport type"], settings.count, kind);
        let shares_receives = on_or_off(settings.shares_receives);
        it.two_fields(
            ["Connection type", "Using SRQ"],
            settings.service,
            shares_receives,
        );
        let ordering = is_card.then_some(on_or_off(settings.relaxed_ordering));
        it.one_field("PCIe relax order", ordering, "");
        it.one_field(
            "Second port",
            second_port.map(|(card, port)| format!("{card}:{port}")),
            "",
        );
        it.one_field("TX depth", Some(settings.send_depth), "");
        let sharers = if settings.shares_receives {
            settings.count
        } else {
            1
        };
        it.one_field(
            "RX depth",
            is_send.then_some(settings.receive_depth * sharers),
            "",
        );
        it.one_field("Post List", (trial.batch > 1).then_some(trial.batch), "");
        let moderation = (trial.shape == Shape::Stream).then_some(trial.signal_every);
        it.one_field("CQ Moderation", moderation, "");
        let mtu = setting("rdma_cm_mtu").map_or(settings.mtu.to_string(), Into::into);
        it.one_field("Mtu", Some(mtu), "[B]");
        it.one_field("Link type", setting("link"), "");
        it.one_field("GID index", setting("gid_index"), "");
        it.one_field(
            "Max inline data",
            setting("inline").filter(|_| !fetches),
            "[B]",
        );
        it.one_field("Outstand reads", fetches.then_some(settings.reads), "");
        let has_rdma_cm = on_or_off(settings.rendezvous.is_some());
        it.one_field("rdma_cm QPs", is_card.then_some(has_rdma_cm), "");
        let method = ["Ethernet", "rdma_cm"][usize::from(connection.exchanges_by_rdma_cm)];
        it.one_field("Data ex. method", is_card.then_some(method), "");
        let stock = connection
            .stock
            .as_ref()
            .map(|version| format!("stock perftest {version}"));
        it.one_field("Peer", Some(stock.as_deref().unwrap_or("devmpi")), "");
        it.one_field("Data check seed", trial.seed, "");
        it.one_field("Cycles a usec", options.cycles.then_some(cycles), "");
        for note in &record.notes {
            it.lines.push(format!(" Note            : {note}"));
        }
        it.lines.push(RULE.into());
        for (whose, endpoints) in ["local", "remote"].into_iter().zip(&connection.endpoints) {
            it.addresses(whose, endpoints, trial);
        }
        it
    }

    /// A field, which `test_info` gets too.
    fn field(&mut self, label: &str, width: usize, value: impl ToString) -> String {
        let key = label.replace([' ', '-'], "_").replace('.', "");
        let value = value.to_string();
        let typed = value.parse::<u64>().map_or(json!(value), Value::from);
        self.test_info.insert(key, typed);
        format!("{label:width$}: {value}")
    }

    fn two_fields(&mut self, labels: [&str; 2], left: impl ToString, right: &str) {
        let left = self.field(labels[0], 16, left);
        let right = self.field(labels[1], 15, right);
        self.lines.push(format!(" {left}\t\t{right}"));
    }

    /// A line with one field, if that has a value.
    fn one_field(&mut self, label: &str, value: Option<impl ToString>, unit: &str) {
        if let Some(field) = value.map(|value| self.field(label, 16, value)) {
            self.lines.push(format!(" {field}{unit}"));
        }
    }

    /// A line for each queue pair. Those in software have only their index for a number.
    fn addresses(&mut self, whose: &str, endpoints: &[Endpoint], trial: &Trial) {
        for number in 0..trial.settings.count {
            let in_software = Endpoint {
                number,
                ..Endpoint::default()
            };
            let on_card = endpoints.get(number as usize);
            let it = on_card.unwrap_or(&in_software);
            let (lid, qpn, psn) = (hex(it.lid, 4), hex(it.number, 6), hex(it.first_packet, 6));
            let mut line = format!(" {whose} address: LID {lid} QPN {qpn} PSN {psn}");
            if on_card.is_some() && trial.verb == Verb::Read {
                line += &format!(" OUT {}", hex(it.reads, 4));
            }
            if on_card.is_some() && matches!(trial.verb, Verb::Write | Verb::Read) {
                line += &format!(" RKey {} VAddr {}", hex(it.key, 8), hex(it.address, 16));
            }
            self.lines.push(line);
            if let Some(gid) = it.gid {
                let octets = gid.octets().map(|it| format!("{it:02}"));
                self.lines.push(format!(" GID: {}", octets.join(":")));
            }
        }
    }
}
