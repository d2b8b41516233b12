//! The variables that stand for the options of `devmpi exec` inside a program.

use crate::files::{Files, Opener, Peers, Settings};
use kernel_sim::host::ByteOrder;
use kernel_sim::job::Job;
use kernel_sim::open::{BadChoice, Options};
use std::error::Error;

/// The value of `variable`, unless it is unset or empty.
fn choice<T>(
    variable: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, BadChoice> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    let value = value.map(|value| value.to_string_lossy().into_owned());
    let parsed = value.map(|value| {
        parse(&value).map_err(|problem| BadChoice {
            variable,
            value,
            problem,
        })
    });
    parsed.transpose()
}

fn is_set(variable: &'static str) -> Result<bool, BadChoice> {
    let value = choice(variable, |text| match text {
        "0" | "1" => Ok(text == "1"),
        _ => Err("expected 0 or 1".into()),
    });
    Ok(value? == Some(true))
}

impl Files {
    /// This process's device, as its launcher and its `DEVMPI_` variables have it, and the job that
    /// it has joined. Before a successful exit, [leave](Peers::leave) that and finalize it.
    pub fn from_environment() -> Result<(Self, Option<Job>), Box<dyn Error>> {
        let order = choice("DEVMPI_BINTIME", |text| match text {
            "big" => Ok(ByteOrder::Big),
            "host" => Ok(ByteOrder::Host),
            _ => Err("expected big or host".into()),
        })?;
        let mut settings = Settings::default();
        choice("DEVMPI_CTL", |text| settings.apply(text, false))?;
        let (options, is_fed) = (Options::from_environment()?, is_set("DEVMPI_FEED")?);
        let job = match is_set("DEVMPI_LOCAL")? {
            true => None,
            false => Job::from_environment()?,
        };
        if is_fed && job.is_none() {
            return Err(
                "DEVMPI_FEED needs a job: start it with srun, mpiexec or devmpi run".into(),
            );
        }
        let feed = is_fed.then_some(settings.feed);
        let peers = Peers::connect(job.as_ref(), feed, options, Opener::InProcess)?;
        let files = Self::new(peers, settings, order.unwrap_or(ByteOrder::Big));
        Ok((files, job))
    }
}
