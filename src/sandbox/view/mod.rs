//! Decides the layout: from the host as it is now, the catalog, and the caller's paths.

mod exposure;
mod git;
mod hidden;
mod variables;
mod writable;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::catalog::{self, Tool};
use super::environment::Environment;
use super::layout::{Layout, Rule};
use super::mounts::Mounts;
use super::paths::{entries, existing, name, shown};
use super::scratch::Use;
use super::{Bind, Spec};
use crate::types::{Error, Result};

/// Where the running binary is found inside.
pub const PROGRAM: &str = "/run/kaizafs/bin/kaizafs";

/// The most entries that a home directory may have, since each is a mount.
const MAX_HOME_ENTRIES: usize = 5000;
/// Past this many entries, files whose names have no leading dot are left out.
const CROWDED_HOME: usize = 500;

/// What one sandbox shows of the host.
pub struct View {
    pub layout: Layout,
    pub home: Option<PathBuf>,
    /// Each tool that has a private directory, and the directory that this stands in for.
    pub tools: Vec<(&'static Tool, PathBuf)>,
    /// The real trees, and the directories that the policy opens: a command controls what they hold.
    pub untrusted: Vec<PathBuf>,
    /// What the caller wants out of sight, and so must not be copied in either.
    pub withheld: Vec<PathBuf>,
}

impl View {
    pub fn new(spec: &Spec, env: &Environment, mounts: &Mounts, program: &Path) -> Result<Self> {
        let home = env.path("HOME").and_then(|home| home.canonicalize().ok());
        let mut view = Self {
            layout: Layout::default(),
            home: home.filter(|home| home.parent().is_some()),
            tools: Vec::new(),
            untrusted: Vec::new(),
            withheld: Vec::new(),
        };
        let binds = spec
            .binds
            .iter()
            .map(|bind| Ok(Bind { source: existing(&bind.source)?, at: existing(&bind.at)? }));
        let binds = binds.collect::<Result<Vec<_>>>()?;
        let trees: Vec<_> = binds.iter().map(|bind| bind.at.clone()).collect();
        view.untrusted.extend(spec.binds.iter().map(|bind| bind.at.clone()).chain(trees.clone()));
        let workspace = trees.first().ok_or_else(|| Error::input("there is no workspace"))?;
        let writable = view.writable(&spec.writable, env, workspace)?;

        view.add_system(env);
        view.add_home(env)?;
        view.add_tools(env, &existing(&spec.state)?);
        for directory in env.search_path() {
            view.show(&directory);
        }
        for path in &spec.read_only {
            view.place(path, existing(path)?, Rule::Required);
        }

        let secrets = mounts.with_aliases(spec.secret.iter().chain([&spec.state]));
        let guarded = mounts.with_aliases(&trees);
        for (named, path) in writable {
            exposure::check(&path, &secrets, &guarded, mounts)?;
            view.place(&named, path, Rule::Writable);
        }
        for mount in mounts.0.iter().filter(|mount| mount.is_kaizafs()) {
            if view.layout.rule(&mount.point) == Some(&Rule::Writable) {
                view.layout.replace(&mount.point, Rule::Shown);
            }
        }
        let mut outermost_first: Vec<_> = binds.into_iter().zip(&spec.binds).collect();
        outermost_first.sort_by(|(a, _), (b, _)| a.at.cmp(&b.at));
        for (bind, named) in outermost_first {
            view.place(&named.at, bind.at, Rule::Tree(bind.source));
        }

        view.hide_defaults(env, mounts);
        let hidden = spec.hidden.iter().map(|entry| env.expand(entry, workspace));
        let hidden = hidden.collect::<Result<Vec<_>>>()?;
        for path in mounts.with_aliases(hidden.iter().flatten()) {
            view.layout.hide(&path, |at, rule| match rule {
                Rule::Writable => at != path,
                _ => matches!(rule, Rule::Tree(_) | Rule::Required),
            });
            view.withheld.push(path);
        }
        for alias in guarded.iter().filter(|path| !trees.iter().any(|at| path.starts_with(at))) {
            view.layout.hide(alias, |_, rule| matches!(rule, Rule::Tree(_)));
        }
        for secret in secrets {
            view.hide_secret(secret)?;
        }
        view.layout.set(PROGRAM, Rule::File(program.to_owned()));
        view.add_git(spec);
        let layout = &view.layout;
        view.tools
            .retain(|(_, at)| matches!(layout.nearest(at), Some((p, Rule::Private(_))) if p == at));
        Ok(view)
    }

    /// Whether `path` is beyond the reach of a sandboxed command, links on the way included.
    pub fn trusts(&self, path: &Path) -> bool {
        let inside = |path: &Path| self.untrusted.iter().any(|top| path.starts_with(top));
        !inside(path)
            && !path.ancestors().filter_map(|at| at.canonicalize().ok()).any(|at| inside(&at))
    }

