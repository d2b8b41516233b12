//! Rates and exact distributions.

use measure::rate::{Length, Meter, Peak, Span};
use measure::times::Times;
use proptest::prelude::*;
use std::time::Duration;

/// The peak as it is defined, in nanoseconds a message.
fn quadratic(posted: &[u64], completed: &[u64]) -> f64 {
    let runs = (0..completed.len()).flat_map(|j| (0..=j).map(move |i| (i, j)));
    let each = runs.map(|(i, j)| (completed[j] - posted[i]) as f64 / (j - i + 1) as f64);
    each.fold(f64::INFINITY, f64::min)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_peak_equals_the_quadratic_formula(
        events in prop::collection::vec(
            (any::<bool>(), 1..6usize, prop_oneof![0..4u64, 50..60u64, 1..5000u64]),
            1..80,
        ),
        min_gap in 0..3u64,
    ) {
        let (mut peak, mut now) = (Peak::default(), 1 << 60);
        let (mut posted, mut completed) = (Vec::new(), Vec::new());
        for (is_post, count, gap) in events {
            now += gap + min_gap;
            if is_post {
                peak.posted(posted.len() as u64, now);
                posted.resize(posted.len() + count, now);
            } else if completed.len() < posted.len() {
                completed.resize(posted.len().min(completed.len() + count), now);
                peak.completed(completed.len() as u64, now);
            }
            let best = peak.best.map_or(f64::INFINITY, |it| it.ns as f64 / it.messages as f64);
            prop_assert_eq!(best, quadratic(&posted, &completed));
        }
    }
}

#[test]
fn a_million_messages_have_a_peak() {
    // 16 in flight, one every 100 ns, but every 50 ns for a thousand in the middle.
    let mut now = 0;
    let mut peak = Peak::default();
    for count in 0..1_000_000 {
        now += [100, 50][usize::from((500_000..501_000).contains(&count))];
        if count >= 16 {
            peak.completed(count - 15, now);
        }
        peak.posted(count, now);
    }
    let (messages, ns) = (1000 - 15, 1000 * 50);
    assert_eq!(peak.best, Some(Span { messages, ns }));
}

#[test]
fn an_average_leaves_out_the_margins_and_counts_whole_messages() {
    let [total, margin] = [100, 25].map(Duration::from_nanos);
    let mut average = Meter::new(1000, Length::Time { total, margin }, 1);
    for (count, at) in [(5, 1010), (6, 1020), (8, 1050), (9, 1080), (50, 1090)] {
        average.completed(count, at);
    }
    let (messages, ns) = (3, 60);
    assert_eq!(average.finish().span, Span { messages, ns });
}

#[test]
fn a_stall_is_the_worst_interval_wherever_it_falls() {
    for stalled in 1..=50 {
        let [total, margin] = [1000, 250].map(Duration::from_nanos);
        let mut worst = Meter::new(0, Length::Time { total, margin }, 1);
        let at = |count| count * 10 + if count >= stalled { 1000 } else { 0 };
        (1..=50).for_each(|count| worst.completed(count, at(count)));
        let messages = (stalled - 1) % 10 + 1;
        let ns = 1000 + messages * 10;
        assert_eq!(worst.finish().worst, Some(Span { messages, ns }));
    }
}

#[test]
fn kept_samples_give_exact_percentiles_and_the_worst_counts() {
    let mut samples = Times::new(Some(1000));
    assert_eq!(samples.distribution(), None);
    (1..=1000)
        .rev()
        .for_each(|step| samples.record(step * 10_002));
    let all = samples.distribution().unwrap().divided(2);
    let at = [50.0, 99.0, 99.9].map(|percent| all.percentile(percent).unwrap());
    assert_eq!(at, [500, 990, 999].map(|step| step * 5001));
    assert_eq!((all.min_ns, all.max_ns), (5001, 5_001_000));
    assert_eq!(all.mean_ns, 500.5 * 5001.0);
    assert!((all.stdev_ns / 5001.0 - 288.675).abs() < 1e-3);
}
