//! NetPIPE also tries each size a little shorter and longer. The three are one point.

use std::collections::{BTreeMap, BTreeSet};

use measure::metric::Metric;
use measure::record::{Point, Record};

pub const PERTURBATION: u64 = 3;
/// Smaller sizes are all meant in their own right.
const MIN_PERTURBED: u64 = 12;

/// Keeps the fastest of each three, as NetPIPE itself does when it saves.
pub fn merge<'a>(runs: impl Iterator<Item = &'a mut Record>) {
    let runs = Vec::from_iter(runs.filter(|run| run.tool == "netpipe"));
    let points = runs.iter().flat_map(|run| &run.points);
    let meant = meant_sizes(points.map(|point| point.size_bytes).collect());
    let rate = |point: &Point| Metric::Bandwidth.of(point).unwrap_or(0.0);
    for Record { points, .. } in runs {
        points
            .iter_mut()
            .for_each(|it| it.size_bytes = meant[&it.size_bytes]);
        points.sort_by(|a, b| (a.size_bytes.cmp(&b.size_bytes)).then(rate(b).total_cmp(&rate(a))));
        points.dedup_by_key(|point| point.size_bytes);
    }
}

/// Maps each of NetPIPE's sizes to the one that it is a perturbation of. A saved file has only the
/// fastest of the three, and which that is varies from run to run.
fn meant_sizes(sizes: BTreeSet<u64>) -> BTreeMap<u64, u64> {
    let mut groups: Vec<Vec<u64>> = Vec::new();
    for size in sizes {
        let is_near = |first| {
            first >= MIN_PERTURBED && [PERTURBATION, 2 * PERTURBATION].contains(&(size - first))
        };
        match groups.last_mut() {
            Some(group) if is_near(group[0]) => group.push(size),
            _ => groups.push(vec![size]),
        }
    }
    // Unperturbed sizes are round in binary, or one less.
    let roundness = |size: &u64| size.trailing_zeros().max(size.trailing_ones());
    let mut meant = BTreeMap::new();
    for group in groups {
        let middle = match group[group.len() - 1] - group[0] {
            span if span > PERTURBATION => group[0] + PERTURBATION,
            _ => group.iter().copied().max_by_key(roundness).unwrap_or(0),
        };
        meant.extend(group.into_iter().map(|size| (size, middle)));
    }
    meant
}

#[test]
fn netpipe_s_perturbations_are_one_size_and_its_small_sizes_are_not() {
    let meant =
        |sizes: &[u64]| Vec::from_iter(meant_sizes(sizes.iter().copied().collect()).into_values());
    assert_eq!(
        meant(&[0, 1, 2, 3, 5, 7, 11, 12, 15, 18, 20, 23, 26, 28, 31, 34]),
        [0, 1, 2, 3, 5, 7, 11, 15, 15, 15, 23, 23, 23, 31, 31, 31]
    );
    assert_eq!(
        meant(&[1, 2, 3, 4, 6, 8, 12, 13, 16, 19, 21, 24, 27]),
        [1, 2, 3, 4, 6, 8, 12, 16, 16, 16, 24, 24, 24]
    );
    assert_eq!(meant(&[1021, 1027, 2048, 2051]), [1024, 1024, 2048, 2048]);
}
