//! The file that says which switch each host hangs on.

use super::host_list::{expand, split};
use measure::record::sweep::Member;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// Bounds the work of expanding all of a file's ranges: about a million hosts of usual length.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

/// What a heading calls the columns of hosts and of switches.
const HEADINGS: [&[&str]; 2] = [&["host", "hostname", "node", "nodes"], &["switch", "group"]];

/// A line's list of hosts, and its switch if that is clear. A heading sets the `columns`.
fn entry<'a>(
    line: &'a str,
    columns: &mut Option<[usize; 2]>,
) -> Option<(&'a str, Option<&'a str>)> {
    let mut words = split(line, &[' ', '\t']);
    words.retain(|word| !word.is_empty());
    let setting = |name: &str| {
        let mut settings = words.iter().filter_map(|word| word.split_once('='));
        Some(settings.find(|it| it.0.eq_ignore_ascii_case(name))?.1)
    };
    if let Some(switch) = setting("SwitchName") {
        return Some((setting("Nodes")?, Some(switch)));
    }
    let cells = split(line, &[',', ';', '\t', '|']);
    let mut fields = if cells.len() > 1 { cells } else { words };
    let lower = Vec::from_iter(fields.iter().map(|it| it.to_lowercase()));
    let column = |names: &[&str]| lower.iter().position(|it| names.contains(&it.as_str()));
    if let [Some(hosts), Some(switch)] = HEADINGS.map(column) {
        let is_plain = hosts < switch && fields.iter().filter(|it| !it.is_empty()).count() == 2;
        *columns = (!is_plain).then_some([hosts, switch]);
        return None;
    }
    if let Some([hosts, switch]) = *columns {
        let switch = fields.get(switch).copied().filter(|it| !it.is_empty());
        return Some((fields.get(hosts)?, switch));
    }
    fields.retain(|field| !field.is_empty());
    Some((fields.first()?, (fields.len() == 2).then(|| fields[1])))
}

/// A host's name without its domain or a rank, in one case.
fn short(name: &str) -> String {
    let host = name.split('/').next().unwrap_or_default();
    crate::nodes::without_domain(host).to_lowercase()
}

/// Gives every member its group from `file`.
pub fn load(file: &Path, members: &mut [Member]) -> crate::Result<()> {
    let text = io::read_to_string(File::open(file)?.take(MAX_FILE_BYTES + 1))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20).into());
    }
    Ok(assign(&text, members)?)
}

/// Lines about other hosts are passed over.
fn assign(text: &str, members: &mut [Member]) -> Result<(), String> {
    let mut groups: HashMap<_, _> = members.iter().map(|it| (short(&it.name), None)).collect();
    let lines = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (mut columns, mut room) = (None, MAX_EXPANDED_BYTES);
    for (line, number) in lines.split(['\n', '\r']).zip(1..) {
        let words = line.split('#').next().unwrap_or_default();
        let Some((list, switch)) = entry(words, &mut columns) else {
            continue;
        };
        let at = |problem| format!("line {number}: {problem}");
        let hosts = expand(list, &mut room).ok_or_else(|| {
            let start: String = list.chars().take(60).collect();
            format!("line {number}: bad list of hosts, or over a million in all: {start:?}")
        })?;
        for host in hosts {
            let Some(group) = groups.get_mut(&short(&host)) else {
                continue;
            };
            let Some(switch) = switch.filter(|it| !it.contains(char::is_control)) else {
                return Err(at(format!("expected a host and its switch, not {line:?}")));
            };
            let first = *group.get_or_insert(switch);
            if first != switch {
                return Err(at(format!("{host} is on both {first} and {switch}")));
            }
        }
    }
    for member in members {
        let host = short(&member.name);
        let group =
            groups[&host].ok_or(format!("no line has the host {host}, and then its switch"))?;
        member.group = Some(group.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(text: &str) -> Result<String, String> {
        let mut members = ["n08", "N09.example.org", "n10/2", "n10/3"].map(|name| Member {
            name: name.into(),
            ..Member::default()
        });
        assign(text, &mut members)?;
        Ok(members.map(|it| it.group.unwrap()).join(" "))
    }

    #[test]
    fn a_list_a_spreadsheet_and_a_slurm_topology_say_the_same() {
        for text in [
            "n08 a\nn09\ta # moved\n\nn10   b\nspare c",
            "\u{feff}Host;Switch\r\n\"n08\";\"a\";\r\nn09.example.org ; a\r\n;;\r\nn10;b\r\n",
            "rack,switch,host\n1,a,n08\n,a\0,n09\n2,b,n10",
            "n[08-09,11] a\rn10, b",
            "SwitchName=a Nodes=n08,n09\nswitchname=b nodes=n[1-2][0-1]\nSwitchName=top Switches=a,b",
        ] {
            assert_eq!(groups(text).as_deref(), Ok("a a b b"), "{text}");
        }
    }

    #[test]
    fn a_file_that_could_be_misread_is_refused_with_its_line() {
        for (text, problem) in [
            ("a n08\na n09\nb n10", "no line has the host n08"),
            ("n[08-10] a\nn09 b", "line 2: n09 is on both a and b"),
            ("\nn08,a,rack1", "line 2: expected a host and its switch"),
            ("n08", "line 1: expected a host and its switch"),
            ("n[08-x] a", "line 1: bad list"),
            ("n[0-99999999999] a", "line 1: bad list"),
            ("n[0-99999999999][2-1] a", "line 1: bad list"),
            ("a[0-999999] a\nb[0-999999] b", "line 2: bad list"),
            (&"[1]".repeat(100_000), "line 1: bad list"),
            (&format!("n[{}] a", "0".repeat(70_000)), "line 1: bad list"),
        ] {
            let message = groups(text).unwrap_err();
            assert!(message.starts_with(problem), "{message}");
        }
    }
}
