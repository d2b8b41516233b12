//! PMI-1's lines: `cmd=NAME field=value …`, each ended by a newline.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::net::UnixStream;

/// The longest line that we read. Launchers allow 1,024 bytes in a value alone.
pub const MAX_LINE: usize = 4096;

/// The key under which a launcher says where the ranks are.
pub const MAPPING_KEY: &str = "PMI_process_mapping";

/// One request or answer, without its newline.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line(String);

impl Line {
    /// Reads on until `partial` holds a line. After `WouldBlock`, call again with the same `partial`.
    pub fn read(from: &mut impl BufRead, partial: &mut Vec<u8>) -> io::Result<Line> {
        let room = MAX_LINE - partial.len();
        from.take(room as u64).read_until(b'\n', partial)?;
        match partial.strip_suffix(b"\n") {
            Some(text) => {
                let line = Line(String::from_utf8_lossy(text).into_owned());
                partial.clear();
                Ok(line)
            }
            None if partial.len() == MAX_LINE => Err(io::Error::other("line too long")),
            None => Err(io::Error::other("connection closed")),
        }
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0
            .split_ascii_whitespace()
            .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether some word is no field, as when a value has a space in it.
    pub fn has_stray_word(&self) -> bool {
        self.0.split_ascii_whitespace().any(|it| !it.contains('='))
    }

    /// The `msg` field, which may have spaces in it.
    pub fn message(&self) -> Option<String> {
        let mut words = self.0.split_once(" msg=")?.1.split_ascii_whitespace();
        let first = words.next().into_iter();
        Some(Vec::from_iter(first.chain(words.take_while(|it| !it.contains('=')))).join(" "))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.field(name)?.parse().ok()
    }

    /// The line, safe to show on a terminal.
    pub fn quoted(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// Sends a line in one write, because Slurm takes each read for a whole request.
pub fn send(mut socket: &UnixStream, line: &str) -> io::Result<()> {
    socket.write_all(format!("{line}\n").as_bytes())
}

/// The answer `name`, which tells of success or of the reason for a failure.
pub fn result(name: &str, outcome: Result<(), impl Display>) -> String {
    match outcome.map_err(|why| why.to_string().replace(char::is_whitespace, "_")) {
        Ok(()) => format!("cmd={name} rc=0"),
        Err(why) => format!("cmd={name} rc=-1 msg={why}"),
    }
}

/// The answer to a `get`.
pub fn get_result(value: Option<&String>) -> String {
    match value {
        Some(value) => format!("cmd=get_result rc=0 value={value}"),
        None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
    }
}

/// The inverse of [`node_map`]. Nodes in a row that have as many ranks share one block.
pub fn mapping(nodes: &[u32]) -> String {
    let blocks = (nodes.iter().dedup_with_count()).map(|(ranks, &node)| (node, 1, ranks));
    let blocks = blocks.coalesce(|block @ (first, nodes, ranks), next| {
        match next == (first + nodes, 1, ranks) {
            true => Ok((first, nodes + 1, ranks)),
            false => Err((block, next)),
        }
    });
    let mut blocks = blocks.map(|(first, nodes, ranks)| format!("({first},{nodes},{ranks})"));
    format!("(vector,{})", blocks.join(","))
}

/// Each rank's node, from a mapping such as `(vector,(0,2,4),(2,1,3))`. A block holds its first
/// node, its number of nodes and the ranks on each. The blocks repeat until all ranks are placed.
pub fn node_map(mapping: &str, size: u32) -> Option<Vec<u32>> {
    let blocks = mapping.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let blocks = blocks.split("),(").map(|block| {
        let numbers: Result<Vec<u32>, _> = block.split(',').map(str::parse).collect();
        let [first, nodes @ (1..), ranks @ (1..)] = numbers.ok()?[..] else {
            return None;
        };
        let nodes = first..first.checked_add(nodes)?;
        Some(nodes.flat_map(move |node| std::iter::repeat_n(node, ranks as usize)))
    });
    let places = blocks.collect::<Option<Vec<_>>>()?.into_iter().flatten();
    Some(places.cycle().take(size as usize).collect())
}

/// Turns bytes into one word, `LENGTH:HEX`.
pub fn encode(value: &[u8]) -> String {
    format!("{}:{}", value.len(), hex::encode(value))
}

/// The length of the whole word that begins with `start`.
pub fn encoded_len(start: &str) -> Option<usize> {
    let (length, _) = start.split_once(':')?;
    let digits = length.parse::<usize>().ok()?.checked_mul(2)?;
    digits.checked_add(length.len() + 1)
}

/// The inverse of [`encode`].
pub fn decode(word: &str) -> Option<Vec<u8>> {
    let (length, digits) = word.split_once(':')?;
    let value = hex::decode(digits).ok()?;
    (length.parse() == Ok(value.len())).then_some(value)
}

#[test]
fn a_mapping_is_short_and_gives_its_nodes_back() {
    for (nodes, text) in [
        (&[0, 0, 0][..], "(vector,(0,1,3))"),
        (&[0, 0, 1, 1, 2, 2, 3], "(vector,(0,3,2),(3,1,1))"),
        (&[0, 1, 2, 0, 1], "(vector,(0,3,1),(0,2,1))"),
    ] {
        assert_eq!(mapping(nodes), text);
        assert_eq!(node_map(text, nodes.len() as u32).unwrap(), nodes);
    }
}
