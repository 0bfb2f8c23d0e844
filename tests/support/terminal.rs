//! A program on a real pseudo-terminal, and the person who reads it and types.
#![allow(unsafe_code, reason = "opening a pseudo-terminal")]
#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub struct Terminal {
    pub master: File,
    program: Child,
    unread: String,
    pub seen: String,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let master = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: TIOCGPTPEER returns a new descriptor.
        let slave = unsafe {
            assert_eq!(libc::unlockpt(master.as_raw_fd()), 0);
            File::from_raw_fd(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags))
        };
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap());
        let program = command.stderr(slave).spawn().unwrap();
        Self { master, program, unread: String::new(), seen: String::new() }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(line).press("\n")
    }

    /// False once no program has the terminal open.
    #[track_caller]
    fn read(&mut self, wanted: &str) -> bool {
        let limit = Timespec { tv_sec: 30, tv_nsec: 0 };
        let ready = poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&limit)).unwrap();
        assert!(ready > 0, "no {wanted:?} in:\n{}", self.seen);
        let mut buffer = [0; 4096];
        let Ok(length) = self.master.read(&mut buffer) else { return false };
        let more = String::from_utf8_lossy(&buffer[..length]);
        self.unread += &more;
        self.seen += &more;
        true
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        loop {
            if let Some((_, rest)) = self.unread.split_once(text) {
                self.unread = rest.to_owned();
                return self;
            }
            assert!(self.read(text), "no {text:?} in:\n{}", self.seen);
        }
    }

    /// Waits for the program to succeed, and returns all that was shown.
    #[track_caller]
    pub fn finish(&mut self) -> String {
        while self.read("end") {}
        assert!(self.program.wait().unwrap().success(), "{}", self.seen);
        self.seen.clone()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.program.kill();
        let _ = self.program.wait();
    }
}
