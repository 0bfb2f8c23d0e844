//! What a setting's name, and the look of its value, say about whether it is a secret.

use std::ops::Range;
use std::sync::LazyLock;

use super::{part, skip};

/// Words that make a name a secret's.
static SECRET_WORDS: List = LazyLock::new(|| {
    list(
        "AUTH AUTHORIZATION BEARER COOKIE CREDENTIAL CREDENTIALS CREDS DSN \
    EXTRAHEADER HMAC IDENT JWT KEY KEYS LICENSE MNEMONIC OTP PASS PASSCODE PAT PEPPER PHRASE PIN PRIVATE PSK \
    PW PWD SALT SIG SIGNATURE SK WEBHOOK",
    )
});
/// Endings that do so also as a part of a longer word, as in PGPASSWORD.
static SECRET_ENDINGS: List =
    LazyLock::new(|| list("KEY PASS PASSPHRASE PASSWD PASSWORD PASSWORDS SECRET SECRETS TOKEN"));
/// Words that only end like one of those.
static ORDINARY: List = LazyLock::new(|| list("ASKPASS BYPASS COMPASS HOTKEY MONKEY VALKEY"));
/// Last words that make a name a plain setting's, as in TOKEN_TTL.
static PLAIN_ENDINGS: List = LazyLock::new(|| {
    list(
        "ADDR ADDRESS AGE ALGORITHM ASKPASS ATTEMPTS BACKEND BUCKET CMD COMMAND COUNT \
    DATABASE DAYS DB DEBUG DIR DOMAIN DRIVER DURATION EMAIL ENABLED ENDPOINT ENV EXPIRATION EXPIRES EXPIRY \
    FACTOR FILE FORMAT FROM HELPER HOME HOST HOSTNAME HOSTS HOURS IN INTERVAL ISSUER LANG LENGTH LEVEL \
    LIFETIME LIMIT LOCALE MAX METHOD MIN \
    MINUTES MODE MODEL MODULE MS NAME OPTIONS ORIGIN ORIGINS PATH PORT PREFIX PROVIDER PROVIDERS REGION \
    ROOT ROUNDS SCHEME SECONDS SIZE SOCK SOCKET STORE TIME TIMEOUT TIMEZONE TITLE TTL TYPE TZ URI URL USER \
    USERNAME VERSION",
    )
});
/// Names that only look like a secret's.
static HARMLESS: List = LazyLock::new(|| list("COREPACK_INTEGRITY_KEYS KAIZA_KEY PWD SIGNINGKEY"));
static SWITCHES: List = LazyLock::new(|| list("0 1 true false yes no on off null none"));

type List = LazyLock<Vec<&'static [u8]>>;

fn list(words: &str) -> Vec<&[u8]> {
    words.split(' ').map(str::as_bytes).collect()
}

fn has(list: &List, word: &[u8]) -> bool {
    list.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// The words of `SNAKE_CASE`, `kebab-case` or `camelCase`.
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let runs = name.split(|byte| !byte.is_ascii_alphabetic());
    runs.flat_map(|run| run.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())))
}

/// Whether a name says that its value is a plain setting.
pub fn names_a_setting(name: &[u8]) -> bool {
    words(name).last().is_some_and(|last| has(&PLAIN_ENDINGS, last))
}

/// Whether a name says that its value is a secret.
pub fn names_a_secret(name: &[u8]) -> bool {
    let is_secret = |word: &[u8]| {
        let ends_with = |ending: &&[u8]| {
            let start = word.len().saturating_sub(ending.len());
            part(word, start..word.len()).eq_ignore_ascii_case(ending)
        };
        has(&SECRET_WORDS, word)
            || word.len() >= 5 && !has(&ORDINARY, word) && SECRET_ENDINGS.iter().any(ends_with)
    };
    words(name).any(is_secret)
        && !(names_a_setting(name) || has(&HARMLESS, name) || name.starts_with(b"GIT_CONFIG_KEY_"))
}

/// Whether a value is empty, or only turns something on or off.
pub fn is_switch(value: &[u8]) -> bool {
    value.is_empty() || has(&SWITCHES, value)
}

/// Whether a value only names a variable, as `$NAME` and `${NAME}` do.
pub fn is_reference(value: &[u8]) -> bool {
    let braced = value.strip_prefix(b"${").and_then(|rest| rest.strip_suffix(b"}"));
    let is_name = |name: &[u8]| {
        name.first().is_some_and(u8::is_ascii_uppercase)
            && name.iter().all(|&it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
    };
    braced.or(value.strip_prefix(b"$")).is_some_and(is_name)
}

/// Whether a run of letters and digits looks generated, and not like a word, a number or `utf8mb4`.
fn is_random(run: &[u8]) -> bool {
    let changes = |differ: fn(&u8, &u8) -> bool| run.chunk_by(|a, b| !differ(a, b)).count() - 1;
    if run.len() < 8 {
        return false;
    }
    let digit_changes = changes(|a, b| a.is_ascii_digit() != b.is_ascii_digit());
    let case_changes = changes(|a, b| a.is_ascii_lowercase() && b.is_ascii_uppercase());
    run.len() >= 24
        || digit_changes + case_changes >= 3
        || run.len() >= 12 && run.iter().any(u8::is_ascii_digit)
}

/// The words of a text that look generated. A word may have `-`, `_` and `+` in it.
pub fn random_words(text: &[u8]) -> Vec<Range<usize>> {
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_+".contains(&byte);
    let mut found = Vec::new();
    let mut end = 0;
    while end < text.len() {
        let start = skip(text, end, |byte| !is_in_word(byte));
        end = skip(text, start, is_in_word);
        if part(text, start..end).split(|byte| !byte.is_ascii_alphanumeric()).any(is_random) {
            found.push(start..end);
        }
    }
    found
}
