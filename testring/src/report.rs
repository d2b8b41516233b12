//! The result, as lines for people and as the record.

use crate::interrupt;
use crate::meter::{Measured, Span};
use crate::plan::Plan;
use kernel_sim::Rank;
use measure::metric::Metric;
use measure::record::{self, Pair, Point, Record, Unit};
use measure::{Verdict, say};
use serde::{Deserialize, Serialize};

/// What the receiver of a pair found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PairResult {
    /// The sender, then the receiver.
    pub ranks: [Rank; 2],
    pub is_on_one_node: bool,
    pub transport: record::Transport,
    pub copy_path: String,
    pub measured: Measured,
}

/// How large messages were copied, from the count for each path.
pub fn copy_path(mut paths: Vec<(&str, u64)>) -> String {
    paths.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let paths: Vec<_> = paths
        .iter()
        .map(|(path, count)| format!("{path} x {count}"))
        .collect();
    match paths.is_empty() {
        true => "eager copy".into(),
        false => paths.join(", "),
    }
}

/// A whole run.
pub struct Report {
    pub plan: Plan,
    pub ring_address: u64,
    /// At least one.
    pub pairs: Vec<PairResult>,
    /// Every rank, in order; or none, if the ranks are not processes.
    pub ranks: Vec<record::Rank>,
    /// Whether the times come from a model.
    pub simulated: bool,
    /// How much was checked.
    pub checked: String,
    /// Further lines, as names and values, which the record keeps as settings.
    pub details: Vec<(&'static str, String)>,
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

impl Report {
    /// A report with no pairs yet.
    pub fn new(plan: &Plan) -> Self {
        let checked = match plan.check {
            true => "every byte of every round, inside the clock",
            false => "both ends of every message, and every byte of the last round",
        };
        Self {
            plan: *plan,
            ring_address: 0,
            pairs: Vec::new(),
            ranks: Vec::new(),
            simulated: false,
            checked: checked.into(),
            details: Vec::new(),
        }
    }

    /// All the pairs' rounds, from the first start to the last end. Hosts' clocks differ, so across
    /// hosts the starts, which follow a fence, count as one.
    fn total(&self) -> Span {
        let hosts = Vec::from_iter(self.ranks.iter().map(|rank| &rank.host.name));
        let is_one_host = !hosts.is_empty() && hosts.iter().all(|host| *host == hosts[0]);
        let (mut first_start, mut last_end, mut rounds) = (u64::MAX, 0, 0);
        for PairResult { measured, .. } in &self.pairs {
            let start = if is_one_host { measured.started_at } else { 0 };
            first_start = first_start.min(start);
            last_end = last_end.max(start + measured.whole.elapsed);
            rounds += measured.whole.rounds;
        }
        Span {
            start: 0,
            elapsed: last_end - first_start,
            rounds,
        }
    }

    fn host(&self, rank: Rank) -> String {
        match self.ranks.get(rank as usize) {
            Some(it) => it.host.name.escape_debug().to_string(),
            None => format!("node {rank}"),
        }
    }

    /// The different things that the pairs say, in one phrase.
    fn each(&self, of: impl Fn(&PairResult) -> String) -> String {
        let different: std::collections::BTreeSet<_> = self.pairs.iter().map(of).collect();
        Vec::from_iter(different).join(", ")
    }

    /// Whether a pair's buffers on its receiver's node fit in that node's largest cache.
    fn cache(&self) -> Option<String> {
        let (plan, pair) = (&self.plan, &self.pairs[0]);
        let cache = self.ranks.get(pair.ranks[1] as usize)?.host.cache_bytes;
        let senders = usize::from(pair.is_on_one_node) * plan.feed().buffers();
        let bytes = (plan.nring + senders) as u64 * plan.size as u64;
        let verdict = match cache {
            Some(cache) if bytes <= cache => format!("fit in the {} cache", mebibytes(cache)),
            Some(cache) => format!("do not fit in the {} cache", mebibytes(cache)),
            None => "may fit in cache: its size is unknown".into(),
        };
        Some(format!("{} of buffers {verdict}", mebibytes(bytes)))
    }

    /// A record with no points, whose notes are what a reader must know about the rate.
    fn bare_record(&self) -> Record {
        let mut record = Record::new("testring", "", &self.plan.kind.to_string());
        let within = self.pairs.iter().filter(|pair| pair.is_on_one_node).count();
        if within > 0 {
            let ends = match &self.pairs[..] {
                [pair] => format!("both ends are on {}", self.host(pair.ranks[0])),
                all => format!("{within} of {} pairs have both ends on one node", all.len()),
            };
            record.notes.push(format!("no link was crossed: {ends}"));
        }
        let emulated = self.pairs.iter().find(|pair| pair.transport.is_emulated());
        let transport = &emulated.unwrap_or(&self.pairs[0]).transport;
        record.set_transport(transport.clone(), self.simulated);
        record.transport.name = self.each(|pair| pair.transport.name.clone());
        let interrupted = interrupt::signal().map(|_| "interrupted before the end of --duration");
        record.notes.extend(interrupted.map(String::from));
        record
    }

    pub fn print(&self) {
        let (plan, total, first) = (&self.plan, self.total(), &self.pairs[0]);
        let (start, nanoseconds) = (first.measured.started_at, total.elapsed);
        let (nring, bytes) = (plan.nring, total.bytes(plan));
        let niter = total.rounds / self.pairs.len() as u64;
        say!("Command r {:#x} {nring}", self.ring_address);
        say!(
            "Start {start:x} end {:x} Total nsecs {nanoseconds:x}",
            start + nanoseconds
        );
        say!("total bytes transferred: {}MB", bytes >> 20);
        say!("nring {nring} niter {niter} {bytes} bytes in {nanoseconds} nanoseconds");

        let line = |name: &str, value: String| say!("{:<11} {value}", format!("{name}:"));
        let bandwidth = total.rate(plan);
        if let [pair] = &self.pairs[..] {
            line("bandwidth", bandwidth);
            line("round time", round_times(&pair.measured));
            line("pair", self.ends(pair));
        } else {
            for pair in &self.pairs {
                let (ends, rate) = (self.ends(pair), pair.measured.whole.rate(plan));
                let (transport, times) = (&pair.transport.name, round_times(&pair.measured));
                let text = format!("{ends}: {rate} over {transport}; round time {times}");
                line("pair", text);
            }
            let text = format!("{bandwidth} in total, over {} pairs", self.pairs.len());
            line("bandwidth", text);
        }
        for pair in &self.pairs {
            let slower = |a: &&Span, b: &&Span| a.bandwidth(plan).total_cmp(&b.bandwidth(plan));
            if let Some(worst) = pair.measured.intervals.iter().min_by(slower) {
                let ranks = (self.pairs.len() > 1).then_some(pair.ranks);
                line("worst", worst.line(plan, ranks));
            }
        }
        line("transport", self.each(|pair| transport(&pair.transport)));
        let messages = if plan.fresh { "rewritten" } else { "resent" };
        line("memory", format!("{}, {messages} each round", plan.kind));
        line("copy path", self.each(|pair| pair.copy_path.clone()));
        self.cache()
            .into_iter()
            .for_each(|cache| line("cache", cache));
        line("checked", self.checked.clone());
        for (name, value) in &self.details {
            line(name, value.clone());
        }
        for note in self.bare_record().notes {
            say!("{note}");
        }
    }

    /// The verdict on the slowest pair, and what it measured.
    pub fn judge(&self, minimum: Option<f64>) -> (Verdict, String) {
        let bandwidth = |pair: &PairResult| pair.measured.whole.bandwidth(&self.plan);
        let slowest = self
            .pairs
            .iter()
            .min_by(|a, b| bandwidth(a).total_cmp(&bandwidth(b)));
        let slowest = slowest.expect("there is a pair");
        let [from, to] = slowest.ranks.map(|rank| self.host(rank));
        let (rate, transport) = (
            slowest.measured.whole.rate(&self.plan),
            &slowest.transport.name,
        );
        let mut text = format!("{rate} from {from} to {to} over {transport}");
        if self.pairs.len() > 1 {
            text += &format!(", the slowest of {} pairs", self.pairs.len());
        }
        let missed = minimum.filter(|&minimum| bandwidth(slowest) < minimum);
        if let Some(minimum) = missed {
            text += &format!(", under --min-bw {}", Metric::Bandwidth.show(minimum));
        }
        text.extend(
            self.bare_record()
                .notes
                .iter()
                .map(|note| format!("; {note}")),
        );
        (Verdict::of(missed.is_none()), text)
    }

    fn ends(&self, pair: &PairResult) -> String {
        let [from, to] = pair.ranks.map(|rank| match self.ranks.get(rank as usize) {
            Some(it) => format!("rank {rank} on {} ({})", self.host(rank), it.pinning),
            None => format!("rank {rank}"),
        });
        format!("{from} -> {to}")
    }

    pub fn record(&self) -> Record {
        let (plan, mut record) = (&self.plan, self.bare_record());
        record.ranks = self.ranks.clone();
        record.notes.extend(self.cache());
        let settings = [
            ("nring", plan.nring.to_string()),
            ("fresh", plan.fresh.to_string()),
            ("send", plan.send.to_string()),
            ("checked", self.checked.clone()),
        ];
        let settings = settings.into_iter().chain(self.details.clone());
        record.settings = settings.map(|(name, value)| (name.into(), value)).collect();

        let has_many_pairs = self.pairs.len() > 1;
        if has_many_pairs {
            record.points.push(self.point(&self.total()));
        }
        for pair in &self.pairs {
            let ends = has_many_pairs.then(|| Pair {
                ranks: pair.ranks,
                hosts: pair.ranks.map(|rank| self.host(rank)),
            });
            let mut whole = self.point(&pair.measured.whole);
            whole.pair = ends.clone();
            whole.distribution = pair.measured.round_times.clone();
            whole.notes.push(pair.copy_path.clone());
            if has_many_pairs {
                whole.settings = [("transport".into(), transport(&pair.transport))].into();
            }
            record.points.push(whole);
            for (number, interval) in pair.measured.intervals.iter().enumerate() {
                record.points.push(Point {
                    pair: ends.clone(),
                    settings: [("interval".into(), number.to_string())].into(),
                    ..self.point(interval)
                });
            }
        }
        record
    }

    fn point(&self, span: &Span) -> Point {
        let (bandwidth, size) = (span.bandwidth(&self.plan), self.plan.size);
        let rate = bandwidth / size as f64;
        Point::new(size as u64)
            .with("bandwidth", bandwidth, Unit::BytesPerSecond)
            .with("message_rate", rate, Unit::MessagesPerSecond)
            .with("transferred", span.bytes(&self.plan) as f64, Unit::Bytes)
            .with("elapsed", span.elapsed as f64, Unit::Nanoseconds)
            .with("rounds", span.rounds as f64, Unit::Count)
    }
}

fn transport(transport: &record::Transport) -> String {
    let add = |text, (name, value)| format!("{text} {name}={value}");
    transport.settings.iter().fold(transport.name.clone(), add)
}

fn round_times(measured: &Measured) -> String {
    let Some(times) = &measured.round_times else {
        return "unknown".into();
    };
    let at = |percent| times.percentile(percent).unwrap_or(times.max_ns);
    let [min, median, p90, p99, max] =
        [times.min_ns, at(50.0), at(90.0), at(99.0), times.max_ns].map(|ns| ns as f64 / 1e3);
    format!("min {min:.1}, median {median:.1}, 90% {p90:.1}, 99% {p99:.1}, max {max:.1} us")
}
