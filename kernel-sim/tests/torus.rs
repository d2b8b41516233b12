//! The torus model against the conformance suite and against closed forms.

use kernel_sim::memory::{Buffer, Kind};
use kernel_sim::transport::topology::Router;
use kernel_sim::transport::torus::{
    Damage, Fault, Link, Pairing, Parameters, Shape, Torus, independent_groups, route,
};
use kernel_sim::transport::{Completions, Header, Offer, Path, Transfer, TransferError};
use kernel_sim::{Port, Rank};

mod conformance {
    kernel_sim::conformance_tests!(|size| {
        let super::Bench { torus, ports, .. } = super::Bench::new(&format!("{size}"), "bgq");
        torus.run_freely();
        ports
    });
}

/// Ranks 0 and 1 are neighbours, but the others have a choice of routes.
mod conformance_with_loss_and_adaptive_routes {
    kernel_sim::conformance_tests!(|size| {
        let shape = format!("2x{}", size / 2);
        let shape = if size % 2 == 0 {
            shape
        } else {
            format!("{size}")
        };
        let bench = super::Bench::faulty(&shape, "bgq,adaptive=1", 0, &["lossy-link=0-1:5"]);
        bench.torus.run_freely();
        bench.ports
    });
}

/// A link carries a byte a nanosecond, and a full packet takes 125 ns.
const ROUND: &str = "link-rate=1000000000,payload=100,overhead=25,hop-ns=70,injection-ns=900";
const MEBIBYTE: usize = 1 << 20;

/// What has happened at one rank.
#[derive(Debug, Default, PartialEq)]
struct Log {
    now: u64,
    /// The time, first header word and bytes of each message.
    messages: Vec<(u64, u32, Vec<u8>)>,
    unpulled: Vec<(Rank, u64, [u64; 4])>,
    /// When each transfer ended, and how.
    ended: Vec<(u64, Result<Path, TransferError>)>,
    lost: Vec<Rank>,
}

impl Completions for Log {
    fn received(&mut self, _: Rank, header: Header, bytes: &[u8]) -> bool {
        self.messages.push((self.now, header[0], bytes.to_vec()));
        true
    }

    fn offered(&mut self, peer: Rank, _: Header, offer: Offer) {
        self.unpulled.push((peer, offer.len, offer.token));
    }

    fn transferred(&mut self, _: Transfer, result: Result<Path, TransferError>) {
        self.ended.push((self.now, result));
    }

    fn lost(&mut self, peer: Rank, _: &str) {
        self.lost.push(peer);
    }
}

fn transfer(len: u64) -> Transfer {
    let payload = Buffer::new(Kind::Malloc, len as usize).unwrap().into();
    Transfer {
        id: 0,
        len,
        payload,
    }
}

struct Bench {
    torus: Torus,
    ports: Vec<Port>,
    logs: Vec<Log>,
}

impl Bench {
    fn new(shape: &str, parameters: &str) -> Self {
        Self::faulty(shape, parameters, 0, &[])
    }

    fn faulty(shape: &str, parameters: &str, seed: u64, faults: &[&str]) -> Self {
        let (torus, ports) = Torus::new(shape.parse().unwrap(), parameters.parse().unwrap(), seed);
        for fault in faults {
            torus.inject(fault.parse().unwrap()).unwrap();
        }
        let logs = ports.iter().map(|_| Log::default()).collect();
        Self { torus, ports, logs }
    }

    /// Pulls every offer, until nothing is under way.
    fn run(&mut self) {
        while let Some(rank) = self.torus.next_due() {
            let (port, log) = (
                &mut self.ports[rank as usize],
                &mut self.logs[rank as usize],
            );
            log.now = self.torus.now();
            port.poll(log);
            for (peer, len, token) in log.unpulled.drain(..) {
                port.pull(peer, Offer { len, token }, transfer(len))
                    .unwrap();
            }
        }
    }

