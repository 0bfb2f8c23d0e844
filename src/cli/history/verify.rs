//! `verify`.

use std::io::{self, Write};

use clap::Args;
use serde::Serialize;

use crate::cli::terminal::colour::OUT;
use crate::cli::terminal::output::count;
use crate::cli::terminal::progress::Meter;
use crate::cli::{Context, Exit};
use crate::history::{self, Class, Range, Verification};
use crate::ops::team::join;
use crate::types::Result;

/// Check the ledger, the authority of each change and the stored versions, or a range of commits
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs verify --git origin/main..HEAD")]
pub struct Verify {
    /// Also check that recorded changes explain all that these commits change
    #[arg(long, value_name = "RANGE")]
    git: Option<String>,
    /// Fail unless the ledger is that of the workspace with this whole id
    #[arg(long, value_name = "WORKSPACE_ID")]
    trust: Option<String>,
    /// Exit with 0 whatever is found
    #[arg(long)]
    report_only: bool,
    /// Check each stored version by its hash, not only by its checksum
    #[arg(long)]
    rehash: bool,
}

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    ledger: Verification,
    git: Option<Range>,
}

fn write_range(out: &mut dyn Write, range: &Range, shared: bool) -> io::Result<()> {
    let mut paths: Vec<_> = range.paths.iter().collect();
    paths.sort_by_key(|path| path.class);
    for path in &paths {
        let plans: String =
            path.plans.iter().map(|plan| format!("  plan {}", plan.short())).collect();
        writeln!(out, "{:11}  {}{plans}", path.class, path.step.path)?;
    }
    let (base, end) = (&range.base, &range.end);
    let adopt = format!("An approver can sign them in: kaizafs adopt --git {base:.12}..{end:.12}");
    let of = |class| {
        let found = paths.iter().filter(|path| path.class == class).count();
        (found > 0).then(|| count(found, "path"))
    };
    let failures = [
        of(Class::Late).map(|paths| format!("Late: a plan, a key or a device behind {paths} had ended. {adopt}")),
        of(Class::NotSynced).map(|paths| {
            format!("The evidence for {paths} is not synced. Run `kaizafs sync` where they were committed, and then here.")
        }),
        of(Class::Unexplained).map(|paths| match shared {
            true => format!("No recorded change explains {paths}: their evidence is not synced, or they came around the mount. {adopt}"),
            false => format!("No recorded change explains {paths}. {adopt}"),
        }),
    ];
    if failures.iter().all(Option::is_none) {
        return writeln!(out, "Explained {} in {base:.12}..{end:.12}.", count(paths.len(), "path"));
    }
    failures.iter().flatten().try_for_each(|failure| writeln!(out, "{failure}"))
}

impl Verify {
    pub(crate) fn run(self, context: &Context) -> Result<Exit> {
        let trust = self.trust.as_deref().map(join::workspace_id).transpose()?;
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let mut ledger = Meter::during("Verifying", |progress| {
            history::verify_with(workspace, self.rehash, progress)
        })?;
        trust.into_iter().for_each(|trust| ledger.require_trust(trust));
        // A ledger that cannot be trusted explains nothing.
        let explain = |range: String| {
            Meter::during("Explaining", |progress| history::explain(workspace, &range, progress))
        };
        let git = self.git.filter(|_| ledger.ok).map(explain).transpose()?;
        ledger.ok &= git.iter().flat_map(|range| &range.paths).all(|it| it.class.passes());
        let all = Found { ledger, git };
        let found = &all.ledger;
        context.out.report(&all, |out| {
            all.git.iter().try_for_each(|range| write_range(out, range, workspace.is_shared()))?;
            found.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
            for path in &found.duplicates {
                writeln!(
                    out,
                    "Note: {path} is a copy of an approved plan; `kaizafs recover` removes it."
                )?;
            }
            if found.continuations > 0 {
                let times = count(found.continuations, "time");
                writeln!(
                    out,
                    "Note: the ledger was damaged and continued {times}; lines may be missing."
                )?;
            }
            if found.late > 0 {
                let late = count(found.late, "change");
                writeln!(
                    out,
                    "Note: {late} landed late: after the end of a plan, a key or a device, before that was known."
                )?;
            }
            let Some(trust) = found.trust.filter(|_| found.ok) else {
                return writeln!(out, "{}", OUT.bad("NOT VERIFIED."));
            };
            let counts = [
                (found.entries, "entry"),
                (found.changes, "change"),
                (found.seals, "seal"),
                (found.statements, "statement"),
                (found.plans as u64, "plan"),
            ];
            writeln!(
                out,
                "{} {}.\nWorkspace id: {trust}",
                OUT.good("Verified"),
                counts.map(|(number, noun)| count(number, noun)).join(", ")
            )
        })?;
        Ok(if found.ok || self.report_only { Exit::Done } else { Exit::No })
    }
}
