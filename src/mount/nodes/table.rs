//! The inodes that the kernel knows, and their names.
//!
//! A node's id is also the inode number that programs see. It is the real one where that is not in
//! use, so that git finds its index valid both inside and outside the mount.

use std::sync::Arc;

use crate::mount::kernel::passthrough::Backing;
use crate::tree::{Identity, Owner, Stat};
use crate::types::RelPath;
use crate::workspace::{Handle, Locks};

pub const ROOT: u64 = 1;

/// Each request walks these tables up to the root, so they have a quick hash.
type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
type Name = Arc<[u8]>;

#[derive(Default)]
pub struct Node {
    /// Its directory and its name there. Only in a free zone can it have several.
    names: Vec<(u64, Name)>,
    lookups: u64,
    pub identity: Identity,
    pub mode: u32,
    pub owner: Owner,
    /// The stamp of the attributes that the kernel has, and of the pages that it has.
    pub shown: u64,
    pub cached: u64,
    /// Another file has answered in its place. The kernel drops attributes that cross an
    /// invalidation, so it may have the size of either: reads go around its cache, and the next
    /// lookup makes a new node.
    pub mixed: bool,
    pub dir: Option<Box<Dir>>,
    pub rare: Option<Box<Rare>>,
}

#[derive(Default)]
pub struct Dir {
    pub children: HashMap<Name, u64>,
    pub watch: Option<i32>,
    /// Counts the changes that the watcher has seen in it.
    pub changes: u64,
}

/// What most nodes have none of.
#[derive(Default)]
pub struct Rare {
    pub handles: Vec<Arc<Handle>>,
    pub locks: Arc<Locks>,
    pub backing: Option<Arc<Backing>>,
    last_path: Option<RelPath>,
}

/// What is known of a node, for use outside the table's lock.
pub struct Known {
    /// Where it is, or else where it was last.
    pub path: Option<RelPath>,
    pub named: bool,
    pub mixed: bool,
    pub identity: Identity,
    pub mode: u32,
    pub owner: Owner,
    pub handle: Option<Arc<Handle>>,
    pub backing: Option<Arc<Backing>>,
    /// Outside changes to it are noticed.
    pub watched: bool,
}

pub struct Nodes {
    /// Boxed, since a table has room for up to twice what it holds.
    nodes: HashMap<u64, Box<Node>>,
    /// Files with several names, whose id is not their inode number.
    linked: HashMap<Identity, u64>,
    pub watches: HashMap<i32, u64>,
    spare: u64,
}

impl Node {
    pub fn release(&mut self, handle: &Arc<Handle>) {
        let Some(rare) = &mut self.rare else { return };
        rare.handles.retain(|other| !Arc::ptr_eq(other, handle));
        rare.backing.take_if(|_| rare.handles.is_empty());
        if rare.handles.is_empty() && !self.names.is_empty() {
            self.rare = None;
        }
    }

    pub fn show(&mut self, stat: &Stat) {
        (self.mode, self.owner, self.shown) = (stat.mode, stat.owner, stat.stamp());
    }
}

impl Nodes {
    pub fn new(root: &Stat) -> Self {
        let mut node = Node {
            lookups: 1,
            identity: root.identity,
            dir: Some(Box::default()),
            ..Node::default()
        };
        node.show(root);
        Self {
            nodes: [(ROOT, Box::new(node))].into_iter().collect(),
            linked: HashMap::default(),
            watches: HashMap::default(),
            spare: 1 << 53,
        }
    }

    pub fn get(&mut self, id: u64) -> Option<&mut Node> {
        self.nodes.get_mut(&id).map(Box::as_mut)
    }

    pub fn dir(&mut self, id: u64) -> Option<&mut Dir> {
        self.get(id)?.dir.as_deref_mut()
    }

    pub fn dirs(&self) -> Vec<u64> {
        self.nodes.iter().filter(|(_, node)| node.dir.is_some()).map(|(id, _)| *id).collect()
    }

    pub fn child(&self, parent: u64, name: &[u8]) -> Option<u64> {
        self.nodes.get(&parent)?.dir.as_ref()?.children.get(name).copied()
    }

    pub fn parent(&self, id: u64) -> Option<u64> {
        self.nodes.get(&id)?.names.first().map(|(parent, _)| *parent)
    }

    pub fn at(&self, path: &RelPath) -> Option<u64> {
        path.names().try_fold(ROOT, |dir, name| self.child(dir, name))
    }

    pub fn path(&self, mut id: u64) -> Option<RelPath> {
        let mut names = Vec::new();
        while id != ROOT {
            let (parent, name) = self.nodes.get(&id)?.names.last()?;
            names.push(&**name);
            id = *parent;
        }
        names.reverse();
        Some(RelPath::ROOT.join(names.join(&b'/')))
    }

    /// How many changes the watcher has seen in a directory, if it is watched.
    pub fn changes(&self, id: u64) -> Option<u64> {
        let dir = self.nodes.get(&id)?.dir.as_ref()?;
        dir.watch.map(|_| dir.changes)
    }

