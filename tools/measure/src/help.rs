//! `--export-help`: manual pages and shell completions, made from the command line's definition.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use clap::builder::Resettable;
use clap_complete::{Generator, Shell};

use crate::output;

/// Where each shell looks, below a `share` directory.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// The option, to flatten into a program's own.
#[derive(Debug, clap::Args)]
pub struct Export {
    /// Write manual pages and shell completions below DIRECTORY, such as ~/.local/share
    #[arg(long, value_name = "DIRECTORY", exclusive = true)]
    export_help: Option<PathBuf>,
}

impl Export {
    /// Writes the files for the command line `T` and exits, if that was asked for.
    pub fn finish<T: clap::CommandFactory>(&self) {
        let Some(share) = &self.export_help else {
            return;
        };
        if let Err(error) = write(T::command(), share) {
            output::complain(format_args!("cannot write below {share:?}: {error}"));
            process::exit(1);
        }
        process::exit(0)
    }
}

fn write(mut command: clap::Command, share: &Path) -> io::Result<()> {
    let directory = |below| {
        let path = share.join(below);
        fs::create_dir_all(&path).map(|()| path)
    };
    // A page takes its name from this, which the perftest family changes for `--version`.
    let pages = command
        .clone()
        .mut_subcommands(|it| it.display_name(Resettable::Reset));
    clap_mangen::generate_to(pages, directory("man/man1")?)?;
    let name = command.get_name().to_owned();
    for (shell, below) in COMPLETIONS {
        // Through memory, since the generator panics at a failed write.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        fs::write(directory(below)?.join(shell.file_name(&name)), script)?;
    }
    Ok(())
}
