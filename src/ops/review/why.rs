//! Why a change was refused.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::{Actor, Filter, Outcome};
use crate::ops::{Asked, Request};
use crate::types::{Refusal, RelPath, Result};

/// Asks for the latest refusal at or below a path. A run hears only of its own.
#[derive(Serialize, Deserialize)]
pub struct Why {
    pub path: RelPath,
}

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub refusal: Refusal,
    pub seq: u64,
    pub timestamp: Timestamp,
    pub actor: Option<Actor>,
}

impl Request for Why {
    const NAME: &'static str = "why";
    type Answer = Option<Explanation>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let writer = asked.writer();
        let path = Some(self.path);
        let session = writer.confined.then_some(writer.session);
        let filter = Filter {
            path,
            session,
            result: Some(Outcome::Refused),
            last: Some(1),
            ..Filter::default()
        };
        Ok(asked.workspace.query.entries(&filter)?.pop().and_then(|entry| {
            let refusal = asked.workspace.query.refusal(&entry)?;
            Some(Explanation {
                refusal,
                seq: entry.seq,
                timestamp: entry.timestamp,
                actor: entry.actor,
            })
        }))
    }
}
