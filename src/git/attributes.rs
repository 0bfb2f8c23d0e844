//! Attributes that choose one of the programs in a person's config, and Git LFS's pointers.

use std::collections::BTreeSet;
use std::path::Path;

use super::output;
use crate::types::{Digest, Result, printable};

/// The first driver that `new` names and `old` does not, if the config at `dir` has a program for
/// it. Git LFS is left out: it only stores what it is given.
pub fn new_driver(dir: &Path, old: &[u8], new: &[u8]) -> Result<Option<String>> {
    let added = &drivers(new) - &drivers(old);
    if added.is_empty() {
        return Ok(None);
    }
    let keys = output(dir, &["config", "--list", "--name-only", "-z"])?;
    let has_program = |(kind, name): &&(&[u8], &[u8])| {
        let section = [kind, &b"."[..], name, b"."].concat();
        keys.split(|&byte| byte == 0).filter_map(|key| key.strip_prefix(&section[..])).any(|key| {
            matches!(key, b"clean" | b"smudge" | b"process" | b"textconv" | b"command" | b"driver")
        })
    };
    let found = added.iter().find(has_program);
    Ok(found.map(|(kind, name)| format!("{}={}", printable(kind), printable(name))))
}

/// Each driver that an attributes file names, as its kind and its name.
fn drivers(text: &[u8]) -> BTreeSet<(&[u8], &[u8])> {
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    lines
        .flat_map(|line| line.split(|byte| byte.is_ascii_whitespace() || b"\"\0".contains(byte)))
        .filter_map(|word| {
            let mut parts = word.splitn(2, |&byte| byte == b'=');
            parts.next().zip(parts.next())
        })
        .filter(|(kind, name)| matches!(*kind, b"filter" | b"diff" | b"merge") && *name != b"lfs")
        .collect()
}

/// The SHA-256 of the file that a blob stands for, if it is a Git LFS pointer.
pub fn lfs_object(blob: &[u8]) -> Option<Digest> {
    let rest = blob.strip_prefix(b"version https://git-lfs.github.com/spec/v1\noid sha256:")?;
    let (digest, size) = std::str::from_utf8(rest).ok()?.split_once("\nsize ")?;
    size.strip_suffix('\n')?.parse::<u64>().ok().and(digest.parse().ok())
}
