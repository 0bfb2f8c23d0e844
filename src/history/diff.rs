//! The net effect of some entries, as a patch in git's format.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use crate::ledger::{Entry, Version, Versions};
use crate::types::{Content, RelPath};

/// Larger files are named, not shown.
const LARGEST: u64 = 8 << 20;

/// For each path, what it held before the first entry and after the last.
fn net_changes(entries: &[Entry]) -> BTreeMap<&RelPath, (Option<Version>, Option<Version>)> {
    let mut paths = BTreeMap::new();
    for entry in entries.iter().filter(|entry| entry.mode.or(entry.before_mode).is_some()) {
        let moved = entry.from.iter().map(|from| (from, entry.new_version(), None));
        let changed =
            entry.path.iter().map(|path| (path, entry.old_version(), entry.new_version()));
        for (path, old, new) in moved.chain(changed) {
            paths.entry(path).or_insert((old, None)).1 = new;
        }
    }
    paths
}

pub fn write_diff(versions: &Versions, entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
    for (path, (old, new)) in net_changes(entries) {
        // Git knows only files and symlinks.
        let [old, new] =
            [old, new].map(|version| version.filter(|version| version.content.is_some()));
        if old.zip(new).is_some_and(|(old, new)| old.mode.kind() != new.mode.kind()) {
            write_file(versions, path, (old, None), out)?;
            write_file(versions, path, (None, new), out)?;
        } else {
            write_file(versions, path, (old, new), out)?;
        }
    }
    Ok(())
}

fn git_mode(version: Version) -> &'static str {
    match version.mode {
        mode if mode.kind().is_symlink() => "120000",
        mode if mode.0 & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

/// Quoted as git quotes a path that is not plain ASCII.
fn quoted(side: &str, path: &RelPath) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
    let escape = |byte: &u8| {
        if is_plain(byte) || *byte == b' ' {
            char::from(*byte).to_string()
        } else {
            format!("\\{byte:03o}")
        }
    };
    let name: String = path.as_bytes().iter().map(escape).collect();
    if path.as_bytes().iter().all(is_plain) {
        format!("{side}/{name}")
    } else {
        format!("\"{side}/{name}\"")
    }
}

fn write_file(
    versions: &Versions,
    path: &RelPath,
    (old, new): (Option<Version>, Option<Version>),
    out: &mut dyn Write,
) -> io::Result<()> {
    let stored = |version: Option<Version>| {
        version.and_then(|it| it.content).map(|it| versions.get(&it)).transpose()
    };
    let contents = [stored(old)?, stored(new)?];
    let [old_digest, new_digest] =
        contents.each_ref().map(|it| it.as_ref().map(|stored| stored.digest));
    let modes = (old.map(git_mode), new.map(git_mode));
    if old_digest == new_digest && modes.0 == modes.1 {
        return Ok(());
    }
    let (a, b) = (quoted("a", path), quoted("b", path));
    writeln!(out, "diff --git {a} {b}")?;
    match modes {
        (None, Some(mode)) => writeln!(out, "new file mode {mode}")?,
        (Some(mode), None) => writeln!(out, "deleted file mode {mode}")?,
        (Some(from), Some(to)) if from != to => writeln!(out, "old mode {from}\nnew mode {to}")?,
        _ => {}
    }

    let (a, b) = (
        if old.is_some() { &a } else { "/dev/null" },
        if new.is_some() { &b } else { "/dev/null" },
    );
    let text = |stored: &Option<crate::ledger::Stored>| match stored {
        Some(stored) if stored.size() > LARGEST => Ok(None),
        Some(stored) => stored
            .read(0, usize::MAX)
            .map(|bytes| Some(bytes.into_owned()).filter(|it| !it.contains(&0))),
        None => Ok(Some(Vec::new())),
    };
    let [old_text, new_text] = &contents;
    match text(old_text)?.zip(text(new_text)?) {
        _ if old_digest == new_digest => Ok(()),
        None => writeln!(out, "Binary files {a} and {b} differ"),
        Some((old, new)) => {
            let (old, new): (Vec<_>, Vec<_>) = (lines(&old).collect(), lines(&new).collect());
            let diff = similar::TextDiff::configure()
                .timeout(Duration::from_secs(2))
                .newline_terminated(true)
                .diff_slices(&old, &new);
            diff.unified_diff().header(a, b).to_writer(out)
        }
    }
}

/// Only `\n` ends a line for git.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}
