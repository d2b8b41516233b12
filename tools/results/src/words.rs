//! Values and lists as people read them.

/// Four significant digits, in the largest of `units` that fits. Each is 1,000 times the last.
fn scaled(value: f64, units: &[&str]) -> String {
    let step = ((value.log10() / 3.0) as usize).min(units.len() - 1);
    let value = value / 1000f64.powi(step as i32);
    let decimals = 3usize.saturating_sub(value.log10() as usize);
    format!("{value:.decimals$} {}", units[step])
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &["ns", "us", "ms", "s"])
}

pub fn count(number: usize, one: &str, several: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { several })
}

/// The first few of `items`, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> = items.by_ref().take(24).map(|it| it.to_string()).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
