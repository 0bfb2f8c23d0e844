//! A signed request to bootstrap a workspace.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::foundation::refuse;
use crate::ledger::Home;
use crate::sign::{self, Secret};
use crate::types::{Code, Digest, InputError, Result};

const ACTION: &str = "BOOTSTRAP_CREATE_FOUNDATION_PLAN";

/// How far a payload's timestamp may be from now.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(300);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    repo_identifier: String,
    timestamp: i64,
    nonce: String,
    action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_hash: Option<String>,
}

impl Payload {
    /// The request that `init` makes of itself.
    pub(super) fn new(root: &Path, now: Timestamp) -> io::Result<Self> {
        Ok(Self {
            repo_identifier: root.file_name().unwrap_or_default().to_string_lossy().into(),
            timestamp: now.as_millisecond(),
            nonce: hex::encode(sign::random::<16>()?),
            action: ACTION.into(),
            plan_hash: None,
        })
    }
}

/// A payload that has passed every check.
pub struct Authorised {
    pub signature: Digest,
    /// The file whose existence will say that the nonce has been used.
    nonce_file: PathBuf,
}

impl Authorised {
    /// Records the nonce as used. Within its five minutes, the payload could otherwise be replayed
    /// in another workspace.
    pub fn spend(self) -> io::Result<()> {
        if let Some(dir) = self.nonce_file.parent() {
            fs::create_dir_all(dir)?;
        }
        fs::write(self.nonce_file, "")
    }
}

/// Checks that `payload` is signed with the secret, is about `plan`, and is fresh.
pub fn verify(
    home: &Home,
    secret: &str,
    payload: &str,
    signature: Option<Digest>,
    plan: &[u8],
) -> Result<Authorised> {
    let fields: Payload =
        serde_json::from_str(payload.trim_start_matches('\u{feff}')).map_err(|cause| {
            InputError::new(cause.to_string()).in_file("--payload").at_line(cause.line())
        })?;
    let secret = Secret::new(secret)?;
    let hint = "Sign a new payload's exact bytes with HMAC-SHA256 under the secret.";
    let invalid = |reason: &str| refuse(Code::InvalidBootstrapSignature, reason, hint);
    let expired = |reason: &str| refuse(Code::BootstrapRequestExpired, reason, hint);

    let Some(signature) = signature.filter(|it| secret.verify(payload.as_bytes(), it)) else {
        return invalid("The signature is not that of this payload.");
    };
    if fields.action != ACTION {
        return invalid(&format!("The payload's action is not {ACTION}."));
    }
    if fields.plan_hash.is_some_and(|hash| hash.parse() != Ok(Digest::of(plan))) {
        return invalid("The payload's planHash is that of another plan.");
    }
    let age = Timestamp::now().as_millisecond().abs_diff(fields.timestamp);
    if u128::from(age) > TOLERANCE.unsigned_abs().as_millis() {
        return expired("The payload's timestamp is more than five minutes from now.");
    }
    let nonce = secret.sign(fields.nonce.as_bytes()).to_string();
    let nonce_file = home.nonces_dir().join(nonce);
    if nonce_file.exists() {
        return expired("The payload's nonce has been used.");
    }
    Ok(Authorised { signature, nonce_file })
}
