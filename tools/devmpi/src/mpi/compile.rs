//! `cc`, `cxx` and `fc`: a compiler, with our headers and libraries added to its arguments.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::fortran;
use crate::Outcome;

/// With one of these the compiler does not link.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

#[derive(clap::Args)]
pub struct Options {
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,

    /// Build for libdevmpi, the device inside the program, instead of MPI
    #[arg(long)]
    device: bool,

    /// Print the directory of the libraries and their headers, and compile nothing
    #[arg(long = "folder", exclusive = true)]
    only_directory: bool,

    /// For the compiler: $DEVMPI_CC, $DEVMPI_CXX or $DEVMPI_FC, or else cc, c++ or gfortran. With
    /// -show the command is printed and not run
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

impl Language {
    fn compiler(self) -> OsString {
        let (variable, default) = match self {
            Language::C => ("DEVMPI_CC", "cc"),
            Language::Cxx => ("DEVMPI_CXX", "c++"),
            Language::Fortran => ("DEVMPI_FC", "gfortran"),
        };
        env::var_os(variable).unwrap_or(default.into())
    }
}

pub fn main(language: Language, options: Options) -> Outcome {
    let directory = super::directory()?;
    if options.only_directory {
        measure::say!("{}", directory.display());
        return Ok(ExitCode::SUCCESS);
    }
    let mut arguments = options.arguments;
    let show = arguments.extract_if(.., |it| it == "-show").count() > 0;
    // With no file to work on, as for `-v`, a library would make the compiler link.
    let has_input = arguments
        .iter()
        .any(|it| it == "-" || !it.as_encoded_bytes().starts_with(b"-"));
    let links = (show || has_input)
        && !arguments
            .iter()
            .any(|it| NO_LINK.iter().any(|flag| it == flag));
    let joined = |flag: &str| OsString::from_iter([flag.as_ref(), directory.as_os_str()]);
    let name = language.compiler();
    let mut compiler = Command::new(&name);
    compiler.arg(joined("-I"));
    compiler.args(options.device.then_some("-DDEVMPI_LIBRARY"));
    let is_fortran = language == Language::Fortran && !options.device;
    if is_fortran && (show || has_input) {
        compiler.args(fortran::options(&name, &directory)?);
    }
    compiler.args(&arguments);
    if links {
        // Unlike -Wl, -Xlinker leaves a comma in the path alone.
        compiler.arg(joined("-L"));
        compiler.args(["-Xlinker", "-rpath", "-Xlinker"]);
        compiler.arg(&directory);
        compiler.args(is_fortran.then_some("-lmpifort"));
        compiler.arg(if options.device { "-ldevmpi" } else { "-lmpi" });
    }
    if show {
        let words = std::iter::once(&*name).chain(compiler.get_args());
        let words = Vec::from_iter(words.map(|word| quoted(&word.to_string_lossy())));
        measure::say!("{}", words.join(" "));
        return Ok(ExitCode::SUCCESS);
    }
    let cannot_run = |error| format!("cannot run {name:?}: {error}");
    // Only the compiler can tell whether it is used: the line may be under an #ifdef.
    if is_fortran && let Some(file) = arguments.iter().find(|it| fortran::mentions_f08(it)) {
        let status = compiler.status().map_err(cannot_run)?;
        if !status.success() {
            fortran::complain_of_f08(file.as_ref());
        }
        return Ok(ExitCode::from(u8::from(!status.success())));
    }
    Err(cannot_run(compiler.exec()).into())
}

/// A word for the shell, in the only form that CMake reads too: `-I"a directory"`.
fn quoted(word: &str) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || "+,-./:=@_".contains(it);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    let has_flag = word.starts_with("-I") || word.starts_with("-L");
    let (flag, text) = word.split_at(if has_flag { 2 } else { 0 });
    let escaped = ['\\', '"', '$', '`']
        .iter()
        .fold(text.to_owned(), |text, special| {
            text.replace(*special, &format!("\\{special}"))
        });
    format!("{flag}\"{escaped}\"")
}
