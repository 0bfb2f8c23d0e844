//! SSH keys, and signatures in the form that `ssh-keygen -Y` makes and checks.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, SshSig};

use crate::types::{Context, DeviceId, Digest, Error, InputError, Result};

/// What a signature is for, so that one kind cannot pass as the other.
#[derive(Clone, Copy)]
pub enum Namespace {
    Statement,
    Seal,
}

impl Namespace {
    fn name(self) -> &'static str {
        match self {
            Self::Statement => "kaizafs-statement",
            Self::Seal => "kaizafs-seal",
        }
    }
}

/// A public key in OpenSSH's one-line form, without its comment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PublicKey(String);

impl PublicKey {
    fn of(key: &ssh_key::PublicKey) -> Result<Self, ssh_key::Error> {
        ssh_key::PublicKey::new(key.key_data().clone(), "").to_openssh().map(Self)
    }

    /// The key's fingerprint, as `ssh-keygen -l` shows it.
    pub fn fingerprint(&self) -> String {
        ssh_key::PublicKey::from_openssh(&self.0)
            .map_or_else(|_| self.0.clone(), |key| key.fingerprint(HashAlg::Sha256).to_string())
    }

    /// Reads a public key or a whole fingerprint, and returns the fingerprint in its usual form.
    pub fn fingerprint_in(text: &str) -> Result<String, InputError> {
        let whole = text.trim().parse::<ssh_key::Fingerprint>().ok().filter(|it| it.is_sha256());
        let of_key = || text.parse::<Self>().ok().map(|key| key.fingerprint());
        whole.map(|it| it.to_string()).or_else(of_key).ok_or_else(|| {
            InputError::new(format!("`{text}` is neither a public key nor its whole fingerprint"))
                .hint("`kaizafs key list` shows the fingerprints.")
        })
    }

    /// The name of the device that holds this key.
    pub fn device_id(&self) -> DeviceId {
        DeviceId::new(Digest::of(&self.0).short())
    }

    pub fn verify(&self, namespace: Namespace, message: &[u8], signature: &Signature) -> bool {
        let Ok(key) = ssh_key::PublicKey::from_openssh(&self.0) else { return false };
        let Ok(signature) = SshSig::from_pem(&signature.0) else { return false };
        key.verify(namespace.name(), message, &signature).is_ok() && was_touched(&signature)
    }
}

/// Whether a person was present, as far as the kind of key can tell. A hardware key's signature
/// ends in a flags byte, which has the presence flag, and a 4-byte counter.
fn was_touched(signature: &SshSig) -> bool {
    match signature.algorithm() {
        Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 => {
            signature.signature_bytes().iter().nth_back(4).is_some_and(|flags| flags & 1 == 1)
        }
        _ => true,
    }
}

impl FromStr for PublicKey {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        ssh_key::PublicKey::from_openssh(text.trim_start_matches('\u{feff}').trim())
            .and_then(|key| Self::of(&key))
            .map_err(|cause| InputError::new(format!("not an SSH public key: {cause}")))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An armored SSH signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Signature(pub String);

/// A key that can sign.
pub struct Signer {
    public: PublicKey,
    path: PathBuf,
    /// The key itself. Absent where `ssh-keygen` has to ask for a passphrase, an agent or a touch.
    private: Option<PrivateKey>,
}

impl Signer {
    /// Opens a private key, or the public half of one that an SSH agent holds.
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn fmt::Display| {
            InputError::new(format!("cannot use this key: {cause}"))
                .in_file(path.display())
                .hint("Name an OpenSSH private key, or the .pub file of a key in your SSH agent.")
        };
        let text = fs::read_to_string(path).map_err(|cause| unusable(&cause))?;
        let path = std::path::absolute(path)?;
        if let Ok(public) = text.parse() {
            return Ok(Self { public, path, private: None });
        }
        let key = PrivateKey::from_openssh(&text).map_err(|cause| unusable(&cause))?;
        let public = PublicKey::of(key.public_key()).map_err(|cause| unusable(&cause))?;
        let plain = !key.is_encrypted() && key.algorithm() == Algorithm::Ed25519;
        Ok(Self { public, path, private: plain.then_some(key) })
    }

    /// Opens the key at `path`, after making an Ed25519 key there if there is none.
    pub fn open_or_generate(path: &Path) -> Result<Self> {
        if !path.exists() {
            let doing = format!("cannot make the key {}", path.display());
            let key = PrivateKey::from(Ed25519Keypair::from_seed(&super::random()?));
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            file.write_all(key.to_openssh(LineEnding::LF).context(&doing)?.as_bytes())?;
            file.as_file().sync_all()?;
            // Of two programs that race to make it, both use the winner's.
            if let Err(cause) = file.persist_noclobber(path)
                && !path.exists()
            {
                return Err(cause).context(doing);
            }
        }
        Self::open(path)
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether signing may wait for a passphrase, an agent or a touch.
    pub fn may_ask(&self) -> bool {
        self.private.is_none()
    }

    pub fn sign(&self, namespace: Namespace, message: &[u8]) -> Result<Signature> {
        let Some(key) = &self.private else { return self.ask_ssh_keygen(namespace, message) };
        key.sign(namespace.name(), HashAlg::Sha512, message)
            .and_then(|signature| signature.to_pem(LineEnding::LF))
            .map(Signature)
            .context("cannot sign")
    }

    fn ask_ssh_keygen(&self, namespace: Namespace, message: &[u8]) -> Result<Signature> {
        // The message goes in a file because ssh-keygen asks for a passphrase on the terminal only
        // while that is its standard input.
        let dir = tempfile::tempdir()?;
        let file = dir.path().join("statement");
        fs::write(&file, message)?;
        let status = Command::new("ssh-keygen")
            .args(["-q", "-Y", "sign", "-n", namespace.name(), "-f"])
            .args([&self.path, &file])
            .stdout(Stdio::null())
            .status()
            .context("cannot run ssh-keygen, which the openssh-client package provides")?;
        if !status.success() {
            return Err(Error::input(format!(
                "ssh-keygen did not sign with {}",
                self.path.display()
            )));
        }
        Ok(Signature(fs::read_to_string(file.with_extension("sig"))?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_key_message_and_namespace() {
        let dir = tempfile::tempdir().unwrap();
        let signer = Signer::open_or_generate(&dir.path().join("a")).unwrap();
        let other = Signer::open_or_generate(&dir.path().join("b")).unwrap();
        let signature = signer.sign(Namespace::Seal, b"head").unwrap();
        assert!(signer.public().verify(Namespace::Seal, b"head", &signature));
        assert!(!signer.public().verify(Namespace::Seal, b"heat", &signature));
        assert!(!signer.public().verify(Namespace::Statement, b"head", &signature));
        assert!(!other.public().verify(Namespace::Seal, b"head", &signature));
    }
}
