//! The flags that give a plan its NETWORK, SECRETS and PUSH.

use std::path::Path;

use clap::Args;

use crate::types::reach::{Reach, SecretName};
use crate::types::{InputError, Result};

#[derive(Args)]
pub struct ReachArgs {
    /// A host that a run may connect to, such as api.example.com, '*.example.org' or localhost:5432
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// A secret that a run may read, such as .env, '$STRIPE_KEY' or ~/.aws
    #[arg(long, value_name = "SECRET")]
    allow_secret: Vec<String>,
    /// A branch that a run may push, such as 'fix/*'
    #[arg(long, value_name = "BRANCH")]
    allow_push: Vec<String>,
}

impl ReachArgs {
    pub const NAMES: [&str; 3] = ["allow_host", "allow_secret", "allow_push"];

    pub fn read(&self) -> Result<Reach> {
        let hosts = self.allow_host.iter().flat_map(|hosts| hosts.split(','));
        Ok(Reach {
            network: hosts.map(str::parse).collect::<Result<_, _>>()?,
            secrets: self.allow_secret.iter().map(|it| secret(it)).collect::<Result<_, _>>()?,
            push: self.allow_push.iter().map(|it| it.parse()).collect::<Result<_, _>>()?,
        })
    }
}

/// Reads a secret's name as a shell passes it on. A plan is for ever, so no value may get into it.
fn secret(text: &str) -> Result<SecretName, InputError> {
    let path = Path::new(text);
    if !path.exists()
        && let Some((name, _)) = std::env::vars_os().find(|(_, value)| value == text)
    {
        let name = name.to_string_lossy();
        return Err(InputError::new(format!("--allow-secret was given the value of ${name}"))
            .hint(format!("Put the name in single quotes: --allow-secret '${name}'")));
    }
    let in_home = std::env::home_dir().and_then(|home| path.strip_prefix(home).ok());
    match in_home {
        Some(rest) => format!("~/{}", rest.display()).parse(),
        None if !path.exists() && std::env::var_os(text).is_some() => format!("${text}").parse(),
        None => text.parse(),
    }
}
