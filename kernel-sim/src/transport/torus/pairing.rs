//! Which node sends to which.

use super::{MAX_NODES, SetupError, Shape, number};
use crate::Rank;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

/// A way to put every node in one pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Pairing {
    /// `neighbours`: each pair has a link of its own.
    Neighbours,
    /// `shift[=N]`: a receiver's rank is this much above its sender's; half the nodes if none.
    #[display("shift{}", _0.map_or(String::new(), |by| format!("={by}")))]
    Shift(Option<u32>),
    /// `random`.
    Random,
}

impl FromStr for Pairing {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        match (text, text.strip_prefix("shift=")) {
            ("neighbours" | "neighbors", _) => Ok(Self::Neighbours),
            ("random", _) => Ok(Self::Random),
            ("shift", _) => Ok(Self::Shift(None)),
            (_, Some(by)) => {
                Ok(Self::Shift(Some(
                    number("a shift", by, 1..=u64::from(MAX_NODES / 2))? as u32,
                )))
            }
            _ => Err(SetupError(
                "expected neighbours, shift, shift=N or random".into(),
            )),
        }
    }
}

impl Pairing {
    /// Every node once, each sender before its receiver, in the senders' order.
    pub fn pairs(self, shape: Shape, seed: u64) -> Result<Vec<[Rank; 2]>, SetupError> {
        let nodes = shape.nodes();
        if !nodes.is_multiple_of(2) {
            return Err(SetupError(format!(
                "the {nodes} nodes of a {shape} torus cannot pair up"
            )));
        }
        let mut order = Vec::from_iter(0..nodes);
        match self {
            Self::Neighbours => order
                .iter_mut()
                .for_each(|step| *step = snake(shape, *step)),
            Self::Random => order.shuffle(&mut SmallRng::seed_from_u64(seed)),
            Self::Shift(by) => {
                let by = by.unwrap_or(nodes / 2);
                if !(nodes / 2).is_multiple_of(by) {
                    return Err(SetupError(format!(
                        "a shift must divide {}, half the nodes",
                        nodes / 2
                    )));
                }
                order.sort_by_key(|rank| (rank / (2 * by), rank % by));
            }
        }
        let mut pairs = order.as_chunks().0.to_vec();
        pairs.sort_unstable();
        Ok(pairs)
    }
}

/// Sorts `pairs` into as many groups as can share no link.
pub fn independent_groups(
    pairs: &[[Rank; 2]],
    shape: Shape,
    is_adaptive: bool,
) -> Vec<Vec<[Rank; 2]>> {
    let has_choice = |&[from, to]: &[Rank; 2]| shape.onward_links(from, to).count() > 1;
    if is_adaptive && pairs.iter().any(has_choice) {
        return vec![pairs.into()];
    }
    // Union-find: each pair points towards the first of its group.
    let mut earlier = Vec::from_iter(0..pairs.len());
    let first = |earlier: &mut [usize], mut pair: usize| {
        while earlier[pair] != pair {
            earlier[pair] = earlier[earlier[pair]];
            pair = earlier[pair];
        }
        pair
    };
    let mut users = HashMap::new();
    for (pair, &[from, to]) in pairs.iter().enumerate() {
        for link in shape.route(from, to).chain(shape.route(to, from)) {
            let user = *users.entry((link.from, link.to)).or_insert(pair);
            let [one, other] = [user, pair].map(|it| first(&mut earlier, it));
            earlier[one.max(other)] = one.min(other);
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, &pair) in pairs.iter().enumerate() {
        groups
            .entry(first(&mut earlier, index))
            .or_default()
            .push(pair);
    }
    groups.into_values().collect()
}

/// The node at a step of a walk through all nodes that turns round at the end of each row. Its
/// steps pair neighbours even where a row's length is odd.
fn snake(shape: Shape, step: u32) -> Rank {
    let along = |(length, stride): (u32, u32)| {
        let (row, position) = (step / stride / length, step / stride % length);
        match row % 2 {
            0 => stride * position,
            _ => stride * (length - 1 - position),
        }
    };
    shape.axes().map(along).sum()
}
