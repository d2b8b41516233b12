//! The hints that a file obeys.

/// No window is so short that its messages cost more than its bytes, or too long for memory.
const WINDOWS: (u64, u64) = (64, 1 << 30);

/// Each is the standard's hint of that name.
#[derive(Clone, Copy)]
pub struct Hints {
    /// Whether to use two-phase I/O. By default that depends on the pieces.
    pub collective_buffering: Option<bool>,
    /// The length of an aggregator's window.
    pub cb_buffer_size: u64,
    /// How many ranks are aggregators.
    pub cb_nodes: u64,
}

/// Gives the value of a key.
pub type Info<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Hints {
    /// These hints with the changes in `info`, as words. A value that makes no sense is ignored.
    pub(super) fn proposal(self, info: Info) -> [u64; 3] {
        let number = |key| info(key)?.parse().ok().filter(|&it| it > 0);
        let buffering = match info("collective_buffering").as_deref() {
            Some("automatic") => None,
            value => value
                .and_then(|it| it.parse().ok())
                .or(self.collective_buffering),
        };
        [
            buffering.map_or(2, u64::from),
            number("cb_buffer_size").unwrap_or(self.cb_buffer_size),
            number("cb_nodes").unwrap_or(self.cb_nodes),
        ]
    }

    /// The hints for so many ranks. All must have the same, so they take rank 0's `proposal`.
    pub(super) fn adopt(proposal: &[u64], ranks: usize) -> Self {
        Self {
            collective_buffering: (proposal[0] < 2).then_some(proposal[0] == 1),
            cb_buffer_size: proposal[1].clamp(WINDOWS.0, WINDOWS.1),
            cb_nodes: proposal[2].min(ranks as u64),
        }
    }

    /// Their keys and values.
    pub fn entries(self) -> [(&'static str, String); 3] {
        let buffering = self.collective_buffering.map(|it| it.to_string());
        [
            (
                "collective_buffering",
                buffering.unwrap_or("automatic".into()),
            ),
            ("cb_buffer_size", self.cb_buffer_size.to_string()),
            ("cb_nodes", self.cb_nodes.to_string()),
        ]
    }
}
