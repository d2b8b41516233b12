//! The nodes whose ports are not like the rest.

use super::checks::{Finding, Level};
use crate::nodes::commonest;
use crate::ports::{self, Port};
use crate::units;
use std::collections::BTreeMap;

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
        |port| port.pcie.clone().map(|[link, _]| link),
        "reseat the card, or check its slot",
    ),
    (
        "MTU",
        |port| port.mtu.map(|mtu| mtu.to_string()),
        "set one MTU everywhere",
    ),
    (
        "firmware",
        |port| port.firmware.clone(),
        "install one version everywhere",
    ),
    (
        "GID",
        // The values are each port's own, but a --gid-index must mean the same everywhere.
        |port| {
            Some(format!(
                "{:?}",
                Vec::from_iter(port.gids.iter().map(|it| &it.0))
            ))
        },
        "give the ports the same kinds of address, in one subnet",
    ),
];

/// Each difference among the `nodes`' ports, with the nodes that have it.
pub fn find(nodes: &[&[Port]]) -> Vec<(Finding, Vec<usize>)> {
    let mut found = Vec::new();
    for rail in ports::rails(nodes) {
        let lacking = Vec::from_iter((0..rail.len()).filter(|&node| rail[node].is_none()));
        if let Some(port) = rail.iter().flatten().next()
            && !lacking.is_empty()
            && ports::is_usual(&rail)
        {
            let text = format!(
                "no active port like {}: check its cable and driver",
                port.name
            );
            found.push((Level::Mismatch.of("port", text), lacking));
        }
        for (topic, spell, remedy) in FACTS {
            let values = Vec::from_iter(rail.iter().map(|port| spell((*port)?)));
            let known = Vec::from_iter(values.iter().flatten());
            let Some(&usual) = commonest(&known) else {
                continue;
            };
            let others = units::count(known.iter().filter(|it| **it == usual).count(), "other");
            let mut odd = BTreeMap::<_, Vec<usize>>::new();
            for (node, (port, value)) in rail.iter().zip(&values).enumerate() {
                if let (Some(port), Some(value)) = (port, value.as_ref().filter(|it| *it != usual))
                {
                    odd.entry((&port.name, value)).or_default().push(node);
                }
            }
            found.extend(odd.into_iter().map(|((name, value), nodes)| {
                let text = format!("{name} has {value}, against {usual} on {others}: {remedy}");
                (Level::Mismatch.of(topic, text), nodes)
            }));
        }
    }
    found
}

#[test]
fn each_difference_is_put_down_to_the_few() {
    let gid = |kind: &str, node: u16| vec![(kind.into(), [0xfe80, 0, 0, 0, 0, 0, 0, node].into())];
    let port = |node| Port {
        name: "mlx5_0:1".into(),
        is_active: true,
        rate: Some(12.5e9),
        mtu: Some(4096),
        firmware: Some("20.1".into()),
        pcie: Some(["x16".into(), "x16".into()]),
        gids: gid("3 RoCE v2 IPv4", node),
        ..Port::default()
    };
    let mut nodes = Vec::from_iter((0..7).map(port));
    let differences = |nodes: &[Port]| {
        let found = find(&Vec::from_iter(nodes.iter().map(std::slice::from_ref)));
        Vec::from_iter(
            found
                .iter()
                .map(|(it, nodes)| format!("{} {nodes:?}", it.topic)),
        )
    };
    assert_eq!(differences(&nodes), [""; 0]);
    nodes[0].rate = Some(3e9);
    nodes[1].pcie = Some(["x8".into(), "x16".into()]);
    (nodes[2].mtu, nodes[3].mtu) = (Some(1024), Some(1024));
    nodes[4].firmware = Some("20.0".into());
    nodes[5].gids = gid("5 RoCE v2 IPv4", 5);
    nodes[6].is_active = false;
    assert_eq!(
        differences(&nodes).join(", "),
        "port [6], port rate [0], PCIe [1], MTU [2, 3], firmware [4], GID [5]"
    );
}
