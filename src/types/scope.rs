//! The paths that a plan covers.

use std::collections::BTreeMap;

use super::{InputError, Pattern, RelPath, nearest};

/// The policy's named lists of scope entries.
pub type Domains = BTreeMap<String, Vec<String>>;

const BUILT_IN: [(&str, &[&str]); 3] = [
    ("BOOTSTRAP_ONLY", &[]),
    ("CORE_GOVERNANCE", &["core/"]),
    ("DOCUMENTATION", &["docs/", "**/*.md"]),
];

/// Files that are spelled like a domain. Any other is written `./NAME`.
const CAPITAL_FILES: &str = "AUTHORS BUCK BUGS BUILD CHANGELOG CHANGES CITATION CNAME CODEOWNERS \
    CODE_OF_CONDUCT CONTRIBUTING CONTRIBUTORS COPYING COPYRIGHT CREDITS DCO DESCRIPTION FAQ HACKING \
    HISTORY INSTALL LICENCE LICENSE LICENSES MAINTAINERS MANIFEST METADATA NAMESPACE NEWS NOTES \
    NOTICE OWNERS PATENTS PKGBUILD README RELEASE THANKS TODO UNLICENSE VERSION WORKSPACE";

/// Scope entries, ready to be asked about paths. The default covers nothing.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
    /// The domains that it names, each a scope of its own so that its exclusions narrow it alone.
    domains: Vec<Scope>,
    excluded_domains: Vec<Scope>,
}

impl Scope {
    /// Lock files, each with the manifest that it is derived from.
    pub const LOCKS: [(&str, &str); 22] = [
        ("Cargo.lock", "Cargo.toml"),
        ("package-lock.json", "package.json"),
        ("npm-shrinkwrap.json", "package.json"),
        ("pnpm-lock.yaml", "package.json"),
        ("yarn.lock", "package.json"),
        ("bun.lock", "package.json"),
        ("bun.lockb", "package.json"),
        ("deno.lock", "deno.json"),
        ("uv.lock", "pyproject.toml"),
        ("poetry.lock", "pyproject.toml"),
        ("pdm.lock", "pyproject.toml"),
        ("Pipfile.lock", "Pipfile"),
        ("pixi.lock", "pixi.toml"),
        ("go.sum", "go.mod"),
        ("go.work.sum", "go.work"),
        ("Gemfile.lock", "Gemfile"),
        ("composer.lock", "composer.json"),
        ("mix.lock", "mix.exs"),
        ("pubspec.lock", "pubspec.yaml"),
        ("Package.resolved", "Package.swift"),
        ("Podfile.lock", "Podfile"),
        ("flake.lock", "flake.nix"),
    ];

    /// The most entries in one list: a plan's, a phase's or a domain's.
    pub const MAX_ENTRIES: usize = 1000;

    pub fn compile(entries: &[String], domains: &Domains) -> Result<Self, InputError> {
        Self::build(entries, Some(domains))
    }

    /// The entry that stands for this path, where its bare name would be read as something else.
    pub fn entry_for(path: &RelPath) -> String {
        let text = Pattern::escape(&path.to_string());
        let is_plain =
            !Self::is_domain_name(&text) && !is_prose(&text) && !split_exclusion(&text).0;
        if is_plain { text } else { format!("./{text}") }
    }

    /// Checks an entry as far as is possible without a policy: any domain name passes.
    pub fn check_entry(entry: &str) -> Result<(), InputError> {
        let (_, text) = split_exclusion(entry);
        if Self::is_domain_name(text) { Ok(()) } else { Self::default().add(entry, None) }
    }

    /// Whether `text` is spelled as a domain: capitals, digits and underscores, as in `FRONTEND`.
    pub fn is_domain_name(text: &str) -> bool {
        text.len() > 1
            && text.starts_with(|c: char| c.is_ascii_uppercase())
            && text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    }

