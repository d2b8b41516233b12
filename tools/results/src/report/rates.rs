//! A sweep writes its faults' rates in bytes. The page has one unit, the port's.

use std::sync::LazyLock;

use measure::metric::Metric;
use measure::units::parse_rate;
use regex_lite::{Captures, Regex};

static IN_BYTES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b[\d.]+ [kMG]B/s").expect("it is valid"));
/// Newer records add the same two rates in bits, from values that were not yet rounded.
static IN_BITS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r" \(([\d.]+ [kMG]?b/s) against ([\d.]+ [kMG]?b/s)\)").expect("it is valid")
});

/// `text` with each rate in bits a second.
pub fn in_bits(text: &str) -> String {
    let given = IN_BITS.captures(text).map(|it| it.extract::<2>().1);
    let given = given.filter(|it| IN_BYTES.find_iter(text).count() == it.len());
    let text = if given.is_some() {
        IN_BITS.replace(text, "")
    } else {
        text.into()
    };
    let mut given = given.into_iter().flatten();
    let convert = |rate: &Captures| match (given.next(), parse_rate(&rate[0])) {
        (Some(exact), _) => exact.to_owned(),
        (None, Ok(bytes)) => Metric::Bandwidth.show_in_bits(bytes),
        (None, Err(_)) => rate[0].to_owned(),
    };
    IN_BYTES.replace_all(&text, convert).into_owned()
}

#[test]
fn the_records_own_figures_are_preferred_to_converted_ones() {
    let old = "node a: bandwidth 99.4 MB/s, under 80% of the port's 12.1 GB/s";
    let converted = "node a: bandwidth 795 Mb/s, under 80% of the port's 96.8 Gb/s";
    assert_eq!(in_bits(old), converted);
    let new = format!("{old} (795 Mb/s against 97.0 Gb/s)");
    assert_eq!(in_bits(&new), converted.replace("96.8", "97.0"));
}
