//! The rules about statements: not-implemented calls, stand-in data, skips and suppressions.

use std::ops::Range;
use std::sync::LazyLock;

use super::block_kind::BlockKind;
use super::empty;
use super::outline::{Body, Outline};
use super::words::Words;
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::{Hit, fingerprint};
use crate::inspect::language::Language;

/// The hits in one statement.
#[derive(Default)]
pub struct StatementHits {
    pub hits: Vec<Hit>,
    /// Hits that may be attributes of a function whose name is yet to come.
    pub of_next_function: Vec<Hit>,
}

/// A prefilter: no rule here runs unless the statement has one of these words, or a string in it has
/// one of [`IN_STRINGS`].
static IN_CODE: LazyLock<Words> = LazyLock::new(|| {
    Words::new(
        "todo|implement|???|mock|fake|dummy|hardcoded|hard_coded|stub|sample|skip|ignore|abled|\
         .only|fixme|xit|xdescribe|xtest|xcontext|xspecify|fit|fdescribe|fcontext|focus|pending|\
         incomplete|allow(|suppress|#pragma",
    )
});
static IN_STRINGS: LazyLock<Words> =
    LazyLock::new(|| Words::new("todo|implement|yet|mock|fake|dummy|stub| doe|lorem"));

/// Whether the statement has any word that a rule here needs. Nearly none has.
pub fn is_candidate(outline: &Outline) -> bool {
    IN_CODE.any_in(outline.fresh()) || IN_STRINGS.any_in(outline.literals())
}

/// Runs the rules on the part of the statement that they have not seen.
pub fn check(outline: &Outline) -> StatementHits {
    let hit = |rule, place: Option<Range<usize>>, key: &[u8]| {
        Some(Hit::of(rule, outline.locate(place?)?, fingerprint(key)))
    };
    let mut found = StatementHits::default();
    let stubs =
        unimplemented(outline).filter_map(|place| hit(Builtin::Unimplemented, Some(place), b""));
    found.hits.extend(stubs.map(|hit| hit.owned_by(outline.owner())));
    let stand_in = stand_in(outline).filter(|_| !outline.in_test());
    let name = stand_in.clone().and_then(|place| outline.fresh().get(place));
    found.hits.extend(hit(Builtin::Mock, stand_in, name.unwrap_or_default()));
    // A JavaScript test has a title in place of a name.
    let title = if outline.language == Language::JavaScript { outline.literals() } else { b"" };
    found.of_next_function.extend(hit(Builtin::Weakened, skip(outline), title));
    found.of_next_function.extend(hit(Builtin::Suppressed, suppression(outline), b""));
    found
}

/// Whether the statement runs only under some condition, or after other cases have been handled.
fn is_conditional(outline: &Outline) -> bool {
    let own =
        regex!(r"\b(?:if|unless|else|case|default|then|when)\b|\|\||[^0e] &&|\?\?[^?]|^_ ?=>");
    let function = outline.blocks().find(|block| *outline.kind_of(block) != BlockKind::Other);
    own.is_match(outline.statement())
        || function.is_some_and(|block| *outline.kind_of(block) == BlockKind::Branch)
        || outline
            .blocks()
            .next()
            .is_some_and(|block| block.nests && *outline.kind_of(block) != BlockKind::Type)
}

/// `stub.unimplemented`: where the statement only says that something is not implemented.
fn unimplemented(outline: &Outline) -> impl Iterator<Item = Range<usize>> {
    let code = outline.fresh();
    let message = outline.literals();
    let to_do = match outline.language {
        Language::Rust => Some(regex!(r"\btodo ?! ?[(\[{]")),
        Language::Slashes => Some(regex!(r"\bTODO\(|= ?\?\?\?|^\?\?\?")),
        _ => None,
    };
    let to_do = to_do.into_iter().flat_map(move |call| call.find_iter(code));

    let named = regex!(
        r"\bunimplemented ?! ?[(\[{]|"
        r"\b(?:raise|throw|fail)\b[ (](?:new )?[\w.:\\]*(?:Not(?:Yet)?I|Uni)mplemented\w*"
    );
    let returned = regex!(
        r"^ ?(?:return (?:\w+, )?[\w.]*Err|(?:return )?Err\([\w:]*)(?:NotI|Uni)mplemented\b"
    );
    let fails = regex!(
        r"\b(?:throw|raise|panic|fatalError|abort|assert|bail|anyhow|unreachable|die|error|fail|"
        r"reject|Err|errors\.New|Errorf|Error|Fatal\w*|HTTPException|501)\b|^ ?message ?:"
    );
    let prints = regex!(
        r"^ ?(?:[\w|-]+\) )?(?:echo|f?printf?|e?println|puts|alert|std::c(?:out|err)|warn|"
        r"(?:[cC]onsole|log|logger|logging|fmt|System\.(?:out|err)|toast)\.\w+)\b"
    );
    let says_so = regex!(
        r"(?im)not (?:yet |been )*implemented|^unimplemented|^implement (?:me|this)|"
        r"^todo(?:$|:| implement)|to be implemented|not_implemented|^not supported yet\.$"
    );
    let asserts = regex!(r"^ ?(?:expect|assert[_.A-Z]|self\.assert|with )");
    // A message that is printed among other work is a warning, not the function's whole effect.
    let first = outline.blocks().next().is_none_or(|block| block.body == Body::Nothing);
    let whole = first && (outline.owner().is_some() || outline.language == Language::Shell);
    let call = named.find(code).or_else(|| returned.find(code).filter(|_| whole)).or_else(|| {
        let call = fails.find(code).or_else(|| prints.find(code).filter(|_| whole));
        call.filter(|_| {
            says_so.is_match(message) && !asserts.is_match(code) && !describes_an_error(outline)
        })
    });
    let call = call.filter(|call| is_unfinished(outline, call.as_bytes()));
    to_do.chain(call).map(|call| call.range())
}