    /// Compiles a list of entries. `domains` is absent for a domain's own entries, which may not
    /// name another.
    fn build(entries: &[impl AsRef<str>], domains: Option<&Domains>) -> Result<Self, InputError> {
        if entries.len() > Self::MAX_ENTRIES {
            let count = entries.len();
            let limit = Self::MAX_ENTRIES;
            let cause = format!("the scope has {count} entries, and the limit is {limit}");
            return Err(InputError::new(cause).hint("Name directories or globs."));
        }
        let mut scope = Self::default();
        let mut seen = std::collections::BTreeSet::new();
        for entry in entries.iter().map(AsRef::as_ref).filter(|entry| seen.insert(*entry)) {
            scope.add(entry, domains)?;
        }
        Ok(scope)
    }

    fn add(&mut self, entry: &str, domains: Option<&Domains>) -> Result<(), InputError> {
        let (excludes, text) = split_exclusion(entry);
        if let Some(domain) = Self::domain(text, domains)? {
            if excludes { &mut self.excluded_domains } else { &mut self.domains }.push(domain);
            return Ok(());
        }
        let pattern = if excludes { Pattern::wide(text) } else { Pattern::narrow(text) }?;
        if is_prose(text) {
            return Err(InputError::new(format!("`{text}` is not one path or glob")).hint(
                "List entries one by one, as in [src/auth/, tests/]. \
                 If this is a path, write `./` before it.",
            ));
        }
        if excludes { &mut self.excluded } else { &mut self.included }.push(pattern);
        Ok(())
    }

    /// The scope that `name` stands for, or `None` if it is a path.
    fn domain(name: &str, domains: Option<&Domains>) -> Result<Option<Self>, InputError> {
        if !Self::is_domain_name(name) {
            return Ok(None);
        }
        if let Some(domains) = domains {
            if let Some(entries) = domains.get(name) {
                return Self::build(entries, None).map(Some);
            }
            if let Some((_, entries)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
                return Self::build(entries, None).map(Some);
            }
        }
        if CAPITAL_FILES.split(' ').any(|file| file == name) {
            return Ok(None);
        }
        let as_file = format!("For a file or directory of that name, write `./{name}`.");
        let Some(domains) = domains else {
            let cause = format!("`{name}` looks like a domain, and a domain cannot hold another");
            return Err(InputError::new(cause).hint(as_file));
        };
        let known = domains.keys().map(String::as_str).chain(BUILT_IN.map(|(known, _)| known));
        let advice = match nearest(name, known) {
            Some(meant) => format!("Did you mean {meant}?"),
            None => "`kaizafs policy show` lists the domains.".into(),
        };
        let cause = format!("`{name}` is not a domain of the policy");
        Err(InputError::new(cause).hint(format!("{advice} {as_file}")))
    }

    pub fn covers(&self, path: &RelPath) -> bool {
        self.any_entry(path, &mut |pattern| pattern.covers(path)) || self.covers_as_lock(path)
    }

    /// Whether an entry without a wildcard is this very path.
    pub fn names(&self, path: &RelPath) -> bool {
        self.any_entry(path, &mut |pattern| pattern.literal() == Some(path))
    }

    /// The deepest entry without a wildcard that covers the path.
    pub fn literal_cover(&self, path: &RelPath) -> Option<RelPath> {
        path.ancestors()
            .find(|above| self.any_entry(path, &mut |pattern| pattern.literal() == Some(above)))
    }

    /// Whether something in scope could lie below this directory, which may therefore be made.
    pub fn leads_to(&self, dir: &RelPath) -> bool {
        self.any_entry(dir, &mut |pattern| {
            let fit = pattern.fit(dir);
            fit.below || ((fit.exact || fit.above) && pattern.descends())
        })
    }

    /// Whether the scope evidently covers something that `other` matches, outside what is
    /// `excepted`. Two globs are never evident.
    pub fn meets(&self, other: &Pattern, excepted: &dyn Fn(&RelPath) -> bool) -> bool {
        let holds = |outer: &Pattern, path: &RelPath| outer.is_anchored() && outer.fit(path).below;
        let meets = |own: &Pattern| match (own.literal(), other.literal()) {
            (Some(path), _) if other.touches(path) => !excepted(path),
            (Some(path), None) => holds(other, path),
            (_, Some(path)) => (own.covers(path) || holds(own, path)) && !self.excludes(path),
            (None, None) => false,
        };
        let in_domain = |domain: &Self| domain.meets(other, excepted);
        self.included.iter().any(meets) || self.domains.iter().any(in_domain)
    }

