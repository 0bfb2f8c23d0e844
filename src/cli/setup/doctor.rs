//! `doctor` and `demo`, which show whether kaizafs works on this machine.

use clap::Args;

use crate::cli::terminal::colour::OUT;
use crate::cli::{Context, Exit};
use crate::ops::setup::{demo, doctor};
use crate::types::{Result, printable};

/// Check that this machine and workspace have what kaizafs needs
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs doctor")]
pub struct Doctor {}

impl Doctor {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let checks = doctor::doctor(&invocation);
        context.out.report(&checks, |out| {
            checks.iter().try_for_each(|check| match &check.problem {
                None => writeln!(out, "{}    {}", OUT.good("ok"), check.name),
                Some(problem) => {
                    let fix = printable(check.fix.as_deref().unwrap_or_default());
                    let name = check.name;
                    let problem = printable(problem);
                    writeln!(out, "{} {name}: {problem}\n      {fix}", OUT.bad("FAULT"))
                }
            })?;
            if invocation.is_outside() {
                writeln!(out, "There is no workspace here to check. `kaizafs init` makes one.")?;
            }
            Ok(())
        })?;
        Ok(if checks.iter().all(|check| check.problem.is_none()) { Exit::Done } else { Exit::No })
    }
}

/// Watch kaizafs at work in a scratch repository
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs demo")]
pub struct Demo {}

impl Demo {
    pub fn run(self, _: &Context) -> Result<Exit> {
        demo::demo(&mut std::io::stdout()).map(|()| Exit::Done)
    }
}
