use super::*;

fn compile(entries: &[&str]) -> Result<Scope, InputError> {
    let domains = Domains::from([("WEB".into(), vec!["web/".into(), "!web/vendor/".into()])]);
    Scope::compile(&entries.iter().map(|entry| entry.to_string()).collect::<Vec<_>>(), &domains)
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

#[track_caller]
fn check(entries: &[&str], inside: &[&str], outside: &[&str]) {
    let scope = compile(entries).unwrap();
    inside.iter().for_each(|text| assert!(scope.covers(&path(text)), "{text} is outside"));
    outside.iter().for_each(|text| assert!(!scope.covers(&path(text)), "{text} is inside"));
}

#[test]
fn files_directories_and_globs() {
    check(&["src", "./a.txt"], &["src", "src/a/b", "a.txt"], &["src2/a", "b/a.txt"]);
    check(&["src/*"], &["src/a"], &["src/a/b"]);
    check(&["*.css"], &["a.css"], &["web/a.css", "a.css/b"]);
    check(&["crates/*/src"], &["crates/a/src/x/y.rs"], &["crates/a/b/src/y.rs"]);
    check(&["src/**/*.{rs,md}"], &["src/a.rs", "src/a/b/c.md"], &["src/a.py", "a.rs"]);
    check(&["."], &["a", "a/b"], &[]);
    check(&[], &[], &["a", ""]);
}

#[test]
fn an_exclusion_wins_in_any_order_and_takes_all_below() {
    check(&["!src/k*", "src/"], &["src/a"], &["src/keys.rs", "src/keys/a"]);
    check(&["src/", "!src/[Ss]ecret"], &["src/a"], &["src/secret", "src/Secret/a"]);
    check(&["app/", "!app/[id]/"], &["app/page"], &["app/[id]/page"]);
}

#[test]
fn domains() {
    check(&["WEB"], &["web/a"], &["web/vendor/a", "WEB"]);
    check(&["WEB", "web/vendor/a"], &["web/vendor/a"], &["web/vendor/b"]);
    check(&["**", "!WEB"], &["a", "web/vendor/a"], &["web/a"]);
    check(&["DOCUMENTATION"], &["docs/a.png", "a/README.md"], &["src/a.rs"]);
    check(&["BOOTSTRAP_ONLY"], &[], &["BOOTSTRAP_ONLY", "a"]);
    assert!(compile(&["DOCUMENTATON"]).unwrap_err().hint.unwrap().contains("DOCUMENTATION?"));
}

#[test]
fn unusual_names_are_taken_as_written() {
    for name in [
        "LICENSE",
        "README",
        "LICENSE-MIT",
        "./FRONTEND",
        "Release Notes.md",
        "My Documents/",
        "docs/Getting Started",
        "docs/A guide to all the things, part 2.md",
        "données/café menu.txt",
        "app/[id]/page.tsx",
        "app/[user-id]/[[...slug]]/(shop)/page.tsx",
        "{{project}}/setup.py",
        "./all the files",
    ] {
        assert!(compile(&[name]).unwrap().names(&path(name)), "{name}");
    }
    check(&["app/[id]/*.tsx"], &["app/[id]/page.tsx"], &["app/i/page.tsx"]);
    check(&["v[0-9].txt", "*.[ch]"], &["v1.txt", "a.h"], &["va.txt", "a.o"]);
}

#[test]
fn globs_match_names_that_are_not_utf8() {
    let name = RelPath::new(b"src/a\xff\n.rs").unwrap();
    for glob in ["src/*.rs", "**/*.{rs,md}", "src/a*.r*", "src/**"] {
        assert!(compile(&[glob]).unwrap().covers(&name), "{glob}");
    }
}

#[test]
fn a_bad_entry_is_named() {
    for entry in [
        "the billing system",
        "Billing module",
        "Everything in src/auth",
        "src/auth and its tests",
        "src/ tests/",
        "src/,tests/",
        "src/a.rs, src/b.rs",
        "src/auth (read only)",
        "FRONTEND",
        "/etc/passwd",
        "~/notes",
        "C:/work",
        "src\\auth",
        "src/../..",
        "src/**.rs",
        "{src/a,b}/c",
    ] {
        assert!(compile(&[entry]).expect_err(entry).cause.contains(entry), "{entry}");
    }
    assert!(compile(&[""]).is_err() && compile(&["!"]).is_err());
    assert!(compile(&["a"; 1001]).unwrap_err().cause.contains("limit is 1000"));
}

#[test]
fn a_manifest_brings_its_lock_file() {
    check(
        &["web/package.json"],
        &["web/pnpm-lock.yaml", "yarn.lock"],
        &["Cargo.lock", "a/yarn.lock"],
    );
    check(&["*.toml"], &["Cargo.lock"], &["package-lock.json"]);
    check(&["crates/*/Cargo.toml"], &["Cargo.lock"], &["other/Cargo.lock"]);
    check(&["src/"], &[], &["Cargo.lock"]);
    check(&["Cargo.toml", "!Cargo.lock"], &[], &["Cargo.lock"]);
}

#[test]
fn only_an_entry_without_wildcards_names_a_path() {
    let scope = compile(&["**", ".github/", ".github/workflows/", "!.github/workflows/b"]).unwrap();
    assert_eq!(scope.literal_cover(&path(".github/workflows/a")), Some(path(".github/workflows")));
    assert_eq!(scope.literal_cover(&path(".github/workflows/b")), None);
    assert_eq!(scope.literal_cover(&path(".envrc")), None);
    assert!(scope.names(&path(".github")) && !scope.names(&path(".github/workflows/a")));
}

#[test]
fn directories_on_the_way() {
    let scope = compile(&["a/b/c.txt", "crates/*/src/*.rs", "!crates/old"]).unwrap();
    for dir in ["a", "a/b", "crates", "crates/new", "crates/new/src"] {
        assert!(scope.leads_to(&path(dir)), "{dir}");
    }
    for dir in ["b", "a/c", "crates/old", "crates/new/tests", "crates/new/src/sub"] {
        assert!(!scope.leads_to(&path(dir)), "{dir}");
    }
}
