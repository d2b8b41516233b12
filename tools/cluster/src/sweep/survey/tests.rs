//! Whole sweeps of made-up clusters, whose results have seeded noise.

use super::*;
use crate::ports::Port;
use crate::sweep::pair::Reading;
use kernel_sim::transport::Traffic;
use kernel_sim::transport::inventory::Counter::{Errors, Retries};
use measure::record::sweep::{Fault, Mark, Member};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::cell::RefCell;

const RATE: f64 = 12.5e9;

/// What a path does beside so many other pairs: its shares of the usual bandwidth and latency. No
/// bandwidth is a failure.
type Behaviour<'a> = &'a dyn Fn(Path, usize) -> [f32; 2];

/// The share of its packets that a path loses in a probe, or else in a stream.
type Loss = fn(Path, bool) -> f64;

struct MadeUp<'a> {
    behaviour: Behaviour<'a>,
    loss: Loss,
    random: SmallRng,
    after: Vec<Inventory>,
    steps: usize,
}

impl Tester for MadeUp<'_> {
    fn run(&mut self, batch: &Batch, _: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for step in &batch.steps {
            let others = step.pairs(batch.seats.len()).len() - 1;
            self.steps += 1;
            for (to, seat) in batch.seats.iter().enumerate() {
                let (Some(from), Some((_, port))) = (batch.partner(step, to), seat) else {
                    continue;
                };
                let rail = usize::from(port == "b");
                let (path, is_probe) = (Path { rail, from, to }, batch.plan.is_probe);
                let [rate, time] = (self.behaviour)(path, others);
                let noise = self.random.random_range(0.9..1.0);
                let bandwidth = RATE as f32 * rate * noise;
                let lost = (1e4 * (self.loss)(path, is_probe)) as u64;
                let counts = Traffic {
                    packets: 10_000,
                    lost,
                    retransmissions: lost,
                    stalls: 0,
                };
                let reading = match is_probe {
                    true => Reading::Loss {
                        is_steady: lost > 0,
                    },
                    false => Reading::Speed([bandwidth, 1000.0 * time / noise], bandwidth),
                };
                let figures = match rate > 0.0 {
                    true => Ok((reading, counts)),
                    false => Err((Symptom::Unreachable, "silence".into())),
                };
                outcomes.push(Outcome(from, to, figures));
            }
        }
        Ok(outcomes)
    }

    fn inventories(&mut self) -> Result<Vec<Inventory>> {
        Ok(self.after.clone())
    }
}

/// Nodes n0, n1 and so on, four to a switch.
struct Cluster {
    members: Vec<Member>,
    before: Vec<Inventory>,
    after: Vec<Inventory>,
    scope: Scope,
    loss: Loss,
    steps: usize,
    notes: String,
}

impl Cluster {
    fn new(nodes: u32, ports: &[&str]) -> Self {
        let member = |node| Member {
            name: format!("n{node}"),
            node,
            group: Some(format!("s{}", node / 4)),
        };
        let ports = Vec::from_iter(ports.iter().map(|name| Port::named(name, Some(RATE))));
        let plan = Plan {
            size: 1,
            duration: Some(Duration::from_millis(100)),
            is_probe: false,
            is_emulated: false,
            sleeps: false,
            seed: 0,
        };
        Self {
            members: (0..nodes).map(member).collect(),
            before: vec![
                Inventory {
                    ports,
                    ..Inventory::default()
                };
                nodes as usize
            ],
            after: Vec::new(),
            scope: Scope {
                plan,
                rounds: usize::MAX,
                retests: 1000,
                demands: Demands {
                    tolerance: 0.2,
                    ..Demands::default()
                },
            },
            loss: |_, _| 0.0,
            steps: 0,
            notes: String::new(),
        }
    }

    fn port(&mut self, node: usize) -> &mut Port {
        &mut self.before[node].ports[0]
    }

