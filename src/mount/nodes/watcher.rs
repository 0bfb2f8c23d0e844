//! Keeping the kernel's caches true while the real tree changes around the mount.
//!
//! Each directory that the kernel knows has an inotify watch. What lies in one that has none is not
//! cached, so the limit on watches costs only speed.
//!
//! Dropping attributes takes no lock in the kernel, and is safe anywhere. Expiring a name or
//! dropping a file's pages can wait for a request, so no thread that answers requests does those.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Weak;
use std::time::Duration;
use std::{fs, io, thread};

use fuser::INodeNo;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::resolver::is_probed;
use crate::mount::Core;
use crate::tree::Inode;
use crate::types::RelPath;
use crate::workspace::Observer;

/// Events are gathered for this long, since one save makes several.
const BATCH: Duration = Duration::from_millis(10);

pub struct Watcher {
    /// Absent where the user has no inotify instances left.
    inotify: Option<OwnedFd>,
    /// Half of what the user may have. Editors and build tools need the rest.
    pub most: usize,
    bell: OwnedFd,
    /// Paths that the session has changed without the kernel's knowledge.
    changed: Mutex<BTreeSet<RelPath>>,
}

/// What has happened in one directory.
#[derive(Default)]
struct Events {
    names: BTreeSet<Vec<u8>>,
    listing: bool,
    /// It is no longer watched, or events were lost.
    everything: bool,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            most: limit.and_then(|limit| limit.trim().parse::<usize>().ok()).unwrap_or(8192) / 2,
            bell: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            changed: Mutex::default(),
        })
    }
}

impl Observer for Weak<Core> {
    fn changed(&self, path: &RelPath) {
        let Some(core) = self.upgrade() else { return };
        let mut nodes = core.nodes.lock();
        let (node, dir) = (nodes.at(path), nodes.at(&path.parent()));
        if let Some(node) = node.and_then(|id| nodes.get(id)) {
            (node.shown, node.cached) = (0, 0);
        }
        drop(nodes);
        node.into_iter().for_each(|id| core.forget_attributes(id));
        // A directory's pages are never locked while a request is out.
        dir.into_iter().for_each(|id| core.forget_pages(id));
        core.watcher.changed.lock().insert(path.clone());
        let _ = rustix::io::write(&core.watcher.bell, &1u64.to_ne_bytes());
    }

    fn unmounting(&self) {
        self.upgrade().iter().for_each(|core| core.warmer.stop());
    }
}

/// An invalidation fails only where the kernel has nothing to drop, so results are ignored.
impl Core {
    pub fn forget_attributes(&self, id: u64) {
        let _ = self.notifier.get().map(|kernel| kernel.inval_inode(INodeNo(id), -1, 0));
    }

    pub fn forget_pages(&self, id: u64) {
        let _ = self.notifier.get().map(|kernel| kernel.inval_inode(INodeNo(id), 0, 0));
    }

    /// Invalidating a name also detaches what a sandbox has mounted on it, so that is kept for
    /// kernels that cannot expire one.
    fn forget_name(&self, dir: u64, name: &[u8]) {
        let (dir, name) = (INodeNo(dir), OsStr::from_bytes(name));
        let _ = self.notifier.get().map(|kernel| {
            kernel.expire_entry(dir, name).or_else(|_| kernel.inval_entry(dir, name))
        });
    }

    /// True if the directory is now watched.
    pub fn watch(&self, id: u64, path: &RelPath) -> bool {
        let events = WatchFlags::ATTRIB
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::EXCL_UNLINK;
        let (Some(inotify), Ok(dir)) =
            (&self.watcher.inotify, self.session.workspace.tree.dir(path))
        else {
            return false;
        };
        let mut nodes = self.nodes.lock();
        let added = (nodes.watches.len() < self.watcher.most)
            .then(|| inotify::add_watch(inotify, Inode(&dir).path(), events));
        let Some(Ok(watch)) = added else { return false };
        // A directory that was moved outside the mount has a new node, which takes over its watch.
        if let Some(old) = nodes.watches.insert(watch, id).and_then(|old| nodes.dir(old)) {
            old.watch = None;
        }
        nodes.dir(id).map(|dir| dir.watch = Some(watch)).is_some()
    }

    pub fn forget(&self, id: u64, lookups: u64) {
        let mut nodes = self.nodes.lock();
        for watch in nodes.forget(id, lookups) {
            let _ =
                self.watcher.inotify.as_ref().map(|inotify| inotify::remove_watch(inotify, watch));
        }
    }

