//! The Yama security module, which can keep a server out of its clients' memory.

use std::fs;

/// What Yama does to a server that is not its clients' parent, and what works instead.
pub fn yama_obstacle() -> Option<String> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?;
    let remedy = match (scope.trim(), nix::unistd::geteuid().is_root()) {
        ("1" | "2", false) => "use devmpi exec, or serve as root",
        ("3", _) => "use the device inside the program, as testring does",
        _ => return None,
    };
    Some(format!(
        "kernel.yama.ptrace_scope={} keeps this server from its clients' memory: {remedy}",
        scope.trim()
    ))
}
