//! Turning an operation's result into the kernel's answer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fuser::{Errno, FileAttr, FileType, INodeNo, Request};

use super::names::Found;
use super::{Core, notice};
use crate::tree::Owner;
use crate::types::{Error, Result};
use crate::workspace::Caller;

/// Any of fuser's replies.
pub(super) trait Reply: Send + 'static {
    fn fail(self, errno: Errno);
}

macro_rules! replies {
    ($($name:ident),*) => {$(
        impl Reply for fuser::$name {
            fn fail(self, errno: Errno) {
                self.error(errno);
            }
        }
    )*};
}

replies!(
    ReplyAttr,
    ReplyCreate,
    ReplyData,
    ReplyDirectoryPlus,
    ReplyEmpty,
    ReplyEntry,
    ReplyLock,
    ReplyLseek,
    ReplyOpen,
    ReplyStatfs,
    ReplyWrite,
    ReplyXattr
);

pub(super) fn caller(request: &Request) -> Caller {
    let own = Owner::this_process;
    let owner = request.uid().zip(request.gid()).map_or_else(own, |(uid, gid)| Owner { uid, gid });
    Caller::new(owner, request.pid())
}

/// An error that an errno does not explain comes with a notice.
pub(super) fn fail(thread: u32, reply: impl Reply, error: Error) {
    let errno = match &error {
        Error::Io(error) if error.raw_os_error().is_some() => {
            return reply.fail(Errno::from_i32(error.raw_os_error().unwrap_or(libc::EIO)));
        }
        Error::Refused(_) => Errno::EACCES,
        _ => Errno::EIO,
    };
    let guide = match error {
        Error::Refused(_) => "  How to work here: .kaiza/GUIDE.md, at the workspace's root.\n",
        _ => "",
    };
    notice::send(thread, format!("kaizafs: {error}\n{guide}"), move || reply.fail(errno));
}

impl Core {
    /// Runs a request's operation. A panic fails that request only.
    pub(super) fn guarded<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let serving = self.serving.read();
        if !*serving {
            return Err(rustix::io::Errno::NOTCONN.into());
        }
        let panicked = |_| Err(Error::Failed("an internal error stopped this operation".into()));
        catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(panicked)
    }

    /// For an operation on an open file.
    pub(super) fn on_file<R: Reply, T>(
        &self,
        request: &Request,
        reply: R,
        operation: impl FnOnce(&Caller) -> Result<T>,
        answer: impl FnOnce(R, T),
    ) {
        let _shift = self.shifts.begin();
        match self.guarded(|| operation(&caller(request))) {
            Ok(value) => answer(reply, value),
            Err(error) => fail(request.pid(), reply, error),
        }
    }

    /// For an operation that works out a path.
    pub(super) fn on_path<R: Reply, T>(
        &self,
        request: &Request,
        reply: R,
        operation: impl FnOnce(&Caller) -> Result<T>,
        answer: impl FnOnce(R, T),
    ) {
        let steadily = |caller: &Caller| {
            let _steady = self.session.steady();
            operation(caller)
        };
        self.on_file(request, reply, steadily, answer);
    }
}

impl Found {
    pub fn attr(&self) -> FileAttr {
        let stat = &self.stat;
        let kind = match stat.mode & libc::S_IFMT {
            libc::S_IFDIR => FileType::Directory,
            libc::S_IFLNK => FileType::Symlink,
            libc::S_IFIFO => FileType::NamedPipe,
            libc::S_IFSOCK => FileType::Socket,
            libc::S_IFCHR => FileType::CharDevice,
            libc::S_IFBLK => FileType::BlockDevice,
            _ => FileType::RegularFile,
        };
        FileAttr {
            ino: INodeNo(self.id),
            size: stat.size,
            blocks: stat.blocks,
            atime: stat.atime.into(),
            mtime: stat.mtime.into(),
            ctime: stat.ctime.into(),
            crtime: stat.ctime.into(),
            kind,
            perm: (stat.mode & 0o7777) as u16,
            nlink: stat.links,
            uid: stat.owner.uid,
            gid: stat.owner.gid,
            rdev: stat.device as u32,
            blksize: 4096,
            flags: 0,
        }
    }
}
