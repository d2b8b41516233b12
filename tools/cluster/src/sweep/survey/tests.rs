//! Whole sweeps of made-up clusters, whose results have seeded noise.

use super::*;
use crate::ports::Port;
use crate::sweep::pair::Reading;
use kernel_sim::transport::Traffic;
use kernel_sim::transport::inventory::Counter::{Errors, Retries};
use kernel_sim::transport::inventory::{Pcie, PcieLink};
use kernel_sim::transport::topology::{Link, Router};
use measure::record::sweep::{Fault, Mark, Member};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::cell::{Cell, RefCell};

const RATE: f64 = 12.5e9;

/// What a path does beside so many other pairs: its shares of the usual bandwidth and latency. No
/// bandwidth is a failure.
type Behaviour<'a> = &'a dyn Fn(Path, usize) -> [f32; 2];

/// The share of its packets that a path loses in a probe, or else in a stream.
type Loss = fn(Path, bool) -> f64;

/// Nodes n0, n1 and so on, four to a switch.
struct Cluster {
    members: Vec<Member>,
    before: Vec<Inventory>,
    after: Vec<Inventory>,
    scope: Scope,
    loss: Loss,
    /// Of the last sweep.
    steps: Cell<usize>,
    notes: String,
}

struct MadeUp<'a>(&'a Cluster, Behaviour<'a>, SmallRng);

impl Tester for MadeUp<'_> {
    fn run(&mut self, batch: &Batch, _: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
        let (MadeUp(cluster, behaviour, random), mut outcomes) = (self, Vec::new());
        for step in &batch.steps {
            let others = step.pairs(batch.seats.len()).len() - 1;
            cluster.steps.update(|it| it + 1);
            for (to, seat) in batch.seats.iter().enumerate() {
                let (Some(from), Some((_, port))) = (batch.partner(step, to), seat) else {
                    continue;
                };
                let rail = usize::from(port == "b");
                let (path, is_probe) = (Path { rail, from, to }, batch.plan.is_probe);
                let [rate, time] = behaviour(path, others);
                let noise = random.random_range(0.9..1.0);
                let bandwidth = RATE as f32 * rate * noise;
                let lost = (1e4 * (cluster.loss)(path, is_probe)) as u64;
                let counts = Traffic {
                    packets: 10_000,
                    lost,
                    retransmissions: lost,
                    stalls: 0,
                };
                let is_steady = lost > 0;
                let reading = match is_probe {
                    true => Reading::Loss { is_steady },
                    false => Reading::Speed([bandwidth, 1000.0 * time / noise], bandwidth),
                };
                let result = match rate > 0.0 {
                    true => Ok((reading, counts)),
                    false => Err((Symptom::Unreachable, "silence".into())),
                };
                outcomes.push(Outcome(from, to, result));
            }
        }
        Ok(outcomes)
    }

    fn inventories(&mut self) -> Result<Vec<Inventory>> {
        Ok(self.0.after.clone())
    }
}

impl Cluster {
    fn new(nodes: u32, ports: &[&str]) -> Self {
        let member = |node| Member {
            name: format!("n{node}"),
            node,
            group: Some(format!("s{}", node / 4)),
        };
        let inventory = Inventory {
            ports: Vec::from_iter(ports.iter().map(|name| Port::named(name, Some(RATE)))),
            ..Inventory::default()
        };
        let mut scope = Scope::default();
        (scope.rounds, scope.retests, scope.demands.tolerance) = (usize::MAX, 1000, 0.2);
        scope.plan.size = 65536;
        scope.plan.duration = Some(Duration::from_millis(100));
        Self {
            members: (0..nodes).map(member).collect(),
            before: vec![inventory; nodes as usize],
            after: Vec::new(),
            scope,
            loss: |_, _| 0.0,
            steps: Cell::new(0),
            notes: String::new(),
        }
    }

    fn port(&mut self, node: usize) -> &mut Port {
        &mut self.before[node].ports[0]
    }

