//! This store's copy of another device's chain. Only lines that have been verified are added.

use std::str::FromStr;
use std::{fmt, fs, io};

use super::store::list_dir;
use super::{Chain, Entry, Filter, Head, Heads, Index, Line, Store};
use crate::types::DeviceId;

/// The name under which a chain is published: a device's id, and then `-1`, `-2` and so on for each
/// chain that took over from a damaged one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChainName {
    pub device: DeviceId,
    pub continuation: u64,
}

impl fmt::Display for ChainName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.continuation {
            0 => f.write_str(self.device.as_str()),
            number => write!(f, "{}-{number}", self.device),
        }
    }
}

impl FromStr for ChainName {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (device, number) = text.split_once('-').unwrap_or((text, "0"));
        let name =
            Self { device: DeviceId::new(device), continuation: number.parse().map_err(drop)? };
        let is_id =
            device.len() == 12 && device.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        (is_id && name.to_string() == text).then_some(name).ok_or(())
    }
}

pub struct Mirror {
    pub name: ChainName,
    pub chain: Chain,
    /// The last verified line. Lines past it were left by a sync that did not finish.
    pub head: Head,
    index: Index,
}

impl Store {
    /// The chains that this store has a copy of, in order.
    pub fn mirror_names(&self) -> Vec<ChainName> {
        let files = list_dir(&self.mirrors_dir());
        let pinned = files.iter().filter_map(|file| file.strip_suffix(".pin"));
        let mut names: Vec<_> = pinned.filter_map(|name| name.parse().ok()).collect();
        names.sort();
        names
    }

    /// Opens the copy of a chain, making it if there is none. The caller holds the ledger's lock.
    pub fn mirror(&self, name: &ChainName) -> io::Result<Mirror> {
        fs::create_dir_all(self.mirrors_dir())?;
        let chain = Chain::open(&self.mirrors_dir().join(format!("{name}.jsonl")))?;
        let index = Index::open(&chain.path().with_extension("index"))?;
        let head = chain.pinned().unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                log::warn!(
                    "the copy of chain {name} counts as empty: its pin cannot be read: {error}"
                );
            }
            Head::default()
        });
        Ok(Mirror { name: name.clone(), head, chain, index })
    }

    /// How this device's own chain differs from what it once published, if a sync has found that.
    pub fn divergence(&self) -> Option<String> {
        match fs::read_to_string(self.divergence_file()) {
            Ok(cause) => Some(cause),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            // That the file is there is the finding.
            Err(error) => {
                Some(format!("a sync found a difference, whose record cannot be read: {error}"))
            }
        }
    }

    pub fn set_divergence(&self, cause: Option<&str>) -> io::Result<()> {
        match cause {
            Some(cause) => super::write_atomically(&self.divergence_file(), cause.as_bytes()),
            None if self.divergence().is_some() => fs::remove_file(self.divergence_file()),
            None => Ok(()),
        }
    }

    /// Removes the copies of all chains. The next sync fetches them again.
    pub fn discard_mirrors(&self) -> io::Result<()> {
        match fs::remove_dir_all(self.mirrors_dir()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

impl Mirror {
    /// Adds the lines that lead from its head to `head`.
    pub fn extend(&mut self, lines: &mut dyn io::Read, head: Head) -> io::Result<()> {
        self.chain.cut(self.head.end)?;
        io::copy(lines, &mut fs::File::options().append(true).open(self.chain.path())?)?;
        self.chain.sync()?;
        self.chain.pin(&head)?;
        self.head = head;
        self.index.catch_up(&self.chain, head.end)
    }

    /// The matching lines, oldest first.
    pub fn find(&mut self, filter: &Filter) -> io::Result<Vec<Line>> {
        self.index.catch_up(&self.chain, self.head.end)?;
        let places = self.index.find(filter)?.into_iter();
        places.map(|(start, end)| self.chain.line(start, end)).collect()
    }
}

impl Chain {
    /// Whether the signer who saw `heads` had not seen this entry of the chain with this name.
    pub fn is_after(&self, name: &ChainName, entry: &Entry, heads: &Heads) -> bool {
        heads
            .get(&name.to_string())
            .is_none_or(|seen| entry.seq > seen.seq || self.head_at(seen.end).ok() != Some(*seen))
    }
}
