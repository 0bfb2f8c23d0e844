//! Assertions whose outcome does not depend on the code under test.
//!
//! Frameworks spell the same few checks in many ways, so an assertion is read as its verb, which is
//! all the words outside its parentheses, and its operands.

use super::Flaw;

struct Parts<'a> {
    verb: String,
    operands: Vec<&'a str>,
}

/// The flaw of an assertion that holds whatever the code does. In a branch or a callback,
/// `assert True` can mark a line that must be reached.
pub fn flaw(assertion: &str, is_conditional: bool) -> Option<Flaw> {
    let Parts { verb, operands } = parts(assertion);
    let first = *operands.first()?;
    let says = |pattern: &regex::bytes::Regex| pattern.is_match(verb.as_bytes());
    let flaw = if says(regex!("(?:false|falsy|refute|notok)$")) && !says(regex!("not.*fals")) {
        is_false(first).then_some(Flaw::Constant)
    } else if says(regex!("not|ne$|unequal")) {
        None
    } else if says(regex!("(?:assert|check|require|true|truthy|ok)$")) {
        if any_alternative(first) && alternatives(first).len() > 1 {
            return Some(Flaw::Constant);
        }
        truth(first)
    } else if says(regex!("(?:eq|eql|equals?|equalto|tobe|same|is)$")) {
        sameness(first, operands.get(1)?)
    } else {
        None
    };
    flaw.filter(|_| !is_conditional)
}

fn parts(assertion: &str) -> Parts<'_> {
    let bare = regex!(r"^(?:assert|refute)\w* ").find(assertion.as_bytes());
    let (verb, groups) = match bare.and_then(|verb| assertion.split_at_checked(verb.end())) {
        Some((verb, rest)) => (verb.to_owned(), vec![rest.trim_end_matches(';')]),
        None => {
            let pieces = split(assertion, &["("]).into_iter();
            let mut verb = String::new();
            let mut groups = Vec::new();
            for piece in pieces {
                match piece.strip_prefix('(').and_then(|it| it.strip_suffix(')')) {
                    Some(group) => groups.push(group),
                    None => verb.push_str(piece),
                }
            }
            (verb, groups)
        }
    };
    let verb = verb.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_lowercase();
    let mut operands: Vec<_> = groups.into_iter().flat_map(|it| split(it, &[",", " : "])).collect();
    // Go passes the test itself first.
    if verb.starts_with("assert") || verb.starts_with("require") {
        operands.drain(..usize::from(operands.len() > 1 && operands.first() == Some(&"t")));
    }
    Parts { verb, operands }
}

/// Splits at separators outside brackets and quotes. With `(` for one, each group is a piece.
fn split<'a>(text: &'a str, separators: &[&str]) -> Vec<&'a str> {
    let by_groups = separators == ["("];
    let mut cuts = vec![0];
    let mut depth = 0_usize;
    let mut quote = None;
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        let rest = text.get(at..).unwrap_or_default();
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != c),
            '"' | '\'' | '`' => quote = Some(c),
            '(' | '[' | '{' => {
                cuts.extend((by_groups && depth == 0).then_some([at, at]).into_iter().flatten());
                depth += 1;
            }
            ')' | ']' | '}' => {
                depth = depth.saturating_sub(1);
                let end = (by_groups && depth == 0).then_some([at + 1, at + 1]);
                cuts.extend(end.into_iter().flatten());
            }
            _ if depth > 0 => {}
            _ => {
                let found = separators.iter().find(|separator| rest.starts_with(**separator));
                cuts.extend(found.into_iter().flat_map(|separator| [at, at + separator.len()]));
            }
        }
    }
    cuts.push(text.len());
    let pieces = cuts.as_chunks().0.iter().filter_map(|[start, end]| text.get(*start..*end));
    pieces.map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

fn unwrapped(expression: &str) -> &str {
    match split(expression, &["("]).as_slice() {
        [only] => {
            only.strip_prefix('(').and_then(|it| it.strip_suffix(')')).map_or(only, str::trim)
        }
        _ => expression,
    }
}

fn alternatives(expression: &str) -> Vec<&str> {
    split(unwrapped(expression), &[" or ", "||"])
}

fn any_alternative(expression: &str) -> bool {
    alternatives(expression).iter().any(|it| matches!(*it, "true" | "True"))
}

fn is_literal(expression: &str) -> bool {
    let literal = regex!(r#"^(?:[Tt]rue|[Ff]alse|None|nil|null|[-+*. \d]+|"[^"$#]*"|'[^']*')$"#);
    literal.is_match(expression.as_bytes())
}

fn is_false(expression: &str) -> bool {
    matches!(unwrapped(expression), "false" | "False" | "0" | "None" | "nil" | "null")
}

fn truth(expression: &str) -> Option<Flaw> {
    let expression = unwrapped(expression);
    let negated = expression.strip_prefix("not ").or_else(|| expression.strip_prefix('!'));
    if matches!(expression, "true" | "True" | "1") || negated.is_some_and(is_false) {
        return Some(Flaw::Constant);
    }
    let is_size = regex!(r"^(?:len\([^()]*\)|[\w.]+\.(?:length|size\(\)|len\(\)|Count)) ?>= ?0$");
    if is_size.is_match(expression.as_bytes()) {
        return Some(Flaw::Tautology);
    }
    match split(expression, &[" === ", " == ", " is "]).as_slice() {
        [left, right] => sameness(left, right),
        _ => None,
    }
}

/// The flaw of comparing two operands. Two calls may well give different values.
fn sameness(left: &str, right: &str) -> Option<Flaw> {
    if is_literal(left) && is_literal(right) {
        return (left == right).then_some(Flaw::Constant);
    }
    (left == right).then_some(Flaw::Tautology)
}
