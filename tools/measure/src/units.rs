//! Rates and times as people type and read them. A bare number could mean too many things.

use crate::metric::Metric;
use crate::words::scaled;

/// Splits `12.5 GB/s` into a number above zero and its unit.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let number: f64 = number.trim().parse().ok()?;
    (number > 0.0).then_some((number, unit))
}

/// Bytes a second, from such as `12.5GB/s`, `100Gb/s` or `100Gbit`.
pub fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let parse = || {
        let (number, unit) = quantity(text)?;
        let mut letters = unit.chars();
        let power = "KMGT".find(letters.next()?.to_ascii_uppercase())? as i32 + 1;
        let (base, bytes) = match letters.as_str() {
            "B/s" => (1000f64, 1.0),
            "iB/s" => (1024.0, 1.0),
            "b/s" | "bit/s" | "bit" | "bps" => (1000.0, 0.125),
            _ => return None,
        };
        Some(number * base.powi(power) * bytes)
    };
    parse().ok_or("expected a rate with its unit, such as 11.5GB/s or 100Gb/s")
}

/// Nanoseconds, from such as `1.5us`.
pub fn parse_time(text: &str) -> Result<f64, &'static str> {
    match quantity(text) {
        Some((number, "ns")) => Ok(number),
        Some((number, "us" | "µs" | "μs")) => Ok(number * 1e3),
        Some((number, "ms")) => Ok(number * 1e6),
        Some((number, "s")) => Ok(number * 1e9),
        _ => Err("expected a time with its unit, such as 900ns, 1.5us or 2ms"),
    }
}

/// A sweep's value, which is too noisy for more than three digits.
pub fn show(metric: Metric, value: f64) -> String {
    let units = [["B/s", "kB/s", "MB/s", "GB/s"], ["ns", "us", "ms", "s"]];
    scaled(value, 3, &units[metric as usize])
}

/// A port's rate as its maker gives it.
pub fn bit_rate(bytes: f64) -> String {
    Metric::Bandwidth.show_in_bits(bytes)
}

#[test]
fn bits_and_bytes_are_told_apart_and_a_bare_number_is_refused() {
    for text in ["12.5GB/s", "100Gb/s", "100 gbit", "12500MB/s", "100Gbps"] {
        assert_eq!(parse_rate(text), Ok(12.5e9), "{text}");
    }
    assert_eq!(parse_rate("2MiB/s"), Ok(2097152.0));
    assert_eq!(parse_time("1.5us"), Ok(1500.0));
    for text in ["", "100", "100G", "100GB", "0GB/s", "-1us", "inf", "1,5us"] {
        assert!(parse_rate(text).is_err() && parse_time(text).is_err());
    }
    assert_eq!(show(Metric::Bandwidth, 12.5e9), "12.5 GB/s");
    assert_eq!(bit_rate(12.5e9), "100 Gb/s");
    let times = [0.0, 1500.0].map(|ns| show(Metric::Latency, ns));
    assert_eq!(times, ["0.00 ns", "1.50 us"]);
}