/// Whether the statement gives an error its message, and does not fail with it.
fn describes_an_error(outline: &Outline) -> bool {
    let code = outline.statement();
    let raises = regex!(r"\b(?:throw|raise|panic|bail|abort|fatalError|reject)\b");
    let defines = regex!(
        r"#\[(?:error|fail|display)\(|^ ?(?:var \( )?(?:\w+ )*(?:[Ee]rr[A-Z]|\w*(?i:not_?(?:yet_?)?|un)(?i:impl))\w* ?[:=(]|"
        r"(?i:not_?|un)(?i:implemented)\b.*(?:=>|->)|^ ?case .*(?:501|(?i:implemented))"
    );
    !raises.is_match(code)
        && (defines.is_match(code)
            || outline.blocks().any(|block| is_of_an_error(outline.code_of(block))))
}

/// Whether `head` opens an error type, or something that has the name of that error.
pub fn is_of_an_error(head: &[u8]) -> bool {
    regex!(
        r"\b(?:class|enum|struct|impl|for) (?:[\w:]*(?:Error|Exception))\b|"
        r"^func \(.*\) Error\(\)|(?i:not_?(?:yet_?)?implemented)"
    )
    .is_match(head)
}

/// Whether a "not implemented" failure marks unfinished work. Code also fails as "not implemented"
/// where a subclass is to implement it, where a case is unsupported by design, and in the unused
/// methods of a test's double.
fn is_unfinished(outline: &Outline, call: &[u8]) -> bool {
    let message = outline.literals();
    let in_double = || {
        outline.in_test()
            && (outline.blocks().any(|block| *outline.kind_of(block) == BlockKind::Type)
                || outline
                    .owner()
                    .is_none_or(|name| !name.to_ascii_lowercase().starts_with(b"test")))
    };
    if regex!(r"(?im)\byet\b|^todo|implement (?:me|later)|coming soon").is_match(message) {
        return true;
    }
    let by_design = regex!(
        r"(?i)sub-?class|child class|derived|overrid|abstract|support|"
        r"must (?:be )?(?:implement|define)|should (?:be )?implement|cannot|can't|never|instead|"
        r"\bonly\b|(?:implemented|available) (?:for|on|in|by|with)\b"
    );
    if by_design.is_match(message) || in_double() {
        return false;
    }
    // These two mean nothing else; their languages have other words for the unsupported.
    if call.starts_with(b"unimplemented") || call.ends_with(b"NotImplementedException") {
        return true;
    }
    let function =
        outline.blocks().find(|block| matches!(outline.kind_of(block), BlockKind::Function(_)));
    let outside_functions = function.is_none()
        && regex!(r"^ ?(?:var|const|static|let)\b|^ ?\w+ :?= ").is_match(outline.statement());
    !is_conditional(outline)
        && !outside_functions
        && !function.is_some_and(|block| block.excused || empty::is_abstract(outline, block))
}

/// `stub.mock`: where the statement defines or returns made-up data.
fn stand_in(outline: &Outline) -> Option<Range<usize>> {
    let code = outline.fresh();
    let named = regex!(
        r"\b((?i:_?(?:mock(?:ed)?|fake|dummy|hard_?coded|stub(?:bed)?))(?:_\w+|[A-Z]\w+)|"
        r"(?i:sample_?(?:data|users|products|orders|items)))"
        r"(?:\[\])?(?: ?: ?[^=()]+)? ?:?= ?(?:[\[{]|&?\[|vec!|json!|map\[|"
        r"(?:List|Map|Set)\.of|Arrays\.asList|new(?: List| ?\[))|"
        r"\b(?:return (?:Ok\(|await |self\.|this\.|&)?|useState(?:<.*>)?\(|\.json\(|resolve\()"
        r"((?i:_?(?:get|generate)?_?(?:mock(?:ed)?|fake|dummy|hard_?coded))(?:_\w+|"
        r"[A-Z]\w+)?(?i:data|response|result|user|token|list|[^s]s))\b"
    );
    if let Some(found) = named.captures(code) {
        return found.iter().skip(1).flatten().next().map(|name| name.range());
    }
    let invented = regex!(
        r"(?im)^(?:mock(?:ed)?|fake|dummy|stub)[-_ ](?:\w+[-_ ])?"
        r"(?:token|data|response|result|user|id|key|value)|^(?:John|Jane) Doe$|^lorem ipsum"
    );
    let returned = regex!(r"\breturn\b|^ ?(?:Ok|Some)\(|\.json\(");
    let in_return = || {
        returned.is_match(outline.statement())
            || outline.blocks().take_while(|block| *outline.kind_of(block) == BlockKind::Other).any(
                |block| {
                    let code = outline.code_of(block);
                    returned.is_match(code) && !code.contains(&b'<')
                },
            )
    };
    let in_markup = outline.language == Language::JavaScript && outline.statement().contains(&b'<');
    (invented.is_match(outline.literals()) && !in_markup && in_return()).then_some(0..code.len())
}

