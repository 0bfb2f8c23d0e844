//! The `rules` section of a policy, as it is written. `inspect` gives it its meaning.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use crate::types::Domains;

/// Settings by the id of a built-in rule, of a group of them, or of a rule of the project's own.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Spanned<Entry>>")]
pub struct RuleSettings {
    pub by_id: BTreeMap<String, RuleSetting>,
    /// The policy's, which a rule's paths may name.
    pub domains: Domains,
}

impl From<BTreeMap<String, Spanned<Entry>>> for RuleSettings {
    fn from(entries: BTreeMap<String, Spanned<Entry>>) -> Self {
        let by_id = entries.into_iter().map(|(id, entry)| {
            (id, RuleSetting { line: entry.referenced.line() as usize, ..entry.value.0 })
        });
        Self { by_id: by_id.collect(), domains: Domains::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Level {
    Off,
    Warn,
    Refuse,
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match word.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "warn" => Ok(Self::Warn),
            "refuse" => Ok(Self::Refuse),
            _ => Err(format!("`{word}` is not an action; write refuse, warn or off")),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleSetting {
    /// Where the policy has it.
    #[serde(skip)]
    pub line: usize,
    pub action: Option<Level>,
    /// Where the rule applies; everywhere if empty.
    pub paths: Words,
    /// Where `action` gives way to another. The strictest list that holds a path decides.
    pub refuse: Words,
    pub warn: Words,
    pub off: Words,
    /// A regular expression that no added line may match.
    pub forbid: Option<String>,
    /// An ast-grep pattern that no added code may match.
    pub pattern: Option<String>,
    /// The languages that `pattern` is written in.
    pub language: Words,
    /// The text of a gitleaks rule file. It is here, not in a file, so that it is signed.
    pub gitleaks: Option<String>,
    pub message: Option<String>,
}

/// A setting in full, or its action alone.
struct Entry(RuleSetting);

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = RuleSetting;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("refuse, warn, off, or a rule's settings")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<RuleSetting, E> {
                let action = Level::deserialize(word.into_deserializer())?;
                Ok(RuleSetting { action: Some(action), ..RuleSetting::default() })
            }

            // YAML 1.1 reads a bare `off` as false.
            fn visit_bool<E: de::Error>(self, on: bool) -> Result<RuleSetting, E> {
                self.visit_str(if on { "true" } else { "off" })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<RuleSetting, A::Error> {
                RuleSetting::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// One word or a list of them.
#[derive(Clone, Debug, Default)]
pub struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text or a list")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Vec<String>, E> {
                Ok(vec![word.to_owned()])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<String>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}
