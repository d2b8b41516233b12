//! Slurm's notation for lists of hosts, such as `login,node[01-16,20]`.

use itertools::Itertools;

/// What a host counts beside its name.
const HOST_BYTES: usize = 32;
const MAX_BRACKETS: usize = 8;
const MAX_DIGITS: usize = 20;

/// Splits at the `separators` that are outside brackets and quotes.
pub fn split<'a>(text: &'a str, separators: &[char]) -> Vec<&'a str> {
    let (mut is_bracketed, mut is_quoted) = (false, false);
    let fields = text.split(|letter| {
        is_bracketed = letter == '[' || is_bracketed && letter != ']';
        is_quoted ^= letter == '"';
        separators.contains(&letter) && !is_bracketed && !is_quoted
    });
    let is_padding = |it: char| it.is_whitespace() || it.is_control() || it == '"';
    fields.map(|field| field.trim_matches(is_padding)).collect()
}

/// The hosts of a list. Those made from ranges use up `room`.
pub fn expand(list: &str, room: &mut usize) -> Option<Vec<String>> {
    let mut hosts = Vec::new();
    for item in split(list, &[',']) {
        let Some((prefix, rest)) = item.split_once('[') else {
            hosts.push(item.into());
            continue;
        };
        let (ranges, suffix) = rest.split_once(']')?;
        (suffix.matches('[').count() < MAX_BRACKETS).then_some(())?;
        let suffixes = expand(suffix, room)?;
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let width = first.len();
            let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
            (!numbers.is_empty() && width <= MAX_DIGITS).then_some(())?;
            for number in numbers {
                for suffix in &suffixes {
                    let host = format!("{prefix}{number:0width$}{suffix}");
                    *room = room.checked_sub(host.len() + HOST_BYTES)?;
                    hosts.push(host);
                }
            }
        }
    }
    Some(hosts)
}

/// Whether a list can hold `host`. Any other character could make it name other hosts.
pub fn is_plain(host: &str) -> bool {
    !host.is_empty() && (host.bytes()).all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
}

/// A list of these different, [plain](is_plain) `hosts`, with ranges for the numbers at their ends.
pub fn compress<'a>(hosts: impl Iterator<Item = &'a str>) -> String {
    let parts = hosts.map(|host| {
        let (prefix, digits) =
            host.split_at(host.trim_end_matches(|it: char| it.is_ascii_digit()).len());
        match digits.parse::<u32>() {
            Ok(number) => (prefix, Some((digits.len(), u64::from(number)))),
            Err(_) => (host, None),
        }
    });
    let parts = parts.sorted().collect_vec();
    let families = parts.chunk_by(|a, b| a.0 == b.0 && a.1.is_some());
    let mut items = families.map(|family| {
        let numbers = Vec::from_iter(family.iter().filter_map(|it| it.1));
        // Slurm pads each number of a range to the width of its first.
        let runs = numbers.chunk_by(|a, b| a.0 == b.0 && a.1 + 1 == b.1);
        let mut ranges = runs.map(|run| match *run {
            [(width, first), .., (_, last)] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:01$}", run[0].1, run[0].0),
        });
        match numbers.len() {
            ..2 => format!("{}{}", family[0].0, ranges.join("")),
            _ => format!("{}[{}]", family[0].0, ranges.join(",")),
        }
    });
    items.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn numbers_make_ranges_only_if_they_are_equally_wide() {
        let hosts = "n10 n9 n08 n09 n11 n login r1n2 r1n1 r2n1 gpu1-ib n99999999999";
        let list = "gpu1-ib,login,n,n[9,08-11],n99999999999,r1n[1-2],r2n1";
        assert_eq!(compress(hosts.split(' ')), list);
        assert!(
            !["", "a,b", "n[1-9]", "a b", "$(x)"]
                .into_iter()
                .any(is_plain)
        );
    }

    #[test]
    fn a_list_expands_to_the_hosts_that_it_was_made_of() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..200 {
            let host = |_| {
                let prefix = ["n", "n0", "r1-", ""][random.random_range(0..4)];
                let (number, width) = (random.random_range(0..12), random.random_range(1..4));
                format!("{prefix}{number:0width$}")
            };
            let hosts = (0..30).map(host).sorted().dedup().collect_vec();
            let list = compress(hosts.iter().map(String::as_str));
            let expanded = expand(&list, &mut (1 << 20)).unwrap();
            assert_eq!(expanded.into_iter().sorted().collect_vec(), hosts, "{list}");
        }
    }
}
