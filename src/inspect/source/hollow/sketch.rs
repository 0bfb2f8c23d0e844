//! All that the model is told of one function.

use std::sync::{Arc, LazyLock};

use super::shape::Shape;
use super::trail::Text;
use crate::inspect::language::Language;
use crate::inspect::source::block_kind::BlockKind;
use crate::inspect::source::outline::{Block, Outline};
use crate::inspect::source::words::Words;
use crate::inspect::source::{code, empty};
use crate::inspect::text::part;

/// A function that does more work than this is never weighed.
const MOST_WORK: usize = 30;
/// Up to this much work, any comment in a function is weighed. Without a branch it is slight.
const SHORT_WORK: usize = 12;
/// Up to this much work is slight.
const SLIGHT_WORK: usize = 4;

const IGNORES_ARGUMENTS: &str = "ignores-arguments";
/// Its slight work is to sleep, log or draw a number, or has nothing to do with its arguments.
pub(super) const FEIGNS: &str = "feigns";

/// A prefilter: a function that does work is weighed only if its words have one of these, or if
/// it is short and has a comment in it.
static DOUBTS: LazyLock<Words> = LazyLock::new(|| {
    Words::new(
        "until|till |yet|later| now|moment|meantime|meanwhile|time being|tempora|interim|\
         provisional|stopgap|eventually|pending|follow-up|sprint|milestone|phase |real |actual|\
         proper |would|pretend|fake|dummy|canned|stub|placeholder|stand-in|stands in|simulat|\
         hardcod|hard-cod|made-up|made up|invented|demo|bypass|wired|hooked|lands|unblock|\
         revisit|come back|swap |good enough|prototype|mvp|soon|future|skip|assum|simplif|just |not been|n't been",
    )
});

/// How much a function does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Nothing, or next to nothing and nothing with its arguments.
    Hollow,
    Slight,
    Busy,
    /// There is only a comment, with no code after it.
    Absent,
}

/// A function's shape, surroundings and words. Words are in lower case.
#[derive(Clone)]
pub struct Sketch {
    pub(super) offset: u64,
    pub(super) name: Option<Arc<[u8]>>,
    pub(super) work: Work,
    pub(super) facts: Vec<&'static str>,
    pub(super) name_words: Vec<String>,
    pub(super) above: Vec<String>,
    pub(super) inside: Vec<String>,
    pub(super) strings: Vec<String>,
}

impl Sketch {
    /// Sketches the function that `head` opens within the `outer` blocks, unless it is plainly no
    /// stub, or no function. A whole script has an empty head.
    pub(super) fn of<'a>(
        outline: &Outline,
        outer: impl Iterator<Item = &'a Block> + Clone,
        (head, offset): (&[u8], u64),
        text: &Text,
    ) -> Option<Self> {
        if outline.test_file {
            return None;
        }
        let language = outline.language;
        let is_remarked = text.comments_inside().next().is_some();
        let shape = suspect_shape(language, head, text)?;
        let name = match BlockKind::parse(language, head) {
            BlockKind::Function(name) => Some(name),
            BlockKind::Other if head.is_empty() || is_callback(language, head) => None,
            _ => return None,
        };
        // An error's methods return fixed words, and those may well be "not implemented".
        let mut heads = outer.clone().map(|block| outline.code_of(block)).chain([head]);
        if outline.in_test() || heads.any(code::is_of_an_error) {
            return None;
        }

        let uses_input = shape.uses_input || formats(&shape, text);
        let arguments = arguments(language, head, name.as_deref(), uses_input);
        // A call such as `next()` or `ofMinutes(30)` is no work on the arguments.
        let stands_alone = is_remarked && !shape.uses_state && !head.starts_with(b"func (");
        let (work, fact) = match shape.work {
            0 => (Work::Hollow, "hollow"),
            1..=SLIGHT_WORK if stands_alone && arguments == IGNORES_ARGUMENTS => {
                (Work::Hollow, "detached")
            }
            1..=SLIGHT_WORK => (Work::Slight, "slight"),
            ..=SHORT_WORK if !shape.branches => (Work::Slight, "slight"),
            _ => (Work::Busy, "busy"),
        };
        let speaks = work == Work::Slight && only_announces(&shape);
        let is_hollow = work == Work::Hollow;
        // The documentation of a function that works is about that work.
        let above = text.comments_above().filter(|_| is_hollow || !is_remarked);
        let mut facts = vec![fact];
        let feigns = arguments == IGNORES_ARGUMENTS
            || shape.facts.iter().any(|it| matches!(*it, "sleeps" | "random" | "logs"));
        facts.extend((work == Work::Slight && feigns).then_some(FEIGNS));
        if is_hollow {
            facts.push(arguments);
            facts.extend(shape.facts);
            facts.extend(is_remarked.then_some("remarked"));
            facts.extend(surroundings(outline, outer, head));
        }
        let sketch = Self {
            offset,
            name_words: name.as_deref().filter(|_| is_hollow).map(name_words).unwrap_or_default(),
            name,
            work,
            facts,
            above: words(above),
            inside: words(text.comments_inside()),
            strings: words(text.strings().filter(|_| is_hollow || speaks)),
        };
        // With no statement and no word, it is for `stub.empty` to judge.
        let is_named_code = sketch.name.is_some() && text.code().next().is_some();
        // To fail is the usual way to say that something is not supported.
        (is_named_code && !sketch.facts.contains(&"fails") || sketch.has_words()).then_some(sketch)
    }

    /// Sketches a comment that no code follows. It `is_alone` if its block holds nothing else.
    pub(super) fn of_comment(offset: u64, text: &Text, is_alone: bool) -> Option<Self> {
        let inside = words(text.comments_inside());
        (!inside.is_empty()).then(|| Self {
            offset,
            name: None,
            work: Work::Absent,
            facts: vec![if is_alone { "alone" } else { "loose" }],
            name_words: Vec::new(),
            above: Vec::new(),
            inside,
            strings: Vec::new(),
        })
    }

    pub(super) fn ignores_arguments(&self) -> bool {
        self.facts.contains(&IGNORES_ARGUMENTS)
    }

    /// Whether it has a comment, or a string of several words.
    pub(super) fn has_words(&self) -> bool {
        !self.above.is_empty() || !self.inside.is_empty() || self.strings.len() > 1
    }
}

