//! What `/proc` says of this process, its descendants and their leavings.

use crate::Result;
use nix::unistd::Pid;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

/// In a task's flags, from `linux/sched.h`.
const PF_EXITING: u64 = 4;

/// What a process holds.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub resident_kib: u64,
    pub descriptors: usize,
}

impl Footprint {
    pub fn of_this_process() -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let mut words = status.split_whitespace().skip_while(|&it| it != "VmRSS:");
        Ok(Self {
            resident_kib: words.nth(1).ok_or("no VmRSS in /proc")?.parse()?,
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
        })
    }
}

/// A process that has just gone has empty files.
fn read(path: impl AsRef<std::path::Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn entries(directory: impl AsRef<std::path::Path>) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

pub fn descendants(parent: Pid) -> Vec<Pid> {
    let mut found = Vec::new();
    for thread in entries(format!("/proc/{parent}/task")) {
        for child in read(thread.join("children")).split_whitespace() {
            let child = Pid::from_raw(child.parse().expect("the kernel lists numbers"));
            found.push(child);
            found.extend(descendants(child));
        }
    }
    found
}

/// Whether it runs a program from this one's directory, and has not begun to exit.
pub fn is_ours_and_alive(process: Pid) -> bool {
    let directory = |of: &str| {
        Some(
            fs::read_link(format!("/proc/{of}/exe"))
                .ok()?
                .parent()?
                .to_owned(),
        )
    };
    let stat = read(format!("/proc/{process}/stat"));
    let flags = stat.rsplit(") ").next().and_then(|it| it.split(' ').nth(6));
    let flags = flags.and_then(|it| it.parse::<u64>().ok());
    directory(&process.to_string()) == directory("self")
        && flags.is_some_and(|it| it & PF_EXITING == 0)
}

pub fn command_line(process: Pid) -> String {
    read(format!("/proc/{process}/cmdline")).replace('\0', " ")
}

/// The mounts, sockets, shared memory and files that a run could leave in these namespaces.
pub fn leavings() -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for table in [
        "self/mounts",
        "net/unix",
        "net/tcp",
        "net/tcp6",
        "sysvipc/shm",
    ] {
        // A closed TCP socket lingers with no inode until the kernel forgets it.
        let is_closed =
            |row: &str| table.contains("tcp") && row.split_whitespace().nth(9) == Some("0");
        let rows = read(format!("/proc/{table}"));
        let rows = rows.lines().filter(|row| !is_closed(row));
        found.extend(rows.map(|row| format!("{table}: {row}")));
    }
    for directory in [
        ".".into(),
        "/dev".into(),
        "/dev/shm".into(),
        env::temp_dir(),
    ] {
        found.extend(entries(directory).map(|path| path.display().to_string()));
    }
    found
}
