//! The forms that a policy's YAML may take, and its faults in plain words.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter};

use crate::types::{InputError, nearest};

const MAX_DEPTH: usize = 16;
const QUOTING_HINT: &str =
    "Put quotes around an entry that starts with `*` or `!`, and indent with spaces.";

/// Reads YAML that has no aliases or tags. `None` if it holds only comments.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<Option<T>, InputError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_aliases: 0, max_depth: MAX_DEPTH },
        strict_booleans: true,
        reject_unsupported_tags: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(explain)
}

/// Each entry with its line. It fails if there are more than `limit`.
pub fn with_lines(
    entries: Spanned<Entries>,
    limit: usize,
) -> Result<Vec<(String, usize)>, InputError> {
    let line = line_of(&entries);
    match entries.value {
        Entries::One(entry) => Ok(vec![(entry, line)]),
        Entries::Many(all) if all.len() > limit => {
            let cause = format!("this list has {} entries, and the limit is {limit}", all.len());
            Err(InputError::new(cause).at_line(line))
        }
        Entries::Many(all) => Ok(all.iter().map(|one| (one.value.clone(), line_of(one))).collect()),
    }
}

pub fn line_of<T>(value: &Spanned<T>) -> usize {
    value.referenced.line() as usize
}

/// Rewords the YAML parser's error for the author of a policy.
fn explain(error: Error) -> InputError {
    let plain = || InputError::new(UserMessageFormatter.format_message(&error));
    let explained = match &error {
        Error::SerdeUnknownField { field, expected, .. } => {
            let keys = expected.iter().copied().filter(|key| key.starts_with(char::is_lowercase));
            InputError::new(format!("unknown key `{field}`")).hint(
                match nearest(field, keys.clone()) {
                    Some(meant) => format!("Did you mean `{meant}`?"),
                    None => format!("The keys here are {}.", keys.collect::<Vec<_>>().join(", ")),
                },
            )
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            InputError::new(format!("the policy nests deeper than the limit of {MAX_DEPTH}"))
        }
        Error::Budget { breach: BudgetBreach::Aliases { .. }, .. }
        | Error::UnknownAnchor { .. } => {
            InputError::new("`*` starts a YAML alias, which a policy may not use")
                .hint(QUOTING_HINT)
        }
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            InputError::new("this must be a list").hint("Write it as [first, second].")
        }
        Error::InvalidScalar { ty: "u32", .. } => InputError::new("this must be a whole number")
            .hint("Write it in digits, with no quotes."),
        Error::UnsupportedTag { .. } | Error::ExternalMessage { .. } => plain().hint(QUOTING_HINT),
        _ => plain(),
    };
    InputError { line: error.location().map(|at| at.line() as usize), ..explained }
}

/// Reads a key that has nothing after it as the default. That is what is left when its last line is
/// commented out.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Reads a list that was given. A key with nothing after it is an empty list, not the standard one.
pub fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Spanned<Entries>>, D::Error> {
    Spanned::deserialize(deserializer).map(Some)
}

/// One path, or a list of them.
pub enum Entries {
    One(String),
    Many(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntriesVisitor)
    }
}

struct EntriesVisitor;

impl<'de> Visitor<'de> for EntriesVisitor {
    type Value = Entries;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path or a list of paths")
    }

    fn visit_unit<E>(self) -> Result<Entries, E> {
        Ok(Entries::Many(Vec::new()))
    }

    fn visit_str<E>(self, entry: &str) -> Result<Entries, E> {
        Ok(Entries::One(entry.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<Entries, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(entries)).map(Entries::Many)
    }
}
