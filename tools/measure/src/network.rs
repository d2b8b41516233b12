//! The options that choose a network, for every tool's command line.

use clap::{Arg, ArgMatches, Command};
use kernel_sim::open::{CHOICES, Choice, Options};
use std::collections::BTreeMap;
use transports::{OpenError, Row, Scope, TABLE};

/// Choices of network, to flatten into a parser. Each has an environment variable, which its
/// option overrides.
#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Each option that was given, by its variable's name.
    given: BTreeMap<&'static str, String>,
}

impl Network {
    /// The environment's choices, with the command line's in their place.
    pub fn options(&self) -> Result<Options, OpenError> {
        let options = Options::from_values(|choice| self.given.get(choice.variable).cloned())?;
        options
            .transport
            .as_deref()
            .map(transports::named)
            .transpose()?;
        Ok(options)
    }

    /// The command line's choices as variables, to hand to a child.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.given.iter().map(|(name, text)| (*name, text.as_str()))
    }
}

/// The CPUs near the card that `options` choose for this thread. There are none if no card is to be
/// used, or if it cannot be opened, which is reported when it is needed.
pub fn near_cpus(options: &Options, is_one_node: bool) -> Vec<usize> {
    let name =
        (options.transport.as_deref()).unwrap_or_else(|| default_transport(options, is_one_node));
    let row = transports::named(name)
        .ok()
        .filter(|row| (row.is_default)(options));
    let adapter = row.and_then(|row| row.adapter?(options).ok());
    adapter.map_or(Vec::new(), |it| it.near_cpus())
}

/// What a tool measures when no transport is named: the fast network, unless all ends are on one
/// node and no card is named either. It never falls back, as that would quietly measure another
/// network.
pub fn default_transport(options: &Options, is_one_node: bool) -> &'static str {
    if is_one_node && options.card.is_none() {
        return control_transport(true);
    }
    transports::measured(options).name
}

/// The fastest transport that joins the ends without a card.
pub fn control_transport(is_one_node: bool) -> &'static str {
    let scope = if is_one_node {
        Scope::Node
    } else {
        Scope::Cluster
    };
    let fits = |row: &&Row| row.scope == scope && !row.needs_card;
    TABLE.iter().find(fits).expect("the table has one").name
}

fn argument(choice: &'static Choice) -> Arg {
    let is_transport = choice.option == "transport";
    let check = move |text: &str| {
        if is_transport {
            transports::named(text).map_err(|unknown| unknown.to_string())?;
        }
        (choice.set)(&mut Options::default(), text).map(|()| text.to_owned())
    };
    let help = match is_transport {
        true => format!("{}: {}", choice.help, transports::names()),
        false => choice.help.into(),
    };
    Arg::new(choice.variable)
        .long(choice.option)
        .value_name(choice.value)
        .value_parser(check)
        .help(format!("{help} [env: {}]", choice.variable))
        .help_heading("Network")
}

impl clap::Args for Network {
    fn augment_args(command: Command) -> Command {
        command.args(CHOICES.iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Network {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut network = Self::default();
        network.update_from_arg_matches(matches).map(|()| network)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for Choice { variable, .. } in CHOICES {
            let text = matches.get_one::<String>(variable);
            self.given.extend(text.map(|it| (*variable, it.clone())));
        }
        Ok(())
    }
}
