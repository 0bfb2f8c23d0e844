//! A program's own directory, and what a sandbox takes from it.

use std::env;
use std::path::{Path, PathBuf};

/// The variables that move the standard directories in which many programs have their own.
const BASES: [(&str, &str); 2] =
    [(".config", "XDG_CONFIG_HOME"), (".local/share", "XDG_DATA_HOME")];

/// A directory that a tool must write to, and whose content later runs. The sandbox has its own.
pub struct Tool {
    /// Its directory in the sandbox's state.
    pub name: &'static str,
    /// Where it is below the home directory, unless `variable` says otherwise.
    pub path: &'static str,
    /// A variable that moves it. `NAME/rest` is a path below the variable's value.
    pub variable: Option<&'static str>,
    /// Whether it is there even for a user who has never run the tool.
    pub always: bool,
    /// The user's own entries, read-only. `DIR/*` shows each that is there, and leaves room for more.
    pub shown: &'static [&'static str],
    /// Whether scripts and instructions at its top are shown too: hooks refer to them by any name.
    pub scripts: bool,
    /// Settings that the tool insists on writing: copied in whenever the user's are newer.
    pub copied: &'static [&'static str],
    /// One of those that lies beside the directory, unless the directory was moved.
    pub beside: Option<&'static str>,
    /// A file at its top that has only tokens. It goes both ways: renewing one ends the old one.
    pub login: Option<&'static str>,
    /// JSON files at its top that have tokens, and can also name a command or a server. They are
    /// copied in, and only renewed tokens come out.
    pub renewed: &'static [&'static str],
}

/// A directory from which the sandbox takes nothing.
pub const fn cache(name: &'static str, path: &'static str, variable: Option<&'static str>) -> Tool {
    Tool {
        name,
        path,
        variable,
        always: false,
        shown: &[],
        scripts: false,
        copied: &[],
        beside: None,
        login: None,
        renewed: &[],
    }
}

impl Tool {
    /// Where the user has it.
    pub fn directory(&self) -> Option<PathBuf> {
        self.moved(path_in).or_else(|| in_home(self.path))
    }

    /// Where its own variable puts it, if `path_in` has a path for that.
    pub fn moved(&self, path_in: impl Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
        let variable = self.variable?;
        let (name, rest) = variable.split_once('/').unwrap_or((variable, ""));
        Some(below(&path_in(name)?, rest.as_ref()))
    }
}

/// Where this user has what is usually at `path` below the home directory.
pub fn in_home(path: &str) -> Option<PathBuf> {
    let path = Path::new(path);
    let moved =
        |(usual, name): &(&str, &str)| Some(below(&path_in(name)?, path.strip_prefix(usual).ok()?));
    BASES.iter().find_map(moved).or_else(|| Some(below(&path_in("HOME")?, path)))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn below(base: &Path, rest: &Path) -> PathBuf {
    base.join(rest).components().collect()
}
