//! The net effect of some entries, as a patch in git's format.

use std::io::{self, Write};
use std::time::Duration;

use super::{binary, lines};
use crate::ledger::{Entry, Step, Stored, Version, Versions, net_steps};
use crate::policy::task_of_note;
use crate::types::{Content, RelPath, printable};

/// Larger files count as binary.
const LARGEST: u64 = 8 << 20;

/// Writes a diff for a person to read. Binary files are only named.
pub fn write_diff(versions: &Versions, entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
    net_steps(entries).iter().try_for_each(|step| write_step(versions, step, false, out))
}

/// Writes a patch for `git apply`, binary files included. It leaves out `.git`, which git refuses
/// to patch, and tasks' notes, which a clone does not have.
pub fn write_patch(versions: &Versions, entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
    let mut steps = net_steps(entries);
    steps.retain(|step| !step.path.is_in_git_dir());
    steps.retain(|step| task_of_note(&step.path).is_none());
    steps.iter().try_for_each(|step| write_step(versions, step, true, out))
}

fn write_step(
    versions: &Versions,
    step: &Step,
    for_git_apply: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    // Git knows only files and symlinks.
    let [old, new] = [step.before, step.after].map(|it| it.filter(|it| it.content.is_some()));
    if old.zip(new).is_some_and(|(old, new)| old.mode.kind() != new.mode.kind()) {
        write_file(versions, &step.path, old, None, for_git_apply, out)?;
        return write_file(versions, &step.path, None, new, for_git_apply, out);
    }
    write_file(versions, &step.path, old, new, for_git_apply, out)
}

fn git_mode(version: Version) -> String {
    format!("{:o}", version.mode.in_git().0)
}

/// The path under `a/` or `b/`, quoted as git does if it is not plain ASCII. For a person, the
/// letters of other scripts are plain too.
fn quoted(side: &str, path: &RelPath, for_git_apply: bool) -> String {
    let keeps_letters = !for_git_apply && printable(path).as_bytes() == path.as_bytes();
    let is_plain = |byte: &u8| {
        byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\')
            || keeps_letters && !byte.is_ascii()
    };
    let escape = |byte: &u8| {
        if is_plain(byte) || *byte == b' ' { vec![*byte] } else { format!("\\{byte:03o}").into() }
    };
    let name: Vec<_> = path.as_bytes().iter().flat_map(escape).collect();
    let name = String::from_utf8_lossy(&name);
    if path.as_bytes().iter().all(is_plain) {
        format!("{side}/{name}")
    } else {
        format!("\"{side}/{name}\"")
    }
}

fn write_file(
    versions: &Versions,
    path: &RelPath,
    old: Option<Version>,
    new: Option<Version>,
    for_git_apply: bool,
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
    let a = quoted("a", path, for_git_apply);
    let b = quoted("b", path, for_git_apply);
    writeln!(out, "diff --git {a} {b}")?;
    match modes {
        (None, Some(mode)) => writeln!(out, "new file mode {mode}")?,
        (Some(mode), None) => writeln!(out, "deleted file mode {mode}")?,
        (Some(from), Some(to)) if from != to => writeln!(out, "old mode {from}\nnew mode {to}")?,
        _ => {}
    }

    let a = if old.is_some() { &a } else { "/dev/null" };
    let b = if new.is_some() { &b } else { "/dev/null" };
    let text = |stored: &Option<Stored>| match stored {
        Some(stored) if stored.size() > LARGEST => Ok(None),
        Some(stored) => stored
            .read(0, usize::MAX)
            .map(|bytes| Some(bytes.into_owned()).filter(|it| !it.contains(&0))),
        None => Ok(Some(Vec::new())),
    };
    let [old_text, new_text] = &contents;
    match text(old_text)?.zip(text(new_text)?) {
        _ if old_digest == new_digest => Ok(()),
        None if for_git_apply => {
            let [old, new] = contents.each_ref().map(|it| it.as_ref().map(|it| it as &dyn Content));
            let ids = (binary::blob_id(old)?, binary::blob_id(new)?);
            writeln!(out, "index {}..{}\nGIT binary patch", ids.0, ids.1)?;
            let nothing = Vec::new();
            [new, old].iter().try_for_each(|it| binary::write_literal(it.unwrap_or(&nothing), out))
        }
        None => writeln!(out, "Binary files {a} and {b} differ"),
        Some((old, new)) => {
            if let Some((from, to)) = line_ends(&old).zip(line_ends(&new))
                && from != to
                && !for_git_apply
            {
                writeln!(out, "line ends change from {from} to {to}")?;
            }
            write_hunks(&format!("--- {a}\n+++ {b}"), &old, &new, out)
        }
    }
}

/// How a text's lines end, if any does.
fn line_ends(text: &[u8]) -> Option<&'static str> {
    let ended = lines::split(text).into_iter().filter(|line| line.ends_with(b"\n"));
    let kinds = ended.map(|line| if line.ends_with(b"\r\n") { "CRLF" } else { "LF" });
    kinds.reduce(|all, next| if all == next { all } else { "both" })
}

/// Writes the unified diff of two texts, after `header` if they differ.
fn write_hunks(header: &str, old: &[u8], new: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let old = lines::split(old);
    let new = lines::split(new);
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .newline_terminated(true)
        .diff_slices(&old, &new);
    for (number, hunk) in diff.unified_diff().iter_hunks().enumerate() {
        if number == 0 {
            writeln!(out, "{header}")?;
        }
        writeln!(out, "{}", hunk.header())?;
        // The library's own writer takes a last `\r` for a line end.
        for change in hunk.iter_changes() {
            write!(out, "{}", change.tag())?;
            out.write_all(change.value())?;
            if !change.value().ends_with(b"\n") {
                writeln!(out, "\n\\ No newline at end of file")?;
            }
        }
    }
    Ok(())
}
