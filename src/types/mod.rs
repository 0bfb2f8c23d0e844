//! The words that every layer shares: ids, paths, roles, content and refusals.

mod content;
mod digest;
mod error;
mod path;
mod refusal;
mod role;
mod text;

pub use content::{Content, Reader};
pub use digest::{Digest, Hasher, PlanId};
pub use error::{Context, Error, InputError, Result};
pub use path::RelPath;
pub use refusal::{Code, Refusal};
pub use role::Role;
pub use text::printable;