    fn sweep(&mut self, behaviour: Behaviour) -> Sweep {
        let mut fabric = Fabric::new("verbs", self.members.clone(), &self.before);
        (self.scope.demands.baseline.iter()).for_each(|it| fabric.compare_with(it, true));
        let mut tester = MadeUp {
            behaviour,
            loss: self.loss,
            random: SmallRng::seed_from_u64(self.steps as u64),
            after: self.after.clone(),
            steps: 0,
        };
        let (fabric, sweep) = run(&fabric, &self.scope, &mut tester, &|_, _| {}).unwrap();
        (self.steps, self.notes) = (tester.steps, fabric.notes.join("\n"));
        let marks = sweep.rails.iter().flat_map(|rail| {
            (rail.bandwidth.figures()).map(|(from, to, _)| rail.mark(from, to).unwrap())
        });
        let shows_in_map = |it: &Fault| {
            !matches!(
                it.symptom,
                Symptom::Missing | Symptom::Errors | Symptom::Mismatch
            )
        };
        assert_eq!(
            marks.max().is_some_and(Mark::is_fault),
            sweep.faults.iter().any(shows_in_map)
        );
        sweep
    }

    /// Each fault's culprit and symptom.
    fn faults(&mut self, behaviour: Behaviour) -> Vec<String> {
        let brief =
            |it: &Fault| format!("{} {:?}", it.text.split(": ").next().unwrap(), it.symptom);
        self.sweep(behaviour).faults.iter().map(brief).collect()
    }

    /// The culprits when the paths that `is_slow` picks have half the bandwidth.
    fn culprits(&mut self, is_slow: impl Fn(Path) -> bool) -> String {
        let faults = self.faults(&|path, _| [if is_slow(path) { 0.5 } else { 1.0 }, 1.0]);
        faults.join(", ").replace(" Bandwidth", "")
    }
}

fn touches(path: Path, rank: usize) -> bool {
    path.from == rank || path.to == rank
}

fn healthy(_: Path, _: usize) -> [f32; 2] {
    [1.0; 2]
}

#[test]
fn a_healthy_cluster_passes_in_one_round_fewer_than_it_has_nodes() {
    let mut cluster = Cluster::new(16, &["a"]);
    let sweep = cluster.sweep(&healthy);
    assert_eq!(sweep.verdict, "pass: no fault in 120 pairs");
    assert_eq!((cluster.steps, sweep.coverage), (15, 1.0));
    cluster.scope.rounds = 3;
    assert_eq!(cluster.sweep(&healthy).coverage, 0.2);
}

#[test]
fn the_smallest_part_that_explains_the_slow_paths_is_named() {
    let mut cluster = Cluster::new(12, &["a"]);
    let switches = |path: Path| [path.from / 4, path.to / 4];
    let is_uplink = |path| switches(path).contains(&1) && switches(path) != [1, 1];
    assert_eq!(cluster.culprits(|it| touches(it, 3)), "node n3");
    assert_eq!(cluster.culprits(|it| it.from == 3), "node n3 (sending)");
    assert_eq!(cluster.culprits(|it| it.to == 3), "node n3 (receiving)");
    assert_eq!(
        cluster.culprits(|it| touches(it, 2) && touches(it, 9)),
        "pair n2 <-> n9"
    );
    assert_eq!(
        cluster.culprits(|it| (it.from, it.to) == (9, 2)),
        "direction n9 -> n2"
    );
    assert_eq!(
        cluster.culprits(|it| switches(it).contains(&1)),
        "switch s1"
    );
    assert_eq!(cluster.culprits(is_uplink), "switch s1 (uplink)");
    assert_eq!(cluster.culprits(|_| true), "cluster");
    assert_eq!(
        cluster.culprits(|it| touches(it, 0) || touches(it, 7) || (it.from, it.to) == (9, 2)),
        "node n0, node n7, direction n9 -> n2"
    );
    assert_eq!(
        Cluster::new(8, &["a"]).culprits(is_uplink),
        "switch s0 (uplink) or switch s1 (uplink)"
    );
    assert_eq!(
        Cluster::new(3, &["a"]).culprits(|it| touches(it, 1)),
        "node n1"
    );
    assert_eq!(Cluster::new(2, &["a"]).culprits(|_| true), "pair n0 <-> n1");
}

#[test]
fn one_port_of_two_is_told_from_its_node() {
    let mut cluster = Cluster::new(8, &["a", "b"]);
    assert_eq!(
        cluster.culprits(|it| touches(it, 3) && it.rail == 1),
        "port b of n3"
    );
    assert_eq!(cluster.culprits(|it| touches(it, 3)), "node n3");
    assert_eq!(cluster.culprits(|it| it.rail == 0), "cluster on a");
}

