//! A tool's plan: the options that both ends must follow.

use measure::connect::Session;
use measure::{Error, Result, cli};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

fn is_given(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Gives both ends the client's plan, `with_defaults`, and notes it in the record. Each option
/// that the server was `given` must agree with it, but a `tuning` field that the client left open
/// is taken from the server. A stock perftest sends no plan, so with one each end follows its own.
pub async fn agree<P: Clone + clap::Args + Serialize + DeserializeOwned>(
    session: &mut Session,
    given: &P,
    with_defaults: impl FnOnce(P) -> P,
    tuning: &[&str],
) -> Result<P> {
    let is_alone = session.end.stock.is_some();
    let ours = match is_alone || session.end.side == measure::Side::Client {
        true => with_defaults(given.clone()),
        false => given.clone(),
    };
    let Ok(Value::Object(ours)) = serde_json::to_value(ours) else {
        unreachable!("a plan is a struct of options")
    };
    let [mut agreed, mut servers]: [Map<_, _>; 2] = match is_alone {
        true => [ours, Map::new()],
        false => session.end.exchange_both(ours).await?,
    };
    for argument in P::augment_args(clap::Command::new("plan")).get_arguments() {
        let field = argument.get_id().as_str();
        let (dashes, name) = match argument.get_long() {
            Some(long) => ("--", long.to_owned()),
            None => ("-", String::from_iter(argument.get_short())),
        };
        let planned = agreed.entry(field).or_insert(Value::Null);
        match servers.remove(field).filter(is_given) {
            Some(value) if !is_given(planned) && tuning.contains(&field) => *planned = value,
            Some(value) if value != *planned => {
                let [value, planned] = [&value, planned].map(|value| match value {
                    Value::Bool(true) => format!("{dashes}{name}"),
                    _ if is_given(value) => format!("{dashes}{name} {}", text_of(value)),
                    _ => format!("no {dashes}{name}"),
                });
                return Err(Error::Local(format!(
                    "the server's {value} contradicts the client's plan, which has {planned}"
                )));
            }
            _ => {}
        }
        if is_given(planned) {
            session.record.settings.insert(name, text_of(planned));
        }
    }
    serde_json::from_value(agreed.into()).map_err(|error| session.end.misunderstood(error))
}

/// The part of every plan that asks for a data check.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Check {
    /// Check every byte, inside the timing
    #[arg(long)]
    check: bool,

    /// Check with this seed's bytes [default: a new one]
    #[arg(long, value_name = "N", value_parser = cli::number::<u64>)]
    pub seed: Option<u64>,
}

impl Check {
    /// Afterwards there is a seed exactly if a check was asked for, or `is_implied`.
    pub fn choose_seed(&mut self, is_implied: bool) {
        self.check |= is_implied || self.seed.is_some();
        let fresh = || getrandom::u32().expect("the kernel has random numbers");
        self.seed = self.seed.or_else(|| self.check.then(fresh).map(u64::from));
    }
}
