//! The private directories that stand in for tools' caches and agents' state.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::View;
use crate::sandbox::agents::{AGENTS, Agent};
use crate::sandbox::catalog::{self, Tool};
use crate::sandbox::environment::Environment;
use crate::sandbox::layout::Rule;
use crate::sandbox::paths::entries;

impl View {
    /// Puts a private directory from `state` in place of each known tool's and agent's. Only the
    /// agent that is `started`, or one that a plan names, gets its login, settings and history.
    pub(super) fn add_tools(&mut self, env: &Environment, state: &Path, started: Option<&Agent>) {
        for tool in catalog::TOOLS {
            let at = self.add_tool(env, tool, state.join(tool.name), true);
            self.tools.extend(at.map(|at| (tool, at)));
        }
        for agent in AGENTS {
            let is_started = started.is_some_and(|started| std::ptr::eq(started, agent));
            if let Some(home) = self.home.clone().filter(|_| is_started) {
                let logins = agent.logins.iter().map(|login| home.join(login).canonicalize());
                self.given.extend(logins.flatten());
            }
            let Some(tool) = &agent.state else { continue };
            let directory = tool.directory(env).map(|dir| dir.canonicalize().unwrap_or(dir));
            let is_in_state = |path: &PathBuf| directory.iter().any(|dir| path.starts_with(dir));
            let is_given = self.given.iter().any(is_in_state)
                || directory.as_ref().is_some_and(|dir| self.is_given(dir));
            if is_started || is_given {
                self.given.retain(|path| !is_in_state(path));
                let at = self.add_tool(env, tool, state.join(tool.name), true);
                self.tools.extend(at.map(|at| (tool, at)));
            } else {
                self.add_tool(env, tool, state.join(format!("{}-logged-out", tool.name)), false);
            }
        }
    }

    /// Puts `private` in the place of a tool's directory, and returns that place. The user's files
    /// in it, which may hold keys, are shown only `with_settings`.
    fn add_tool(
        &mut self,
        env: &Environment,
        tool: &Tool,
        private: PathBuf,
        with_settings: bool,
    ) -> Option<PathBuf> {
        let moved = tool.variable.and_then(|variable| env.path(variable));
        let usual = self.home.as_ref().map(|home| home.join(tool.path));
        let named = moved.clone().or(usual).filter(|path| self.trusts(path))?;
        let wanted = tool.always || moved.is_some();
        if wanted && !self.layout.is_vacant(&named) {
            // A mount point cannot be made in a read-only directory. Without one the tool
            // fails inside as it would outside.
            if let Err(error) = fs::create_dir_all(&named) {
                log::debug!("cannot create {}: {error}", named.display());
            }
        }
        let at = match named.canonicalize() {
            Ok(at) => at,
            Err(_) if wanted && self.layout.is_vacant(&named) => named.clone(),
            Err(_) => return None,
        };
        let holds_home = self.home.as_ref().is_some_and(|home| home.starts_with(&at));
        if holds_home || matches!(self.layout.rule(&at), Some(Rule::Private(_))) {
            return None;
        }
        self.place(&named, at.clone(), Rule::Private(private));
        let scripts = if tool.scripts { entries(&at) } else { Vec::new() };
        let scripts = scripts.into_iter().filter(|path| is_script(path));
        let shown = tool.shown.iter().map(|entry| at.join(entry));
        for entry in shown.filter(|entry| with_settings || entry.is_dir()).chain(scripts) {
            self.mirror(&entry);
            self.follow(&entry);
        }
        if let (Some(name), Some(home), None) = (tool.beside, &self.home, moved) {
            self.layout.set(home.join(name), Rule::Link(at.join(name)));
        }
        Some(at)
    }
}

fn is_script(path: &Path) -> bool {
    let known = |extension: &OsStr| ["js", "md", "mjs", "py", "sh"].iter().any(|e| extension == *e);
    path.metadata().is_ok_and(|found| {
        found.is_file()
            && (found.permissions().mode() & 0o100 != 0 || path.extension().is_some_and(known))
    })
}
