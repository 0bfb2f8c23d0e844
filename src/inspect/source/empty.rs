//! `stub.empty`: a function that does nothing, with no sign that this is deliberate.

use super::block_kind::BlockKind;
use super::outline::{Block, Body, Outline};
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::Hit;
use crate::inspect::language::Language;

/// Judges the innermost block, which is about to close.
pub fn check(outline: &Outline) -> Option<Hit> {
    let block =
        outline.blocks().next().filter(|block| block.body != Body::Busy && !block.excused)?;
    let BlockKind::Function(name) = outline.kind_of(block) else { return None };
    // A Python function with no statement at all is a syntax error, or has only a docstring.
    let unfinished = outline.language == Language::Python && block.body == Body::Nothing;
    if unfinished
        || outline.in_test()
        || is_abstract(outline, block)
        || is_no_op(outline, block, name)
    {
        return None;
    }
    Some(Hit::of(Builtin::Empty, block.offset, 0).owned_by(Some(name.clone())))
}

/// Whether `function` is declared for others to supply.
pub fn is_abstract(outline: &Outline, function: &Block) -> bool {
    let base = regex!(
        r"\b(?:trait|interface|abstract|protocol|module)\b|\b(?:ABC|ABCMeta|Protocol)\b|"
        r"\bclass (?:_?(?:Base|Abstract|I[A-Z])\w*|\w*(?:Base|Mixin|Interface|Protocol))\b"
    );
    let code = outline.code_of(function);
    is_declared_abstract(code)
        || outline.blocks().any(|block| match outline.kind_of(block) {
            BlockKind::Type => block.excused || base.is_match(outline.code_of(block)),
            _ => outline.code_of(block).ends_with(b"TYPE_CHECKING"),
        })
}

/// Whether a function's own head says that others may supply it.
pub fn is_declared_abstract(head: &[u8]) -> bool {
    let declared =
        regex!(r"@[\w.]*(?:abstract|overload|singledispatch)|\b(?:virtual|abstract|default) \w");
    declared.is_match(head) && !head.starts_with(b"export default")
}

/// Whether an empty function's name, shape or surroundings show that it is meant to do nothing.
fn is_no_op(outline: &Outline, function: &Block, name: &[u8]) -> bool {
    let conventional = regex!(
        r"(?i)no_?op|^_*nop|nothing|empty|ignore|dummy|unused|assert|^_+$|^__\w+__$|^~|"
        r"^(?:constructor|initialize|close|dispose|drop|flush\w*|main|down|end|stop|shutdown)$|"
        r"(?:destroy|cleanup|teardown|hook)$|^(?:on|visit)_"
    );
    let code = outline.code_of(function);
    let mut outer = outline.blocks().skip(1);
    let null_object =
        regex!(r"(?i)no_?op|\bnop|null|dummy|empty|discard|silent|disabled|mock|fake");
    let elsewhere = regex!(
        r"#\[cfg\(|@[\w.]*(?:group|callback|hookspec)\b|\boverride\b|@[oO]verride|^(?:set|let) "
    );
    // It has no return type, or it initializes members before its body.
    let constructor = match outline.language {
        Language::Java | Language::C | Language::CSharp => regex!(
            r"^(?:@\w+(?:\(.*?\))? |\[.*?\] ?|template ?<.*> ?|"
            r"(?:public|private|protected|internal|explicit|inline|constexpr|static|[A-Z_]+) )*"
            r"[\w:]+ ?\(|\) ?(?:\w+ )?:[^:]|^,"
        )
        .is_match(code),
        Language::JavaScript => {
            function.body == Body::Nothing
                && code.starts_with(b"function")
                && name.first().is_some_and(u8::is_ascii_uppercase)
        }
        _ => false,
    };
    // `f() {}` takes nothing and leaves no room for a body: that is how a no-op is written.
    let terse = function.body == Body::Nothing
        && !function.spread
        && regex!(r"\((?:void|&?(?:mut )?self)?\)[^(]*$").is_match(code);
    terse
        || conventional.is_match(name)
        || constructor
        || elsewhere.is_match(code)
        // Go has no default methods, and fills the gap with `{ return nil }` on one line.
        || outline.language == Language::Go && (!function.spread || null_object.is_match(code))
        || outer.any(|block| match outline.kind_of(block) {
            BlockKind::Type => {
                // A trait may demand a method that this type has no use for.
                let code = outline.code_of(block);
                null_object.is_match(code) || regex!(r"\bimpl\b.* for ").is_match(code)
            }
            BlockKind::Branch => true,
            _ => false,
        })
}
