//! The `shm` provider takes spin locks in shared memory. If a peer dies holding one, our next call
//! never returns, and all that another thread can do about it is to end the process.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A call that lasts for so many looks is stuck.
const LOOKS: u32 = 10;

/// The process of the `shm` provider's endpoint that has this name.
pub fn process_of(name: &[u8]) -> Option<u32> {
    let rest = name.strip_prefix(b"fi_shm://")?;
    let digits = rest.split(|&byte| byte == b':').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn is_dead(process: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"));
    status.map_or(true, |it| it.contains("\nState:\tZ"))
}

#[derive(Default)]
pub struct Watchdog {
    /// Odd during a call.
    calls: AtomicU32,
    peers: Mutex<Vec<u32>>,
}

impl Watchdog {
    /// Watches on a thread, which ends soon after the watchdog is dropped.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let (watchdog, mut seen) = (Arc::downgrade(self), (0, 0));
        let watch = move || {
            while let Some(verdict) = watchdog.upgrade().map(|it| it.look(&mut seen)) {
                if let Some(process) = verdict {
                    let line = format!(
                        "devmpi: process {process} died while it held a lock of libfabric's shm \
                         provider, so this rank cannot go on\n"
                    );
                    _ = io::stderr().write_all(line.as_bytes());
                    // SAFETY: it has no preconditions. `exit` would run code that takes the lock.
                    unsafe { libc::_exit(1) };
                }
                std::thread::sleep(LOOK_EVERY);
            }
        };
        kernel_sim::background::spawn("ofi-watchdog", watch).map(drop)
    }

    pub fn add_peer(&self, name: &[u8]) {
        (self.peers.lock().unwrap_or_else(PoisonError::into_inner)).extend(process_of(name));
    }

    /// Makes a call that may take the provider's locks. Only one thread does so at a time.
    #[inline(always)]
    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        let before = self.calls.load(Relaxed);
        self.calls.store(before.wrapping_add(1), Relaxed);
        let result = call();
        self.calls.store(before.wrapping_add(2), Relaxed);
        result
    }

    /// Gives a dead peer's process if a call is stuck. A peer that is only stopped may yet go on.
    fn look(&self, (last, looks): &mut (u32, u32)) -> Option<u32> {
        let calls = self.calls.load(Relaxed);
        let is_same_call = std::mem::replace(last, calls) == calls && calls % 2 == 1;
        *looks = if is_same_call { *looks + 1 } else { 0 };
        let peers = (*looks >= LOOKS).then(|| self.peers.lock().ok())??;
        peers.iter().copied().find(|&process| is_dead(process))
    }
}

#[test]
fn only_a_stuck_call_with_a_dead_peer_ends_the_process() {
    let (watchdog, mut seen) = (Watchdog::default(), (0, 0));
    let mut verdict = || (0..=LOOKS).find_map(|_| watchdog.look(&mut seen));
    let add = |process: u32| watchdog.add_peer(format!("fi_shm://{process}:0:0\0").as_bytes());
    add(std::process::id());
    assert_eq!(watchdog.during(&mut verdict), None);
    // No process has such a number.
    add(u32::MAX);
    assert_eq!(verdict(), None);
    assert_eq!(watchdog.during(&mut verdict), Some(u32::MAX));
}
