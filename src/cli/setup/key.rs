//! `key`.

use std::path::Path;

use clap::Subcommand;
use serde_json::json;

use crate::cli::{Context, Exit};
use crate::ops::read_input;
use crate::ops::setup::key;
use crate::sign::PublicKey;
use crate::types::{InputError, Result};

#[derive(Subcommand)]
pub enum Command {
    /// List the approvers and devices
    #[command(after_help = "Example:\n  kaizafs key list")]
    List,
    /// Make a key an approver's
    #[command(after_help = "Example:\n  kaizafs key add reviewer.pub")]
    Add {
        /// An SSH public key, or its file
        public_key: String,
        /// Admit it as a device's instead
        #[arg(long)]
        device: bool,
        /// The public key of the person who uses that device, if it is not you
        #[arg(long, value_name = "PUBLIC_KEY", requires = "device")]
        owner: Option<String>,
    },
    /// End a key's authority; what it has signed stays valid
    #[command(after_help = "Example:\n  kaizafs key remove SHA256:Yx3hQ8")]
    Remove {
        /// An SSH public key, its file, the start of its fingerprint, or a device's id
        public_key: String,
    },
    /// Replace the bootstrap secret
    #[command(after_help = "Example:\n  kaizafs key rotate-secret")]
    RotateSecret,
}

/// What the argument's file holds, or else the argument.
fn text(context: &Context, argument: &str) -> Result<String> {
    let file = context.file(Path::new(argument));
    Ok(if file.exists() {
        String::from_utf8_lossy(&read_input(&file, 1 << 16)?).into()
    } else {
        argument.into()
    })
}

impl Command {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let out = &context.out;
        match self {
            Self::List => {
                let keys = key::list(workspace)?;
                out.report(&keys, |out| {
                    keys.iter().try_for_each(|key| {
                        writeln!(
                            out,
                            "{:8}  {}{}{}",
                            key.role,
                            key.fingerprint,
                            key.id.as_ref().map(|id| format!("  {id}")).unwrap_or_default(),
                            if key.this_device { "  (this one)" } else { "" }
                        )
                    })
                })
            }
            Self::Add { public_key, device, owner } => {
                let read = |argument: &str| -> Result<PublicKey> {
                    Ok(text(context, argument)?
                        .parse()
                        .map_err(|fault: InputError| fault.in_file(argument))?)
                };
                let key = read(&public_key)?;
                let owner = owner.as_deref().map(read).transpose()?;
                let role = if device { key::Role::Device { owner } } else { key::Role::Approver };
                let added = key::add(workspace, &invocation.signer()?, &key, &role)?;
                let fingerprint = key.fingerprint();
                let role = if device { "a device" } else { "an approver" };
                out.report(&json!({"fingerprint": fingerprint, "added": added}), |out| {
                    writeln!(out, "{fingerprint} is {role}.")
                })
            }
            Self::Remove { public_key } => {
                let fingerprint =
                    key::remove(workspace, &invocation.signer()?, &text(context, &public_key)?)?
                        .fingerprint();
                out.report(&json!({"fingerprint": fingerprint}), |out| {
                    writeln!(out, "{fingerprint} is removed.")
                })
            }
            Self::RotateSecret => {
                let file =
                    key::rotate_secret(workspace, &invocation.signer()?)?.display().to_string();
                out.report(&json!({"file": file}), |out| {
                    writeln!(out, "The new secret is in {file}.")
                })
            }
        }
    }
}
