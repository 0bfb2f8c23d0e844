//! Makes the command behave, to the user's shell, as if it were this process.
//!
//! The command has a process group of its own, or `kill 0` would reach kaizafs. A terminal has one
//! foreground group, so it is lent to whichever side last needed it, and each side passes on what
//! the terminal sends.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::iter;
use std::thread;
use std::time::Duration;

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1,
    SIGUSR2, SIGWINCH, c_int,
};
use rustix::event::Timespec;
use rustix::process::{Pid, getpgrp, test_kill_process_group};

use super::Suspend;
use super::channel::{Channel, Message};
use super::launch::Sandbox;
use super::login::Login;
use super::signals::{self, Signals};

/// The signals that this process handles while the command runs.
pub const CAUGHT: &[c_int] = &[
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1,
    SIGUSR2, SIGWINCH,
];

const LOGIN_INTERVAL: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// Starts the command, passes signals and the terminal back and forth, and returns its exit status.
pub fn supervise(sandbox: &mut Sandbox, signals: &Signals, suspend: Suspend) -> io::Result<u8> {
    let mut job = Job {
        suspend,
        stage: &sandbox.stage,
        terminal: File::open("/dev/tty").ok(),
        // In a pipeline a pager may want the terminal, so the command gets it only on first use.
        interactive: io::stdin().is_terminal() && io::stdout().is_terminal(),
        lent: false,
        backlog: VecDeque::new(),
    };
    if job.interactive {
        job.lend_terminal();
    }
    job.stage.send(Message::Start);
    loop {
        let has_message = job.stage.wait(signals, Some(&LOGIN_INTERVAL))?;
        while let Some(caught) = signals.next() {
            job.on_signal(caught.signal);
        }
        // A hand-over may have taken the message that was waiting, and then there is a backlog.
        if has_message && job.backlog.is_empty() {
            let Some((message, _)) = job.stage.receive() else { break };
            job.backlog.push_back(message);
        }
        while let Some(message) = job.backlog.pop_front() {
            match message {
                Message::Signal(signal) => job.on_terminal_signal(signal),
                Message::Stopped(signal) => job.on_command_stopped(signal),
                _ => {}
            }
        }
        sandbox.logins.iter_mut().for_each(Login::reconcile);
    }
    // bubblewrap ends after the stage, and the stage after everything else inside.
    let status = sandbox.bwrap.0.wait()?;
    sandbox.logins.iter_mut().for_each(Login::reconcile);
    if job
        .foreground()
        .is_some_and(|group| test_kill_process_group(group) == Err(rustix::io::Errno::SRCH))
    {
        job.lent = true;
    }
    job.reclaim_terminal();
    Ok(signals::exit_code(status))
}

struct Job<'a> {
    suspend: Suspend<'a>,
    stage: &'a Channel,
    terminal: Option<File>,
    interactive: bool,
    lent: bool,
    /// Messages that are received but not yet acted on.
    backlog: VecDeque<Message>,
}

impl Job<'_> {
    fn foreground(&self) -> Option<Pid> {
        rustix::termios::tcgetpgrp(self.terminal.as_ref()?).ok()
    }

    fn in_foreground(&self) -> bool {
        self.foreground() == Some(getpgrp())
    }

    /// Whether the command still has the terminal. The shell takes the terminal without notice if
    /// something else stops this process.
    fn still_lent(&self) -> bool {
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
        let outside = |group: Pid| namespace(&group.as_raw_pid().to_string()) == namespace("self");
        self.lent && !self.foreground().is_some_and(|group| group == getpgrp() || outside(group))
    }

    /// Gives the command the terminal, if it is this job's to give.
    fn lend_terminal(&mut self) {
        if self.in_foreground() {
            self.hand_over();
        }
    }

    /// Has the stage make the command the terminal's foreground. It waits until that is done, so
    /// that the terminal never changes hands behind this process's back.
    fn hand_over(&mut self) {
        self.stage.send(Message::Foreground);
        self.lent = true;
        let messages = iter::from_fn(|| self.stage.receive()).map(|(message, _)| message);
        self.backlog.extend(messages.take_while(|message| *message != Message::Foreground));
    }

    /// Takes the terminal back, and says whether the command had it.
    fn reclaim_terminal(&mut self) -> bool {
        let lent = self.still_lent();
        if lent && let Some(terminal) = &self.terminal {
            signals::set_foreground(terminal, getpgrp());
        }
        self.lent = false;
        lent
    }

    /// Handles a signal that this process got.
    fn on_signal(&mut self, signal: c_int) {
        match signal {
            // A command can have the terminal send this to its foreground.
            SIGIO => {}
            SIGCONT => self.resume(),
            SIGTTIN | SIGTTOU if self.reclaim_terminal() || self.in_foreground() => {
                signals::send_to_peers(SIGCONT)
            }
            _ => self.stage.send(Message::Signal(signal)),
        }
    }

    /// Handles a signal that the terminal sent the command.
    fn on_terminal_signal(&mut self, signal: c_int) {
        match signal {
            SIGTTIN | SIGTTOU => self.lend_terminal(),
            SIGINT | SIGQUIT | SIGWINCH => signals::send_to_peers(signal),
            _ => {}
        }
    }

    /// Gives the command the terminal if it stopped for want of it, and otherwise stops this
    /// process too.
    fn on_command_stopped(&mut self, signal: c_int) {
        let wants_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        if wants_terminal && (self.in_foreground() || self.still_lent()) {
            return self.hand_over();
        }
        if self.terminal.is_none() {
            return;
        }
        let signal = if wants_terminal { signal } else { SIGTSTP };
        // The terminal would have stopped the whole group: the rest of a pipeline, a wrapper script.
        let with_peers = self.reclaim_terminal() || wants_terminal;
        (self.suspend)(&|| signals::stop(signal, with_peers));
        if wants_terminal && !self.in_foreground() {
            // With no shell left, stopping returns at once, and the command will only ask again.
            thread::sleep(Duration::from_millis(200));
        }
        self.resume();
    }

    fn resume(&mut self) {
        if self.interactive {
            self.lend_terminal();
        }
        self.stage.send(Message::Signal(SIGCONT));
    }
}
