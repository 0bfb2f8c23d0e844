//! Finds the URLs that other programs are set to use, in variables and in their settings.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::sandbox::environment::Environment;
use crate::types::Result;
use crate::types::reach::HostPattern;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// A larger script is a program of its own, and no wrapper.
const MAX_SCRIPT_BYTES: u64 = 16 << 10;

/// The person's own variables and files. No run can have changed them.
pub struct Settings {
    env: Environment,
    /// The directories that a run can write, and whose files are therefore not read.
    untrusted: Vec<PathBuf>,
}

impl Settings {
    /// For a run in these real `trees`, under a policy with these `writable` paths.
    pub fn of_person(trees: Vec<PathBuf>, writable: &[String]) -> Result<Self> {
        let env = Environment::inherit(&[]);
        let workspace = trees.first().cloned().unwrap_or_default();
        let mut untrusted = trees;
        for entry in writable {
            untrusted.extend(env.expand(entry, &workspace)?.and_then(|it| it.canonicalize().ok()));
        }
        Ok(Self { env, untrusted })
    }

    /// For `init`, whose findings the person signs.
    pub fn unrestricted() -> Self {
        Self { env: Environment::inherit(&[]), untrusted: Vec::new() }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        Some(self.env.get(name)?.to_str()?.into())
    }

    /// The path that starts with `/`, `~/` or a variable, unless that variable is not set.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.env.expand(name, Path::new("/")).ok().flatten()
    }

    /// The values of the variables with these names, in any case.
    pub fn variables(&self, names: &[&str]) -> Vec<String> {
        let all = std::env::vars_os();
        let named = all.filter(|(name, _)| names.iter().any(|it| name.eq_ignore_ascii_case(it)));
        named.filter_map(|(_, value)| value.into_string().ok()).collect()
    }

    /// The URLs after any of `keys` in the files.
    pub fn urls(&self, files: &[&str], keys: &[&str]) -> Vec<String> {
        let paths = files.iter().filter_map(|file| self.path(file));
        paths.flat_map(|path| self.urls_at(&path, keys)).collect()
    }

    pub fn urls_at(&self, path: &Path, keys: &[&str]) -> Vec<String> {
        urls_in(&self.read(path, MAX_FILE_BYTES).unwrap_or_default(), keys)
    }

    /// The text of the small file that a command's word names, by its path from `cwd` or on PATH.
    pub fn script(&self, word: &str, cwd: &Path) -> Option<String> {
        let path = match word.contains('/') {
            true if word.starts_with(['~', '$']) => self.path(word)?,
            true => cwd.join(word),
            false => {
                self.env.search_path().iter().map(|dir| dir.join(word)).find(|it| it.is_file())?
            }
        };
        path.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_SCRIPT_BYTES)?;
        self.read(&path, MAX_SCRIPT_BYTES)
    }

    /// The start of a file, unless a run could have written it.
    fn read(&self, path: &Path, most: u64) -> Option<String> {
        let is_untrusted = |path: PathBuf| self.untrusted.iter().any(|top| path.starts_with(top));
        // A link on the way may lie in the workspace, and lead out of it again.
        if !path.exists()
            || path.ancestors().filter_map(|at| at.canonicalize().ok()).any(is_untrusted)
        {
            return None;
        }
        let mut bytes = Vec::new();
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        if let Err(cause) = file.and_then(|file| file.take(most).read_to_end(&mut bytes)) {
            log::debug!("cannot read {}: {cause}", path.display());
        }
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The URLs that follow a key in JSON, TOML, INI, YAML or XML, or in a list of variables.
///
/// A key may have more before it, as in `@scope:registry` or `--index-url`. One of the form
/// `section key` counts only if `section` is among the few words before it.
pub fn urls_in(text: &str, keys: &[&str]) -> Vec<String> {
    let uncommented = text.split("<!--").enumerate().filter_map(|(at, part)| match at {
        0 => Some(part),
        _ => part.split_once("-->").map(|(_, rest)| rest),
    });
    let lines = uncommented.flat_map(str::lines).map(str::trim_start);
    let lines = lines.filter(|line| !line.starts_with(['#', ';']) && !line.starts_with("//"));
    let is_separator = |c: char| c.is_whitespace() || "\"'=,{}()[]<>".contains(c);
    let words =
        lines.flat_map(|line| line.split(is_separator).take_while(|word| !word.starts_with('#')));
    let words: Vec<_> = words.filter(|word| !["", ":", "-"].contains(word)).collect();
    let is_key = |before: &[&str]| {
        let Some((last, earlier)) = before.split_last() else { return false };
        keys.iter().any(|key| {
            let (section, key) = key.split_once(' ').map_or((None, *key), |(a, b)| (Some(a), b));
            let is_near = |section| earlier.iter().rev().take(24).any(|word| *word == section);
            ends_with_key(last, key) && section.is_none_or(is_near)
        })
    };
    let mut urls = Vec::new();
    let mut is_listing = false;
    for (at, word) in words.iter().enumerate() {
        is_listing = word.contains("://") && (is_listing || words.get(..at).is_some_and(is_key));
        urls.extend(is_listing.then(|| word.to_string()));
    }
    urls
}

fn ends_with_key(word: &str, key: &str) -> bool {
    let word = word.trim_end_matches(':').to_ascii_lowercase();
    let before = word.strip_suffix(&key.to_ascii_lowercase());
    before.is_some_and(|before| before.is_empty() || before.ends_with([':', '.', '-']))
}

/// The hosts of the web URLs in these texts, each once. A login before a host is dropped.
pub fn hosts_of(texts: impl IntoIterator<Item = String>) -> Vec<HostPattern> {
    let mut hosts = Vec::new();
    for text in texts {
        for url in text.split([' ', '\n', ',', '|']) {
            let Some((scheme, rest)) = url.split_once("://") else { continue };
            let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
            let host = authority.rsplit('@').next().unwrap_or_default().parse::<HostPattern>();
            let is_web = scheme.ends_with("http") || scheme.ends_with("https");
            let is_new = |host: &HostPattern| !host.is_wildcard() && !hosts.contains(host);
            if let Some(host) = host.ok().filter(|host| is_web && is_new(host)) {
                hosts.push(host);
            }
        }
    }
    hosts
}

/// Reads a table's list of hosts.
pub fn patterns(list: &str) -> Vec<HostPattern> {
    list.split_whitespace().filter_map(|host| host.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::reach::texts;

    #[test]
    fn urls_are_found_in_each_format_and_not_in_comments() {
        let keys = ["registry", "index-url", "mirror url", "BASE_URL"];
        for (text, expected) in [
            ("@a:registry=https://u:p@a.test/x\n; registry=https://no.test", "a.test"),
            ("registry = \"sparse+http://a.test:81/\" # registry = 'http://no.test'", "a.test:81"),
            (
                "--extra-index-url =\n  https://a.test\n  https://b.test\nx = https://no.test",
                "a.test b.test",
            ),
            (
                r#"{"env": {"BASE_URL": "http://127.0.0.1:9/v1", "X_BASE_URL": "http://no.test"}}"#,
                "localhost:9",
            ),
            (
                "<mirror><id>a</id><url>https://a.test</url><!-- <url>https://no.test</url> -->",
                "a.test",
            ),
            ("<scm><url>https://no.test</url>", ""),
            ("registry=https://*.test registry=ssh://no.test", ""),
        ] {
            assert_eq!(texts(&hosts_of(urls_in(text, &keys))).join(" "), expected, "{text}");
        }
    }
}
