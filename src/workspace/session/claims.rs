//! Keeps a rename from coming between working out a path and using it.
//!
//! A request claims its paths for as long as it runs. A rename claims its two ends alone, with all
//! below them, so however long it takes, it holds up no request about any other path.

use parking_lot::{Condvar, Mutex};

use crate::types::RelPath;
use crate::workspace::threads::lock_order::{OrderCheck, Rank};

/// How a request claims its paths: shared with other users, or alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Use,
    Rename,
}

#[derive(Default)]
pub struct Claims {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    claimed: Vec<(u64, Access, RelPath)>,
    count: u64,
}

/// A request's claim, which ends when it is dropped.
#[must_use]
pub struct Claim<'a> {
    claims: &'a Claims,
    number: u64,
    _order: OrderCheck,
}

impl State {
    /// Whether a rename that has been claimed moves this path.
    fn is_moving(&self, path: &RelPath) -> bool {
        self.claimed.iter().any(|(_, access, end)| *access == Access::Rename && path.is_within(end))
    }

    /// Whether a claim that is older than `number` lies at or below one of its paths.
    fn is_in_use(&self, number: u64) -> bool {
        let mut own = self.claimed.iter().filter(|(claim, ..)| *claim == number);
        own.any(|(.., end)| {
            self.claimed.iter().any(|(other, _, path)| *other < number && path.is_within(end))
        })
    }
}

impl Claims {
    /// Claims paths, waiting for any rename that moves them. A rename also waits for earlier claims
    /// on them. `paths` is asked again after each wait, since they may have moved.
    pub fn claim(&self, access: Access, paths: impl Fn() -> [Option<RelPath>; 2]) -> Claim<'_> {
        let order = OrderCheck::new(|| Rank::Claim);
        let mut state = self.state.lock();
        let mut wanted = paths();
        while wanted.iter().flatten().any(|path| state.is_moving(path)) {
            self.released.wait(&mut state);
            wanted = paths();
        }
        state.count += 1;
        let number = state.count;
        state.claimed.extend(wanted.into_iter().flatten().map(|path| (number, access, path)));
        while access == Access::Rename && state.is_in_use(number) {
            self.released.wait(&mut state);
        }
        Claim { claims: self, number, _order: order }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.state.lock().claimed.retain(|(number, ..)| *number != self.number);
        self.claims.released.notify_all();
    }
}
