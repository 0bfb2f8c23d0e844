//! Carries renewed tokens out of a login file that can say more than tokens.
//!
//! Such a file may name a command that prints a key, or the model's URL. If a run could change
//! those, it would steer the agent outside. So what it adds stays in its own copy.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;

use super::file::read_small;
use crate::sandbox::paths::{modified, replace};

/// Words in the name of a value that a renewal changes.
const RENEWED: [&str; 5] = ["access", "apikey", "expir", "refresh", "token"];

pub struct Renewal {
    pub(super) real: PathBuf,
    pub(super) copy: PathBuf,
    /// Exists, where no run can see it, while the copy is one of a real file.
    pub(super) marker: PathBuf,
}

impl Renewal {
    /// Copies the real file in if it is the newer, and otherwise takes the copy's tokens.
    pub(super) fn reconcile(&self) -> io::Result<()> {
        let inside = modified(&self.copy).filter(|time| *time <= SystemTime::now());
        match (modified(&self.real), inside) {
            // The user has logged out.
            (None, _) if self.marker.exists() && !self.real.exists() => {
                inside.map_or(Ok(()), |_| fs::remove_file(&self.copy))?;
                fs::remove_file(&self.marker)
            }
            (Some(outside), Some(inside)) if inside > outside => self.take_tokens(inside),
            (Some(outside), inside) if inside != Some(outside) => {
                replace(&self.copy, &mut File::open(&self.real)?, outside)?;
                fs::write(&self.marker, "")
            }
            _ => Ok(()),
        }
    }

    fn take_tokens(&self, changed: SystemTime) -> io::Result<()> {
        let json = |path: &Path| serde_json::from_slice::<Value>(&read_small(path)?).ok();
        let Some((old, new)) = json(&self.real).zip(json(&self.copy)) else { return Ok(()) };
        let mut renewed = old.clone();
        renew(&mut renewed, &new);
        if renewed != old {
            // With the copy's time it is not copied back in, over what the run has added.
            replace(&self.real, &mut serde_json::to_vec_pretty(&renewed)?.as_slice(), changed)?;
        }
        Ok(())
    }
}

/// Gives `old` the tokens that `new` has in the same places. An object takes all of its own or
/// none, since an expiry belongs to its token.
fn renew(old: &mut Value, new: &Value) {
    match (old, new) {
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter_mut().zip(new).for_each(|(old, new)| renew(old, new));
        }
        (Value::Object(old), Value::Object(new)) => {
            let mut changes = Vec::new();
            let mut is_same_login = true;
            for (key, old) in old.iter_mut() {
                let Some(new) = new.get(key).filter(|new| *new != &*old) else { continue };
                if old.is_object() || old.is_array() {
                    renew(old, new);
                } else if RENEWED.iter().any(|word| key.to_lowercase().contains(word)) {
                    is_same_login &= is_token(old) && is_token(new);
                    changes.push((old, new));
                } else {
                    // Another name, type or address makes it another login. A time does not.
                    is_same_login &= old.is_number() || key.ends_with("At");
                }
            }
            if is_same_login {
                changes.into_iter().for_each(|(old, new)| old.clone_from(new));
            }
        }
        _ => {}
    }
}

/// Whether a value is a number or an opaque word: no command, URL, path or list of settings.
fn is_token(value: &Value) -> bool {
    let is_opaque = |text: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~+/:".contains(c);
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_')
            && text.trim_end_matches('=').chars().all(is_allowed)
            && !text.contains(":/")
    };
    value.is_number() || value.as_str().is_some_and(is_opaque)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_renewed_tokens_come_out() {
        let login = |access: &str, expires: u8, url: &str| json!({"a": [{"access": access, "expires": expires, "baseUrl": url}]});
        let old = login("one", 1, "https://a.test");
        let after = |new: Value| {
            let mut renewed = old.clone();
            renew(&mut renewed, &new);
            renewed
        };
        let new = login("workos:ey.J-_w==", 2, "https://a.test");
        assert_eq!(after(new.clone()), new);
        for access in ["!touch x", "$HOME", "https://b.test", "a;proxy-ep=b.test", "/bin/sh", ""] {
            assert_eq!(after(login(access, 2, "https://a.test")), old, "{access}");
        }
        assert_eq!(after(login("two", 2, "https://b.test")), old);
        assert_eq!(after(json!({"b": {"access": "two"}})), old);
    }
}
