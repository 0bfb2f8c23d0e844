//! What pages have shown for signing. A button names one by its number, so what is signed is what
//! was shown, whatever has become of the files since.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::ops::Invocation;
use crate::ops::history::undo::Undo;
use crate::ops::plans::approve::Prepared;
use crate::ops::plans::proposal::Proposal;

const MOST_OPEN: usize = 32;
/// Each undo holds its worktrees open, so fewer of them are kept.
const MOST_UNDOS: usize = 8;

pub enum Offer {
    Proposal(Box<Proposal>),
    Plan(Box<Prepared>),
    Undo(Box<UndoOffer>),
}

pub struct UndoOffer {
    /// The session that will record it.
    pub invocation: Invocation,
    pub undo: Undo,
    /// The page to go on to.
    pub next: String,
}

#[derive(Default)]
pub struct Offers {
    open: Mutex<BTreeMap<u64, Offer>>,
    made: AtomicU64,
}

impl Offers {
    /// Remembers an offer, and returns its number. The oldest is dropped to make room.
    pub fn make(&self, offer: Offer) -> u64 {
        let mut open = self.open.lock();
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        if open.len() >= MOST_OPEN {
            open.pop_first();
        }
        open.insert(number, offer);
        let undos = open.iter().rev().filter(|(_, offer)| matches!(offer, Offer::Undo(_)));
        if let Some(oldest) = undos.map(|(number, _)| *number).nth(MOST_UNDOS) {
            open.remove(&oldest);
        }
        number
    }

    pub fn take(&self, number: u64) -> Option<Offer> {
        self.open.lock().remove(&number)
    }

    /// Returns an offer that was not signed, so that a mistyped passphrase can be tried again.
    pub fn put_back(&self, number: u64, offer: Offer) {
        self.open.lock().insert(number, offer);
    }
}
