//! The command's environment, and the paths that are spelled with it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::catalog;
use super::layout::Rule;
use super::paths::join;
use super::view::{PROGRAM, View};
use crate::types::{Error, Result, printable};

#[derive(Clone)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn inherit(extra: &[(OsString, OsString)]) -> Self {
        Self(env::vars_os().chain(extra.iter().cloned()).collect())
    }

    fn get(&self, variable: &str) -> Option<&OsString> {
        self.0.get(OsStr::new(variable))
    }

    fn set(&mut self, variable: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(variable.into(), value.into());
    }

    /// The variable's value, if that is an absolute path.
    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        let path = Path::new(self.get(variable)?);
        path.is_absolute().then(|| path.components().collect())
    }

    /// The path in a value such as `/a/b`, `unix:///a/b` or `unix:path=/a/b,guid=1`.
    pub fn handle(&self, variable: &str) -> Option<PathBuf> {
        let value = self.get(variable)?.to_str()?;
        let prefixes = ["unix:path=", "unix://", "unix:"];
        let address = prefixes.iter().find_map(|p| value.strip_prefix(p)).unwrap_or(value);
        address.split([',', ':']).next().map(PathBuf::from).filter(|path| path.is_absolute())
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        let directories = self.get("PATH").into_iter().flat_map(env::split_paths);
        directories.filter(|directory| directory.is_absolute()).collect()
    }

    /// The path that a policy's entry means here. One policy serves many machines, so a variable
    /// that is not set on this one means no path.
    pub fn expand(&self, entry: &str, workspace: &Path) -> Result<Option<PathBuf>> {
        let (first, rest) = entry.split_once('/').unwrap_or((entry, ""));
        let other_user = first.starts_with('~') && first != "~";
        if entry.is_empty() || other_user || entry.contains(['*', '?', '\0']) {
            return Err(Error::Failed(format!(
                "the policy's sandbox path \"{}\" is not one file or directory\n  \
                 Start it with /, ~/ or $VARIABLE, and use no wildcard: kaizafs policy edit",
                printable(entry)
            )));
        }
        let base = match first.strip_prefix('$') {
            Some(variable) => self.handle(variable.trim_matches(['{', '}'])),
            None if first == "~" => self.path("HOME"),
            None => return Ok(Some(workspace.join(entry).components().collect())),
        };
        Ok(base.map(|base| join(&base, Path::new(rest.trim_start_matches('/')))))
    }

    /// The variables as the command gets them.
    pub fn inside(mut self, view: &View, program: &Path) -> BTreeMap<OsString, OsString> {
        let opened = |path: Option<PathBuf>| {
            let path = path.and_then(|path| path.canonicalize().ok());
            path.is_some_and(|path| view.layout.rule(&path) == Some(&Rule::Writable))
        };
        let closed = catalog::HANDLES.iter().filter(|variable| !opened(self.handle(variable)));
        for variable in closed.chain(catalog::UNSET).collect::<Vec<_>>() {
            self.0.remove(OsStr::new(variable));
        }
        let in_home = |name| view.home.as_ref().map(|home| home.join(name));
        let signers = [
            self.handle("SSH_AUTH_SOCK"),
            self.path("GNUPGHOME"),
            in_home(".gnupg"),
            in_home(".ssh"),
        ];
        if !signers.into_iter().any(opened) {
            // Otherwise no commit could be made by a user who signs them all.
            self.configure_git("commit.gpgSign", "false");
            self.configure_git("tag.gpgSign", "false");
        }
        let read_only = |path: PathBuf| {
            !matches!(
                view.layout.rule(&path),
                Some(Rule::Scratch(_) | Rule::Writable | Rule::Tree(_))
            )
        };
        if self.path("TMPDIR").is_some_and(read_only) {
            self.set("TMPDIR", "/tmp");
        }
        // Some build scripts run again when PATH changes, so it changes only if it must.
        if !self.finds(program, view) {
            let mut path = OsString::from(Path::new(PROGRAM).parent().unwrap_or(Path::new("/")));
            path.push(":");
            path.push(self.get("PATH").map_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"), |p| p));
            self.set("PATH", path);
        }
        self.0
    }

    fn finds(&self, program: &Path, view: &View) -> bool {
        let mut candidates = self.search_path().into_iter().map(|dir| dir.join("kaizafs"));
        candidates.find(|path| path.exists()).is_some_and(|path| {
            path.canonicalize().is_ok_and(|real| real == program)
                && view.layout.shows(&path)
                && view.layout.shows(program)
        })
    }

    fn configure_git(&mut self, key: &str, value: &str) {
        let count = self.get("GIT_CONFIG_COUNT").and_then(|n| n.to_str()?.parse::<u16>().ok());
        let count = u32::from(count.unwrap_or(0));
        self.set(format!("GIT_CONFIG_KEY_{count}"), key);
        self.set(format!("GIT_CONFIG_VALUE_{count}"), value);
        self.set("GIT_CONFIG_COUNT", (count + 1).to_string());
    }
}
