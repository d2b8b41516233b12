//! Generates the entry points and the header's prototypes from the table of calls, and the Rust
//! constants from the header. Lays out the directory `mpi` beside the programs: the header, the
//! pkg-config file and the library's names.

mod entry_points;
mod header;
#[path = "../lay_out.rs"]
mod lay_out;
mod model;

use model::{Call, Kind};
use std::path::PathBuf;
use std::{env, fs, io};

const HEADER: &str = include_str!("../include/mpi.h");
const SONAME: &str = "libmpi.so.12";

/// The symbols of `call`, and whether each is the large form. A row of its own may define that.
fn forms(call: &Call, all: &[Call]) -> Vec<(String, bool)> {
    let (plain, large) = (&call.name, format!("{}_c", call.name));
    let grows = |kind: &Kind| kind.c_type(false) != kind.c_type(true);
    let has_large_form =
        call.parameters.iter().any(|it| grows(&it.kind)) && !all.iter().any(|it| it.name == large);
    let forms = [(plain, false), (&large, true)]
        .into_iter()
        .take(1 + usize::from(has_large_form));
    forms
        .map(|(name, is_large)| (format!("{}_{name}", call.prefix), is_large))
        .collect()
}

fn constant((name, value): (String, i64)) -> String {
    // `MPI_2INT` keeps its underscore, and `MPIX_NAME` its X.
    let name = &name["MPI".len()..];
    let name = name
        .strip_prefix('_')
        .filter(|it| !it.starts_with('2'))
        .unwrap_or(name);
    format!("pub const {name}: i32 = {value};\n")
}

fn main() -> io::Result<()> {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME},-z,nodelete");
    println!("cargo::rerun-if-changed=table");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let constants = model::constants(HEADER);
    let by_name = format!("pub const BY_NAME: &[(&str, i32)] = &{constants:?};\n");
    let constants = String::from_iter(constants.into_iter().map(constant));
    fs::write(out.join("constants.rs"), constants + &by_name)?;

    let calls = model::calls("table");
    let (mut rust, mut prototypes) = (String::new(), String::new());
    for calls_of_area in calls.chunk_by(|a, b| a.area == b.area) {
        let area = &calls_of_area[0].area;
        rust +=
            &format!("mod {area}_entry_points {{\nuse super::*;\nuse crate::calls::{area}::*;\n");
        prototypes += &format!("\n/* {area} */\n");
        for call in calls_of_area {
            for (symbol, is_large) in forms(call, &calls) {
                rust += &entry_points::entry_points(call, &symbol, is_large);
                prototypes += &header::prototypes(call, &symbol, is_large);
            }
        }
        rust += "}\n";
    }
    fs::write(out.join("entry_points.rs"), rust)?;

    let header = HEADER.replace("@PROTOTYPES@\n", &prototypes);
    let files = [
        ("mpi.h", &*header),
        ("devmpi.pc", include_str!("../devmpi.pc")),
    ];
    let links = [
        (SONAME, "../deps/libmpi.so"),
        ("libmpich.so.12", SONAME),
        ("libmpi.so", SONAME),
    ];
    lay_out::lay_out(&files, &links)
}
