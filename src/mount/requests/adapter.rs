//! fuser's callbacks. Each calls one part of the mount and replies, nothing more.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, Errno, FileHandle, INodeNo, KernelConfig, LockOwner, OpenFlags, Owner, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek,
    ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId, TimeOrNow, WriteFlags,
};
use rustix::fs::{FallocateFlags, OFlags, RenameFlags};

use super::answers::{add, attr, created, data, entry, ok, opened, removed, sized, statfs};
use super::dispatch::Dispatcher;
use super::echoes::EchoCalls;
use crate::mount::files::{FileCalls, FileLocks, FileTable, LockRequest, Opener, ReleaseQueue};
use crate::mount::kernel::Features;
use crate::mount::namespace::{AttributeCalls, Listings, NameCalls, Truncation, XattrCalls};
use crate::mount::nodes::{Resolver, Target};
use crate::mount::parts::Parts;
use crate::tree::{Attributes, New, Time};
use crate::workspace::{Access, Caller, Lock, LockKind, Workspace};

pub struct Adapter {
    dispatch: Dispatcher,
    workspace: Arc<Workspace>,
    features: Arc<Features>,
    resolver: Arc<Resolver>,
    echoes: EchoCalls,
    listings: Listings,
    names: NameCalls,
    attributes: AttributeCalls,
    xattrs: XattrCalls,
    opener: Opener,
    files: Arc<FileCalls>,
    locks: Arc<FileLocks>,
}

impl Adapter {
    pub fn new(
        parts: &Parts,
        table: Arc<FileTable>,
        releases: Arc<ReleaseQueue>,
        files: Arc<FileCalls>,
    ) -> Self {
        Self {
            dispatch: Dispatcher::new(parts),
            workspace: parts.session.workspace.clone(),
            features: parts.features.clone(),
            resolver: parts.resolver.clone(),
            echoes: EchoCalls::new(parts),
            listings: Listings::new(parts),
            names: NameCalls::new(parts, releases.clone()),
            attributes: AttributeCalls::new(parts, table.clone(), releases),
            xattrs: XattrCalls::new(parts),
            opener: Opener::new(parts, table.clone(), files.clone()),
            files,
            locks: Arc::new(FileLocks::new(parts, table)),
        }
    }

    fn make(&self, req: &Request, parent: INodeNo, name: &OsStr, new: &New, reply: ReplyEntry) {
        let make = |caller: &Caller| match self.echoes.of(caller) {
            Some(echo) => Ok(echo.stand_in(new.mode() & libc::S_IFMT)),
            None => self.names.make(caller, parent.0, name.as_bytes(), new),
        };
        self.dispatch.on_path(req, reply, child(parent, name), make, entry);
    }

    fn remove(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        is_dir: bool,
        reply: ReplyEmpty,
    ) {
        let remove = |caller: &Caller| match self.echoes.of(caller) {
            Some(echo) => echo.remove(),
            None => self.names.remove(caller, parent.0, name.as_bytes(), is_dir),
        };
        self.dispatch.on_path(req, reply, child(parent, name), remove, removed(req.pid()));
    }

    fn set_lock(&self, req: &Request, reply: ReplyEmpty, wanted: LockRequest) {
        self.dispatch.deferred(req, reply, |caller, reply| {
            self.locks.set(caller, wanted, |result| reply.send(result));
        });
    }
}

fn node(ino: INodeNo) -> Target<'static> {
    Target::Node(ino.0)
}

fn child(parent: INodeNo, name: &OsStr) -> Target<'_> {
    Target::Child(parent.0, name.as_bytes())
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

fn time(time: TimeOrNow) -> Time {
    match time {
        TimeOrNow::SpecificTime(time) => time.into(),
        TimeOrNow::Now => Time::now(),
    }
}

