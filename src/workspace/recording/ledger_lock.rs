//! The ledger's lock, and all that is done under it: catching up, appending, signing and sealing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use crate::gate::Law;
use crate::ledger::{
    Act, Chain, Detail, Entry, Filter, Head, Line, Seal, Statement, Store, Tool, lock_file,
    open_private,
};
use crate::sign::{Namespace, Signer};
use crate::state::{Signatures, State};
use crate::tree::{Stat, Tree};
use crate::types::{Code, Digest, Refusal, RelPath, Result, SessionId};
use crate::workspace::Workspace;
use crate::workspace::commit::{Rename, roll_back};
use crate::workspace::threads::lock_order::{Rank, Turn};
use crate::workspace::threads::schedule::Job;

/// Leaves time for the seal itself within a second of the change.
const SEAL_DELAY: Duration = Duration::from_millis(500);

pub(in crate::workspace) struct Book {
    /// Locked while the ledger is written. It holds the [`InFlight`] note.
    pub file: Arc<File>,
    head: Head,
    /// The newest line is a seal, or there is none.
    sealed: bool,
    /// The chain is not what was written, so nothing may be added to it.
    broken: bool,
    /// How many continuations the chain had when `head` was read.
    continuations: u64,
}

impl Book {
    pub fn open(store: &Store) -> io::Result<Self> {
        let file = Arc::new(open_private(&store.ledger_lock_file())?);
        Ok(Self { file, head: Head::default(), sealed: true, broken: false, continuations: 0 })
    }
}

/// Entries that are in the ledger while their change may not yet be in the tree. If the writer
/// dies, the next to lock takes them back, unless the witness shows that the change happened. A
/// batch of several renames has happened only once this note is cleared.
#[derive(Serialize, Deserialize)]
struct InFlight {
    start: u64,
    /// A linked worktree's root. Empty for the main one, which can move.
    #[serde(with = "crate::types::os_path")]
    root: PathBuf,
    witness: RelPath,
    before: Option<Stat>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    renames: Vec<Rename>,
}

/// The ledger's lock, with the state up to date.
pub struct Locked<'a> {
    pub(in crate::workspace) workspace: &'a Workspace,
    book: MutexGuard<'a, Book>,
    _turn: Turn,
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.workspace.locked.store(false, Ordering::Release);
        if let Err(error) = self.book.file.unlock() {
            log::error!("cannot unlock the ledger: {error}");
        }
    }
}

impl Workspace {
    pub fn lock(&self) -> Result<Locked<'_>> {
        let turn = Turn::take(|| Rank::Ledger);
        let book = self.book.lock();
        lock_file(&book.file, "the ledger")?;
        let mut locked = Locked { workspace: self, book, _turn: turn };
        locked.resolve_in_flight()?;
        locked.catch_up()?;
        self.locked.store(true, Ordering::Release);
        Ok(locked)
    }

    /// The state after every entry that any process has written.
    pub fn law(&self) -> Result<Arc<Law>> {
        let has_grown = || self.chain.read().size() != Some(self.seen.load(Ordering::Acquire));
        if !self.locked.load(Ordering::Acquire) && has_grown() {
            drop(self.lock()?);
        }
        Ok(self.law.read().clone())
    }

    /// Signs the newest entries, and puts them on the disk. Versions go first and the pin last, so
    /// that after a power cut no entry lacks its content and no pin lacks its entry.
    pub fn seal(&self) -> Result<()> {
        // Neither may keep what has landed from being sealed.
        let noticed = self.note_gits_files().and(self.notice_drift());
        self.seal_now().and(noticed)
    }

    /// Has the session's worker seal the ledger soon.
    pub(in crate::workspace) fn seal_soon(&self) {
        self.schedule.add(Job::Seal, SEAL_DELAY);
    }

    pub(in crate::workspace) fn seal_now(&self) -> Result<()> {
        let head = {
            let mut locked = self.lock()?;
            locked.append_seal()?;
            if locked.book.broken {
                return Ok(());
            }
            locked.head()
        };
        self.sync()?;
        self.chain.read().pin(&head)?;
        self.versions.index()?;
        let chain = self.chain.read();
        Ok(self.index.lock().catch_up(&chain, head.end)?)
    }

    pub(in crate::workspace) fn sync(&self) -> io::Result<()> {
        self.versions.sync()?;
        self.chain.read().sync()
    }

    /// Has an approver sign an act, and records it. `decide` is asked again if another statement
    /// got in first, and may answer that nothing is left to do.
    pub fn sign(
        &self,
        signer: &Signer,
        detail: Option<Detail>,
        decide: impl FnMut(&Law, Head) -> Result<Option<Act>>,
    ) -> Result<Option<Digest>> {
        self.sign_if(signer, detail, decide, &|_| Ok(()))
    }

    /// As `sign`. `holds` has the last word, under the lock that records the statement.
    pub fn sign_if(
        &self,
        signer: &Signer,
        detail: Option<Detail>,
        mut decide: impl FnMut(&Law, Head) -> Result<Option<Act>>,
        holds: &dyn Fn(&Locked) -> Result<()>,
    ) -> Result<Option<Digest>> {
        loop {
            let (law, head) = self.lock().map(|locked| (locked.law(), locked.head()))?;
            if let Some(fault) = &law.fault {
                return Err(fault.clone().into());
            }
            let Some(act) = decide(&law, head)? else { return Ok(None) };
            // A passphrase or a touch takes time, so the lock is not held.
            let (id, entry) = signed(signer, &law.state, act)?;
            let entry = Entry { detail: detail.clone(), ..entry };

            let mut locked = self.lock()?;
            if locked.law().state.newest == law.state.newest {
                holds(&locked)?;
                locked.publishing(|locked| locked.append(&mut [entry]))?;
                drop(locked);
                return self.seal().map(|()| Some(id));
            }
        }
    }
}

