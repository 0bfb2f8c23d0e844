//! Secret rules in the format of a gitleaks configuration.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::secrets;
use super::text::{line_around, part, regex_fault};
use crate::types::{InputError, RelPath};

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    extend: Extend,
    #[serde(default)]
    rules: Vec<Rule>,
    allowlist: Option<Allowlist>,
    #[serde(default)]
    allowlists: Vec<Allowlist>,
}

#[derive(Default, Deserialize)]
struct Extend {
    path: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    id: Arc<str>,
    regex: Option<Expression>,
    path: Option<Expression>,
    secret_group: Option<usize>,
    entropy: Option<f64>,
    #[serde(default)]
    keywords: Vec<String>,
    allowlist: Option<Allowlist>,
    #[serde(default)]
    allowlists: Vec<Allowlist>,
    required: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allowlist {
    condition: String,
    regex_target: String,
    regexes: Vec<Expression>,
    paths: Vec<Expression>,
    stopwords: Vec<String>,
    commits: Vec<String>,
    target_rules: Vec<Arc<str>>,
}

/// A regular expression that is checked when it is read, and built when a keyword first calls for
/// it: a rule file has hundreds.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Expression {
    text: String,
    built: OnceLock<Result<Regex, regex::Error>>,
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Go reads a brace that is no repetition as itself.
        let braces = regex!(r"(?s)\\[pPx]\{\w*\}|\\.|\{\d+(?:,\d*)?\}|(\{)");
        let text = braces.replace_all(text.as_bytes(), |found: &regex::bytes::Captures<'_>| {
            found.get(1).map_or(found.get_match().as_bytes(), |_| br"\{").to_vec()
        });
        let text = String::from_utf8_lossy(&text).into_owned();
        // With no room to build in, only the syntax is checked.
        match RegexBuilder::new(&text).unicode(!text.is_ascii()).size_limit(0).build() {
            Err(regex::Error::Syntax(cause)) => Err(regex_fault(&cause)),
            _ => Ok(Self { text, built: OnceLock::new() }),
        }
    }
}

impl Expression {
    fn get(&self) -> std::io::Result<&Regex> {
        let build = || RegexBuilder::new(&self.text).unicode(!self.text.is_ascii()).build();
        self.built.get_or_init(build).as_ref().map_err(|cause| std::io::Error::other(cause.clone()))
    }
}

pub struct Gitleaks {
    rules: Vec<Rule>,
    allowlists: Vec<Allowlist>,
    keywords: AhoCorasick,
    /// For each keyword, its rule's place.
    keyword_rules: Vec<usize>,
}

pub struct Leak {
    pub name: Arc<str>,
    pub range: Range<usize>,
}

