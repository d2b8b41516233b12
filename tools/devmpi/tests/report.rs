//! `devmpi report`: what the page holds. tests/system/results.sh opens it in a browser.

mod results_support;

use measure::record::sweep::{Command, Mark, Matrix, Member, PortEvidence};
use results_support::{Desk, night, runs, sample, sweep, ten_nights};

fn page(desk: &Desk, files: &str) -> String {
    desk.devmpi(&format!("report {files} -o page.html"))
        .expect(0, &[]);
    desk.read("page.html")
}

#[track_caller]
fn assert_in_order(page: &str, phrases: &[&str]) {
    let mut rest = page;
    for phrase in phrases {
        let found = rest.split_once(phrase);
        rest = found
            .unwrap_or_else(|| panic!("no {phrase:?} in its place"))
            .1;
    }
}

/// The cells of each row of the heat map with that `number`, each as its class and its text.
fn heat_map(page: &str, number: usize) -> Vec<String> {
    let table = page.split("<table class=\"map").nth(number + 1).unwrap();
    let rows = table
        .split("</table>")
        .next()
        .unwrap()
        .split("<tr>")
        .skip(2);
    let cell = |cell: &str| {
        let (class, text) = (cell.split('"').nth(1), cell.split(['>', '<']).nth(1));
        format!("{}:{}", class.unwrap_or_default(), text.unwrap())
    };
    let row = |row: &str| Vec::from_iter(row.split("<td").skip(1).map(cell)).join(" ");
    rows.map(row).collect()
}

#[test]
fn the_worst_verdict_comes_first_and_then_each_section() {
    let desk = Desk::new();
    desk.save("old", &runs(&[1e9, 2e9], 0.005));
    desk.save("new", &runs(&[1e9, 1e9], 0.005));
    desk.save("pairs", &[sweep(4, None)]);
    desk.write("times", sample("perftest-latency"));
    let page = page(&desk, "pairs times old new");
    assert_in_order(
        &page,
        &[
            "<strong>slower: new against old",
            "bandwidth at 2 bytes is 50.0% worse",
            "pairs: no fault",
            "bandwidth (Gb/s)",
            "<polygon",
            "latency (µs)",
            "Latency distributions",
            "<td>150.0 us</td>",
            "<table class=\"map",
            "How each run was made",
            "<dd>shm</dd>",
        ],
    );
    for reference in ["src=", "href=", "url(", "@import", "GB/s"] {
        assert!(!page.contains(reference), "{reference}");
    }
}

#[test]
fn a_sweep_that_passed_does_not_hide_an_earlier_run_that_failed() {
    let desk = Desk::new();
    desk.save("pairs", &[sweep(4, Some(1)), sweep(4, None)]);
    assert!(page(&desk, "pairs").contains("pairs: no fault, but an earlier run failed"));
}

#[test]
fn a_peak_of_zero_is_absent() {
    let desk = Desk::new();
    desk.write("with", sample("perftest-old"));
    desk.write("without", sample("perftest-new"));
    assert!(page(&desk, "with").contains("<td>1</td><td>8.47 Gb/s</td>"));
    assert!(page(&desk, "without").contains("<td>1</td><td></td>"));
}

#[test]
fn host_names_and_labels_stay_text() {
    let (desk, markup) = (Desk::new(), "</script><b>\"x");
    let json = sweep(3, Some(1))
        .to_json()
        .replace("node1", &markup.replace('"', "\\\""));
    desk.write("<b>pairs", json);
    let mut records = runs(&[1e9], 0.005);
    for record in &mut records {
        [record.tool, record.host.name, record.memory] = [markup; 3].map(String::from);
        (record.command_line, record.notes) = (vec![markup.into()], vec![markup.into()]);
    }
    desk.save("<b>curve", &records);
    let page = page(&desk, "<b>pairs <b>curve <b>curve");
    assert!(page.contains("&lt;/script&gt;&lt;b&gt;&quot;x sends slowly"));
    assert!(!page.contains("<b>"));
    assert_eq!(page.matches("</script>").count(), 1);
}