    fn send(&mut self, from: Rank, to: Rank, messages: u32, len: usize) -> &[(u64, u32, Vec<u8>)] {
        for number in 0..messages {
            assert!(self.ports[from as usize].send(to, [number, 0, 0], &vec![0; len]));
        }
        self.run();
        &self.logs[to as usize].messages
    }

    /// Starts a transfer for each pair at once, and gives the bytes a second of each.
    fn rates(&mut self, pairs: &[(Rank, Rank)], len: usize) -> Vec<f64> {
        for &(from, to) in pairs {
            (self.ports[from as usize].offer(to, [0; 3], transfer(len as u64))).unwrap();
        }
        self.run();
        let end = |to: Rank| self.logs[to as usize].ended.last().unwrap().0;
        (pairs
            .iter()
            .map(|&(_, to)| len as f64 * 1e9 / end(to) as f64))
        .collect()
    }
}

#[track_caller]
fn assert_near(rates: &[f64], expected: &[f64]) {
    let near = |(rate, expected): (&f64, &f64)| (rate / expected - 1.0).abs() < 0.02;
    assert!(
        rates.len() == expected.len() && rates.iter().zip(expected).all(near),
        "{rates:?} is not {expected:?}"
    );
}

#[test]
fn one_link_carries_its_payload_rate() {
    for (preset, expected) in [
        ("bgp", 425e6 * 240.0 / 256.0),
        ("bgq", 1.8e9),
        (ROUND, 0.8e9),
    ] {
        assert_near(
            &Bench::new("4x4", preset).rates(&[(0, 1)], MEBIBYTE),
            &[expected],
        );
        assert_near(
            &[preset.parse::<Parameters>().unwrap().payload_rate()],
            &[expected],
        );
    }
}

#[test]
fn a_transfer_takes_an_offer_a_pull_and_its_packets_exactly() {
    let mut bench = Bench::new("16", ROUND);
    bench.rates(&[(0, 3)], 100_001);
    let description = 900 + 3 * 70 + 32 + 25;
    let data = 100_001 + 1001 * 25;
    assert_eq!(bench.logs[3].ended[0].0, 2 * description + 3 * 70 + data);
    let loads = bench.torus.loads();
    let load = loads
        .iter()
        .find(|it| it.link == Link { from: 1, to: 2 })
        .unwrap();
    assert_eq!(
        (loads.len(), load.bytes, load.busy_ns),
        (6, 57 + data, 57 + data)
    );
}

#[test]
fn latency_grows_by_one_hop_latency_a_hop() {
    for (to, hops) in [(1, 1), (7, 1), (4, 4), (8, 1), (9, 2), (511, 3), (292, 12)] {
        let arrival = Bench::new("8x8x8", ROUND).send(0, to, 1, 68)[0].0;
        assert_eq!(arrival, 900 + hops * 70 + 125, "to node {to}");
    }
}

#[test]
fn a_node_injects_one_message_at_a_time() {
    let mut bench = Bench::new("2", ROUND);
    let arrivals = Vec::from_iter(bench.send(0, 1, 3, 68).iter().map(|it| it.0));
    assert_eq!(arrivals, [1095, 1995, 2895]);
}

#[test]
fn transfers_share_a_link_equally_and_leave_the_others_alone() {
    let pairs = [(0, 3), (1, 4), (2, 5), (8, 9), (7, 6)];
    let shared = 0.8e9 / 3.0;
    let rates = Bench::new("16", ROUND).rates(&pairs, MEBIBYTE);
    assert_near(&rates, &[shared, shared, shared, 0.8e9, 0.8e9]);
}

