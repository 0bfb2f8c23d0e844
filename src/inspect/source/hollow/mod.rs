//! `stub.hollow` and `stub.suspect`: a function whose shape and words together give it away.
//!
//! The [`trail`] remembers what was read last. When a short function ends, its [`shape`] and its
//! words make a [`sketch`], which the [`model`] weighs. Nearly every function is passed over before
//! that, because it does some work and no comment casts doubt on it.

mod model;
mod shape;
mod sketch;
mod trail;

pub use model::Model;
pub use sketch::Sketch;
pub use trail::Trail;

use self::sketch::Work;
use super::outline::Outline;
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::Hit;
use crate::inspect::language::Language;
use crate::inspect::text::part;

/// Sketches the innermost block, which is complete, if it is a function that may be a stub.
pub fn of_block(outline: &Outline, trail: &Trail, is_within_statement: bool) -> Option<Sketch> {
    let block = outline.blocks().next()?;
    let head = outline.code_of(block);
    // These braces hold the record that an arrow function returns.
    let head = if head.ends_with(b"=> (") { part(head, ..head.len() - 2) } else { head };
    let first = head.split(|byte| !byte.is_ascii_alphabetic()).next()?;
    let may_be_function =
        !matches!(first, b"if" | b"for" | b"while" | b"match" | b"else" | b"switch" | b"catch")
            && (head.contains(&b'(')
                || head.ends_with(b"=>")
                || matches!(first, b"def" | b"function"));
    // Braces within a statement are a pattern, a type or a value, unless they are a callback's.
    if !may_be_function || is_within_statement && !sketch::is_callback(outline.language, head) {
        return None;
    }
    let text = trail.function(block.extent, outline.language.indents())?;
    Sketch::of(outline, outline.blocks().skip(1), (head, block.offset), &text)
}

/// Sketches the statement, if it defines a function as `f(x) => value` and that may be a stub.
pub fn of_statement(outline: &Outline, trail: &Trail, offset: u64) -> Option<Sketch> {
    if !matches!(outline.language, Language::JavaScript | Language::CSharp) {
        return None;
    }
    let code = outline.statement();
    let arrow = memchr::memchr_iter(b'>', code).find(|at| part(code, ..*at).ends_with(b"="))?;
    let (head, value) = code.split_at_checked(arrow + 1)?;
    let count = move |bracket| memchr::memchr_iter(bracket, head).count();
    let head = match outline.language {
        Language::CSharp => {
            Some(part(head, ..arrow - 1).trim_ascii()).filter(|it| it.ends_with(b")"))?
        }
        _ => head,
    };
    // A callback is an argument, a type has no value, and a record was weighed as a block.
    if count(b'(') != count(b')')
        || matches!(value.trim_ascii(), [] | [b'(', b'{', ..])
        || regex!(r"^(?:export )?type ").is_match(head)
    {
        return None;
    }
    let text = trail.expression(value.trim_ascii())?;
    Sketch::of(outline, outline.blocks(), (head.trim_ascii(), offset), &text)
}

/// Weighs a sketch.
pub fn check(sketch: &Sketch) -> Option<Hit> {
    let is_idle =
        sketch.ignores_arguments() || sketch.facts.iter().any(|it| matches!(*it, "input" | "logs"));
    // The least scores that warn and that refuse. The more work a function does, the more honest
    // ones there are like it. Shape alone never refuses.
    let (warns, refuses) = match sketch.work {
        Work::Hollow if !sketch.inside.is_empty() => (-1.5, 0.0),
        Work::Hollow if !sketch.above.is_empty() && is_idle => (-0.9, 0.3),
        Work::Hollow if !sketch.above.is_empty() => (0.0, 1.5),
        Work::Hollow if sketch.has_words() && is_idle => (-0.3, 1.0),
        Work::Hollow if sketch.ignores_arguments() => (-0.5, f32::INFINITY),
        Work::Hollow => (0.4, f32::INFINITY),
        Work::Slight => (0.3, 1.6),
        Work::Busy => (1.5, 3.0),
    };
    let score = Model::built_in().score(sketch);
    let rule = if score >= refuses { Builtin::Hollow } else { Builtin::Suspect };
    (score >= warns).then(|| Hit::of(rule, sketch.offset, 0).owned_by(sketch.name.clone()))
}