#[test]
fn a_node_is_blamed_once_for_all_its_ranks_and_shm_is_not_held_against_links() {
    let mut cluster = Cluster::new(12, &["a"]);
    (cluster.members.iter_mut()).for_each(|it| it.node -= it.node % 2);
    let faults = cluster.faults(&|path, _| match [path.from / 2, path.to / 2] {
        [from, to] if from == to => [8.0, 0.1],
        [1, _] | [_, 1] => [0.5, 1.0],
        _ => [1.0; 2],
    });
    assert_eq!(faults, ["node n2 Bandwidth"]);
}

#[test]
fn congestion_clears_when_pairs_are_retested_alone_and_a_real_fault_stays() {
    let behaviour = |path: Path, others| match others {
        _ if (path.from, path.to) == (1, 6) => [0.5, 1.0],
        1.. if path.from / 4 != path.to / 4 => [0.3, 3.0],
        _ => [1.0; 2],
    };
    let mut cluster = Cluster::new(12, &["a"]);
    assert_eq!(cluster.faults(&behaviour), ["direction n1 -> n6 Bandwidth"]);
    assert!(
        cluster
            .notes
            .contains("congestion, which is no fault: 47 pairs"),
        "{}",
        cluster.notes
    );
    cluster.scope.retests = 5;
    let faults = cluster.sweep(&behaviour).faults;
    assert!(
        faults
            .iter()
            .any(|it| it.text.ends_with("not retested alone"))
    );
    assert_eq!(cluster.steps, 11 + 5);
}

#[test]
fn older_cards_and_further_switches_are_no_fault_but_a_port_that_trained_low_is() {
    let mut cluster = Cluster::new(8, &["a"]);
    let behaviour = |path: Path, _| {
        let is_far = path.from / 4 != path.to / 4;
        [
            if touches(path, 5) { 0.5 } else { 1.0 },
            if is_far { 3.0 } else { 1.0 },
        ]
    };
    *cluster.port(5) = Port::named("a", Some(RATE / 2.0));
    assert_eq!(
        cluster.faults(&behaviour),
        ["node n5 Bandwidth", "port a of n5 Mismatch"]
    );
    cluster.port(5).model = "older".into();
    assert_eq!(cluster.faults(&behaviour), [""; 0]);
    let lagging = |path, _| [1.0, if touches(path, 2) { 3.0 } else { 1.0 }];
    assert_eq!(cluster.faults(&lagging), ["node n2 Latency"]);
}

#[test]
fn the_users_limits_and_a_baseline_fail_a_cluster_that_is_even() {
    let mut cluster = Cluster::new(8, &["a"]);
    cluster.scope.demands.min_bandwidth = Some(RATE);
    cluster.scope.demands.max_latency = Some(900.0);
    assert_eq!(
        cluster.faults(&healthy),
        ["cluster Bandwidth", "cluster Latency"]
    );

    let mut cluster = Cluster::new(8, &["a"]);
    cluster.scope.demands.port_rate = Some(1.0);
    let baseline = cluster.sweep(&|path, _| [if path.from == 1 { 2.0 } else { 1.0 }, 1.0]);
    cluster.scope.demands.baseline = Some(baseline);
    // The baseline goes by name, wherever a host now stands in the job.
    cluster.members[1].name = "n6".into();
    cluster.members[6].name = "n1".into();
    assert_eq!(cluster.faults(&healthy), ["node n1 (sending) Bandwidth"]);
}

#[test]
fn ports_that_trained_low_are_named_even_when_most_paths_touch_one() {
    let mut cluster = Cluster::new(8, &["a"]);
    (0..6).for_each(|node| *cluster.port(node) = Port::named("a", Some(RATE / 2.0)));
    let named = Vec::from_iter((0..6).map(|node| format!("port a of n{node} Mismatch")));
    assert_eq!(
        cluster.faults(&|path, _| [if path.from.min(path.to) < 6 { 0.5 } else { 1.0 }, 1.0]),
        named
    );
}

