//! Which URLs the person set up: those of remotes, and those of submodules.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Repository;
use super::submodules;
use crate::git::transport::{Launcher, Link, Settings, url};
use crate::types::{RelPath, Result, os_path};

/// What a remote's own settings may say about reaching it.
const OPTIONS: [&str; 5] = ["vcs", "proxy", "proxyauthmethod", "uploadpack", "receivepack"];

/// What git in the sandbox wants to reach, and for which repository. All of it is a run's word.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub remote: String,
    pub url: String,
    #[serde(with = "os_path")]
    pub git_dir: PathBuf,
    #[serde(with = "os_path")]
    pub common_dir: PathBuf,
}

/// A URL that the person set up, ready to be connected to.
pub struct Known {
    pub link: Link,
    /// The URL, without credentials.
    pub url: String,
    /// The remote of the workspace's own repository that is fetched from this URL.
    pub remote: Option<String>,
    /// Where the workspace has the files of the repository at this URL. Not known for a submodule
    /// that the person's own `.gitmodules` lacks.
    pub root: Option<RelPath>,
}

/// Looks for an address among the person's URLs.
pub struct Search<'a> {
    pub repository: &'a Repository,
    pub launcher: &'a Launcher,
    pub address: &'a Address,
    pub is_for_push: bool,
}

impl Search<'_> {
    /// The person's own version of the address, with its credentials, if they set it up.
    pub fn find(&self) -> Result<Option<Known>> {
        let repository = self.repository;
        let inside = |dir: &Path| {
            dir.canonicalize().ok().filter(|dir| dir.starts_with(&repository.common_dir))
        };
        let dirs = inside(&self.address.git_dir).zip(inside(&self.address.common_dir));
        let Some((git_dir, common_dir)) = dirs else { return Ok(None) };
        let is_for_submodule = git_dir != repository.common_dir
            && git_dir.parent() != Some(&repository.common_dir.join("worktrees"));
        let settings = repository.settings_in(&git_dir)?;

        let (remote, url) = match self.among_remotes(&settings) {
            Some((name, url)) => (Some(name), Some(url)),
            None if is_for_submodule => (None, self.among_submodules(&settings, &common_dir)?),
            None => (None, None),
        };
        let Some(url) = url.filter(|url| !self.is_runs_repository(url)) else { return Ok(None) };
        let option = |key| Some((key, settings.remote_values(remote?, key).pop()?.to_owned()));
        let options: Vec<_> = OPTIONS.into_iter().filter_map(option).collect();
        let is_fetched_there = |name: &&str| {
            let first = settings.remote_values(name, "url").into_iter().next();
            first.is_some_and(|first| self.absolute(&settings.fetch_url(first)) == url)
        };
        let root = if is_for_submodule {
            let is_own =
                |given: &str| remote.is_some() || self.submodule(&settings, given).is_some();
            submodules::root(repository, &git_dir, &is_own)?
        } else {
            Some(RelPath::ROOT)
        };
        let objects = common_dir.join("objects");
        Ok(Some(Known {
            link: Link::new(self.launcher.clone(), objects, &settings, &url, &options),
            url: url::without_credentials(&url),
            remote: remote.filter(|it| !is_for_submodule && is_fetched_there(it)).map(String::from),
            root,
        }))
    }

    fn absolute(&self, url: &str) -> String {
        url::absolute(url, &self.repository.toplevel)
    }

    /// The URL to connect to, if the address is that or what the config gives for it. The sandbox
    /// may see neither the credentials nor the rule that rewrites the one into the other.
    fn matching(&self, given: &str, rewritten: &str) -> Option<String> {
        let plain = |url: &str| url::without_credentials(&self.absolute(url));
        let asked = plain(&self.address.url);
        (asked == plain(given) || asked == plain(rewritten)).then(|| self.absolute(rewritten))
    }

    /// Whether it is a repository on disk whose hooks and config a run can write.
    fn is_runs_repository(&self, url: &str) -> bool {
        url::path(url).is_some_and(|path| {
            let others = [path.with_added_extension("git"), path.join(".git")];
            others.iter().chain([&path]).any(|path| self.repository.is_writable(path))
        })
    }

    fn among_remotes<'s>(&self, settings: &'s Settings) -> Option<(&'s str, String)> {
        let mut remotes = settings.each("remote", "url");
        remotes.extend(settings.each("remote", "pushurl"));
        remotes.sort_by_key(|(name, _)| *name != self.address.remote);
        remotes.into_iter().find_map(|(name, _)| {
            let mut urls = Vec::new();
            if !self.is_for_push {
                let given = settings.remote_values(name, "url").into_iter();
                urls.extend(given.map(|url| (url, settings.fetch_url(url))));
            }
            urls.extend(settings.push_urls(name));
            Some((name, urls.iter().find_map(|(given, url)| self.matching(given, url))?))
        })
    }

    /// The URL to connect to, if the address is that of a submodule with this one.
    fn submodule(&self, settings: &Settings, given: &str) -> Option<String> {
        let url =
            if self.is_for_push { settings.push_url(given) } else { settings.fetch_url(given) };
        self.matching(given, &url)
    }

    fn among_submodules(&self, settings: &Settings, git_dir: &Path) -> Result<Option<String>> {
        let check = |it: &submodules::Submodule| self.submodule(settings, &it.url);
        if let Some(url) = submodules::of_person(self.repository)?.iter().find_map(check) {
            return Ok(Some(url));
        }
        Ok(submodules::published(self.repository, self.launcher, git_dir)?.iter().find_map(check))
    }
}
