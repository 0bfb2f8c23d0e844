//! `stub.hollow` and `stub.suspect`: a function whose shape and words together give it away.
//!
//! The [`trail`] remembers what was read last. When a short function ends, its [`shape`] and its
//! words make a [`sketch`], which the [`model`] weighs. Nearly every function is passed over before
//! that, because it does some work and no comment casts doubt on it. The model also weighs a
//! short script, and a comment that no code follows, which may stand in for code that was left out.

mod model;
mod shape;
mod sketch;
mod trail;

pub use model::Model;
pub use sketch::Sketch;
pub use trail::Trail;

use self::sketch::{FEIGNS, Work};
use super::block_kind::BlockKind;
use super::outline::{Body, Outline};
use super::span::SpanKind;
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::{Hit, fingerprint};
use crate::inspect::language::Language;
use crate::inspect::text::part;

/// A longer comment in a function that works is more often an explanation than an admission.
const MOST_ADMITTING_WORDS: usize = 22;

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

/// Sketches the file, which is complete, if it is a short shell script that may be a stub.
pub fn of_script(outline: &Outline, trail: &Trail) -> Option<Sketch> {
    let text = trail.file().filter(|_| outline.language == Language::Shell)?;
    // Its functions have been weighed one by one.
    let is_function =
        |code| matches!(BlockKind::parse(Language::Shell, code), BlockKind::Function(_));
    if text.code().next().is_none() || text.code().any(is_function) {
        return None;
    }
    Sketch::of(outline, outline.blocks(), (b"", outline.comment.offset), &text)
}

/// Sketches the comment that was read last, if no code has followed it.
pub fn of_comment(outline: &Outline, trail: &mut Trail, ends_block: bool) -> Option<Sketch> {
    let text = trail.take_loose()?;
    if outline.comment.kind != Some(SpanKind::Comment) || outline.in_test() {
        return None;
    }
    let is_alone = |body| ends_block && body == Body::Nothing && outline.statement().is_empty();
    let block = outline.blocks().next().filter(|block| is_alone(block.body));
    // A function that holds nothing else is weighed as a function.
    if block.is_some_and(|block| matches!(outline.kind_of(block), BlockKind::Function(_))) {
        return None;
    }
    Sketch::of_comment(outline.comment.offset, &text, block.is_some())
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
        Work::Hollow if sketch.strings.len() > 3 => (0.5, 2.0),
        Work::Hollow if sketch.ignores_arguments() => (-0.5, f32::INFINITY),
        Work::Hollow => (0.4, f32::INFINITY),
        Work::Slight if sketch.facts.contains(&FEIGNS) => (0.0, 0.5),
        Work::Slight if sketch.inside.len() <= MOST_ADMITTING_WORDS => (0.6, 1.3),
        Work::Busy if sketch.inside.len() <= MOST_ADMITTING_WORDS => (2.0, 3.2),
        Work::Slight | Work::Busy => (2.0, f32::INFINITY),
        Work::Absent => (1.4, 1.4),
    };
    let score = Model::built_in().score(sketch);
    if sketch.work == Work::Absent {
        let key = || fingerprint(sketch.inside.concat().as_bytes());
        return (score >= refuses).then(|| Hit::of(Builtin::Elision, sketch.offset, key()));
    }
    let rule = if score >= refuses { Builtin::Hollow } else { Builtin::Suspect };
    (score >= warns).then(|| Hit::of(rule, sketch.offset, 0).owned_by(sketch.name.clone()))
}
