//! The user's choices of network, and the one parser for their options and variables.

use std::ops::RangeInclusive;
use std::time::Duration;

/// An environment variable whose value makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("bad value {value:?} for {variable}: {problem}")]
pub struct BadChoice {
    /// The variable's name.
    pub variable: &'static str,
    /// Its value.
    pub value: String,
    /// What was expected.
    pub problem: String,
}

/// The user's choices for a port.
#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Options {
    /// The only transport to use. Without it each pair of ranks takes its best.
    pub transport: Option<String>,
    /// The verbs device. Without it, the nearest that can serve.
    pub card: Option<String>,
    /// The card's port, from 1. Without it, the best that is active.
    pub card_port: Option<u8>,
    /// The index of the card's GID. Without it the transport chooses.
    pub gid_index: Option<u8>,
    /// The traffic class of the card's packets, which on RoCE selects the lossless queue. Without
    /// it, RoCE v2 has the port's own setting or else 106, and other networks 0.
    pub traffic_class: Option<u8>,
    /// The InfiniBand partition, with or without its membership bit. Without it, the port's first
    /// in which it is a full member.
    pub partition_key: Option<u16>,
    /// The service level of the card's packets, up to 15.
    pub service_level: u8,
    /// The network interface whose addresses take TCP connections. Without it, all do.
    pub interface: Option<String>,
    /// How long a peer's node may stay silent before the peer is lost.
    #[default(Duration::from_secs(30))]
    pub peer_timeout: Duration,
}

/// One of the [`Options`], as users spell it.
#[derive(Debug)]
pub struct Choice {
    /// The long option, without its dashes.
    pub option: &'static str,
    /// The environment variable.
    pub variable: &'static str,
    /// What help calls the value.
    pub value: &'static str,
    /// One line of help.
    pub help: &'static str,
    /// Parses and stores a value, or says what was expected.
    pub set: fn(&mut Options, &str) -> Result<(), String>,
}

/// Every choice.
pub const CHOICES: &[Choice] = &[
    Choice {
        option: "transport",
        variable: "DEVMPI_TRANSPORT",
        value: "NAME",
        help: "Use only this transport",
        set: |options, text| name(text).map(|it| options.transport = Some(it)),
    },
    Choice {
        option: "card",
        variable: "DEVMPI_CARD",
        value: "NAME[:PORT]",
        help: "The verbs device, such as mlx5_0:1, or the libfabric domain",
        set: |options, text| card(text).map(|it| (options.card, options.card_port) = it),
    },
    Choice {
        option: "gid-index",
        variable: "DEVMPI_GID_INDEX",
        value: "N",
        help: "The index of the card's GID",
        set: |options, text| number(text, 0..=255).map(|it| options.gid_index = Some(it)),
    },
    Choice {
        option: "traffic-class",
        variable: "DEVMPI_TRAFFIC_CLASS",
        value: "N",
        help: "The traffic class of the card's packets [default: on RoCE v2 the port's or 106, else 0]",
        set: |options, text| number(text, 0..=255).map(|it| options.traffic_class = Some(it)),
    },
    Choice {
        option: "partition-key",
        variable: "DEVMPI_PARTITION_KEY",
        value: "KEY",
        help: "The InfiniBand partition, such as 0x8001 [default: the first with full membership]",
        set: |options, text| partition_key(text).map(|it| options.partition_key = Some(it)),
    },
    Choice {
        option: "service-level",
        variable: "DEVMPI_SERVICE_LEVEL",
        value: "N",
        help: "The service level of the card's packets [default: 0]",
        set: |options, text| number(text, 0..=15).map(|it| options.service_level = it),
    },
    Choice {
        option: "interface",
        variable: "DEVMPI_INTERFACE",
        value: "NAME",
        help: "The network interface for TCP, such as eth0",
        set: |options, text| name(text).map(|it| options.interface = Some(it)),
    },
    Choice {
        option: "peer-timeout",
        variable: "DEVMPI_PEER_TIMEOUT",
        value: "SECONDS",
        help: "Lose a peer whose node is silent for this long [default: 30]",
        set: |options, text| {
            let seconds = number(text, 2..=86_400)?;
            options.peer_timeout = Duration::from_secs(seconds);
            Ok(())
        },
    },
];

impl Options {
    /// The choices made by the `DEVMPI_` variables. An empty variable counts as unset.
    pub fn from_environment() -> Result<Self, BadChoice> {
        Self::from_values(|_| None)
    }

    /// The choices that `given` has a value for, and the environment's for the rest.
    pub fn from_values(given: impl Fn(&Choice) -> Option<String>) -> Result<Self, BadChoice> {
        let mut options = Self::default();
        for choice in CHOICES {
            let inherited = std::env::var_os(choice.variable).filter(|text| !text.is_empty());
            let inherited = inherited.map(|text| text.to_string_lossy().into_owned());
            if let Some(text) = given(choice).or(inherited) {
                let refuse = |problem| BadChoice {
                    variable: choice.variable,
                    value: text.clone(),
                    problem,
                };
                (choice.set)(&mut options, &text).map_err(refuse)?;
            }
        }
        Ok(options)
    }
}

fn card(text: &str) -> Result<(Option<String>, Option<u8>), String> {
    let (card, port) = match text.split_once(':') {
        Some((card, port)) => (card, Some(number(port, 1..=255)?)),
        None => (text, None),
    };
    Ok((Some(name(card)?), port))
}

/// Everybody writes these in hexadecimal, so a bare number would be misread.
fn partition_key(text: &str) -> Result<u16, String> {
    let digits = text.strip_prefix("0x").filter(|it| !it.starts_with('+'));
    let key = digits.and_then(|it| u16::from_str_radix(it, 16).ok());
    key.filter(|it| it & 0x7fff != 0)
        .ok_or_else(|| "expected 0x0001 to 0x7fff, or 0x8001 to 0xffff".into())
}

fn name(text: &str) -> Result<String, String> {
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.into()),
        false => Err("expected a name without spaces".into()),
    }
}

fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let (minimum, maximum) = (range.start(), range.end());
    let value = text.parse().ok().filter(|it| range.contains(it));
    let value = value.filter(|_| !text.starts_with('+'));
    value.ok_or_else(|| format!("expected a decimal number from {minimum} to {maximum}"))
}