    /// Whether a `!` entry takes the path out, whatever else covers it.
    pub fn excludes(&self, path: &RelPath) -> bool {
        self.excluded.iter().any(|pattern| pattern.touches(path))
            || self.excluded_domains.iter().any(|domain| domain.covers(path))
    }

    /// Tests the entries that no exclusion overrides at `path`.
    fn any_entry(&self, path: &RelPath, test: &mut dyn FnMut(&Pattern) -> bool) -> bool {
        (self.included.iter().any(&mut *test)
            || self.domains.iter().any(|domain| domain.any_entry(path, test)))
            && !self.excludes(path)
    }

    /// Whether `path` is the lock file of a manifest that is in scope.
    ///
    /// A workspace member has no lock file beside it, so a manifest that is named outright also
    /// brings the lock files above it. A mere directory does not: it may hold no manifest at all.
    fn covers_as_lock(&self, path: &RelPath) -> bool {
        let name = path.name();
        let Some((_, manifest)) = Self::LOCKS.iter().find(|(lock, _)| lock.as_bytes() == name)
        else {
            return false;
        };
        let dir = path.parent();
        let names_a_member = &mut |pattern: &Pattern| {
            pattern.fixed_name() == Some(manifest.as_bytes()) && pattern.fit(&dir).below
        };
        (self.covers(&dir.join(manifest)) && !self.excludes(path))
            || self.any_entry(path, names_a_member)
    }
}

/// Whether an entry starts with `!`, and the rest of it.
fn split_exclusion(entry: &str) -> (bool, &str) {
    let entry = entry.trim();
    entry.strip_prefix('!').map_or((false, entry), |rest| (true, rest.trim_start()))
}

/// Tells a sentence or a run of several paths from one path that has spaces in it.
fn is_prose(text: &str) -> bool {
    const SENTENCE_WORDS: [&str; 16] = [
        "all",
        "any",
        "are",
        "everything",
        "except",
        "files",
        "from",
        "in",
        "is",
        "its",
        "only",
        "plus",
        "that",
        "the",
        "to",
        "under",
    ];
    if text.starts_with("./") {
        return false;
    }
    let outside_braces = text.split('{').next().unwrap_or(text);
    if outside_braces.contains("/,") || text.contains("/;") || text.contains('`') {
        return true;
    }
    if !text.contains(char::is_whitespace) {
        return false;
    }
    let has_extension = |word: &str| {
        word.rsplit_once('.').is_some_and(|(_, end)| {
            end.starts_with(|c: char| c.is_ascii_alphabetic() || c == '*')
                && end.chars().all(|c| c.is_ascii_alphanumeric() || c == '*')
        })
    };
    let reads_as_sentence = |name: &str| {
        let words: Vec<&str> = name.split_whitespace().collect();
        let is_common = |word: &&str| SENTENCE_WORDS.contains(&word.to_lowercase().as_str());
        words.len() > 4 || (words.len() > 1 && words.iter().any(is_common))
    };
    let joins_paths =
        |name: &str| {
            name.trim() != name
                || name.split_whitespace().rev().skip(1).any(|word| {
                    has_extension(word.trim_end_matches([',', ';'])) || word.ends_with('*')
                })
        };
    let first = text.split('/').next();
    let last = text.rsplit('/').next().unwrap_or(text);
    let open_ended = !last.is_empty() && !has_extension(last);
    let remark = reads_as_sentence(last) || last.contains([',', ';']) || last.ends_with([')', '.']);
    text.split('/').any(joins_paths)
        || first.is_some_and(reads_as_sentence)
        || (open_ended && (remark || last.contains(" and ") || !text.contains('/')))
}

#[cfg(test)]
mod tests;
