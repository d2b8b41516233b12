//! How busy this node's processors are.

use measure::{Error, Result};

/// The time that all of them have spent, in the kernel's ticks.
#[derive(Clone, Copy)]
pub struct CpuTimes {
    busy: u64,
    idle: u64,
}

impl CpuTimes {
    pub fn now() -> Result<Self> {
        let text = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        Self::parse(&text).ok_or_else(|| Error::local("--cpu_util cannot read /proc/stat"))
    }

    fn parse(text: &str) -> Option<Self> {
        let fields = text
            .lines()
            .next()?
            .strip_prefix("cpu ")?
            .split_whitespace();
        let ticks: Vec<u64> = fields.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [
            user,
            nice,
            system,
            idle,
            io_wait,
            interrupts,
            soft_interrupts,
        ] = *ticks.first_chunk()?;
        Some(Self {
            busy: user + nice + system + interrupts + soft_interrupts,
            idle: idle + io_wait,
        })
    }

    /// The percentage of the time since `earlier` that they were busy.
    pub fn utilisation_since(self, earlier: Self) -> f64 {
        let busy = self.busy.saturating_sub(earlier.busy);
        let all = busy + self.idle.saturating_sub(earlier.idle);
        100.0 * busy as f64 / all.max(1) as f64
    }
}

#[test]
fn time_in_the_kernel_counts_as_busy_and_a_wait_for_a_disk_as_idle() {
    let [earlier, later] = ["cpu  5 5 5 5 5 5 5 0\ncpu0 1", "cpu  15 5 15 55 30 7 8 0"];
    let [earlier, later] = [earlier, later].map(|it| CpuTimes::parse(it).unwrap());
    assert_eq!(later.utilisation_since(earlier), 25.0);
}
