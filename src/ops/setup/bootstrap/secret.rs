//! The bootstrap secret, with which a request to bootstrap is signed.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use crate::ledger::Store;
use crate::types::{InputError, Result, decode};
use crate::workspace::SECRET_FILE;

pub const SECRET_VARIABLE: &str = "KAIZA_BOOTSTRAP_SECRET";

/// Looks for the secret in the variable, then in the tree, and then in the store.
pub fn find_secret(root: &Path, store: Option<&Store>) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct File {
        bootstrap_secret: String,
    }
    if let Some(secret) = std::env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty()) {
        return Ok(Some(secret));
    }
    let Ok(bytes) = fs::read(root.join(SECRET_FILE)) else {
        return Ok(store.and_then(|store| fs::read_to_string(store.bootstrap_secret_file()).ok()));
    };
    let text = decode(&bytes, "secret", 1 << 16).map_err(|fault| fault.in_file(SECRET_FILE))?;
    // The parser's own message could quote the secret.
    let file: File = serde_json::from_str(&text).map_err(|cause| {
        InputError::new(r#"it must hold {"bootstrap_secret": "..."}"#)
            .in_file(SECRET_FILE)
            .at_line(cause.line())
    })?;
    Ok(Some(file.bootstrap_secret).filter(|secret| !secret.is_empty()))
}
