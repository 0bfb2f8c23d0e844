//! Whether the mount still answers requests.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use rustix::io::Errno;

use crate::types::{Error, Result};

/// A switch that goes off when the session ends. Each request holds it shared while it runs.
pub struct Serving(RwLock<bool>);

impl Serving {
    pub fn new() -> Self {
        Self(RwLock::new(true))
    }

    pub fn is_on(&self) -> bool {
        *self.0.read()
    }

    /// Keeps the switch on until the result is dropped. Returns `None` if it is off already.
    pub fn keep_on(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.0.read()).filter(|is_on| **is_on)
    }

    /// Runs a request's operation, or fails with ENOTCONN. A panic fails that operation only.
    pub fn run<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let _on = self.keep_on().ok_or(Errno::NOTCONN)?;
        let panicked = |_| Err(Error::Failed("an internal error stopped this operation".into()));
        catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(panicked)
    }

    /// Waits for the requests that are under way, and holds up new ones until the result is dropped.
    pub fn pause(&self) -> RwLockWriteGuard<'_, bool> {
        self.0.write()
    }

    /// Waits for the requests that are under way, and fails all later ones.
    pub fn stop(&self) {
        *self.0.write() = false;
    }
}
