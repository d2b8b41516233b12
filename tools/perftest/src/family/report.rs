//! perftest's report and its JSON file, to the column: scripts cut them up by position.

use super::heading::{Connection, Heading, RULE};
use super::options::{Metric, Report};
use measure::output::{self, complain};
use measure::record::{Point, Record, Unit};
use measure::trial::{Flow, Latency, Length, Shape, Trial};
use measure::{Error, Result, Side};
use serde_json::{Map, Value, json};
use std::fmt::Arguments;

pub const WAITING: &str = "
************************************
* Waiting for client to connect... *
************************************";

/// One end's report, as it grows.
pub struct Table<'a> {
    options: &'a Report,
    side: Side,
    is_printed: bool,
    time_scale: f64,
    columns: String,
    test_info: Map<String, Value>,
    pub results: Vec<Value>,
    /// The highest bandwidth and the highest message rate so far.
    best: Option<[f64; 2]>,
    /// Whether there is a column for the worst interval.
    has_minimum: bool,
    /// The next row's percentage of busy processor time, if it has that column.
    pub cpu_utilisation: Option<f64>,
}

/// What a nanosecond is in the unit of latency: microseconds, or the CPU's cycles.
pub fn time_scale(options: &Report) -> Result<f64> {
    if !options.cycles {
        return Ok(1e-3);
    }
    let rate = measure::host::cpu_info(["cpu MHz", "clock"]).unwrap_or_default();
    let mhz = rate.trim_end_matches("MHz").parse::<f64>();
    let unknown = "--report-cycles needs the CPU's clock rate, which /proc/cpuinfo does not give";
    mhz.map(|mhz| mhz / 1e3).map_err(|_| Error::local(unknown))
}

impl<'a> Table<'a> {
    pub fn new(options: &'a Report, side: Side, is_printed: bool) -> Result<Self> {
        Ok(Self {
            options,
            side,
            is_printed,
            time_scale: time_scale(options)?,
            columns: String::new(),
            test_info: Map::new(),
            results: Vec::new(),
            best: None,
            has_minimum: false,
            cpu_utilisation: None,
        })
    }

    /// Prints a line of the full report.
    fn line(&self, text: Arguments) {
        if self.is_printed && self.options.output.is_none() {
            output::line(text);
        }
    }

    /// Prints the line of `--output`, if that is what it asks for.
    fn metric(&self, metric: Metric, value: f64) {
        if self.is_printed && self.options.output == Some(metric) {
            output::line(format_args!("{value:.6}"));
        }
    }

    pub fn heading(&mut self, trial: &Trial, record: &Record, connection: &Connection) {
        let cycles = (self.time_scale * 1e3) as u32;
        let heading = Heading::new(trial, record, connection, self.options, cycles);
        self.has_minimum = trial.window.is_some();
        (self.test_info, self.columns) = (heading.test_info, self.columns(trial));
        if self.has_minimum {
            self.columns += &format!("       BW min[{}]", self.rate_unit());
        }
        if self.options.cpu_util && matches!(trial.length, Length::Time { .. }) {
            self.columns += "    CPU_Util[%]";
        }
        let lines = heading.lines.join("\n");
        self.line(format_args!("{lines}\n{RULE}\n{}", self.columns));
    }

