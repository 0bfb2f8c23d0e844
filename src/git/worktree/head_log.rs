//! What HEAD has, and how it came there.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::git::range::Blob;
use crate::git::{command, output, run, text};
use crate::types::{RelPath, Result};

/// How many of the reflog's newest entries are read.
const MOST_MOVES: &str = "200";
/// For more paths than this, the whole tree is listed.
const MOST_NAMED: usize = 200;

/// One entry of HEAD's reflog.
pub struct Move {
    pub from: String,
    pub to: String,
    /// The second parent of `to`.
    pub merged: Option<String>,
    /// It recorded the working files. Any other move changes them.
    pub is_commit: bool,
    seconds: i64,
}

impl Move {
    /// Whether it may have come after a time, in milliseconds since 1970.
    pub fn is_since(&self, time: i64) -> bool {
        self.seconds >= time / 1000
    }
}

/// HEAD's latest moves, the newest first. Outside a repository there are none.
pub fn moves(dir: &Path) -> Vec<Move> {
    let format = "--format=%H%x00%P%x00%gd%x00%gs";
    let arguments =
        ["log", "-g", "-n", MOST_MOVES, "--no-show-signature", "--date=unix", format, "HEAD", "--"];
    let log = output(dir, &arguments).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let read = |(line, earlier): (&str, &str)| {
        let [to, parents, when, subject] = line.split('\0').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Move {
            from: earlier.split('\0').next()?.into(),
            to: to.into(),
            merged: parents.split(' ').nth(1).map(String::from),
            is_commit: subject.starts_with("commit"),
            seconds: when.strip_prefix("HEAD@{")?.strip_suffix('}')?.parse().ok()?,
        })
    };
    log.lines().zip(log.lines().skip(1)).filter_map(read).filter(|it| it.from != it.to).collect()
}

/// What HEAD has at these paths, and perhaps at others. `None` if there is no commit.
pub fn in_head(dir: &Path, paths: &[&RelPath]) -> Option<HashMap<RelPath, Blob>> {
    let arguments = ["--literal-pathspecs", "ls-tree", "-r", "-z", "HEAD", "--"];
    let mut git = command(dir, &arguments);
    if paths.len() <= MOST_NAMED {
        git.args(paths.iter().map(|path| path.as_path()));
    }
    let read = |entry: &[u8]| {
        let mut parts = entry.splitn(2, |&byte| byte == b'\t');
        let mut header = std::str::from_utf8(parts.next()?).ok()?.split(' ');
        let mode = u32::from_str_radix(header.next()?, 8).ok()?;
        Some((RelPath::new(parts.next()?).ok()?, Blob { mode, id: header.nth(1)?.into() }))
    };
    Some(run(git, &arguments).ok()?.split(|&byte| byte == 0).filter_map(read).collect())
}

/// The names that files had before the renames in a commit's latest history, by their later names.
pub fn former_names(dir: &Path, commit: &str) -> Result<BTreeMap<RelPath, Vec<RelPath>>> {
    const MOST_COMMITS: &str = "1000";
    let commits =
        text(output(dir, &["rev-list", "--no-merges", "-n", MOST_COMMITS, commit, "--"])?);
    let mut arguments = vec!["log", "--no-walk=unsorted", "--no-show-signature", "--format=", "-z"];
    arguments.extend(["--name-status", "--find-renames", "--diff-filter=R", "--relative"]);
    let mut git = command(dir, &arguments);
    git.args(commits.lines()).arg("--");
    let listed = run(git, &arguments)?;
    let fields: Vec<_> = listed.split(|&byte| byte == 0).filter(|it| !it.is_empty()).collect();
    let mut names = BTreeMap::<RelPath, Vec<RelPath>>::new();
    for [_, old, new] in fields.as_chunks().0.iter().rev() {
        let old = RelPath::new(old)?;
        let mut former = names.remove(&old).unwrap_or_default();
        former.push(old);
        names.insert(RelPath::new(new)?, former);
    }
    Ok(names)
}
