//! What a file's name says about it: its language, and whether it is a test.

use super::text::part;
use crate::types::RelPath;

/// A family of languages that share their comments, strings and blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    /// With TypeScript, JSX and TSX.
    JavaScript,
    Go,
    Java,
    /// With C++ and Objective-C.
    C,
    CSharp,
    Ruby,
    Shell,
    Html,
    /// Vue and Svelte, whose scripts and styles a compiler moves out of the markup.
    Component,
    /// Kotlin, Swift, Scala, Dart and others that comment as C does.
    Slashes,
    Php,
    Css,
    /// Perl, R, Make, Elixir and others that comment with `#`.
    Hash,
    PowerShell,
    Terraform,
    Sql,
    Lua,
    Haskell,
    Ml,
    Lisp,
    Erlang,
}

impl Language {
    /// The language that a file's name stands for. `None` is prose or data.
    pub fn of_name(path: &RelPath) -> Option<Self> {
        let name = path.name().to_ascii_lowercase();
        Some(match extension(&name) {
            b"rs" => Self::Rust,
            b"py" | b"pyi" | b"pyw" | b"pyx" | b"bzl" => Self::Python,
            b"js" | b"mjs" | b"cjs" | b"jsx" | b"ts" | b"mts" | b"cts" | b"tsx" => Self::JavaScript,
            b"go" => Self::Go,
            b"java" => Self::Java,
            b"c" | b"h" | b"cc" | b"cpp" | b"cxx" | b"hh" | b"hpp" | b"hxx" | b"cu" | b"m"
            | b"mm" | b"ino" => Self::C,
            b"cs" => Self::CSharp,
            b"rb" | b"rake" | b"gemspec" | b"ru" => Self::Ruby,
            b"sh" | b"bash" | b"zsh" | b"ksh" | b"bats" => Self::Shell,
            b"vue" | b"svelte" => Self::Component,
            b"html" | b"htm" | b"xhtml" | b"erb" | b"ejs" | b"hbs" | b"cshtml" => Self::Html,
            b"kt" | b"kts" | b"swift" | b"scala" | b"dart" | b"groovy" | b"gradle" | b"zig"
            | b"sol" | b"proto" | b"scss" | b"less" | b"glsl" | b"wgsl" | b"sv" | b"fs" => {
                Self::Slashes
            }
            b"php" => Self::Php,
            b"css" => Self::Css,
            b"pl" | b"pm" | b"r" | b"jl" | b"ex" | b"exs" | b"nim" | b"cr" | b"nix" | b"cmake"
            | b"mk" | b"fish" | b"tcl" | b"awk" | b"gd" | b"dockerfile" => Self::Hash,
            b"ps1" | b"psm1" => Self::PowerShell,
            b"tf" | b"hcl" => Self::Terraform,
            b"sql" => Self::Sql,
            b"lua" => Self::Lua,
            b"hs" | b"elm" | b"purs" => Self::Haskell,
            b"ml" | b"mli" => Self::Ml,
            b"clj" | b"cljs" | b"cljc" | b"el" | b"lisp" | b"scm" | b"rkt" => Self::Lisp,
            b"erl" | b"hrl" => Self::Erlang,
            _ => match name.as_slice() {
                b"rakefile" | b"gemfile" => Self::Ruby,
                b"makefile" | b"gnumakefile" | b"dockerfile" | b"containerfile" | b"justfile"
                | b"cmakelists.txt" => Self::Hash,
                _ => return None,
            },
        })
    }

    /// The language that a complete `#!` line at the start of `head` names.
    pub fn of_script(head: &[u8]) -> Option<Self> {
        let line = part(head, ..memchr::memchr(b'\n', head)?).strip_prefix(b"#!")?;
        line.split(|byte| !byte.is_ascii_alphabetic()).find_map(|word| match word {
            b"sh" | b"bash" | b"dash" | b"zsh" | b"ksh" | b"bats" => Some(Self::Shell),
            b"python" | b"uv" => Some(Self::Python),
            b"node" | b"deno" | b"bun" => Some(Self::JavaScript),
            b"ruby" => Some(Self::Ruby),
            b"perl" | b"fish" | b"awk" => Some(Self::Hash),
            _ => None,
        })
    }

    /// Whether indentation, not braces, shows where a block ends.
    pub fn indents(self) -> bool {
        matches!(self, Self::Python | Self::Ruby)
    }

    /// Whether a statement goes on past the end of its line.
    pub fn needs_semicolons(self) -> bool {
        matches!(self, Self::Rust | Self::Java | Self::C | Self::CSharp | Self::Php)
    }
}

/// Whether two files' names stand for the same language, and not for prose or data.
pub fn are_in_one_language(one: &RelPath, other: &RelPath) -> bool {
    Language::of_name(one).is_some_and(|language| Some(language) == Language::of_name(other))
}

/// Whether the file `target`, reached under the name `link`, is code that its own name exempts from
/// some of the rules for `link`.
pub fn escapes_rules(link: &RelPath, target: &RelPath) -> bool {
    let is_exempt = |path| is_test(path) || is_example(path);
    Language::of_name(link).is_some()
        && (!are_in_one_language(link, target) || is_exempt(target) && !is_exempt(link))
}

pub fn extension(name: &[u8]) -> &[u8] {
    memchr::memrchr(b'.', name).map_or(&[], |dot| part(name, dot + 1..))
}

/// Whether a path is a test's, or exists to support tests.
pub fn is_test(path: &RelPath) -> bool {
    const WORDS: [&str; 18] = [
        "test",
        "tests",
        "testing",
        "testdata",
        "testutil",
        "testutils",
        "testsuite",
        "unittest",
        "conftest",
        "spec",
        "specs",
        "e2e",
        "cypress",
        "bats",
        "fixtures",
        "mocks",
        "fakes",
        "stories",
    ];
    const ENDINGS: [&str; 3] = ["Test", "Tests", "TestCase"];
    path.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).any(|word| {
        WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
            || ENDINGS.iter().any(|ending| word.ends_with(ending.as_bytes()))
    })
}

/// Whether a path is code that shows or exercises the product, or only declares its types, and so has
/// stand-ins by design.
pub fn is_example(path: &RelPath) -> bool {
    // Java keeps ordinary sources under `src/main/java/com/example/`.
    extension(path.name()) == b"pyi"
        || path.names().take_while(|name| *name != b"src").any(|name| {
            matches!(
                name,
                b"examples" | b"samples" | b"bench" | b"benches" | b"benchmarks" | b"fuzz"
            )
        })
}
