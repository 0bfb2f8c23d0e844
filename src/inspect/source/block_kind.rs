//! What a block is, from the code that opens it.

use std::sync::Arc;

use crate::inspect::language::Language;

#[derive(Clone, PartialEq, Eq)]
pub enum BlockKind {
    Function(Arc<[u8]>),
    /// A class, a trait, an `impl` or the like.
    Type,
    /// Runs only under some condition.
    Branch,
    Other,
}

impl BlockKind {
    pub fn parse(language: Language, code: &[u8]) -> Self {
        let code = code.trim_ascii();
        let branch = match language {
            Language::Rust => regex!(r"\b(?:if|else|match|while)\b|=> ?$"),
            _ => regex!(
                r"^(?:\w+ ?: ?)?(?:if|else|elif|elsif|unless|switch|select|case|when|default|"
                r"catch|except|rescue|"
                r"match|while|for|foreach)\b|\bswitch$"
            ),
        };
        if branch.is_match(code) {
            Self::Branch
        } else if let Some(name) = function_name(language, code) {
            Self::Function(name.into())
        } else if regex!(r"\b(?:class|struct|trait|impl|interface|enum|record|module|object)\b")
            .is_match(code)
        {
            Self::Type
        } else {
            Self::Other
        }
    }
}

fn function_name(language: Language, code: &[u8]) -> Option<&[u8]> {
    let shape = match language {
        Language::Rust => regex!(r"\bfn (\w+)"),
        Language::Python | Language::Ruby => regex!(r"\bdef (?:self\.)?([^ (]+)"),
        Language::Go => regex!(r"^func ?(?:\([^()]*\) ?)?(\w+) ?[(\[]"),
        Language::Shell => regex!(r"^function ([\w:.-]+)|^([\w:.-]+) ?\(\)$"),
        Language::Slashes | Language::Php => regex!(r"\b(?:fun|func|function|def|fn) (\w+)"),
        Language::JavaScript => regex!(
            r"^(?:export |default |async )*function\b[ *]*([\w$]+)|"
            r"^(?:\w+ )*(?:[\w$]+\.)*([\w$]+) ?(?::[^=]*)?= ?(?:async ?)?"
            r"(?:function\b.*|(?:<.*>)?\(.*\)(?: ?:.*)? ?=>|[\w$]+ ?=>)$|"
            r"^(?:, ?)?(?:@[\w.]+(?:\(.*?\))? )*(?:\w+ )*[*#]?([\w$]+) ?(?:<.*>)?\(.*\)"
            r"(?: ?:[^=]*)?$"
        ),
        Language::Java | Language::C | Language::CSharp => regex!(
            r"^(?:@[\w.]+(?:\(.*?\))? ?|\[.*?\] ?|template ?<.*?> ?)*"
            r"(?:[\w:<>,\[\]?*&. ]|\([\w<>, ?]*,[\w<>, ?]*\) )*?(~?\w+) ?(?:<[\w, ]*>)?\([^=]*"
            r"(?:=[^>].*)?$"
        ),
        _ => return None,
    };
    let name = shape.captures(code)?.iter().skip(1).flatten().next()?.as_bytes();
    let statement = regex!(r"^(?:using|lock|try|synchronized|fixed|return|function|async|with)$");
    let is_type = language.needs_semicolons()
        && language != Language::Rust
        && regex!(
            r"^[^(]*\bnew |\b(?:record|class|struct) \w+ ?(?:<[\w, ]*>)?\(|"
            r"\b(?:class|interface|enum|struct) (?:[^()]*$|\w+(?:<.*>)? ?: )|\bdefault$"
        )
        .is_match(code);
    (!statement.is_match(name) && !is_type).then_some(name)
}
