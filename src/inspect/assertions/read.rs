//! Finding the tests and the assertions in a file's syntax tree.

use ast_grep_language::SupportLang;
use tree_sitter::Node;

use super::flow::{self, text};
use super::{Assertion, Flaw, LARGEST_TEST_FILE, TestFile, constant};
use crate::inspect::hit::fingerprint;
use crate::inspect::pattern;
use crate::inspect::scan::FileKind;

/// The kinds of node that can be an assertion, in any of the grammars.
const CALLS: [&str; 8] = [
    "assert_statement",
    "call",
    "call_expression",
    "command",
    "invocation_expression",
    "macro_invocation",
    "member_expression",
    "method_invocation",
];

/// Where the walk is.
#[derive(Clone, Default)]
struct Place {
    test: String,
    is_in_test: bool,
    is_in_function: bool,
    /// Reaching a line can be what is tested here: in a branch, a handler or a callback, and in a
    /// test that counts its assertions.
    is_conditional: bool,
    /// Why nothing here can fail the test.
    flaw: Option<Flaw>,
}

struct Reader<'a> {
    source: &'a [u8],
    grammar: SupportLang,
    file: TestFile,
    /// Where the last comment ended.
    comment_end: usize,
}

impl TestFile {
    /// Whether files of this kind can hold tests that are read. Rust keeps them beside other code.
    pub fn can_hold_tests(kind: &FileKind) -> bool {
        grammar(kind).is_some_and(|grammar| kind.test || grammar == SupportLang::Rust)
    }

    /// A file from its first test on, if it has any that can be read.
    pub fn part_with_tests<'a>(kind: &FileKind, source: &'a [u8]) -> Option<&'a [u8]> {
        let first = || regex!(r"#\[[\w:]*test\b").find(source).map(|mark| mark.start());
        let start = if kind.test { Some(0) } else { first() };
        source.get(start.filter(|_| Self::can_hold_tests(kind))?..)
    }

    /// Reads a file. `None` if it holds no tests, or is too large or too deep to parse.
    pub fn read(kind: &FileKind, source: &[u8]) -> Option<Self> {
        if source.len() as u64 > LARGEST_TEST_FILE || Self::part_with_tests(kind, source).is_none()
        {
            return None;
        }
        let grammar = grammar(kind)?;
        let tree = pattern::parse_shallow(grammar, source)?;
        let file = Self { has_syntax_error: tree.root_node().has_error(), ..Self::default() };
        let mut reader = Reader { source, grammar, file, comment_end: 0 };
        reader.children(tree.root_node(), &Place { is_in_test: kind.test, ..Place::default() });
        Some(reader.file)
    }
}

fn grammar(kind: &FileKind) -> Option<SupportLang> {
    pattern::grammar_of(&kind.path, kind.language?).filter(|it| *it != SupportLang::Html)
}

/// A text without what a formatter or a comment's markers add to it.
pub(super) fn squeezed(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !"\"'#/*;,".contains(*c)).collect()
}

