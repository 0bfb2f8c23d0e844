//! Who may use the dashboard.
//!
//! A link's code is traded once for a token, which a tab keeps in memory. A tab that reloads has to
//! put its token where the browser may write it to disk, so it gives notice, and trades it too.
//! Whatever a history, a scrollback or a profile holds is therefore spent.

use std::collections::HashMap;
use std::io;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::sign;
use crate::types::Digest;

const LINK: SignedDuration = SignedDuration::from_mins(5);
const RELOAD: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy)]
enum Pass {
    /// A code, which can only be traded for a token, and only until this time.
    Code(Timestamp),
    Token,
}

/// The codes and tokens that are valid. They are stored by their hashes, so that the time a lookup
/// takes says nothing about them.
#[derive(Default)]
pub struct Access(Mutex<HashMap<Digest, Pass>>);

impl Access {
    fn issue(&self, pass: Pass) -> io::Result<String> {
        let secret = hex::encode(sign::random::<16>()?);
        self.0.lock().insert(Digest::of(&secret), pass);
        Ok(secret)
    }

    /// Makes the code for a new link.
    pub fn invite(&self) -> io::Result<String> {
        self.issue(Pass::Code(Timestamp::now() + LINK))
    }

    /// Spends a code or a token, and gives a new token.
    pub fn trade(&self, secret: &str, now: Timestamp) -> io::Result<Option<String>> {
        let pass = self.0.lock().remove(&Digest::of(secret));
        let pass = pass.filter(|pass| !matches!(pass, Pass::Code(end) if *end < now));
        pass.map(|_| self.issue(Pass::Token)).transpose()
    }

    pub fn admits(&self, token: &str) -> bool {
        matches!(self.0.lock().get(&Digest::of(token)), Some(Pass::Token))
    }

    /// Turns a token back into a short-lived code, for a tab that is closing or reloading.
    pub fn leave(&self, token: &str, now: Timestamp) {
        if let Some(pass @ Pass::Token) = self.0.lock().get_mut(&Digest::of(token)) {
            *pass = Pass::Code(now + RELOAD);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_good_once_and_not_for_long() {
        let access = Access::default();
        let now = Timestamp::now();
        let code = access.invite().unwrap();
        let old = access.invite().unwrap();
        assert!(!access.admits(&code));
        assert!(access.admits(&access.trade(&code, now).unwrap().unwrap()));
        assert_eq!(access.trade(&code, now).unwrap(), None);
        assert_eq!(access.trade(&old, now + LINK * 2).unwrap(), None);
    }

    #[test]
    fn a_token_outlasts_a_reload_only_as_a_new_one() {
        let access = Access::default();
        let now = Timestamp::now();
        let first = access.trade(&access.invite().unwrap(), now).unwrap().unwrap();
        access.leave(&first, now);
        assert!(!access.admits(&first));
        let second = access.trade(&first, now + RELOAD / 2).unwrap().unwrap();
        assert!(access.admits(&second) && !access.admits(&first));
        access.leave(&second, now);
        assert_eq!(access.trade(&second, now + RELOAD * 2).unwrap(), None);
    }
}
