//! Listing one URL's refs, fetching from it and pushing to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::id::{ObjectId, RefName, lines};
use super::scratch::{Ended, Launcher, Scratch, read_text};
use super::{Setting, Settings};
use crate::types::{Error, Result};

/// The remote's name in a scratch repository.
const REMOTE: &str = "kaizafs";

/// A remote's refs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The default branch.
    pub head: Option<RefName>,
    /// By name. `HEAD` is one, and `TAG^{}` is what an annotated tag points at.
    pub refs: BTreeMap<String, ObjectId>,
}

/// What a repository says of the history that it has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// Objects that it has, with all that they lead to.
    pub tips: BTreeSet<ObjectId>,
    /// The commits at which it is cut off.
    pub shallow: BTreeSet<ObjectId>,
}

/// What to fetch. The fields after `history` are `git fetch`'s options.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fetch {
    pub wanted: Vec<ObjectId>,
    pub history: History,
    pub depth: Option<u32>,
    /// The depth counts from where the history is cut off.
    pub deepens: bool,
    pub shallow_since: Option<String>,
    pub shallow_exclude: Vec<String>,
    pub update_shallow: bool,
    pub filter: Option<String>,
    pub refetch: bool,
}

impl Fetch {
    /// The options, each with its value in the same argument.
    fn options(&self) -> Vec<String> {
        let depth = if self.deepens { "deepen" } else { "depth" };
        let mut options = Vec::from_iter(self.depth.map(|number| format!("--{depth}={number}")));
        options.extend(self.shallow_since.iter().map(|time| format!("--shallow-since={time}")));
        options.extend(self.shallow_exclude.iter().map(|it| format!("--shallow-exclude={it}")));
        options.extend(self.filter.iter().map(|filter| format!("--filter={filter}")));
        options.extend(self.update_shallow.then(|| "--update-shallow".into()));
        options.extend(self.refetch.then(|| "--refetch".into()));
        options
    }
}

/// What a fetch brought.
pub struct Fetched {
    /// An object store with the new objects, and no others.
    pub objects: TempDir,
    /// Where the history is cut off now.
    pub shallow: BTreeSet<ObjectId>,
}