/// Cutting the last dimension, of length k, cuts 2N/k links in each direction.
#[test]
fn traffic_between_the_halves_fills_the_bisection() {
    for (shape, nodes, k) in [("8", 8, 8), ("2x2x16", 64, 16), ("2x1x2x2x4", 32, 4)] {
        let pairs = Vec::from_iter((0..nodes / 2).map(|from| (from, from + nodes / 2)));
        let rates = Bench::new(shape, ROUND).rates(&pairs, MEBIBYTE);
        let total = rates.into_iter().fold(f64::MAX, f64::min) * pairs.len() as f64;
        assert_near(&[total], &[f64::from(2 * nodes / k) * 0.8e9]);
    }
}

#[test]
fn routes_are_shortest_and_take_the_dimensions_in_order() {
    let shape: Shape = "8x8x8".parse().unwrap();
    let nodes = Vec::from_iter(shape.route(0, 2 + 7 * 8 + 64).map(|link| link.to));
    assert_eq!(nodes, [1, 2, 58, 122]);
    let shape: Shape = "3x1x4x2x5".parse().unwrap();
    for (from, to) in (0..120).flat_map(|from| (0..120).map(move |to| (from, to))) {
        assert_eq!(shape.route(from, to).count() as u32, shape.hops(from, to));
        assert_eq!(
            shape.route(from, to).last().map_or(from, |link| link.to),
            to
        );
    }
}

#[test]
fn a_pairing_has_every_node_once_and_as_far_apart_as_it_says() {
    for shape in ["4x6", "3x8", "3x1x3x4", "1x5x3x2x2"] {
        let shape: Shape = shape.parse().unwrap();
        let pairs = |text: &str, seed| {
            let pairs = text.parse::<Pairing>().unwrap().pairs(shape, seed).unwrap();
            let mut nodes = pairs.concat();
            nodes.sort_unstable();
            assert_eq!(nodes, Vec::from_iter(0..shape.nodes()));
            pairs
        };
        assert!(
            pairs("neighbours", 0)
                .iter()
                .all(|&[from, to]| shape.hops(from, to) == 1)
        );
        assert!(pairs("shift=3", 0).iter().all(|&[from, to]| to == from + 3));
        assert!(
            pairs("shift", 0)
                .iter()
                .all(|&[from, to]| to == from + shape.nodes() / 2)
        );
        assert_eq!(pairs("random", 1), pairs("random", 1));
        assert_ne!(pairs("random", 1), pairs("random", 2));
    }
}

#[test]
fn a_slow_link_slows_one_direction_of_what_crosses_it() {
    let mut bench = Bench::faulty("8x2", ROUND, 0, &["slow-link=1-2:5"]);
    let rates = bench.rates(&[(0, 3), (4, 1), (9, 10)], 4 * MEBIBYTE);
    assert_near(&rates, &[0.16e9, 0.8e9, 0.8e9]);
}

#[test]
fn a_fault_waits_for_its_time() {
    // Half of the packets cross before it, and the rest take three times as long.
    let mut bench = Bench::faulty("2", ROUND, 0, &["slow-link=0-1:3@2500000"]);
    assert_eq!(bench.torus.next_due(), None);
    assert_near(&bench.rates(&[(0, 1)], 4_000_000), &[0.4e9]);
}

#[test]
fn a_dead_node_fails_its_transfers_and_still_forwards() {
    let mut bench = Bench::faulty("8", ROUND, 0, &["dead-node=1@50000"]);
    bench.rates(&[(1, 5), (0, 2)], MEBIBYTE);
    for (rank, peer) in [(1, 5), (5, 1)] {
        assert_eq!(bench.logs[rank].ended[0].1, Err(TransferError::Lost));
        assert_eq!(bench.logs[rank].lost, [peer]);
    }
    assert!(bench.logs[2].ended[0].1.is_ok());
    assert!(bench.send(3, 1, 1, 8).is_empty());
    assert_eq!(bench.logs[3].lost, [1]);
}

fn counter(torus: &Torus, node: Rank, direction: &str, name: &str) -> u64 {
    let links = torus.router(node).links;
    let link = links.iter().find(|it| it.direction == direction).unwrap();
    link.counters[name].1
}