#[test]
fn a_small_map_has_each_number_and_only_the_sweeps_own_faults_are_red() {
    let desk = Desk::new();
    let mut record = sweep(3, Some(1));
    let rail = &mut record.sweep.as_mut().unwrap().rails[0];
    rail.bandwidth.set(0, 2, Some(4e9));
    rail.bandwidth.set(2, 0, Some(0.0));
    rail.bandwidth.set(1, 2, Some(1e10));
    rail.marks = [" oo", "# *", "X. "].map(String::from).into();
    desk.save("three", &[record]);
    let page = page(&desk, "three");
    let bandwidths = [
        ": s0:80.0 s4:32.0",
        "fault:40.0 : s0:80.0",
        "failed:X s0:80.0 :",
    ];
    assert_eq!(heat_map(&page, 0), bandwidths);
    let latencies = [
        ": s0:1.50 s0:1.50",
        "s0:1.50 : fault:1.50",
        "failed:X s0:1.50 :",
    ];
    assert_eq!(heat_map(&page, 1), latencies);
    assert!(page.contains("<th class=\"bad\"><div>node1</div>"));
}

#[test]
fn a_large_map_shows_one_bad_pair_in_its_block_and_names_its_hosts() {
    let desk = Desk::new();
    let mut record = sweep(256, None);
    let rail = &mut record.sweep.as_mut().unwrap().rails[0];
    rail.bandwidth.set(100, 201, Some(2.5e9));
    rail.set_marks(256, |from, to| match (from, to) {
        (100, 201) => Mark::Slow,
        _ => Mark::Good,
    });
    desk.save("many", &[record]);
    let page = page(&desk, "many");
    let blocks = heat_map(&page, 0);
    assert_eq!(blocks[12].split(' ').nth(25), Some("fault:#"));
    assert_eq!(blocks.concat().matches("fault").count(), 1);
    assert!(heat_map(&page, 1)[0].starts_with(": fault:20.0 s0:80.0"));
    assert_in_order(
        &page,
        &[
            "node96 – node103",
            "worst: node100 → node201: 20.0 Gb/s, slow",
        ],
    );
    // Few distinct values take one byte a pair.
    assert!(page.len() < 2 * 256 * 256 + 250_000, "{}", page.len());
}

/// A visit to each of these 400 million pairs would take minutes.
#[test]
fn a_ring_of_many_ranks_costs_only_its_values_and_lists_its_worst_paths() {
    const RANKS: usize = 20_000;
    let desk = Desk::new();
    let mut record = sweep(2, None);
    let ring = record.sweep.as_mut().unwrap();
    let member = |node| Member {
        name: format!("node{node}"),
        node,
        group: None,
    };
    ring.members = (0..RANKS as u32).map(member).collect();
    ring.coverage = 2.0 / (RANKS - 1) as f64;
    let rail = &mut ring.rails[0];
    (rail.bandwidth, rail.latency) = (Matrix::sparse(RANKS), Matrix::sparse(RANKS));
    for from in 0..RANKS {
        let rate = if from == 7000 { 2.5e9 } else { 1e10 };
        rail.bandwidth.set(from, (from + 1) % RANKS, Some(rate));
    }
    rail.set_marks(RANKS, |from, _| {
        [Mark::Good, Mark::Slow][usize::from(from == 7000)]
    });
    desk.save("ring", &[record]);
    let page = page(&desk, "ring");
    let blocks = heat_map(&page, 0);
    assert_eq!(blocks[11].split(' ').nth(11), Some("fault:#"));
    assert_eq!(blocks.concat().matches("s0").count(), 2 * 32 - 1);
    let phrases = [
        "20000 of 199990000 pairs tested",
        "on the worst paths",
        "<tr><td>node7000</td><td>node7001</td><td class=\"fault\"",
        "<tr><td>node0</td><td>node1</td><td class=\"s0\"",
    ];
    assert_in_order(&page, &phrases);
    assert!(page.len() < 100_000, "{}", page.len());
}

#[test]
fn a_fault_has_its_evidence() {
    let desk = Desk::new();
    let mut record = sweep(3, Some(1));
    let evidence = &mut record.sweep.as_mut().unwrap().faults[0].evidence;
    let mut port = PortEvidence {
        host: "node1".into(),
        port: "mlx5_0:1".into(),
        rose: [("symbol_error".into(), 38)].into(),
        ..PortEvidence::default()
    };
    (port.identity.guid, port.identity.firmware) = (Some("0x2c9".into()), Some("20.1".into()));
    evidence.ports.push(port);
    evidence.commands.push(Command {
        suite: "perftest".into(),
        host: "node0".into(),
        line: "ib_write_bw -d '<x>'".into(),
    });
    desk.save("three", &[record]);
    let phrases = [
        "<h3>node1 sends slowly",
        "mlx5_0:1 of node1",
        "<dt>GUID</dt><dd>0x2c9",
        "<dt>firmware</dt><dd>20.1",
        "symbol_error rose by 38",
        "with perftest",
        "on node0",
        "<code>ib_write_bw -d '&lt;x&gt;'</code>",
    ];
    assert_in_order(&page(&desk, "three"), &phrases);
}