    /// Prints a row, with the columns that any may have.
    fn row(&self, text: Arguments) {
        match self.cpu_utilisation {
            Some(percent) => self.line(format_args!("{text}\t    {percent:<3.2}")),
            None => self.line(text),
        }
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

    /// Bytes a second, in the report's unit.
    fn in_unit(&self, bandwidth: f64) -> f64 {
        bandwidth / self.options.bandwidth_unit()
    }

    fn bandwidth_of(&self, point: &Point, name: &str) -> Option<f64> {
        Some(self.in_unit(point.value(name, Unit::BytesPerSecond)?))
    }

    /// A run that is shorter than one window has only its average.
    fn minimum(&self, point: &Point) -> f64 {
        let worst = self.bandwidth_of(point, "bandwidth_worst");
        (worst.or(self.bandwidth_of(point, "bandwidth"))).unwrap_or(0.0)
    }

    /// Prints the row for the sum of `flows`. Returns its iterations, peak, average and rate.
    fn bandwidth_row(&self, size: usize, flows: &[Flow]) -> (u64, [f64; 3]) {
        let point = Flow::point(size, flows);
        let [peak, average] = ["bandwidth_peak", "bandwidth"]
            .map(|name| self.bandwidth_of(&point, name).unwrap_or(0.0));
        let count = flows.iter().map(|it| it.span.messages).fold(0, u64::max);
        let rate = flows.iter().map(|flow| flow.span.rate()).sum::<f64>() / 1e6;
        let minimum = match self.has_minimum {
            true => format!("\t\t  {:<7.2}", self.minimum(&point)),
            false => String::new(),
        };
        self.row(format_args!(
            " {size:<7}    {count:<10}       {peak:<7.2}            {average:<7.2}\t\t   {rate:<7.6}{minimum}"
        ));
        (count, [peak, average, rate])
    }

    /// Reports a stream. Returns its point for the record.
    pub fn bandwidth(&mut self, size: usize, by_side: [Option<Flow>; 2]) -> Point {
        let flows: Vec<_> = by_side.into_iter().flatten().collect();
        let point = Flow::point(size, &flows);
        let (count, [peak, average, rate]) = self.bandwidth_row(size, &flows);
        self.metric(Metric::Bandwidth, average);
        self.metric(Metric::MessageRate, rate);
        if self.options.both && flows.len() == 2 {
            for (name, side) in [("Local", self.side), ("Remote", self.side.other())] {
                let columns = &self.columns;
                self.line(format_args!(
                    "{RULE}\n\n {name} results: \n{RULE}\n{columns}"
                ));
                self.bandwidth_row(size, &[flows[side as usize]]);
            }
        }
        let best = self.best.get_or_insert_default();
        *best = [best[0].max(average), best[1].max(rate)];
        let (lost, sent) = flows.iter().fold((0, 0), |sum, it| {
            (it.lost.saturating_add(sum.0), it.sent.saturating_add(sum.1))
        });
        let mut metrics = json!({ "BW_peak": peak, "BW_average": average, "MsgRate": rate });
        if let Some(worst) = self.bandwidth_of(&point, "bandwidth_worst") {
            metrics["BW_worst"] = worst.into();
        }
        if self.has_minimum {
            metrics["BW_min"] = self.minimum(&point).into();
        }
        for (from, flow) in Side::BOTH.into_iter().zip(by_side) {
            if let Some(stall) = flow.and_then(|flow| self.stall(size, from, flow)) {
                complain(stall);
            }
        }
        self.finish_row(size, count, [lost, sent], metrics);
        point
    }

    /// Describes a worst interval of under half the average. That goes to standard error, because
    /// scripts read the table's last column and its last lines.
    fn stall(&self, size: usize, from: Side, flow: Flow) -> Option<String> {
        let (worst, unit) = (flow.worst.filter(|_| !self.has_minimum)?, self.rate_unit());
        let share = worst.rate() / flow.span.rate() * 100.0;
        let (seconds, rate) = (
            worst.ns as f64 / 1e9,
            self.in_unit(worst.rate() * size as f64),
        );
        (share < 50.0).then_some(format!(
            "at {size} bytes, the {from}'s worst interval was {seconds:.2} s \
             at {rate:.2} {unit}, {share:.0}% of its average"
        ))
    }

    /// Reports a ping-pong. Returns its point for the record.
    pub fn latency(&mut self, trial: &Trial, mut latency: Latency) -> Point {
        let (times, scale) = (&latency.distribution, self.time_scale);
        let at = |percent| times.percentile(percent).unwrap_or_default();
        let [min, max, typical, p99, p999] =
            [times.min_ns, times.max_ns, at(50.0), at(99.0), at(99.9)].map(|ns| ns as f64 * scale);
        let size = trial.size;
        let count = match trial.length {
            // The first exchange with a stock perftest has no sample, there or here.
            Length::Count(_) if trial.is_with_stock => latency.sent,
            _ => times.count,
        };
        let (mean, stdev) = (times.mean_ns * scale, times.stdev_ns * scale);
        let tps = 1e9 / (times.mean_ns * latency.legs as f64);
        if self.options.unsorted {
            self.samples(&latency);
        }
        if self.options.sorted {
            latency.samples.sort_unstable();
            self.samples(&latency);
        }
        let range = format!("{min:<7.2}        {max:<7.2}      {typical:<7.2}");
        let tail = format!("{p99:<7.2} \t\t{p999:<7.2}");
        match trial.length {
            Length::Count(_) => self.row(format_args!(
                " {size:<7} {count}          {range}  \t       {mean:<7.2}     \t{stdev:<7.2}\t\t{tail}"
            )),
            Length::Time { .. } => self.row(format_args!(
                " {size:<7}       {count}            {mean:<7.2}        {tps:<7.2}     {range}\t\t{tail}"
            )),
        }
        self.metric(Metric::Latency, mean);
        let metrics = json!({
            "t_min": min, "t_max": max, "t_typical": typical, "t_avg": mean, "t_stdev": stdev,
            "percentile_99": p99, "percentile_99.9": p999, "tps_average": tps,
        });
        self.finish_row(size, count, [latency.lost, latency.sent], metrics);
        latency.point(size)
    }

    fn samples(&self, latency: &Latency) {
        self.line(format_args!("#, {}", self.time_unit()));
        for (number, &ns) in (1u64..).zip(&latency.samples) {
            let time = ns as f64 * self.time_scale / latency.legs as f64;
            self.line(format_args!("{number}, {time:.4}"));
        }
        self.line(format_args!("{RULE}\n{}", self.columns));
    }

    fn finish_row(&mut self, size: usize, count: u64, [lost, sent]: [u64; 2], mut metrics: Value) {
        if lost > 0 {
            complain(format!("at {size} bytes, {}", Error::Lost(lost, sent)));
        }
        metrics["MsgSize"] = size.into();
        metrics["n_iterations"] = count.into();
        metrics["lost"] = lost.into();
        if let Some(percent) = self.cpu_utilisation {
            metrics["CPU_util"] = percent.into();
        }
        self.results.push(metrics);
    }

    /// The text for `--out_json`.
    pub fn json(&self) -> String {
        let results = match &self.results[..] {
            [only] => only.clone(),
            several => several.into(),
        };
        let report = json!({ "test_info": self.test_info, "results": results });
        format!("{report:#}\n")
    }

    /// Ends the report, and fails if no size reached a limit.
    pub fn close(self) -> Result<()> {
        self.line(format_args!("{RULE}"));
        let limits = [
            ("--limit_bw", self.options.limit_bw),
            ("--limit_msgrate", self.options.limit_msgrate),
        ];
        for ((option, limit), best) in limits.into_iter().zip(self.best.into_iter().flatten()) {
            if let Some(limit) = limit.filter(|&limit| best < limit) {
                return Err(Error::Local(format!(
                    "no size reached {option} {limit}: the best was {best:.6}"
                )));
            }
        }
        Ok(())
    }
}