impl Gitleaks {
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let mut file: File = toml::from_str(text).map_err(|fault| {
            let before = part(text.as_bytes(), ..fault.span().map_or(0, |span| span.start));
            let line = memchr::memchr_iter(b'\n', before).count() + 1;
            InputError::new(format!("line {line} of its gitleaks text: {}", fault.message()))
                .hint("`gitleaks` holds a rule file's text, not its path, so that it is signed.")
        })?;
        if file.extend.path.is_some() {
            return Err(InputError::new("`extend.path` names a file that is not signed")
                .hint("Paste that file's rules here."));
        }
        if let Some(rule) = file.rules.iter().find(|rule| rule.required.is_some()) {
            return Err(InputError::new(format!(
                "`{}` uses `required`, which is not supported",
                rule.id
            )));
        }
        // A rule with only a path objects to a file's name, which is the business of scopes.
        file.rules.retain(|rule| rule.regex.is_some());
        if file.rules.is_empty() {
            return Err(InputError::new("its gitleaks text has no rule with a `regex`"));
        }
        for rule in &mut file.rules {
            rule.allowlists.extend(rule.allowlist.take());
        }
        file.allowlists.extend(file.allowlist);
        let (keyword_rules, keywords): (Vec<usize>, Vec<&String>) = (file.rules.iter().enumerate())
            .flat_map(|(place, rule)| rule.keywords.iter().map(move |keyword| (place, keyword)))
            .unzip();
        let keywords = (AhoCorasick::builder().ascii_case_insensitive(true).build(keywords))
            .map_err(|cause| InputError::new(cause.to_string()))?;
        Ok(Self { rules: file.rules, allowlists: file.allowlists, keywords, keyword_rules })
    }

    /// The secrets in `text`, each within one line that also holds one of its rule's keywords.
    pub fn find(&self, path: &RelPath, text: &[u8]) -> std::io::Result<Vec<Leak>> {
        let mut candidates = BTreeSet::new();
        let mut line = 0..0;
        for keyword in self.keywords.find_overlapping_iter(text) {
            if !line.contains(&keyword.start()) {
                line = line_around(text, keyword.start());
            }
            let place = self.keyword_rules.get(keyword.pattern().as_usize());
            candidates.extend(place.map(|&place| (line.start, line.end, place)));
        }
        for (place, _) in self.rules.iter().enumerate().filter(|(_, rule)| rule.keywords.is_empty())
        {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
                candidates.insert((start, end, place));
                start = end + 1;
            }
        }
        let mut leaks = Vec::new();
        for (start, end, place) in candidates {
            let Some(rule) = self.rules.get(place) else { continue };
            for range in self.find_in_line(rule, path, part(text, start..end))? {
                let range = start + range.start..start + range.end;
                leaks.push(Leak { name: rule.id.clone(), range });
            }
        }
        Ok(leaks)
    }

    fn find_in_line(
        &self,
        rule: &Rule,
        path: &RelPath,
        line: &[u8],
    ) -> std::io::Result<Vec<Range<usize>>> {
        let mut ranges = Vec::new();
        let Some(regex) = &rule.regex else { return Ok(ranges) };
        if rule.path.is_some() && !any_matches(rule.path.as_slice(), path.as_bytes())? {
            return Ok(ranges);
        }
        'found: for found in regex.get()?.captures_iter(line) {
            let whole = found.get_match();
            let secret = match rule.secret_group {
                Some(group @ 1..) => found.get(group),
                _ => found.iter().skip(1).flatten().find(|group| !group.is_empty()),
            };
            let secret = secret.unwrap_or(whole);
            if rule.entropy.is_some_and(|least| secrets::entropy(secret.as_bytes()) <= least) {
                continue;
            }
            let shared = self.allowlists.iter().filter(|allowlist| {
                allowlist.target_rules.is_empty() || allowlist.target_rules.contains(&rule.id)
            });
            for allowlist in rule.allowlists.iter().chain(shared) {
                if allowlist.allows(path, line, whole.as_bytes(), secret.as_bytes())? {
                    continue 'found;
                }
            }
            ranges.push(secret.range());
        }
        Ok(ranges)
    }
}

impl Allowlist {
    fn allows(
        &self,
        path: &RelPath,
        line: &[u8],
        whole: &[u8],
        secret: &[u8],
    ) -> std::io::Result<bool> {
        let target = match self.regex_target.as_str() {
            "line" => line,
            "match" => whole,
            _ => secret,
        };
        let lowered = String::from_utf8_lossy(secret).to_lowercase();
        let stopped = self.stopwords.iter().any(|word| lowered.contains(&word.to_lowercase()));
        let checks = [
            (self.regexes.len(), any_matches(&self.regexes, target)?),
            (self.paths.len(), any_matches(&self.paths, path.as_bytes())?),
            (self.stopwords.len(), stopped),
            // A change is not in any commit yet.
            (self.commits.len(), false),
        ];
        let mut stated = checks.iter().filter(|(entries, _)| *entries > 0);
        let every = matches!(self.condition.to_lowercase().as_str(), "and" | "&&");
        Ok(stated.clone().any(|&(_, met)| met) && (!every || stated.all(|&(_, met)| met)))
    }
}

fn any_matches(expressions: &[Expression], text: &[u8]) -> std::io::Result<bool> {
    expressions.iter().try_fold(false, |met, next| Ok(met || next.get()?.is_match(text)))
}
