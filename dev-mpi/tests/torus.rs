//! Random traffic over faulty tori, against the reference model. A failure prints its seed, and
//! `DEVMPI_SEED=N` runs that seed alone.

#[path = "model/mod.rs"]
mod model;

use kernel_sim::Port;
use kernel_sim::transport::torus::Torus;
use model::Traffic;

const SHAPES: [&str; 5] = ["2", "5", "2x3", "2x2x2", "3x1x2x1x2"];
/// The last has odd packets and hardly any room in its queue pairs.
const MODELS: [&str; 3] = [
    "bgp",
    "bgq,adaptive=1",
    "payload=1000,burst=1,window=1,send-limit=1024",
];

fn seeds(count: u64) -> std::ops::Range<u64> {
    let chosen = std::env::var("DEVMPI_SEED").map(|seed| seed.parse().unwrap());
    chosen.map_or(0..count, |seed| seed..seed + 1)
}

/// A torus with slow and lossy links and delays where the seed puts them.
fn troubled(seed: u64) -> (Torus, Vec<Port>) {
    let (shape, model) = (SHAPES[seed as usize % 5], MODELS[seed as usize % 3]);
    let (torus, ports) = Torus::new(shape.parse().unwrap(), model.parse().unwrap(), seed);
    for fault in [
        "slow-link:20",
        "slow-link@30000",
        "lossy-link:3",
        "delay:50000",
        "delay@9000",
    ] {
        torus.inject(fault.parse().unwrap()).unwrap();
    }
    torus.run_freely();
    (torus, ports)
}

fn traffic(seed: u64) -> Traffic {
    Traffic {
        operations: 400,
        longest: 60_000,
        ..Traffic::new(seed)
    }
}

#[test]
fn slow_links_and_delays_change_no_answer() {
    for seed in seeds(120) {
        let mut traffic = traffic(seed);
        traffic.in_step = seed % 2 == 0;
        assert!(traffic.run(troubled(seed).1).unwrap() > 100, "seed {seed}");
    }
}

#[test]
fn a_dead_node_costs_the_others_only_its_messages() {
    for seed in seeds(120) {
        let (mut traffic, (torus, ports)) = (traffic(seed), troubled(seed));
        let at = seed % 40 * 1000;
        let death = torus.inject(format!("dead-node@{at}").parse().unwrap());
        traffic.doomed = death.unwrap().node;
        traffic.run(ports).unwrap();
        assert!(torus.now() >= at, "seed {seed}: the node outlived the run");
    }
}

/// A byte beyond the end of a short receive is never seen, so a few seeds may pass.
#[test]
fn a_corrupt_byte_is_found_and_names_its_seed() {
    let (all, mut found) = (seeds(30).count(), 0);
    for seed in seeds(30) {
        let (torus, ports) = troubled(seed);
        torus.inject("corrupt-byte".parse().unwrap()).unwrap();
        if let Err(fault) = traffic(seed).run(ports) {
            let names_it = fault.starts_with(&format!("seed {seed}:"));
            assert!(names_it && fault.contains("wrong byte"), "{fault}");
            found += 1;
        }
    }
    assert!(found >= all * 2 / 3, "{found} of {all}");
}

#[test]
fn a_seed_repeats_its_run_to_the_nanosecond() {
    let run = |seed| {
        let (torus, ports) = troubled(seed);
        traffic(seed).run(ports).unwrap();
        (torus.now(), torus.loads())
    };
    for seed in seeds(5) {
        assert_eq!(run(seed), run(seed), "seed {seed}");
    }
}
