//! `cite`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::cli::{Context, Exit};
use crate::ops::plans::cite;
use crate::types::{RelPath, Result};

/// Claim that a plan covers a path and all below it
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs cite 3fa9c1 src/auth")]
pub struct Cite {
    /// The plan
    #[arg(required_unless_present_any = ["list", "clear"])]
    id: Option<String>,
    /// The whole workspace, if left out
    path: Option<PathBuf>,
    /// List the citations
    #[arg(long, conflicts_with_all = ["id", "clear"])]
    list: bool,
    /// Clear the citations at and below PATH, or all
    #[arg(long, value_name = "PATH", conflicts_with = "id")]
    clear: Option<Option<PathBuf>>,
}

impl Cite {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        if self.list {
            let citations = invocation.ask(cite::List)?;
            return context.out.report(&citations, |out| {
                citations.iter().try_for_each(|it| writeln!(out, "{}  {}", it.plan, it.path))
            });
        }
        let path = self
            .path
            .or(self.clear.flatten())
            .map_or(Ok(RelPath::ROOT), |path| invocation.locate(&path))?;
        let plan = invocation.ask(cite::Cite { path: path.clone(), plan: self.id })?;
        context.out.report(&json!({"path": path, "plan": plan}), |_| Ok(()))
    }
}
