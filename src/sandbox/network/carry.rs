//! Copies bytes between a socket inside and one outside, with a thread for each direction.

use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};

use super::claims::{self, Stop};

const BUFFER_BYTES: usize = 64 << 10;
const STACK_BYTES: usize = 256 << 10;
const MOST_CONNECTIONS: u64 = 1024;
/// How long the end of a run waits for what its programs had sent to leave.
const LAST_BYTES: Duration = Duration::from_secs(2);

/// The connections that are being carried.
pub struct Carriers {
    /// Each connection holds a copy.
    open: Arc<()>,
    most: usize,
    /// Each connection holds a copy until the inside has no more to send.
    sending: Sender<()>,
    all_sent: Receiver<()>,
}

/// The right to carry one connection.
pub struct Carrier {
    _open: Arc<()>,
    sending: Sender<()>,
}

impl Carriers {
    pub fn new() -> Self {
        // Each takes two descriptors, and most must be left to the mount.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = MOST_CONNECTIONS.min(descriptors / 8) as usize;
        let (sending, all_sent) = crossbeam_channel::bounded(0);
        Self { open: Arc::default(), most, sending, all_sent }
    }

    pub fn reserve(&self) -> io::Result<Carrier> {
        if Arc::strong_count(&self.open) > self.most {
            return Err(io::Error::other(format!("a run may have {} open at once", self.most)));
        }
        Ok(Carrier { _open: self.open.clone(), sending: self.sending.clone() })
    }

    /// Waits a little for what the programs inside sent before they ended.
    pub fn finish(self) {
        drop(self.sending);
        if self.all_sent.recv_timeout(LAST_BYTES).is_err_and(|error| error.is_timeout()) {
            log::debug!("the run ends with bytes that a host has not taken");
        }
    }
}

impl Carrier {
    /// Does a connection's work on a thread of its own.
    pub fn spawn(self, work: impl FnOnce(Self) + Send + 'static) -> io::Result<()> {
        new_thread().spawn(move || work(self)).map(drop)
    }

    /// Copies both ways until both have ended. `send` copies what comes from inside.
    pub fn carry<'a>(
        self,
        mut inside: Reader<'a>,
        outside: &TcpStream,
        send: impl FnOnce(&mut Reader<'a>) -> Result<(), Stop>,
    ) -> io::Result<()> {
        let mut to_inside = *inside.get_ref();
        to_inside.set_nodelay(true)?;
        outside.set_nodelay(true)?;
        sockopt::set_socket_keepalive(outside, true)?;
        thread::scope(|scope| {
            new_thread().spawn_scoped(scope, move || {
                let received = claims::copy(&mut reader(outside), &mut to_inside);
                pass_on_end(received, outside, to_inside);
            })?;
            pass_on_end(send(&mut inside), inside.get_ref(), outside);
            drop(self.sending);
            Ok(())
        })
    }
}

pub type Reader<'a> = BufReader<&'a TcpStream>;

pub fn reader(stream: &TcpStream) -> Reader<'_> {
    BufReader::with_capacity(BUFFER_BYTES, stream)
}

fn new_thread() -> thread::Builder {
    thread::Builder::new().name("connection".into()).stack_size(STACK_BYTES)
}

/// Lets the receiver know how one direction has ended.
fn pass_on_end(ended: Result<(), Stop>, from: &TcpStream, to: &TcpStream) {
    match ended {
        Ok(()) => shut_down(to, Shutdown::Write),
        // The other direction may still have the receiver's last words to deliver.
        Err(Stop::Write(error)) => log::debug!("a connection takes no more: {error}"),
        Err(Stop::Read(error)) => {
            log::debug!("a connection broke: {error}");
            reset(to);
        }
        Err(Stop::Refused(_)) => [from, to].into_iter().for_each(reset),
    }
}

/// Ends a connection so that its peer sees a failure, and cannot take what it got for the whole.
pub fn reset(stream: &TcpStream) {
    if rustix::net::connect_unspec(stream).is_err() {
        shut_down(stream, Shutdown::Both);
    }
}

fn shut_down(stream: &TcpStream, how: Shutdown) {
    if let Err(error) = stream.shutdown(how) {
        log::debug!("a connection had ended already: {error}");
    }
}
