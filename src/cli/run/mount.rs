//! `mount` and `unmount`.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sandboxed::SessionArgs;
use crate::cli::terminal::output::complain;
use crate::cli::{Context, Exit};
use crate::ledger::Home;
use crate::ops::plans::Options;
use crate::ops::run::mount;
use crate::ops::run::session::MountedSession;
use crate::ops::{Grant, Invocation};
use crate::types::{Context as _, Error, Result, shown};

/// Show the project at another path, where every change passes the gates
#[derive(Args)]
#[command(after_help = "Example:\n  mkdir ../gated && kaizafs mount ../gated --plan 3fa9c1")]
pub struct Mount {
    /// An empty directory outside the project
    #[arg(required_unless_present = "in_place")]
    mountpoint: Option<PathBuf>,
    /// Mount over the project itself
    #[arg(long, conflicts_with = "mountpoint")]
    in_place: bool,
    #[command(flatten)]
    session: SessionArgs,
    /// Stay until unmounted, instead of returning once the mount is usable
    #[arg(long)]
    foreground: bool,
    /// Let other users in, as file permissions allow
    #[arg(long)]
    allow_other: bool,
    /// Serve in the background, for the command that hands this over
    #[arg(long, hide = true, value_name = "JSON")]
    detached: Option<String>,
}

/// What a command tells the process that serves its mount.
#[derive(Serialize, Deserialize)]
enum Handover {
    Asked(Options),
    Granted(Grant),
}

impl Mount {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if self.detached.is_some() {
            detach()?;
        }
        let invocation = context.invocation()?;
        // A working directory inside the project would keep the real tree in use under an in-place
        // mount.
        std::env::set_current_dir("/")?;
        let mountpoint = mount::place(&invocation, self.mountpoint.as_deref())?;
        let options = self.session.options(false);
        let detaches = !self.foreground && self.detached.is_none();
        if detaches && options.purpose.is_none() && options.scope.is_empty() {
            // With nothing to sign, only the mount's process needs to read the ledger.
            return self.start_detached(
                context,
                invocation,
                &mountpoint,
                &Handover::Asked(options),
            );
        }
        mount::prepare(&invocation)?;
        let handover = self
            .detached
            .as_deref()
            .map(serde_json::from_str)
            .transpose()
            .context("bad handover")?;
        let grant = match handover.unwrap_or(Handover::Asked(options)) {
            Handover::Asked(options) => options.grant(&invocation)?,
            Handover::Granted(grant) => grant,
        };
        if detaches {
            return self.start_detached(
                context,
                invocation,
                &mountpoint,
                &Handover::Granted(grant),
            );
        }

        let ready = |live: &MountedSession| {
            let id = live.session.workspace.id();
            let at = &live.session.mounted.mountpoint;
            let at = shown(at);
            let report = json!({"session": id, "pid": std::process::id(), "mountpoint": at});
            context.out.report(&report, |out| writeln!(out, "Mounted at {at} as session {id}."))?;
            sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
            if self.detached.is_some() {
                crate::diagnostics::detach_to_file(&live.session.workspace.store().error_log())?;
            }
            Ok(())
        };
        mount::serve(invocation.workspace()?.clone(), grant, mountpoint, self.allow_other, ready)
            .map(|()| Exit::Done)
    }

    /// Starts the process that serves the mount in the background, and waits until the mount is
    /// usable. Any signing is done by now, while there was a terminal to ask for a passphrase.
    fn start_detached(
        &self,
        context: &Context,
        invocation: Invocation,
        mountpoint: &Path,
        handover: &Handover,
    ) -> Result<Exit> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .env("KAIZA_HOME", invocation.home.path())
            .arg("-C")
            .arg(&invocation.dir)
            .arg("mount");
        command.arg("--detached").arg(serde_json::to_string(handover).map_err(io::Error::from)?);
        command
            .args(context.out.json.then_some("--json"))
            .args(self.allow_other.then_some("--allow-other"));
        command.arg(if self.in_place { Path::new("--in-place") } else { mountpoint });
        drop(invocation);

        // It closes its output when the mount is usable, or by failing.
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the mount's process")?;
        let mut said = Vec::new();
        if let Some(mut out) = child.stdout.take() {
            out.read_to_end(&mut said)?;
        }
        // The exit status says whether it is mounted, even if nobody reads this.
        if let Err(cause) = io::Write::write_all(&mut io::stdout(), &said) {
            log::debug!("cannot pass on what the mount's process said: {cause}");
        }
        if crate::mount::is_kaizafs(mountpoint) && child.try_wait()?.is_none() {
            return Ok(Exit::Done);
        }
        match child.wait()?.code() {
            Some(status) => Ok(Exit::Passed(status as u8)),
            None => Err(Error::Failed("the mount's process was killed".into())),
        }
    }
}

/// Leaves the terminal, and closes the descriptors that the caller's shell left open, since someone
/// may be waiting for those to close.
#[expect(unsafe_code, reason = "inherited descriptors have no owner in this process")]
fn detach() -> Result<()> {
    rustix::process::setsid()?;
    let open = fs::read_dir("/proc/self/fd")?
        .flatten()
        .filter_map(|fd| fd.file_name().to_str()?.parse().ok());
    for fd in open.collect::<Vec<i32>>().into_iter().filter(|fd| *fd > 2) {
        // SAFETY: this process has opened nothing that is still open, so no Rust value owns `fd`.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Unmount, and return once everything has landed
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs unmount ../gated")]
pub struct Unmount {
    /// The mountpoint
    path: PathBuf,
}

impl Unmount {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let refusals = mount::unmount(&Home::from_env()?, &context.dir.join(&self.path))?;
        refusals.iter().for_each(complain);
        context.out.report(&json!({"refused": refusals}), |_| Ok(()))
    }
}
