//! Putting a draft to the gates.

use rustix::fs::FileType;

use super::Session;
use super::draft::{Author, Draft};
use crate::gate::{self, Act, Admission, Law, Permit};
use crate::inspect::{Change, Finding, Progress};
use crate::tree::Stat;
use crate::types::{Code, Content, Digest, Error, Refusal, RelPath, Result};
use crate::workspace::body::{self, Body};
use crate::workspace::land::conflict;

/// Git's settings are never near this long.
const LONGEST_CONFIG: usize = 1 << 20;

/// How much of the content is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// More may be appended.
    SoFar,
    Whole,
}

/// A refusal that the content can make moot: none is needed for a change that changes nothing.
fn is_for_want_of_a_plan(refusal: &Refusal) -> bool {
    !matches!(
        refusal.code,
        Code::Immutable | Code::NotBootstrapped | Code::SessionLocked | Code::GovernanceCorrupted
    )
}

impl Session {
    /// Gates 1 to 3 for a save that is beginning. The inner refusal is one that waits for the bytes.
    pub(super) fn admit_save(
        &self,
        path: &RelPath,
        author: &Author,
        exists: bool,
    ) -> Result<Result<Admission, Refusal>> {
        let refusal = match self.admit(path, FileType::RegularFile, Act::Write) {
            Err(Error::Refused(refusal)) if is_for_want_of_a_plan(&refusal) => *refusal,
            other => return other.map(Ok),
        };
        let regenerated = exists && self.is_regenerated(path);
        let by_git = author.process.is_git()
            && path.is_gits()
            && matches!(path.name(), b".git" | b"commondir" | b"config" | b"config.worktree");
        let checkout = !exists && self.may_be_checkout(author, path);
        let may_wait = (regenerated || by_git || checkout)
            && gate::may_change_anything(self.writer.role).is_ok();
        if may_wait { Ok(Err(refusal)) } else { Err(refusal.into()) }
    }

    /// Gates 1 to 3, letting a change to git's settings pass if it is inert.
    pub(super) fn admit_change(
        &self,
        (path, kind, act): (&RelPath, FileType, Act),
        old: &dyn Content,
        new: &dyn Content,
    ) -> Result<Admission> {
        let refusal = match self.admit(path, kind, act) {
            Err(Error::Refused(refusal)) if is_for_want_of_a_plan(&refusal) => refusal,
            other => return other,
        };
        let is_gits = kind.is_file() && path.is_gits();
        if is_gits && old.size().max(new.size()) < LONGEST_CONFIG as u64 {
            let (old, new) = (old.read(0, LONGEST_CONFIG)?, new.read(0, LONGEST_CONFIG)?);
            let roots: Vec<_> = self.roots.iter().map(|root| root.as_path()).collect();
            let law = self.workspace.law()?;
            if let Some(admission) =
                gate::admit_inert(&law, &self.writer, path, (&old, &new), &roots)
                && !self.claims_a_directory(path, &old, &new)?
            {
                return Ok(admission);
            }
        }
        Err(Error::Refused(refusal))
    }

    /// Lets the making or removing of `content` pass as a checkout where it can. A plan that covers
    /// the path would judge the commit's own old findings as new.
    pub(super) fn or_checkout(
        &self,
        answer: Result<Admission>,
        author: &Author,
        (path, kind): (&RelPath, FileType),
        content: &Body,
    ) -> Result<Admission> {
        let could_be = match &answer {
            Ok(_) => !kind.is_dir(),
            Err(Error::Refused(refusal)) => is_for_want_of_a_plan(refusal),
            Err(_) => false,
        };
        match could_be && author.git_command.is_some() {
            true => self.admit_checkout(author, path, kind, content)?.map_or(answer, Ok),
            false => answer,
        }
    }

    /// Refuses the bytes just written at `offset`, if no later bytes could save the draft.
    pub(super) fn judge_so_far(
        &self,
        path: &RelPath,
        draft: &mut Draft,
        offset: u64,
        data: &[u8],
    ) -> Result<()> {
        let law = self.workspace.law()?;
        let is_current =
            |answer: &Result<Admission, _>| answer.as_ref().is_ok_and(|it| it.is_current(&law));
        let admission = match draft.admission.take().filter(is_current) {
            Some(admission) => admission,
            None => self.admit_save(path, &draft.author, draft.base.is_some())?,
        };
        draft.admission = Some(admission.clone());
        draft.scan.waits_for_close |=
            draft.base.is_none() && self.may_be_checkout(&draft.author, path);
        match admission {
            Ok(admission) if !draft.scan.waits_for_close => {
                self.judge_draft(&law, &admission, path, draft, Extent::SoFar).map(drop)
            }
            Err(refusal) if draft.base.is_some() && self.is_regenerated(path) => {
                match &draft.base {
                    Some(base) if body::holds(&base.body, offset, &data)? => Ok(()),
                    _ => Err(refusal.into()),
                }
            }
            _ => Ok(()),
        }
    }

