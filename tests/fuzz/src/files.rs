//! Result files, and the values of options.

use crate::texts;
use clap::Parser;
use kernel_sim::open::{CHOICES, Options};
use kernel_sim::transport::torus::{Fault, Parameters, Shape};
use std::fs;

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: results::Command,
}

/// The system test adds samples and records.
pub fn result_seeds() -> Vec<Vec<u8>> {
    texts(&["# OSU MPI Latency Test\n# Size  Latency (us)\n8  0.25\n"])
}

/// Compares, draws and exports two runs, as files and as a directory. A zero byte parts them;
/// without one they are the same.
pub fn results(input: &[u8]) -> bool {
    let mut runs = input.splitn(2, |&byte| byte == 0);
    let old = runs.next().unwrap_or_default();
    fs::create_dir_all("runs").unwrap();
    fs::write("runs/old", old).unwrap();
    fs::write("runs/new", runs.next().unwrap_or(old)).unwrap();
    let lines = [
        "devmpi compare runs/old runs/new",
        "devmpi compare --json runs",
        "devmpi report runs/old runs/new runs -o /dev/null",
        "devmpi export --format csv --pairs runs -o /dev/null",
        "devmpi export --format prometheus runs -o /dev/null",
    ];
    let run = |line: &str| results::run(Line::parse_from(line.split(' ')).command).is_ok();
    lines.map(run).contains(&true)
}

pub fn option_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "4x4x2",
        "bgq,hop-ns=80",
        "corrupt-byte@500",
        "delay=3:100",
        "mlx5_0:1",
    ])
}

pub fn options(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    for choice in CHOICES {
        let _refusal = (choice.set)(&mut Options::default(), &text);
    }
    let shape = text.parse::<Shape>().map(|it| it.nodes());
    let fault = text.parse::<Fault>().map(|it| it.to_string());
    shape.is_ok() | fault.is_ok() | text.parse::<Parameters>().is_ok()
}
