//! A project's ast-grep patterns, matched against tree-sitter's syntax trees.

use std::ops::{ControlFlow, Range};

use ast_grep_core::tree_sitter::{LanguageExt, StrDoc};
use ast_grep_core::{AstGrep, Pattern};
use ast_grep_language::SupportLang;
use tree_sitter::{ParseOptions, Parser, Tree};

use super::language::{Language, extension};
use super::text::part;
use crate::types::{InputError, RelPath};

/// The languages of patterns, each with its grammars. Only these grammars are built; ast-grep knows
/// other names, and panics on them.
const GRAMMARS: [(&str, &[SupportLang]); 14] = [
    ("rust", &[SupportLang::Rust]),
    ("python", &[SupportLang::Python]),
    ("javascript", &[SupportLang::JavaScript]),
    ("typescript", &[SupportLang::TypeScript, SupportLang::Tsx]),
    ("tsx", &[SupportLang::Tsx]),
    ("go", &[SupportLang::Go]),
    ("java", &[SupportLang::Java]),
    ("c", &[SupportLang::C]),
    ("cpp", &[SupportLang::Cpp, SupportLang::C]),
    ("csharp", &[SupportLang::CSharp]),
    ("ruby", &[SupportLang::Ruby]),
    ("shell", &[SupportLang::Bash]),
    ("bash", &[SupportLang::Bash]),
    ("html", &[SupportLang::Html]),
];

/// The deepest syntax tree that is matched. Comparing two subtrees recurses, on a thread whose
/// stack is not ours to size.
const MAX_TREE_DEPTH: u32 = 500;

pub fn grammar_of(path: &RelPath, language: Language) -> Option<SupportLang> {
    Some(match (language, extension(path.name()).to_ascii_lowercase().as_slice()) {
        (Language::Rust, _) => SupportLang::Rust,
        (Language::Python, _) => SupportLang::Python,
        (Language::JavaScript, b"ts" | b"mts" | b"cts") => SupportLang::TypeScript,
        (Language::JavaScript, b"tsx") => SupportLang::Tsx,
        (Language::JavaScript, _) => SupportLang::JavaScript,
        (Language::Go, _) => SupportLang::Go,
        (Language::Java, _) => SupportLang::Java,
        (Language::C, b"c") => SupportLang::C,
        (Language::C, _) => SupportLang::Cpp,
        (Language::CSharp, _) => SupportLang::CSharp,
        (Language::Ruby, _) => SupportLang::Ruby,
        (Language::Shell, _) => SupportLang::Bash,
        (Language::Html, _) => SupportLang::Html,
        _ => return None,
    })
}

/// One pattern, in each grammar that it is written for.
pub struct SyntaxPattern(Vec<(SupportLang, Pattern)>);

/// The text would take more time or stack to match than any written by hand.
pub struct TooComplex;

impl SyntaxPattern {
    pub fn new(text: &str, languages: &[String]) -> Result<Self, InputError> {
        let known = || format!("The languages are {}.", GRAMMARS.map(|(name, _)| name).join(", "));
        if languages.is_empty() {
            return Err(InputError::new("a `pattern` needs a `language`").hint(known()));
        }
        let mut patterns = Vec::new();
        for language in languages {
            let named = GRAMMARS.iter().find(|(name, _)| name.eq_ignore_ascii_case(language));
            let (_, grammars) = named.ok_or_else(|| {
                InputError::new(format!("`{language}` is not a language of patterns")).hint(known())
            })?;
            for (place, &grammar) in grammars.iter().enumerate() {
                match compile(text, grammar) {
                    Some(pattern) => patterns.push((grammar, pattern)),
                    // The related grammar may lack the construct.
                    None if place > 0 => {}
                    None => {
                        return Err(InputError::new(format!(
                            "`{text}` is not one expression, statement or item of {language}"
                        )));
                    }
                }
            }
        }
        Ok(Self(patterns))
    }

    /// Where the pattern matches. `text` is parsed only if it contains the pattern's longest
    /// literal.
    pub fn find(&self, grammar: SupportLang, text: &[u8]) -> Result<Vec<Range<usize>>, TooComplex> {
        let Some((_, pattern)) = self.0.iter().find(|(own, _)| *own == grammar) else {
            return Ok(Vec::new());
        };
        if memchr::memmem::find(text, pattern.fixed_string().as_bytes()).is_none() {
            return Ok(Vec::new());
        }
        let src = same_length_text(text);
        let tree = parse_shallow(grammar, src.as_bytes()).ok_or(TooComplex)?;
        let root = AstGrep::doc(StrDoc { src, lang: grammar, tree });
        Ok(root.root().find_all(pattern).map(|found| found.range()).collect())
    }
}

fn compile(text: &str, grammar: SupportLang) -> Option<Pattern> {
    // Out of context these grammars read a call as a declaration or a conversion.
    let call = match grammar {
        SupportLang::C | SupportLang::Cpp => Some(format!("void f() {{ x = {text}; }}")),
        SupportLang::Go => Some(format!("func f() {{ x = {text} }}")),
        _ => None,
    };
    let call = call.filter(|_| regex!(r"(?s)^[\w$.:>-]+\(.*\)$").is_match(text.trim().as_bytes()));
    let pattern = match call {
        Some(context) => Pattern::contextual(&context, "call_expression", grammar),
        None => Pattern::try_new(text, grammar),
    };
    pattern.ok().filter(|pattern| !pattern.has_error())
}

/// The bytes as UTF-8, with a space for each invalid one: ast-grep wants UTF-8, and offsets must
/// stay as they are.
fn same_length_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.extend(chunk.valid().chars().map(|c| if c == '\0' { ' ' } else { c }));
        text.extend(chunk.invalid().iter().map(|_| ' '));
    }
    text
}

/// Parses `text` within a budget, unless it nests too deeply to walk. The budget counts the parser's steps, not seconds, so that a verdict
/// does not depend on load.
pub fn parse_shallow(grammar: SupportLang, text: &[u8]) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&grammar.get_ts_language()).ok()?;
    let mut budget = 0..100 + text.len() / 10;
    let mut spend =
        |_: &_| budget.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
    let options = ParseOptions::new().progress_callback(&mut spend);
    parser
        .parse_with_options(&mut |offset, _| part(text, offset..), None, Some(options))
        .filter(is_shallow)
}

fn is_shallow(tree: &Tree) -> bool {
    let mut cursor = tree.walk();
    let mut depth = 0;
    while depth <= MAX_TREE_DEPTH {
        if cursor.goto_first_child() {
            depth += 1;
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return true;
            }
            depth -= 1;
        }
    }
    false
}
