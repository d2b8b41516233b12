//! Results that released builds stored still open, whole. Each directory here has one version's.

use measure::record::Record;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

fn stored_results() -> Vec<PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/1");
    let entries = directory.read_dir().unwrap();
    let paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    assert_eq!(paths.len(), 11);
    paths
}

/// Today's record may have more fields, but none less and none changed.
fn assert_holds(today: &Value, stored: &Value, place: &str) {
    match (today, stored) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_holds(&today[name], field, &format!("{place}.{name}"));
            }
        }
        (Value::Array(todays), Value::Array(items)) if todays.len() == items.len() => {
            for (today, item) in todays.iter().zip(items) {
                assert_holds(today, item, &format!("{place}[]"));
            }
        }
        _ => assert_eq!(today, stored, "{place}"),
    }
}

#[test]
fn every_field_is_kept() {
    for path in stored_results() {
        for line in std::fs::read_to_string(&path).unwrap().lines() {
            let today = Record::from_json(line.as_bytes()).unwrap().to_json();
            let [today, stored] = [&today, line].map(|it| serde_json::from_str(it).unwrap());
            assert_holds(&today, &stored, &path.display().to_string());
        }
    }
}

#[test]
fn report_draws_them() {
    let directory = tempfile::tempdir().unwrap();
    for path in stored_results() {
        let page = directory.path().join(path.file_name().unwrap());
        let page = page.with_extension("html");
        let mut report = Command::new(env!("CARGO_BIN_EXE_devmpi"));
        let output = report.arg("report").arg(&path).arg("-o").arg(&page);
        let output = output.output().unwrap();
        assert!(output.status.success(), "{path:?}: {output:?}");
        let page = std::fs::read_to_string(page).unwrap();
        assert!(page.contains("node1") && !page.contains("B/s"), "{path:?}");
    }
}

#[test]
fn they_serve_as_history_and_can_be_exported() {
    let directory = stored_results()[0].with_file_name("");
    let devmpi = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_devmpi"));
        let output = command.current_dir(&directory).args(arguments).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let table = devmpi(&["export", "--format", "csv", "."]);
    for path in stored_results() {
        let name = path.file_name().unwrap().display();
        assert!(table.contains(&format!("\n./{name},")), "{name}");
    }
    let said = devmpi(&["compare", ".", "sweep-fault.json"]);
    assert!(said.contains("torus of 0 "), "{said}");
}
