//! The `rules` section of a policy.

#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct RuleSettings {}
