//! One path or glob from the root, as a scope or a policy's list writes it.

use std::sync::OnceLock;

use globset::{Candidate, Glob, GlobBuilder, GlobSet};

use super::{InputError, RelPath};

/// The longest entry, in bytes.
const MAX_BYTES: usize = 1024;
/// The most names in a glob: a match is tracked with one bit per name, and one for its end.
const MAX_GLOB_NAMES: usize = 63;
/// The most pairs of braces in a name. With [`MAX_BYTES`], this keeps a name's regex within the
/// size and nesting that always compile.
const MAX_CHOICES: usize = 16;

/// One compiled entry. It matches a name at a time, so that it can also tell what might match below
/// a directory.
#[derive(Clone, Debug)]
pub struct Pattern {
    shape: Shape,
    directory: bool,
}

#[derive(Clone, Debug)]
enum Shape {
    Literal(RelPath),
    Glob(Vec<Segment>),
}

#[derive(Clone, Debug)]
enum Segment {
    Name(Vec<u8>),
    /// `**`.
    AnyDepth,
    /// The commonest glob, a single `*`, which needs no regex.
    Star {
        prefix: Vec<u8>,
        suffix: Vec<u8>,
    },
    /// Also matches its own text, so that `[id]` can be both a class and a name.
    Glob {
        text: Vec<u8>,
        glob: Box<Glob>,
        /// Made at first use: most plans that are loaded are never asked about a path.
        compiled: OnceLock<Option<GlobSet>>,
    },
}

/// How a pattern stands to a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fit {
    /// It matches the path.
    pub exact: bool,
    /// It matches a directory above the path.
    pub above: bool,
    /// It could match something below the path.
    pub below: bool,
}

impl Pattern {
    /// Parses an entry that grants something. `[id]` is then a name, as web frameworks use it.
    pub fn narrow(text: &str) -> Result<Self, InputError> {
        Self::parse(text, false)
    }

    /// Parses an entry that withholds something. `[id]` is then that name and a character class as
    /// well.
    pub fn wide(text: &str) -> Result<Self, InputError> {
        Self::parse(text, true)
    }

    fn parse(text: &str, any_class: bool) -> Result<Self, InputError> {
        check(text)?;
        let path = RelPath::new(text)?;
        let names = text.split('/').filter(|name| !name.is_empty() && *name != ".");
        let directory = text.ends_with('/');
        if !names.clone().any(|name| is_wild(name, any_class)) {
            return Ok(Self { shape: Shape::Literal(path), directory });
        }
        if names.clone().count() > MAX_GLOB_NAMES {
            let cause = format!("the glob `{text}` has more than {MAX_GLOB_NAMES} names");
            return Err(InputError::new(cause));
        }
        let segments: Result<_, String> = names.map(|name| Segment::new(name, any_class)).collect();
        let segments =
            segments.map_err(|why| InputError::new(format!("`{text}` is not a glob: {why}")))?;
        Ok(Self { shape: Shape::Glob(segments), directory })
    }

    /// Writes a path so that none of its names is read as a wildcard. In such a name, `?` stands for
    /// a bracket or a brace.
    pub fn escape(path: &str) -> String {
        let escaped = |c: char| match c {
            '*' | '?' => format!("[{c}]"),
            '[' | ']' | '{' | '}' => "?".into(),
            _ => c.into(),
        };
        let name = |name: &str| {
            if is_wild(name, false) { name.chars().map(escaped).collect() } else { name.to_owned() }
        };
        path.split('/').map(name).collect::<Vec<_>>().join("/")
    }

    /// The path, if the entry has no wildcard.
    pub fn literal(&self) -> Option<&RelPath> {
        match &self.shape {
            Shape::Literal(path) => Some(path),
            Shape::Glob(_) => None,
        }
    }

    /// Whether the entry ends in a slash.
    pub fn is_directory(&self) -> bool {
        self.directory
    }

    /// Whether the entry starts at the root, and not with `**/`.
    pub fn is_anchored(&self) -> bool {
        !matches!(&self.shape, Shape::Glob(all) if matches!(all.first(), Some(Segment::AnyDepth)))
    }