#[test]
fn a_fault_of_an_older_record_gets_the_commands_for_its_worst_path() {
    let desk = Desk::new();
    let mut record = night(1, 1.0);
    let old = record.sweep.as_mut().unwrap();
    old.faults = sweep(2, Some(1)).sweep.unwrap().faults;
    old.rails[0].bandwidth.set(6, 1, Some(1e9));
    desk.save("old", &[record]);
    let phrases = [
        "<strong>mlx5_0:1 of node1",
        "other end</dt><dd><strong>mlx5_0:1 of node6",
        "on node1</dt><dd><code>ib_write_bw",
        "on node6</dt><dd><code>ib_write_bw",
        "-d mlx5_0 -i 1 node1</code>",
    ];
    assert_in_order(&page(&desk, "old"), &phrases);
}

#[test]
fn a_history_names_the_port_and_the_night_and_shows_each_night_once() {
    let desk = ten_nights();
    desk.write("nights/copy of 8.json", desk.read("nights/8.json"));
    desk.write("nights/cut.json", &desk.read("nights/2.json")[..900]);
    desk.write("nights/slurm-1.out", "1 2 3\n4 5 6\n");
    let said = desk.devmpi("report nights -o nights/page.html");
    assert_eq!(said.expect(0, &[]).err, "");
    let page = page(&desk, "nights");
    let phrases = [
        "<strong>nights: port mlx5_0:1 of node3 degraded on night 7, 2027-01-07 02:00 UTC (7.json): \
         sending bandwidth 20.8 Gb/s, 26% of the usual 79.9 Gb/s",
        "cut.json",
        "left out 1 duplicate record",
        "Evidence: nights, night 10",
        "<strong>mlx5_0:1 of node3",
        "on node3</dt><dd><code>devmpi write_bw -s 1048576",
        "on node3</dt><dd><code>ib_write_bw -s 1048576",
        "History: nights",
        // The band, the usual value, the mark and the line.
        "d=\"M6 0h4V250H6\"",
        "d=\"M6 0V250\"",
        "degraded on night 7, 2027-01-07</text>",
        "not recovered",
        "Sweep: nights, night 10",
    ];
    assert_in_order(&page, &phrases);
    assert_eq!(page.matches("class=\"spark\"").count(), 8 * 3);
    assert_eq!(page.matches(".json)</td><td>8</td>").count(), 10);
}

#[test]
fn a_port_that_recovered_is_history_and_other_settings_have_their_own() {
    let desk = ten_nights();
    desk.save("nights/11.json", &[night(11, 1.0)]);
    let mut other = night(5, 0.1);
    other.transport.name = "tcp".into();
    desk.save("nights/tcp.json", &[other]);
    desk.write("nights/osu.txt", sample("osu-bw"));
    desk.save("tonight", &[night(12, 0.5)]);
    let page = page(&desk, "nights tonight");
    let phrases = [
        "<strong>slower: tonight against nights, verbs",
        "node3 degraded on night 12",
        "nights, verbs at 1048576 bytes: none of 8 ports is worse",
        "1 port degraded earlier",
        "recovered on night 11",
        "History: nights, tcp",
        "By message size",
    ];
    assert_in_order(&page, &phrases);
}

#[test]
fn a_long_history_draws_its_newest_nights_and_still_dates_an_old_change() {
    let desk = Desk::new();
    let nights = (1..=410).map(|number| night(number, if number < 7 { 1.0 } else { 0.26 }));
    desk.save("nights/all", &Vec::from_iter(nights));
    let page = page(&desk, "nights");
    assert_in_order(
        &page,
        &["degraded on night 7,", "400 nights, from night 11,"],
    );
    assert_eq!(page.matches("(all)</td><td>8</td>").count(), 400);
}

#[test]
fn a_refusal_leaves_every_file_as_it_was() {
    let desk = Desk::new();
    desk.write("run", sample("osu-bw"));
    desk.write("report.html", "<html>old");
    desk.devmpi("report run absent").expect(2, &["absent"]);
    desk.devmpi(&format!("report{}", " run".repeat(65)))
        .expect(2, &["at most 64 files"]);
    desk.devmpi("report run -o ./run")
        .expect(2, &["something other than a web page"]);
    assert_eq!(
        [desk.read("report.html"), desk.read("run")],
        ["<html>old".into(), sample("osu-bw")]
    );
}
