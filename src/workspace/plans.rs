//! Plans that a session makes for itself, and telling a person that something waits for them.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::fs::FileType;

use super::{Caller, Mounted, Workspace};
use crate::gate::{self, Act, Request, Writer};
use crate::inspect::{Change, Progress};
use crate::ledger::{self, Entry, FileMode, Tool, Version};
use crate::types::{Code, RelPath, Result};

/// An agent that saves its proposal ten times makes one notification.
const QUIET: Duration = Duration::from_secs(2);

impl Workspace {
    /// Writes a proposal through the gates, under a free name that starts with `stem`.
    pub fn propose(
        &self,
        writer: &Writer,
        caller: &Caller,
        stem: &str,
        text: &[u8],
    ) -> Result<RelPath> {
        let (law, dir) = (self.law()?, RelPath::ROOT.join("docs/planning"));
        let mut path = dir.join(format!("{stem}.md"));
        for number in 2.. {
            if self.tree.find(&path)?.is_none() {
                break;
            }
            path = dir.join(format!("{stem}-{number}.md"));
        }
        let admit = |path: &RelPath, kind| {
            let damage = |cited| self.damage_for(&law.state, cited);
            let request = Request {
                root: &RelPath::ROOT,
                path,
                kind,
                act: Act::Write,
                citations: &[],
                damage: &damage,
                now: Timestamp::now(),
            };
            gate::admit(&law, writer, &request)
        };
        let change = Change { path: &path, old_path: &path, old: &Vec::new(), new: &text };
        let findings = law.rules.judge(&change, &mut Progress::default())?;
        let permit = admit(&path, FileType::RegularFile)?.judge(&law, &findings)?.promised();

        let entry = |tool| Entry { actor: Some(caller.actor()), ..Entry::new(tool) };
        for dir in [dir.parent(), dir] {
            if self.tree.find(&dir)?.is_none() {
                let version = Version { mode: FileMode(libc::S_IFDIR | 0o755), content: None };
                let permit = admit(&dir, FileType::Directory)?.without_content().promised();
                self.put(&permit, entry(Tool::Mkdir), None, Some(version))?;
            }
        }
        let version = Version {
            mode: FileMode(libc::S_IFREG | 0o644),
            content: Some(self.versions.put(&text)?),
        };
        self.put(&permit, entry(Tool::Write), None, Some(version))?;
        Ok(path)
    }

    /// Closes the plan that was approved for one session, or the one that has replaced it.
    pub fn close_own_plan(&self, mounted: &Mounted) -> Result<()> {
        let Some(plan) = mounted.own_plan.filter(|_| self.law.read().fault.is_none()) else {
            return Ok(());
        };
        let close = |law: &gate::Law, _| {
            let open =
                law.state.current(plan).filter(|it| it.ending.is_none() && it.device_may_close());
            Ok(open.map(|standing| ledger::Act::Close { plan: standing.id() }))
        };
        self.sign(&self.device, None, close).map(drop)
    }

    /// For the statements that this device may sign.
    pub fn device_signer(&self) -> &crate::sign::Signer {
        &self.device
    }

    /// Runs the policy's `notify` command for a session's proposal, or its change that needs review.
    pub(super) fn notify_if_waiting(&self, entry: &Entry) {
        let Some(path) = &entry.path else { return };
        let message = match entry.code {
            Some(Code::ReviewRequired) => format!("A change to {path} waits for review"),
            None if entry.after.is_some() && gate::is_proposal(path) => {
                format!("{path} waits for approval")
            }
            _ => return,
        };
        let policy = self.law.read().state.policy.clone();
        let Some((program, arguments)) =
            policy.notify.split_first().filter(|_| self.presence.is_session())
        else {
            return;
        };
        let mut last = self.notified.lock();
        if last.is_some_and(|last| last.elapsed() < QUIET) {
            return;
        }
        *last = Some(Instant::now());
        let mut command = Command::new(program);
        // Outside the workspace, so that a relative name cannot find a program that an agent wrote.
        command
            .args(arguments)
            .arg(message)
            .current_dir("/")
            .env("KAIZA_WORKSPACE", &self.site.root);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let notify = move || {
            if let Err(error) = command.status() {
                log::warn!("cannot run the policy's notify command: {error}");
            }
        };
        if let Err(error) = std::thread::Builder::new().spawn(notify) {
            log::warn!("cannot start the policy's notify command: {error}");
        }
    }
}
