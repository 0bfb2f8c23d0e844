//! Extended attributes. What is served has none.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use crate::ledger::Tool;
use crate::mount::Core;
use crate::mount::nodes::resolver::Place;
use crate::types::Result;
use crate::workspace::Caller;

impl Core {
    fn with_xattrs(&self, id: u64) -> Result<Option<Place>> {
        let is_served =
            |place: &Place| matches!(place, Place::At(path) if self.served_kind(path).is_some());
        Ok(Some(self.locate(id)?.0).filter(|place| !is_served(place)))
    }

    pub fn xattr(&self, id: u64, name: &OsStr) -> Result<Vec<u8>> {
        let place = self.with_xattrs(id)?.ok_or(Errno::NODATA)?;
        self.session.attributes.xattr(place.subject(), name.as_bytes())
    }

    /// Each name ends in a zero byte.
    pub fn xattr_names(&self, id: u64) -> Result<Vec<u8>> {
        let Some(place) = self.with_xattrs(id)? else { return Ok(Vec::new()) };
        let names = self.session.attributes.xattr_names(place.subject())?;
        Ok(names.into_iter().flat_map(|name| name.into_iter().chain([0])).collect())
    }

    /// No value removes it.
    pub fn set_xattr(
        &self,
        caller: &Caller,
        id: u64,
        name: &OsStr,
        (value, flags): (Option<&[u8]>, u32),
    ) -> Result<()> {
        let (place, _) = self.locate_exactly(caller, id, Tool::Xattr)?;
        self.session.attributes.set_xattr(
            caller,
            place.subject(),
            name.as_bytes(),
            value,
            flags,
        )?;
        // An ACL sets the mode too.
        self.forget_attributes(id);
        Ok(())
    }
}
