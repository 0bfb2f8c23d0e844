//! The names under which editors and tools keep files that are not meant to stay.
//!
//! A real file taken for a temporary one lands late, and a temporary one taken for real breaks a
//! save. So a loose pattern also asks for O_EXCL, for random-looking letters, or for a sibling.

use serde::{Deserialize, Serialize};

use crate::types::RelPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Temporary {
    /// An editor's unsaved buffer.
    Swap,
    /// The previous version, kept during or after a save.
    Backup,
    /// A marker or a probe, with no content of value.
    Lock,
    /// Soon renamed to a real name, or removed.
    Staging,
}

type Exists<'a> = &'a dyn Fn(&[u8]) -> bool;

/// Real names' endings that fit a six-letter template, even beside a file with the rest of the name.
const WORDS: &str = "backup bundle client common config darwin deploy devel docker dotnet editor \
    export global golang hidden ignore legacy module native nodejs python readme remote sample \
    schema secret server shared source stable static system ubuntu vercel worker \
    objects offline openapi openbsd openssl openwrt options origins outlang outline outputs overlay \
    sedatives sedentary sediments sedscript seduction seductive";

/// What kind of temporary file a new name is, if any. See [`super::Policy::temporary`].
pub fn recognise(name: &[u8], exclusive: bool, exists: Exists) -> Option<Temporary> {
    if is_lock(name, exclusive, exists) {
        Some(Temporary::Lock)
    } else if is_swap(name, exists) {
        Some(Temporary::Swap)
    } else if (name.len() > 1 && name.ends_with(b"~")) || name.ends_with(b"___jb_old___") {
        Some(Temporary::Backup)
    } else {
        let staging = staged_for(name, exclusive, exists).is_some()
            || is_scratch(name)
            || (exclusive && is_random_name(name));
        staging.then_some(Temporary::Staging)
    }
}

/// The real name that a staging file stands for, when its own name tells.
pub fn staging_target(path: &RelPath) -> Option<RelPath> {
    let target = staged_for(path.name(), true, &|_| true)?;
    (!matches!(target, b"" | b"." | b"..")).then(|| path.parent().join(target))
}

/// Whether an agent's own sandbox makes this name, empty, to mount something over it.
pub fn is_placeholder(path: &RelPath, is_dir: bool) -> bool {
    const FILES: &str = ".bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules \
        .ripgreprc .mcp.json .vscode .idea .claude";
    const DIRECTORIES: &str = ".claude .agents .codex .aws .vscode .idea";
    let mut names = path.names().rev();
    match [names.next(), names.next(), names.next(), names.next()].map(Option::unwrap_or_default) {
        [_, b".claude", ..] => true,
        [b"config.lock" | b"config.worktree", b".git", ..] => !is_dir,
        [b"alternates", b"info", b"objects", b".git"] => !is_dir,
        [name, ..] => is_listed(name, if is_dir { DIRECTORIES } else { FILES }),
    }
}

fn is_lock(name: &[u8], exclusive: bool, exists: Exists) -> bool {
    // vim probes with 4913, then adds 123 for as long as the name is taken.
    let number = std::str::from_utf8(name).ok().and_then(|text| text.parse::<u32>().ok());
    let is_probe = |number: u32| {
        number == 4913
            || (number % 123 == 4913 % 123
                && number > 4913
                && exists((number - 123).to_string().as_bytes()))
    };
    (name.len() > 2 && name.starts_with(b".#"))
        || (name.starts_with(b".~lock.") && name.ends_with(b"#"))
        || (exclusive && name.ends_with(b"-go-tmp-umask"))
        || (exclusive && number.is_some_and(is_probe))
}

fn is_swap(name: &[u8], exists: Exists) -> bool {
    match name {
        [b'#', _, .., b'#'] => true,
        [b'.', ..] => match split_extension(name) {
            Some((_, [b's', b'w', b'a'..=b'z'] | b"swpx" | b"kate-swp")) => true,
            _ => is_nano_save(name, exists),
        },
        _ => is_nano_save(name, exists),
    }
}

/// Whether `name` is what nano writes when it is killed: `NAME.save`, then `NAME.save.1`.
fn is_nano_save(name: &[u8], exists: Exists) -> bool {
    let numbered = split_extension(name).filter(|(_, number)| is_number(number));
    numbered.map_or(name, |(stem, _)| stem).strip_suffix(b".save").is_some_and(exists)
}

