//! Questions to the person at the terminal.

use std::io::{self, BufRead, Write};

use clap::Args;

use super::colour::ERR;
use super::output::say;
use crate::types::Result;

/// Asks a question, and returns the answer in lower case. `None` at the end of the input, or if
/// nobody can see the question.
pub fn ask(question: &str) -> Result<Option<String>> {
    if write!(io::stderr(), "{} ", ERR.strong(question)).is_err() {
        return Ok(None);
    }
    Ok(io::stdin().lock().lines().next().transpose()?.map(|answer| answer.trim().to_lowercase()))
}

pub fn confirm(question: &str) -> Result<bool> {
    Ok(matches!(ask(&format!("{question} [y/N]"))?.as_deref(), Some("y" | "yes")))
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only show what would be done
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
}

impl Consent {
    pub fn is_given(&self, question: &str) -> Result<bool> {
        let given = self.yes || confirm(question)?;
        if !given {
            say("Nothing was done. To go ahead without being asked, add --yes.");
        }
        Ok(given)
    }
}
