//! Extended attributes. A served file has none.

use std::sync::Arc;

use rustix::io::Errno;

use crate::ledger::Tool;
use crate::mount::kernel::KernelCache;
use crate::mount::nodes::{Location, Resolver};
use crate::mount::parts::Parts;
use crate::mount::served::ServedFiles;
use crate::types::Result;
use crate::workspace::{Caller, Session};

pub struct XattrCalls {
    session: Arc<Session>,
    cache: Arc<KernelCache>,
    served: Arc<ServedFiles>,
    resolver: Arc<Resolver>,
}

impl XattrCalls {
    pub fn new(parts: &Parts) -> Self {
        Self {
            session: parts.session.clone(),
            cache: parts.cache.clone(),
            served: parts.served.clone(),
            resolver: parts.resolver.clone(),
        }
    }

    pub fn get(&self, id: u64, name: &[u8]) -> Result<Vec<u8>> {
        let location = self.locate_unless_served(id)?.ok_or(Errno::NODATA)?;
        self.session.attributes.xattr(location.subject(), name)
    }

    /// Lists the attributes' names, each ended by a zero byte.
    pub fn list(&self, id: u64) -> Result<Vec<u8>> {
        let Some(location) = self.locate_unless_served(id)? else { return Ok(Vec::new()) };
        let names = self.session.attributes.xattr_names(location.subject())?;
        Ok(names.into_iter().flat_map(|name| name.into_iter().chain([0])).collect())
    }

    /// Sets an attribute, or removes it if there is no value.
    pub fn set(
        &self,
        caller: &Caller,
        id: u64,
        name: &[u8],
        value: Option<&[u8]>,
        flags: u32,
    ) -> Result<()> {
        let (location, _) = self.resolver.locate_to_change(caller, id, Tool::Xattr)?;
        self.session.attributes.set_xattr(caller, location.subject(), name, value, flags)?;
        // An ACL sets the mode too.
        self.cache.invalidate_attributes(id);
        Ok(())
    }

    fn locate_unless_served(&self, id: u64) -> Result<Option<Location>> {
        match self.resolver.locate(id)? {
            (Location::At(path), _) if self.served.kind(&path).is_some() => Ok(None),
            (location, _) => Ok(Some(location)),
        }
    }
}
