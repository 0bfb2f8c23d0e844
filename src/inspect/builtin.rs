//! The rules that every policy has: their ids, defaults and words.

use super::Action;
use crate::types::Code;

/// A built-in rule. Its number is its place in [`Builtin::ALL`] and in every compiled policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Marker,
    Unimplemented,
    Elision,
    Placeholder,
    Empty,
    Mock,
    Hollow,
    Suspect,
    Weakened,
    CannotFail,
    Suppressed,
    PrivateKey,
    Token,
    InlineStyle,
    InlineScript,
    EventHandler,
    JavascriptUrl,
    ReadBeforeOverwrite,
}

pub struct Description {
    pub id: &'static str,
    pub code: Code,
    pub default: Option<Action>,
    pub reason: &'static str,
    pub hint: &'static str,
}

pub const SECRET_HINT: &str =
    "Read it from the environment or a secret store instead, and save again.";

impl Builtin {
    pub const ALL: [Self; 18] = [
        Self::Marker,
        Self::Unimplemented,
        Self::Elision,
        Self::Placeholder,
        Self::Empty,
        Self::Mock,
        Self::Hollow,
        Self::Suspect,
        Self::Weakened,
        Self::CannotFail,
        Self::Suppressed,
        Self::PrivateKey,
        Self::Token,
        Self::InlineStyle,
        Self::InlineScript,
        Self::EventHandler,
        Self::JavascriptUrl,
        Self::ReadBeforeOverwrite,
    ];

    pub fn describe(self) -> Description {
        use Code::{RuleViolation, SecretDetected, StubDetected};
        const REFUSE: Option<Action> = Some(Action::Refuse);

        let (id, code, default, reason, hint) = match self {
            Self::Marker => (
                "stub.marker",
                StubDetected,
                REFUSE,
                "This comment marks work as unfinished.",
                "Do what it says, remove it and save again.",
            ),
            Self::Unimplemented => (
                "stub.unimplemented",
                StubDetected,
                REFUSE,
                "This code only says that it is not implemented.",
                "Finish the function and save again.",
            ),
            Self::Elision => (
                "stub.elision",
                StubDetected,
                REFUSE,
                "This comment stands in for code that was left out.",
                "Write the whole file, or edit only the lines that change.",
            ),
            Self::Placeholder => (
                "stub.placeholder",
                StubDetected,
                REFUSE,
                "This comment says that the code is a stand-in for the real thing.",
                "Write the real implementation and save again.",
            ),
            Self::Empty => (
                "stub.empty",
                StubDetected,
                REFUSE,
                "This new function does nothing.",
                "Write its body, or say in a comment inside it: \"Nothing to do, because...\".",
            ),
            Self::Mock => (
                "stub.mock",
                StubDetected,
                REFUSE,
                "This is stand-in data outside a test.",
                "Use the real source of the data, or move the stand-in to a test.",
            ),
            Self::Hollow => (
                "stub.hollow",
                StubDetected,
                REFUSE,
                "By its code and its own words, this function stands in for work that is not done.",
                "Write the real implementation, or tell the person what keeps you from it. If it is \
                 complete, say in its comment why it has nothing to do.",
            ),
            Self::Suspect => (
                "stub.suspect",
                StubDetected,
                Some(Action::Warn),
                "This function may be a stand-in for work that is not done.",
                "If it is, finish it or tell the person. If not, go on.",
            ),
            Self::Weakened => (
                "test.weakened",
                RuleViolation,
                REFUSE,
                "This keeps tests from running.",
                "Make the test pass, or skip it only under the condition that it cannot run in.",
            ),
            Self::CannotFail => (
                "test.cannot-fail",
                RuleViolation,
                REFUSE,
                "This assertion cannot fail.",
                "Assert what the code should do, and mend the code until that holds.",
            ),
            Self::Suppressed => (
                "lint.suppressed",
                RuleViolation,
                REFUSE,
                "This silences a checker wholesale.",
                "Fix what it reports, or name the one check that does not apply.",
            ),
            Self::PrivateKey => (
                "secret.private-key",
                SecretDetected,
                REFUSE,
                "This line holds a secret.",
                SECRET_HINT,
            ),
            Self::Token => {
                ("secret.token", SecretDetected, REFUSE, "This line holds a secret.", SECRET_HINT)
            }
            Self::InlineStyle => (
                "csp.inline-style",
                RuleViolation,
                None,
                "A strict Content Security Policy blocks inline styles.",
                "Move the style to a stylesheet and use a class.",
            ),
            Self::InlineScript => (
                "csp.inline-script",
                RuleViolation,
                None,
                "A strict Content Security Policy blocks inline scripts.",
                "Move the script to a file and load it with `src`.",
            ),
            Self::EventHandler => (
                "csp.event-handler",
                RuleViolation,
                None,
                "A strict Content Security Policy blocks event-handler attributes.",
                "Call `addEventListener` from a script file.",
            ),
            Self::JavascriptUrl => (
                "csp.javascript-url",
                RuleViolation,
                None,
                "A strict Content Security Policy blocks `javascript:` URLs.",
                "Use a button, and call `addEventListener` from a script file.",
            ),
            Self::ReadBeforeOverwrite => (
                "read-before-overwrite",
                RuleViolation,
                None,
                "This session has not read the version of the file that it would replace.",
                "Read the file, then save again.",
            ),
        };
        Description { id, code, default, reason, hint }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_rule_has_the_place_in_all_that_its_number_says() {
        for (place, rule) in super::Builtin::ALL.into_iter().enumerate() {
            assert_eq!(rule as usize, place, "{rule:?}");
        }
    }
}