#[test]
fn a_dead_link_parts_only_the_nodes_that_need_it() {
    let mut bench = Bench::faulty("8x2", ROUND, 0, &["dead-link=1-2@50000"]);
    bench.rates(&[(0, 3), (9, 10)], MEBIBYTE);
    for (rank, peer) in [(0, 3), (3, 0)] {
        assert_eq!(bench.logs[rank].ended[0].1, Err(TransferError::Lost));
        assert_eq!(bench.logs[rank].lost, [peer]);
    }
    assert!(bench.logs[10].ended[0].1.is_ok());
    assert_eq!(bench.send(2, 1, 1, 8).len(), 1);
    assert!(counter(&bench.torus, 1, "x+", "dropped_packets") > 0);
    assert_eq!(counter(&bench.torus, 2, "x-", "dropped_packets"), 0);
}

/// One try in ten is lost, and costs its own 125 ns and two hops of 70.
#[test]
fn a_lossy_link_sends_again_and_counts_it() {
    let mut bench = Bench::faulty("4", ROUND, 0, &["lossy-link=0-1:10"]);
    let packet_ns = 125.0 + (125.0 + 140.0) / 9.0;
    assert_near(&bench.rates(&[(0, 1)], MEBIBYTE), &[100e9 / packet_ns]);
    let traffic = bench.ports[0].route(1).unwrap().traffic(1).unwrap();
    assert!((0.09..0.11).contains(&traffic.share_lost()), "{traffic:?}");
    assert_eq!(counter(&bench.torus, 0, "x+", "crc_errors"), traffic.lost);
    assert_eq!(bench.ports[1].route(0).unwrap().traffic(0).unwrap().lost, 0);
}

#[test]
fn adaptive_routes_use_both_ways_to_a_diagonal_neighbour_or_the_one_that_works() {
    let model = format!("{ROUND},adaptive=1,window=16");
    for (faults, links) in [(&[][..], 2.0), (&["dead-link=0-1"], 1.0)] {
        let mut bench = Bench::faulty("4x4", &model, 0, faults);
        assert_near(&bench.rates(&[(0, 5)], 4 * MEBIBYTE), &[links * 0.8e9]);
    }
}

#[test]
fn messages_that_overtake_each_other_are_received_in_order() {
    let model = format!("{ROUND},adaptive=1");
    let mut bench = Bench::faulty("4x4", &model, 0, &["slow-link=0-1:50"]);
    let numbers = Vec::from_iter(bench.send(0, 5, 40, 68).iter().map(|it| it.1));
    assert_eq!(numbers, Vec::from_iter(0..40));
    assert!(bench.torus.reordered() > 10);
}

#[test]
fn routers_describe_their_links_and_the_routes_between_them() {
    let torus = Bench::new("8x8x8", "bgp").torus;
    let [from, to] = [73, 82].map(|node| torus.router(node));
    let directions =
        |router: Router| Vec::from_iter(router.links.into_iter().map(|it| it.direction));
    assert_eq!(route(&from, &to), [[2, 1, 1], [2, 2, 1]]);
    assert_eq!(
        (&from.coordinates, &from.links[0].to),
        (&vec![1, 1, 1], &vec![2, 1, 1])
    );
    assert_eq!(directions(from), ["x+", "x-", "y+", "y-", "z+", "z-"]);
    let torus = Bench::new("3x1x2x2", "bgq").torus;
    assert_eq!(directions(torus.router(3)), ["a+", "a-", "c-", "d+"]);
}

#[test]
fn pairs_are_grouped_by_the_links_that_they_share() {
    let shape: Shape = "4x8".parse().unwrap();
    let sizes = |pairing: Pairing, is_adaptive| {
        let groups = independent_groups(&pairing.pairs(shape, 0).unwrap(), shape, is_adaptive);
        Vec::from_iter(groups.iter().map(Vec::len))
    };
    assert_eq!(sizes(Pairing::Neighbours, true), [1; 16]);
    // Half of each column's pairs go up and half down, and no link leads both ways.
    assert_eq!(sizes(Pairing::Shift(None), false), [2; 8]);
    assert_eq!(sizes(Pairing::Random, true), [16]);
}