    /// Whether a match brings all below it along. `src/*` does not, since `*` stops at `/`.
    pub fn descends(&self) -> bool {
        match &self.shape {
            Shape::Literal(_) => true,
            Shape::Glob(all) => self.directory || matches!(all.last(), Some(Segment::Name(_))),
        }
    }

    /// The last name without a wildcard, which every match holds.
    pub fn fixed_name(&self) -> Option<&[u8]> {
        match &self.shape {
            Shape::Literal(path) => path.names().next_back(),
            Shape::Glob(all) => all.iter().rev().find_map(|segment| match segment {
                Segment::Name(name) => Some(name.as_slice()),
                _ => None,
            }),
        }
    }

    /// Whether the path matches, or lies in a directory that the entry takes whole.
    pub fn covers(&self, path: &RelPath) -> bool {
        let fit = self.fit(path);
        fit.exact || (fit.above && self.descends())
    }

    /// Whether the path or any directory above it matches.
    pub fn touches(&self, path: &RelPath) -> bool {
        let fit = self.fit(path);
        fit.exact || fit.above
    }

    pub fn fit(&self, path: &RelPath) -> Fit {
        match &self.shape {
            Shape::Literal(own) if own == path => Fit { exact: true, ..Fit::default() },
            Shape::Literal(own) => {
                Fit { exact: false, above: path.is_within(own), below: own.is_within(path) }
            }
            Shape::Glob(segments) => fit(segments, path),
        }
    }
}

/// Matches a glob against a path.
///
/// Bit `n` of the state says that the first `n` segments can match the names read so far. Every
/// reading advances together, so no glob backtracks.
fn fit(segments: &[Segment], path: &RelPath) -> Fit {
    let end = 1u64 << segments.len();
    let skip_any_depth = |mut state: u64| {
        for (at, segment) in segments.iter().enumerate() {
            if matches!(segment, Segment::AnyDepth) {
                state |= (state & (1 << at)) << 1;
            }
        }
        state
    };
    let mut state = skip_any_depth(1);
    let mut above = false;
    for name in path.names() {
        above |= state & end != 0;
        let mut next = 0;
        for (at, segment) in segments.iter().enumerate() {
            if state & (1 << at) != 0 && segment.matches(name) {
                next |= if matches!(segment, Segment::AnyDepth) { 1 << at } else { 2 << at };
            }
        }
        state = skip_any_depth(next);
        if state == 0 {
            break;
        }
    }
    Fit { exact: state & end != 0, above, below: state & !end != 0 }
}

impl Segment {
    fn new(name: &str, any_class: bool) -> Result<Self, String> {
        if name == "**" {
            return Ok(Self::AnyDepth);
        }
        if !is_wild(name, any_class) {
            return Ok(Self::Name(name.into()));
        }
        if name.contains("**") {
            return Err("`**` must stand alone between slashes, as in `src/**/*.rs`".into());
        }
        if let Some((prefix, suffix)) = name.split_once('*')
            && !suffix.contains('*')
            && !name.contains(['?', '[', '{'])
        {
            return Ok(Self::Star { prefix: prefix.into(), suffix: suffix.into() });
        }
        if name.matches('{').count() != name.matches('}').count() {
            return Err("braces must close within one name; write separate entries".into());
        }
        if name.matches('{').count() > MAX_CHOICES {
            return Err(format!("a name has more than {MAX_CHOICES} pairs of braces"));
        }
        let glob = GlobBuilder::new(name).empty_alternates(true).build();
        let glob = Box::new(glob.map_err(|why| why.kind().to_string())?);
        Ok(Self::Glob { text: name.into(), glob, compiled: OnceLock::new() })
    }

    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::AnyDepth => true,
            Self::Star { prefix, suffix } => {
                name.strip_prefix(prefix.as_slice()).is_some_and(|rest| rest.ends_with(suffix))
            }
            Self::Glob { text, glob, compiled } => {
                let compile = || {
                    let built = GlobSet::builder().add(Glob::clone(glob)).build();
                    built.inspect_err(|error| log::error!("`{glob}` matches nothing: {error}")).ok()
                };
                let is_match = |set: &GlobSet| set.is_match_candidate(&Candidate::from_bytes(name));
                text == name || compiled.get_or_init(compile).as_ref().is_some_and(is_match)
            }
        }
    }
}

