//! `devmpi compare` of one night's sweep with a directory of earlier ones.

mod results_support;

use measure::record::sweep::{Mark, UNFINISHED};
use results_support::{Desk, night, sweep, ten_nights};
use serde_json::{Value, json};

const DEGRADED: &str = "slower: port mlx5_0:1 of node3 degraded on night 7, 2027-01-07 02:00 UTC";

#[test]
fn a_node_at_a_quarter_of_its_bandwidth_is_slower_however_long_it_has_been() {
    let desk = ten_nights();
    desk.save("tonight", &[night(11, 0.26)]);
    for arguments in ["nights", "nights nights/7.json", "nights tonight"] {
        let said = desk.devmpi(&format!("compare {arguments}"));
        said.expect(1, &[DEGRADED, "26% of the usual 79.9 Gb/s\n"]);
        assert_eq!(said.out.matches("slower").count(), 2, "{said:?}");
    }
    let said = desk.devmpi("compare nights --json");
    let json: Value = serde_json::from_str(&said.expect(1, &[]).out).unwrap();
    let metrics = json["metrics"].as_array().unwrap();
    let slower = metrics.iter().filter(|it| it["verdict"] == "slower");
    let slower = slower.map(|it| json!([it["host"], it["direction"], it["since"]["file"]]));
    assert_eq!(
        Vec::from_iter(slower),
        [json!(["node3", "sending", "nights/7.json"])]
    );
    assert_eq!(metrics.len(), 8 * 3);
}

#[test]
fn a_night_is_judged_by_those_before_it() {
    let desk = ten_nights();
    let compare = |arguments| desk.devmpi(&format!("compare nights {arguments}"));
    compare("nights/1.json").expect(3, &["no port has a healthy night before night 1"]);
    compare("nights/2.json").expect(0, &["same: none of 8 ports"]);
    compare("nights/6.json").expect(0, &["on night 6"]);
    compare("--tolerance 80").expect(0, &[]);
    let swapped = desk.devmpi("compare nights/10.json nights");
    assert!(swapped.out.contains("note: OLD is the newest sweep"));
    // The statistics of runs, on all of them.
    compare("nights/10.json --noise 1").expect(1, &["95% interval"]);
    compare("--noise 1").expect(2, &["name both OLD and NEW"]);
    desk.devmpi("compare nights/1.json")
        .expect(2, &["name both OLD and NEW"]);
    desk.devmpi("compare absent").expect(2, &["\"absent\": "]);
}

#[test]
fn nodes_that_come_and_go_are_no_fault_and_other_settings_are_no_baseline() {
    let desk = ten_nights();
    let mut record = night(11, 1.0);
    record.sweep.as_mut().unwrap().members[5].name = "spare".into();
    desk.save("nights/11.json", &[record.clone()]);
    let notes = [
        "note: no healthy past yet: port mlx5_0:1 of spare\n",
        "note: not tested this time: port mlx5_0:1 of node5\n",
        "none of 7 ports",
    ];
    desk.devmpi("compare nights").expect(0, &notes);
    record.points[0].size_bytes = 4096;
    desk.save("small", &[record]);
    desk.devmpi("compare nights small").expect(
        3,
        &["left out 11 sweeps with other settings: verbs at 1048576 bytes"],
    );
}

#[test]
fn an_earlier_night_does_not_pass_in_place_of_one_that_was_cut_short() {
    let mut partial = night(3, 1.0);
    let mut fault = sweep(2, Some(0)).sweep.unwrap().faults.remove(0);
    fault.text = UNFINISHED.into();
    partial.sweep.as_mut().unwrap().faults.push(fault);
    let (partial, whole) = (partial.to_json(), night(3, 1.0).to_json());
    let changed = whole.replace("\"version\":1,", "\"version\":1.0,");
    for text in [&partial, &whole[..whole.len() / 2], &changed] {
        let desk = Desk::new();
        desk.save("nights/earlier", &[night(1, 1.0), night(2, 1.0)]);
        desk.write("nights/3.json", text);
        let compare = || desk.devmpi("compare nights --quiet");
        compare().expect(3, &["a later night is lost", "3.json"]);
        desk.save("nights/4.json", &[night(4, 1.0)]);
        assert_eq!(compare().expect(0, &["pass: "]).err, "");
    }
}

#[test]
fn a_launchers_complaint_after_the_record_does_not_hide_the_night() {
    let desk = Desk::new();
    desk.save("nights/earlier", &[night(1, 1.0), night(2, 1.0)]);
    let complaint = "\nsrun: error: node0: task 0: Exited with exit code 1\n";
    desk.write("nights/3.json", night(3, 0.26).to_json() + complaint);
    desk.devmpi("compare nights")
        .expect(1, &["node3 degraded on night 3"]);
}

#[test]
fn a_port_that_was_drained_stays_named() {
    let desk = ten_nights();
    for number in [11, 12] {
        let mut record = night(number, 1.0);
        record.sweep.as_mut().unwrap().members[3].name = "spare".into();
        desk.save(&format!("nights/{number}.json"), &[record]);
    }
    let note = "note: degraded when last tested: port mlx5_0:1 of node3 since night 7,";
    desk.devmpi("compare nights").expect(0, &[note]);
}

#[test]
fn a_port_is_not_degraded_by_partners_that_are_faulty_or_slower_by_design() {
    // Nodes 0 to 4 are most of the partners of the other three.
    let is_slow = |from: usize, to: usize| from.min(to) < 5;
    for are_faulty in [true, false] {
        let mut record = night(2, 1.0);
        let tonight = record.sweep.as_mut().unwrap();
        let rail = &mut tonight.rails[0];
        for (from, to, rate) in Vec::from_iter(rail.bandwidth.values()) {
            let share = if is_slow(from, to) { 0.5 } else { 1.0 };
            rail.bandwidth.set(from, to, Some(rate * share));
        }
        if are_faulty {
            rail.set_marks(8, |a, b| [Mark::Good, Mark::Slow][is_slow(a, b) as usize]);
            let faults = (0..5).flat_map(|rank| sweep(8, Some(rank)).sweep.unwrap().faults);
            tonight.faults = faults.collect();
        } else {
            for (rank, port) in rail.ports.iter_mut().flatten().enumerate() {
                port.rate = Some(if rank < 5 { 6e9 } else { 12e9 });
            }
        }
        let desk = Desk::new();
        desk.save("nights/both", &[night(1, 1.0), record]);
        let said = desk.devmpi("compare nights --json");
        let json: Value = serde_json::from_str(&said.out).unwrap();
        let metrics = json["metrics"].as_array().unwrap().iter();
        let slower = metrics.filter(|it| it["verdict"] == "slower" && it["direction"] == "sending");
        let hosts = Vec::from_iter(slower.map(|it| it["host"].as_str().unwrap()));
        assert_eq!(hosts, ["node0", "node1", "node2", "node3", "node4"]);
    }
}

#[test]
fn a_sweeps_own_fault_fails_the_night() {
    let desk = Desk::new();
    let mut record = night(2, 1.0);
    record.sweep.as_mut().unwrap().faults = sweep(2, Some(0)).sweep.unwrap().faults;
    desk.save("nights/1.json", &[night(1, 1.0)]);
    desk.save("nights/2.json", &[record]);
    desk.devmpi("compare nights")
        .expect(1, &["faulty: the sweep found 1 fault; node0 sends slowly"]);
    desk.devmpi("compare nights nights/2.json")
        .expect(3, &["cannot pass: the sweep did not pass"]);
}