/// The statement that would follow `state`: its id and its entry.
pub fn signed(signer: &Signer, state: &State, act: Act) -> Result<(Digest, Entry)> {
    let entry = Entry { plan_hash: act.plan(), ..Entry::new(act.tool()) };
    let workspace = state.trust.map(|trust| trust.workspace);
    let parents = state.graph.tips();
    let text = serde_json::to_string(&Statement { v: 1, workspace, act, parents })
        .map_err(io::Error::from)?;
    let (id, signature) = (Digest::of(&text), signer.sign(Namespace::Statement, text.as_bytes())?);
    let entry = Entry {
        statement: Some(text),
        signer: Some(signer.public().clone()),
        signature: Some(signature),
        actor: Some(crate::workspace::Caller::this_process().actor()),
        ..entry
    };
    Ok((id, entry))
}

impl Locked<'_> {
    pub fn law(&self) -> Arc<Law> {
        self.workspace.law.read().clone()
    }

    pub fn head(&self) -> Head {
        self.book.head
    }

    /// The ledger's length, which is where its head ends unless it is broken.
    pub fn end(&self) -> u64 {
        self.workspace.seen.load(Ordering::Acquire)
    }

    pub fn is_broken(&self) -> bool {
        self.book.broken
    }

    /// Adds entries that change no file.
    pub fn append(&mut self, entries: &mut [Entry]) -> Result<()> {
        self.append_with(entries, || Ok(()))
    }

    /// Adds entries and makes their change, as one step. `witness` is a path that the change alters.
    /// A change of several `renames` is rolled back if it fails.
    pub(in crate::workspace) fn append_change(
        &mut self,
        entries: &mut [Entry],
        witness: &RelPath,
        renames: &[Rename],
        change: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        let site = &self.workspace.site;
        let note = InFlight {
            start: self.book.head.end,
            root: site.worktree.as_ref().map(|_| site.root.clone()).unwrap_or_default(),
            witness: witness.clone(),
            before: self.workspace.tree.find(witness)?,
            renames: renames.to_vec(),
        };
        let mut note = serde_json::to_vec(&note).map_err(io::Error::from)?;
        note.push(0);
        let file = self.book.file.clone();
        let clear = || file.write_all_at(&[0], 0);
        file.write_all_at(&note, 0)?;
        let result = if renames.is_empty() {
            self.append_with(entries, change)
        } else {
            self.append_with(entries, || change().and_then(|()| clear()))
        };
        // A note that stays is resolved by the next to take the lock.
        let resolved =
            if result.is_ok() { clear().map_err(Into::into) } else { self.resolve_in_flight() };
        if let Err(error) = resolved {
            log::warn!("cannot clear the note of a landing yet: {error}");
        }
        result
    }

    fn append_with(
        &mut self,
        entries: &mut [Entry],
        change: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        let (workspace, mut law) = (self.workspace, self.law());
        if let Some(fault) = law.fault.as_ref().filter(|_| self.book.broken) {
            return Err(fault.clone().into());
        }
        // Its directory is what explains entries that are not yet sealed, and gets them sealed if
        // this process dies.
        workspace.presence.dir()?;
        let now =
            Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default();
        for entry in entries.iter_mut() {
            entry.timestamp = now;
            entry.device.clone_from(&workspace.device_id);
            if entry.session == SessionId::default() {
                entry.session.clone_from(&workspace.id);
            }
            if entry.shapes_state() {
                workspace
                    .fold(Arc::make_mut(&mut law), entry, Signatures::Unchecked)
                    .map_err(crate::types::Error::input)?;
            }
        }

        let chain = workspace.chain.read();
        let head = chain.append(self.book.head, entries)?;
        if let Err(error) = change() {
            chain.cut(self.book.head.end)?;
            return Err(error.into());
        }
        *workspace.law.write() = law;
        workspace.reserve.note_recorded(head.end - self.book.head.end);
        self.advance(head, entries.last());
        if !self.book.sealed {
            workspace.seal_soon();
        }
        Ok(())
    }

    fn advance(&mut self, head: Head, newest: Option<&Entry>) {
        self.book.head = head;
        self.book.sealed = newest.map_or(self.book.sealed, |entry| entry.tool == Tool::Seal);
        self.workspace.seen.store(head.end, Ordering::Release);
    }

    fn append_seal(&mut self) -> Result<()> {
        let (law, device, head) = (self.law(), &self.workspace.device, self.head());
        let admitted = law.state.term.is_device(device.public());
        let Some(trust) =
            law.state.trust.filter(|_| admitted && !self.book.sealed && !self.book.broken)
        else {
            return Ok(());
        };
        let name = self.workspace.device_id.clone();
        let seal =
            Seal { workspace: trust.workspace, device: name, seq: head.seq, head: head.hash };
        let text = serde_json::to_string(&seal).map_err(io::Error::from)?;
        self.append(&mut [Entry {
            signature: Some(device.sign(Namespace::Seal, text.as_bytes())?),
            signer: Some(device.public().clone()),
            statement: Some(text),
            ..Entry::new(Tool::Seal)
        }])
    }

    fn resolve_in_flight(&mut self) -> Result<()> {
        let mut first = [0];
        if self.book.file.read_at(&mut first, 0)? == 0 || first == [0] {
            return Ok(());
        }
        let workspace = self.workspace;
        let text = std::fs::read(workspace.store().ledger_lock_file())?;
        let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
        if let Ok(note) = serde_json::from_slice::<InFlight>(text) {
            let linked =
                (!note.root.as_os_str().is_empty()).then(|| Tree::open(&note.root, &note.root));
            let tree = match &linked {
                None => Some(&workspace.primary),
                Some(_) if note.root == workspace.site.root => Some(&workspace.tree),
                // A worktree that has been removed has nothing to take back.
                Some(tree) => tree.as_ref().ok(),
            };
            let chain = workspace.chain.read();
            // After a power cut the note can be older than entries that are known to be good.
            let unpinned = chain.pinned().is_ok_and(|pin| pin.end <= note.start);
            if let Some(tree) = tree.filter(|_| unpinned) {
                roll_back(&note.renames, tree, &workspace.staging.dir_times)?;
                let stamp = |stat: Option<Stat>| stat.map(|stat| stat.stamp());
                let is_undone = !note.renames.is_empty()
                    || tree.find(&note.witness).is_ok_and(|now| stamp(now) == stamp(note.before));
                if is_undone && chain.size().is_some_and(|size| size > note.start) {
                    chain.cut(note.start)?;
                }
            }
        }
        Ok(self.book.file.write_all_at(&[0], 0)?)
    }

    fn catch_up(&mut self) -> Result<()> {
        let workspace = self.workspace;
        let (size, seen) = (workspace.chain.read().size(), workspace.seen.load(Ordering::Acquire));
        match size {
            Some(size) if size == seen => Ok(()),
            Some(size) if size > seen && self.law().fault.is_none() && self.follow(size)? => Ok(()),
            _ => self.load(),
        }
    }

    /// Takes in what others have appended. False if that takes a closer look.
    fn follow(&mut self, size: u64) -> Result<bool> {
        let (workspace, mut law) = (self.workspace, self.law());
        let (mut head, mut newest) = (self.book.head, None);
        for line in workspace.chain.read().lines(head.end, size)? {
            let line = line?;
            let Some(entry) = next_entry(&head, &line) else { return Ok(false) };
            if entry.shapes_state()
                && workspace.fold(Arc::make_mut(&mut law), &entry, Signatures::Unchecked).is_err()
            {
                return Ok(false);
            }
            (head, newest) = (line.head(entry.seq), Some(entry));
        }
        if head.end == size {
            *workspace.law.write() = law;
            self.advance(head, newest.as_ref());
        }
        Ok(head.end == size)
    }

    /// Reads the state anew. Only statements and the lines after the pin are read, so the cost does
    /// not grow with the number of changes.
    pub fn load(&mut self) -> Result<()> {
        let workspace = self.workspace;
        let reopened = Chain::open(workspace.chain.read().path())?;
        *workspace.chain.write() = reopened;
        let chain = workspace.chain.read();
        let size = chain.size().unwrap_or_default();

        let mut index = workspace.index.lock();
        index.catch_up(&chain, size)?;
        let mut law = Law::empty(Some(workspace.store().hash_key()?))?;
        law.state.generation = self.law().state.generation + 1;
        let places = index.find(&Filter { state: true, ..Filter::default() })?.into_iter();
        let lines: Vec<_> =
            places.map(|(start, end)| chain.line(start, end)).collect::<Result<_, _>>()?;
        if let Err(cause) = workspace.fold_all(&mut law, &lines) {
            law.fault = Some(fault(Code::GovernanceCorrupted, &cause));
        }

        // An approver has signed for a chain that does not hold the head that this process knew.
        if law.state.own_continuations() > self.book.continuations {
            (self.book.head, self.book.continuations) =
                (Head::default(), law.state.own_continuations());
        }
        let head = intact_head(&chain, &self.book.head, size)?;
        if let Ok(head) = head.as_ref().map(|head| head.end)
            && head < size
        {
            // A line that a crash tore. Its change never happened.
            chain.cut(head)?;
        }
        self.book.broken = head.is_err();
        match head {
            Ok(head) => {
                let newest =
                    (head.seq > 0).then(|| chain.line(head.start, head.end)).transpose()?;
                self.advance(head, newest.and_then(|line| line.entry().ok()).as_ref());
            }
            Err(cause) => {
                law.fault = Some(fault(Code::SessionLocked, cause));
                workspace.seen.store(size, Ordering::Release);
            }
        }
        *workspace.law.write() = Arc::new(law);
        Ok(())
    }
}

fn next_entry(head: &Head, line: &Line) -> Option<Entry> {
    line.entry().ok().filter(|entry| entry.prev == head.hash && entry.seq == head.seq + 1)
}

/// The last whole line, if the file still has the pinned line and all after it follow on.
fn intact_head(chain: &Chain, known: &Head, size: u64) -> io::Result<Result<Head, &'static str>> {
    let Ok(mut head) = chain.pinned() else { return Ok(Err("its pin is missing or damaged")) };
    let continued = head.seq > known.seq;
    if !chain.contains(&head) || !(continued || chain.contains(known)) {
        return Ok(Err("it was cut short or changed"));
    }
    for line in chain.lines(head.end, size)? {
        let line = line?;
        match next_entry(&head, &line) {
            Some(entry) => head = line.head(entry.seq),
            None => return Ok(Err("its last lines do not follow from those before")),
        }
    }
    Ok(Ok(head))
}

fn fault(code: Code, cause: &str) -> Refusal {
    let hint = "See `kaizafs verify`, then run `kaizafs recover`.";
    Refusal::new(code, format!("The ledger cannot be trusted: {cause}."), hint)
}
