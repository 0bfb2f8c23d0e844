//! Standard output is for answers, and standard error for everything said to a person on the way.

use std::fmt::Display;
use std::io::{self, BufRead, BufWriter, IsTerminal, Write};

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::colour::ERR;
use crate::cli::Exit;
use crate::types::{Error, Result, printable};
pub use crate::types::{count, local_time};

pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` as JSON, or has `text` write it for a person.
    pub fn report<T: Serialize>(
        &self,
        value: &T,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Exit> {
        let mut out = BufWriter::new(io::stdout().lock());
        let written = match self.json {
            true => serde_json::to_writer_pretty(&mut out, value)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(out)),
            false => text(&mut out),
        };
        match written.and_then(|()| out.flush()) {
            // The command's verdict counts even if nobody reads to the end.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(Exit::Done),
        }
    }

    pub fn error(&self, error: &Error) {
        complain(error);
        if self.json {
            let error = match error {
                Error::Refused(refusal) => json!(refusal),
                Error::Input(fault) => json!(fault),
                other => json!({"cause": other.to_string()}),
            };
            // There is nowhere left to report a failure to.
            let _ = self.report(&json!({"error": error}), |_| Ok(()));
        }
    }
}

/// A closed standard error stops nothing.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn complain(error: impl Display) {
    say(ERR.notice(format_args!("kaizafs: {error}")));
}

/// Someone else's lines, which must not drive the terminal.
pub fn safe_lines(bytes: &[u8]) -> String {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines
        .map(|line| {
            printable(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
                + "\n"
        })
        .collect()
}

/// A pipe or a file gets the exact bytes, and a terminal safe ones.
pub fn document(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    if io::stdout().is_terminal() {
        out.write_all(safe_lines(bytes).as_bytes())
    } else {
        out.write_all(bytes)
    }
}

/// The answer in lower case; `None` at the end of the input, or if nobody can see the question.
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