    fn sweep(&mut self, behaviour: Behaviour) -> Sweep {
        let mut fabric = Fabric::new("verbs", self.members.clone(), &self.before);
        (self.scope.baseline.iter()).for_each(|it| fabric.compare_with(it, true));
        let random = SmallRng::seed_from_u64(self.steps.take() as u64);
        let mut tester = MadeUp(self, behaviour, random);
        let (fabric, sweep) = run(&fabric, &self.scope, &mut tester, &|_, _| {}).unwrap();
        self.notes = fabric.notes.join("\n");
        let marks = sweep.rails.iter().flat_map(|rail| {
            (rail.bandwidth.values()).map(|(from, to, _)| rail.mark(from, to).unwrap())
        });
        let unmapped = [
            Symptom::Missing,
            Symptom::Errors,
            Symptom::Mismatch,
            Symptom::Pcie,
        ];
        let is_mapped = |it: &Fault| !unmapped.contains(&it.symptom);
        let has_mark = marks.max().is_some_and(Mark::is_fault);
        assert_eq!(has_mark, sweep.faults.iter().any(is_mapped));
        sweep
    }

    /// Each fault's culprit and symptom.
    fn faults(&mut self, behaviour: Behaviour) -> String {
        let brief =
            |it: &Fault| format!("{} {:?}", it.text.split(": ").next().unwrap(), it.symptom);
        self.sweep(behaviour).faults.iter().map(brief).join(", ")
    }

