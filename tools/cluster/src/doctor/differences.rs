//! The nodes whose ports are not like the rest.

use super::finding::{Finding, Level};
use crate::nodes::commonest;
use crate::ports::{self, Port};
use itertools::Itertools;
use measure::units;
use measure::words::count;

/// What should be the same on every node, how to spell it, and the remedy.
type Fact = (&'static str, fn(&Port) -> Option<String>, &'static str);

const FACTS: [Fact; 5] = [
    (
        "port rate",
        |port| port.rate.map(units::bit_rate),
        "check the cable and the switch's port",
    ),
    (
        "PCIe",
        |port| port.identity.pcie.map(|it| it.now.to_string()),
        "reseat the card, or check its slot",
    ),
    (
        "MTU",
        |port| port.mtu.map(|mtu| mtu.to_string()),
        "set one MTU everywhere",
    ),
    (
        "firmware",
        |port| port.identity.firmware.clone(),
        "install one version everywhere",
    ),
    (
        "GID",
        // The values are each port's own, but a --gid-index must mean the same everywhere.
        |port| {
            Some(format!(
                "[{:?}]",
                port.gids.iter().map(|it| &it.0).format(", ")
            ))
        },
        "give the ports the same kinds of address, in one subnet",
    ),
];

/// Each difference among the `nodes`' ports, with the nodes that have it.
pub fn find(nodes: &[&[Port]]) -> Vec<(Finding, Vec<usize>)> {
    let mut found = Vec::new();
    for rail in ports::rails(nodes) {
        let lacking = rail.iter().positions(Option::is_none).collect_vec();
        if let Some(Port { name, .. }) = rail.iter().flatten().next()
            && !lacking.is_empty()
            && ports::is_usual(&rail)
        {
            let text = format!("no active port like {name}: check its cable and driver");
            found.push((Level::Mismatch.of("port", text), lacking));
        }
        for (topic, spell, remedy) in FACTS {
            let ports = rail.iter().zip(0..);
            let known = ports.filter_map(|(&it, node)| Some(((&it?.name, spell(it?)?), node)));
            let mut known = known.collect_vec();
            let values = known.iter().map(|it| it.0.1.clone()).collect_vec();
            let Some(usual) = commonest(&values) else {
                continue;
            };
            known.retain(|((_, value), _)| value != usual);
            let others = count(values.len() - known.len(), "other");
            let mismatches = known.into_iter().into_group_map().into_iter().sorted();
            found.extend(mismatches.map(|((name, value), nodes)| {
                let text = format!("{name} has {value}, against {usual} on {others}: {remedy}");
                (Level::Mismatch.of(topic, text), nodes)
            }));
        }
    }
    found
}

#[test]
fn each_difference_is_put_down_to_the_few() {
    use kernel_sim::transport::inventory::{Identity, Pcie, PcieLink};
    let link = |lanes| PcieLink {
        lanes,
        gigatransfers: 16.0,
    };
    let pcie = |lanes| {
        Some(Pcie {
            now: link(lanes),
            best: link(16),
        })
    };
    let gid = |kind: &str, node: u16| vec![(kind.into(), [0xfe80, 0, 0, 0, 0, 0, 0, node].into())];
    let port = |node| Port {
        name: "mlx5_0:1".into(),
        is_active: true,
        rate: Some(12.5e9),
        mtu: Some(4096),
        identity: Identity {
            firmware: Some("20.1".into()),
            pcie: pcie(16),
            ..Identity::default()
        },
        gids: gid("3 RoCE v2 IPv4", node),
        ..Port::default()
    };
    let mut nodes = Vec::from_iter((0..7).map(port));
    let differences = |nodes: &[Port]| {
        let found = find(&Vec::from_iter(nodes.iter().map(std::slice::from_ref)));
        let mut lines = found.iter().map(|it| format!("{} {:?}", it.0.topic, it.1));
        lines.join(", ")
    };
    assert_eq!(differences(&nodes), "");
    nodes[0].rate = Some(3e9);
    nodes[1].identity.pcie = pcie(8);
    (nodes[2].mtu, nodes[3].mtu) = (Some(1024), Some(1024));
    nodes[4].identity.firmware = Some("20.0".into());
    nodes[5].gids = gid("5 RoCE v2 IPv4", 5);
    nodes[6].is_active = false;
    assert_eq!(
        differences(&nodes),
        "port [6], port rate [0], PCIe [1], MTU [2, 3], firmware [4], GID [5]"
    );
}