/// Whether a name has a wildcard. With `any_class`, `[id]` counts as one.
fn is_wild(name: &str, any_class: bool) -> bool {
    let is_range = |range: &[u8]| matches!(range, [low, b'-', high] if low < high);
    let is_class = |inside: &str| {
        let ranges = inside.strip_prefix(['!', '^']).unwrap_or(inside);
        let listed = any_class && inside.bytes().all(|byte| byte.is_ascii_alphanumeric());
        !ranges.is_empty() && (listed || ranges.as_bytes().chunks(3).all(is_range))
    };
    let mut brackets = name.split('[').skip(1).filter_map(|rest| rest.split_once(']'));
    let choice =
        name.split_once('{').is_some_and(|(_, rest)| rest.contains(',') || !rest.contains('}'));
    name.contains(['*', '?']) || choice || brackets.any(|(inside, _)| is_class(inside))
}

/// Refuses text that cannot be a path from the root.
fn check(text: &str) -> Result<(), InputError> {
    let fault =
        |what: &str, hint: &str| Err(InputError::new(format!("`{text}` {what}")).hint(hint));
    if text.is_empty() {
        return Err(InputError::new("an entry is empty").hint("The whole workspace is `**`."));
    }
    if text.len() > MAX_BYTES {
        let start: String = text.chars().take(40).collect();
        return Err(InputError::new(format!("`{start}...` is longer than {MAX_BYTES} bytes")));
    }
    let on_a_drive = matches!(text.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    if text.starts_with('/') || text.starts_with("~/") || on_a_drive {
        return fault("is an absolute path", "Write it from the workspace's root, as in `src/`.");
    }
    if text.contains('\\') {
        return fault("holds a backslash", "Separate names with `/`.");
    }
    if text.split('/').any(|name| name == "..") {
        return fault("holds `..`", "Write it from the workspace's root, as in `src/`.");
    }
    if text.contains(char::is_control) {
        return fault("holds a control character", "Give each path an entry of its own.");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn an_escaped_path_covers_itself_and_no_sibling() {
        for name in ["**", "*", "a?", "{ab,c}", "a[a-c]", "[id]"] {
            let pattern = Pattern::narrow(&Pattern::escape(name)).unwrap();
            assert!(pattern.covers(&RelPath::new(name).unwrap()), "{name}");
            assert!(!pattern.covers(&RelPath::new("ab").unwrap()), "{name}");
        }
    }

    #[test]
    fn the_largest_globs_still_match() {
        let nested = format!("{}b{}", "x{a,".repeat(MAX_CHOICES), "}".repeat(MAX_CHOICES));
        for (glob, name) in
            [(nested.clone(), "xxa".to_string()), ("?*".repeat(512), "a".repeat(512))]
        {
            assert!(Pattern::wide(&glob).unwrap().covers(&RelPath::new(name).unwrap()));
        }
        assert!(Pattern::wide(&format!("{{a,{nested}}}")).is_err());
    }

    proptest! {
            #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

            #[test]
            fn agrees_with_globset_on_whole_paths(
                glob in r"((\*\*|\*|a|b|a\*|\*b|\?)/){0,3}(\*|a|b|a\*b|\?\*)",
                paths in prop::collection::vec("([ab]{1,2}/){0,4}[ab]{1,3}", 20),
            ) {
                let reference = GlobBuilder::new(&glob).literal_separator(true).build().unwrap();
                let reference = reference.compile_matcher();
    let pattern = Pattern::narrow(&glob).unwrap();
                for path in paths {
                    let matches = reference.is_match(&path);
                    let path = RelPath::new(path).unwrap();
                    prop_assert_eq!(pattern.fit(&path).exact, matches, "{}", path);
                    prop_assert!(!matches || path.ancestors().skip(1).all(|dir| pattern.fit(&dir).below));
                    prop_assert!(!matches || pattern.fit(&path.join("c")).above);
                }
            }
        }
}
