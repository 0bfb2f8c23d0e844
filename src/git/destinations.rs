//! Where a config has git push and fetch, and whether a change would send someone's work elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use super::config::{self, Setting};
use crate::types::{Result, printable};

type Text = Vec<u8>;
/// A remote's or a submodule's section and name.
type Name = (String, Text);
/// Its `url` and `pushurl` settings, in their order.
type Urls = Vec<(String, Text)>;

/// An earlier version of a config.
pub struct Earlier {
    pub text: Vec<u8>,
    /// A session wrote it, with no plan that named the file.
    pub is_unplanned: bool,
}

/// The settings of one config that say where work goes.
#[derive(Default)]
struct Destinations {
    urls: BTreeMap<Name, Urls>,
    /// The values of `branch.*.remote`.
    upstreams: BTreeSet<Text>,
    /// The values of `remote.pushDefault` and `branch.*.pushRemote`.
    push_remotes: BTreeSet<Text>,
    /// The settings that make a bare `git push` send more, or to a branch of another name.
    widening: BTreeSet<(String, Text)>,
}

impl Destinations {
    fn of(text: &[u8]) -> Option<Self> {
        let mut all = Self::default();
        let mut paths = Vec::new();
        for Setting { section, subsection, key, value } in config::parse(text)? {
            let value = value.unwrap_or_else(|| b"true".into());
            match (section.as_str(), subsection, key.as_str()) {
                ("remote" | "submodule", Some(name), "url" | "pushurl" | "lfsurl") => {
                    all.urls.entry((section, name)).or_default().push((key, value));
                }
                ("submodule", Some(name), "path") => paths.push(((section, name), value)),
                ("branch", Some(_), "remote") => drop(all.upstreams.insert(value)),
                ("branch", Some(_), "pushremote") | ("remote", None, "pushdefault") => {
                    all.push_remotes.insert(value);
                }
                ("push", None, "default") if matches!(&value[..], b"simple" | b"current") => {}
                ("push", None, "default" | "followtags") | ("lfs", None, "url" | "pushurl") => {
                    all.widening.insert((format!("{section}.{key}"), value));
                }
                _ => {}
            }
        }
        // A submodule could otherwise get another URL along with another name.
        for (name, path) in paths {
            let urls = all.urls.get(&name).cloned().unwrap_or_default();
            if !urls.is_empty() {
                all.urls.entry(("submodule at".into(), path)).or_default().extend(urls);
            }
        }
        Some(all)
    }

    fn remote(&self, name: &[u8]) -> Option<&Urls> {
        self.urls.get(&("remote".into(), name.into()))
    }

    /// The remotes that git uses without being told: those that a setting names, and the default,
    /// which is the only one or else `origin`.
    fn implied(&self) -> BTreeSet<&[u8]> {
        let remotes: Vec<_> = self.urls.keys().filter(|(section, _)| section == "remote").collect();
        let default = match remotes[..] {
            [(_, only)] => Some(&only[..]),
            _ => self.remote(b"origin").map(|_| &b"origin"[..]),
        };
        self.upstreams.iter().chain(&self.push_remotes).map(Vec::as_slice).chain(default).collect()
    }

    /// The implied remotes that lead to a place to which none of `old`'s did.
    fn newly_implied(&self, old: &Self) -> Vec<&[u8]> {
        let before = old.implied();
        let is_new = |name: &&[u8]| match self.remote(name) {
            Some(urls) => !before.iter().any(|it| old.remote(it) == Some(urls)),
            None => *name != b"." && !before.contains(name),
        };
        self.implied().into_iter().filter(is_new).collect()
    }
}

/// What a config's earlier versions say of its remotes.
#[derive(Default)]
struct Memory {
    /// The URLs that each name had last.
    last: BTreeMap<Name, Urls>,
    /// Whether each was first set up by a person, or under a plan.
    is_theirs: BTreeMap<Urls, bool>,
}

impl Memory {
    fn add(&mut self, version: &Destinations, is_unplanned: bool) {
        for (name, urls) in &version.urls {
            self.last.insert(name.clone(), urls.clone());
            if name.0 == "remote" {
                self.is_theirs.entry(urls.clone()).or_insert(!is_unplanned);
            }
        }
    }

    fn is_theirs(&self, urls: &Urls) -> bool {
        self.is_theirs.get(urls) == Some(&true)
    }
}

/// Says how a change to a config would send someone's work elsewhere, if it would. `history` gives
/// the file's earlier versions, the oldest first, so that removing a remote and adding it again is
/// a change too. With `is_lasting`, even the names that a session added keep their URLs.
pub fn redirection(
    (old, new): (&[u8], &[u8]),
    is_lasting: bool,
    history: impl FnOnce() -> Result<Vec<Earlier>>,
) -> Result<Option<String>> {
    let Some(new) = Destinations::of(new) else {
        return Ok(Some("It is not certain how git would read this file.".into()));
    };
    let old = Destinations::of(old).unwrap_or_default();
    if let Some((key, _)) = new.widening.difference(&old.widening).next() {
        return Ok(Some(format!("`{key}` changes what a push sends, or where to.")));
    }
    // `git remote rename` renames the remote first, and then the settings that name it.
    let is_renaming = old.push_remotes.iter().any(|name| old.remote(name).is_none());
    if !is_renaming && !new.push_remotes.is_subset(&old.push_remotes) {
        return Ok(Some("It would choose the remote that `git push` sends to.".into()));
    }
    let added: Vec<_> =
        new.urls.iter().filter(|(name, urls)| old.urls.get(name) != Some(urls)).collect();
    let implied = new.newly_implied(&old);
    if added.is_empty() && implied.is_empty() {
        return Ok(None);
    }

    let mut memory = Memory::default();
    for Earlier { text, is_unplanned } in history()? {
        memory.add(&Destinations::of(&text).unwrap_or_default(), is_unplanned);
    }
    memory.add(&old, false);
    for (name @ (section, label), urls) in added {
        let counts = |last: &&Urls| is_lasting || memory.is_theirs(last);
        let last = old.urls.get(name).or(memory.last.get(name).filter(counts));
        let shown = printable(label);
        if last.is_some_and(|last| last != urls) {
            return Ok(Some(format!("It would change the URL of the {section} `{shown}`.")));
        }
        // Git tries a URL or a path as a remote's name first. A remote with only a push URL has
        // the other in another file.
        let is_address = label.contains(&b':') || matches!(label[..], [b'.' | b'/' | b'~', ..]);
        if section == "remote" && (is_address || urls.iter().all(|(key, _)| key != "url")) {
            return Ok(Some(format!("It would send what is meant for `{shown}` elsewhere.")));
        }
    }
    let has_theirs = memory.is_theirs.values().any(|is_theirs| *is_theirs);
    let is_strange = |name: &&[u8]| !new.remote(name).is_some_and(|urls| memory.is_theirs(urls));
    Ok(implied.into_iter().find(is_strange).filter(|_| has_theirs).map(|name| {
        format!(
            "A bare `git push` would go to `{}`, which no person has set up. Name that remote in \
            each command instead, without `-u` and with `--no-track`.",
            printable(name)
        )
    }))
}

/// Whether two versions of a file differ in where work goes.
pub fn differ(old: &[u8], new: &[u8]) -> bool {
    let read = |text| Destinations::of(text).map(|it| (it.urls, it.upstreams, it.push_remotes));
    read(old) != read(new)
}
