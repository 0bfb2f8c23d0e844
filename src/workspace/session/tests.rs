//! Sessions without a mount and without threads. A test makes each call, and sets the clock.

use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{OFlags, RenameFlags};

use super::*;
use crate::tests::{STUB, Scratch, path};
use crate::types::{Code, Role};

const REPLACE: OFlags = OFlags::WRONLY.union(OFlags::TRUNC);
const APPEND: OFlags = OFlags::WRONLY.union(OFlags::APPEND);

/// A session under a plan for `src/`, and the one program that uses it.
struct Program {
    session: Session,
    caller: Caller,
}

fn code<T>(result: Result<T>) -> Option<Code> {
    match result {
        Ok(_) => None,
        Err(Error::Refused(refusal)) => Some(refusal.code),
        Err(error) => panic!("{error}"),
    }
}

fn start() -> (Scratch, Program) {
    let scratch = Scratch::new();
    let program = Program::under(&scratch, scratch.approve("src/"));
    (scratch, program)
}

impl Program {
    fn under(scratch: &Scratch, plan: PlanId) -> Self {
        let mounted = Mounted {
            mountpoint: scratch.root().into(),
            protection: Protection::Mount,
            role: Role::Agent,
            plans: vec![plan],
            own_plan: None,
            started: Timestamp::now(),
            launch: None,
        };
        let workspace = Arc::new(Workspace::open(scratch.workspace.site.clone()).unwrap());
        Self {
            session: Session::begin(workspace, mounted).unwrap(),
            caller: Caller::this_process(),
        }
    }

    fn plan(&self) -> PlanId {
        self.session.mounted.plans[0]
    }

    /// Opens a file, or creates it if the session does not show it.
    fn open(&self, file: &str, flags: OFlags) -> Result<Handle> {
        let (files, path) = (&self.session.files, path(file));
        if self.session.view.stat(Subject::At(&path)).is_ok() {
            files.open(&self.caller, &path, flags)
        } else {
            files.create(&self.caller, &path, flags, 0o644)
        }
    }

    fn write(&self, handle: &Handle, offset: Option<u64>, text: &str) -> Result<usize> {
        self.session.writes.write(&self.caller, handle, offset, text.as_bytes())
    }

    /// `close`, before the kernel has said that it was the last.
    fn flush(&self, handle: &Handle) -> Result<()> {
        self.session.writes.close(&self.caller, handle, Closing::Descriptor)
    }

    fn close(&self, handle: Handle) -> Result<()> {
        let flushed = self.flush(&handle);
        self.session.writes.release(&handle);
        flushed
    }

    fn save(&self, file: &str, flags: OFlags, text: &str) -> Result<()> {
        let handle = self.open(file, flags)?;
        let written = self.write(&handle, (flags != APPEND).then_some(0), text);
        written.map(drop).and(self.close(handle))
    }

    fn read(&self, file: &str) -> Option<String> {
        let handle = self.session.files.open(&self.caller, &path(file), OFlags::RDONLY).ok()?;
        let bytes = self.session.files.read(&handle, 0, 1 << 20).unwrap();
        self.close(handle).unwrap();
        Some(String::from_utf8(bytes).unwrap())
    }

    fn remove(&self, file: &str) -> Result<Option<crate::types::Refusal>> {
        self.session.names.remove(&self.caller, &path(file), false)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.session.renames.rename(&self.caller, &path(from), &path(to), RenameFlags::empty())
    }

    /// Puts the clock forward, and does the worker's jobs that are then due.
    fn wait(&self, seconds: u64) {
        for job in self.session.workspace.schedule.skip(Duration::from_secs(seconds)) {
            self.session.worker.run(job);
        }
    }
}

fn text(text: &str) -> Option<String> {
    Some(text.into())
}

#[test]
fn a_save_shows_at_once_and_lands_at_its_last_close() {
    let (scratch, program) = start();
    let handle = program.open("src/a.rs", REPLACE).unwrap();
    program.write(&handle, Some(0), "new\n").unwrap();
    program.flush(&handle).unwrap();
    assert_eq!(
        (program.read("src/a.rs"), scratch.real("src/a.rs")),
        (text("new\n"), text("old\n"))
    );
    program.close(handle).unwrap();
    assert_eq!(scratch.real("src/a.rs"), text("new\n"));
}

