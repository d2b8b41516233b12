//! What a vendor asks for about a fault: the hardware, its counters, and commands that show it again.

use super::fabric::{Fabric, Path};
use kernel_sim::transport::inventory::Identity;
use measure::record::sweep::{Culprit, Evidence, Fault, PortEvidence, Sweep, Symptom};
use measure::reproduce::Original;

/// The evidence for a `fault` of the `original` sweep. It has a bad `path` if traffic showed it.
pub fn evidence(
    fabric: &Fabric,
    original: &Original,
    fault: &Fault,
    path: Option<Path>,
) -> Evidence {
    let sweep = original.sweep;
    // The model has no hardware.
    let (Some(&rank), false) = (fault.ranks.first(), fabric.is_modelled) else {
        return Evidence::default();
    };
    let rank = rank as usize;
    if fault.symptom == Symptom::Missing {
        let unusable = fabric.unusable.iter().filter(|it| it.0 == rank);
        let ports = unusable.map(|(_, port)| describe(sweep, rank, &port.name, &port.identity));
        let port = fault.rail.map(|rail| fabric.rail_name(rail));
        return Evidence {
            ports: ports.collect(),
            commands: Vec::from_iter(original.doctor(rank, port.filter(|it| !it.is_empty()))),
        };
    }
    let Some(rail) = path.map(|path| path.rail).or(fault.rail) else {
        return Evidence::default();
    };
    let ranks = path.map(|path| [path.from, path.to]);
    let ranks = ranks.or_else(|| Some([best_sender(fabric, sweep, rail, rank)?, rank]));
    let mut ends = ranks.map_or(vec![rank], Vec::from);
    if matches!(fault.culprit, Culprit::Node | Culprit::Port) {
        ends.sort_by_key(|&rank| !fault.ranks.contains(&(rank as u32)));
    }
    ends.dedup_by_key(|&mut rank| sweep.members[rank].node);
    Evidence {
        ports: Vec::from_iter(
            ends.into_iter()
                .filter_map(|rank| tested_port(sweep, rail, rank)),
        ),
        commands: ranks.map_or(Vec::new(), |ranks| {
            original.commands(rail, ranks, fault.symptom)
        }),
    }
}

/// The rank of another node that sent to rank `to` fastest. A port counts errors in what it receives.
fn best_sender(fabric: &Fabric, sweep: &Sweep, rail: usize, to: usize) -> Option<usize> {
    let senders =
        (0..sweep.members.len()).filter(|&from| fabric.crosses_link(Path { rail, from, to }));
    let rates = senders.filter_map(|from| Some((from, sweep.rails[rail].bandwidth.get(from, to)?)));
    Some(rates.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
}

fn describe(sweep: &Sweep, rank: usize, port: &str, identity: &Identity) -> PortEvidence {
    PortEvidence {
        host: sweep.members[rank].host().into(),
        port: port.into(),
        identity: identity.clone(),
        ..PortEvidence::default()
    }
}

fn tested_port(sweep: &Sweep, rail: usize, rank: usize) -> Option<PortEvidence> {
    let port = sweep.rails[rail].ports[rank].as_ref()?;
    Some(PortEvidence {
        rose: port.rose(),
        ..describe(sweep, rank, &port.name, &port.identity)
    })
}
