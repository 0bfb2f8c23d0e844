//! What the commits of a range did to each path, whatever its kind.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::changes::range_ends;
use super::{command, output};
use crate::types::{Error, InputError, RelPath, Result};

/// What a commit has at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    pub mode: u32,
    pub id: String,
}

pub type Changes = BTreeMap<RelPath, [Option<Blob>; 2]>;

pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
}

/// Where the end of `range` parted from its start, and that end.
pub fn base_and_end(dir: &Path, range: &str) -> Result<(String, String)> {
    let (start, end) = range_ends(dir, range)?;
    let base = merge_base(dir, &start, &end).ok_or_else(|| {
        InputError::new(format!("the two ends of `{range}` have no commit in common"))
            .hint("In a shallow clone, run `git fetch --unshallow` first.")
    })?;
    Ok((base, end))
}

pub fn merge_base(dir: &Path, one: &str, other: &str) -> Option<String> {
    let base = output(dir, &["merge-base", one, other]).ok()?;
    Some(String::from_utf8_lossy(&base).trim().to_owned())
}

pub fn commits(dir: &Path, base: &str, end: &str) -> Result<Vec<Commit>> {
    let list = output(dir, &["rev-list", "--parents", end, "--not", base, "--"])?;
    let commit = |line: &str| {
        let mut ids = line.split(' ').map(String::from);
        Some(Commit { id: ids.next()?, parents: ids.collect() })
    };
    Ok(String::from_utf8_lossy(&list).lines().filter_map(commit).collect())
}

/// Each path below `dir` that differs, with what the two commits have there.
pub fn between(dir: &Path, old: &str, new: &str) -> Result<Changes> {
    let options = ["-r", "-z", "--raw", "--no-renames", "--relative", "--ignore-submodules=none"];
    parse_changes(&output(dir, &[&["diff-tree"], &options[..], &[old, new, "--"]].concat())?)
}

/// Parses what `diff-tree -z --raw` prints.
pub(super) fn parse_changes(raw: &[u8]) -> Result<Changes> {
    let malformed = || Error::Failed("git listed its changes in a form that is not known".into());
    let mut fields = raw.split(|&byte| byte == 0);
    let mut changes = Changes::new();
    while let Some([b':', header @ ..]) = fields.next() {
        let header = String::from_utf8_lossy(header);
        let [old_mode, new_mode, old, new, _] = header.split(' ').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let blob = |(mode, id): (&str, &str)| {
            let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode != 0)?;
            Some(Blob { mode, id: id.to_owned() })
        };
        let path = RelPath::new(fields.next().ok_or_else(malformed)?)?;
        changes.insert(path, [(old_mode, old), (new_mode, new)].map(blob));
    }
    Ok(changes)
}

/// The merge of base, ours and theirs, where at most one side changed it.
pub fn merge_whole<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == base { Some(theirs) } else { (theirs == base || theirs == ours).then_some(ours) }
}

/// The three-way merge of text, if it has no conflict.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Option<Vec<u8>>> {
    // The texts may have secrets in them.
    let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    for (name, text) in [("base", base), ("ours", ours), ("theirs", theirs)] {
        std::fs::write(dir.path().join(name), text)?;
    }
    Ok(output(dir.path(), &["merge-file", "--stdout", "--quiet", "ours", "base", "theirs"]).ok())
}

/// Whether one of these SSH keys signed the commit.
pub fn is_signed_by(dir: &Path, commit: &str, keys: &[String]) -> Result<bool> {
    if keys.is_empty() {
        return Ok(false);
    }
    let signers = tempfile::NamedTempFile::new()?;
    std::fs::write(
        &signers,
        keys.iter().map(|key| format!("trusted {key}\n")).collect::<String>(),
    )?;
    let allowed = format!("gpg.ssh.allowedSignersFile={}", signers.path().display());
    // The repository's config names the programs that check signatures, so each is named here.
    let settings = [
        &allowed,
        "gpg.ssh.program=ssh-keygen",
        "gpg.openpgp.program=false",
        "gpg.x509.program=false",
        "gpg.minTrustLevel=fully",
    ];
    let mut arguments: Vec<_> = settings.iter().flat_map(|setting| ["-c", setting]).collect();
    arguments.extend(["verify-commit", commit]);
    Ok(output(dir, &arguments).is_ok())
}

/// What an index file stages, without the times that git refreshes in it.
pub fn staged_in(dir: &Path, index: &[u8]) -> Option<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().ok()?;
    std::fs::write(&file, index).ok()?;
    let mut git = command(dir, &["ls-files", "--stage", "-z"]);
    let listed = git.env("GIT_INDEX_FILE", file.path()).output().ok()?;
    listed.status.success().then_some(listed.stdout)
}

/// Whether a path in a git directory is in its object store, where nothing changes under its name.
pub fn is_object(path: &RelPath) -> bool {
    let mut inside = path.names_in_git();
    inside.find(|name| matches!(*name, b"objects" | b"refs" | b"logs")) == Some(b"objects")
}
