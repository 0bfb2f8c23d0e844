//! The result of one of `doctor`'s checks that has failed.

/// What is wrong, and what to do about it.
pub struct Diagnosis {
    pub cause: String,
    pub fix: String,
}

impl Diagnosis {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}
