//! Keeps abstract sockets and signals within the sandbox, with Landlock's scopes (Linux 6.12).

use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetError, Scope};

/// Whether this kernel can enforce the scopes.
pub fn are_supported() -> bool {
    ruleset().is_ok()
}

/// Confines this process and its descendants. It fails unless both scopes are enforced.
pub fn apply() -> Result<(), RulesetError> {
    ruleset()?.create()?.restrict_self().map(drop)
}

/// A ruleset that handles no file access, and so leaves a nested sandbox free to mount.
fn ruleset() -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::AbstractUnixSocket | Scope::Signal)
}
