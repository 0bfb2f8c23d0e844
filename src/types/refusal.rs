//! The one description of a refusal, which every interface renders.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::reach::Target;
use super::{PlanId, RelPath, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    // Gate 1, schema.
    NotBootstrapped,
    PlanCitationMissing,
    RoleViolation,
    SessionLocked,
    Immutable,
    LimitExceeded,
    // Gate 2, authority.
    PlanNotFound,
    PlanNotApproved,
    PlanNotActive,
    PlanHashMismatch,
    BrokenPlanReference,
    PlanStatusMismatch,
    GovernanceCorrupted,
    // Gate 3, scope.
    OutOfScope,
    ProtectedPath,
    // Gate 4, content.
    StubDetected,
    SecretDetected,
    RuleViolation,
    // Gate 5, commit.
    ReviewRequired,
    WriteConflict,
    IoError,
    // What a run reaches.
    HostNotAllowed,
    SecretHidden,
    PushNotAllowed,
    // Starting a run.
    PrerequisiteFailed,
    // Ending a phase or a task.
    CheckFailed,
    PhaseNotDone,
    // What a remote has.
    SyncRefused,
    // Bootstrap.
    BootstrapSecretMissing,
    InvalidBootstrapSignature,
    BootstrapRequestExpired,
    PlanLintFailed,
    FoundationPlanMustBeApproved,
    BootstrapDisabled,
    PlanAlreadyExists,
}

impl Code {
    /// The code with which a target is refused.
    pub fn of(target: &Target) -> Self {
        match target {
            Target::Host(_) | Target::Port { .. } => Self::HostNotAllowed,
            Target::Secret(_) => Self::SecretHidden,
            Target::Branch(_) => Self::PushNotAllowed,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub code: Code,
    /// Why, as a sentence.
    pub reason: String,
    /// The next step, as a sentence.
    pub hint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<RelPath>,
    /// The host, secret or branch that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Box<Target>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanId>,
    /// The id of the content rule that was broken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The text of that line, with no secret in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// The error that the writer gets in place of EACCES, where the system gave one.
    #[serde(skip)]
    pub errno: Option<i32>,
}

impl Refusal {
    pub fn new(code: Code, reason: impl Into<String>, hint: impl Into<String>) -> Self {
        let reason = reason.into();
        let hint = hint.into();
        Self {
            code,
            reason,
            hint,
            path: None,
            target: None,
            plan: None,
            rule: None,
            line: None,
            excerpt: None,
            errno: None,
        }
    }

    pub fn at(self, path: &RelPath) -> Self {
        Self { path: Some(path.clone()), ..self }
    }

    pub fn under(self, plan: PlanId) -> Self {
        Self { plan: Some(plan), ..self }
    }
}

/// The notice, without the program's name before it or a newline after it.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("refused")?;
        if let Some(path) = &self.path {
            write!(f, " {path}")?;
            if let Some(line) = self.line {
                write!(f, ":{line}")?;
            }
        } else if let Some(target) = &self.target {
            write!(f, " {target}")?;
        }
        write!(f, " ({}", self.code)?;
        if let Some(rule) = &self.rule {
            write!(f, ", {}", printable(rule))?;
        }
        f.write_str(")")?;
        if let Some(plan) = &self.plan {
            write!(f, " under plan {}", plan.short())?;
        }
        if let (Some(line), Some(excerpt)) = (self.line, &self.excerpt) {
            write!(f, "\n  {line} | {}", printable(excerpt))?;
        }
        write!(f, "\n  {}\n  {}", printable(&self.reason), printable(&self.hint))
    }
}