#[test]
fn a_refused_save_changes_nothing_and_is_recorded() {
    let (scratch, program) = start();
    assert_eq!(code(program.save("src/a.rs", REPLACE, STUB)), Some(Code::StubDetected));
    assert_eq!(code(program.save("locked/a.rs", REPLACE, "new\n")), Some(Code::OutOfScope));
    for file in ["src/a.rs", "locked/a.rs"] {
        assert_eq!((program.read(file), scratch.real(file)), (text("old\n"), text("old\n")));
    }
    assert_eq!(scratch.refused().len(), 2);
}

#[test]
fn a_verdict_that_close_has_returned_outlasts_its_plan() {
    let (scratch, program) = start();
    let handle = program.open("src/a.rs", REPLACE).unwrap();
    program.write(&handle, Some(0), "new\n").unwrap();
    program.flush(&handle).unwrap();
    scratch.revoke(program.plan());
    program.session.writes.release(&handle);
    assert_eq!(scratch.real("src/a.rs"), text("new\n"));
    assert_eq!(code(program.save("src/a.rs", REPLACE, "newer\n")), Some(Code::PlanNotActive));
}

#[test]
fn an_accepted_save_that_is_overtaken_stays_in_review_however_many_follow() {
    let (scratch, program) = start();
    let handle = program.open("src/a.rs", REPLACE).unwrap();
    program.write(&handle, Some(0), "accepted\n").unwrap();
    program.flush(&handle).unwrap();
    std::fs::write(scratch.root().join("src/a.rs"), "by hand\n").unwrap();
    program.session.writes.release(&handle);
    assert_eq!(scratch.real("src/a.rs"), text("by hand\n"));
    for later in ["one\n", "two\n"] {
        program.save("src/a.rs", REPLACE, later).unwrap();
    }
    let waiting = crate::ops::review::pending(&scratch.workspace).unwrap();
    let versions: Vec<_> = waiting.iter().map(|item| item.entry.after).collect();
    assert_eq!(versions, [Some(Digest::of("accepted\n").into())]);
}

#[test]
fn what_one_handles_close_accepted_is_not_overwritten_through_another() {
    let (scratch, program) = start();
    let [one, other] = [(); 2].map(|()| program.open("src/a.rs", REPLACE).unwrap());
    program.write(&one, Some(0), "one\n").unwrap();
    program.flush(&other).unwrap();
    program.close(one).unwrap();
    assert_eq!(
        code(program.write(&other, Some(0), STUB).and_then(|_| program.flush(&other))),
        Some(Code::StubDetected)
    );
    assert_eq!(scratch.real("src/a.rs"), text("one\n"));
}

#[test]
fn appends_of_two_sessions_that_overlap_both_land() {
    let (scratch, one) = start();
    let other = Program::under(&scratch, one.plan());
    let handles = [&one, &other].map(|program| program.open("src/a.rs", APPEND).unwrap());
    one.write(&handles[0], None, "one\n").unwrap();
    other.write(&handles[1], None, "other\n").unwrap();
    for (program, handle) in [&one, &other].into_iter().zip(handles) {
        program.close(handle).unwrap();
    }
    assert_eq!(scratch.real("src/a.rs"), text("old\none\nother\n"));
}

#[test]
fn a_session_builds_on_its_change_that_waits_for_review() {
    let (scratch, program) = start();
    scratch.set_policy("review: [src/]");
    for line in ["one\n", "two\n"] {
        assert_eq!(code(program.save("src/a.rs", APPEND, line)), Some(Code::ReviewRequired));
    }
    assert_eq!(program.read("src/a.rs"), text("old\none\ntwo\n"));
    assert_eq!(scratch.real("src/a.rs"), text("old\n"));

    let waiting = crate::ops::review::pending(&scratch.workspace).unwrap();
    assert_eq!(waiting.len(), 1);
    crate::ops::review::accept(&scratch.workspace, &scratch.approver, &waiting[0], None).unwrap();
    assert_eq!(scratch.real("src/a.rs"), text("old\none\ntwo\n"));
}

#[test]
fn a_refused_write_gives_back_the_file_that_was_removed_for_it() {
    let (scratch, program) = start();
    program.remove("src/a.rs").unwrap();
    assert_eq!(scratch.real("src/a.rs"), None);
    assert_eq!(code(program.save("src/a.rs", REPLACE, STUB)), Some(Code::StubDetected));
    assert_eq!(scratch.real("src/a.rs"), text("old\n"));
}

