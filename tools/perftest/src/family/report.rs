//! perftest's report and its JSON file, to the column: scripts cut them up by position.

use super::options::{Figure, Report};
use crate::results::total_rate;
use crate::trial::{Flow, Latency, Length, Queues, Shape, Trial, Verb};
use crate::{Error, Result, Side};
use measure::output::{self, complain};
use measure::record::Record;
use measure::store::{self, Format, Outcome};
use serde_json::{Map, Value, json};
use std::fmt::Arguments;

const RULE: &str =
    "---------------------------------------------------------------------------------------";
pub const WAITING: &str = "
************************************
* Waiting for client to connect... *
************************************";

/// One end's report, as it grows.
pub struct Table<'a> {
    options: &'a Report,
    side: Side,
    is_printed: bool,
    /// What a nanosecond is in the unit of latency.
    time_scale: f64,
    columns: String,
    test_info: Map<String, Value>,
    pub results: Vec<Value>,
    /// The first figure that fell below its limit.
    shortfall: Option<String>,
}

/// The CPU's clock rate in cycles a nanosecond.
pub fn cycles_per_ns() -> Result<f64> {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let fields = info.lines().filter_map(|line| line.split_once(':'));
    let mut rates = fields.filter(|(name, _)| matches!(name.trim(), "cpu MHz" | "clock"));
    let mhz = rates.find_map(|(_, rate)| rate.trim().trim_end_matches("MHz").parse::<f64>().ok());
    let unknown = "--report-cycles needs the CPU's clock rate, which /proc/cpuinfo does not give";
    mhz.map(|mhz| mhz / 1e3).ok_or_else(|| Error::here(unknown))
}

