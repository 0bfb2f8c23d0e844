//! What can still be trusted of a damaged chain: the statements that follow one from another, and
//! each unbroken run of lines that ends in a good seal.

use std::io;

use super::authority::Replay;
use super::read::{self, Parsed};
use crate::history::Progress;
use crate::ledger::{Entry, Line, Tool};
use crate::state::State;
use crate::types::{Digest, Result};
use crate::workspace::{LedgerRecovery, Workspace};

struct Salvage<'a, 'b> {
    next: &'b mut LedgerRecovery<'a>,
    replay: Replay<'b>,
    /// The lines since the last seal or break.
    run: Vec<(Line, Entry)>,
    prev: Digest,
    /// The `seq` of the last seal that was believed, so that no run is taken twice.
    sealed: u64,
    /// How many lines have been copied.
    saved: u64,
}

/// Copies what can be trusted into `next`. Returns the state that it folds to, and how many lines
/// were left out.
pub fn salvage<'a>(
    workspace: &'a Workspace,
    next: &mut LedgerRecovery<'a>,
    progress: Progress,
) -> Result<(State, u64)> {
    let documents = |digest: &Digest| workspace.store().document(digest);
    let end = next.end;
    let replay = Replay::new(&documents, Some(workspace))?;
    let prev = Digest::default();
    let mut salvage = Salvage { next, replay, run: Vec::new(), prev, sealed: 0, saved: 0 };
    let mut written = Ok(());
    let mut lines = 0;
    read::walk(&workspace.ledger.path(), end, progress, |line| {
        lines += 1;
        if written.is_ok() {
            written = salvage.line(line);
        }
    })?;
    written.and_then(|()| salvage.end_run(false))?;
    Ok((salvage.replay.context.state, lines - salvage.saved))
}

impl Salvage<'_, '_> {
    fn line(&mut self, line: &Parsed) -> io::Result<()> {
        let prev = std::mem::replace(&mut self.prev, line.hash);
        let Ok(entry) = &line.entry else { return self.end_run(false) };
        if entry.prev != prev {
            self.end_run(false)?;
        }
        let copy = Line { start: 0, text: line.text.to_vec() };
        if entry.tool != Tool::Seal {
            self.run.push((copy, entry.clone()));
            // The seal after the first statement can be checked only once that is folded in.
            let is_first = self.replay.context.state.trust.is_none() && entry.statement.is_some();
            return if is_first { self.end_run(false) } else { Ok(()) };
        }
        let is_good = line.is_seal_in(&self.replay.context.state) && entry.seq > self.sealed;
        self.end_run(is_good)?;
        if is_good {
            self.sealed = entry.seq;
            self.saved += 1;
            self.next.take_over(&copy, entry.clone())?;
        }
        Ok(())
    }

    /// Copies the lines of the current run if it is `sealed`, and otherwise only its statements.
    fn end_run(&mut self, sealed: bool) -> io::Result<()> {
        for (line, entry) in std::mem::take(&mut self.run) {
            // A statement has a signature of its own.
            let is_signed = entry.shapes_state() && entry.tool != Tool::Cite;
            if (sealed || is_signed) && self.replay.apply(&entry).is_ok() {
                self.saved += 1;
                self.next.take_over(&line, entry)?;
            }
        }
        Ok(())
    }
}
