//! What a push would publish, copied to where nobody else can change it.
//!
//! The repository that pushes can hold any bytes under any id, and can swap them at any time. So it
//! only suggests which objects to copy. Every answer comes from the copies, whose hashes are checked.

use std::collections::BTreeSet;
use std::path::Path;

use super::id::{ObjectId, lines};
use super::link::Link;
use super::scratch::Scratch;
use crate::git::range::{self, Commit};
use crate::types::{Error, Result};

/// How many tags may lie between a ref and its commit.
const MOST_TAGS: usize = 8;

type Ids = BTreeSet<ObjectId>;

pub struct Outgoing {
    source: Scratch,
    checked: Scratch,
    tip: ObjectId,
    /// The commits that are not published yet, the oldest first. A first commit has the empty tree
    /// as its parent.
    pub commits: Vec<Commit>,
    /// The id and the whole text of each such commit, and of each tag.
    pub texts: Vec<(String, String)>,
}

impl Outgoing {
    /// Copies the commits that lead to `new` and to none of `published`. `kept` is a commit about
    /// which [`Self::contains`] will be asked.
    pub fn copy(
        link: &Link,
        shallow: &Ids,
        (new, kept): (&ObjectId, Option<&ObjectId>),
        published: &Ids,
    ) -> Result<Self> {
        let source = Scratch::borrowing(&link.launcher, new.format(), &link.objects)?;
        source.set_shallow(shallow)?;
        let checked = Scratch::new(&link.launcher, new.format())?;
        let mut outgoing =
            Self { source, checked, tip: new.clone(), commits: Vec::new(), texts: Vec::new() };
        outgoing.peel()?;
        outgoing.copy_history(shallow, kept, published)?;
        outgoing.list_commits(published)?;
        Ok(outgoing)
    }

    /// The repository that has the copies.
    pub fn dir(&self) -> &Path {
        self.checked.path()
    }

    /// Whether a commit is in the history that is pushed.
    pub fn contains(&self, commit: &ObjectId) -> bool {
        let arguments = ["merge-base", "--is-ancestor", commit.as_str(), self.tip.as_str()];
        self.checked.query(&arguments, "").is_ok()
    }

    /// Follows tags to the commit.
    fn peel(&mut self) -> Result<()> {
        for _ in 0..MOST_TAGS {
            self.checked.copy(&self.source, &[self.tip.clone()].into())?;
            match self.checked.query(&["cat-file", "-t", self.tip.as_str()], "")?.trim() {
                "commit" => return Ok(()),
                "tag" => {}
                _ => break,
            }
            let text = self.checked.query(&["cat-file", "tag", self.tip.as_str()], "")?;
            let target = text.lines().next().and_then(|line| line.strip_prefix("object "));
            let tag = std::mem::replace(&mut self.tip, target.unwrap_or_default().parse()?);
            self.texts.push((tag.to_string(), text));
        }
        Err(Error::input("it does not lead to a commit"))
    }

    /// Copies the commits from the tip, and from the published ones, back to where they meet.
    fn copy_history(&self, shallow: &Ids, kept: Option<&ObjectId>, published: &Ids) -> Result<()> {
        let source = &self.source;
        let published = source.present("commit", published)?;
        let tip = Ids::from([self.tip.clone()]);
        let (_, mut anchors) = walk(source, &tip, &published)?;
        anchors.extend(tip);
        anchors.extend(source.present("commit", &kept.cloned().into_iter().collect())?);
        let mut arguments = vec!["merge-base", "--octopus"];
        arguments.extend(anchors.iter().map(ObjectId::as_str));
        // Histories with nothing in common are copied whole.
        let floor: Ids = ObjectId::in_lines(&source.query(&arguments, "").unwrap_or_default());
        let (above, boundary) = walk(source, &(&anchors | &published), &floor)?;
        let cut = &(&boundary | &floor) | &(shallow & &above);
        self.checked.copy(source, &(&above | &cut))?;
        self.checked.set_shallow(&cut)
    }

    fn list_commits(&mut self, published: &Ids) -> Result<()> {
        let published = self.checked.present("commit", published)?;
        let input = lines(published.iter().map(|id| format!("^{id}")));
        let arguments = ["rev-list", "--reverse", "--topo-order", "--parents", "--stdin"];
        let listed = self.checked.query(&arguments, &format!("{}\n{input}", self.tip))?;
        for line in listed.lines() {
            let mut ids = line.split(' ').map(String::from);
            let id = ids.next().unwrap_or_default();
            let mut parents: Vec<_> = ids.collect();
            let text = self.checked.query(&["cat-file", "commit", &id], "")?;
            if parents.is_empty() {
                if text.lines().nth(1).is_some_and(|line| line.starts_with("parent ")) {
                    let cause = format!("the history of {id:.12} is cut off before a known commit");
                    return Err(Error::input(cause));
                }
                parents.push(self.checked.query(&["mktree"], "")?.trim().to_owned());
            }
            self.texts.push((id.clone(), text));
            self.commits.push(Commit { id, parents });
        }
        Ok(())
    }

    /// Copies both sides of each change that the commits make.
    pub fn copy_changes(&self) -> Result<()> {
        let mut pairs = Vec::new();
        for Commit { id, parents } in &self.commits {
            let base = match &parents[..] {
                [one, other] => range::merge_base(self.dir(), one, other),
                _ => None,
            };
            pairs.extend(parents.iter().cloned().chain(base).map(|old| (old, id)));
        }
        let ends = lines(pairs.iter().flat_map(|(old, new)| [old, *new]));
        let options = ["--objects", "--no-walk", "--filter=blob:none", "--missing=allow-any"];
        let trees = self.source.query(&[&["rev-list", "--stdin"], &options[..]].concat(), &ends)?;
        self.checked.copy(&self.source, &ObjectId::in_lines(&trees))?;

        let mut blobs = Ids::new();
        for (old, new) in &pairs {
            for blob in range::between(self.dir(), old, new)?.into_values().flatten().flatten() {
                blobs.insert(blob.id.parse()?);
            }
        }
        self.checked.copy(&self.source, &self.source.present("blob", &blobs)?)
    }
}

/// The commits that lead to `ends` and not to `starts`, and their parents that do.
fn walk(repository: &Scratch, ends: &Ids, starts: &Ids) -> Result<(Ids, Ids)> {
    let input = lines(ends) + &lines(starts.iter().map(|id| format!("^{id}")));
    let listed = repository.query(&["rev-list", "--boundary", "--stdin"], &input)?;
    let boundary = lines(listed.lines().filter_map(|line| line.strip_prefix('-')));
    Ok((ObjectId::in_lines(&listed), ObjectId::in_lines(&boundary)))
}

/// Reads a file at the top of a commit, with every hash on the way checked.
pub fn checked_file(
    launcher: &super::Launcher,
    objects: &Path,
    commit: &ObjectId,
    name: &str,
) -> Result<String> {
    let source = Scratch::borrowing(launcher, commit.format(), objects)?;
    let checked = Scratch::new(launcher, commit.format())?;
    let file = format!("{commit}:{name}");
    let ids = source.query(&["rev-parse", commit.as_str(), &format!("{commit}:"), &file], "")?;
    checked.copy(&source, &ObjectId::in_lines(&ids))?;
    checked.query(&["cat-file", "blob", &file], "")
}
