//! What a remote has that this device lacks, all checked before any of it is kept.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;

use super::layout::Published;
use crate::git::changes::Blobs;
use crate::git::remote::Remote;
use crate::history::{self, Sequel};
use crate::inspect::Rules;
use crate::ledger::{
    Act, Adoption, ChainName, Entry, Filter, Handoff, Head, Signed, Statement, Step,
};
use crate::state::{Documents, Signatures, State, read_json};
use crate::types::{Digest, Error, Result};
use crate::workspace::Workspace;

/// Of all the statements that one sync takes in.
const MOST_BYTES: u64 = 256 << 20;

pub struct Incoming {
    /// With the new statements folded in.
    pub state: State,
    pub statements: Vec<Entry>,
    pub documents: HashMap<Digest, Vec<u8>>,
    /// For each chain that has grown: the new lines, and the last of them.
    pub chains: Vec<(ChainName, File, Head)>,
}

/// What is wrong with the remote's copy is an input error.
pub struct Reader<'a> {
    pub workspace: &'a Workspace,
    /// The workspace's id.
    pub trust: Digest,
    pub now: &'a Published,
    /// What was accepted of this remote before.
    pub seen: &'a Published,
}

impl Reader<'_> {
    pub fn read(&self, remote: &Remote, mut state: State) -> Result<Incoming> {
        self.now.require_all_of(self.seen)?;
        let (blobs, fetched) = (Mutex::new(remote.blobs()?), Mutex::new(HashMap::new()));
        let documents = |digest: &Digest| {
            let known = fetched.lock().get(digest).cloned();
            if let Some(bytes) = known.or_else(|| self.workspace.store().document(digest).ok()) {
                return Ok(bytes);
            }
            let object =
                self.now.documents.get(digest).ok_or(io::Error::other("the remote lacks it"))?;
            let bytes = blobs.lock().read(&object.id).map_err(io::Error::other)?;
            if Digest::of(&bytes) != *digest {
                return Err(io::Error::other("the remote's bytes do not have that hash"));
            }
            fetched.lock().insert(*digest, bytes.clone());
            Ok(bytes)
        };

        let new = self.new_statements(&state, &mut blobs.lock())?;
        let mut statements = Vec::new();
        for (signed, Statement { act, .. }) in new {
            let (id, device) = (signed.id(), self.workspace.device().device_id());
            let entry = Entry { device, ..signed.synced(&act) };
            let applied = match state.trust {
                None if id != self.trust => Err("it is not that of this workspace".into()),
                _ => state.apply(&entry, Signatures::Unchecked, &documents),
            };
            applied.and_then(|()| check_documents(&act, &state, &documents)).map_err(|cause| {
                Error::input(format!("statement {} ({}): {cause}", id.short(), entry.tool))
            })?;
            statements.push(entry);
        }

        let mut chains = Vec::new();
        for name in self.now.chains.keys() {
            if *name == state.own_chain() {
                self.compare_own(name, &state, &mut blobs.lock())?;
            } else if name.device != state.device {
                chains.extend(self.sequel(name, &state, (&blobs, &documents))?);
            }
        }
        Ok(Incoming { state, statements, documents: fetched.into_inner(), chains })
    }

    /// Each after its parents.
    fn new_statements(&self, state: &State, blobs: &mut Blobs) -> Result<Vec<(Signed, Statement)>> {
        let new = || self.now.statements.iter().filter(|(id, _)| !state.graph.contains(id));
        if new().map(|(_, object)| object.size).sum::<u64>() > MOST_BYTES {
            return Err(Error::input("its new statements are larger than the limit of 256 MiB"));
        }
        let mut unplaced = BTreeMap::new();
        for (id, object) in new() {
            let unreadable =
                |cause| Error::input(format!("statement {} cannot be read: {cause}", id.short()));
            let signed: Signed =
                serde_json::from_slice(&blobs.read(&object.id)?).map_err(unreadable)?;
            if signed.id() != *id {
                return Err(Error::input(format!(
                    "statement {} is not the text that has this id",
                    id.short()
                )));
            }
            let statement = signed.read().map_err(unreadable)?;
            unplaced.insert(*id, (signed, statement));
        }
        let mut next: Vec<_> = unplaced.keys().copied().collect();
        let mut ordered = Vec::new();
        // A statement's id is a hash over its parents' ids, so there is no cycle.
        while let Some(id) = next.pop() {
            let parents =
                unplaced.get(&id).into_iter().flat_map(|(_, it): &(_, Statement)| &it.parents);
            let waits_for: Vec<_> =
                parents.filter(|it| unplaced.contains_key(it)).copied().collect();
            match waits_for.is_empty() {
                true => ordered.extend(unplaced.remove(&id)),
                false => next.extend([id].into_iter().chain(waits_for)),
            }
        }
        Ok(ordered)
    }

    /// Gives `more` each piece that goes beyond the first `length` bytes of `file`. False if the two
    /// differ before that.
    fn compare(
        &self,
        name: &ChainName,
        (file, length): (&File, u64),
        blobs: &mut Blobs,
        more: &mut dyn Write,
    ) -> Result<bool> {
        for (start, piece) in self.now.chains.get(name).into_iter().flatten() {
            // Each line vouches for those before it, so the last piece stands for those seen before.
            if start + piece.size < self.seen.length(name).min(length) {
                continue;
            }
            let bytes = blobs.read(&piece.id)?;
            let mut ours = vec![0; length.saturating_sub(*start).min(piece.size) as usize];
            file.read_exact_at(&mut ours, *start)?;
            let Some(rest) = bytes.strip_prefix(&ours[..]) else { return Ok(false) };
            more.write_all(rest)?;
        }
        Ok(true)
    }

    fn compare_own(&self, name: &ChainName, state: &State, blobs: &mut Blobs) -> Result<()> {
        let (file, length) =
            (File::open(self.workspace.ledger_path())?, self.workspace.ledger_end()?);
        if self.now.length(name) <= length
            && self.compare(name, (&file, length), blobs, &mut io::sink())?
        {
            return Ok(());
        }
        let mut tail = Vec::new();
        for piece in self.now.chains.get(name).into_iter().flat_map(|it| it.values().rev().take(2))
        {
            tail.splice(..0, blobs.read(&piece.id)?);
        }
        let mut ours = vec![0; tail.len().min(256)];
        let at = self.now.length(name) - ours.len() as u64;
        let ends_alike = file.read_exact_at(&mut ours, at).is_ok() && tail.ends_with(&ours);
        if ends_alike || !history::ends_in_seal(&tail, state) {
            return Err(Error::input(
                "its copy of this device's ledger is not what this device published",
            ));
        }
        let cause = "the ledger was rewritten or cut short, and lacks lines that this device once published";
        self.workspace.store().set_divergence(Some(cause))?;
        Err(super::diverged(cause))
    }

    fn sequel(
        &self,
        name: &ChainName,
        state: &State,
        (blobs, documents): (&Mutex<Blobs>, Documents),
    ) -> Result<Option<(ChainName, File, Head)>> {
        let store = self.workspace.store();
        let is_known = store.mirror_names().contains(name);
        let mut mirror = is_known.then(|| self.workspace.mirror(name)).transpose()?;
        let after = mirror.as_ref().map(|mirror| mirror.head).unwrap_or_default();
        let mut more = tempfile::tempfile_in(store.dir())?;
        let ours =
            mirror.as_ref().map_or_else(|| more.try_clone(), |it| File::open(it.chain.path()))?;
        if !self.compare(name, (&ours, after.end), &mut blobs.lock(), &mut more)? {
            return Err(Error::input(format!(
                "device {name}'s ledger has forked from what it published before"
            )));
        }
        let length = more.stream_position()?;
        if length == 0 {
            return Ok(None);
        }
        more.rewind()?;
        let find = &mut |filter: &Filter| {
            Ok(mirror.as_mut().map_or(Ok(Vec::new()), |it| it.find(filter))?)
        };
        let sequel = Sequel { name, after, find, lines: more.try_clone()?.take(length) };
        let head =
            sequel.check(state, documents)?.map_err(|fault| Error::input(fault.to_string()))?;
        more.rewind()?;
        Ok(Some((name.clone(), more, head)))
    }
}

/// Plans and policies are read as they are folded in.
fn check_documents(act: &Act, state: &State, documents: Documents) -> Result<(), String> {
    match act {
        Act::Undo { steps } => read_json::<Vec<Step>>(documents, steps).map(drop),
        Act::Adopt { changes } => read_json::<Adoption>(documents, changes).map(drop),
        Act::HandOff { plan, device, record } => {
            let record: Handoff = read_json(documents, record)?;
            let fits = record.plan == *plan && record.device == *device;
            fits.then_some(()).ok_or("its record is that of another handoff".into())
        }
        Act::Bootstrap { .. } | Act::SetPolicy { .. } => {
            Rules::compile(&state.policy.rules).map(drop).map_err(|cause| cause.to_string())
        }
        _ => Ok(()),
    }
}