impl Reader<'_> {
    fn children(&mut self, node: Node, place: &Place) {
        let mut place = place.clone();
        for child in node.named_children(&mut node.walk()) {
            // Bats is not shell, so its tests are lines of commands with no block around them.
            if let Some(name) =
                regex!(r#"^@test\s+["']([^"'\n]*)"#).captures(text(child, self.source))
            {
                let name = name.get(1).map_or(&[][..], |name| name.as_bytes());
                place = Place { test: String::from_utf8_lossy(name).into(), flaw: None, ..place };
                self.file.tests.push(place.test.clone());
            }
            let flaw =
                place.flaw.or_else(|| flow::disables(node, child, self.source, self.grammar));
            self.visit(child, &Place { flaw, ..place.clone() });
            if place.flaw.is_none() && flow::ends_its_block(child, self.source) {
                place.flaw = Some(Flaw::Unreachable);
            }
        }
    }

    fn visit(&mut self, node: Node, place: &Place) {
        let is_bare_string = node.kind() == "string"
            && node
                .parent()
                .is_some_and(|it| ["expression_statement", "block"].contains(&it.kind()));
        if node.kind().contains("comment") || is_bare_string {
            return self.comment(node);
        }
        if place.is_in_test && self.is_assertion(node) {
            return self.assertion(node, place);
        }
        let mut inner = place.clone();
        inner.is_in_function |= flow::is_function(node);
        if let Some(name) = self.test_name(node) {
            let test =
                if place.test.is_empty() { name } else { format!("{} > {name}", place.test) };
            self.file.tests.push(test.clone());
            // A function can be called from above the line that makes the rest unreachable.
            let flaw = place.flaw.filter(|_| !flow::is_function(node));
            let is_in_test = place.is_in_test || self.is_marked_as_test(node);
            let is_callback = flow::is_function(node) && place.is_in_function;
            let counts_assertions = !flow::is_function(node)
                && regex!(r"\.plan\(|expect\.(?:hasA|a)ssertions\(")
                    .is_match(text(node, self.source));
            let is_conditional = is_callback || counts_assertions;
            inner = Place { test, is_in_test, is_conditional, flaw, ..inner };
        } else if flow::is_function(node) {
            let call = flow::call_that_takes(node);
            inner.is_conditional |= call.is_none_or(|call| self.test_name(call).is_none());
        } else {
            inner.is_conditional |= flow::is_branch(node);
        }
        self.children(node, &inner);
    }

    /// The name of a function or a class, or the title in a call such as `it("adds", ...)`.
    fn test_name(&self, node: Node) -> Option<String> {
        let source = text(node, self.source);
        let name = if CALLS.contains(&node.kind()) {
            let titled = regex!(
                r#"^(?:\w+\.)?(?:describe|context|suite|it|test|specify|scenario|Run)(?:\.\w+)*"#
                r#"[ (]\s*["'`]([^"'`\n]*)"#
            );
            let is_whole_call = node.kind() != "member_expression";
            titled.captures(source).filter(|_| is_whole_call)?.get(1)?.as_bytes()
        } else if flow::is_function(node) || node.kind().starts_with("class") {
            let name = node.child_by_field_name("name");
            text(name.or_else(|| node.child_by_field_name("declarator"))?, self.source)
        } else {
            return None;
        };
        Some(String::from_utf8_lossy(name).into())
    }

    /// Whether a Rust function has `#[test]` or its like above it.
    fn is_marked_as_test(&self, function: Node) -> bool {
        let above = std::iter::successors(function.prev_named_sibling(), Node::prev_named_sibling);
        let mut attributes = above.take_while(|it| it.kind() == "attribute_item" || it.is_extra());
        attributes.any(|it| regex!(r"^#\[[\w:]*test\b").is_match(text(it, self.source)))
    }

    fn is_assertion(&self, node: Node) -> bool {
        if node.kind() == "test_command" {
            return flow::is_shell_assertion(node, self.source);
        }
        let is_statement = || node.parent().is_some_and(|it| it.kind() == "expression_statement");
        if !CALLS.contains(&node.kind()) || node.kind() == "member_expression" && !is_statement() {
            return false;
        }
        let starts_as_one = regex!(
            r"^(?:(?:self|this|t|tap|chai|suite|s|np\.testing|pd\.testing)\.)?(?:"
            r"(?:[Aa]ssert|refute|ck_assert|TEST_ASSERT|BOOST_CHECK|BOOST_REQUIRE)\w*\b|Assertions\."
            r"|expect(?:\.soft)?\s*[({]|(?:ASSERT|EXPECT)_\w+\(|(?:CHECK|REQUIRE)(?:_\w+)?\("
            r"|require\.[A-Z]|verify\(|pytest\.(?:raises|warns|fail)\("
            r"|(?:Error|Fatal|Fail)(?:f|Now)?\(|fail\()"
            r"|^t\.(?:is|ok|not|true|false|same|match|throws|rejects|equal|strict|deep)\w*\("
        );
        let is_fluent = regex!(r"^[^\n{]*?\.(?:Should\(\)|Should[A-Z]\w*\(|should\.|must_\w+\b)");
        let source = text(node, self.source);
        // Outside Go, `Error(...)` makes an error and asserts nothing.
        let makes_an_error = regex!(r"^(?:Error|Fatal)").is_match(source);
        starts_as_one.is_match(source) && !makes_an_error || is_fluent.is_match(source)
    }

    fn assertion(&mut self, node: Node, place: &Place) {
        let source = String::from_utf8_lossy(flow::with_its_condition(node, self.source));
        let text = source.split_whitespace().collect::<Vec<_>>().join(" ");
        let flaw = place
            .flaw
            .or_else(|| constant::flaw(&text, place.is_conditional || place.test.is_empty()));
        let key = fingerprint(text.replace(',', "").as_bytes());
        let test = place.test.clone();
        self.file.assertions.push(Assertion { test, text, key, offset: node.start_byte(), flaw });
    }

    fn comment(&mut self, node: Node) {
        let words = squeezed(&String::from_utf8_lossy(text(node, self.source)));
        let between = self.source.get(self.comment_end..node.start_byte()).unwrap_or_default();
        match self.file.comments.last_mut().filter(|_| between.trim_ascii().is_empty()) {
            Some((_, run)) => run.push_str(&words),
            None => self.file.comments.push((node.start_byte(), words)),
        }
        self.comment_end = node.end_byte();
    }
}