fn title(trial: &Trial) -> String {
    let parts = [
        Some(["Send", "RDMA_Write", "RDMA_Read"][trial.verb as usize]),
        (trial.initiators == [true; 2]).then_some("Bidirectional"),
        (trial.batch > 1).then_some("Post List"),
        trial.settings.multicast.then_some("Multicast"),
        Some(["BW Test", "Latency Test"][trial.shape as usize]),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl<'a> Table<'a> {
    pub fn new(options: &'a Report, side: Side, is_printed: bool) -> Result<Self> {
        Ok(Self {
            options,
            side,
            is_printed,
            time_scale: if options.cycles {
                cycles_per_ns()?
            } else {
                1e-3
            },
            columns: String::new(),
            test_info: Map::new(),
            results: Vec::new(),
            shortfall: None,
        })
    }

    /// Prints a line of the full report.
    fn line(&self, text: Arguments) {
        if self.is_printed && self.options.output.is_none() {
            output::line(text);
        }
    }

    /// Prints the line of `--output`, if that is what it asks for.
    fn figure(&self, figure: Figure, value: f64) {
        if self.is_printed && self.options.output == Some(figure) {
            output::line(format_args!("{value:.6}"));
        }
    }

    /// A field of the heading, which `test_info` gets too.
    fn field(&mut self, label: &str, value: impl ToString, unit: &str) -> String {
        let (key, value) = (label.trim().replace([' ', '-'], "_"), value.to_string());
        let typed = value
            .parse::<u64>()
            .map_or_else(|_| json!(value), Value::from);
        self.test_info.insert(key, typed);
        format!("{label}: {value}{unit}")
    }

    pub fn heading(&mut self, queues: &Queues, record: &Record) {
        let (trial, transport) = (queues.trial(), &record.transport);
        let (settings, title) = (&trial.settings, title(trial));
        let setting = |name: &str| transport.settings.get(name).cloned();
        self.test_info
            .insert("test".into(), title.replace(' ', "_").into());
        self.line(format_args!("{RULE}\n                    {title}"));
        let device = setting("card").or_else(|| setting("interface"));
        for [left, right] in [
            [
                ("Dual-port", "OFF".into()),
                ("Device", device.unwrap_or("none".into())),
            ],
            [
                ("Number of qps", settings.count.to_string()),
                ("Transport type", transport.name.clone()),
            ],
            [
                ("Connection type", settings.service.to_string()),
                ("Using SRQ", "OFF".into()),
            ],
        ] {
            let left = self.field(&format!("{:16}", left.0), left.1, "");
            let right = self.field(&format!("{:15}", right.0), right.1, "");
            self.line(format_args!(" {left}\t\t{right}"));
        }
        let number = |is_shown: bool, value: u32| is_shown.then(|| value.to_string());
        let is_read = trial.verb == Verb::Read;
        for (label, value, unit) in [
            ("TX depth", number(true, settings.send_depth), ""),
            (
                "RX depth",
                number(trial.verb == Verb::Send, settings.receive_depth),
                "",
            ),
            ("Post List", number(trial.batch > 1, trial.batch), ""),
            (
                "CQ Moderation",
                number(trial.shape == Shape::Stream, trial.signal_every),
                "",
            ),
            ("Mtu", number(true, settings.mtu), "[B]"),
            ("Link type", setting("link"), ""),
            ("GID index", setting("gid_index"), ""),
            (
                "Max inline data",
                setting("inline").filter(|_| !is_read),
                "[B]",
            ),
            ("Outstand reads", number(is_read, settings.reads.into()), ""),
            (
                "Data check seed",
                trial.seed.map(|seed| seed.to_string()),
                "",
            ),
            (
                "Cycles a usec",
                number(self.options.cycles, (self.time_scale * 1e3) as _),
                "",
            ),
        ] {
            if let Some(value) = value {
                let field = self.field(&format!("{label:16}"), value, unit);
                self.line(format_args!(" {field}"));
            }
        }
        for note in &record.notes {
            self.line(format_args!(" Note            : {note}"));
        }
        let [ours, theirs] = queues
            .addresses()
            .each_ref()
            .map(|it| it.escape_debug().to_string());
        self.line(format_args!(
            "{RULE}\n local address: {ours:.120}\n remote address: {theirs:.120}"
        ));
        self.columns = self.columns(trial);
        self.line(format_args!("{RULE}\n{}", self.columns));
    }

    fn time_unit(&self) -> &'static str {
        ["usec", "cycles"][usize::from(self.options.cycles)]
    }

    fn rate_unit(&self) -> &'static str {
        ["MiB/sec", "Gb/sec"][usize::from(self.options.gbits)]
    }

    fn columns(&self, trial: &Trial) -> String {
        let (rate, time) = (self.rate_unit(), self.time_unit());
        let tail = format!("99% percentile[{time}]   99.9% percentile[{time}] ");
        let range = format!("t_min[{time}]    t_max[{time}]  t_typical[{time}]");
        match (trial.shape, trial.length) {
            (Shape::Stream, _) => format!(
                " #bytes     #iterations    BW peak[{rate}]    BW average[{rate}]   MsgRate[Mpps]"
            ),
            (_, Length::Count(_)) => format!(
                " #bytes #iterations    {range}    t_avg[{time}]    t_stdev[{time}]   {tail}"
            ),
            (_, Length::Time { .. }) => format!(
                " #bytes        #iterations       t_avg[{time}]    tps average    {range}   {tail}"
            ),
        }
    }

    /// A rate of messages of `size`, in the report's unit.
    fn bandwidth_of(&self, rate: f64, size: usize) -> f64 {
        let unit = if self.options.gbits {
            1e9 / 8.0
        } else {
            f64::from(1 << 20)
        };
        rate * size as f64 / unit
    }

    /// Prints the row for the sum of `flows`. Returns its iterations, peak, average and rate.
    fn bandwidth_row(&self, size: usize, flows: &[Flow]) -> (u64, [f64; 3]) {
        let rate: f64 = flows.iter().map(|flow| flow.span.rate()).sum();
        let [peak, average] = [total_rate(flows, |it| it.peak).unwrap_or(0.0), rate]
            .map(|it| self.bandwidth_of(it, size));
        let count = flows
            .iter()
            .map(|flow| flow.span.messages)
            .max()
            .unwrap_or(0);
        let rate = rate / 1e6;
        self.line(format_args!(
            " {size:<7}    {count:<10}       {peak:<7.2}            {average:<7.2}\t\t   {rate:<7.6}"
        ));
        (count, [peak, average, rate])
    }

    pub fn bandwidth(&mut self, size: usize, by_side: [Option<Flow>; 2]) {
        let flows: Vec<_> = by_side.into_iter().flatten().collect();
        let (count, [peak, average, rate]) = self.bandwidth_row(size, &flows);
        self.figure(Figure::Bandwidth, average);
        self.figure(Figure::MessageRate, rate);
        if self.options.both && flows.len() == 2 {
            for (name, side) in [("Local", self.side), ("Remote", self.side.other())] {
                let columns = &self.columns;
                self.line(format_args!(
                    "{RULE}\n\n {name} results: \n{RULE}\n{columns}"
                ));
                self.bandwidth_row(size, &[flows[side as usize]]);
            }
        }
        for (option, limit, value) in [
            ("--limit_bw", self.options.limit_bw, average),
            ("--limit_msgrate", self.options.limit_msgrate, rate),
        ] {
            if let Some(limit) = limit.filter(|&limit| value < limit) {
                let problem = format!("at {size} bytes, {value:.6} is below {option} {limit}");
                self.shortfall.get_or_insert(problem);
            }
        }
        let (lost, sent) = flows.iter().fold((0, 0), |sum, it| {
            (it.lost.saturating_add(sum.0), it.sent.saturating_add(sum.1))
        });
        let mut figures = json!({ "BW_peak": peak, "BW_average": average, "MsgRate": rate });
        if let Some(worst) = total_rate(&flows, |it| it.worst) {
            figures["BW_worst"] = self.bandwidth_of(worst, size).into();
        }
        // Not in the table, whose last column and last lines are what scripts read.
        for (from, flow) in [Side::Client, Side::Server].into_iter().zip(by_side) {
            if let Some(Flow {
                span,
                worst: Some(worst),
                ..
            }) = flow
                && worst.rate() < span.rate() / 2.0
            {
                let (seconds, share) = (worst.ns as f64 / 1e9, worst.rate() / span.rate() * 100.0);
                let (rate, unit) = (self.bandwidth_of(worst.rate(), size), self.rate_unit());
                complain(format_args!(
                    "at {size} bytes, the {from}'s worst interval was {seconds:.2} s \
                     at {rate:.2} {unit}, {share:.0}% of its average"
                ));
            }
        }
        self.finish_row(size, count, [lost, sent], figures);
    }

    pub fn latency(&mut self, trial: &Trial, latency: &mut Latency) {
        let (times, scale) = (&latency.distribution, self.time_scale);
        let at = |percent| times.percentile(percent).unwrap_or_default();
        let [min, max, typical, p99, p999] =
            [times.min_ns, times.max_ns, at(50.0), at(99.0), at(99.9)].map(|ns| ns as f64 * scale);
        let (size, count) = (trial.size, times.count);
        let (mean, stdev) = (times.mean_ns * scale, times.stdev_ns * scale);
        let tps = 1e9 / (times.mean_ns * latency.legs as f64);
        if self.options.unsorted {
            self.samples(latency);
        }
        if self.options.sorted {
            latency.samples.sort_unstable();
            self.samples(latency);
        }
        let range = format!("{min:<7.2}        {max:<7.2}      {typical:<7.2}");
        let tail = format!("{p99:<7.2} \t\t{p999:<7.2}");
        match trial.length {
            Length::Count(_) => self.line(format_args!(
                " {size:<7} {count}          {range}  \t       {mean:<7.2}     \t{stdev:<7.2}\t\t{tail}"
            )),
            Length::Time { .. } => self.line(format_args!(
                " {size:<7}       {count}            {mean:<7.2}        {tps:<7.2}     {range}\t\t{tail}"
            )),
        }
        self.figure(Figure::Latency, mean);
        let figures = json!({
            "t_min": min, "t_max": max, "t_typical": typical, "t_avg": mean, "t_stdev": stdev,
            "percentile_99": p99, "percentile_99.9": p999, "tps_average": tps,
        });
        self.finish_row(size, count, [latency.lost, latency.sent], figures);
    }

    fn samples(&self, latency: &Latency) {
        self.line(format_args!("#, {}", self.time_unit()));
        for (number, &ns) in (1u64..).zip(&latency.samples) {
            let time = ns as f64 * self.time_scale / latency.legs as f64;
            self.line(format_args!("{number}, {time:.4}"));
        }
        self.line(format_args!("{RULE}\n{}", self.columns));
    }

    fn finish_row(&mut self, size: usize, count: u64, [lost, sent]: [u64; 2], mut figures: Value) {
        if lost > 0 {
            complain(format_args!(
                "at {size} bytes, {lost} of {sent} messages were lost"
            ));
        }
        for (key, value) in [
            ("MsgSize", size as u64),
            ("n_iterations", count),
            ("lost", lost),
        ] {
            figures[key] = value.into();
        }
        self.results.push(figures);
    }

    pub fn save(&self, outcome: Outcome) -> Result<()> {
        let (file, results) = match (self.options.json_file(), &self.results[..]) {
            (None, _) | (_, []) => return Ok(()),
            (Some(file), [only]) => (file, only.clone()),
            (Some(file), several) => (file, several.into()),
        };
        let report = json!({ "test_info": self.test_info, "results": results });
        store::save(
            file,
            Format::PerftestJson,
            outcome,
            &format!("{report:#}\n"),
        )
        .map_err(Error::here)
    }

    /// Ends the report, and fails if a figure fell below its limit.
    pub fn close(self) -> Result<()> {
        self.line(format_args!("{RULE}"));
        self.shortfall.map_or(Ok(()), |it| Err(Error::Here(it)))
    }
}