    /// The culprits when the paths that `is_slow` picks have half the bandwidth.
    fn culprits(&mut self, is_slow: impl Fn(Path) -> bool) -> String {
        let faults = self.faults(&|path, _| [if is_slow(path) { 0.5 } else { 1.0 }, 1.0]);
        faults.replace(" Bandwidth", "")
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
    assert_eq!((cluster.steps.get(), sweep.coverage), (15, 1.0));
    cluster.scope.rounds = 3;
    assert_eq!(cluster.sweep(&healthy).coverage, 0.2);
}

#[test]
fn the_smallest_part_that_explains_the_slow_paths_is_named() {
    let is_in_s1 = |path: Path| [path.from, path.to].map(|rank| rank / 4 == 1);
    let is_uplink = |path| is_in_s1(path)[0] != is_in_s1(path)[1];
    let is_9_to_2 = |path: Path| (path.from, path.to) == (9, 2);
    let several = |path| touches(path, 0) || touches(path, 7) || is_9_to_2(path);
    let cases: [(_, &dyn Fn(Path) -> bool, _); _] = [
        (12, &|it| touches(it, 3), "node n3"),
        (12, &|it| it.from == 3, "node n3 (sending)"),
        (12, &|it| it.to == 3, "node n3 (receiving)"),
        (12, &|it| touches(it, 2) && touches(it, 9), "pair n2 <-> n9"),
        (12, &is_9_to_2, "direction n9 -> n2"),
        (12, &|it| is_in_s1(it).contains(&true), "switch s1"),
        (12, &is_uplink, "switch s1 (uplink)"),
        (12, &|_| true, "cluster"),
        (12, &several, "node n0, node n7, direction n9 -> n2"),
        (8, &is_uplink, "switch s0 (uplink) or switch s1 (uplink)"),
        (3, &|it| touches(it, 1), "node n1"),
        (2, &|_| true, "pair n0 <-> n1"),
    ];
    for (nodes, is_slow, culprits) in cases {
        assert_eq!(Cluster::new(nodes, &["a"]).culprits(is_slow), culprits);
    }
}

#[test]
fn one_port_of_two_is_told_from_its_node() {
    let mut cluster = Cluster::new(8, &["a", "b"]);
    let culprits = cluster.culprits(|it| touches(it, 3) && it.rail == 1);
    assert_eq!(culprits, "port b of n3");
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
    assert_eq!(faults, "node n2 Bandwidth");
}

#[test]
fn congestion_clears_when_pairs_are_retested_alone_and_a_real_fault_stays() {
    let behaviour = |path: Path, others| match others {
        _ if (path.from, path.to) == (1, 6) => [0.5, 1.0],
        1.. if path.from / 4 != path.to / 4 => [0.3, 3.0],
        _ => [1.0; 2],
    };
    let mut cluster = Cluster::new(12, &["a"]);
    assert_eq!(cluster.faults(&behaviour), "direction n1 -> n6 Bandwidth");
    let note = "congestion, which is no fault: 47 pairs";
    assert!(cluster.notes.contains(note), "{}", cluster.notes);
    cluster.scope.retests = 5;
    let is_doubted = |it: &Fault| it.text.ends_with("not retested alone");
    assert!(cluster.sweep(&behaviour).faults.iter().any(is_doubted));
    assert_eq!(cluster.steps.get(), 11 + 5);
}

#[test]
fn older_cards_and_further_switches_are_no_fault_but_a_port_that_trained_low_is() {
    let mut cluster = Cluster::new(8, &["a"]);
    let behaviour = |path: Path, _| {
        let rate = if touches(path, 5) { 0.5 } else { 1.0 };
        [
            rate,
            if path.from / 4 != path.to / 4 {
                3.0
            } else {
                1.0
            },
        ]
    };
    *cluster.port(5) = Port::named("a", Some(RATE / 2.0));
    assert_eq!(
        cluster.faults(&behaviour),
        "node n5 Bandwidth, port a of n5 Mismatch"
    );
    cluster.port(5).identity.model = Some("older".into());
    assert_eq!(cluster.faults(&behaviour), "");
    let lagging = |path, _| [1.0, if touches(path, 2) { 3.0 } else { 1.0 }];
    assert_eq!(cluster.faults(&lagging), "node n2 Latency");
}

#[test]
fn the_users_limits_and_a_baseline_fail_a_cluster_that_is_even() {
    let mut cluster = Cluster::new(8, &["a"]);
    cluster.scope.demands.min_bw = Some(RATE);
    cluster.scope.demands.max_lat = Some(900.0);
    assert_eq!(
        cluster.faults(&healthy),
        "cluster Bandwidth, cluster Latency"
    );

    let mut cluster = Cluster::new(8, &["a"]);
    cluster.scope.demands.port_rate = Some(1.0);
    let baseline = cluster.sweep(&|path, _| [if path.from == 1 { 2.0 } else { 1.0 }, 1.0]);
    cluster.scope.baseline = Some(baseline);
    // The baseline goes by name, wherever a host now stands in the job.
    cluster.members[1].name = "n6".into();
    cluster.members[6].name = "n1".into();
    assert_eq!(cluster.faults(&healthy), "node n1 (sending) Bandwidth");
}

#[test]
fn ports_that_trained_low_are_named_even_when_most_paths_touch_one() {
    let mut cluster = Cluster::new(8, &["a"]);
    (0..6).for_each(|node| *cluster.port(node) = Port::named("a", Some(RATE / 2.0)));
    let mut named = (0..6).map(|node| format!("port a of n{node} Mismatch"));
    assert_eq!(
        cluster.culprits(|it| it.from.min(it.to) < 6),
        named.join(", ")
    );
}

#[test]
fn a_port_is_held_to_its_own_baseline_wherever_it_stood_among_the_rails() {
    let slow_and_fast = |path: Path, _| [[0.1, 1.0][path.rail], 1.0];
    let baseline = Cluster::new(4, &["a", "b"]).sweep(&slow_and_fast);
    let mut cluster = Cluster::new(4, &["b"]);
    cluster.scope.demands.port_rate = Some(1.0);
    cluster.scope.baseline = Some(baseline.clone());
    let faults = cluster.faults(&|_, _| [0.5, 1.0]);
    assert!(faults.starts_with("switch s0 Bandwidth, node n0 Missing"));

    // New hosts are held to the median of their own rail.
    let mut cluster = Cluster::new(6, &["a", "b"]);
    cluster.scope.demands.port_rate = Some(1.0);
    cluster.scope.baseline = Some(baseline);
    assert_eq!(cluster.faults(&slow_and_fast), "");
}

#[test]
fn an_error_counter_that_is_full_does_not_pass_for_a_still_one() {
    let mut cluster = Cluster::new(4, &["a"]);
    cluster.port(1).counters = [("symbol_error".into(), (Errors(16), 65535))].into();
    cluster.port(2).counters = [("symbol_error".into(), (Errors(16), 255))].into();
    cluster.after = cluster.before.clone();
    assert_eq!(cluster.faults(&healthy), "port a of n1 Errors");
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
    let errors = |count| ("symbol_error".into(), (Errors(16), count));
    let retries = |count| ("packet_seq_err".into(), (Retries, count));
    cluster.port(1).counters = [errors(5)].into();
    cluster.port(2).counters = [errors(5), retries(9)].into();
    cluster.port(4).is_active = false;
    cluster.before[6].ports.clear();
    cluster.before[6].problem = Some("no card".into());
    cluster.after = cluster.before.clone();
    cluster.port(1).counters = [errors(3)].into();
    cluster.port(2).counters = [errors(5), retries(0)].into();
    let expected = "node n6 Missing, port a of n4 Missing, port a of n1 Errors";
    assert_eq!(cluster.faults(&healthy), expected);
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
    let expected = "cluster Bandwidth, node n2 Bandwidth, direction n9 -> n2 Bandwidth";
    assert_eq!(faults, expected);

    // The path between two slow nodes is as slow as the slower, which is no fault of its own.
    let faults = cluster.faults(&|path, _| match (path.from, path.to) {
        (_, 7) => [0.2, 1.0],
        (6, _) => [0.5, 1.0],
        _ => [1.0; 2],
    });
    assert_eq!(
        faults,
        "node n6 (sending) Bandwidth, node n7 (receiving) Bandwidth"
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
    let loss = "node n3 (receiving) Loss";
    assert_eq!(cluster.culprits(|it| it.to == 3), loss);
    let both = "node n3 (receiving) Loss, node n3 (sending)";
    assert_eq!(cluster.culprits(|it| touches(it, 3)), both);
    let both = "node n3 (receiving) Loss, node n6 (sending)";
    assert_eq!(cluster.culprits(|it| it.from == 6), both);
    let rail = &cluster.sweep(&healthy).rails[0];
    assert_eq!((&*rail.marks[0], rail.troubled.len()), (" ..%....", 7));

    // Most of its streams happen to lose nothing.
    cluster.loss = |it, is_probe| 0.01 * f64::from(it.from == 3 && (is_probe || it.to == 0));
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
    let cases = [("node n3 Flapping", 3), ("pair n3 <-> n5 Flapping", 5)];
    for (seed, &(expected, other)) in (0..20).zip(cases.iter().cycle()) {
        let state = RefCell::new((SmallRng::seed_from_u64(seed), true));
        let faults = Cluster::new(8, &["a"]).faults(&|path, others| {
            let (random, is_first) = &mut *state.borrow_mut();
            let is_affected = touches(path, 3) && touches(path, other);
            let is_down = is_affected && (std::mem::take(is_first) || random.random_bool(0.3));
            let is_congested = seed % 4 == 2 && others > 0 && path.from / 4 != path.to / 4;
            [if is_down || is_congested { 0.55 } else { 1.0 }, 1.0]
        });
        assert_eq!(faults, expected, "seed {seed}");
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
    assert_eq!(faults, "node n9 (sending) Bandwidth");
}

#[test]
fn a_wrong_mtu_a_host_that_left_and_ports_that_are_mostly_down_are_faults() {
    let mut cluster = Cluster::new(6, &["a", "b"]);
    (0..6).for_each(|node| cluster.port(node).mtu = Some(if node == 4 { 1500 } else { 9000 }));
    cluster.scope.baseline = Some(Cluster::new(7, &["a", "b"]).sweep(&healthy));
    assert_eq!(
        cluster.faults(&healthy),
        "node n6 Missing, port a of n4 Mismatch"
    );

    let mut cluster = Cluster::new(5, &["a", "b"]);
    for node in 0..3 {
        cluster.port(node).is_active = false;
        cluster.port(node).addresses = vec![[192, 0, 2, node as u8].into()];
    }
    let expected = [0, 1, 2].map(|node| format!("port a of n{node} Missing"));
    assert_eq!(cluster.faults(&healthy), expected.join(", "));
}

#[test]
fn a_narrow_pcie_link_is_blamed_instead_of_its_paths() {
    let mut cluster = Cluster::new(8, &["a"]);
    let mut faults = |[now, best]: [u8; 2], share: f32| {
        let [now, best] = [now, best].map(|lanes| PcieLink {
            lanes,
            gigatransfers: 8.0,
        });
        cluster.port(3).identity.pcie = Some(Pcie { now, best });
        let faults = cluster.faults(&|path, _| [if touches(path, 3) { share } else { 1.0 }, 1.0]);
        (
            faults,
            cluster
                .notes
                .contains("best PCIe link is slower than its port"),
        )
    };
    // Eight such lanes carry about half of the port's 100 Gb/s.
    assert_eq!(faults([8, 16], 0.52), ("port a of n3 Pcie".into(), false));
    assert_eq!(
        faults([8, 16], 0.2).0,
        "node n3 Bandwidth, port a of n3 Pcie"
    );
    assert_eq!(faults([8, 8], 0.52), (String::new(), true));
    assert_eq!(faults([16, 32], 1.0), (String::new(), false));
    // The traffic proves that this link is not the real one, so it excuses nothing.
    assert_eq!(faults([1, 16], 1.0).0, "");
    assert_eq!(faults([1, 16], 0.5).0, "node n3 Bandwidth");
}

#[test]
fn a_port_without_error_counters_is_noted_and_an_unsupported_one_is_no_fault() {
    let mut cluster = Cluster::new(3, &["a", "efa"]);
    for inventory in &mut cluster.before {
        inventory.ports[0].counters = [("symbol_error".into(), (Errors(16), 0))].into();
        inventory.ports[1].problem = Some("efa has no RC".into());
        inventory.ports[1].is_unsupported = true;
    }
    assert_eq!(cluster.faults(&healthy), "");
    assert_eq!(cluster.notes, "not tested: efa has no RC");
    cluster.port(1).counters = [("packet_seq_err".into(), (Retries, 0))].into();
    cluster.port(2).identity.net_device = Some("hidden0".into());
    cluster.faults(&healthy);
    assert!(
        cluster
            .notes
            .ends_with("could pass: port a of n1, port a of n2")
    );
}

#[test]
fn a_fault_has_its_hardware_its_counters_and_commands_in_which_names_stay_text() {
    let mut cluster = Cluster::new(3, &["mlx5_0:2"]);
    cluster.members[1].name = "-n'1 $(x)".into();
    let settings = [
        ("link", "Ethernet"),
        ("gid_index", "3"),
        ("traffic_class", "106"),
        ("service_level", "0"),
    ];
    cluster.port(1).settings = settings.map(|(name, it)| (name.into(), it.into())).into();
    cluster.port(1).identity.guid = Some("0x1".into());
    let counters = |count| {
        [
            ("out_of_sequence".into(), (Retries, count)),
            ("symbol_error".into(), (Errors(16), 1)),
        ]
    };
    cluster.port(1).counters = counters(9).into();
    cluster.after = cluster.before.clone();
    cluster.port(1).counters = counters(2).into();
    let sweep = cluster.sweep(&|path, _| match (path.from, path.to) {
        (0, 1) => [0.5, 1.0],
        (2, 1) => [0.44, 1.0],
        _ => [1.0; 2],
    });
    let fault = sweep
        .faults
        .iter()
        .find(|it| it.culprit == Culprit::Node)
        .unwrap();
    let [blamed, other] = &fault.evidence.ports[..] else {
        panic!("{fault:?}")
    };
    assert_eq!(
        (blamed.identity.guid.as_deref(), &*other.host),
        (Some("0x1"), "n0")
    );
    assert_eq!(blamed.rose, [("out_of_sequence".into(), 7)].into());
    assert_eq!(sweep.drain, [blamed.host.as_str()]);

    let test = "write_bw -s 65536 -t 16 -D 10 --report_gbits -d mlx5_0 -i 2";
    let commands = fault.evidence.commands.iter();
    let lines = commands.map(|it| format!("{}: {}", it.host, it.line.replace(test, "TEST")));
    assert_eq!(
        lines.collect_vec(),
        [
            r#"-n'1 $(x): devmpi TEST -x 3 --tclass 106"#,
            r#"n0: devmpi TEST -- "-n'1 "'$(x)'"#,
            r#"-n'1 $(x): ib_TEST -x 3 --tclass 106"#,
            r#"n0: ib_TEST -- "-n'1 "'$(x)'"#,
        ]
    );
}

#[test]
fn every_blamed_host_is_drained_even_if_its_fault_is_not_listed() {
    let mut cluster = Cluster::new(450, &["a"]);
    cluster.scope.rounds = 1;
    (0..450).for_each(|node| cluster.port(node).mtu = Some(if node < 210 { 1024 } else { 4096 }));
    let sweep = cluster.sweep(&healthy);
    assert_eq!((sweep.faults.len(), sweep.drain.len()), (MAX_FAULTS, 210));
}

/// A router as a transport other than the model would describe it, with each link's errors.
fn router(place: u32, links: &[(&str, u32, u64)]) -> Option<Router> {
    let link = |&(direction, to, errors): &(&str, u32, u64)| Link {
        direction: direction.into(),
        to: vec![to],
        counters: [("bad_crc".into(), (Errors(32), errors))].into(),
    };
    Some(Router {
        coordinates: vec![place],
        links: links.iter().map(link).collect(),
        ..Router::default()
    })
}

/// Nodes whose routers are at these `places` of a line.
fn line_of(places: &[u32]) -> Cluster {
    let mut cluster = Cluster::new(places.len() as u32, &["hsn0"]);
    for (inventory, &place) in cluster.before.iter_mut().zip(places) {
        inventory.router = router(place, &[("up", place + 1, 0), ("down", place - 1, 0)]);
    }
    cluster.after = cluster.before.clone();
    cluster
}

#[test]
fn a_node_without_a_neighbour_or_a_router_is_still_tested() {
    let mut cluster = line_of(&[10, 11, 12, 13, 14, 15, 20, 30]);
    cluster.before[7].router = None;
    let far_away = |path, _| [1.0, if touches(path, 7) { 5.0 } else { 1.0 }];
    assert_eq!(cluster.faults(&far_away), "");
    for node in [6, 7] {
        let culprit = cluster.culprits(|path| touches(path, node));
        assert_eq!(culprit, format!("node n{node}"));
    }
}

#[test]
fn a_sample_says_how_many_links_it_left_out() {
    let mut cluster = line_of(&[10, 11, 12, 13]);
    cluster.sweep(&healthy);
    assert!(!cluster.notes.contains("not tested"), "{}", cluster.notes);
    cluster.scope.rounds = 1;
    cluster.sweep(&healthy);
    assert!(cluster.notes.contains("not tested: 2 of 6 links"));
}

#[test]
fn both_wires_between_two_routers_are_read_and_one_back_to_its_own_is_left_out() {
    let wired = |place, errors| {
        let other = 1 - place;
        router(
            place,
            &[("e+", other, errors), ("e-", other, 0), ("a+", place, 0)],
        )
    };
    let mut cluster = Cluster::new(2, &["hsn0"]);
    (cluster.before[0].router, cluster.before[1].router) = (wired(0, 0), wired(1, 0));
    cluster.after = cluster.before.clone();
    cluster.after[1].router = wired(1, 5);
    let expected = "link 1-0, (1) e+/e-, from n1 to n0 Errors";
    assert_eq!(cluster.faults(&healthy), expected);
    assert_eq!(cluster.steps.get(), 1);
}

#[test]
fn a_link_is_blamed_on_any_network_that_describes_its_routers() {
    let mut cluster = line_of(&Vec::from_iter(10..18));
    cluster.after[7].router = router(17, &[("up", 18, 3), ("down", 16, 3)]);
    let faults = cluster.faults(&|path, _| {
        if (path.from, path.to) == (3, 2) {
            [0.5, 1.0]
        } else {
            [1.0; 2]
        }
    });
    let expected =
        "link 3-2, (13) down, from n3 to n2 Bandwidth, link 7-6, (17) down, from n7 to n6 Errors";
    assert_eq!(faults, expected);
}

#[test]
fn one_faster_port_does_not_drain_all_the_others() {
    let mut cluster = Cluster::new(8, &["a"]);
    *cluster.port(2) = Port::named("a", Some(RATE * 2.0));
    let sweep = cluster.sweep(&healthy);
    assert_eq!((sweep.faults.len(), sweep.drain.len()), (7, 0));
}
