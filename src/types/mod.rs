//! The words that every layer shares: ids, paths, roles, content and refusals.

mod content;
mod digest;
mod document;
mod error;
mod id_prefix;
mod ids;
mod input_error;
mod keyed;
mod level;
mod mount_table;
pub mod os_path;
mod path;
mod pattern;
mod protection;
pub mod reach;
mod refusal;
mod role;
mod scope;
mod text;

pub use content::Content;
pub use digest::{Digest, Hasher, PlanId};
pub use document::{decode, nearest, yaml_scalar};
pub use error::{Context, Error, Result};
pub use id_prefix::IdPrefix;
pub use ids::{DeviceId, SessionId, WorktreeName};
pub use input_error::InputError;
pub use keyed::{AnyDigest, KeyedDigest};
pub use level::Level;
pub use mount_table::{MountEntry, MountTable};
pub use path::RelPath;
pub use pattern::{Fit, Pattern};
pub use protection::Protection;
pub use refusal::{Code, Refusal};
pub use role::Role;
pub use scope::{Domains, Scope};
pub use text::{count, local_time, printable, shown};
