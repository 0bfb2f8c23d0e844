//! Questions to the person at the terminal.

use std::io::{self, BufRead, Write};

use clap::Args;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};

use super::colour::ERR;
use super::output::say;
use crate::types::Result;

/// Asks a question on a terminal, and returns the first of `keys` that is pressed, with no Enter.
/// `None` for Ctrl-C, Ctrl-D or the end of the input. What was typed after the key is dropped.
pub fn ask_for_key(question: &str, keys: &[u8]) -> Result<Option<u8>> {
    let stdin = io::stdin();
    let usual = termios::tcgetattr(&stdin)?;
    let mut raw = usual.clone();
    // Ctrl-C arrives as a byte, so that the terminal is always put back.
    raw.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
    raw.special_codes[SpecialCodeIndex::VMIN] = 1;
    raw.special_codes[SpecialCodeIndex::VTIME] = 0;
    termios::tcsetattr(&stdin, OptionalActions::Now, &raw)?;
    let read = || -> io::Result<Option<u8>> {
        write!(io::stderr(), "{} ", ERR.strong(question))?;
        loop {
            let mut typed = [0; 64];
            let length = rustix::io::read(&stdin, &mut typed)?;
            // An arrow's escape sequence ends in a letter, which is no answer.
            match typed.first().filter(|_| length > 0).map(u8::to_ascii_lowercase) {
                None | Some(b'\x03' | b'\x04') => return Ok(None),
                Some(key) if keys.contains(&key) => return Ok(Some(key)),
                Some(_) => {}
            }
        }
    };
    let key = read();
    termios::tcsetattr(&stdin, OptionalActions::Flush, &usual)?;
    let key = key?;
    say(key.map(char::from).map(String::from).unwrap_or_default());
    Ok(key)
}

/// Asks a question, and returns the line that is typed. `None` at the end of the input, or if
/// nobody can see the question.
pub fn ask(question: &str) -> Result<Option<String>> {
    if write!(io::stderr(), "{} ", ERR.strong(question)).is_err() {
        return Ok(None);
    }
    Ok(io::stdin().lock().lines().next().transpose()?.map(|answer| answer.trim().to_owned()))
}

pub fn confirm(question: &str) -> Result<bool> {
    let answer = ask(&format!("{question} [y/N]"))?.map(|answer| answer.to_lowercase());
    Ok(matches!(answer.as_deref(), Some("y" | "yes")))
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