#[test]
fn a_delay_follows_its_seed_and_keeps_the_order() {
    let run = |seed| {
        Bench::faulty("2", ROUND, seed, &["delay=0:50000"])
            .send(0, 1, 40, 68)
            .to_vec()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
    for (number, (arrival, word, _)) in (0..).zip(run(1)) {
        let prompt = 1095 + 900 * u64::from(number);
        assert!(word == number && (prompt..=prompt + 50_000).contains(&arrival));
    }
}

#[test]
fn a_corrupt_byte_is_one_byte() {
    for seed in 0..20 {
        let mut bench = Bench::faulty("2", ROUND, seed, &["corrupt-byte"]);
        let bytes = bench.send(0, 1, 3, 500).iter().flat_map(|it| &it.2);
        assert_eq!(bytes.filter(|&&byte| byte != 0).count(), 1, "seed {seed}");
    }
}

#[test]
fn the_seed_places_a_fault_and_the_place_reads_back() {
    let shape: Shape = "4x1x6".parse().unwrap();
    let place = |seed, text: &str| {
        Torus::new(shape, Parameters::BLUE_GENE_P, seed)
            .0
            .inject(text.parse().unwrap())
            .unwrap()
    };
    let mut nodes = std::collections::BTreeSet::new();
    for seed in 0..20 {
        for text in [
            "slow-link:9@5",
            "dead-link",
            "lossy-link:7",
            "dead-node",
            "delay",
            "corrupt-byte@7",
        ] {
            let fault = place(seed, text);
            assert_eq!(fault, place(seed + 1, &fault.to_string()));
            if let Damage::SlowLink { to, .. } = fault.damage {
                assert_eq!(shape.hops(fault.node.unwrap(), to.unwrap()), 1);
            }
            nodes.insert(fault.node);
        }
    }
    assert!(nodes.len() > 5);
}

#[test]
fn parameters_read_back_and_each_can_be_set() {
    let preset = Parameters::BLUE_GENE_Q;
    assert_eq!(preset.to_string().parse(), Ok(preset));
    for (name, value) in preset.settings() {
        let changed: Parameters = format!("bgq,{name}={}", value + 1).parse().unwrap();
        let differences = changed
            .settings()
            .filter(|it| !preset.settings().any(|old| old == *it));
        assert_eq!(Vec::from_iter(differences), [(name, value + 1)]);
    }
}

#[test]
fn impossible_shapes_parameters_and_faults_are_refused() {
    for text in [
        "",
        "1",
        "8x",
        "0x8",
        "-2",
        "2x2x2x2x2x2",
        "1024x1025",
        "65536x65536x2",
    ] {
        assert!(text.parse::<Shape>().is_err(), "{text}");
    }
    for text in [
        "",
        "bgl",
        "bgp,bgq",
        "payload=0",
        "payload",
        "window=4,bgq",
        "link-rate=1",
    ] {
        assert!(text.parse::<Parameters>().is_err(), "{text}");
    }
    for text in [
        "",
        "fire",
        "dead-node:4",
        "delay=1-2",
        "slow-link:0",
        "dead-link:2",
        "lossy-link:1",
        "slow-link=-1",
        "delay@",
    ] {
        assert!(text.parse::<Fault>().is_err(), "{text}");
    }
    let torus = Bench::new("4x4", "bgp").torus;
    for text in [
        "dead-node=16",
        "slow-link=0-2",
        "dead-link=0-5",
        "slow-link=0-0",
        "slow-link=0-17",
    ] {
        assert!(torus.inject(text.parse().unwrap()).is_err(), "{text}");
    }
}
