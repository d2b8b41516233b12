//! One line of a log, apart from what launchers and terminals have added to it.

use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::Regex;

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the readers' patterns are valid")
}

/// As `date`, `ts`, `mpirun --timestamp-output` and ISO 8601 write them.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"\d\d:\d\d:\d\d";
    let date = format!(r"[A-Z][a-z]{{2}} [A-Z][a-z]{{2}} +\d+ {time} ([A-Z]+ )?\d{{4}}");
    let day = r"^|[A-Z][a-z]{2} +\d+ |\d{4}-\d\d-\d\d[T ]";
    let zone = r"Z|[+-]\d\d:?\d\d";
    regex(&format!(r"({date}|({day}){time}([.,]\d+)?({zone})?):?"))
});

/// A launcher labels each write, so a row that is printed in pieces has these inside it.
static RANK_TAG: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(\[[^\[\]]*\])+<std(out|err)>:|\[\d+\]"));

pub struct Line {
    /// The labels before it, such as `[1,0]<stdout>:`, `node7:` or `0:`. The first names its writer.
    pub labels: Vec<String>,
    /// The rest, with single spaces.
    pub text: String,
    /// Whether it had a newline. A full disk or a killed job leaves the last line without.
    pub is_whole: bool,
}

impl Line {
    pub fn new(line: &str) -> Line {
        let is_whole = line.ends_with(['\n', '\r']);
        let mut line = anstream::adapter::strip_str(line).to_string();
        if line.contains(':') {
            line = TIMESTAMP.replace_all(line.trim_start(), " ").into();
        }
        let mut labels = Vec::new();
        if line.contains('[') {
            labels.extend(RANK_TAG.find(&line).map(|tag| tag.as_str().into()));
            line = RANK_TAG.replace_all(&line, " ").into();
        }
        let mut rest = line.trim_start();
        loop {
            let word = rest.split_whitespace().next().unwrap_or_default();
            match rest.split_once(']') {
                Some((_, after)) if rest.starts_with('[') => rest = after,
                _ if word.ends_with(':') => {
                    labels.push(word.into());
                    rest = &rest[word.len()..];
                }
                _ => break,
            }
            rest = rest.trim_start();
        }
        // `srun --label --unbuffered` repeats its label inside a line.
        let words = rest.split_whitespace();
        let mut words = words.filter(|word| labels.first().is_none_or(|label| label != word));
        Line {
            text: words.join(" "),
            labels,
            is_whole,
        }
    }

    pub fn words(&self) -> Vec<&str> {
        self.text.split_whitespace().collect()
    }
}

/// Whether a word is meant as a number, even a bad one.
pub fn is_numeric(word: &str) -> bool {
    word.replace(',', "").parse::<f64>().is_ok()
}

/// Whether any of `words` has a fraction. Tables do, and a job script's numbers seldom.
pub fn has_decimals(words: &[&str]) -> bool {
    words
        .iter()
        .any(|it| it.contains(['.', ',']) && is_numeric(it))
}
