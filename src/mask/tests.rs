use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Checks texts in which `«` and `»` enclose what must be masked.
#[track_caller]
fn check(format: Format, cases: &[&str]) {
    for case in cases {
        let text = case.replace(['«', '»'], "");
        let cover = |secret: &str| -> String {
            secret.bytes().map(|byte| if is_line_end(byte) { byte as char } else { '*' }).collect()
        };
        let parts = case.split(['«', '»']).enumerate();
        let expected: String =
            parts.map(|(n, part)| if n % 2 == 0 { part.into() } else { cover(part) }).collect();
        let masked = format.apply(text.as_bytes()).map(|it| String::from_utf8(it).unwrap());
        assert_eq!(masked, (expected != text).then_some(expected), "{text}");
    }
}

#[test]
fn plain_settings_show() {
    let lines = "PORT=3000\nNODE_ENV=development\nDEBUG=app:*\nAPP_NAME=\"My App\" # shown\n\
        AWS_REGION=us-east-1\nTOKEN_TTL=3600\nAUTH_ENABLED=true\nAPI_KEY=\nCHARSET=utf8mb4\n\
        API_URL=http://localhost:3000/api/v1\nMAIL_FROM=Shop <shop@example.com>\n# A comment\n\
        SECRET=${OTHER}\nREDIS=redis://localhost:6379/0\nS3_BUCKET=my-shop-uploads-staging\n\
        HOST=0.0.0.0\nuse flake\nOAUTH2_REDIRECT_URI=https://example.com/@me\nGREETING=grüß dich";
    check(Format::Env, &[lines]);
}

#[test]
fn secrets_are_masked_however_the_file_was_saved() {
    check(
        Format::Env,
        &[
            "\u{feff}API_KEY=«abc»\r\nPORT=3000\r\nPIN=«1234»\r\n",
            "PORT=1\rDB_PASS=«word»\rHOST=a",
            "export  TOKEN = '«a b»' # mine\n\texport\tdbPassword=\"«a\\\"b»\"",
            "KEY=\"«one\nPORT=2\nthree»\"\nPORT=3",
            "PASSWORD=«one\\\ntwo»\nPORT=3",
            "PASSWORD=«one #two»\nSECRET='«a»'«b»",
            "PASSWORD=«\"never closed»\n«more»\nPORT=3",
            "A=\"«open\nPASSWORD=»\"«word\"»",
            "# OLD_KEY=«abc»\n#PORT=1\n# the password: «word»\n# was «a1b2c3d4e5»",
            "STRIPE=«made_up_4eC39HqLyjWDarjt»\nOTHER=«p@ss!»\nPHRASE=«correct-horse-battery»",
            "DATABASE_URL=postgres://app:«p/a#s@s»@db:5432/shop?password=«x»&ssl=true",
            "HOOK_URL=https://example.com/hooks/«T0a1B2c3D4e5»",
            "DB=«Server=a;Password=b»\nDB_URL=«app:word@tcp(db)/shop»",
            "password: «word»\n«bare words»\n«QUJDREVGR0hJSktMTU5PUDEyMzQ1Ng==»",
        ],
    );
    let utf16: Vec<u8> = "KEY=abc".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Format::Env.apply(&utf16), Some(vec![FILL; utf16.len()]));
}

#[test]
fn a_file_that_is_declared_secret_shows_little_but_its_keys() {
    check(
        Format::Secret,
        &[
            "«word»\n«user:word»\n«# a note»",
            "[default]\nregion = eu-west-1\nanything = «word»",
            "{\n  \"port\": 80,\n  \"a\": \"«b»\",\n  \"c\": {\n  }\n}",
        ],
    );
}

