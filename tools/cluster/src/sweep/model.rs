//! A sweep of the torus model: one thread steps every end in virtual time.

use super::fabric::Fabric;
use super::pair::{self, Measurement, Outcome, Plan};
use super::schedule::Batch;
use super::survey::Tester;
use super::topology::MAX_FOR_ALL_PAIRS;
use crate::Result;
use crate::ports::Port;
use itertools::Itertools;
use kernel_sim::queue_pair::{Adapter, Software};
use kernel_sim::transport::inventory::Inventory;
use kernel_sim::transport::torus::{self, Torus};
use measure::End;
use measure::clock::{Clock, VirtualTime};
use measure::pipe::Pipe;
use measure::record::Transport;
use measure::record::sweep::Member;
use std::rc::Rc;

const USUAL_SHAPE: &str = "4x4";
/// Blue Gene/P's largest machine had 73,728.
const MAX_NODES: u32 = 1 << 17;

pub struct Model {
    /// Each node's, but for those in a test.
    adapters: Vec<Option<Software>>,
    torus: Torus,
    time: Rc<VirtualTime>,
    /// How many pairs of a step are simulated side by side.
    pairs_at_once: usize,
}

impl Model {
    /// An error is a usage error.
    pub fn new(options: &measure::model::Options, size: usize) -> Result<(Self, Fabric)> {
        let shape = options.torus.map_or_else(|| USUAL_SHAPE.parse(), Ok)?;
        let nodes = shape.nodes();
        if nodes > MAX_NODES {
            return Err(format!("a sweep simulates at most {MAX_NODES} nodes, not {nodes}").into());
        }
        // Each end has a source and a sink, with two checked messages in each.
        let needed = 4 * size as u64 * u64::from(nodes).min(MAX_FOR_ALL_PAIRS as u64);
        if needed > measure::host::available_memory() {
            let needed = needed >> 20;
            return Err(format!("{needed} MiB is not available: lower the shape or --size").into());
        }
        let (torus, ports, faults) = options.build(shape)?;
        let adapter = |(port, rank): (_, u32)| Software::new(port, (rank + 1) % nodes);
        let adapters = ports.into_iter().zip(0..).map(adapter);
        let adapters: Vec<_> = adapters.collect::<Result<_, _>>()?;
        let mut settings = Transport::new(torus::NAME, adapters[0].settings()).settings;
        settings.extend((!faults.is_empty()).then(|| ("faults".into(), faults.join(" "))));

        let member = |node: u32| Member {
            name: node.to_string(),
            node,
            group: None,
        };
        let port = Port::named(torus::NAME, Some(options.parameters().payload_rate()));
        let inventory = |node| Inventory {
            ports: vec![port.clone()],
            router: Some(torus.router(node)),
            ..Inventory::default()
        };
        let members = (0..nodes).map(member).collect();
        let fabric = Fabric {
            is_modelled: true,
            settings,
            ..Fabric::new(
                torus::NAME,
                members,
                &Vec::from_iter((0..nodes).map(inventory)),
            )
        };
        let model = Self {
            adapters: adapters.into_iter().map(Some).collect(),
            time: VirtualTime::new(torus.clone()),
            torus,
            // Neighbours share no link, and one pair after another stays in the cache.
            pairs_at_once: if fabric.tests_only_neighbours() {
                1
            } else {
                usize::MAX
            },
        };
        Ok((model, fabric))
    }

    fn test_together(&mut self, pairs: &[[usize; 2]], plan: Plan) -> Vec<Outcome> {
        let mut ends = Vec::new();
        for &[lower, higher] in pairs {
            let directions = [[lower, higher], [higher, lower]];
            for ([rank, partner], channel) in directions.into_iter().zip(Pipe::pair()) {
                let clock = Clock::Virtual(self.time.clone());
                let mut end = End::new(pair::side(rank, partner), clock, channel);
                let mut adapter = self.adapters[rank].take().expect("the pairs are disjoint");
                let test = async move {
                    let result = test(&mut end, &mut adapter, partner, plan).await;
                    let outcome = Outcome(partner, rank, pair::conclude(&mut end, result).await);
                    (outcome, adapter)
                };
                ends.push(([rank as u32, partner as u32], test));
            }
        }
        let mut outcomes = Vec::new();
        for (rank, (outcome, mut adapter)) in self.time.run(ends).sorted_by_key(|it| it.0) {
            // This frees its buffers. The outcome has told of any failure.
            _ = adapter.turn_to(outcome.0 as u32);
            self.adapters[rank as usize] = Some(adapter);
            outcomes.push(outcome);
        }
        outcomes
    }
}

async fn test(end: &mut End, adapter: &mut Software, partner: usize, plan: Plan) -> Measurement {
    adapter.turn_to(partner as u32)?;
    let limits = adapter.limits();
    plan.test(end, adapter, limits).await
}

impl Tester for Model {
    fn run(&mut self, batch: &Batch, stepped: &mut dyn FnMut()) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for step in &batch.steps {
            let mut pairs = step.pairs(self.adapters.len());
            pairs.retain(|pair| pair.iter().all(|&rank| batch.seats[rank].is_some()));
            for pairs in pairs.chunks(self.pairs_at_once) {
                outcomes.extend(self.test_together(pairs, batch.plan));
            }
            stepped();
        }
        Ok(outcomes)
    }

    /// Only the model's links have counters.
    fn inventories(&mut self) -> Result<Vec<Inventory>> {
        let inventory = |node| Inventory {
            router: Some(self.torus.router(node)),
            ..Inventory::default()
        };
        Ok((0..self.adapters.len() as u32).map(inventory).collect())
    }
}
