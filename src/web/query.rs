//! What a page's address says after its `?`.

use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::types::{Error, RelPath, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub struct Query<'a>(pub &'a str);

impl Query<'_> {
    /// A parameter's decoded value. An empty one counts as none.
    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let value = self.0.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty()).map(|value| percent_decode_str(value).collect())
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.bytes(name).map(|bytes| parse(&String::from_utf8_lossy(&bytes), name)).transpose()
    }

    pub fn path(&self) -> Result<Option<RelPath>> {
        Ok(self.bytes("path").map(RelPath::new).transpose()?)
    }

    /// The same without these parameters.
    pub fn without(&self, names: &[&str]) -> String {
        let is_other =
            |pair: &&str| pair.split_once('=').is_some_and(|(key, _)| !names.contains(&key));
        self.0.split('&').filter(is_other).map(|pair| format!("{pair}&")).collect()
    }

    /// The same with one value replaced, from the `?` on.
    pub fn with(&self, name: &str, value: impl ToString) -> String {
        format!("?{}{name}={}", self.without(&[name]), escape(value.to_string()))
    }
}

pub fn parse<T: FromStr>(text: &str, what: &str) -> Result<T> {
    text.parse().map_err(|_| Error::input(format!("`{text}` is not a valid {what}")))
}

/// Percent-encodes a value. It takes bytes, since paths need not be UTF-8.
pub fn escape(value: impl AsRef<[u8]>) -> String {
    percent_encode(value.as_ref(), ESCAPED).to_string()
}