/// A function's shape, unless it does more work than its words give reason to doubt.
fn suspect_shape(language: Language, head: &[u8], text: &Text) -> Option<Shape> {
    let read = |most| Shape::read(language, without_receiver(head), text.code(), most);
    let doubts = |line| DOUBTS.any_in(line);
    if text.comments_inside().any(doubts) {
        read(MOST_WORK)
    } else if text.comments_inside().next().is_some() {
        read(SHORT_WORK)
    } else if text.comments_above().any(doubts) {
        read(SLIGHT_WORK).filter(|shape| !shape.uses_state)
    } else if text.strings().any(doubts) {
        read(SLIGHT_WORK).filter(|shape| shape.work == 0 || only_announces(shape))
    } else {
        read(0).filter(|shape| !formats(shape, text))
    }
}

/// Whether it logs whatever happens, and so not as the dry run of work that it can also do.
fn only_announces(shape: &Shape) -> bool {
    shape.facts.contains(&"logs") && !shape.branches
}

/// Whether it builds a string that names an argument, as Rust and Python can.
fn formats(shape: &Shape, text: &Text) -> bool {
    shape.facts.contains(&"string") && text.strings().any(|it| it.contains(&b'{'))
}

/// A Go method's head without its receiver, which is state and not an argument.
fn without_receiver(head: &[u8]) -> &[u8] {
    let method = head.strip_prefix(b"func (");
    method.and_then(|rest| rest.get(memchr::memchr(b')', rest)?..)).unwrap_or(head)
}

pub fn is_callback(language: Language, head: &[u8]) -> bool {
    matches!(language, Language::JavaScript | Language::Go)
        && regex!(r"=>$|\bfunc(?:tion)? ?\([^()]*\)[^()]*$").is_match(head)
}

/// What the function does with its arguments.
fn arguments(language: Language, head: &[u8], name: Option<&[u8]>, are_used: bool) -> &'static str {
    let Some(name) = name else { return "callback" };
    let head = without_receiver(head);
    let rest = part(head, memchr::memmem::find(head, name).map_or(0, |at| at + name.len())..);
    let takes_none = regex!(r"^[^(]*(?:$|\( ?(?:void|cls|&?(?:'\w+ )?(?:mut )?self)? ?\))");
    match () {
        () if language == Language::Shell => "script",
        () if are_used => "uses-arguments",
        () if takes_none.is_match(rest) => "no-arguments",
        () => IGNORES_ARGUMENTS,
    }
}

/// The signs that the function has a reason to do nothing.
fn surroundings<'a>(
    outline: &Outline,
    outer: impl Iterator<Item = &'a Block>,
    head: &[u8],
) -> Vec<&'static str> {
    let demanded = regex!(
        r"\boverride\b|@[oO]verride|\bimpl\b.* for |\b(?:implements|extends) |^class \w+ ?[(<:]"
    );
    let conditional = regex!(r"#\[cfg\(|\bstatic inline\b");
    let mut facts = Vec::new();
    let mut heads = vec![head];
    for block in outer {
        match outline.kind_of(block) {
            BlockKind::Branch => facts.push("conditional"),
            BlockKind::Function(_) => facts.push("nested"),
            BlockKind::Type | BlockKind::Other => heads.push(outline.code_of(block)),
        }
    }
    for (signs, fact) in [
        (
            regex!(
                r"\b(?:trait|interface|abstract|ABC|Protocol)\b|\bclass \w*(?:Base|Abstract|Mixin|Default)"
            ),
            "default",
        ),
        (
            regex!(
                r"(?i:no_?op|\bnop|discard)|(?:Null|Dummy|Empty|Silent|Disabled|Mock|Fake|Stub)[A-Z)]|\b(?:null|dummy|empty|fake|mock)[A-Z]"
            ),
            "null-object",
        ),
        (demanded, "demanded"),
        (conditional, "conditional"),
    ] {
        facts.extend(heads.iter().any(|head| signs.is_match(head)).then_some(fact));
    }
    facts.extend(empty::is_declared_abstract(head).then_some("default"));
    facts.extend(head.starts_with(b"func (").then_some("demanded"));
    facts
}

/// The words of some lines. "Isn't" is "is not", and a hyphen parts words.
fn words<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let text = lines.map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ");
    let text = text.to_ascii_lowercase().replace('\u{2019}', "'").replace("n't", " not");
    let text = text.replace("'ll", " will").replace("'d ", " would ");
    let text = text.replace("...", " ellipsis ").replace('\u{2026}', " ellipsis ");
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.len() > 1).map(String::from).collect()
}

/// The words of a name in snake case or camel case.
fn name_words(name: &[u8]) -> Vec<String> {
    let parts = regex!("[A-Z]?[a-z]+|[A-Z]+").find_iter(name);
    parts.map(|word| String::from_utf8_lossy(word.as_bytes()).to_ascii_lowercase()).collect()
}
