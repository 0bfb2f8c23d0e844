//! The command's environment, and the paths that are spelled with it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use super::paths::join;
use crate::types::{Error, Result, printable, search_path};

#[derive(Clone)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn inherit(extra: &[(OsString, OsString)]) -> Self {
        Self(search_path::variables_as_given().chain(extra.iter().cloned()).collect())
    }

    pub fn get(&self, variable: &str) -> Option<&OsString> {
        self.0.get(OsStr::new(variable))
    }

    pub fn set(&mut self, variable: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(variable.into(), value.into());
    }

    pub fn unset(&mut self, variable: impl AsRef<OsStr>) {
        self.0.remove(variable.as_ref());
    }

    pub fn into_variables(self) -> BTreeMap<OsString, OsString> {
        self.0
    }

    /// The variable's value, if that is an absolute path.
    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        let path = Path::new(self.get(variable)?);
        path.is_absolute().then(|| path.components().collect())
    }

    /// The path in a value such as `/a/b`, `unix:///a/b` or `unix:path=/a/b,guid=1`.
    pub fn handle(&self, variable: &str) -> Option<PathBuf> {
        let value = self.get(variable)?.to_str()?;
        if variable == "WAYLAND_DISPLAY" && !value.is_empty() && !value.starts_with('/') {
            return Some(self.path("XDG_RUNTIME_DIR")?.join(value));
        }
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
            None => {
                // The workspace's path has no links, so a leading `..` is its parent.
                let parts = Path::new(entry).components();
                let steps_up =
                    parts.clone().take_while(|part| *part == Component::ParentDir).count();
                let above = workspace.ancestors().nth(steps_up).unwrap_or(Path::new("/"));
                return Ok(Some(
                    above.join(parts.skip(steps_up).collect::<PathBuf>()).components().collect(),
                ));
            }
        };
        Ok(base.map(|base| join(&base, Path::new(rest.trim_start_matches('/')))))
    }

    /// The paths that a policy's entries mean here.
    pub fn expand_all(&self, entries: &[String], workspace: &Path) -> Result<Vec<PathBuf>> {
        entries.iter().filter_map(|entry| self.expand(entry, workspace).transpose()).collect()
    }

    pub fn configure_git(&mut self, key: &str, value: &str) {
        let count = self.get("GIT_CONFIG_COUNT").and_then(|n| n.to_str()?.parse::<u16>().ok());
        let count = u32::from(count.unwrap_or(0));
        self.set(format!("GIT_CONFIG_KEY_{count}"), key);
        self.set(format!("GIT_CONFIG_VALUE_{count}"), value);
        self.set("GIT_CONFIG_COUNT", (count + 1).to_string());
    }
}
