//! The options that set up the torus model, for the tools that simulate a whole machine.

use crate::cli;
use kernel_sim::Port;
use kernel_sim::transport::torus::{self, Fault, Parameters, SetupError, Shape, Torus};

/// The model's options, to flatten into a parser.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Simulated torus (each of these implies --transport torus)")]
pub struct Options {
    /// The length of each of up to five dimensions [default: 8x8x8, and 4x4 for a sweep]
    #[arg(long, value_name = "SHAPE")]
    pub torus: Option<Shape>,

    /// bgp or bgq, then any of link-rate, payload, overhead, hop-ns, injection-ns, burst, window,
    /// send-limit and adaptive, as in bgq,hop-ns=80 [default: bgp]
    #[arg(long, value_name = "PARAMETERS")]
    model: Option<Parameters>,

    /// slow-link[=FROM-TO][:FACTOR], dead-link[=FROM-TO], lossy-link[=FROM-TO][:N],
    /// dead-node[=NODE], delay[=NODE][:NS] or corrupt-byte[=NODE], with @NS to start later. May be repeated
    #[arg(long)]
    fault: Vec<Fault>,

    /// Decides all that is random, such as what faults leave open [default: 0]
    #[arg(long, value_parser = cli::number::<u64>)]
    pub seed: Option<u64>,
}

impl Options {
    /// Whether `transport`, these options, or a tool's own that `also_asks` want the model. Refuses
    /// a command line that wants another transport too.
    pub fn is_wanted(&self, transport: Option<&str>, also_asks: bool) -> bool {
        let any_is_given = self.torus.is_some()
            || self.model.is_some()
            || self.seed.is_some()
            || !self.fault.is_empty();
        match transport {
            Some(torus::NAME) => true,
            _ if !any_is_given && !also_asks => false,
            None => true,
            Some(other) => cli::refuse(format!("the torus's options do not apply to {other}")),
        }
    }

    /// The machine that is modelled.
    pub fn parameters(&self) -> Parameters {
        self.model.unwrap_or(Parameters::BLUE_GENE_P)
    }

    /// A torus of that shape, its ports, and its faults with the seed's choices filled in.
    pub fn build(&self, shape: Shape) -> Result<(Torus, Vec<Port>, Vec<String>), SetupError> {
        let (torus, ports) = Torus::new(shape, self.parameters(), self.seed.unwrap_or(0));
        let inject = |&fault| torus.inject(fault).map(|it| it.to_string());
        let faults = self.fault.iter().map(inject).collect::<Result<_, _>>()?;
        Ok((torus, ports, faults))
    }
}
