//! What each tool calls its titles, conditions, columns and units.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::line::regex;

const MB: f64 = 1e6;
const MIB: f64 = (1 << 20) as f64;
const GBIT: f64 = 1e9 / 8.0;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Size,
    Iterations,
    Bandwidth,
    Peak,
    MessageRate,
    Mean,
    /// One of several mean times in a row. Each is a test of its own, with this name.
    MeanOf(&'static str),
    Median,
    Min,
    Max,
    Stdev,
    P99,
    P999,
    /// The result of a data check: `Pass`, or a count of errors.
    Check,
    /// Text that sets this row's test apart from the others'.
    Condition(&'static str),
    Other,
}

use Role::*;

#[derive(Default)]
pub struct Dialect {
    pub suite: &'static str,
    /// Begins a run's description. Its group, if it has one, names the test.
    pub title: Option<Regex>,
    /// A condition's name, and a pattern whose last group is its value. A condition with no name
    /// takes that from the first group.
    pub conditions: Vec<(&'static str, Regex)>,
    pub heading: Option<Regex>,
    /// For a tool that prints no headings: a line's pattern, and the headings of its groups.
    pub sentences: Vec<(Regex, &'static str)>,
    /// Headings in lower case, without their units. The columns of other headings are only checked.
    pub roles: &'static [(Role, &'static [&'static str])],
    /// Bytes a second. Where a unit may mean several, the rest of the row must settle it.
    pub bandwidth_units: &'static [(&'static str, &'static [f64])],
    /// Whether a row's time and bandwidth are one measurement.
    pub is_ping_pong: bool,
}

pub static DIALECTS: LazyLock<[Dialect; 8]> = LazyLock::new(|| {
    [
        perftest(),
        osu(),
        imb(),
        nccl(),
        ucx(),
        dtest(),
        netpipe(),
        netpipe_5(),
    ]
});

/// How the tools say that a run went wrong.
pub const FAILURES: [&str; 7] = [
    "DAPL Test Complete. FAILED",
    "DATA VALIDATION ERROR",
    "Integrity check failed",
    "Completion with error",
    "Failed to complete run_iter",
    "Test NCCL failure",
    "Test CUDA failure",
];

/// A line with one of these holds a result, even if no pattern fits it.
pub const RESULT_MARKS: [&str; 5] = [
    "PingPong:",
    "-direction):",
    "times -->",
    "\"tool_version\"",
    "BW_average",
];

fn conditions(patterns: &[(&'static str, &str)]) -> Vec<(&'static str, Regex)> {
    patterns.iter().map(|it| (it.0, regex(it.1))).collect()
}

/// From OFED 1's to today's, and our own. The names with underscores are those of `--out_json`.
fn perftest() -> Dialect {
    Dialect {
        suite: "perftest",
        title: Some(regex(
            r"^((?:Send|RDMA[_ ](?:Write|Read)|Atomic).* (?:BW|Latency) .*)Test$",
        )),
        conditions: conditions(&[
            ("qp", r"Number of qps ?: (\d+)"),
            ("connection", r"Connection type ?: (\S+)"),
            ("post_list", r"^Post List ?: (\d+)"),
            ("second port", r"Dual.port ?: (ON)"),
            ("transport", r"Transport type ?: (\S+)"),
            ("link", r"Link type ?: (\S+)"),
            ("card", r"\bDevice : (\S+)"),
            ("mtu", r"^Mtu : (\d+)"),
        ]),
        heading: Some(regex(r"^#bytes (#sl )?#iterations|^MsgSize ")),
        roles: &[
            (Size, &["#bytes", "msgsize"]),
            (Condition("service level"), &["#sl"]),
            (Iterations, &["#iterations", "n_iterations"]),
            (Peak, &["bw peak", "bw_peak"]),
            (Bandwidth, &["bw average", "bw_average"]),
            (MessageRate, &["msgrate"]),
            (Mean, &["t_avg"]),
            (Median, &["t_typical"]),
            (Min, &["t_min"]),
            (Max, &["t_max"]),
            (Stdev, &["t_stdev"]),
            (P99, &["99% percentile", "percentile_99"]),
            (P999, &["99.9% percentile", "percentile_99.9"]),
        ],
        bandwidth_units: &[
            ("MB/sec", &[MIB]),
            ("MiB/sec", &[MIB]),
            ("Gb/sec", &[GBIT]),
            ("", &[MIB, GBIT]),
        ],
        ..Dialect::default()
    }
}

fn osu() -> Dialect {
    Dialect {
        suite: "osu",
        title: Some(regex(r"^# ?OSU (.+?) ?(?:Test\b.*|v\d.*)?$")),
        conditions: conditions(&[
            ("memory", r"^# .*(?:Buffer|Memory) on (\w+) .* on (\w+)"),
            ("", r"\[ ([\w ]+): (\w+) \]"),
            ("", r"^# ([A-Za-z][\w ]*): (.*[^.])"),
        ]),
        heading: Some(regex(
            r"^# ?((Size|Operation) .*(\(us\)|/s\b)|(Avg Latency|Bandwidth) ?\(|MB/s|1 2 4\b)|^(# )?Overall\(",
        )),
        sentences: vec![(
            regex(r"^(\d+), min: \d+ ms, max: \d+ ms, avg: (\d+) ms"),
            "nprocs latency[ms]",
        )],
        roles: &[
            (Size, &["size"]),
            (Condition("operation"), &["operation"]),
            (Condition("number of ranks"), &["nprocs"]),
            (Bandwidth, &["bandwidth", "bi-bandwidth", "mb/s"]),
            (MessageRate, &["messages/s"]),
            (Mean, &["latency", "avg latency"]),
            (MeanOf("overall"), &["overall"]),
            (MeanOf("pure"), &["pure comm."]),
            (Check, &["validation"]),
        ],
        bandwidth_units: &[("MB/s", &[MB]), ("", &[MB])],
        ..Dialect::default()
    }
}

/// Its megabyte changed in 2017, so times and message rates are read instead. It derives its
/// bandwidth from the slowest rank's mean, `t_max`.
fn imb() -> Dialect {
    Dialect {
        suite: "imb",
        title: Some(regex(r"^# Benchmarking (.+)")),
        conditions: conditions(&[
            ("number of ranks", r"^# #processes = (\d+)"),
            ("threads", r"^# #processes.*threads: (\d+)"),
            ("groups", r"^# \( (\d+ groups of \d+)"),
            ("mode", r"^# MODE: (\S+)"),
        ]),
        heading: Some(regex(r"^(Group )?(#bytes )?#repetitions ")),
        roles: &[
            (Condition("group"), &["group"]),
            (Size, &["#bytes"]),
            (Iterations, &["#repetitions"]),
            (Mean, &["t", "t_max"]),
            (MeanOf("overall"), &["t_ovrl"]),
            (MeanOf("pure"), &["t_pure"]),
            (MessageRate, &["msg/sec"]),
            (Check, &["defects"]),
        ],
        ..Dialect::default()
    }
}

fn nccl() -> Dialect {
    Dialect {
        suite: "nccl",
        title: Some(regex(r"^# (?:Collective test starting|nThreads?\b)")),
        conditions: conditions(&[
            ("collective", r"^# Collective test starting: (\S+)"),
            ("last rank", r"^# Rank (\d+) "),
        ]),
        heading: Some(regex(r"^# size count type ")),
        roles: &[
            (Size, &["size"]),
            (Condition("datatype"), &["type"]),
            (Condition("operation"), &["redop"]),
            (Condition("root"), &["root"]),
            (MeanOf("out-of-place"), &["time"]),
            (MeanOf("out-of-place on the CPU"), &["cputime"]),
            (MeanOf("in-place"), &["in-place-time"]),
            (MeanOf("in-place on the CPU"), &["in-place-cputime"]),
            (Check, &["#wrong"]),
        ],
        ..Dialect::default()
    }
}

/// Its client does not print the message size, which follows from the two rates.
fn ucx() -> Dialect {
    Dialect {
        suite: "ucx",
        title: Some(regex(r"^\| API: ")),
        conditions: conditions(&[
            ("operation", r"^\| Test: (.*) \|"),
            ("layout", r"^\| Data layout: (.*) \|"),
            ("", r"^\| (Send memory|Recv memory|Window size): (.*) \|"),
            ("batch entry", r"^\+(\w[\w/.]*)"),
        ]),
        heading: Some(regex(
            r"^\|.* (latency|overhead) \(usec\) \| bandwidth \(MB/s\)|^iterations,.*overall_mr$",
        )),
        roles: &[
            (Iterations, &["iterations"]),
            (Mean, &["latency"]),
            (Bandwidth, &["bandwidth"]),
            (MessageRate, &["msg/s"]),
        ],
        bandwidth_units: &[("", &[MIB])],
        ..Dialect::default()
    }
}

fn dtest() -> Dialect {
    let ping_pong =
        r"^(RDMA \w+|Message) PingPong: \(\d+ x (\S+)\) Total .* latency (\S+) \w+, BW (\S+) MB/s$";
    let stream = r"^(RDMA \w+) \((\w+)-direction\):.* x (\S+), (\S+) MB/sec$";
    Dialect {
        suite: "dtest",
        title: Some(regex(r"^\d+ Running as ")),
        conditions: conditions(&[("transport", r"Running as \w+ - (\S+)$")]),
        sentences: vec![
            (regex(ping_pong), "test size time rate"),
            (regex(stream), "test direction size rate"),
        ],
        roles: SENTENCE_ROLES,
        bandwidth_units: &[("", &[MB])],
        is_ping_pong: true,
        ..Dialect::default()
    }
}

/// NetPIPE 3, its netmpi variant and our own. A saved file does not name its rate's unit, and has
/// seconds to six places or more, which a job script's numbers seldom have.
fn netpipe() -> Dialect {
    let printed = r"^(\S+) bytes \d+ times --> (\S+) M[bB]ps in (\S+)";
    Dialect {
        suite: "netpipe",
        title: Some(regex(
            r"^\S+, \w+ memory$|^Passing data in both|^Streaming in",
        )),
        conditions: conditions(&[
            ("transport", r"^(\S+), \w+ memory$"),
            ("memory", r"^\S+, (\w+) memory$"),
            ("mode", r"^(Passing data in both directions|Streaming) "),
        ]),
        sentences: vec![
            (regex(&format!("{printed} usec$")), "size rate time"),
            (regex(&format!(r"{printed} sec\b")), "size rate time[sec]"),
            (
                regex(r"^(\d+) (\S+) (\d+[.,]\d{6,})$"),
                "size rate time[sec]",
            ),
        ],
        roles: SENTENCE_ROLES,
        bandwidth_units: &[("", &[MIB / 8.0, MIB, MB / 8.0, MB])],
        is_ping_pong: true,
        ..Dialect::default()
    }
}

/// A saved row has the mean, lowest and highest Gb/s, and then microseconds.
fn netpipe_5() -> Dialect {
    let printed = r"^(\S+) (?<bytes>\w?B) \d+ times --> (\S+) (?<rate>\w?bps) in (\S+) (?<time>\w?secs)(?: \S+ G\S+)?$";
    let saved = r"^(\d+) (\d+\.\d{3})(?: \d+\.\d{3}){2} (\d+\.\d\d)(?: \S+ G\S+)?$";
    Dialect {
        suite: "netpipe",
        title: Some(regex(
            r"^Bidirectional mode using|^Streaming data in|^Clock resolution",
        )),
        conditions: conditions(&[("mode", r"^(Bidirectional mode using \d+ pairs|Streaming)")]),
        sentences: vec![
            (regex(printed), "size[$bytes] rate[$rate] time[$time]"),
            (regex(saved), "size rate[Gbps] time"),
        ],
        roles: SENTENCE_ROLES,
        bandwidth_units: &[
            ("bps", &[GBIT / 1e9]),
            ("Kbps", &[GBIT / 1e6]),
            ("Mbps", &[GBIT / 1e3]),
            ("Gbps", &[GBIT]),
            ("Tbps", &[GBIT * 1e3]),
        ],
        is_ping_pong: true,
        ..Dialect::default()
    }
}

const SENTENCE_ROLES: &[(Role, &[&str])] = &[
    (Condition("test"), &["test"]),
    (Condition("direction"), &["direction"]),
    (Size, &["size"]),
    (Bandwidth, &["rate"]),
    (Mean, &["time"]),
];

impl Dialect {
    /// The name that our own records give to the test with this title.
    pub fn tool(&self, title: &str) -> String {
        let title = title.to_lowercase();
        if self.suite != "perftest" {
            return format!("{} {title}", self.suite);
        }
        let words = Vec::from_iter(title.split([' ', '_']).filter(|it| *it != "rdma"));
        let verb = words.split(|it| ["bidirectional", "post", "bw", "latency"].contains(it));
        let shape = if words.contains(&"bw") { "bw" } else { "lat" };
        format!("{}_{shape}", Vec::from_iter(verb)[0].join("_"))
    }

    /// What `unit` may stand for in a column with that `role`: in bytes, nanoseconds or bytes a
    /// second. A time with no unit is in microseconds.
    pub fn scales(&self, role: Role, unit: &str) -> Option<&'static [f64]> {
        let is_time = [Mean, Median, Min, Max, Stdev, P99, P999].contains(&role);
        Some(match (role, unit) {
            (Bandwidth | Peak, _) => self.bandwidth_units.iter().find(|it| it.0 == unit)?.1,
            (Size, "" | "B") => &[1.0],
            (Size, "KB") => &[1e3],
            (Size, "MB") => &[1e6],
            (Size, "GB") => &[1e9],
            (_, "nsecs") if is_time => &[1.0],
            (_, "" | "us" | "usec" | "usecs") if is_time => &[1e3],
            (_, "ms" | "msecs") if is_time => &[1e6],
            (_, "sec" | "secs") if is_time => &[1e9],
            _ if is_time || role == Size => return None,
            _ => &[1.0],
        })
    }

    /// A heading line as one heading for each column.
    pub fn headings(&self, line: &str) -> String {
        match self.suite {
            // Its headings span two lines, and the time of a stream is no latency.
            "ucx" if line.contains("latency") => {
                "iterations - - latency - bandwidth - msg/s".into()
            }
            "ucx" => "iterations - - - - bandwidth - msg/s".into(),
            "nccl" => {
                let line = line[2..].trim_end_matches(" timestamp");
                match line.rfind(" time ").or(line.rfind(" cputime ")) {
                    Some(at) if line.matches("algbw").count() > 1 => {
                        format!("{} in-place-{}", &line[..at], &line[at + 1..])
                    }
                    _ => line.into(),
                }
            }
            // `osu_mbw_mr -V` has a column for each window size.
            "osu" if line.starts_with("# 1 2 4") => format!("size {}", &line[2..]),
            "osu" => line.trim_start_matches(['#', ' ']).into(),
            _ => line.into(),
        }
    }

    /// Gives a row the cells that its tool leaves blank.
    pub fn fill_blanks(&self, cells: &mut Vec<&str>, columns: usize) {
        match (self.suite, &cells[..]) {
            ("ucx", [only]) if only.contains(',') => *cells = only.split(',').collect(),
            // The total of several threads.
            ("ucx", &[count, time, bandwidth, rate]) => {
                *cells = vec![count, "0", "0", time, "0", bandwidth, "0", rate];
            }
            // Older versions of `alltoall_perf` have no operation.
            ("nccl", [_, _, _, time, ..])
                if cells.len() + 1 == columns && time.parse::<f64>().is_ok() =>
            {
                cells.insert(3, "none");
            }
            _ => {}
        }
    }
}
