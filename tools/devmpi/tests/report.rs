//! `devmpi report`: what the page holds. tests/system/results.sh opens it in a browser.

mod results_support;

use results_support::{Desk, runs, sample, sweep};

fn page(desk: &Desk, files: &str) -> String {
    desk.devmpi(&format!("report {files} -o page.html"))
        .expect(0, &[]);
    desk.read("page.html")
}

#[test]
fn the_worst_verdict_comes_first_and_then_each_section() {
    let desk = Desk::new();
    desk.save("old", &runs(&[1e9, 2e9], 0.005));
    desk.save("new", &runs(&[1e9, 1e9], 0.005));
    desk.save("pairs", &[sweep(4, None)]);
    desk.write("times", sample("perftest-latency"));
    let page = page(&desk, "pairs times old new");
    let mut rest = page.as_str();
    for phrase in [
        "<strong>slower: new against old",
        "bandwidth at 2 bytes is 50.0% worse",
        "pairs: no fault",
        "bandwidth (GB/s)",
        "<polygon",
        "latency (µs)",
        "Latency distributions",
        "<td>150.0 us</td>",
        "<canvas",
        "How each run was made",
        "<dd>shm</dd>",
    ] {
        rest = rest
            .split_once(phrase)
            .unwrap_or_else(|| panic!("no {phrase:?} in its place"))
            .1;
    }
    for reference in ["src=", "href=", "url(", "@import"] {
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
    assert!(page(&desk, "with").contains("<td>1</td><td>1.059 GB/s</td>"));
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
fn a_pair_takes_two_bytes_of_each_map() {
    let desk = Desk::new();
    let mut record = sweep(3, Some(1));
    record.sweep.as_mut().unwrap().rails[0]
        .bandwidth
        .set(2, 0, Some(0.0));
    desk.save("three", &[record]);
    // In base 36, 1,000 is rs and 500 is dw.
    assert!(page(&desk, "three").contains("data-pairs=\"..rsrsdw..dw!!rs..\""));
    desk.save("many", &[sweep(256, None)]);
    assert!(page(&desk, "many").len() < 2 * 2 * 256 * 256 + 30_000);
}

#[test]
fn the_map_has_the_sweeps_own_marks() {
    let desk = Desk::new();
    let mut record = sweep(3, Some(1));
    let marks = [" oo", "# #", ".. "].map(String::from);
    record.sweep.as_mut().unwrap().rails[0].marks = marks.into();
    desk.save("three", &[record]);
    assert!(page(&desk, "three").contains("data-marks=\"...#.#\""));
}

#[test]
fn a_refusal_leaves_every_file_as_it_was() {
    let desk = Desk::new();
    let mut record = sweep(2, None);
    let members = &mut record.sweep.as_mut().unwrap().members;
    members.resize(3000, members[0].clone());
    desk.save("vast", &[record]);
    desk.write("run", sample("osu-bw"));
    desk.write("report.html", "<html>old");
    desk.devmpi("report vast")
        .expect(2, &["9000000 pairs", "at most 8388608"]);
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