    pub fn follow_changes(&self) {
        let Watcher { inotify, bell, changed, .. } = &self.watcher;
        while *self.serving.read() {
            let mut sources: Vec<_> =
                inotify.iter().chain([bell]).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
            let _ = rustix::event::poll(&mut sources, None);
            if rustix::io::read(bell, &mut [0; 8]).is_err() {
                thread::sleep(BATCH);
            }
            let paths = std::mem::take(&mut *changed.lock());
            for path in paths {
                let nodes = self.nodes.lock();
                let (node, dir) = (nodes.at(&path), nodes.at(&path.parent()));
                drop(nodes);
                dir.into_iter().for_each(|dir| self.forget_name(dir, path.name()));
                node.into_iter().for_each(|id| self.forget_pages(id));
            }
            for (dir, events) in self.read_events() {
                self.refresh(dir, events);
            }
        }
    }

    fn read_events(&self) -> BTreeMap<u64, Events> {
        const MOST: usize = 100_000;
        let mut dirs = BTreeMap::<u64, Events>::new();
        let Some(inotify) = &self.watcher.inotify else { return dirs };
        let mut buffer = [MaybeUninit::uninit(); 1 << 16];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let (mut events, mut shown_renames) = (Vec::new(), HashSet::new());
        for count in 0.. {
            if count >= MOST && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else { break };
            let name = event.file_name().map(CStr::to_bytes);
            // A landing changes nothing that the kernel has been shown, and is no drift.
            if name.is_some_and(|name| self.session.workspace.storage.is_shown_landing(name)) {
                shown_renames.extend(Some(event.cookie()).filter(|cookie| *cookie != 0));
            } else {
                events.push((event.wd(), event.events(), event.cookie(), name.map(Vec::from)));
            }
        }
        events.retain(|(_, _, cookie, _)| !shown_renames.contains(cookie));
        for (watch, what, _, name) in events {
            let mut nodes = self.nodes.lock();
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                nodes
                    .dirs()
                    .into_iter()
                    .for_each(|dir| dirs.entry(dir).or_default().everything = true);
            }
            let Some(&id) = nodes.watches.get(&watch) else { continue };
            let events = dirs.entry(id).or_default();
            if what.contains(ReadFlags::IGNORED) {
                nodes.watches.remove(&watch);
                nodes.dir(id).into_iter().for_each(|dir| dir.watch = None);
                events.everything = true;
            }
            let alters_a_file = ReadFlags::ATTRIB | ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE;
            events.listing |= name.is_none() || !what.intersects(alters_a_file);
            events.names.extend(name);
        }
        dirs
    }

    /// The mount's own changes make events too. For those the kernel has the right names already.
    fn refresh(&self, id: u64, mut events: Events) {
        let mut nodes = self.nodes.lock();
        let Some(dir) = nodes.dir(id) else { return };
        dir.changes += 1;
        if events.everything {
            events.names.extend(dir.children.keys().map(|name| name.to_vec()));
            events.names.extend(super::resolver::PROBED.map(Vec::from));
        }
        drop(nodes);
        if events.listing || events.everything {
            self.forget_pages(id);
        }
        for name in events.names {
            let nodes = self.nodes.lock();
            let (child, path) = (nodes.child(id, &name), nodes.path(id));
            drop(nodes);
            path.iter().for_each(|dir| self.session.workspace.drift.suspect(dir.join(&name)));
            let Some(child) = child else {
                if is_probed(&name) {
                    self.forget_name(id, &name);
                }
                continue;
            };
            let now = path.and_then(|dir| self.stat(&dir.join(&name)).ok());
            let mut nodes = self.nodes.lock();
            let Some(node) = nodes.get(child) else { continue };
            let replaced = now.is_none_or(|now| now.identity != node.identity);
            let altered = now.is_none_or(|now| now.stamp() != node.shown);
            // Where file times move in coarse steps, a change can leave the stamp as it was.
            node.cached = 0;
            drop(nodes);
            if replaced || altered {
                // This waits for a lookup that is under way, whose answer may be out of date.
                self.forget_name(id, &name);
            }
            // Of two answers that cross, the kernel may have kept the older, so an equal stamp
            // proves nothing about what it has.
            self.forget_attributes(child);
        }
    }
}