#[test]
fn a_port_is_held_to_its_own_baseline_wherever_it_stood_among_the_rails() {
    let slow_and_fast = |path: Path, _| [[0.1, 1.0][path.rail], 1.0];
    let baseline = Cluster::new(4, &["a", "b"]).sweep(&slow_and_fast);
    let mut cluster = Cluster::new(4, &["b"]);
    cluster.scope.demands.port_rate = Some(1.0);
    cluster.scope.demands.baseline = Some(baseline.clone());
    let faults = cluster.faults(&|_, _| [0.5, 1.0]);
    assert_eq!(faults[..2], ["switch s0 Bandwidth", "node n0 Missing"]);

    // New hosts are held to the median of their own rail.
    let mut cluster = Cluster::new(6, &["a", "b"]);
    cluster.scope.demands.port_rate = Some(1.0);
    cluster.scope.demands.baseline = Some(baseline);
    assert_eq!(cluster.faults(&slow_and_fast), [""; 0]);
}

#[test]
fn an_error_counter_that_is_full_does_not_pass_for_a_still_one() {
    let mut cluster = Cluster::new(4, &["a"]);
    cluster.port(1).counters = [("symbol_error".into(), (Errors(16), 65535))].into();
    cluster.port(2).counters = [("symbol_error".into(), (Errors(16), 255))].into();
    cluster.after = cluster.before.clone();
    assert_eq!(cluster.faults(&healthy), ["port a of n1 Errors"]);
}

#[test]
fn a_dead_node_is_given_up_after_one_batch_and_a_passing_failure_is_forgiven() {
    let mut cluster = Cluster::new(64, &["a"]);
    let sweep = cluster.sweep(&|path, others| match others {
        1.. if touches(path, 1) && touches(path, 2) => [0.0; 2],
        _ => [if touches(path, 9) { 0.0 } else { 1.0 }, 1.0],
    });
    let texts = Vec::from_iter(sweep.faults.iter().map(|it| &it.text));
    assert_eq!(texts, ["node n9: unreachable on 32 of 32 paths: silence"]);
    assert!(sweep.coverage < 1.0);
}

#[test]
fn a_missing_transport_or_port_and_rising_errors_are_faults_of_their_own() {
    let mut cluster = Cluster::new(8, &["a", "b"]);
    cluster.port(1).counters = [("symbol_error".into(), (Errors(16), 5))].into();
    cluster.port(2).counters = [
        ("symbol_error".into(), (Errors(16), 5)),
        ("packet_seq_err".into(), (Retries, 0)),
    ]
    .into();
    cluster.port(4).is_active = false;
    cluster.before[6].ports.clear();
    cluster.before[6].problem = Some("no card".into());
    cluster.after = cluster.before.clone();
    cluster
        .port(1)
        .counters
        .insert("symbol_error".into(), (Errors(16), 3));
    cluster.after[2].ports[0]
        .counters
        .insert("packet_seq_err".into(), (Retries, 9));
    assert_eq!(
        cluster.faults(&healthy),
        [
            "node n6 Missing",
            "port a of n4 Missing",
            "port a of n1 Errors"
        ]
    );
    let port = cluster.sweep(&healthy).rails[0].ports[2].clone().unwrap();
    assert_eq!(port.counters["packet_seq_err"], [0, 9]);
}

#[test]
fn a_slow_node_and_one_direction_are_found_among_a_thousand() {
    let culprits =
        Cluster::new(1024, &["a"]).culprits(|it| touches(it, 700) || (it.from, it.to) == (5, 900));
    assert_eq!(culprits, "node n700, direction n5 -> n900");
}

#[test]
fn a_wide_fault_does_not_hide_a_narrower_one() {
    let mut cluster = Cluster::new(12, &["a"]);
    let faults = cluster.faults(&|path, _| match (path.from, path.to) {
        (9, 2) => [0.02, 1.0],
        _ if touches(path, 2) => [0.19, 1.0],
        _ => [0.5, 1.0],
    });
    let expected = ["cluster", "node n2", "direction n9 -> n2"];
    assert_eq!(faults, expected.map(|it| format!("{it} Bandwidth")));

    // The path between two slow nodes is as slow as the slower, which is no fault of its own.
    let faults = cluster.faults(&|path, _| match (path.from, path.to) {
        (_, 7) => [0.2, 1.0],
        (6, _) => [0.5, 1.0],
        _ => [1.0; 2],
    });
    assert_eq!(
        faults,
        [
            "node n6 (sending) Bandwidth",
            "node n7 (receiving) Bandwidth"
        ]
    );

    cluster.loss = |path, _| if path.to == 7 { 0.1 } else { 0.01 };
    let expected = "cluster Loss, node n7 (receiving) Loss, node n3 (sending)";
    assert_eq!(cluster.culprits(|it| it.from == 3), expected);
}

