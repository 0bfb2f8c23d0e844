//! Signatures: SSH keys for statements and seals, and the shared secret that authorizes bootstrap.

mod key;
mod secret;

pub use key::{Namespace, PublicKey, Signature, Signer};
pub use secret::Secret;

/// Bytes from the kernel's random source.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // A request of up to 256 bytes is never answered in part.
    const { assert!(N <= 256) };
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}
