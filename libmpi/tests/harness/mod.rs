//! Builds the C programs in `c/` against the library and runs them as jobs.
#![allow(dead_code, reason = "each test file uses a part")]

use kernel_sim::job;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Where the library and its header are.
pub const DIRECTORY: &str = env!("LIBRARY_DIRECTORY");
pub const TRANSPORTS: [Option<&str>; 2] = [Some("shm"), Some("tcp")];

/// It only ends a hang. The longest job takes 20 s of processor time, which a busy machine stretches.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Waits for `ranks` to end, and kills them once `is_aborted`. Past the time limit it kills them
/// and panics.
pub fn finish(mut ranks: Vec<Child>, mut is_aborted: impl FnMut() -> bool) -> Vec<Output> {
    let (start, mut is_late) = (Instant::now(), false);
    while ranks.iter_mut().any(|it| it.try_wait().unwrap().is_none()) {
        is_late = start.elapsed() > TIME_LIMIT;
        if is_late || is_aborted() {
            ranks.iter_mut().for_each(|rank| rank.kill().unwrap());
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let outputs = ranks.into_iter().map(|it| it.wait_with_output().unwrap());
    let outputs = outputs.collect();
    assert!(!is_late, "killed after {TIME_LIMIT:?}: {outputs:#?}");
    outputs
}

/// Waits for one process, within the time limit.
pub fn output_of(process: Child) -> Output {
    finish(vec![process], || false).remove(0)
}

pub struct Program(TempDir);

impl Program {
    pub fn build(name: &str) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let built = Command::new(std::env::var_os("DEVMPI_TEST_CC").unwrap_or("cc".into()))
            .arg(Path::new("tests/c").join(name).with_extension("c"))
            .args([
                "-Wall", "-pthread", "-I", DIRECTORY, "-L", DIRECTORY, "-lmpi", "-ldl", "-o",
            ])
            .arg(directory.path().join("program"))
            .status();
        assert!(built.unwrap().success());
        Self(directory)
    }

    /// A temporary directory for the program's files.
    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.directory().join("program"));
        command.args(arguments).env("LD_LIBRARY_PATH", DIRECTORY);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a job, on `transport` if one is named.
    pub fn run(&self, transport: Option<&str>, size: u32, arguments: &[&str]) -> Vec<Output> {
        let start = |rank| {
            let mut command = self.command(arguments);
            command.envs(transport.map(|name| ("DEVMPI_TRANSPORT", name)));
            job::spawn(command, rank, size).unwrap()
        };
        let (ranks, sockets) = (0..size).map(start).unzip();
        let (sender, events) = std::sync::mpsc::channel();
        let _server = job::serve(sockets, move |event| _ = sender.send(event)).unwrap();
        let is_abort = |event| matches!(event, job::Event::Aborted { .. });
        finish(ranks, || events.try_iter().any(is_abort))
    }

    /// Runs a job whose ranks must all succeed.
    pub fn passes_on(&self, transport: Option<&str>, size: u32, arguments: &[&str]) {
        let mut failed = self.run(transport, size, arguments);
        failed.retain(|output| !output.status.success());
        assert!(
            failed.is_empty(),
            "{arguments:?} with {size} ranks on {transport:?}: {failed:#?}"
        );
    }

    pub fn passes(&self, size: u32, arguments: &[&str]) {
        self.passes_on(None, size, arguments);
    }
}

pub fn passes_at_every_size(name: &str) {
    let program = Program::build(name);
    // 11 ranks are more than one level of the widest tree.
    for size in [1, 2, 3, 4, 5, 8, 11] {
        program.passes(size, &[]);
    }
}

/// Checks that a process ended with `status`, having written `stdout` and one line with `words`.
pub fn assert_dies(output: Output, status: i32, stdout: &str, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), stdout);
    assert!(
        stderr.contains(words) && stderr.lines().count() == 1,
        "{stderr}"
    );
}