#[test]
fn half_of_the_nodes_can_be_slow_without_setting_the_standard() {
    let mut cluster = Cluster::new(8, &["a"]);
    cluster.scope.demands.port_rate = Some(1.0);
    let culprits = cluster.culprits(|it| it.from % 2 * (it.to % 2) == 0);
    assert_eq!(culprits, "node n0, node n2, node n4, node n6");
}

#[test]
fn loss_names_its_node_and_direction_and_explains_the_slowness_that_it_causes() {
    let mut cluster = Cluster::new(8, &["a"]);
    cluster.loss = |path, _| if path.to == 3 { 0.01 } else { 0.0 };
    assert_eq!(
        cluster.culprits(|it| it.to == 3),
        "node n3 (receiving) Loss"
    );
    let both = "node n3 (receiving) Loss, node n3 (sending)";
    assert_eq!(cluster.culprits(|it| touches(it, 3)), both);
    let both = "node n3 (receiving) Loss, node n6 (sending)";
    assert_eq!(cluster.culprits(|it| it.from == 6), both);
    let rail = &cluster.sweep(&healthy).rails[0];
    assert_eq!(
        (rail.marks[0].as_str(), rail.troubled.len()),
        (" ..%....", 7)
    );

    // Most of its streams happen to lose nothing.
    cluster.loss = |path, is_probe| {
        if path.from == 3 && (is_probe || path.to == 0) {
            0.01
        } else {
            0.0
        }
    };
    assert_eq!(cluster.culprits(|_| false), "node n3 (sending) Loss");
}

#[test]
fn streams_that_overflow_a_switch_are_no_fault() {
    let mut cluster = Cluster::new(8, &["a"]);
    cluster.loss = |_, is_probe| if is_probe { 0.0 } else { 0.02 };
    assert_eq!(cluster.culprits(|_| false), "");
}

#[test]
fn a_flapping_node_or_pair_is_told_from_congestion() {
    type Affects = fn(Path) -> bool;
    let cases: [(Affects, _); 2] = [
        (|it| touches(it, 3), "node n3 Flapping"),
        (
            |it| touches(it, 3) && touches(it, 5),
            "pair n3 <-> n5 Flapping",
        ),
    ];
    for (seed, (affects, expected)) in (0..20).zip(cases.iter().cycle()) {
        let state = RefCell::new((SmallRng::seed_from_u64(seed), true));
        let faults = Cluster::new(8, &["a"]).faults(&|path, others| {
            let (random, is_first) = &mut *state.borrow_mut();
            let is_down = affects(path) && (std::mem::take(is_first) || random.random_bool(0.3));
            let is_congested = seed % 4 == 2 && others > 0 && path.from / 4 != path.to / 4;
            [if is_down || is_congested { 0.55 } else { 1.0 }, 1.0]
        });
        assert_eq!(faults, [*expected], "seed {seed}");
    }
}

#[test]
fn an_oversubscribed_fabric_passes_with_far_fewer_retests_than_pairs() {
    let mut cluster = Cluster::new(64, &["a"]);
    cluster.scope.retests = 24 * 64;
    let faults = cluster.faults(&|path, others| {
        let is_slow = path.from == 9 || others > 8 && path.from / 4 != path.to / 4;
        [if is_slow { 0.3 } else { 1.0 }, 1.0]
    });
    assert_eq!(faults, ["node n9 (sending) Bandwidth"]);
}

#[test]
fn a_wrong_mtu_a_host_that_left_and_ports_that_are_mostly_down_are_faults() {
    let mut cluster = Cluster::new(6, &["a", "b"]);
    (0..6).for_each(|node| cluster.port(node).mtu = Some(if node == 4 { 1500 } else { 9000 }));
    cluster.scope.demands.baseline = Some(Cluster::new(7, &["a", "b"]).sweep(&healthy));
    assert_eq!(
        cluster.faults(&healthy),
        ["node n6 Missing", "port a of n4 Mismatch"]
    );

    let mut cluster = Cluster::new(5, &["a", "b"]);
    for node in 0..3 {
        cluster.port(node).is_active = false;
        cluster.port(node).addresses = vec![[192, 0, 2, node as u8].into()];
    }
    let expected = [0, 1, 2].map(|node| format!("port a of n{node} Missing"));
    assert_eq!(cluster.faults(&healthy), expected);
}