#[test]
fn settings_keep_their_addresses() {
    check(
        Format::Settings,
        &[
            "[global]\nindex-url = https://me:«word»@mirror.example/simple\ntimeout = 5",
            "[registries.a]\nindex = \"sparse+https://a.example/\"\ntoken = \"«Bearer x»\"",
            "<server><username>me</username><password>«word»</password></server>",
            "<add key=\"ClearTextPassword\" value=\"«word»\" />\n<add key=\"a\" value=\"b\" />",
            "npmAuthToken: «word»\nnpmAlwaysAuth: true\nnpmRegistryServer: https://auth.example:8/",
            "url = https://«a1b2c3d4e5f6»@example.com/a.git\nurl = ssh://git@example.com/a",
            "\textraheader = «AUTHORIZATION: basic eDp5»\n\tsigningKey = ABCDEF12",
        ],
    );
    let apply = |format: Format, text: &str| String::from_utf8(format.apply(text.as_bytes())?).ok();
    assert_eq!(
        apply(Format::Npm, "registry=https://a/\n//a/:_authToken=word\n//b/:_auth=${B}").unwrap(),
        "registry=https://a/\n#//a/:_authToken=***\n//b/:_auth=${B}"
    );
    assert_eq!(
        apply(Format::Shell, "export A_KEY='abcdefg'; B=1\nset -gx TOKEN abcdefg").unwrap(),
        "export _A_KEY='******'; B=1\nset -gx _TOKEN ******"
    );
    assert_eq!(apply(Format::Shell, "export TOKEN=$(pass a)\nlocal key=abcdefg"), None);
}

#[test]
fn private_keys_are_masked_and_certificates_are_not() {
    let pem =
        |label: &str, body: &str| format!("-----BEGIN {label}-----{body}-----END {label}-----");
    let body = "QUJD1".repeat(9);
    let key = pem("EC PRIVATE KEY", &format!("«\r\n{body}\r\n»"));
    let in_json = format!("{{\"k\": \"{}\"}}", pem("PRIVATE KEY", &format!("«\\n{body}\\n»")));
    let certificate = pem("CERTIFICATE", &format!("\n{body}\n"));
    check(Format::MaybeKey, &[&key, &in_json, &pem("PRIVATE KEY", "\n...\n"), &body]);
    check(Format::Key, &[&format!("{certificate}\n{key}"), &certificate, &format!("«{body}»\n")]);
}

#[test]
fn variables_are_told_by_name_or_by_credentials() {
    let is_secret = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap();
        is_secret_variable(name.as_bytes(), value.as_bytes())
    };
    let secret = "GH_TOKEN=a PGPASSWORD=a AWS_ACCESS_KEY_ID=a npm_config__auth=a A=x://u:p@h";
    assert!(secret.split(' ').all(is_secret));
    let plain = "PWD=/a OLDPWD=/a SSH_AUTH_SOCK=/a GIT_AUTHOR_NAME=a MAX_TOKENS=9 USE_AUTH=1 \
        GIT_CONFIG_KEY_0=a A=https://h:1/a@b KEYTIMEOUT=5";
    assert_eq!(plain.split(' ').find(|pair| is_secret(pair)), None);
    assert_eq!(without_credentials(b"https://u:p@a/x,https://b"), b"https://a/x,https://b");
}

#[test]
fn an_edited_copy_gets_its_real_lines_back() {
    let real = b"[a]\n\turl = https://u:one@h\n[b]\n\turl = https://u:two@h\n";
    let masked = Format::GitConfig.apply(real).unwrap();
    let edited = [b"[c]\n", masked.as_slice()].concat();
    assert_eq!(restore(&edited, &masked, real), [b"[c]\n", real.as_slice()].concat());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_keeps_its_length(text in r#"(KEY|a|set |://|[=:@/#"'\\ \r\n<>$])*"#) {
        for format in [Format::Env, Format::Secret, Format::Npm, Format::Shell, Format::Key] {
            let masked = format.apply(text.as_bytes());
            prop_assert!(masked.is_none_or(|masked| masked.len() == text.len()));
        }
    }
}

#[test]
fn a_name_counts_with_its_words_run_together_and_a_tokens_lifetime_shows() {
    let is_masked = |line: &str| Format::Env.apply(line.as_bytes()).is_some();
    for line in ["DBPASS=hunter", "APPKEY=hunter", "SEED_PHRASE=apple bird"] {
        assert!(is_masked(line), "{line}");
    }
    for line in ["PROXY_BYPASS=local", "VALKEY_USE=cache", "REFRESH_TOKEN_LIFETIME=86400"] {
        assert!(!is_masked(line), "{line}");
    }
}
