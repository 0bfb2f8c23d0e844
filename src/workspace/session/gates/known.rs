//! Findings that are not new, because a trusted tree has them or the path held them earlier.

use crate::inspect::{Finding, MAX_FINDINGS_PER_RULE};
use crate::types::{Content, Result};
use crate::workspace::Body;
use crate::workspace::storage::body;

/// The one rule about what a change removes. An older version lacks what was added since, and that
/// must not excuse removing it.
const ABOUT_REMOVALS: &str = "test.weakened";

/// The rule that an assertion may not be commented out, which a version that lacks it cannot tell.
const DISABLES: &str = "test.cannot-fail";
const MOST_SEARCHED: usize = 1 << 20;

/// Keeps the findings that are new against each of the `known` contents too. `find` gives the
/// findings of the content `new` against one.
pub fn only_new(
    mut findings: Vec<Finding>,
    new: &Body,
    known: impl Iterator<Item = Body>,
    find: impl Fn(&Body) -> Result<Vec<Finding>>,
) -> Result<Vec<Finding>> {
    let is_cut_short = |list: &[Finding], rule: &str| {
        list.iter().filter(|it| it.rule == rule).count() >= MAX_FINDINGS_PER_RULE
    };
    for old in known {
        if body::same(&old, new)? {
            return Ok(Vec::new());
        }
        let mut others = find(&old)?;
        others.retain(|it| it.rule != ABOUT_REMOVALS);
        // A list that was cut short says nothing of the lines after its end.
        let may_have = |list: &[Finding], finding: &Finding| {
            is_cut_short(list, &finding.rule)
                || list.iter().any(|it| (&it.rule, it.line) == (&finding.rule, finding.line))
        };
        let is_replaced =
            |it: &Finding| is_cut_short(&findings, &it.rule) && !is_cut_short(&others, &it.rule);
        let text = old.read(0, MOST_SEARCHED)?;
        let has_line = |it: &Finding| {
            let line = it.excerpt.as_deref().unwrap_or_default().trim();
            memchr::memmem::find(&text, line.as_bytes()).is_some()
        };
        let is_about_removal =
            |it: &Finding| it.rule == ABOUT_REMOVALS || it.rule == DISABLES && !has_line(it);
        let kept = findings
            .iter()
            .filter(|it| is_about_removal(it) || !is_replaced(it) && may_have(&others, it));
        findings = kept.chain(others.iter().filter(|it| is_replaced(it))).cloned().collect();
        if findings.is_empty() {
            break;
        }
    }
    Ok(findings)
}