#[test]
fn a_backup_that_no_new_file_follows_becomes_a_removal_in_time() {
    let (scratch, program) = start();
    program.rename("src/a.rs", "src/a.rs~").unwrap();
    program.wait(1);
    assert_eq!((program.read("src/a.rs"), scratch.real("src/a.rs")), (None, text("old\n")));
    program.wait(3);
    assert_eq!(scratch.real("src/a.rs"), None);
}

#[test]
fn a_file_that_only_looked_temporary_lands_in_time() {
    let (scratch, program) = start();
    let name = "src/a.rs.tmp.1.0123456789ab";
    program.save(name, REPLACE, "new\n").unwrap();
    program.wait(20);
    assert_eq!(scratch.real(name), None);
    program.wait(11);
    assert_eq!(scratch.real(name), text("new\n"));
}

#[test]
fn a_git_step_lands_whole_or_not_at_all() {
    for (second, lands) in [("src/b.rs", true), ("locked/b.rs", false)] {
        let (scratch, program) = start();
        std::fs::create_dir(scratch.root().join(".git")).unwrap();
        program.save(".git/index.lock", REPLACE, "index").unwrap();
        program.save("src/a.rs", REPLACE, "new\n").unwrap();
        drop(program.save(second, REPLACE, "new\n"));
        assert_eq!(scratch.real("src/a.rs"), text("old\n"));

        assert_eq!(program.rename(".git/index.lock", ".git/index").is_ok(), lands);
        let expected = text(if lands { "new\n" } else { "old\n" });
        assert_eq!(
            (program.read("src/a.rs"), scratch.real("src/a.rs")),
            (expected.clone(), expected)
        );
        assert_eq!(scratch.real(second).is_some(), lands);
        assert_eq!(scratch.real(".git/index").is_some(), lands);
    }
}

#[test]
fn a_descriptor_stops_being_free_when_the_policy_says_so() {
    let (scratch, program) = start();
    let handle = program.open("target/a.rs", APPEND).unwrap();
    program.write(&handle, None, "free\n").unwrap();
    let policy = b"free: [elsewhere/]\n";
    crate::ops::policy::set(&scratch.workspace, &scratch.approver, "a policy", policy).unwrap();
    assert_eq!(code(program.write(&handle, None, STUB)), Some(Code::WriteConflict));
    assert_eq!(scratch.real("target/a.rs"), text("old\nfree\n"));
}

#[test]
fn a_session_at_its_limit_adds_no_more_and_the_next_one_starts_afresh() {
    let (scratch, program) = start();
    scratch.set_policy("session_store_mb: 1");
    let noise = |file: u32| -> String {
        (0..2000).map(|line| format!("{}\n", Digest::of(format!("{file} {line}")))).collect()
    };
    let save = |program: &Program, n| program.save(&format!("src/{n}.txt"), REPLACE, &noise(n));
    let first_refused = (0..40).find_map(|n| Some((n, code(save(&program, n))?))).unwrap();
    assert!(matches!(first_refused, (6..=16, Code::LimitExceeded)), "{first_refused:?}");
    save(&Program::under(&scratch, program.plan()), 40).unwrap();
}

#[test]
fn after_a_background_thread_has_panicked_nothing_lands() {
    let (scratch, program) = start();
    let health = &program.session.workspace.health;
    health.spawn("worker", || panic!("on purpose")).unwrap().join().unwrap();
    assert!(program.save("src/a.rs", REPLACE, "new\n").is_err());
    assert!(program.remove("src/a.rs").is_err());
    assert_eq!(scratch.real("src/a.rs"), text("old\n"));
    assert!(health.failures().concat().contains("worker thread met an internal error"));
}

#[test]
fn a_rename_holds_up_only_the_paths_that_it_moves() {
    let (_scratch, Program { session, caller }) = start();
    let (done, order) = mpsc::channel();
    let touch = |file: &'static str| {
        let paths = || [Some(path(file)), None];
        session.on_paths(&caller, Access::Use, paths, || Ok(done.send(file))).unwrap().unwrap();
    };
    std::thread::scope(|scope| {
        let ends = || [Some(path("target/out")), Some(path("src/out"))];
        let slow_move = || {
            scope.spawn(|| touch("src/out/a.rs"));
            scope.spawn(|| touch("src/a.rs")).join().unwrap();
            Ok(done.send("the move"))
        };
        session.on_paths(&caller, Access::Rename, ends, slow_move).unwrap().unwrap();
    });
    assert_eq!(Vec::from_iter(order.try_iter()), ["src/a.rs", "the move", "src/out/a.rs"]);
}
