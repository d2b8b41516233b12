//! Which ports correspond from node to node.

use crate::nodes::commonest;
use itertools::Itertools;
pub use kernel_sim::transport::inventory::NetworkPort as Port;

/// The share of its ports' rate that a sound path carries.
pub const SHARE_OF_RATE: f64 = 0.8;

/// Lines up the nodes' active, supported ports: a rail has at most one of each node's. Ports go by
/// name where they can, so that one that is down does not shift the rest. An interface whose addresses other
/// nodes have too, such as a container bridge, leads to no other node.
pub fn rails<'a>(nodes: &[&'a [Port]]) -> Vec<Vec<Option<&'a Port>>> {
    let ports = nodes.iter().copied().flatten();
    let owners = ports.flat_map(|it| &it.addresses).counts();
    let leads_out = |port: &&Port| {
        port.is_active
            && !port.is_unsupported
            && (port.addresses.is_empty() || port.addresses.iter().any(|it| owners[it] == 1))
    };
    let usable = |ports: &&'a [Port]| ports.iter().filter(leads_out).collect_vec();
    let nodes = nodes.iter().map(usable).collect_vec();
    let fullest = nodes.iter().max_set_by_key(|ports| ports.len()).into_iter();
    let fullest = Vec::from_iter(fullest.map(|it| Vec::from_iter(it.iter().map(|it| &it.name))));
    let usual = commonest(&fullest).cloned().unwrap_or_default();

    let mut rails = vec![vec![None; nodes.len()]; usual.len()];
    for (node, ports) in nodes.iter().enumerate() {
        let mut others = ports.iter().filter(|port| !usual.contains(&&port.name));
        for (rail, name) in rails.iter_mut().zip(&usual) {
            let namesake = ports.iter().find(|port| port.name == **name);
            rail[node] = namesake.or_else(|| others.next()).copied();
        }
    }
    rails
}

/// Whether a node that has no port on `rail` lacks one.
pub fn is_usual<T>(rail: &[Option<T>]) -> bool {
    2 * rail.iter().flatten().count() >= rail.len()
}

#[test]
fn rails_go_by_name_then_by_order_and_leave_out_container_bridges() {
    let port = |name: &str| Port {
        addresses: Vec::from_iter((name == "docker0").then(|| [172, 17, 0, 1].into())),
        ..Port::named(name, None)
    };
    let nodes = ["b", "a b docker0", "a b docker0", "x y"];
    let nodes = nodes.map(|names| Vec::from_iter(names.split(' ').map(port)));
    let rails = rails(&nodes.each_ref().map(Vec::as_slice));
    let spell = |rail: &Vec<Option<&Port>>| {
        String::from_iter(rail.iter().map(|it| it.map_or("-", |it| &it.name)))
    };
    assert_eq!(Vec::from_iter(rails.iter().map(spell)), ["-aax", "bbby"]);
}
