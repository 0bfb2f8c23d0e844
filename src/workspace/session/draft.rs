//! A file's buffered content: visible in the mount, and not yet in the real tree.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use super::held::Hold;
use crate::gate::{Admission, Permit};
use crate::inspect::Progress;
use crate::ledger::{Actor, Version, Versions};
use crate::tree::{Stat, Time, Xattrs};
use crate::types::{Content, Refusal, RelPath};
use crate::workspace::body::{self, Body};
use crate::workspace::journal::Slot;
use crate::workspace::{Process, Snapshot};

#[derive(Clone, Default)]
pub(super) enum Phase {
    /// Open for writing, and the same as the real file.
    #[default]
    Clean,
    /// Changed since its last verdict.
    Dirty,
    /// It lands as it is, unless more is written. With no permit it changes nothing.
    Accepted(Option<Permit>),
    /// It passed the gates, and a person has to accept it.
    Waiting(Box<Refusal>),
}

/// Who is saving.
#[derive(Clone, Default)]
pub(super) struct Author {
    pub uid: u32,
    pub process: Process,
    /// The git command that the process is part of.
    pub git_command: Option<u32>,
}

impl Author {
    pub fn actor(&self) -> Actor {
        Actor { uid: self.uid, pid: self.process.pid, program: self.process.program.clone() }
    }
}

#[derive(Default)]
pub(super) struct Draft {
    /// Why it lives in the mount only. A draft without one is a save.
    pub hold: Option<Hold>,
    /// The real file that it replaces.
    pub base: Option<Snapshot>,
    base_version: Option<Version>,
    pub body: Body,
    pub stat: Stat,
    pub xattrs: Xattrs,
    pub xattrs_changed: bool,
    pub phase: Phase,
    pub author: Author,
    /// The answer of gates 1 to 3. A refusal here is put off while the bytes could still make it moot.
    pub admission: Option<Result<Admission, Refusal>>,
    /// The handle that wrote last in this save.
    pub written_by: Option<u64>,
    /// The last to close it was being killed, before anything was written.
    pub cut_off: bool,
    pub scan: Scan,
    /// The store has a copy of this held file.
    pub kept: bool,
    /// It had an `fsync` under a temporary name, so its bytes reach the disk before it lands.
    pub synced: bool,
    pub slot: Option<Slot>,
    /// When landing it is next tried unasked, and the pause before that.
    pub retry: Option<(Instant, Duration)>,
    /// The shortest that it has been since it was journalled, and the ranges written since.
    cut: Option<u64>,
    ranges: Vec<Range<u64>>,
}

/// Gate 4's memory of one draft.
#[derive(Default)]
pub(super) struct Scan {
    pub progress: Progress,
    /// What it is judged against, where that is not the base.
    pub baseline: Option<(RelPath, Body)>,
    /// No verdict can be certain before `close`.
    pub waits_for_close: bool,
}

impl Draft {
    pub fn new(stat: Stat, author: Author) -> Self {
        // It may be given a base, none of whose bytes must show through its holes in a replay.
        Self { stat, author, phase: Phase::Dirty, cut: Some(0), ..Self::default() }
    }

    /// A save that has changed nothing yet. `stat` is the base's as the mount shows it.
    pub fn over(
        (base, base_version): (Snapshot, Option<Version>),
        stat: Stat,
        xattrs: Xattrs,
        author: Author,
    ) -> Self {
        let scan =
            Scan { progress: Progress::unchanged_up_to(base.body.size()), ..Scan::default() };
        Self {
            body: base.body.clone(),
            base: Some(base),
            base_version,
            stat,
            xattrs,
            author,
            scan,
            ..Self::default()
        }
    }

    /// The same bytes, as a save that replaces `base`.
    pub fn copy_over(&self, base: Option<Snapshot>, author: Author) -> Self {
        let (body, xattrs) = (self.body.clone(), self.xattrs.clone());
        let synced = self.synced;
        Self { base, body, xattrs, synced, written_by: Some(0), ..Self::new(self.stat, author) }
    }

    pub fn is_shown(&self) -> bool {
        self.hold.is_some() || !matches!(self.phase, Phase::Clean)
    }

