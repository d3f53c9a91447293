//! A `--no-` form of every switch, to turn off what a suite or a baseline turns on.

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};

#[derive(Clone, Debug, Default)]
pub struct TurnedOff(pub Vec<String>);

const PREFIX: &str = "no-";
/// A test holds this list to the flags.
pub const SWITCHES: [&str; 14] = [
    "truncate",
    "skip-bad-rows",
    "allow-code",
    "ramp-exponential",
    "sessions",
    "row-sampling",
    "token-ids",
    "logprobs",
    "kl",
    "one-pass",
    "equal-work",
    "profile",
    "gate",
    "stop-early",
];

impl TurnedOff {
    pub fn has(&self, switch: &str) -> bool {
        self.0.iter().any(|own| own == switch)
    }
}

impl clap::Args for TurnedOff {
    fn augment_args(mut command: Command) -> Command {
        for switch in SWITCHES {
            let name = format!("{PREFIX}{switch}");
            let arg = Arg::new(&name)
                .long(&name)
                .action(ArgAction::SetTrue)
                .overrides_with(switch.replace('-', "_"));
            // One of them stands for all in the help.
            let help =
                "Turn off a suite's or a baseline's --logprobs; every switch has such a form";
            command = command.arg(
                arg.help(help)
                    .help_heading("Requests")
                    .hide(switch != "logprobs"),
            );
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        TurnedOff::augment_args(command)
    }
}

impl FromArgMatches for TurnedOff {
    fn from_arg_matches(matches: &ArgMatches) -> Result<TurnedOff, clap::Error> {
        let given = SWITCHES
            .into_iter()
            .filter(|switch| matches.get_flag(&format!("{PREFIX}{switch}")));
        Ok(TurnedOff(given.map(String::from).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = TurnedOff::from_arg_matches(matches)?;
        Ok(())
    }
}
