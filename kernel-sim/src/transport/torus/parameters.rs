//! The model's constants, and the two machines' presets. `docs/torus.md` gives the sources.

use super::{SetupError, number};
use crate::memory::GRAIN;
use crate::transport::MIN_SEND_LIMIT;
use itertools::Itertools;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// What a torus is built from, written as a preset and changes to it: `bgq,hop-ns=80`. Without a
/// preset's name the changes apply to `bgp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}", self.settings().map(|(name, value)| format!("{name}={value}")).format(","))]
pub struct Parameters {
    /// Bytes a second in one direction of a link, overhead included.
    pub(super) link_rate: u64,
    /// The most bytes of data in a packet.
    pub(super) payload: u64,
    /// What each packet adds to them on a link.
    pub(super) overhead: u64,
    /// At least 1, so that no run takes no time.
    pub(super) hop_ns: u64,
    /// What a message, an offer or a pull costs its node, which starts one at a time.
    pub(super) injection_ns: u64,
    /// Packets of a transfer that travel as one event.
    pub(super) burst: u64,
    /// Bursts that a queue pair may have under way.
    pub(super) window: u64,
    pub(super) send_limit: u64,
    /// 1 if routers choose among the shortest routes.
    pub(super) adaptive: u64,
}

/// A parameter's name, its field, and the values that it may have.
type Row = (
    &'static str,
    fn(&mut Parameters) -> &mut u64,
    RangeInclusive<u64>,
);

const SECOND: u64 = 1_000_000_000;

#[rustfmt::skip]
const TABLE: [Row; 9] = [
    ("link-rate",    |it| &mut it.link_rate,    1_000_000..=1_000_000_000_000),
    ("payload",      |it| &mut it.payload,      1..=16384),
    ("overhead",     |it| &mut it.overhead,     0..=16384),
    ("hop-ns",       |it| &mut it.hop_ns,       1..=SECOND),
    ("injection-ns", |it| &mut it.injection_ns, 0..=SECOND),
    ("burst",        |it| &mut it.burst,        1..=256),
    ("window",       |it| &mut it.window,       1..=256),
    ("send-limit",   |it| &mut it.send_limit,   MIN_SEND_LIMIT as u64..=65536),
    ("adaptive",     |it| &mut it.adaptive,     0..=1),
];

const PRESETS: [(&str, Parameters); 2] = [
    ("bgp", Parameters::BLUE_GENE_P),
    ("bgq", Parameters::BLUE_GENE_Q),
];

impl Parameters {
    /// The preset `bgp`.
    pub const BLUE_GENE_P: Self = Self {
        link_rate: 425_000_000,
        payload: 240,
        overhead: 16,
        hop_ns: 100,
        injection_ns: 1000,
        burst: 32,
        window: 4,
        send_limit: 4096,
        adaptive: 0,
    };

    /// The preset `bgq`.
    pub const BLUE_GENE_Q: Self = Self {
        link_rate: 2_000_000_000,
        payload: 512,
        overhead: 56,
        hop_ns: 40,
        injection_ns: 500,
        burst: 16,
        window: 4,
        send_limit: 4096,
        adaptive: 0,
    };

    /// The bytes of data a second that one link carries in full packets.
    pub fn payload_rate(&self) -> f64 {
        (self.link_rate * self.payload) as f64 / (self.payload + self.overhead) as f64
    }

    /// The data in a full burst: whole packets, and whole grains for a payload's sake.
    pub(super) fn burst_bytes(&self) -> usize {
        let mut sizes = (self.burst..).map(|packets| (packets * self.payload) as usize);
        let whole = sizes.find(|size| size.is_multiple_of(GRAIN));
        whole.expect("a grain's number of packets is whole grains")
    }

    /// The bytes of transfers, and again of messages, at which a queue pair stops sending.
    pub fn window_bytes(&self) -> usize {
        self.window as usize * self.burst_bytes()
    }

    /// Whether routers choose among the shortest routes, by their load.
    pub fn is_adaptive(&self) -> bool {
        self.adaptive != 0
    }

    /// The packets that carry `len` bytes of data.
    pub(super) fn packets(&self, len: usize) -> u64 {
        (len as u64).div_ceil(self.payload).max(1)
    }

    /// What `len` bytes of data become on a link.
    pub(super) fn wire_bytes(&self, len: usize) -> u64 {
        len as u64 + self.packets(len) * self.overhead
    }

    /// Every parameter's name and value, but `adaptive` only if it is set.
    pub fn settings(mut self) -> impl Iterator<Item = (&'static str, u64)> {
        let all = (TABLE.into_iter()).map(move |(name, field, _)| (name, *field(&mut self)));
        all.filter(|&setting| setting != ("adaptive", 0))
    }

    fn set(&mut self, setting: &str) -> Result<(), SetupError> {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let Some((_, field, range)) = TABLE.into_iter().find(|row| row.0 == name) else {
            let presets = PRESETS.map(|preset| preset.0).join(" or ");
            let names = TABLE.map(|row| row.0).join(", ");
            return Err(SetupError(format!(
                "no parameter is named {name:?}: start with {presets}, then set any of {names}"
            )));
        };
        *field(self) = number(name, value, range)?;
        Ok(())
    }
}

impl FromStr for Parameters {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let mut parts = text.split(',').peekable();
        let mut presets = PRESETS.into_iter();
        let preset = presets.find(|(name, _)| parts.next_if_eq(name).is_some());
        let mut parameters = preset.unwrap_or(PRESETS[0]).1;
        parts.try_for_each(|setting| parameters.set(setting))?;
        Ok(parameters)
    }
}
