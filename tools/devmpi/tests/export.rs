//! `devmpi export`. tests/system/results.sh gives its metrics to promtool.

mod results_support;

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::read_to_string;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use measure::record::{Pair, Unit};
use results_support::{Desk, night, runs, sample, ten_nights};

fn export(desk: &Desk, arguments: &str) -> String {
    let said = desk.devmpi(&format!("export --format {arguments}"));
    said.expect(0, &[]).out.clone()
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|it| it == *line), "no {line} in:\n{text}");
    }
}

#[test]
fn a_table_has_every_night_once_and_another_tools_rows_in_our_units() {
    let desk = ten_nights();
    desk.write("nights/seven.json", desk.read("nights/7.json"));
    desk.write("osu", sample("osu-latency"));
    let table = export(&desk, "csv nights osu");
    let night = "nights/7.json,7,2027-01-07T02:00:00Z,sweep,verbs,false,,node3,mlx5_0:1,,sending,,,,1048576";
    let lines = [
        &format!("{night},port_bandwidth,2597400064,bytes_per_second"),
        &format!("{night},port_bandwidth_degraded,1,count"),
        "osu,1,,osu mpi latency,,false,,,,,,,,,65536,latency,62500,nanoseconds",
    ];
    assert_has(&table, &lines);
    assert_eq!(table.matches(",sweep_faults,").count(), 10);
    assert!(table.lines().all(|row| row.split(',').count() == 18));
    assert!(!export(&desk, "csv --tolerance 80 nights").contains("_degraded,1,"));
    let pairs = export(&desk, "csv --pairs nights/1.json");
    assert_eq!(pairs.matches(",pair_bandwidth,").count(), 8 * 7);
}

#[test]
fn each_series_is_there_once_with_its_newest_value() {
    let desk = ten_nights();
    let mut records = runs(&[1e9], 0.25);
    for (record, time) in records.iter_mut().zip([1, 2, 3, 5, 4]) {
        (record.unix_time_seconds, record.host.name) = (time, "a".into());
    }
    let mut part = records[3].points[0]
        .clone()
        .with("odd name", 7.0, Unit::Count);
    let hosts = ["a", "b"].map(String::from);
    part.pair = Some(Pair {
        ranks: [0, 1],
        hosts,
    });
    records[3].points.push(part);
    desk.save("runs", &records);
    let metrics = export(&desk, "prometheus nights runs runs");
    let sweep = r#"source="nights",test="sweep",transport="verbs""#;
    let port = r#"host="node3",port="mlx5_0:1""#;
    let run = r#"source="runs",test="send_bw",transport="shm",conditions="kind of memory: device",host="a""#;
    let lines: [&str; 5] = [
        &format!("devmpi_run_timestamp_seconds{{{sweep}}} 1799546400"),
        &format!(r#"devmpi_port_latency_seconds{{{sweep},{port},size_bytes="8"}} 0.0000015"#),
        &format!(
            r#"devmpi_port_bandwidth_degraded{{{sweep},{port},direction="sending",size_bytes="1048576"}} 1"#
        ),
        &format!(r#"devmpi_bandwidth_bytes_per_second{{{run},size_bytes="1"}} 1250000000"#),
        &format!(
            r#"devmpi_other_events{{{run},peer="b",ranks="0,1",size_bytes="1",name="odd name"}} 7"#
        ),
    ];
    assert_has(&metrics, &lines);
    let series = metrics.lines().map(|line| line.rsplit_once(' ').unwrap().0);
    assert_eq!(BTreeSet::from_iter(series).len(), metrics.lines().count());
}

#[test]
fn neither_an_older_history_nor_an_older_night_speaks_for_the_newest() {
    let desk = ten_nights();
    let mut other = night(5, 1.0);
    other.points[0].size_bytes = 4096;
    other.points[1].metrics[0].value = 9000.0;
    desk.save("nights/other.json", &[other]);
    let value = |name: &str, size: u32| {
        let labels =
            format!(r#"source="nights",test="sweep",transport="verbs",size_bytes="{size}""#);
        let (metrics, series) = (
            export(&desk, "prometheus nights"),
            format!("devmpi_{name}{{{labels}}} "),
        );
        let value = metrics.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap().to_owned()
    };
    assert_eq!(value("latency_seconds", 8), "0.0000015");
    assert_eq!(value("sweep_finished", 1 << 20), "1");
    let cut = night(11, 1.0).to_json();
    desk.write("nights/11.json", &cut[..cut.len() / 2]);
    assert_eq!(value("sweep_finished", 1 << 20), "0");
}

#[test]
fn host_names_stay_text() {
    let desk = Desk::new();
    let mut record = night(1, 1.0);
    let names = ["=cmd|'x'!A1", "007", "sep2", "a\",b\\\nc"];
    for (member, name) in record.sweep.as_mut().unwrap().members.iter_mut().zip(names) {
        member.name = name.into();
    }
    desk.save("run", &[record]);
    let (table, metrics) = (export(&desk, "csv run"), export(&desk, "prometheus run"));
    for cell in [
        ",'=cmd|'x'!A1,",
        ",'007,",
        ",'sep2,",
        ",\"a\"\",b\\\u{fffd}c\",",
        ",node4,",
    ] {
        assert!(table.contains(cell), "{cell}");
    }
    assert!(metrics.contains(r#"host="007""#) && metrics.contains(r#"host="a\",b\\\nc""#));
}

#[test]
fn the_collectors_file_is_replaced_whole_and_stays_readable() {
    let desk = ten_nights();
    let file = desk.0.path().join("devmpi.prom");
    let export = |from: &str| {
        let line =
            format!("umask 077; exec \"$0\" export --format prometheus -o devmpi.prom {from}");
        let mut shell = Command::new("sh");
        shell
            .current_dir(&desk.0)
            .args(["-c", &line, env!("CARGO_BIN_EXE_devmpi")]);
        let status = shell.output().unwrap().status;
        (status.code(), file.metadata().unwrap().mode() & 0o777)
    };
    assert_eq!(export("nights/1.json"), (Some(0), 0o644));
    let (first, reader) = (desk.read("devmpi.prom"), File::open(&file).unwrap());
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    assert_eq!(export("absent"), (Some(2), 0o640));
    assert_eq!(desk.read("devmpi.prom"), first);
    assert_eq!(export("nights"), (Some(0), 0o640));
    assert_ne!(desk.read("devmpi.prom"), first);
    assert_eq!(read_to_string(reader).unwrap(), first);
    assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 2);
}

#[test]
fn an_export_replaces_only_an_export() {
    let desk = ten_nights();
    for format in ["csv", "csv", "prometheus", "prometheus"] {
        assert_eq!(
            export(&desk, &format!("{format} nights -o nights/{format}")),
            ""
        );
        desk.devmpi(&format!("export --format {format} nights -o nights/1.json"))
            .expect(2, &["it holds something other than"]);
    }
}
