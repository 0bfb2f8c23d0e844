//! A session's work that no request asks for: sealing, finishing removals, trying failed landings
//! again, and answering commands. Its threads sleep while there is none.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use super::Session;
use super::draft::Draft;
use super::landing::RELEASE_DELAY;
use crate::tree::Stat;
use crate::types::{RelPath, Result};
use crate::workspace::presence::UNMOUNTING;

/// Leaves time for the seal itself within a second of the change.
const SEAL_DELAY: Duration = Duration::from_millis(500);
const REMOVAL_POLL: Duration = Duration::from_millis(2);
const CLOSING_DELAY: Duration = Duration::from_millis(2);
const MOST_TO_CLOSE: usize = 64;
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// Each try copies the whole file, so on a disk that stays full they grow rarer.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

/// Wakes a thread that has work to do.
#[derive(Default)]
pub(in crate::workspace) struct Bell {
    rung: AtomicBool,
    stopped: Mutex<bool>,
    wake: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            let _ordered = self.stopped.lock();
            self.wake.notify_one();
        }
    }

    /// Waits for a ring, and then for `delay`. False once stopped.
    fn wait(&self, delay: Duration) -> bool {
        let mut stopped = self.stopped.lock();
        self.wake
            .wait_while(&mut stopped, |stopped| !*stopped && !self.rung.load(Ordering::Acquire));
        self.wake.wait_while_for(&mut stopped, |stopped| !*stopped, delay);
        self.rung.store(false, Ordering::Release);
        !*stopped
    }

    fn stop(&self) {
        *self.stopped.lock() = true;
        self.wake.notify_all();
    }
}

#[derive(Default)]
pub(super) struct Keeper {
    pub removals: Bell,
    pub removing: Mutex<()>,
    pub retry: Bell,
    closing: Bell,
    /// Real files that have been replaced.
    to_close: Mutex<Vec<Arc<File>>>,
    /// Read while refusals that no writer has heard are being recorded.
    pub recording: RwLock<()>,
    /// Read while a thread works.
    working: RwLock<()>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Its bell, its delay, and its work, which says whether more is left.
type Chore = (fn(&Session) -> &Bell, Duration, fn(&Session) -> bool);

const CHORES: [Chore; 4] = [
    (|session| &session.keeper.closing, CLOSING_DELAY, Session::close_replaced),
    (
        |session| &session.workspace.unsealed,
        SEAL_DELAY,
        |session| session.workspace.seal().is_err(),
    ),
    (|session| &session.keeper.removals, REMOVAL_POLL, Session::finish_due_removals),
    (
        |session| &session.keeper.retry,
        RETRY_DELAY,
        |session| {
            session.land_released()
                | session.record_repeats(false)
                | session.forget_ended_git_commands()
        },
    ),
];

impl Session {
    pub(super) fn start_keeper(self: &Arc<Self>, control: UnixListener) -> Result<()> {
        let mut threads = self.keeper.threads.lock();
        for (bell, delay, work) in CHORES {
            let session = self.clone();
            threads.push(thread::Builder::new().name("keeper".into()).spawn(move || {
                while bell(&session).wait(delay) {
                    let _working = session.keeper.working.read();
                    if work(&session) {
                        bell(&session).ring();
                    }
                }
            })?);
        }
        let session = self.clone();
        threads.push(thread::Builder::new().name("control".into()).spawn(move || {
            for mut stream in control.incoming().flatten() {
                if *session.keeper.retry.stopped.lock() {
                    break;
                }
                // A command that has given up needs no answer.
                let _ = stream.set_read_timeout(Some(Duration::from_secs(1))).and_then(|()| {
                    let mut asked = [0];
                    stream.read_exact(&mut asked)?;
                    if let Some(observer) = session.observer.get().filter(|_| asked == [UNMOUNTING])
                    {
                        observer.unmounting();
                    }
                    let _working = session.keeper.working.read();
                    session.settle_all();
                    stream.write_all(b"!")
                });
            }
        })?);
        Ok(())
    }

    /// The last close of a replaced file frees its blocks, which can wait for the disk. Another thread
    /// does that for small files, whose room the next save will not miss.
    pub(super) fn close_soon(&self, file: Arc<File>) {
        let is_small = Stat::of(&file).is_ok_and(|stat| stat.size <= 1 << 16);
        let mut waiting = self.keeper.to_close.lock();
        if is_small && waiting.len() < MOST_TO_CLOSE {
            waiting.push(file);
            self.keeper.closing.ring();
        }
    }

