//! Ports that are faster than their card's PCIe link.
//!
//! Every path through such a port is slow for one known reason. So the link is blamed, and the
//! paths are compared with what it can carry.

use super::evidence::Evidence;
use super::fabric::{Fabric, Path};
use crate::nodes;
use crate::ports::SHARE_OF_RATE;
use kernel_sim::transport::inventory::Pcie;
use measure::metric::Metric;
use measure::record::sweep::{Culprit, Symptom};
use measure::units::bit_rate;
use std::collections::BTreeMap;

struct Bottleneck {
    pcie: Pcie,
    port_rate: f64,
    /// The best bandwidth of any path through the port.
    measured: f64,
}

/// By rail, and by the first rank of the node.
pub struct Bottlenecks(BTreeMap<(usize, usize), Bottleneck>);

fn ends(fabric: &Fabric, path: Path) -> impl Iterator<Item = (usize, usize)> + use<> {
    let nodes = fabric.crosses_link(path).then(|| fabric.nodes(path));
    (nodes.into_iter().flatten()).map(move |node| (path.rail, node as usize))
}

impl Bottlenecks {
    /// `port_rate` is the user's, which replaces each port's own.
    pub fn find(evidence: &Evidence, port_rate: Option<f64>) -> Self {
        let (fabric, mut found) = (evidence.fabric, BTreeMap::new());
        for (rail, ports) in fabric.rails.iter().enumerate() {
            found.extend(
                nodes::firsts(&fabric.members)
                    .into_iter()
                    .filter_map(|rank| {
                        let port = ports[rank].as_ref()?;
                        let bottleneck = Bottleneck {
                            pcie: port.identity.pcie?,
                            port_rate: port_rate.or(port.attainable.and(port.rate))?,
                            measured: 0.0,
                        };
                        let is_one = bottleneck.pcie.now.data_rate() < bottleneck.port_rate;
                        is_one.then_some(((rail, rank), bottleneck))
                    }),
            );
        }
        for (path, value) in evidence.values(Metric::Bandwidth) {
            for end in ends(fabric, path) {
                (found.entry(end)).and_modify(|it| it.measured = it.measured.max(value));
            }
        }
        // A virtual machine may be shown a link that is not the real one.
        found.retain(|_, it| it.measured <= it.pcie.now.rate());
        Self(found)
    }

    /// The most bytes a second that the PCIe links at the ends of `path` allow.
    pub fn ceiling(&self, fabric: &Fabric, path: Path) -> Option<f64> {
        let links = ends(fabric, path).filter_map(|end| self.0.get(&end));
        links.map(|it| it.pcie.now.data_rate()).reduce(f64::min)
    }

    /// Blames the links that leave their port less than a sound path carries. A card that can
    /// have no better link gets a note instead.
    pub fn blame(&self, fabric: &mut Fabric) {
        let mut by_design = Vec::new();
        for (&(rail, rank), bottleneck) in &self.0 {
            let Pcie { now, best } = bottleneck.pcie;
            if now.data_rate() >= SHARE_OF_RATE * bottleneck.port_rate {
                continue;
            } else if !bottleneck.pcie.is_degraded() {
                by_design.push((rail, rank));
                continue;
            }
            let [carried, rate] = [now.data_rate(), bottleneck.port_rate].map(bit_rate);
            let text = format!(
                "{}: PCIe link {now} carries about {carried} of the port's {rate}, and the card \
                 can have {best}: reseat it, or move it to a slot that matches",
                fabric.place(rank, Some(rail))
            );
            fabric.blame(Culprit::Port, rank, Some(rail), Symptom::Pcie, text);
        }
        let remark = "the card's best PCIe link is slower than its port, which is no fault";
        fabric.note_ports(remark, &by_design);
    }
}