    /// The verdict on a whole draft: a permit, or none if it changes nothing.
    pub(super) fn judge_whole(&self, path: &RelPath, draft: &mut Draft) -> Result<Option<Permit>> {
        let (law, tree) = (self.workspace.law()?, &self.workspace.tree);
        let same_bytes = draft.has_same_bytes()?;
        let unchanged = same_bytes && draft.has_same_look();
        let old = draft.base.as_ref().map(|base| base.body.clone()).unwrap_or_default();
        let answer = match &draft.admission {
            Some(Ok(admission)) if admission.is_current(&law) && admission.is_recent() => {
                Ok(admission.clone())
            }
            _ => self.admit_change((path, draft.stat.kind(), Act::Write), &old, &draft.body),
        };
        let answer = match &draft.base {
            None => self.or_checkout(answer, &draft.author, (path, draft.stat.kind()), &draft.body),
            Some(_) => answer,
        };
        let admission = match answer {
            Err(Error::Refused(refusal))
                if unchanged && is_for_want_of_a_plan(&refusal) && self.is_regenerated(path) =>
            {
                return Ok(None);
            }
            admission => admission?,
        };
        drop(old);

        let undisturbed = match (&draft.base, tree.find(path)?) {
            (Some(base), Some(now)) => base.is_current(tree, path, &now)?,
            (None, None) => tree.find(&path.parent())?.is_some_and(|dir| dir.is_dir()),
            _ => false,
        };
        if !undisturbed {
            return Err(Refusal { plan: admission.plan(), ..conflict(path) }.into());
        }
        if unchanged {
            return Ok(None);
        }
        if draft.stat.is_link() {
            self.require_gated_target(&admission, path, &draft.body, None)?;
        }
        if same_bytes || !draft.stat.is_file() {
            return Ok(Some(admission.without_content()));
        }
        self.judge_draft(&law, &admission, path, draft, Extent::Whole).map(Some)
    }

    /// Gate 4. A draft that adds something to its base gets a second chance against what the path
    /// held earlier, and against a file that is being moved here by copying.
    pub(super) fn judge_draft(
        &self,
        law: &Law,
        admission: &Admission,
        path: &RelPath,
        draft: &mut Draft,
        extent: Extent,
    ) -> Result<Permit> {
        let unread = self.unread_finding(law, path, draft, extent)?;
        let judge = |(old_path, old): (&RelPath, &Body), new: &Body, progress: &mut Progress| {
            let change = Change { path, old_path, old, new };
            let mut findings = match extent {
                _ if !admission.judges_content() => Vec::new(),
                Extent::SoFar => law.rules.certain(&change, progress)?,
                Extent::Whole => law.rules.judge(&change, progress)?,
            };
            findings.extend(unread.clone());
            Ok::<_, Error>(admission.judge(law, &findings))
        };

        let (scan, nothing) = (&mut draft.scan, Body::default());
        let base = draft.base.as_ref().filter(|base| base.stat.is_file());
        let old = match &scan.baseline {
            Some((old_path, old)) => (old_path, old),
            None => (path, base.map_or(&nothing, |base| &base.body)),
        };
        let mut refusal = match judge(old, &draft.body, &mut scan.progress)? {
            Ok(permit) => return Ok(permit),
            Err(refusal) => refusal,
        };

        let earlier = self.workspace.earlier_versions(path, FileType::RegularFile)?;
        if unread.is_none() && self.returns_to(&earlier, &draft.body, extent)? {
            scan.waits_for_close = true;
            return Ok(admission.clone().without_content());
        }
        let mut others = Vec::new();
        if base.is_none() {
            others.extend(
                earlier
                    .first()
                    .and_then(|last| self.stored(last).ok())
                    .map(|old| (path.clone(), old)),
            );
            others.extend(self.files_on_the_move(&draft.author.process));
        }
        for (old_path, old) in others {
            let mut progress = Progress::default();
            match judge((&old_path, &old), &draft.body, &mut progress)? {
                Ok(permit) => {
                    (scan.progress, scan.baseline) = (progress, Some((old_path, old)));
                    return Ok(permit);
                }
                // That names what is really new.
                Err(against_last) if old_path == *path => refusal = against_last,
                Err(_) => {}
            }
        }
        Err(refusal.into())
    }

    pub(super) fn stored(&self, digest: &Digest) -> Result<Body> {
        Ok(Body::copy_of(&self.workspace.versions.get(digest)?, self.workspace.scratch()?)?)
    }

    /// Whether the content is, or can still become, one of these versions.
    pub(super) fn returns_to(
        &self,
        earlier: &[Digest],
        content: &Body,
        extent: Extent,
    ) -> Result<bool> {
        let versions = &self.workspace.versions;
        if extent == Extent::Whole {
            let digest = Digest::of_content(content)?;
            return Ok(earlier.contains(&digest) || earlier.contains(&versions.keyed(&digest)));
        }
        let starts_so = |digest| versions.get(digest).and_then(|old| body::holds(&old, 0, content));
        Ok(earlier.iter().any(|digest| starts_so(digest).unwrap_or(false)))
    }

    pub(super) fn note_read(&self, path: &RelPath, stat: &Stat) {
        self.spans.lock().note_read(path);
        self.note_known(path, stat);
    }

    /// The session has seen this version of the file.
    pub(super) fn note_known(&self, path: &RelPath, stat: &Stat) {
        if self.workspace.law.read().rules.read_before_overwrite(path).is_some() {
            self.read.lock().insert(path.clone(), stat.stamp());
        }
    }

    fn unread_finding(
        &self,
        law: &Law,
        path: &RelPath,
        draft: &Draft,
        extent: Extent,
    ) -> Result<Option<Finding>> {
        let (Some(action), Some(base)) = (law.rules.read_before_overwrite(path), &draft.base)
        else {
            return Ok(None);
        };
        let harmless = self.read.lock().get(path) == Some(&base.stat.stamp())
            || body::holds(&draft.body, 0, &base.body)?
            || extent == Extent::SoFar && body::holds(&base.body, 0, &draft.body)?;
        Ok((!harmless).then(|| Finding {
            code: Code::RuleViolation,
            rule: "read-before-overwrite".into(),
            action,
            line: 0,
            excerpt: None,
            reason: "This session has not read the file as it is now.".into(),
            hint: "The file is unchanged. Read it, then save again.".into(),
        }))
    }
}
