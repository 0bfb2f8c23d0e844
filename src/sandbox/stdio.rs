//! Keeps the three descriptors that the command inherits from leading back to the host's files.
//!
//! `/proc/self/fd/N` opens a descriptor's file anew, on the host's own mount and in any mode.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, JoinHandle};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use crate::types::{Error, Result};

/// The command's stdin: this process's own, or a pipe in place of a file that it may only read.
pub struct Input(Option<Relay>);

struct Relay {
    pipe: PipeReader,
    file: File,
    start: u64,
    /// Dropping it stops the feeder.
    stop: mpsc::Sender<()>,
    /// Gives the number of bytes that it put in the pipe.
    feeder: JoinHandle<u64>,
}

impl Input {
    pub fn prepare() -> Result<Self> {
        let stdin = io::stdin();
        let stdout = io::stdout();
        let stderr = io::stderr();
        for (name, descriptor) in [("output", stdout.as_fd()), ("error", stderr.as_fd())] {
            if is_read_only_file(name, descriptor)? {
                return Err(unsafe_descriptor(name, "a file that is not open for writing"));
            }
        }
        if !is_read_only_file("input", stdin.as_fd())? {
            return Ok(Self(None));
        }
        let mut file = File::from(stdin.as_fd().try_clone_to_owned()?);
        let start = file.stream_position()?;
        let mut source = file.try_clone()?;
        let (pipe, mut writer) = io::pipe()?;
        let (stop, stopped) = mpsc::channel();
        let feeder = thread::Builder::new().name("stdin".into()).spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            let mut fed = 0;
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                let length = match source.read(&mut buffer) {
                    Ok(0) => break,
                    Ok(length) => length,
                    Err(error) => {
                        log::error!("the command's standard input ends early: {error}");
                        break;
                    }
                };
                if writer.write_all(buffer.get(..length).unwrap_or_default()).is_err() {
                    break;
                }
                fed += length as u64;
            }
            fed
        })?;
        Ok(Self(Some(Relay { pipe, file, start, stop, feeder })))
    }

    pub fn stdio(&self) -> io::Result<Stdio> {
        self.0.as_ref().map_or(Ok(Stdio::inherit()), |relay| Ok(relay.pipe.try_clone()?.into()))
    }
}

/// Leaves the file just after what the command read, for whoever reads it next.
impl Drop for Input {
    fn drop(&mut self) {
        let Some(Relay { mut pipe, mut file, start, stop, feeder }) = self.0.take() else { return };
        drop(stop);
        let rewound = io::copy(&mut pipe, &mut io::sink()).and_then(|unread| {
            let fed = feeder.join().map_err(|_| io::Error::other("its reader failed"))?;
            file.seek(SeekFrom::Start(start + fed.saturating_sub(unread)))
        });
        if let Err(error) = rewound {
            log::warn!("cannot leave standard input where the command stopped reading: {error}");
        }
    }
}

fn is_read_only_file(name: &str, descriptor: BorrowedFd) -> Result<bool> {
    let kind = FileType::from_raw_mode(fstat(descriptor)?.st_mode);
    let flags = fcntl_getfl(descriptor)?;
    if kind == FileType::Directory {
        return Err(unsafe_descriptor(name, "a directory"));
    }
    if flags.contains(OFlags::PATH) {
        return Err(unsafe_descriptor(name, "a path descriptor"));
    }
    Ok(matches!(kind, FileType::RegularFile | FileType::BlockDevice)
        && !flags.intersects(OFlags::RWMODE))
}

fn unsafe_descriptor(name: &str, what: &str) -> Error {
    Error::Failed(format!(
        "standard {name} is {what}, which would lead out of the sandbox\n  \
         Redirect it to a file, a pipe or /dev/null."
    ))
}
