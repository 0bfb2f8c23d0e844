//! One of a policy's lists of paths, indexed because every mutation consults several.

use std::collections::BTreeMap;

use crate::types::{Fit, InputError, Pattern, RelPath, Scope};

#[derive(Clone, Debug, Default)]
pub struct List {
    included: PatternIndex,
    excluded: PatternIndex,
}

impl List {
    /// One of the built-in lists, whose entries a test proves valid.
    pub fn standard(entries: &[&str]) -> Self {
        let mut list = Self::default();
        for entry in entries {
            let added = list.add(entry);
            debug_assert!(added.is_ok(), "{entry}");
        }
        list
    }

    pub fn add(&mut self, entry: &str) -> Result<(), InputError> {
        match entry.trim().strip_prefix('!') {
            Some(text) => self.excluded.add(Pattern::narrow(text)?),
            None => self.included.add(Pattern::narrow(entry.trim())?),
        }
        Ok(())
    }

    /// Whether a list that restricts covers a path. This is the broad reading: a file or link in a
    /// directory's place counts, and so does everything below a match.
    pub fn guards(&self, path: &RelPath) -> bool {
        self.included.any(path, |pattern| pattern.touches(path)) && !self.excludes(path)
    }

    /// Whether a list that permits covers a path. This is the narrow reading: `dist/` is no file,
    /// and `*.o` is no directory.
    pub fn grants(&self, path: &RelPath, is_dir: bool) -> bool {
        let grants = |pattern: &Pattern| {
            let fit = pattern.fit(path);
            let right_kind = if is_dir { pattern.descends() } else { !pattern.is_directory() };
            (fit.exact && right_kind) || (fit.above && pattern.descends())
        };
        self.included.any(path, grants) && !self.excludes(path)
    }

    /// The paths of the entries that have no wildcard.
    pub fn literals(&self) -> impl Iterator<Item = &RelPath> {
        self.included.all().filter_map(Pattern::literal)
    }

    pub fn excludes(&self, path: &RelPath) -> bool {
        self.excluded.any(path, |pattern| pattern.touches(path))
    }

    /// Whether the scope evidently covers something on the list.
    pub fn is_met_by(&self, scope: &Scope) -> bool {
        self.included.all().any(|pattern| scope.meets(pattern, &|path| self.excludes(path)))
    }

    /// Whether a directory is granted, with no exception below it.
    pub fn grants_all(&self, dir: &RelPath) -> bool {
        self.grants(dir, true) && !self.excluded.all().any(|pattern| pattern.fit(dir).below)
    }

    /// Whether any entry could match `dir` or something in it.
    pub fn could_match_in(&self, dir: &RelPath) -> bool {
        self.included.all().any(|pattern| pattern.fit(dir) != Fit::default()) && !self.excludes(dir)
    }

    /// Whether an entry anchored at the root could match below `dir`.
    pub fn reaches_below(&self, dir: &RelPath) -> bool {
        let reaches = |pattern: &Pattern| {
            let fit = pattern.fit(dir);
            pattern.is_anchored() && (fit.below || fit.exact || fit.above)
        };
        self.included.all().any(reaches) && !self.excludes(dir)
    }
}

#[derive(Clone, Debug, Default)]
struct PatternIndex {
    by_path: BTreeMap<Vec<u8>, Vec<Pattern>>,
    /// Globs, under a name that each of their matches holds.
    by_name: BTreeMap<Vec<u8>, Vec<Pattern>>,
    rest: Vec<Pattern>,
}

impl PatternIndex {
    fn add(&mut self, pattern: Pattern) {
        match (pattern.literal(), pattern.fixed_name()) {
            (_, None) => &mut self.rest,
            (Some(path), _) => self.by_path.entry(path.as_bytes().into()).or_default(),
            (None, Some(name)) => self.by_name.entry(name.into()).or_default(),
        }
        .push(pattern);
    }

    /// Tests the patterns that could match the path or a directory above it.
    fn any(&self, path: &RelPath, test: impl Fn(&Pattern) -> bool) -> bool {
        let any_of = |found: Option<&Vec<Pattern>>| found.is_some_and(|all| all.iter().any(&test));
        let mut start = 0;
        for name in path.names() {
            let above = path.as_bytes().get(..start + name.len()).unwrap_or_default();
            if any_of(self.by_path.get(above)) || any_of(self.by_name.get(name)) {
                return true;
            }
            start = above.len() + 1;
        }
        self.rest.iter().any(&test)
    }

    fn all(&self) -> impl Iterator<Item = &Pattern> {
        self.by_path.values().chain(self.by_name.values()).flatten().chain(&self.rest)
    }
}
