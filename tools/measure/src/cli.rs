//! Command lines: strict value parsers for clap, and one-line usage errors.

use std::ffi::OsString;
use std::fmt::Display;
use std::num::IntErrorKind;
use std::time::Duration;

use clap::error::ErrorKind;
use kernel_sim::memory::Kind;

use crate::output;

/// The exit status for a bad command line.
pub const USAGE_STATUS: u8 = 2;

/// The longest time that [`seconds`] accepts, a year, so that deadlines cannot overflow.
pub const MAX_SECONDS: f64 = 365.0 * 86_400.0;

const NOT_A_NUMBER: &str =
    "expected a whole number without a sign: decimal, 0x hexadecimal or 0 octal";
const TOO_LARGE: &str = "too large";

/// The value of `--buffers`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// Host memory (no GPU's) that peers on the node can map
    Device,
    /// Ordinary memory
    Malloc,
}

impl Memory {
    /// The same, for allocating.
    pub fn kind(self) -> Kind {
        [Kind::Device, Kind::Malloc][self as usize]
    }
}

/// A number as C's `strtoul` reads it in base 0, but refusing junk, signs and overflow.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(value) if !digits.starts_with('+') => narrow(value),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(TOO_LARGE),
        _ => Err(NOT_A_NUMBER),
    }
}

/// A [`number`] above zero.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    match number(text)? {
        0 => Err("must be at least 1"),
        value => narrow(value),
    }
}

/// A [`number`] of bytes, zero included, with an optional binary `K`, `M` or `G` in either case,
/// which may be spelled `KiB`, `MiB` or `GiB`.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let lower = text.to_ascii_lowercase();
    let short = lower.strip_suffix("ib").unwrap_or(&lower);
    let (digits, shift) = [('k', 10), ('m', 20), ('g', 30)]
        .into_iter()
        .find_map(|(suffix, shift)| Some((short.strip_suffix(suffix)?, shift)))
        .unwrap_or((text, 0));
    match number::<u64>(digits) {
        Ok(value) => narrow(value.checked_mul(1 << shift).ok_or(TOO_LARGE)?),
        Err(NOT_A_NUMBER) => Err("expected a number of bytes, with an optional K, M or G"),
        Err(other) => Err(other),
    }
}

/// A time above zero in seconds, which may have a fraction.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(value @ 1e-9..=MAX_SECONDS) => Ok(Duration::from_secs_f64(value)),
        _ => Err("expected a number of seconds, above zero and at most a year"),
    }
}

/// A finite number, zero or more.
pub fn amount(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(value @ 0.0..f64::INFINITY) => Ok(value),
        _ => Err("expected a number, zero or more"),
    }
}

fn narrow<T: TryFrom<u64>>(value: u64) -> Result<T, &'static str> {
    T::try_from(value).map_err(|_| TOO_LARGE)
}

/// Parses this process's arguments; see [`parse_from`].
pub fn parse<T: clap::Parser>() -> T {
    parse_from(std::env::args_os())
}

/// Parses `arguments`, or exits: after help or the version with status 0, else through [`refuse`].
pub fn parse_from<T: clap::Parser>(arguments: impl IntoIterator<Item = OsString>) -> T {
    let arguments = Vec::from_iter(arguments);
    T::try_parse_from(&arguments).unwrap_or_else(|error| match error.kind() {
        ErrorKind::DisplayHelp if let Some(word) = arguments.iter().find(|it| hides_help(it)) => {
            refuse(format_args!(
                "unexpected argument '{}' found",
                word.display()
            ))
        }
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => {
            if saves_json(&T::command(), &arguments) {
                refuse_detached_file();
            }
            refuse(one_line(&error))
        }
    })
}

/// Whether it is another tool's option, such as `-hosts`, that clap takes for `-h`. A script would
/// see success.
fn hides_help(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-h") && word != "-h" && word != "-help"
}

/// Whether the subcommand that `arguments` name, or else the `program`, has `--json=FILE`.
fn saves_json(program: &clap::Command, arguments: &[OsString]) -> bool {
    let subcommand = arguments.get(1).and_then(|it| program.find_subcommand(it));
    let mut options = subcommand.unwrap_or(program).get_arguments();
    options.any(|it| it.get_long() == Some("json") && it.is_require_equals_set())
}

/// Refuses `--json FILE.json`, whose file would be taken for a host or a number.
pub(crate) fn refuse_detached_file() {
    let mut after = std::env::args_os().skip_while(|word| word != "--json");
    if let Some(file) = after.nth(1).filter(|it| {
        it.as_encoded_bytes().ends_with(b".json") && !it.as_encoded_bytes().starts_with(b"-")
    }) {
        refuse(format_args!(
            "to save the record, write --json={}",
            file.display()
        ));
    }
}

/// Reports a bad command line in one line and exits with [`USAGE_STATUS`].
pub fn refuse(problem: impl Display) -> ! {
    output::complain(problem);
    std::process::exit(USAGE_STATUS.into())
}

/// Clap's message and its tips, without the usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let wanted = paragraphs.take_while(|p| !p.starts_with("Usage:") && !p.starts_with("For more"));
    let lines = wanted.map(|p| p.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.collect::<Vec<_>>().join("; ")
}
