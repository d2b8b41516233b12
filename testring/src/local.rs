//! A run on one node: a job of two, whose rank 0 is this program again.

use crate::failure::{Failure, die};
use crate::options::Options;
use crate::plan::Plan;
use crate::report::Report;
use crate::{interrupt, rank};
use kernel_sim::job::{self, Job};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

const REPORTER: u32 = 1;
/// How long the second process leaves the first to report a failure that both see.
const DEFERENCE: Duration = Duration::from_millis(200);

/// Starts the second process, and runs rank 1.
pub fn run(options: &Options, plan: &Plan) -> Result<Option<Report>, Failure> {
    let arguments = std::env::args_os().skip(1);
    let mut command = job::this_program()?;
    command.arg("--second-process").args(arguments);
    command.stdin(Stdio::piped());
    let spawned = job::spawn(command, 0, 2);
    let (mut child, to_child) =
        spawned.map_err(|error| format!("cannot start the feed: {error}"))?;
    interrupt::pass_on_to(child.id());
    let mut lifeline = child.stdin.take().expect("it is piped");
    let (to_self, to_server) = UnixStream::pair()?;
    job::serve(vec![to_child, to_self], |_| {})?;

    // Its death must end us even while we are busy with gigabytes of buffers.
    let watcher = thread::spawn(move || match child.wait() {
        // It has said why.
        Ok(status) if let Some(code @ (1 | 3)) = status.code() => std::process::exit(code),
        Ok(status) if !status.success() => die(format!("lost the feed's process: {status}")),
        _ => {}
    });
    let report = Job::over(to_server, REPORTER, 2).map_err(Failure::from);
    let report = report.and_then(|job| rank::run(&job, REPORTER, options, plan));
    // A byte lets it go without a complaint of its own.
    let _ = lifeline.write(b".");
    let _ = watcher.join();
    report
}

/// Runs rank 0, and ends when the first process does.
pub fn run_second(options: &Options, plan: &Plan) -> Result<Option<Report>, Failure> {
    thread::spawn(|| match std::io::stdin().read(&mut [0]) {
        Ok(1) => std::process::exit(0),
        _ => die("the feed lost the ring's process"),
    });
    let job = Job::from_environment()?.ok_or("--second-process is for testring's own use")?;
    rank::run(&job, REPORTER, options, plan).inspect_err(|_| thread::sleep(DEFERENCE))
}
