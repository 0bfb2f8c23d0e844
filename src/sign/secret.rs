//! HMAC-SHA256 under a secret's text.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::types::{Context, Digest, KeyedDigest, Result};

#[derive(Clone)]
pub struct Secret(Hmac<Sha256>);

impl Secret {
    pub fn new(text: &str) -> Result<Self> {
        Hmac::new_from_slice(text.as_bytes()).map(Self).context("cannot use the secret")
    }

    /// The text of a new secret.
    pub fn generate() -> Result<String> {
        Ok(hex::encode(super::random::<32>()?))
    }

    pub fn sign(&self, message: &[u8]) -> Digest {
        Digest(self.0.clone().chain_update(message).finalize().into_bytes().into())
    }

    /// The keyed hash of the content with this plain one.
    pub fn keyed(&self, plain: &Digest) -> KeyedDigest {
        KeyedDigest::from_hmac(self.sign(&plain.0))
    }

    /// Whether `signature` is this secret's over `message`. It compares in constant time.
    pub fn verify(&self, message: &[u8], signature: &Digest) -> bool {
        self.0.clone().chain_update(message).verify_slice(&signature.0).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_as_existing_bootstrap_clients_do() {
        let secret = Secret::new("c2VlZHMtdGVzdC12ZWN0b3I=").unwrap();
        let payload = br#"{"repoIdentifier":"demo","timestamp":1768905000000,"nonce":"n1","action":"BOOTSTRAP_CREATE_FOUNDATION_PLAN"}"#;
        let expected = "7353bb0479630bc1891728858b9738fa754363f31e700b6b813ed64fd5ac98ef";
        assert_eq!(secret.sign(payload).to_string(), expected);
        assert!(secret.verify(payload, &expected.parse().unwrap()));
        assert!(!secret.verify(b"another payload", &expected.parse().unwrap()));
    }
}
