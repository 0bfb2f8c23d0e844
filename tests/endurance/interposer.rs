//! Faults from outside: a seccomp filter stops the real binary at its system calls, and a rule says
//! what becomes of each. `strace -e inject` counts calls per thread, so it cannot name one step.
#![expect(unsafe_code, reason = "no library here wraps seccomp's notifications")]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, io, thread};

use libc::{c_long, seccomp_notif, seccomp_notif_resp, sock_filter};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

const WATCHED: [(c_long, &str); 17] = [
    (libc::SYS_pwrite64, "pwrite"),
    (libc::SYS_ftruncate, "ftruncate"),
    (libc::SYS_renameat2, "rename"),
    (libc::SYS_unlinkat, "unlink"),
    (libc::SYS_mkdirat, "mkdir"),
    (libc::SYS_symlinkat, "symlink"),
    (libc::SYS_fchmodat, "chmod"),
    (libc::SYS_utimensat, "utimens"),
    (libc::SYS_fsync, "fsync"),
    (libc::SYS_fdatasync, "fsync"),
    (libc::SYS_openat, "open"),
    (libc::SYS_openat2, "resolve"),
    (libc::SYS_pread64, "read"),
    (libc::SYS_statx, "stat"),
    (libc::SYS_flock, "flock"),
    (libc::SYS_inotify_add_watch, "watch"),
    (libc::SYS_inotify_init1, "inotify"),
];

/// A system call that has not run yet.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: &'static str,
    /// What its first argument leads to, if that is a descriptor.
    pub on: String,
    /// The name of its thread.
    pub thread: String,
    creates: bool,
}

impl Call {
    /// Whether a crash before it leaves something else than a crash after it.
    pub fn changes_a_file(&self) -> bool {
        self.creates
            || !matches!(self.name, "open" | "resolve" | "read" | "stat" | "flock" | "watch")
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    Proceed,
    Fail(i32),
    Kill,
}

type Rule = Box<dyn FnMut(&Call) -> Answer + Send>;

#[derive(Clone, Default)]
pub struct Interposer(Arc<Mutex<Option<Rule>>>);

impl Interposer {
    /// The process waits while the rule runs.
    pub fn set(&self, rule: impl FnMut(&Call) -> Answer + Send + 'static) {
        *self.0.lock().unwrap() = Some(Box::new(rule));
    }

    pub fn clear(&self) {
        *self.0.lock().unwrap() = None;
    }

    /// Puts every kaizafs process that `start` starts under the rule.
    pub fn over<T: Send>(&self, start: impl FnOnce() -> T + Send) -> T {
        let (send, listener) = mpsc::channel();
        let this = self.clone();
        thread::spawn(move || this.serve(&listener.recv().unwrap()));
        let filtered = || {
            send.send(filter_this_thread()).unwrap();
            start()
        };
        thread::scope(|scope| scope.spawn(filtered).join().unwrap())
    }

    fn serve(&self, listener: &OwnedFd) {
        loop {
            let mut ready = [PollFd::new(listener, PollFlags::IN)];
            let _ = rustix::event::poll(&mut ready, None);
            if ready[0].revents() == PollFlags::HUP {
                return;
            }
            // SAFETY: it holds only integers, and the kernel wants it zeroed.
            let mut asked: seccomp_notif = unsafe { std::mem::zeroed() };
            let fd = listener.as_raw_fd();
            // SAFETY: the request fills one `seccomp_notif`.
            if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut asked) } != 0 {
                continue;
            }
            let (error, flags) = match self.decide(&asked) {
                Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                Answer::Fail(errno) => (-errno, 0),
                Answer::Kill => {
                    crate::rig::signal(asked.pid, Signal::KILL);
                    continue;
                }
            };
            let answer = seccomp_notif_resp { id: asked.id, val: 0, error, flags };
            // SAFETY: the request reads one `seccomp_notif_resp`.
            unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
        }
    }

    fn decide(&self, asked: &seccomp_notif) -> Answer {
        let link = |name: &str| fs::read_link(format!("/proc/{}/{name}", asked.pid));
        let mut rule = self.0.lock().unwrap();
        let is_kaizafs = || link("exe").is_ok_and(|program| program.ends_with("kaizafs"));
        let Some(rule) = rule.as_mut().filter(|_| is_kaizafs()) else { return Answer::Proceed };
        let (_, name) = WATCHED.iter().find(|(nr, _)| *nr == c_long::from(asked.data.nr)).unwrap();
        let on = link(&format!("fd/{}", asked.data.args[0])).unwrap_or_default();
        let thread = fs::read_to_string(format!("/proc/{}/comm", asked.pid)).unwrap_or_default();
        rule(&Call {
            name,
            on: on.display().to_string(),
            thread: thread.trim().to_owned(),
            creates: *name == "open" && asked.data.args[2] as i32 & libc::O_CREAT != 0,
        })
    }
}

/// Its children inherit the filter.
fn filter_this_thread() -> OwnedFd {
    let step = |code: u32, jt: usize, k| sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let mut program = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (at, (number, _)) in WATCHED.iter().enumerate() {
        program.push(step(libc::BPF_JMP | libc::BPF_JEQ, WATCHED.len() - at, *number as u32));
    }
    program.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    program.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: `program` points at its `len` instructions for the length of the call.
    let fd = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
    assert!(fd >= 0, "injecting faults needs root: {}", io::Error::last_os_error());
    // SAFETY: the call returned a new descriptor.
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}