    fn close_replaced(&self) -> bool {
        let files = std::mem::take(&mut *self.keeper.to_close.lock());
        drop(files);
        false
    }

    /// Seals the ledger, and calls `work` while none of these threads is busy.
    pub fn at_rest(&self, work: &dyn Fn()) {
        let _idle = self.keeper.working.write();
        // The sealing thread tries again.
        let _ = self.workspace.seal();
        work();
    }

    pub(super) fn stop_keeper(&self) {
        CHORES.iter().for_each(|(bell, ..)| bell(self).stop());
        let mut threads = std::mem::take(&mut *self.keeper.threads.lock());
        if self.workspace.presence.connect().is_err() {
            // Nothing can wake the thread that answers commands.
            threads.pop();
        }
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    /// Lands the saves that have ended, so that a command sees them.
    pub fn settle_all(&self) {
        let deadline = Instant::now() + RELEASE_DELAY;
        for path in self.overlay.below(&RelPath::ROOT) {
            let Some(mut file) = self.overlay.get(&path) else { continue };
            // A file that is still open somewhere may have more coming.
            while file.draft.as_ref().is_some_and(|draft| draft.has_verdict())
                && Instant::now() < deadline
            {
                file.pause(Duration::from_micros(200));
            }
        }
        self.land_accepted();
        drop(self.keeper.recording.try_write_for(Duration::from_secs(1)));
        self.finish_due_removals();
        self.record_repeats(true);
        // The sealing thread tries again.
        let _ = self.workspace.note_gits_files();
    }

    /// Lands each draft that a `close` has accepted, without waiting for its release.
    pub fn land_accepted(&self) {
        for path in self.overlay.below(&RelPath::ROOT) {
            let Some(mut file) = self.overlay.get(&path) else { continue };
            if file.draft.as_ref().is_some_and(|draft| !draft.is_unwritten())
                && self.settle(&mut file).is_err()
            {
                self.keeper.retry.ring();
            }
        }
        self.after_refusals();
    }

    /// Tries again the accepted saves that could not land when they were released. True if some wait.
    fn land_released(&self) -> bool {
        let mut waiting = false;
        for path in self.overlay.below(&RelPath::ROOT) {
            let Some(mut file) = self.overlay.get(&path) else { continue };
            let ended = |draft: &&Draft| draft.has_verdict() && file.writers == 0;
            let Some(draft) = file.draft.as_ref().filter(ended) else { continue };
            let (due, pause) = draft.retry.unwrap_or((Instant::now(), RETRY_DELAY));
            if due > Instant::now() {
                waiting = true;
            } else if self.settle(&mut file).is_err()
                && let Some(draft) = &mut file.draft
            {
                draft.retry = Some((Instant::now() + pause, LONGEST_RETRY_DELAY.min(pause * 2)));
                waiting = true;
            }
        }
        self.after_refusals();
        waiting
    }

    /// Returns the leftovers that the gates refused.
    pub(super) fn land_everything(&self) -> Result<Vec<RelPath>> {
        let (paths, mut result) = (self.overlay.below(&RelPath::ROOT), Ok(()));
        for mut file in paths.iter().filter_map(|path| self.overlay.get(path)) {
            self.finish_removal(&mut file);
            // A writer that the unmount cut off has not finished: what its last `close` accepted is
            // in the journal, and lands from there.
            let ended = file.writers == 0
                || file.draft.as_ref().is_some_and(|it| it.has_verdict() && !it.is_bare());
            let landed = if ended { self.settle(&mut file) } else { Ok(()) };
            if let Some(slot) = file.draft.as_mut().and_then(|draft| draft.slot.take()) {
                let replayed = landed.and_then(|()| self.workspace.replay_own(&slot));
                if replayed.is_err() {
                    slot.abandon();
                }
                result = result.and(replayed);
            } else {
                result = result.and(landed);
            }
        }
        self.after_refusals();
        let mut refused = Vec::new();
        for path in paths {
            match self.end_hold(&path) {
                Ok(landed) => refused.extend((!landed).then_some(path)),
                Err(error) => result = Err(error),
            }
        }
        result.map(|()| refused)
    }
}
