//! Git's settings as they apply in one repository, with every include followed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::git::{config, output, plain_command, run};
use crate::types::Result;

/// What a repository's own config may say about reaching and logging in to a host.
const TRANSPORT: &[&str] = &[
    "http.",
    "credential.",
    "protocol.",
    "ssh.",
    "core.sshcommand",
    "core.askpass",
    "core.gitproxy",
];
/// The sections that choose where to connect and what to send, which kaizafs decides by itself.
const DECIDED: &[&str] = &["include.", "includeif.", "url.", "remote.", "push.", "submodule."];

#[derive(Clone, Debug)]
pub struct Setting {
    /// The whole name, as `git config --list` prints it.
    pub key: String,
    pub value: String,
    /// The file that has it, unless it comes from the environment.
    pub file: Option<PathBuf>,
    /// It is the repository's, not the user's or the system's.
    pub is_local: bool,
}

impl Setting {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into(), file: None, is_local: false }
    }

    /// Reads one entry of `git config --list -z`.
    fn listed(entry: &str) -> Self {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        Self::new(key, value)
    }

    /// The NAME in `SECTION.NAME.KEY`, if it is such a setting.
    pub fn subsection(&self, section: &str, key: &str) -> Option<&str> {
        let rest = self.key.strip_prefix(section)?.strip_prefix('.')?;
        rest.strip_suffix(key)?.strip_suffix('.')
    }

    pub fn is_include(&self) -> bool {
        self.key == "include.path" || self.subsection("includeif", "path").is_some()
    }

    fn starts_with_any(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.key.starts_with(start))
    }
}

/// Settings in the order in which git reads them.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub Vec<Setting>);

impl Settings {
    /// Asks git for all that applies in a repository.
    pub fn of_repository(git_dir: &Path) -> Result<Self> {
        let arguments = ["config", "--list", "-z", "--show-scope", "--show-origin"];
        let mut git = plain_command(Path::new("/"));
        git.env("GIT_DIR", git_dir).args(arguments);
        let listed = String::from_utf8_lossy(&run(git, &arguments)?).into_owned();
        let fields: Vec<_> = listed.split('\0').collect();
        let setting = |[scope, origin, entry]: &[&str; 3]| Setting {
            file: origin.strip_prefix("file:").map(PathBuf::from),
            is_local: matches!(*scope, "local" | "worktree"),
            ..Setting::listed(entry)
        };
        // These two are `plain_command`'s, and would switch off the hooks of a remote on disk.
        let is_own = |it: &Setting| {
            it.file.is_none() && it.starts_with_any(&["core.hookspath", "core.fsmonitor"])
        };
        let (entries, _) = fields.as_chunks();
        Ok(Self(entries.iter().map(setting).filter(|it| !is_own(it)).collect()))
    }

    /// Reads one file's text, and follows no include. A text that git rejects has no settings.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if let Some(parsed) = config::parse(text) {
            let setting = |it: config::Setting| {
                let middle = it.subsection.map(|name| lossy(&name) + ".").unwrap_or_default();
                let value = lossy(it.value.as_deref().unwrap_or(b"true"));
                Setting::new(format!("{}.{middle}{}", it.section, it.key), value)
            };
            return Ok(Self(parsed.into_iter().map(setting).collect()));
        }
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(text)?;
        let path = file.path().to_string_lossy();
        let listed = output(Path::new("/"), &["config", "--list", "-z", "--file", &path]);
        let listed = lossy(&listed.unwrap_or_default());
        Ok(Self(listed.split_terminator('\0').map(Setting::listed).collect()))
    }

    /// The NAME and the value of each `SECTION.NAME.KEY`.
    pub fn each(&self, section: &str, key: &str) -> Vec<(&str, &str)> {
        let named = self.0.iter().map(|it| Some((it.subsection(section, key)?, &*it.value)));
        named.flatten().collect()
    }

    /// A remote's `url` or `pushurl` values. An empty one clears those before it.
    pub fn remote_values(&self, remote: &str, key: &str) -> Vec<&str> {
        let all = self.each("remote", key).into_iter().filter(|(name, _)| *name == remote);
        let values: Vec<_> = all.map(|(_, value)| value).collect();
        values.rsplit(|value| value.is_empty()).next().unwrap_or_default().to_vec()
    }

    /// Applies the longest rule of this kind that matches a URL.
    fn rewrite(&self, url: &str, kind: &str) -> Option<String> {
        let rules = self.each("url", kind).into_iter();
        let matching = rules.filter_map(|(base, start)| Some((base, url.strip_prefix(start)?)));
        matching.min_by_key(|(_, rest)| rest.len()).map(|(base, rest)| format!("{base}{rest}"))
    }

    /// Where git fetches from, given this URL.
    pub fn fetch_url(&self, url: &str) -> String {
        self.rewrite(url, "insteadof").unwrap_or_else(|| url.to_owned())
    }

    /// Where git pushes to, given this URL and no `pushurl`.
    pub fn push_url(&self, url: &str) -> String {
        self.rewrite(url, "pushinsteadof").unwrap_or_else(|| self.fetch_url(url))
    }

    /// Where git pushes to for a remote, each with the URL that the config gives for it.
    pub fn push_urls(&self, remote: &str) -> Vec<(&str, String)> {
        let own = self.remote_values(remote, "pushurl");
        if !own.is_empty() {
            return own.into_iter().map(|url| (url, self.fetch_url(url))).collect();
        }
        self.remote_values(remote, "url").into_iter().map(|it| (it, self.push_url(it))).collect()
    }

    /// The settings with which another repository connects as this one does.
    pub fn for_connecting(&self) -> Self {
        let applies = |it: &&Setting| {
            if it.is_local { it.starts_with_any(TRANSPORT) } else { !it.starts_with_any(DECIDED) }
        };
        Self(self.0.iter().filter(applies).cloned().collect())
    }

    /// Has a git command read these in place of the user's and the system's. They go into a file,
    /// since other users can read a process's arguments. The file must outlive the command.
    pub(in crate::git) fn impose(
        &self,
        git: &mut Command,
        dir: &Path,
    ) -> Result<tempfile::NamedTempFile> {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(self.text().as_bytes())?;
        git.env("GIT_CONFIG_GLOBAL", file.path()).env("GIT_CONFIG_NOSYSTEM", "1");
        git.env_remove("GIT_CONFIG_COUNT").env_remove("GIT_CONFIG_PARAMETERS");
        Ok(file)
    }

    /// The text of a config file that has them.
    pub(super) fn text(&self) -> String {
        let quote = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let entry = |Setting { key, value, .. }: &Setting| {
            let (header, name) = key.rsplit_once('.')?;
            let header = match header.split_once('.') {
                Some((section, subsection)) => format!("{section} {}", quote(subsection)),
                None => header.to_owned(),
            };
            Some(format!("[{header}]\n\t{name} = {}\n", quote(value)))
        };
        self.0.iter().filter_map(entry).collect()
    }
}
