//! What every test here starts with: descriptors of its own, a length, and seeded choices.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

use crate::support::{Project, descriptors, eventually};

/// Gives this test's thread its own descriptors. Otherwise each program that another test starts
/// would inherit this one's open files, and closing them would ask for a verdict.
///
/// Notices go to the main thread's standard error, which this silences.
#[expect(unsafe_code, reason = "std cannot unshare")]
pub fn isolate() {
    static STDERR: OnceLock<OwnedFd> = OnceLock::new();
    let stderr = STDERR.get_or_init(|| {
        let stderr = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 3).unwrap();
        rustix::stdio::dup2_stderr(File::create("/dev/null").unwrap()).unwrap();
        stderr
    });
    // SAFETY: the one descriptor that tests share is `STDERR`, which is in every copy of the table.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) }.unwrap();
    rustix::stdio::dup2_stderr(stderr).unwrap();
}

/// A project that is not mounted yet, and the arguments that let a mount write to `src/`.
pub fn project() -> (Project, String) {
    isolate();
    let project = Project::new();
    let arguments = format!("--plan {}", project.approve("src/"));
    (project, arguments)
}

pub fn mounted() -> (Project, u32) {
    let (project, arguments) = project();
    let pid = project.mount(&arguments);
    (project, pid)
}

pub fn length<T>(quick: T, long: T) -> T {
    if std::env::var_os("ENDURANCE_LONG").is_some() { long } else { quick }
}

pub fn seed() -> u64 {
    std::env::var("ENDURANCE_SEED").map_or(1, |seed| seed.parse().unwrap())
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Its last thread is what lets go of its locks, and the first has no descriptors well before that.
pub fn await_death(pid: u32) {
    let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    assert!(eventually(|| threads() <= 1 && descriptors(pid).is_empty()), "{pid} does not end");
}

/// SplitMix64, so that a seed means the same on every machine.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}
