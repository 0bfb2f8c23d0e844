//! `ui`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use serde_json::json;

use crate::cli::terminal::output::say;
use crate::cli::{Context, Exit};
use crate::types::{InputError, Result};
use crate::web::Dashboard;

/// Serve the dashboard on this machine, and print a link to it
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs ui")]
pub struct Ui {
    /// Listen on this port of 127.0.0.1, not on any free one
    #[arg(long)]
    port: Option<u16>,
}

impl Ui {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (dashboard, listener) = Dashboard::bind(context.invocation()?, self.port.unwrap_or(0))?;
        if FileType::from_raw_mode(rustix::fs::fstat(io::stdout())?.st_mode).is_file() {
            let cause = "the link would go into a file, where a sandboxed command could read it";
            return Err(InputError::new(cause)
                .hint("Run `kaizafs ui` in a terminal of its own.")
                .into());
        }
        let json = context.out.json;
        print_link(&dashboard, json)?;
        say("It lets one tab in, within five minutes. Enter prints another, and Ctrl-C ends this.");
        let listening = dashboard.clone();
        std::thread::Builder::new().spawn(move || link_on_enter(&listening, json))?;
        dashboard.serve(listener).map(|()| Exit::Done)
    }
}

/// Prints a new link. No browser is started, since its arguments would show the link to every user
/// of the machine.
fn print_link(dashboard: &Dashboard, json: bool) -> Result<()> {
    let link = dashboard.link()?;
    Ok(writeln!(io::stdout(), "{}", if json { json!({"link": link}).to_string() } else { link })?)
}

/// Prints another link each time Enter is pressed, until the input ends.
fn link_on_enter(dashboard: &Dashboard, json: bool) -> Result<()> {
    let stdin = io::stdin();
    let has_input = |wait: Option<&Timespec>| {
        rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], wait).is_ok_and(|it| it > 0)
    };
    loop {
        has_input(None);
        // A job that reads its terminal from the background is stopped.
        if stdin.is_terminal() && rustix::termios::tcgetpgrp(&stdin)? != rustix::process::getpgrp()
        {
            std::thread::sleep(Duration::from_millis(200));
            continue;
        }
        // What is typed while something is signed is a passphrase, and `ssh-keygen` takes it.
        let _terminal = dashboard.terminal.lock();
        if has_input(Some(&Timespec::default())) {
            let mut typed = [0; 256];
            match rustix::io::read(&stdin, &mut typed)? {
                0 => return Ok(()),
                _ if typed.contains(&b'\n') => print_link(dashboard, json)?,
                _ => {}
            }
        }
    }
}
