//! What a comparison concluded, ready to be printed or drawn.

use super::Verdict;

pub struct Summary {
    pub verdict: Verdict,
    /// Why, in one line.
    pub reason: String,
    /// What keeps it from passing, whatever the ratios.
    pub obstacles: Vec<String>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    /// What a new sweep found, if it finished and did not pass. It is also an obstacle.
    pub fault: Option<String>,
    pub tables: Vec<Table>,
}

/// The rows of one test and metric. The last column is the verdict.
pub struct Table {
    pub title: String,
    pub headings: [&'static str; 7],
    pub rows: Vec<(Verdict, [String; 7])>,
}

impl Summary {
    /// Makes a sweep's fault a verdict of its own, where it would be `inconclusive`.
    pub fn count_fault(&mut self) {
        if let (Verdict::Inconclusive, Some(fault)) = (self.verdict, &self.fault) {
            (self.verdict, self.reason) = (Verdict::Faulty, fault.clone());
        }
    }
}