    /// An existing file that was only truncated. A shell closes the file once in that state, before
    /// the command has written to it.
    pub fn is_bare(&self) -> bool {
        let resized = self.base.as_ref().is_some_and(|base| base.body.size() != self.body.size());
        self.written_by.is_none() && (resized || self.base.is_some() && self.body.size() == 0)
    }

    /// A shell may be about to write to it.
    pub fn is_unwritten(&self) -> bool {
        self.is_bare() || self.base.is_none() && self.written_by.is_none()
    }

    pub fn has_verdict(&self) -> bool {
        self.hold.is_none() && matches!(self.phase, Phase::Accepted(_) | Phase::Waiting(_))
    }

    pub fn has_same_bytes(&self) -> io::Result<bool> {
        self.base.as_ref().map_or(Ok(false), |base| body::same(&base.body, &self.body))
    }

    pub fn has_same_look(&self) -> bool {
        let same = |base: &Snapshot| {
            (base.stat.mode, base.stat.owner) == (self.stat.mode, self.stat.owner)
        };
        !self.xattrs_changed && self.base.as_ref().is_some_and(same)
    }

    pub fn before(&mut self, versions: &Versions) -> io::Result<Option<Version>> {
        if self.base_version.is_none() {
            self.base_version = self.base.as_ref().map(|base| base.store(versions)).transpose()?;
        }
        Ok(self.base_version)
    }

    /// Starts the next save, from what has just landed.
    pub fn rebase(&mut self, base: Snapshot, version: Option<Version>) {
        let (xattrs, author) = (std::mem::take(&mut self.xattrs), std::mem::take(&mut self.author));
        let admission = self.admission.take();
        *self = Self { admission, ..Self::over((base, version), self.stat, xattrs, author) };
    }

    pub fn touch(&mut self) {
        self.stat.ctime = Time::now();
        self.phase = Phase::Dirty;
    }

    fn modified(&mut self, from: u64) {
        self.touch();
        self.stat.mtime = self.stat.ctime;
        self.stat.size = self.body.size();
        self.stat.blocks = self.stat.size.div_ceil(512);
        self.scan.progress.rewind(from);
    }

    pub fn write(&mut self, offset: u64, data: &[u8], scratch: &Path) -> io::Result<()> {
        let (size, end) = (self.body.size(), offset + data.len() as u64);
        // A failed write may have changed some of the bytes, so it counts too.
        let written = self.body.write(offset, data, scratch);
        match self.ranges.last_mut() {
            Some(last) if last.contains(&offset) || last.end == offset => {
                last.end = last.end.max(end)
            }
            _ => self.ranges.push(offset..end),
        }
        if self.ranges.len() == self.ranges.capacity() && self.ranges.len() > 1000 {
            self.merge_ranges();
            self.ranges.reserve(self.ranges.len());
        }
        self.modified(offset.min(size));
        written
    }

    pub fn resize(&mut self, size: u64, scratch: &Path) -> io::Result<()> {
        let shortest = size.min(self.body.size());
        self.body.resize(size, scratch)?;
        self.cut = Some(self.cut.map_or(shortest, |cut| cut.min(shortest)));
        self.modified(shortest);
        Ok(())
    }

    fn merge_ranges(&mut self) {
        self.ranges.sort_by_key(|range| range.start);
        self.ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
    }

    /// Adds to the slot what has changed since the last time.
    pub fn journal(&mut self, slot: &mut Slot) -> io::Result<()> {
        const BLOCK: u64 = 1 << 20;
        if let Some(cut) = self.cut {
            slot.cut(cut)?;
        }
        self.merge_ranges();
        for range in &self.ranges {
            for offset in range.clone().step_by(BLOCK as usize) {
                let len = BLOCK.min(range.end - offset) as usize;
                slot.bytes(offset, &self.body.read(offset, len)?)?;
            }
        }
        self.journalled();
        Ok(())
    }

    pub fn journalled(&mut self) {
        self.cut = None;
        self.ranges.clear();
    }

    /// For a draft that will never land.
    pub fn forget_acceptance(&mut self) {
        self.slot = None;
        if self.has_verdict() {
            self.phase = Phase::Dirty;
        }
    }
}
