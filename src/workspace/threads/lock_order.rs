//! The order in which a thread takes locks. Debug builds check it at each acquisition.
//!
//! A table's own lock (nodes, holds, aliases and the like) comes after all of these, and nothing
//! else is locked while one is held.

use std::cell::RefCell;

use crate::types::RelPath;

/// From the first to be taken to the last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::workspace) enum Rank {
    /// A request's claim on its paths.
    Claim,
    /// The right to end a transaction.
    Transaction,
    /// An open file. One with no name comes first, and the others in the order of their paths.
    File(Option<RelPath>),
    /// The right to land changes that the mount holds.
    HeldChanges,
    Ledger,
}

thread_local! {
    static TAKEN: RefCell<Vec<Rank>> = const { RefCell::new(Vec::new()) };
}

/// Checks a lock's rank against those that this thread has, and counts it among them until it is
/// dropped. It lives beside the lock's guard.
#[must_use]
pub(in crate::workspace) struct OrderCheck(Option<Rank>);

impl OrderCheck {
    pub fn new(rank: impl FnOnce() -> Rank) -> Self {
        let rank = cfg!(debug_assertions).then(rank);
        if let Some(rank) = &rank {
            TAKEN.with_borrow_mut(|taken| {
                debug_assert!(
                    taken.iter().all(|earlier| earlier < rank),
                    "{rank:?} after {taken:?}"
                );
                taken.push(rank.clone());
            });
        }
        Self(rank)
    }
}

impl Drop for OrderCheck {
    fn drop(&mut self) {
        if let Some(rank) = &self.0 {
            TAKEN.with_borrow_mut(|taken| taken.retain(|earlier| earlier != rank));
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    fn file(path: &str) -> OrderCheck {
        OrderCheck::new(|| Rank::File(RelPath::new(path).ok()))
    }

    #[test]
    #[should_panic(expected = "after")]
    fn two_files_in_the_wrong_order_are_caught() {
        drop((file("src"), file("src/a"), OrderCheck::new(|| Rank::Ledger)));
        drop((file("src/a"), file("src")));
    }
}
