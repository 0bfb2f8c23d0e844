//! From the ledger's statements to the law that the gates apply.

use std::fs;
use std::sync::Arc;

use super::Workspace;
use crate::gate::Law;
use crate::inspect::Rules;
use crate::ledger::{Entry, Line};
use crate::state::Signatures;
use crate::types::Digest;

/// In the store: a keyed hash of the statements whose signatures have been checked. Checking a
/// thousand again would take longer than all the rest of a start. `verify` does not rely on it.
const CHECKED: &str = "statements.checked";

impl Workspace {
    pub(super) fn fold(
        &self,
        law: &mut Law,
        entry: &Entry,
        signatures: Signatures,
    ) -> Result<(), String> {
        let policy = law.state.term.policy_source;
        law.state.apply(entry, signatures, &|digest| self.store().document(digest))?;
        if law.state.term.policy_source != policy {
            let rules =
                Rules::compile(&law.state.policy.rules).map_err(|cause| cause.to_string())?;
            law.rules = Arc::new(rules);
        }
        Ok(())
    }

    /// Folds in all the lines that shape the state, from the first.
    pub(super) fn fold_all(&self, law: &mut Law, lines: &[Line]) -> Result<(), String> {
        let so_far = |hash: &mut Digest, line: &Line| {
            *hash = Digest::of([hash.0, Digest::of(&line.text).0].concat());
            Some(self.versions.keyed(hash))
        };
        let hashes: Vec<_> = lines.iter().scan(Digest::default(), so_far).collect();
        let file = self.store().path(CHECKED);
        let noted = fs::read(&file).unwrap_or_default();
        let checked = hashes.iter().rposition(|hash| hash.0 == *noted).map_or(0, |last| last + 1);

        for (number, line) in lines.iter().enumerate() {
            let entry = line
                .entry()
                .ok()
                .filter(Entry::shapes_state)
                .ok_or("a statement in it is damaged")?;
            self.fold(
                law,
                &entry,
                if number < checked { Signatures::Checked } else { Signatures::Unchecked },
            )?;
        }
        if let Some(hash) = hashes.last().filter(|_| checked < lines.len()) {
            // Without it the next start only takes longer.
            let _ = crate::ledger::open_private(&file)
                .and_then(|mut file| std::io::Write::write_all(&mut file, &hash.0));
        }
        Ok(())
    }
}
