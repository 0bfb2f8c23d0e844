//! Who may use the dashboard.
//!
//! A link's code is traded once for a token, which a tab keeps in memory. A tab that is left has to
//! put its token where the browser may write it to disk, so it gives notice, and trades it too.
//! Whatever a history, a scrollback or a profile holds is therefore spent, or soon of use only to
//! the browser that wrote it.

mod client;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use self::client::Client;
pub use self::client::Socket;
use crate::sign;
use crate::types::Digest;

const LINK: SignedDuration = SignedDuration::from_mins(5);
/// How long after a tab is left its token can be traded over any connection.
const RELOAD: SignedDuration = SignedDuration::from_secs(10);
/// How long it can be traded by the process that it was given to.
const RETURN: SignedDuration = SignedDuration::from_hours(8);

enum Stage {
    /// A link's code, which can be traded once, until this time.
    Code(Timestamp),
    /// A token that was given for the one with this hash, and has not been used. Its answer may have
    /// been lost in another reload, so the old one is not spent yet.
    Offered(Digest),
    InUse,
    /// A token whose tab was left at this time. It can only be traded.
    Left(Timestamp),
}

struct Pass {
    stage: Stage,
    /// The process that it was given to, if that is known.
    client: Option<Arc<Client>>,
}

/// The codes and tokens that are valid. They are stored by their hashes, so that the time a lookup
/// takes says nothing about them.
#[derive(Default)]
struct Passes(HashMap<Digest, Pass>);

impl Passes {
    fn issue(&mut self, pass: Pass) -> io::Result<String> {
        let secret = hex::encode(sign::random::<16>()?);
        self.0.insert(Digest::of(&secret), pass);
        Ok(secret)
    }

    /// Whether this is a token. Its first use spends the one that it was given for, and any other
    /// that was given for that.
    fn admit(&mut self, hash: Digest) -> bool {
        let Some(pass) = self.0.get_mut(&hash) else { return false };
        let Stage::Offered(old) = pass.stage else { return matches!(pass.stage, Stage::InUse) };
        pass.stage = Stage::InUse;
        self.0.remove(&old);
        self.0.retain(|_, other| !matches!(other.stage, Stage::Offered(same) if same == old));
        true
    }

    fn leave(&mut self, hash: Digest, now: Timestamp) {
        if self.admit(hash)
            && let Some(pass) = self.0.get_mut(&hash)
        {
            pass.stage = Stage::Left(now);
        }
    }
}

#[derive(Default)]
pub struct Access(Mutex<Passes>);

impl Access {
    /// Makes the code for a new link.
    pub fn invite(&self) -> io::Result<String> {
        self.0.lock().issue(Pass { stage: Stage::Code(Timestamp::now() + LINK), client: None })
    }

    /// Gives a new token for a code or a token. `socket` finds the connection that asks.
    pub fn trade(
        &self,
        secret: &str,
        now: Timestamp,
        socket: impl FnOnce() -> Option<Socket>,
    ) -> io::Result<Option<String>> {
        let hash = Digest::of(secret);
        let mut passes = self.0.lock();
        // The tab's notice may still be on its way.
        passes.leave(hash, now);
        let Some(pass) = passes.0.get(&hash) else { return Ok(None) };
        let socket = socket();
        let has_socket = |client: &Arc<Client>| socket.as_ref().is_some_and(|it| client.has(it));
        let same_client = pass.client.clone().filter(has_socket);
        let grace = if same_client.is_some() { RETURN } else { RELOAD };
        let stage = match pass.stage {
            Stage::Code(end) if now <= end => {
                passes.0.remove(&hash);
                Stage::InUse
            }
            Stage::Left(time) if now <= time + grace => Stage::Offered(hash),
            _ => return Ok(None),
        };
        let client = same_client.or_else(|| Client::of(&socket?).map(Arc::new));
        passes.issue(Pass { stage, client }).map(Some)
    }

    pub fn admits(&self, token: &str) -> bool {
        self.0.lock().admit(Digest::of(token))
    }

    /// Ends a token's use, for a tab that is closing or reloading.
    pub fn leave(&self, token: &str, now: Timestamp) {
        self.0.lock().leave(Digest::of(token), now);
    }

    /// Shows that this server knows each token, without giving any away. A tab that has lost the
    /// connection looks for its own before it sends that again.
    pub fn proofs(&self, challenge: &str) -> String {
        let proof = |hash| format!("{}\n", Digest::of(format!("{challenge} {hash}")));
        self.0.lock().0.keys().map(proof).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    fn trade(access: &Access, secret: &str, now: Timestamp) -> Option<String> {
        access.trade(secret, now, || None).unwrap()
    }

    #[test]
    fn a_code_is_good_once_and_not_for_long() {
        let access = Access::default();
        let now = Timestamp::now();
        let code = access.invite().unwrap();
        let old = access.invite().unwrap();
        assert!(!access.admits(&code));
        let token = trade(&access, &code, now).unwrap();
        assert_eq!(trade(&access, &code, now), None);
        assert!(access.admits(&token));
        assert_eq!(trade(&access, &old, now + LINK * 2), None);
    }

    #[test]
    fn a_token_outlasts_reloads_only_as_one_new_one() {
        let access = Access::default();
        let now = Timestamp::now();
        let first = trade(&access, &access.invite().unwrap(), now).unwrap();
        access.leave(&first, now);
        assert!(!access.admits(&first));
        let [lost, second, late] = [(); 3].map(|()| trade(&access, &first, now).unwrap());
        assert!(access.admits(&second));
        for spent in [first, lost, late] {
            assert!(!access.admits(&spent) && trade(&access, &spent, now).is_none());
        }
        access.leave(&second, now);
        assert_eq!(trade(&access, &second, now + RELOAD * 2), None);
    }

    #[test]
    fn only_its_own_process_trades_a_token_late() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let _own = TcpStream::connect(address).unwrap();
        let (_accepted, own) = server.accept().unwrap();
        let script = format!("exec 3<>/dev/tcp/127.0.0.1/{}; read -u 3", address.port());
        let mut bash = std::process::Command::new("bash").args(["-c", &script]).spawn().unwrap();
        let (accepted, other) = server.accept().unwrap();

        let access = Access::default();
        let now = Timestamp::now();
        let from = |client, secret: &str, time| {
            access.trade(secret, time, || Socket::between(client, address)).unwrap()
        };
        let token = from(other, &access.invite().unwrap(), now).unwrap();
        access.leave(&token, now);
        assert_eq!(from(own, &token, now + RELOAD * 2), None);
        assert_eq!(from(other, &token, now + RETURN * 2), None);
        assert!(from(other, &token, now + RELOAD * 2).is_some());
        accepted.shutdown(std::net::Shutdown::Both).unwrap();
        bash.wait().unwrap();
    }
}