impl fuser::Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.features.negotiate(config)
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let look_up = |caller: &Caller| match self.echoes.of(caller) {
            Some(echo) => echo.lookup(parent.0, name.as_bytes()),
            None => self.resolver.lookup(parent.0, name.as_bytes()),
        };
        self.dispatch.on_path(req, reply, child(parent, name), look_up, entry);
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.resolver.forget(ino.0, lookups);
    }

    fn getattr(&self, req: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.dispatch.on_path(req, reply, node(ino), |_| self.resolver.attributes(ino.0), attr);
    }

    fn setattr(
        &self,
        req: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        fh: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _flags: Option<BsdFileFlags>,
        kill_suid_gid: bool,
        reply: ReplyAttr,
    ) {
        // A truncation sets the time by itself.
        let mtime = mtime.filter(|_| size.is_none());
        let wanted = Attributes { mode, uid, gid, atime: atime.map(time), mtime: mtime.map(time) };
        let set = |caller: &Caller| {
            if let Some(echo) = self.echoes.of(caller) {
                return echo.touch(ino.0);
            }
            let truncation = size.map(|size| Truncation { size, file: fh.map(|fh| fh.0) });
            self.attributes.set(caller, ino.0, wanted, truncation, kill_suid_gid)
        };
        self.dispatch.on_path(req, reply, node(ino), set, attr);
    }

    fn readlink(&self, req: &Request, ino: INodeNo, reply: ReplyData) {
        self.dispatch.on_path(req, reply, node(ino), |_| self.resolver.read_link(ino.0), data);
    }

    fn mknod(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _umask: u32,
        rdev: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let new = New::Special { mode, device: rdev.into() };
        self.make(req, parent, name, &new, reply);
    }

    fn mkdir(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let new = New::Dir { mode };
        self.make(req, parent, name, &new, reply);
    }

    fn symlink(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let new = New::Link { target: target.as_os_str().as_bytes().to_vec() };
        self.make(req, parent, name, &new, reply);
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(req, parent, name, false, reply);
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(req, parent, name, true, reply);
    }

    fn rename(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: fuser::RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let from = (parent.0, name.as_bytes());
        let to = (new_parent.0, new_name.as_bytes());
        let flags = RenameFlags::from_bits_retain(flags.bits());
        let targets = [child(parent, name), child(new_parent, new_name)];
        let rename = |caller: &Caller| self.names.rename(caller, from, to, flags);
        self.dispatch.on_paths(req, reply, Access::Rename, targets, rename, ok);
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let link = |caller: &Caller| self.names.link(caller, ino.0, parent.0, name.as_bytes());
        let targets = [node(ino), child(parent, name)];
        self.dispatch.on_paths(req, reply, Access::Use, targets, link, entry);
    }

    fn open(
        &self,
        req: &Request,
        ino: INodeNo,
        flags: OpenFlags,
        kill_suid_gid: bool,
        reply: ReplyOpen,
    ) {
        let open = |caller: &Caller| match self.echoes.of(caller) {
            Some(echo) => Ok(echo.open()),
            None => {
                self.echoes.wait_before_opening(ino.0);
                self.opener.open(caller, ino.0, open_flags(flags.0), kill_suid_gid)
            }
        };
        self.dispatch.on_path(req, reply, node(ino), open, opened);
    }

    fn create(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _umask: u32,
        flags: i32,
        _kill_suid_gid: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let create = |caller: &Caller| {
            self.opener.create(caller, parent.0, Some(name.as_bytes()), open_flags(flags), mode)
        };
        self.dispatch.on_path(req, reply, child(parent, name), create, created);
    }

    fn tmpfile(
        &self,
        req: &Request,
        parent: INodeNo,
        mode: u32,
        _umask: u32,
        flags: i32,
        _kill_suid_gid: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let create =
            |caller: &Caller| self.opener.create(caller, parent.0, None, open_flags(flags), mode);
        self.dispatch.on_path(req, reply, node(parent), create, created);
    }

    fn read(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let read = |caller: &Caller| self.files.read(caller, fh.0, offset, size as usize);
        self.dispatch.on_file(req, reply, read, data);
    }

    fn write(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: u64,
        bytes: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        // The kernel's idea of where the file ends may be out of date.
        let appends = flags.0 & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let write = |caller: &Caller| {
            if how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) {
                self.files.drop_privileges(caller, fh.0)?;
            }
            self.files.write(caller, fh.0, Some(offset).filter(|_| !appends), bytes)
        };
        self.dispatch.on_file(req, reply, write, |reply, count| reply.written(count as u32));
    }

    fn flush(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.dispatch.on_file(req, reply, |caller| self.files.flush(caller, fh.0, owner.0), ok);
    }

    fn release(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _flush: bool,
        reply: ReplyEmpty,
    ) {
        let release = |_: &Caller| {
            self.files.release(fh.0);
            Ok(())
        };
        self.dispatch.on_file(req, reply, release, ok);
    }

    fn fsync(&self, req: &Request, _: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let sync = |caller: &Caller| self.files.sync(caller, fh.0, data_only);
        self.dispatch.on_file(req, reply, sync, ok);
    }

    /// Answers ENOSYS, after which the kernel opens directories without asking.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn readdirplus(
        &self,
        req: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        reply: ReplyDirectoryPlus,
    ) {
        self.dispatch.on_listing(req, reply, node(ino), |caller, reply| {
            self.listings
                .read(caller, ino.0, offset, |next, name, node| add(reply, next, name, node))
        });
    }

    fn fsyncdir(
        &self,
        req: &Request,
        ino: INodeNo,
        _: FileHandle,
        _data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.dispatch.on_path(req, reply, node(ino), |_| self.names.sync_dir(ino.0), ok);
    }

    fn statfs(&self, req: &Request, _: INodeNo, reply: ReplyStatfs) {
        self.dispatch.on_file(req, reply, |_| Ok(self.workspace.tree.statfs()?), statfs);
    }

    fn setxattr(
        &self,
        req: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _position: u32,
        reply: ReplyEmpty,
    ) {
        let set = |caller: &Caller| {
            self.xattrs.set(caller, ino.0, name.as_bytes(), Some(value), flags as u32)
        };
        self.dispatch.on_path(req, reply, node(ino), set, ok);
    }

    fn removexattr(&self, req: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = |caller: &Caller| self.xattrs.set(caller, ino.0, name.as_bytes(), None, 0);
        self.dispatch.on_path(req, reply, node(ino), remove, ok);
    }

    fn getxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        let get = |_: &Caller| self.xattrs.get(ino.0, name.as_bytes());
        self.dispatch.on_path(req, reply, node(ino), get, sized(size));
    }

    fn listxattr(&self, req: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        self.dispatch.on_path(req, reply, node(ino), |_| self.xattrs.list(ino.0), sized(size));
    }

    fn getlk(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        mode: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let test = |_: &Caller| self.locks.test(fh.0, owner.0, &Lock { mode, start, end, pid });
        self.dispatch.on_file(req, reply, test, |reply, found| match found {
            Some(lock) => reply.locked(lock.start, lock.end, lock.mode, lock.pid),
            None => reply.locked(start, end, libc::F_UNLCK, 0),
        });
    }

    fn setlk(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        mode: i32,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let wanted = LockRequest {
            id: req.request_id().0,
            file: fh.0,
            kind: LockKind::Range,
            owner: owner.0,
            lock: Lock { mode, start, end, pid },
            waits,
        };
        self.set_lock(req, reply, wanted);
    }

    fn flock(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        mode: i32,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let wanted = LockRequest {
            id: req.request_id().0,
            file: fh.0,
            kind: LockKind::Whole,
            owner: owner.0,
            lock: Lock { mode, start: 0, end: u64::MAX, pid },
            waits,
        };
        self.set_lock(req, reply, wanted);
    }

    /// Ends a wait for a lock. For any other request it answers EAGAIN, which has the kernel ask
    /// again for as long as that request is unanswered.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        if self.locks.interrupt(request.0) {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
        Err(Errno::EAGAIN)
    }

    fn fallocate(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode as u32);
        let allocate = |caller: &Caller| self.files.allocate(caller, fh.0, offset, len, mode);
        self.dispatch.on_file(req, reply, allocate, ok);
    }

    fn lseek(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let seek = |_: &Caller| self.files.seek(fh.0, offset as u64, whence == libc::SEEK_HOLE);
        self.dispatch.on_file(req, reply, seek, |reply, offset| reply.offset(offset as i64));
    }
}