    pub fn known(&self, id: u64) -> Option<Known> {
        let (node, path) = (self.nodes.get(&id)?, self.path(id));
        let watcher = if node.dir.is_some() { Some(id) } else { self.parent(id) };
        Some(Known {
            named: path.is_some(),
            mixed: node.mixed,
            path: path.or_else(|| node.rare.as_ref()?.last_path.clone()),
            identity: node.identity,
            mode: node.mode,
            owner: node.owner,
            handle: node.rare.as_ref().and_then(|rare| rare.handles.last().cloned()),
            backing: node.rare.as_ref().and_then(|rare| rare.backing.clone()),
            watched: watcher.is_some_and(|dir| self.changes(dir).is_some()),
        })
    }

    /// Counts one lookup of what `stat` describes. With `shared`, its other names have the same node.
    pub fn enter(&mut self, parent: u64, name: &[u8], stat: &Stat, shared: bool) -> u64 {
        let is_it = |id: &u64| {
            let same = |node: &Node| {
                !node.mixed
                    && node.identity == stat.identity
                    && (node.mode ^ stat.mode) & libc::S_IFMT == 0
            };
            self.nodes.get(id).is_some_and(|node| same(node))
        };
        let by_name = self.child(parent, name).filter(is_it);
        let other_name = || {
            [self.linked.get(&stat.identity).copied(), Some(stat.identity.ino)]
                .into_iter()
                .flatten()
                .find(is_it)
        };
        let id = match by_name.or_else(|| other_name().filter(|_| shared)) {
            Some(id) => id,
            None => self.add(stat),
        };
        if shared && id != stat.identity.ino {
            self.linked.insert(stat.identity, id);
        }
        if by_name.is_none() {
            self.attach(id, parent, name);
        }
        self.count(id, stat);
        id
    }

    pub fn count(&mut self, id: u64, stat: &Stat) {
        if let Some(node) = self.get(id) {
            node.lookups += 1;
            node.show(stat);
        }
    }

    /// A node with no name yet.
    pub fn add(&mut self, stat: &Stat) -> u64 {
        let mut id = stat.identity.ino;
        while id == 0 || self.nodes.contains_key(&id) {
            self.spare += 1;
            id = self.spare;
        }
        let dir = stat.is_dir().then(Box::default);
        self.nodes.insert(id, Box::new(Node { identity: stat.identity, dir, ..Node::default() }));
        id
    }

    pub fn attach(&mut self, id: u64, parent: u64, name: &[u8]) {
        self.detach(parent, name);
        let name = Name::from(name);
        if let Some(dir) = self.dir(parent) {
            dir.children.insert(name.clone(), id);
        }
        if let Some(node) = self.get(id) {
            node.names.reserve_exact(1);
            node.names.push((parent, name));
        }
    }

    pub fn detach(&mut self, parent: u64, name: &[u8]) -> Option<u64> {
        let id = self.dir(parent)?.children.remove(name)?;
        let path = self.path(parent).map(|dir| dir.join(name));
        let node = self.get(id)?;
        node.names.retain(|(dir, known)| (*dir, &**known) != (parent, name));
        if node.names.is_empty() {
            node.rare.get_or_insert_default().last_path = path;
        }
        Some(id)
    }

    pub fn rename(&mut self, from: (u64, &[u8]), to: (u64, &[u8]), exchange: bool) {
        let (moved, replaced) = (self.detach(from.0, from.1), self.detach(to.0, to.1));
        if let Some(id) = moved {
            self.attach(id, to.0, to.1);
        }
        if let Some(id) = replaced.filter(|_| exchange) {
            self.attach(id, from.0, from.1);
        }
    }

    /// Returns the watches that are no longer needed. A directory stays while a child names it.
    pub fn forget(&mut self, id: u64, lookups: u64) -> Vec<i32> {
        if let Some(node) = self.get(id) {
            node.lookups = node.lookups.saturating_sub(lookups);
        }
        let (mut candidates, mut watches) = (vec![id], Vec::new());
        while let Some(id) = candidates.pop() {
            let unused = |node: &Node| {
                node.lookups == 0 && node.dir.as_ref().is_none_or(|dir| dir.children.is_empty())
            };
            if id == ROOT || !self.nodes.get(&id).is_some_and(|node| unused(node)) {
                continue;
            }
            let Some(node) = self.nodes.remove(&id) else { continue };
            if self.linked.get(&node.identity) == Some(&id) {
                self.linked.remove(&node.identity);
            }
            watches.extend(
                node.dir
                    .and_then(|dir| dir.watch)
                    .filter(|watch| self.watches.remove(watch).is_some()),
            );
            for (parent, name) in node.names {
                self.dir(parent).map(|dir| dir.children.remove(&name));
                candidates.push(parent);
            }
        }
        watches
    }
}
