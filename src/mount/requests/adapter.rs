//! fuser's callbacks. Each calls the core and replies, nothing more.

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

use super::answers::{attr, created, data, entry, ok, opened, removed, sized, statfs};
use crate::mount::Core;
use crate::mount::files::locks::Wanted;
use crate::tree::{Attributes, New, Time};
use crate::workspace::{Access, Caller, Lock, LockKind};

pub struct Adapter(pub Arc<Core>);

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
        self.0.negotiate(config)
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.0.on_path(
            req,
            reply,
            (parent.0, Some(name.as_bytes())),
            |_| self.0.lookup(parent.0, name.as_bytes()),
            entry,
        );
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.0.forget(ino.0, lookups);
    }

    fn getattr(&self, req: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.0.on_path(req, reply, (ino.0, None), |_| self.0.attributes(ino.0), attr);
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
            // This thread may rest for long after its reply, so nothing outside here may hold a file.
            let handle = fh.and_then(|fh| self.0.handle(fh.0).ok());
            self.0.set_attributes(caller, ino.0, wanted, (size, handle), kill_suid_gid)
        };
        self.0.on_path(req, reply, (ino.0, None), set, attr);
    }

    fn readlink(&self, req: &Request, ino: INodeNo, reply: ReplyData) {
        self.0.on_path(req, reply, (ino.0, None), |_| self.0.read_link(ino.0), data);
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
        let make = |caller: &Caller| self.0.make(caller, parent.0, name.as_bytes(), &new);
        self.0.on_path(req, reply, (parent.0, Some(name.as_bytes())), make, entry);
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
        let make = |caller: &Caller| self.0.make(caller, parent.0, name.as_bytes(), &new);
        self.0.on_path(req, reply, (parent.0, Some(name.as_bytes())), make, entry);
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
        let make = |caller: &Caller| self.0.make(caller, parent.0, name.as_bytes(), &new);
        self.0.on_path(req, reply, (parent.0, Some(name.as_bytes())), make, entry);
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = |caller: &Caller| self.0.remove(caller, parent.0, name.as_bytes(), false);
        self.0.on_path(req, reply, (parent.0, Some(name.as_bytes())), remove, removed(req.pid()));
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = |caller: &Caller| self.0.remove(caller, parent.0, name.as_bytes(), true);
        self.0.on_path(req, reply, (parent.0, Some(name.as_bytes())), remove, removed(req.pid()));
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
        let (from, to) = ((parent.0, name.as_bytes()), (new_parent.0, new_name.as_bytes()));
        let flags = RenameFlags::from_bits_retain(flags.bits());
        let places = [from, to].map(|(dir, name)| (dir, Some(name)));
        let rename = |caller: &Caller| self.0.rename(caller, from, to, flags);
        self.0.on_paths(req, reply, (Access::Rename, places), rename, ok);
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let link = |caller: &Caller| self.0.link(caller, ino.0, parent.0, name.as_bytes());
        let places = [(ino.0, None), (parent.0, Some(name.as_bytes()))];
        self.0.on_paths(req, reply, (Access::Use, places), link, entry);
    }

    fn open(
        &self,
        req: &Request,
        ino: INodeNo,
        flags: OpenFlags,
        kill_suid_gid: bool,
        reply: ReplyOpen,
    ) {
        let open = |caller: &Caller| self.0.open(caller, ino.0, open_flags(flags.0), kill_suid_gid);
        self.0.on_path(req, reply, (ino.0, None), open, opened);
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
        let place = (parent.0, Some(name.as_bytes()));
        let create = |caller: &Caller| self.0.create(caller, place, open_flags(flags), mode);
        self.0.on_path(req, reply, (parent.0, Some(name.as_bytes())), create, created);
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
            |caller: &Caller| self.0.create(caller, (parent.0, None), open_flags(flags), mode);
        self.0.on_path(req, reply, (parent.0, None), create, created);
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
        self.0.on_file(req, reply, |caller| self.0.read(caller, fh.0, offset, size as usize), data);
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
                self.0.drop_privileges(caller, fh.0)?;
            }
            self.0.write(caller, fh.0, Some(offset).filter(|_| !appends), bytes)
        };
        self.0.on_file(req, reply, write, |reply, count| reply.written(count as u32));
    }

    fn flush(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.0.on_file(req, reply, |caller| self.0.flush(caller, fh.0, owner.0), ok);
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
            self.0.release(fh.0);
            Ok(())
        };
        self.0.on_file(req, reply, release, ok);
    }

    fn fsync(&self, req: &Request, _: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let sync = |caller: &Caller| {
            self.0.land_earlier();
            self.0.session.writes.sync(caller, &*self.0.handle(fh.0)?, data_only)
        };
        self.0.on_file(req, reply, sync, ok);
    }

    /// The kernel takes this as leave to open directories without asking.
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
        self.0.on_listing(req, ino.0, offset, reply);
    }

    fn fsyncdir(
        &self,
        req: &Request,
        ino: INodeNo,
        _: FileHandle,
        _data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.0.on_path(
            req,
            reply,
            (ino.0, None),
            |_| self.0.session.names.sync_dir(&self.0.parent(ino.0)?.path),
            ok,
        );
    }

    fn statfs(&self, req: &Request, _: INodeNo, reply: ReplyStatfs) {
        self.0.on_file(req, reply, |_| Ok(self.0.session.workspace.tree.statfs()?), statfs);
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
        let change = (Some(value), flags as u32);
        self.0.on_path(
            req,
            reply,
            (ino.0, None),
            |caller| self.0.set_xattr(caller, ino.0, name, change),
            ok,
        );
    }

    fn removexattr(&self, req: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.0.on_path(
            req,
            reply,
            (ino.0, None),
            |caller| self.0.set_xattr(caller, ino.0, name, (None, 0)),
            ok,
        );
    }

    fn getxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        self.0.on_path(req, reply, (ino.0, None), |_| self.0.xattr(ino.0, name), sized(size));
    }

    fn listxattr(&self, req: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        self.0.on_path(req, reply, (ino.0, None), |_| self.0.xattr_names(ino.0), sized(size));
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
        let test = |_: &Caller| {
            let (file, wanted) = (self.0.file(fh.0)?, Lock { mode, start, end, pid });
            file.handle().map_or(Ok(None), |handle| {
                file.locks.test(&self.0.session.files, handle, owner.0, &wanted)
            })
        };
        self.0.on_file(req, reply, test, |reply, found| match found {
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
        let (owner, lock) = ((LockKind::Range, owner.0), Lock { mode, start, end, pid });
        let wanted = Wanted { request: req.request_id().0, file: fh.0, owner, lock, waits };
        self.0.on_lock(req, wanted, reply);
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
        let (owner, lock) =
            ((LockKind::Whole, owner.0), Lock { mode, start: 0, end: u64::MAX, pid });
        let wanted = Wanted { request: req.request_id().0, file: fh.0, owner, lock, waits };
        self.0.on_lock(req, wanted, reply);
    }

    /// EAGAIN has the kernel ask again for as long as the request is unanswered.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        if self.0.waiters.interrupt(request.0) {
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
        let allocate = |caller: &Caller| {
            self.0.session.writes.allocate(caller, &*self.0.handle(fh.0)?, offset, len, mode)
        };
        self.0.on_file(req, reply, allocate, ok);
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
        let seek = |_: &Caller| self.0.seek(fh.0, offset as u64, whence == libc::SEEK_HOLE);
        self.0.on_file(req, reply, seek, |reply, offset| reply.offset(offset as i64));
    }
}
