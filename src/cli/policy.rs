//! `policy`.

use std::path::PathBuf;
use std::{env, fs, process};

use clap::Subcommand;
use serde_json::json;

use super::terminal::output::document;
use super::{Context, Exit};
use crate::ops::{Invocation, policy, read_input};
use crate::policy::MAX_BYTES;
use crate::types::{Context as _, Error, InputError, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Print the policy in force
    #[command(after_help = "Example:\n  kaizafs policy show > policy.yaml")]
    Show,
    /// Change the policy in your editor, and sign it
    #[command(after_help = "Example:\n  EDITOR=nano kaizafs policy edit")]
    Edit,
    /// Sign a file as the policy
    #[command(after_help = "Example:\n  kaizafs policy set policy.yaml")]
    Set {
        /// The policy, in YAML
        file: PathBuf,
    },
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = &context.invocation()?;
        let changed = match self {
            Self::Show => {
                let bytes = invocation.ask(policy::Show)?;
                return context
                    .out
                    .report(&json!({"policy": String::from_utf8_lossy(&bytes)}), |out| {
                        document(out, &bytes)
                    });
            }
            Self::Edit => edit(invocation)?,
            Self::Set { file } => {
                let file = context.file(&file);
                policy::set(
                    invocation.workspace()?,
                    &invocation.signer()?,
                    &file.display().to_string(),
                    &read_input(&file, MAX_BYTES)?,
                )?
            }
        };
        let text = if changed {
            "The new policy is signed, and in force."
        } else {
            "The policy is unchanged."
        };
        context.out.report(&json!({"changed": changed}), |out| writeln!(out, "{text}"))
    }
}

/// Has the person edit the policy, and signs the result. False if it is unchanged.
fn edit(invocation: &Invocation) -> Result<bool> {
    let workspace = invocation.workspace()?;
    let signer = invocation.signer()?;
    // The file is in the store, where no sandbox can change it before it is signed.
    let file = tempfile::Builder::new()
        .prefix("policy-")
        .suffix(".yaml")
        .tempfile_in(workspace.store().dir())?
        .into_temp_path();
    fs::write(&file, invocation.ask(policy::Show)?)?;
    let editor = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|editor| !editor.is_empty());
    let script = format!("{} \"$1\"", editor.as_deref().unwrap_or("vi"));
    if !process::Command::new("sh")
        .args(["-c", &script, "sh"])
        .arg(&file)
        .status()
        .context("cannot run the editor")?
        .success()
    {
        return Err(Error::input("the editor failed, so nothing was signed"));
    }
    match policy::set(
        workspace,
        &signer,
        &file.display().to_string(),
        &read_input(&file, MAX_BYTES)?,
    ) {
        Err(Error::Input(fault)) => {
            let kept = file.keep().map_err(std::io::Error::from)?;
            let hint = format!(
                "{} Your text is kept; correct it and run `kaizafs policy set {}`.",
                fault.hint.clone().unwrap_or_default(),
                kept.display()
            );
            Err(InputError { hint: Some(hint.trim().into()), ..fault }.into())
        }
        signed => signed,
    }
}
