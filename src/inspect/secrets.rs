//! Private keys and the common providers' tokens.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex::bytes::Regex;

use super::builtin::Builtin;
use super::text::{built_in_regex, part};

pub struct Secret {
    pub rule: Builtin,
    pub name: &'static str,
    pub range: Range<usize>,
}

/// A name, how such a secret starts, and what follows that.
type Shape = (&'static str, &'static [&'static str], &'static str);

const PRIVATE_KEY: &str = "private key";
/// No secret is matched for longer than this.
const MAX_SECRET_BYTES: usize = 2048;

const SHAPES: [Shape; 25] = [
    // The header alone is in every program that reads keys, so a body must follow it. What lies
    // between may be PEM's own headers, or the quotes and escapes of a string literal.
    (
        PRIVATE_KEY,
        &["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"],
        concat!(
            r#"(?:[\s"'`+,#*]|\\[rn]?|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]+)*?"#,
            r#"[A-Za-z0-9+/]{40}[A-Za-z0-9+/=\s\\"',]{0,300}"#,
        ),
    ),
    (PRIVATE_KEY, &["AGE-SECRET-KEY-1"], "[A-Z0-9]{58}"),
    ("AWS access key", &["AKIA", "ASIA"], r"[A-Z0-9]{16}\b"),
    (
        "AWS secret key",
        &["aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"],
        r#"["']?[ \t]{0,20}[:=][ \t]{0,20}["']?[A-Za-z0-9/+]{40}\b"#,
    ),
    ("GitHub token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], "[A-Za-z0-9]{36,255}"),
    ("GitHub token", &["github_pat_"], r"[A-Za-z0-9]{22}_[A-Za-z0-9]{59}"),
    ("GitLab token", &["glpat-", "gldt-", "glrt-"], r"[\w-]{20,300}"),
    ("Anthropic key", &["sk-ant-"], r"[a-z]{3,5}\d\d-[\w-]{32,200}"),
    ("OpenAI key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], r"[\w-]{40,250}"),
    ("OpenAI key", &["sk-"], r"[A-Za-z0-9]{48}\b"),
    ("OpenRouter key", &["sk-or-v1-"], "[a-f0-9]{64}"),
    ("Groq key", &["gsk_"], "[A-Za-z0-9]{52}"),
    ("Hugging Face token", &["hf_"], r"[A-Za-z]{34}\b"),
    ("Google API key", &["AIza"], r"[\w-]{35}"),
    ("Google OAuth secret", &["GOCSPX-"], r"[\w-]{28}"),
    ("Azure storage key", &["AccountKey="], "[A-Za-z0-9+/]{86}=="),
    ("Slack token", &["xox"], r"[abeprs]-\d{1,14}-[A-Za-z0-9-]{20,200}"),
    ("Slack webhook", &["hooks.slack.com/services/"], r"T\w{8,12}/B\w{8,12}/[A-Za-z0-9]{24}"),
    ("Stripe key", &["sk_live_", "rk_live_"], "[A-Za-z0-9]{20,200}"),
    ("SendGrid key", &["SG."], r"[\w-]{22}\.[\w-]{43}"),
    ("npm token", &["npm_"], r"[A-Za-z0-9]{36}\b"),
    ("PyPI token", &["pypi-AgEIcHlwaS5vcmc"], r"[\w-]{50,1000}"),
    ("DigitalOcean token", &["dop_v1_", "doo_v1_"], "[a-f0-9]{64}"),
    ("Shopify token", &["shpat_", "shpss_"], "[a-fA-F0-9]{32}"),
    ("Docker Hub token", &["dckr_pat_"], r"[\w-]{27}"),
];

struct Starts {
    searcher: AhoCorasick,
    /// For each of the searcher's patterns, its place in [`SHAPES`].
    shapes: Vec<usize>,
}

#[expect(clippy::expect_used, reason = "a few short literals are within every limit")]
static STARTS: LazyLock<Starts> = LazyLock::new(|| {
    let (shapes, starts): (Vec<usize>, Vec<&str>) = (SHAPES.iter().enumerate())
        .flat_map(|(shape, (_, starts, _))| starts.iter().map(move |&start| (shape, start)))
        .unzip();
    let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(starts);
    Starts { searcher: searcher.expect("the starts of secrets"), shapes }
});

static RESTS: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];

/// The secrets in `text`, in the order of their starts.
pub fn find(text: &[u8]) -> impl Iterator<Item = Secret> {
    STARTS.searcher.find_iter(text).filter_map(move |start| {
        let shape = *STARTS.shapes.get(start.pattern().as_usize())?;
        let (name, _, rest) = *SHAPES.get(shape)?;
        if !begins_word(part(text, ..start.start())) {
            return None;
        }
        let rest = RESTS.get(shape)?.get_or_init(|| built_in_regex(&format!("^{rest}")));
        let body =
            rest.find(part(text, start.end()..text.len().min(start.end() + MAX_SECRET_BYTES)))?;
        let rule = if name == PRIVATE_KEY { Builtin::PrivateKey } else { Builtin::Token };
        let range = start.start()..start.end() + body.end();
        (!is_made_up(rule, body.as_bytes())).then_some(Secret { rule, name, range })
    })
}

/// Whether a word can start after `before`. Inside a longer run of letters, such as base64, a
/// token's start is chance.
fn begins_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

/// Whether `body` is only what documentation writes where a secret would go.
fn is_made_up(rule: Builtin, body: &[u8]) -> bool {
    let words = regex!(
        "(?i)example|placeholder|redacted|changeme|x{8}|0{10}|your[_-]?(?:api|key|token|secret)"
    );
    (rule == Builtin::Token && words.is_match(body)) || entropy(body) < 2.0
}

/// Shannon entropy, in bits a byte.
pub fn entropy(text: &[u8]) -> f64 {
    let mut sorted = text.to_vec();
    sorted.sort_unstable();
    let shares = sorted.chunk_by(u8::eq).map(|run| run.len() as f64 / text.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}
