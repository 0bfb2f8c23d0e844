//! Running a request's operation, so that it is answered once, whatever becomes of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fuser::{Errno, ReplyDirectoryPlus, ReplyEmpty, Request};

use super::waiters::Wanted;
use super::{Core, answers, notice};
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

fn caller(request: &Request) -> Caller {
    let own = Owner::this_process;
    let owner = request.uid().zip(request.gid()).map_or_else(own, |(uid, gid)| Owner { uid, gid });
    Caller::new(owner, request.pid())
}

/// An error that an errno does not explain comes with a notice.
fn fail(thread: u32, reply: impl Reply, error: Error) {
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

    /// For reading a directory, which fills the reply as it goes.
    pub(super) fn on_listing(
        &self,
        request: &Request,
        id: u64,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let _shift = self.shifts.begin();
        let listed = self.guarded(|| {
            let _steady = self.session.steady();
            self.list(&caller(request), id, offset, |next, name, found| {
                answers::add(&mut reply, next, name, found)
            })
        });
        match listed {
            Ok(()) => reply.ok(),
            Err(error) => fail(request.pid(), reply, error),
        }
    }

    /// For taking a lock, which another thread may answer later.
    pub(super) fn on_lock(self: &Arc<Self>, request: &Request, wanted: Wanted, reply: ReplyEmpty) {
        let (thread, _shift) = (request.pid(), self.shifts.begin());
        let answer = move |result: Result<()>| match result {
            Ok(()) => reply.ok(),
            Err(error) => fail(thread, reply, error),
        };
        // After a panic the dropped reply answers EIO.
        let _ = self.guarded(|| {
            self.lock(&caller(request), wanted, answer);
            Ok(())
        });
    }
}
