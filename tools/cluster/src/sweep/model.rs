//! A sweep of the torus model: one thread steps every end in virtual time.

use super::fabric::Fabric;
use super::pair::{self, Measurement, Outcome, Plan};
use super::schedule::{Batch, Step};
use super::survey::Tester;
use crate::Result;
use crate::ports::Port;
use kernel_sim::queue_pair::{Adapter, Software};
use kernel_sim::transport::inventory::Inventory;
use kernel_sim::transport::torus;
use measure::clock::{Clock, VirtualTime};
use measure::record::Transport;
use measure::record::sweep::Member;
use measure::{End, connect};
use std::rc::Rc;

const USUAL_SHAPE: &str = "4x4";
/// Each node keeps up to five descriptors open, of the usual 1,024.
const MAX_NODES: u32 = 128;

pub struct Model {
    adapters: Vec<Software>,
    time: Rc<VirtualTime>,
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
        let needed = 4 * size as u64 * u64::from(nodes);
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
        let rate = options.parameters().payload_rate();
        let inventory = Inventory {
            ports: vec![Port::named(torus::NAME, Some(rate))],
            ..Inventory::default()
        };
        let members = (0..nodes).map(member).collect();
        let fabric = Fabric {
            shape: Some(shape),
            settings,
            ..Fabric::new(torus::NAME, members, &vec![inventory; nodes as usize])
        };
        let time = VirtualTime::new(torus);
        Ok((Self { adapters, time }, fabric))
    }

    fn step(&mut self, batch: &Batch, step: &Step) -> Result<Vec<Outcome>> {
        let mut channels = Vec::from_iter(self.adapters.iter().map(|_| None));
        let mut ends = Vec::new();
        for (rank, adapter) in self.adapters.iter_mut().enumerate() {
            let Some(partner) = batch.partner(step, rank) else {
                continue;
            };
            if rank < partner {
                [channels[rank], channels[partner]] = connect::channel_pair()?.map(Some);
            }
            let channel = channels[rank].take().expect("the lower rank made it");
            let clock = Clock::Virtual(self.time.clone());
            let mut end = End::new(pair::side(rank, partner), clock, channel);
            let test = async move {
                let result = test(&mut end, adapter, partner, batch.plan).await;
                Outcome(partner, rank, pair::conclude(&mut end, result).await)
            };
            ends.push(([rank as u32, partner as u32], test));
        }
        let mut outcomes = Vec::from_iter(self.time.run(ends).map(|(_, outcome)| outcome));
        outcomes.sort_by_key(|outcome| outcome.1);
        Ok(outcomes)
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
            outcomes.extend(self.step(batch, step)?);
            stepped();
        }
        Ok(outcomes)
    }

    /// The model's ports have no counters.
    fn inventories(&mut self) -> Result<Vec<Inventory>> {
        Ok(Vec::new())
    }
}
