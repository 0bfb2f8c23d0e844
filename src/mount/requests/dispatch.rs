//! Running a request's operation, so that it is answered once, whatever becomes of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fuser::{Errno, ReplyDirectoryPlus, ReplyEmpty, Request};

use super::{answers, notice};
use crate::mount::Core;
use crate::mount::files::locks::Wanted;
use crate::tree::Owner;
use crate::types::{Error, RelPath, Result};
use crate::workspace::{Access, Caller};

/// Any of fuser's replies.
pub trait Reply: Send + 'static {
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
    if let Some(errno) = error.errno() {
        return reply.fail(Errno::from_i32(errno.raw_os_error()));
    }
    let errno = match &error {
        Error::Refused(refusal) => refusal.errno.map_or(Errno::EACCES, Errno::from_i32),
        _ => Errno::EIO,
    };
    notice::send(thread, &error, move || reply.fail(errno));
}

/// A node, or with a name what has that name in it.
type Place<'a> = (u64, Option<&'a [u8]>);

impl Core {
    /// Runs a request's operation. A panic fails that request only.
    pub fn guarded<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let serving = self.serving.read();
        if !*serving {
            return Err(rustix::io::Errno::NOTCONN.into());
        }
        let panicked = |_| Err(Error::Failed("an internal error stopped this operation".into()));
        catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(panicked)
    }

    /// For an operation on an open file.
    pub fn on_file<R: Reply, T>(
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
    pub fn on_path<R: Reply, T>(
        &self,
        request: &Request,
        reply: R,
        place: Place,
        operation: impl FnMut(&Caller) -> Result<T>,
        answer: impl FnOnce(R, T),
    ) {
        // No node has the id 0.
        self.on_paths(request, reply, (Access::Use, [place, (0, None)]), operation, answer);
    }

    /// For an operation that works out two paths.
    pub fn on_paths<R: Reply, T>(
        &self,
        request: &Request,
        reply: R,
        (access, places): (Access, [Place; 2]),
        mut operation: impl FnMut(&Caller) -> Result<T>,
        answer: impl FnOnce(R, T),
    ) {
        let claimed = |caller: &Caller| {
            self.session.on_paths(caller, access, || self.paths_of(places), || operation(caller))
        };
        self.on_file(request, reply, claimed, answer);
    }

    fn paths_of(&self, places: [Place; 2]) -> [Option<RelPath>; 2] {
        let nodes = self.nodes.lock();
        places.map(|(id, name)| {
            let path = nodes.path(id)?;
            Some(name.map_or(path.clone(), |name| path.join(name)))
        })
    }

    /// For reading a directory, which fills the reply as it goes.
    pub fn on_listing(
        &self,
        request: &Request,
        id: u64,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let _shift = self.shifts.begin();
        let listed = self.guarded(|| {
            let caller = caller(request);
            let paths = || self.paths_of([(id, None), (0, None)]);
            self.session.on_paths(&caller, Access::Use, paths, || {
                self.list(&caller, id, offset, |next, name, found| {
                    answers::add(&mut reply, next, name, found)
                })
            })
        });
        match listed {
            Ok(()) => reply.ok(),
            Err(error) => fail(request.pid(), reply, error),
        }
    }

    /// For taking a lock, which another thread may answer later.
    pub fn on_lock(self: &Arc<Self>, request: &Request, wanted: Wanted, reply: ReplyEmpty) {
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