/// `test.weakened`: where the statement skips a test, or runs one alone.
fn skip(outline: &Outline) -> Option<Range<usize>> {
    let code = outline.fresh();
    let (declared, called) = match outline.language {
        Language::Rust => (regex!(r"#\[ignore\b"), None),
        Language::Python => (
            regex!(
                r"(?:@|^pytestmark ?= ?\[?)(?:(?:pytest\.)?mark\.|unittest\.)?skip"
                r"(?:\b|[iI]f\( ?True\b)"
            ),
            Some(regex!(r"^(?:pytest\.skip|self\.skipTest)\(|^raise (?:unittest\.)?SkipTest")),
        ),
        Language::JavaScript => (
            regex!(
                r"(?:^|[^.\w])(?:(?:it|test|describe|context|suite|specify)(?:\.\w+)*\.(?:skip|"
                r"only|fixme|todo)|x(?:it|test|describe|context)|f(?:it|describe))"
                r#"(?:\.each\b|\( ?"")"#
            ),
            Some(regex!(r"^(?:this|test|t|ctx)\.skip\(\)")),
        ),
        Language::Java | Language::Slashes => {
            (regex!(r"@(?:Disabled|Ignore)\b|@Test\(.*enabled ?= ?false"), None)
        }
        Language::CSharp => {
            (regex!(r#"[\[,] ?Ignore[(\]]|\[(?:Fact|Theory)\(.*\bSkip ?= ?"""#), None)
        }
        Language::C => {
            (regex!(r"\bTEST\w*\((?:\w+, ?)?DISABLED_"), Some(regex!(r"^ ?GTEST_SKIP\(")))
        }
        Language::Ruby => (
            regex!(
                r"^(?:RSpec\.)?(?:x(?:it|describe|context|specify)|f(?:it|describe|context))[ (]|"
                r#"^(?:it|describe|context)\b.*(?:, :(?:skip|focus)\b|\bskip: (?:true|""))"#
            ),
            Some(regex!(r#"^(?:skip|pending)(?: ?$|[ (]"")"#)),
        ),
        Language::Go => (
            regex!(r#"^[XF](?:It|Describe)\("""#),
            Some(regex!(r"^(?:[tb]|tb|\w+\.T\(\))\.Skip(?:Now|f)?\(")),
        ),
        Language::Php => (
            regex!(r"^ ?(?:it|test)\(.*\)->skip\(\)"),
            Some(regex!(r"^ ?\$this->markTest(?:Skipped|Incomplete)\(")),
        ),
        Language::Shell => {
            let in_bats = outline.blocks().next().is_some_and(|block| {
                block.body == Body::Nothing && outline.code_of(block).starts_with(b"@test")
            });
            return regex!(r#"^skip(?: ?$| "")"#)
                .find(code)
                .filter(|_| in_bats)
                .map(|found| found.range());
        }
        _ => return None,
    };
    // Outside tests, Java's and C#'s `Ignore` belongs to serializers.
    let ambiguous = matches!(
        outline.language,
        Language::Java | Language::Slashes | Language::CSharp | Language::Ruby
    );
    let called = called
        .and_then(|call| call.find(code))
        .filter(|_| outline.test_file && !is_conditional(outline));
    let found = declared.find(code).or(called).filter(|_| !ambiguous || outline.test_file)?;
    Some(found.end() - 1..found.end())
}

/// `lint.suppressed`: where the statement silences a checker wholesale.
fn suppression(outline: &Outline) -> Option<Range<usize>> {
    let blanket = match outline.language {
        Language::Rust => {
            regex!(
                r"#!?\[allow\((?:[^)]*[ ,])?(?:warnings|clippy::all)[ ,)]|"
                r"#!\[allow\((?:[^)]*[ ,])?(?:unused|dead_code)[ ,)]"
            )
        }
        Language::Java | Language::Slashes if outline.literals().eq_ignore_ascii_case(b"all\n") => {
            regex!(r"@Suppress(?:Warnings)?\(")
        }
        Language::CSharp => regex!(r"^#pragma warning disable ?$"),
        Language::C if regex!(r"^-W(?:all|everything)\n").is_match(outline.literals()) => {
            regex!(r"^#pragma \w+ diagnostic ignored")
        }
        _ => return None,
    };
    blanket.find(outline.fresh()).map(|found| found.range())
}
