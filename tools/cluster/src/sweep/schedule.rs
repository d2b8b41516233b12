//! Who tests whom, and when.

use super::pair::Plan;
use serde::{Deserialize, Serialize};

/// What the ranks do between two fences.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// A round of disjoint pairs.
    Round(usize),
    /// These disjoint pairs, each with its lower rank first, while all other ranks wait.
    Pairs(Vec<[usize; 2]>),
}

/// Some steps on one rail, with all that a rank needs to know for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub plan: Plan,
    pub steps: Vec<Step>,
    /// Each rank's node and port, unless it sits out.
    pub seats: Vec<Option<(u32, String)>>,
    /// Whether ranks that share a node test each other.
    pub within_nodes: bool,
}

/// An odd number of ranks needs one round more than n − 1, as one of them rests in each.
fn round_count(ranks: usize) -> usize {
    ranks - 1 + ranks % 2
}

/// Rounds in which each rank is paired with every other once. They are scattered, so that the first few
/// make a fair sample.
pub fn rounds(ranks: usize) -> Vec<Step> {
    let mut rounds = Vec::from_iter(0..round_count(ranks));
    rounds.sort_by_key(|&round| scatter(round));
    rounds.into_iter().map(Step::Round).collect()
}

/// A sort key that puts neighbouring numbers far apart.
pub fn scatter(number: usize) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    (number as u32).wrapping_mul(GOLDEN_RATIO)
}

/// The round that pairs the `lower` rank with the `higher`.
pub fn round_of(lower: usize, higher: usize, ranks: usize) -> usize {
    let modulus = round_count(ranks);
    (lower + if higher == modulus { lower } else { higher }) % modulus
}

impl Step {
    /// In a round, two ranks are paired if their sum is its number, modulo the number of rounds.
    /// A rank that would be its own partner takes the last rank, if that is left over.
    fn partner(&self, rank: usize, ranks: usize) -> Option<usize> {
        let modulus = round_count(ranks);
        let partner = match *self {
            Step::Pairs(ref pairs) => {
                let [one, other] = pairs.iter().find(|pair| pair.contains(&rank))?;
                one + other - rank
            }
            Step::Round(round) if rank == modulus => (round + round % 2 * modulus) / 2,
            Step::Round(round) => match (round + modulus - rank) % modulus {
                itself if itself == rank => modulus,
                partner => partner,
            },
        };
        (partner < ranks).then_some(partner)
    }

    /// Its pairs, each with its lower rank first.
    pub fn pairs(&self, ranks: usize) -> Vec<[usize; 2]> {
        if let Step::Pairs(pairs) = self {
            return pairs.clone();
        }
        let pairs = (0..ranks).filter_map(|rank| Some([rank, self.partner(rank, ranks)?]));
        pairs.filter(|[one, other]| one < other).collect()
    }
}

impl Batch {
    /// The rank that `rank` tests in `step`.
    pub fn partner(&self, step: &Step, rank: usize) -> Option<usize> {
        let partner = step.partner(rank, self.seats.len())?;
        let (ours, theirs) = (self.seats[rank].as_ref()?, self.seats[partner].as_ref()?);
        (self.within_nodes || ours.0 != theirs.0).then_some(partner)
    }
}

#[test]
fn every_pair_is_tested_once_in_rounds_of_disjoint_pairs() {
    for ranks in 2..40 {
        let mut tested = std::collections::HashSet::new();
        assert_eq!(rounds(ranks).len(), ranks - 1 + ranks % 2);
        for round in rounds(ranks) {
            for rank in 0..ranks {
                if let Some(partner) = round.partner(rank, ranks) {
                    assert_eq!(round.partner(partner, ranks), Some(rank));
                    assert!(partner != rank && tested.insert((rank, partner)));
                    let again = round_of(rank.min(partner), rank.max(partner), ranks);
                    assert_eq!(Step::Round(again).partner(rank, ranks), Some(partner));
                }
            }
        }
        assert_eq!(tested.len(), ranks * (ranks - 1));
    }
}