/// A change to a remote's ref, which is made only if the ref still has `old`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Update {
    pub name: RefName,
    pub old: Option<ObjectId>,
    pub new: Option<ObjectId>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Push {
    pub updates: Vec<Update>,
    pub shallow: BTreeSet<ObjectId>,
    pub atomic: bool,
    pub dry_run: bool,
    /// The values of `--push-option`.
    pub options: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pushed {
    /// The refs that were not updated, each with the reason.
    pub rejected: BTreeMap<RefName, String>,
    /// What to show the user.
    pub messages: Vec<String>,
}

/// A way to one URL, for one repository.
pub struct Link {
    pub launcher: Launcher,
    /// The repository's object store.
    pub objects: PathBuf,
    settings: Settings,
}

impl Link {
    /// Prepares to reach a URL exactly as it is given. `options` are a remote's, such as `proxy`.
    pub fn new(
        launcher: Launcher,
        objects: PathBuf,
        settings: &Settings,
        url: &str,
        options: &[(&str, String)],
    ) -> Self {
        let mut settings = settings.for_connecting();
        for (key, value) in options.iter().chain([&("url", url.to_owned())]) {
            settings.0.push(Setting::new(format!("remote.{REMOTE}.{key}"), value));
        }
        Self { launcher, objects, settings }
    }

    fn connect(&self, scratch: &Scratch, arguments: &[&str], input: &str) -> Result<Ended> {
        let mut git = scratch.command();
        // A partial clone may lack what the remote's deltas build on.
        git.env_remove("GIT_NO_LAZY_FETCH").args(arguments);
        let _settings = self.settings.impose(&mut git, scratch.path())?;
        scratch.run(git, scratch.input(input)?)
    }

    pub fn list(&self) -> Result<Listing> {
        let scratch = Scratch::new(&self.launcher, "sha1")?;
        let listed = self.connect(&scratch, &["ls-remote", "--symref", REMOTE], "")?.or_fail()?;
        let mut listing = Listing::default();
        for (value, name) in read_text(listed)?.lines().filter_map(|line| line.split_once('\t')) {
            match value.strip_prefix("ref: ") {
                Some(target) if name == "HEAD" => listing.head = target.parse().ok(),
                Some(_) => {}
                None => drop(listing.refs.insert(name.to_owned(), value.parse()?)),
            }
        }
        Ok(listing)
    }

    /// Downloads what the repository lacks, into a new directory in `into`.
    pub fn fetch(&self, fetch: &Fetch, into: &Path) -> Result<Fetched> {
        let first = fetch.wanted.first().ok_or_else(|| Error::input("nothing is wanted"))?;
        let scratch = Scratch::borrowing(&self.launcher, first.format(), &self.objects)?;
        scratch.set_shallow(&fetch.history.shallow)?;
        let tips = fetch.history.tips.iter().map(|id| format!("{id} refs/have/{id}"));
        fs::write(scratch.file("packed-refs"), lines(tips))?;

        let promisor = format!("remote.{REMOTE}.promisor={}", fetch.filter.is_some());
        let mut arguments = vec!["-c", &promisor, "fetch", "--quiet", "--stdin", "--no-tags"];
        arguments.extend(["--no-recurse-submodules", "--no-write-fetch-head"]);
        let options = fetch.options();
        arguments.extend(options.iter().map(String::as_str).chain([REMOTE]));
        self.connect(&scratch, &arguments, &lines(&fetch.wanted))?.or_fail()?;

        let objects = TempDir::new_in(into)?;
        fs::rename(scratch.file("objects"), objects.path())?;
        Ok(Fetched { objects, shallow: read_shallow(&scratch.file("shallow"))? })
    }

    /// Pushes. Once begun it is not abandoned, so that the caller learns what the remote did.
    pub fn push(&self, push: &Push) -> Result<Pushed> {
        let id = push.updates.iter().find_map(|it| it.new.as_ref().or(it.old.as_ref()));
        let Some(id) = id else { return Ok(Pushed::default()) };
        let launcher = Launcher { is_abandoned: Arc::new(|| false), ..self.launcher.clone() };
        let scratch = Scratch::borrowing(&launcher, id.format(), &self.objects)?;
        scratch.set_shallow(&push.shallow)?;

        let text = |id: &Option<ObjectId>| id.as_ref().map(ObjectId::to_string).unwrap_or_default();
        let mut arguments = vec!["push".to_owned(), "--porcelain".into(), REMOTE.into()];
        arguments.extend(push.atomic.then(|| "--atomic".into()));
        arguments.extend(push.dry_run.then(|| "--dry-run".into()));
        arguments.extend(push.options.iter().map(|option| format!("--push-option={option}")));
        for Update { name, old, new } in &push.updates {
            arguments.push(format!("--force-with-lease={name}:{}", text(old)));
            arguments.push(format!("{}:{name}", text(new)));
        }
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let ended = self.connect(&scratch, &arguments, "")?;

        let unanswered = |it: &Update| (it.name.clone(), "the remote did not answer".to_owned());
        let mut rejected: BTreeMap<_, _> = push.updates.iter().map(unanswered).collect();
        for (name, reason) in read_text(ended.printed)?.lines().filter_map(status) {
            match reason {
                Some(reason) => rejected.insert(name, reason.to_owned()),
                None => rejected.remove(&name),
            };
        }
        // The git that asked says that by itself.
        let said = ended.said.lines().filter(|line| !line.starts_with("error: failed to push"));
        Ok(Pushed { rejected, messages: said.map(String::from).collect() })
    }
}

/// Reads a line of `git push --porcelain`: the ref, and the reason if it was not updated.
fn status(line: &str) -> Option<(RefName, Option<&str>)> {
    let (flag, rest) = line.split_once('\t')?;
    let (refspec, summary) = rest.split_once('\t')?;
    let reason = summary.split_once(" (").and_then(|(_, reason)| reason.strip_suffix(')'));
    let name = refspec.split_once(':')?.1.parse().ok()?;
    Some((name, (flag == "!").then(|| reason.unwrap_or(summary))))
}

/// The commits in a `shallow` file, which need not exist.
pub(super) fn read_shallow(file: &Path) -> Result<BTreeSet<ObjectId>> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        read => Ok(ObjectId::in_lines(&read?)),
    }
}
