//! Private keys and tokens, built in and from gitleaks rules.

use kaizafs::inspect::{Action, Change, Progress, find_secret};

use crate::{brief, compile, defaults, judge, noise, path, private_key, token};

const ACME: &str = r#"
rules:
  company:
    gitleaks: |
      title = "company"
      [allowlist]
      paths = ['''^legacy/''']
      [[rules]]
      id = "acme-key"
      description = "Acme key"
      regex = '''(?i)acme{?[_-]key\s*=\s*"?([a-z0-9]{20})'''
      entropy = 3
      keywords = ["acme"]
      [[rules.allowlists]]
      stopwords = ["sandbox"]
      [[rules.allowlists]]
      condition = "AND"
      paths = ['''\.md$''']
      regexTarget = "line"
      regexes = ['''^Revoked''']
      [[rules]]
      id = "pin"
      path = '''\.ini$'''
      regex = '''pin=(a|b)(\d{8})'''
      secretGroup = 2
"#;

#[test]
fn each_provider_is_known() {
    let letters = |len| noise(3, 200).replace(|c: char| c.is_ascii_digit(), "")[..len].to_owned();
    let hex = |len| hex::encode(noise(4, 64))[..len].to_owned();
    let any = |len| noise(5, len);
    let secrets = [
        format!("AKIA{}", any(16).to_uppercase()),
        format!("aws_secret_access_key = {}", any(40)),
        format!("AGE-SECRET-KEY-1{}", any(58).to_uppercase()),
        token(1),
        format!("github_pat_{}_{}", any(22), any(59)),
        format!("glpat-{}", any(20)),
        format!("sk-ant-api03-{}AA", any(93)),
        format!("sk-proj-{}", any(156)),
        format!("sk-{}", any(48)),
        format!("sk-or-v1-{}", hex(64)),
        format!("gsk_{}", any(52)),
        format!("hf_{}", letters(34)),
        format!("AIza{}", any(35)),
        format!("GOCSPX-{}", any(28)),
        format!("AccountKey={}==", any(86)),
        format!("xoxb-{}-{}-{}", 2_718_281_828_u64, 3_141_592_653_u64, any(24)),
        format!("https://hooks.slack.com/services/T{}/B{}/{}", any(8), any(8), any(24)),
        format!("sk_live_{}", any(24)),
        format!("SG.{}.{}", any(22), any(43)),
        format!("npm_{}", any(36)),
        format!("pypi-AgEIcHlwaS5vcmc{}", any(70)),
        format!("dop_v1_{}", hex(64)),
        format!("shpat_{}", hex(32)),
        format!("dckr_pat_{}", any(27)),
    ];
    for secret in secrets {
        for name in [".env", "README.md", "src/a.py"] {
            let found = judge(&defaults(), name, "", format!("a\nkey = \"{secret}\"\n"));
            let found: Vec<_> =
                found.iter().map(|one| (one.code.to_string(), one.action, one.line)).collect();
            assert_eq!(found, [("SECRET_DETECTED".into(), Action::Refuse, 2)], "{secret}");
        }
    }
}

#[test]
fn a_private_key_is_found_however_it_is_quoted() {
    let key = private_key(1);
    let encrypted =
        key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0F1E\n\n", 1);
    for text in [
        key.replace("PRIVATE", "OPENSSH PRIVATE"),
        key.replace("KEY", "KEY BLOCK").replacen('\n', "\n\n", 1),
        key.replace('\n', "\r\n        "),
        key.replace('\n', "\\n"),
        key.replace('\n', "\\n\" +\n    \""),
        encrypted,
    ] {
        assert_eq!(
            brief(&judge(&defaults(), "key.txt", "", &text)),
            ["secret.private-key:1"],
            "{text}"
        );
    }
}

