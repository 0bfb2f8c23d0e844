//! `git-remote`: the remote helper that git starts in a run. gitremote-helpers(7) has the protocol.

use std::io::{self, BufRead, Write};

use clap::Args;

use crate::cli::{Context, Exit};
use crate::git::transport::{Fetch, Listing, ObjectId, Push};
use crate::ops::remote::helper::{Helper, Refspec};
use crate::types::{Error, Result};

/// Fetch and push for git inside a run
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs git-remote origin https://example.com/project.git")]
pub struct GitRemote {
    remote: String,
    url: String,
}

/// What git has set with its `option` command.
#[derive(Default)]
struct Options {
    fetch: Fetch,
    push: Push,
    /// The refs whose value git has compared with the one that `--force-with-lease` expects.
    leased: Vec<String>,
    wants_format: bool,
}

impl GitRemote {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let mut helper = Helper::new(&invocation, self.remote, self.url)?;
        let mut options = Options::default();
        let mut lines = io::stdin().lock().lines();
        let mut out = io::BufWriter::new(io::stdout().lock());
        while let Some(line) = lines.next().transpose()?.filter(|line| !line.is_empty()) {
            match line.split_once(' ').unwrap_or((&line, "")) {
                ("capabilities", _) => writeln!(out, "fetch\npush\noption\nobject-format\n")?,
                ("option", option) => writeln!(out, "{}", options.set(option))?,
                ("list", purpose) => {
                    let is_for_push = purpose == "for-push";
                    write_listing(&mut out, helper.list(is_for_push)?, &options, is_for_push)?;
                }
                ("fetch", first) => {
                    let id = |line: &String| line.split(' ').next().unwrap_or_default().parse();
                    let wanted: Result<Vec<ObjectId>, _> =
                        batch(first, &mut lines)?.iter().map(id).collect();
                    helper.fetch(&wanted?, &options.fetch)?;
                    writeln!(out)?;
                }
                ("push", first) => push(&mut out, &helper, &batch(first, &mut lines)?, &options)?,
                _ => return Err(Error::input(format!("git sent the unknown command `{line}`"))),
            }
            out.flush()?;
        }
        Ok(Exit::Done)
    }
}

/// The arguments of a series of one command, which ends at an empty line.
fn batch(first: &str, lines: impl Iterator<Item = io::Result<String>>) -> Result<Vec<String>> {
    let mut all = vec![first.to_owned()];
    for line in lines {
        let line = line?;
        let Some((_, arguments)) = line.split_once(' ') else { break };
        all.push(arguments.to_owned());
    }
    Ok(all)
}

impl Options {
    /// Takes in one option, and returns the reply to it.
    fn set(&mut self, option: &str) -> &'static str {
        let (name, value) = option.split_once(' ').unwrap_or((option, "true"));
        let value = unquote(value);
        let is_on = value == "true";
        match name {
            "depth" => match value.parse() {
                Ok(depth) => self.fetch.depth = Some(depth).filter(|depth| *depth > 0),
                Err(_) => return "error it is not a number",
            },
            "deepen-relative" => self.fetch.deepens = is_on,
            "deepen-since" => self.fetch.shallow_since = Some(value),
            "deepen-not" => self.fetch.shallow_exclude.push(value),
            "update-shallow" => self.fetch.update_shallow = is_on,
            "filter" => self.fetch.filter = Some(value),
            "refetch" => self.fetch.refetch = is_on,
            "atomic" => self.push.atomic = is_on,
            "dry-run" => self.push.dry_run = is_on,
            "push-option" => self.push.options.push(value),
            "cas" => self.leased.extend(value.split(':').next().map(String::from)),
            "object-format" => self.wants_format = true,
            "pushcert" if value == "if-asked" => {}
            "progress" | "verbosity" | "from-promisor" | "force-if-includes" => {}
            _ => return "unsupported",
        }
        "ok"
    }
}

/// Undoes git's quoting of a value that has special characters.
fn unquote(value: &str) -> String {
    let Some(mut rest) = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return value.to_owned();
    };
    let mut bytes = Vec::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let octal = escaped.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        let letter = escaped.bytes().next().map(|byte| if byte == b't' { b'\t' } else { byte });
        bytes.extend(octal.or(letter));
        rest = escaped.get(if octal.is_some() { 3 } else { 1 }..).unwrap_or_default();
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

fn write_listing(
    out: &mut dyn Write,
    listing: &Listing,
    options: &Options,
    is_for_push: bool,
) -> io::Result<()> {
    if let Some(id) = listing.refs.values().next().filter(|_| options.wants_format) {
        writeln!(out, ":object-format {}", id.format())?;
    }
    // Git wants what a tag points at right after the tag.
    for (name, id) in listing.refs.iter().filter(|(name, _)| !name.ends_with("^{}")) {
        match (name.as_str(), &listing.head) {
            ("HEAD", _) if is_for_push => {}
            ("HEAD", Some(head)) if listing.refs.contains_key(head.as_str()) => {
                writeln!(out, "@{head} HEAD")?;
            }
            _ => writeln!(out, "{id} {name}")?,
        }
        if let Some(id) = listing.refs.get(&format!("{name}^{{}}")).filter(|_| !is_for_push) {
            writeln!(out, "{id} {name}^{{}}")?;
        }
    }
    writeln!(out)
}

fn push(out: &mut dyn Write, helper: &Helper, lines: &[String], options: &Options) -> Result<()> {
    let refspec = |line: &String| {
        let (source, name) = line.rsplit_once(':').unwrap_or(("", line));
        let is_forced = source.starts_with('+') || options.leased.iter().any(|it| it == name);
        let source = source.trim_start_matches('+').to_owned();
        Ok(Refspec { source, name: name.parse()?, is_forced })
    };
    let refspecs = lines.iter().map(refspec).collect::<Result<Vec<_>>>()?;
    let pushed = helper.push(&refspecs, &options.push)?;
    for message in &pushed.messages {
        writeln!(io::stderr(), "{message}")?;
    }
    for Refspec { name, .. } in &refspecs {
        match pushed.rejected.get(name) {
            Some(reason) => writeln!(out, "error {name} {reason}")?,
            None => writeln!(out, "ok {name}")?,
        }
    }
    Ok(writeln!(out)?)
}