    /// Shows the system read-only, with fresh devices, processes and scratch directories.
    fn add_system(&mut self, env: &Environment) {
        // Entry by entry, so that the mounts below /run and /tmp are not even copied.
        self.layout.set("/", Rule::Blank);
        for entry in entries(Path::new("/")) {
            self.mirror(&entry);
        }
        self.layout.set("/dev", Rule::Devices);
        self.layout.set("/proc", Rule::Processes);
        if rustix::process::getuid().is_root() {
            // Root may write these by ownership alone, and `core_pattern` starts a program.
            self.layout.set("/proc/sys", Rule::Required);
        }
        let runtime = env.path("XDG_RUNTIME_DIR");
        let runtime = runtime.as_deref().map(|path| (path, Use::Runtime));
        let usual = catalog::SCRATCH.iter().map(|&(path, purpose)| (Path::new(path), purpose));
        // Where two names lead to one directory, the later and larger one sets its size.
        for (path, purpose) in runtime.into_iter().chain(usual) {
            if let Some(path) = path.canonicalize().ok().filter(|path| path.parent().is_some()) {
                self.layout.set(path, Rule::Scratch(purpose));
            }
        }
        if let Some(path) = env.path("TMPDIR").filter(|path| self.layout.is_vacant(path)) {
            self.layout.set(path, Rule::Scratch(Use::Builds));
        }
        for path in catalog::SYSTEM_SHOWN {
            self.show(Path::new(path));
        }
    }

    /// Shows each entry of the home directory. The directory itself is scratch, so that a tool can
    /// create its dot directory.
    fn add_home(&mut self, env: &Environment) -> Result<()> {
        let (Some(home), Some(named)) = (self.home.clone(), env.path("HOME")) else {
            return Ok(());
        };
        if catalog::SCRATCH.iter().any(|(scratch, _)| home == Path::new(scratch)) {
            return Ok(());
        }
        let mut found = entries(&home);
        if found.len() > CROWDED_HOME {
            found.retain(|path| name(path).starts_with('.') || path.is_dir());
        }
        if found.len() > MAX_HOME_ENTRIES {
            return Err(Error::Failed(format!(
                "{} has {} directories and dot files, and the sandbox can show {MAX_HOME_ENTRIES}\n  \
                 Move some into a directory of their own.",
                shown(&home),
                found.len()
            )));
        }
        self.place(&named, home, Rule::Scratch(Use::Data));
        for entry in found {
            self.mirror(&entry);
        }
        Ok(())
    }

    /// Puts a private directory from `state` in place of each known tool's.
    fn add_tools(&mut self, env: &Environment, state: &Path) {
        for tool in catalog::TOOLS {
            let moved = tool.variable.and_then(|variable| env.path(variable));
            let usual = self.home.as_ref().map(|home| home.join(tool.path));
            let Some(named) = moved.clone().or(usual).filter(|path| self.trusts(path)) else {
                continue;
            };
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
                Err(_) => continue,
            };
            let holds_home = self.home.as_ref().is_some_and(|home| home.starts_with(&at));
            if holds_home || matches!(self.layout.rule(&at), Some(Rule::Private(_))) {
                continue;
            }
            self.place(&named, at.clone(), Rule::Private(state.join(tool.name)));
            let scripts = if tool.scripts { entries(&at) } else { Vec::new() };
            let scripts = scripts.into_iter().filter(|path| is_script(path));
            for entry in tool.shown.iter().map(|entry| at.join(entry)).chain(scripts) {
                self.mirror(&entry);
            }
            if tool.name == catalog::CLAUDE.name
                && moved.is_none()
                && let Some(home) = &self.home
            {
                let link = Rule::Link(at.join(catalog::CLAUDE_STATE));
                self.layout.set(home.join(catalog::CLAUDE_STATE), link);
            }
            self.tools.push((tool, at));
        }
    }

    /// Shows one entry of a directory that is otherwise vacant. Sockets and pipes are left out.
    fn mirror(&mut self, path: &Path) {
        if let Ok(target) = path.read_link() {
            self.layout.set(path, Rule::Link(target));
        } else if path.is_dir() || path.is_file() {
            self.layout.set(path, Rule::Shown);
        }
    }

    /// Brings back a path that lies in a vacant directory, but never such a directory itself.
    fn show(&mut self, named: &Path) {
        let Ok(path) = named.canonicalize() else { return };
        let covered = self.layout.is_vacant(&path);
        if (!covered && !self.layout.is_vacant(named)) || !self.trusts(named) {
            return;
        }
        if !covered {
            self.link(named, &path);
        } else if !self.layout.rules().any(|(at, _)| at.starts_with(&path)) {
            self.place(named, path, Rule::Shown);
        }
    }

    /// Sets the rule for a real path, which stays reachable by the name that the user knows.
    fn place(&mut self, named: &Path, path: PathBuf, rule: Rule) {
        self.layout.replace(&path, rule);
        self.link(named, &path);
    }

    /// Makes `named` a link to `path`, if the sandbox would otherwise have nothing of that name.
    fn link(&mut self, named: &Path, path: &Path) {
        let plain = named.is_absolute() && !named.iter().any(|part| part == "..");
        let occupied = || self.layout.rules().any(|(at, _)| at.starts_with(named));
        if named != path && plain && self.layout.is_vacant(named) && !occupied() {
            self.layout.set(named, Rule::Link(path.to_owned()));
        }
    }
}

fn is_script(path: &Path) -> bool {
    let known = |extension: &OsStr| ["js", "md", "mjs", "py", "sh"].iter().any(|e| extension == *e);
    path.metadata().is_ok_and(|found| {
        found.is_file()
            && (found.permissions().mode() & 0o100 != 0 || path.extension().is_some_and(known))
    })
}