#[test]
fn replacing_a_secret_adds_one_and_keeping_it_does_not() {
    let rules = defaults();
    for (old, new) in [(token(1), token(2)), (private_key(1), private_key(3))] {
        assert_eq!(judge(&rules, ".env", &old, &new).len(), 1);
        assert_eq!(
            judge(&rules, ".env", &old, format!("A=1\n{}\nB=2\n", old.replace('\n', "\r\n"))),
            []
        );
    }
}

#[test]
fn a_secret_in_a_test_only_warns() {
    let line = format!("const KEY: &str = \"{}\";\n", token(1));
    let action = |rules, name, text: &str| judge(rules, name, "", text)[0].action;
    let (rules, strict) = (defaults(), compile("rules: {secret: {refuse: '**'}}").unwrap());
    assert_eq!(action(&rules, "tests/auth.rs", &line), Action::Warn);
    assert_eq!(
        action(&rules, "src/a.rs", &format!("#[cfg(test)]\nmod tests {{\n{line}}}\n")),
        Action::Warn
    );
    assert_eq!(
        action(&rules, "src/a.rs", &format!("#[cfg(test)]\nmod tests {{}}\n{line}")),
        Action::Refuse
    );
    assert_eq!(action(&rules, "examples/auth.rs", &line), Action::Refuse);
    assert_eq!(action(&rules, "src/latest.rs", &line), Action::Refuse);
    assert_eq!(action(&strict, "tests/auth.rs", &line), Action::Refuse);
}

#[test]
fn no_finding_shows_a_secret() {
    let (secret, company) = (token(1), noise(2, 20));
    let rules = compile(&format!("{ACME}  secret: off\n  any: {{forbid: '^[A-Z]'}}")).unwrap();
    let key = private_key(1);
    let text = format!("todo!(\"{secret}\");\n// TODO: acme_key = {company}\n{key}");
    let shown = format!("{:?}", judge(&rules, "a.rs", "", &text));
    assert!(shown.contains("stub.unimplemented") && shown.contains("stub.marker"));
    for hidden in [&secret[4..], &company].into_iter().chain(key.lines().skip(1).take(2)) {
        assert!(!shown.contains(&hidden[..8]), "{shown}");
    }

    // A write may end in the middle of one.
    let (path, start) = (path("a.rs"), format!("todo!(); f(\"{}", &secret[..30]).into_bytes());
    let change = Change { path: &path, old_path: &path, old: &Vec::new(), new: &start };
    let found = rules.certain(&change, &mut Progress::default()).unwrap();
    assert_eq!(found[0].excerpt.as_deref(), Some("todo!(); f(\""));
}

#[test]
fn find_secret_gives_the_line_and_the_kind() {
    let found = find_secret(format!("# Plan\n\nUse {}.", token(1)).as_bytes()).unwrap();
    assert_eq!((found.line, found.excerpt), (3, None));
    assert_eq!(found.reason, "This line holds a secret (GitHub token).");
    assert_eq!(find_secret(b"Rotate the ghp_ tokens and the PRIVATE KEY."), None);
}

#[test]
fn gitleaks_rules_keep_their_meaning() {
    let (rules, key) = (compile(ACME).unwrap(), noise(1, 20));
    for (name, line, leaks) in [
        ("a.txt", format!("ACME_KEY = \"{key}\""), true),
        ("a.txt", format!("acme_key = {}", "ab".repeat(10)), false),
        ("a.txt", format!("acme_key = Sandbox{key}"), false),
        ("legacy/a.txt", format!("acme_key = {key}"), false),
        ("a.md", format!("Revoked: acme_key = {key}"), false),
        ("a.txt", format!("Revoked: acme_key = {key}"), true),
        ("a.ini", "pin=a27182818".into(), true),
        ("a.txt", "pin=a27182818".into(), false),
    ] {
        let found = judge(&rules, name, "", format!("first\n{line}\n"));
        assert_eq!(brief(&found), ["company:2"][..usize::from(leaks)], "{name}: {line}");
        assert!(found.iter().all(|found| found.excerpt.is_none()));
    }
}