/// The real name inside a staging file's name, for the templates that have one.
fn staged_for<'a>(name: &'a [u8], exclusive: bool, exists: Exists) -> Option<&'a [u8]> {
    if let Some(target) = name.strip_suffix(b"___jb_tmp___") {
        return Some(target);
    }
    // git: its lock for changing the one tracked file that it edits, and `git apply`'s NAME~PID.
    if exclusive && name == b".gitmodules.lock" {
        return Some(b".gitmodules");
    }
    if let Some((target, pid)) = memchr::memrchr(b'~', name).map(|at| name.split_at(at))
        && exclusive
        && pid.get(1..).is_some_and(is_number)
        && exists(target)
    {
        return Some(target);
    }
    let (stem, end) = split_extension(name).filter(|(stem, _)| !stem.is_empty())?;
    // Claude Code: NAME.tmp.PID.HEX.
    if let Some((rest, pid)) = split_extension(stem)
        && let Some(target) = rest.strip_suffix(b".tmp")
        && is_number(pid)
        && end.len() >= 8
        && end.iter().all(u8::is_ascii_hexdigit)
    {
        return Some(target);
    }
    // Gemini CLI, and many libraries: NAME.UUID.tmp, or another long run of random hex digits.
    if let Some((target, random)) = split_extension(stem).filter(|_| end == b"tmp")
        && random.len() >= 12
        && random.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
    {
        return Some(target);
    }
    if end == b"vsctmp" || (end == b"tmp" && (exclusive || exists(stem))) {
        return Some(stem);
    }
    // write-file-atomic, which npm and pnpm use, and gofmt: NAME.DIGITS. Rotated logs look alike.
    if is_number(end) && end.len() >= 6 {
        let is_dated = matches!(end.len(), 6 | 8 | 12 | 14) && end.starts_with(b"20");
        let is_package_file = is_listed(stem, "package.json package-lock.json pnpm-lock.yaml");
        if is_package_file || (exists(stem) && !is_dated && !stem.ends_with(b".log")) {
            return Some(stem);
        }
    }
    if !exclusive {
        return None;
    }
    let fits = |letters: &[u8], target: &[u8]| {
        is_template(letters, 6)
            && (!is_wordlike(letters) || (exists(target) && !is_listed(end, WORDS)))
    };
    // rsync: .NAME.XXXXXX, with no second dot before a dot file's name.
    if let Some(target) = stem.strip_prefix(b".")
        && fits(end, target)
        && !(target == b"env" && is_wordlike(end))
    {
        return Some(if !exists(target) && exists(stem) { stem } else { target });
    }
    // patch: NAME.oXXXXXX.
    if end.strip_prefix(b"o").is_some_and(|letters| fits(letters, stem)) {
        return Some(stem);
    }
    // mktemp and Qt: NAME.EXT.XXXXXX.
    let is_mixed =
        end.iter().any(u8::is_ascii_lowercase) && end.iter().skip(1).any(u8::is_ascii_uppercase);
    (is_template(end, 6) && is_mixed && stem.contains(&b'.') && exists(stem)).then_some(stem)
}

/// Whether `name` is a tool's scratch file that is unmistakable without O_EXCL, and says nothing of
/// a real name.
fn is_scratch(name: &[u8]) -> bool {
    // Vite: CONFIG.timestamp-MILLISECONDS-HEX.mjs.
    let is_vite = split_extension(name).is_some_and(|(stem, end)| {
        let stamp = split_extension(stem).and_then(|(_, last)| last.strip_prefix(b"timestamp-"));
        is_listed(end, "mjs cjs js")
            && stamp.and_then(|stamp| stamp.get(..13)).is_some_and(is_number)
    });
    // pnpm: _tmp_PID_HEX.
    let is_pnpm = name.strip_prefix(b"_tmp_").is_some_and(|rest| {
        let random = rest.rsplit(|byte| *byte == b'_').next().unwrap_or_default();
        (8..rest.len()).contains(&random.len())
            && rest.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'_')
    });
    is_vite || is_pnpm
}

/// Whether `name` is a fixed prefix and random letters, as mkstemp and its like make them.
fn is_random_name(name: &[u8]) -> bool {
    let after = |prefix: &str, len| {
        name.strip_prefix(prefix.as_bytes()).filter(|letters| is_template(letters, len))
    };
    // sed, perl, Rust's tempfile, GLib and git's merge drivers; then mktemp.
    let distinct = ["sed", "XX", ".tmp", ".goutputstream-", ".merge_file_"];
    // coreutils replacing a link, binutils, and emacs: prefixes that also begin words.
    let common = ["Cu", "st", "tmp"];
    (distinct.iter().any(|prefix| after(prefix, 6).is_some()) && !is_listed(name, WORDS))
        || after("tmp.", 10).is_some()
        || common.iter().filter_map(|prefix| after(prefix, 6)).any(|letters| !is_wordlike(letters))
        || is_python_temporary(name)
}

/// Whether `name` is from Python's `tempfile`: `tmp`, eight of `a-z0-9_`, and perhaps a suffix.
fn is_python_temporary(name: &[u8]) -> bool {
    let split = name.strip_prefix(b"tmp").and_then(|rest| rest.split_at_checked(8));
    split.is_some_and(|(letters, suffix)| {
        letters.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
            && (suffix.is_empty()
                || (suffix.starts_with(b".") && letters.iter().any(u8::is_ascii_digit)))
    })
}

fn split_extension(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let (stem, end) = name.split_at_checked(memchr::memrchr(b'.', name)?)?;
    Some((stem, end.get(1..)?))
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn is_template(letters: &[u8], len: usize) -> bool {
    letters.len() == len && letters.iter().all(u8::is_ascii_alphanumeric)
}

/// Whether these are small letters and then digits, as in `sample` and `stage2`. Under 1% of random
/// names are.
fn is_wordlike(letters: &[u8]) -> bool {
    letters.iter().skip_while(|byte| byte.is_ascii_lowercase()).all(u8::is_ascii_digit)
}

fn is_listed(name: &[u8], list: &str) -> bool {
    list.split(' ').any(|listed| listed.as_bytes() == name)
}
