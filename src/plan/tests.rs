use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use jiff::Timestamp;

use super::*;
use crate::types::{Digest, Domains};
use crate::types::{Level, PlanId, Role};

const HEADER: &str = "---
STATUS: APPROVED
SCOPE: [src/auth/, \"!src/auth/keys.rs\"]
VERSION: 1.0.0
CREATED: 2027-01-04T10:30:00Z
PURPOSE: Lock an account
";

fn now() -> Timestamp {
    "2027-01-05T08:00:00.25Z".parse().unwrap()
}

/// A complete plan; `more` starts on line 7.
fn stored(more: &str) -> String {
    format!("{HEADER}{more}---\n\n# Lock-out\n")
}

fn completed(text: &str) -> Completed {
    let completed = complete(text.as_bytes(), now()).unwrap();
    assert_eq!(Plan::parse(&completed.bytes).unwrap(), completed.plan);
    assert_eq!(complete(&completed.bytes, now()).unwrap().bytes, completed.bytes);
    completed
}

fn faults(text: &str) -> Vec<(usize, String)> {
    let errors = lint(text.as_bytes(), &Domains::new(), now());
    errors.into_iter().map(|error| (error.line.unwrap_or(0), error.cause)).collect()
}

#[track_caller]
fn refused(text: &str, line: usize, cause: &str) {
    let found = faults(text);
    assert!(matches!(&found[..], [(at, said)] if *at == line && said.contains(cause)), "{found:?}");
}

#[test]
fn reads_every_key() {
    let id = "1".repeat(64);
    let text = stored(&format!(
        "EXPIRES: 2027-01-11\nLEVEL: l2\ncited-by: windsurf\nCHECKS: cargo test\n\
         ALLOW: [stub.marker]\nSUPERSEDES: {id}\nKIND: observe\nOWNER: {{team: [a]}}\n\
         PHASES: [{{name: code, scope: src/auth/, checks: [make]}}]\nPLAN_HASH: PENDING_HASH\n"
    ));
    let phase =
        Phase { name: "code".into(), scope: vec!["src/auth/".into()], checks: vec!["make".into()] };
    let expected = Plan {
        id: PlanId::of(text.as_bytes()),
        scope: vec!["src/auth/".into(), "!src/auth/keys.rs".into()],
        reach: Default::default(),
        version: semver::Version::new(1, 0, 0),
        created: "2027-01-04T10:30:00Z".parse().unwrap(),
        purpose: "Lock an account".into(),
        expires: Some("2027-01-11T23:59:59.999999999Z".parse().unwrap()),
        level: Some(Level::L2),
        cited_by: Some(Role::Executor),
        checks: vec!["cargo test".into()],
        allow: vec!["stub.marker".into()],
        phases: vec![phase],
        supersedes: Some(id.parse().unwrap()),
        kind: Kind::Observe,
    };
    assert_eq!(Plan::parse(text.as_bytes()).unwrap(), expected);
    assert_eq!(faults(&text), []);
    assert!(completed(&text).notes[0].contains("KIND is observe"));
}

#[test]
fn a_complete_plan_comes_back_byte_for_byte() {
    let plain = stored("");
    for text in [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        format!("\n{}", plain.replace('\n', "  \n")),
        plain.replace("STATUS: APPROVED", "status: Approved").replace("T10:30:00Z", ""),
        plain.trim_end().into(),
        plain.replace(' ', "\u{a0}"),
    ] {
        let done = completed(&text);
        assert_eq!(done.bytes, text.as_bytes());
        assert!(done.was_approved && done.notes.is_empty());
        assert_eq!(done.plan.purpose, "Lock an account");
    }
}

#[test]
fn encodings() {
    let plain = stored("");
    let wide: Vec<u8> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(complete(&wide, now()).unwrap().bytes, plain.as_bytes());
    assert!(Plan::parse(&wide).is_err());
    let latin1 = [plain.as_bytes(), b"caf\xe9\n"].concat();
    assert_eq!(complete(&latin1, now()).unwrap_err().line, Some(10));
}

#[test]
fn completes_front_matter_and_keeps_the_rest() {
    let text = "---\n# why\nstatus: draft\n# where\nscope: web/** # all of it\nversion: v2.10\n\
        title: Menus\ndescription: \"Add menus\"\n---\nBody\n";
    assert!(Plan::parse(text.as_bytes()).is_err());
    let done = completed(text);
    assert_eq!(
        String::from_utf8(done.bytes).unwrap(),
        "---\n# why\nSTATUS: APPROVED\n# where\nscope: web/** # all of it\nVERSION: 2.10.0\n\
         title: Menus\ndescription: \"Add menus\"\nCREATED: 2027-01-05T08:00:00.250Z\n\
         PURPOSE: Add menus\n---\nBody\n"
    );
    assert_eq!((done.was_approved, done.notes.len()), (false, 4));
}

#[test]
fn completes_a_header_that_cannot_be_edited_by_line() {
    for header in ["{scope: [a], purpose: b, own: {x: [1]}}", "  scope: a\n  \"purpose\": b"] {
        let plan = completed(&format!("---\n{header}\n---\n")).plan;
        assert_eq!((plan.scope, plan.purpose.as_str()), (vec!["a".to_string()], "b"));
    }
}

#[test]
fn completes_bare_keys() {
    let done = completed(
        "# PLAN\nID: MAIL_2\n**Status:** APPROVED\nSCOPE:\n  - **/*.eml\n  - `mail/` (new)\n\
         PURPOSE:\nFix #12: resend mail\nthat bounced.\n\n## Steps\nScope: as above\n",
    );
    assert_eq!(done.plan.scope, ["**/*.eml", "mail/"]);
    assert_eq!(done.plan.purpose, "Fix #12: resend mail that bounced.");
    assert!(
        done.was_approved
            && done.bytes.ends_with(b"# PLAN\nID: MAIL_2\n\n## Steps\nScope: as above\n")
    );
    refused("SCOPE: a\nPURPOSE: b\nEXPIRE: 2030-01-01\n", 3, "close to EXPIRES");
    let plan = completed("# Mail\n\n---\nscope: [a, b]\nexpires: 2030-01-01 # soon\n---\n").plan;
    assert!(plan.purpose == "Mail" && plan.scope == ["a", "b"] && plan.expires.is_some());
}

#[test]
fn completes_a_comment_header_from_its_allowlist() {
    let text = "<!--\nKAIZA_PLAN_HASH: 00ff\nSTATUS: PENDING_APPROVAL\n-->\n\n# Plan Metadata\n\n\
        Moves the cache. It is slow.\n\n# Scope & Constraints\n- `other/`\n\n## 4. Path Allowlist\n\n\
        - .kaiza/\n- cache/ (for later)\n- `app/(shop)/a b.tsx` - the page\n\nNever:\n- keys/\n";
    let done = completed(text);
    assert_eq!(done.plan.scope, ["cache/", "app/(shop)/a b.tsx"]);
    assert_eq!(done.plan.purpose, "Moves the cache.");
    assert!(done.notes.iter().any(|note| note.contains("`.kaiza/` stays sealed")));
    assert!(!done.was_approved && !String::from_utf8(done.bytes).unwrap().contains("PENDING"));
    refused(&text.replace("cache/ (for later)", "all of the cache"), 16, "all of the cache");
    refused(&text.replace("Path Allowlist", "Paths"), 1, "SCOPE is missing");
}

#[test]
fn a_limit_below_the_header_is_not_dropped_silently() {
    let notes = completed("SCOPE: a\n\nMoves the cache.\n\nEXPIRES: 2030-01-01\n").notes;
    assert!(notes.iter().any(|note| note.contains("EXPIRES on line 5")), "{notes:?}");
}

#[test]
fn dates_with_one_reading_are_respelled() {
    let created = |date: &str| HEADER.replace("2027-01-04T10:30:00Z", date) + "---\n";
    for date in
        ["2027-01-14", "2027/1/14", "14.01.2027", "1/14/2027", "Jan 14, 2027", "14 January 2027"]
    {
        assert_eq!(completed(&created(date)).plan.created.to_string(), "2027-01-14T00:00:00Z");
    }
    for date in [
        "2027-01-14 10:30",
        "2027-01-14 10:30:00 UTC",
        "2027-01-14T12:30:00+02:00",
        "2027-01-14 12:30:00 +0200",
    ] {
        assert_eq!(completed(&created(date)).plan.created.to_string(), "2027-01-14T10:30:00Z");
    }
    for date in ["01/02/2027", "1/14/27", "2027-02-30", "tomorrow", "2027-01-14 10:30 EST"] {
        refused(&created(date), 5, date);
    }
}

#[test]
fn plan_hash() {
    let pending = stored("PLAN_HASH: PENDING_HASH\n");
    let sealed = |text: &str| text.replace("PENDING_HASH", &Digest::of(text).to_string());
    assert_eq!(completed(&sealed(&pending)).bytes, sealed(&pending).as_bytes());
    refused(&(sealed(&pending) + "more"), 7, "not the hash");
    assert_eq!(completed(&sealed(&pending.replace("APPROVED", "DRAFT"))).bytes, pending.as_bytes());
}

#[test]
fn a_fault_has_its_line() {
    for (more, cause) in [
        ("EXPIRE: 2030-01-01", "close to EXPIRES"),
        ("expires_at: 2030-01-01", "close to EXPIRES"),
        ("EXPIRES: 2027-01-04", "expired"),
        ("scope: b", "twice"),
        ("LEVEL: L9", "not a LEVEL"),
        ("CITED_BY: boss", "not a role"),
        ("SUPERSEDES: abcdef", "whole id"),
        ("CHECKS: [{a: b}]", "needs text"),
        ("NOTE: a: b", "not valid YAML"),
        ("NOTE: [&a b, *a]", "alias"),
        ("ALLOW: !src/a", "tag"),
        ("PHASES: [tests]", "name and a scope"),
        ("PHASES: [{name: a, scope: src/auth, check: make}]", "`check`"),
        ("PHASES: [{name: a, scope: tests/}]", "outside the plan's SCOPE"),
        ("PHASES: [{name: a, scope: WEB}]", "not a domain"),
    ] {
        refused(&stored(&format!("{more}\n")), 7, cause);
    }
    assert_eq!(faults(&stored("EXPIRES: 2027-01-05\nCREATOR: me\nLABEL: x\n")), []);
    refused(HEADER, 1, "never ends");
    refused("---\nPURPOSE: a\nSCOPE: []\n---\n", 3, "covers nothing");
    let several =
        faults("---\nPURPOSE: a\nSCOPE:\n  - ok/\n  - ../up\n  - WEB\nVERSION: one\n---\n");
    assert_eq!(several.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [5, 6, 7]);
}

#[test]
fn limits() {
    refused(&(stored("") + &"a".repeat(MAX_BYTES)), 0, "limit of 1024 KiB");
    refused(&stored(&format!("A: {}{}\n", "[".repeat(20), "]".repeat(20))), 7, "limit of 16");
    assert_eq!(faults(&stored(&format!("A: {}\n", "[".repeat(500_000)))).len(), 1);
    refused(&format!("---\nPURPOSE: a\nSCOPE: [{}]\n---\n", "a,".repeat(1001)), 3, "limit is 1000");
}

#[test]
fn unfinished_plans_are_refused_and_plans_about_markers_are_not() {
    for line in [
        "TODO",
        "- [ ] TBD",
        "TODO: write this part",
        "**Owner**: TBD",
        "| risk | TBD |",
        "The timeout is TBD.",
        "<describe the change>",
        "Goal: [Insert goal here]",
        "{{ steps }}",
        "<!-- TODO: finish -->",
    ] {
        refused(&format!("{}{line}\n", stored("")), 10, "unfinished");
    }
    refused(&stored("").replace("Lock an account", "<purpose>"), 6, "unfinished");
    for line in [
        "Remove every TODO and TBD from the parser.",
        "- TODO comments in `src/` are resolved",
        "- `TODO: x`",
        "## TODO",
        "```\n// TODO: x\nTODO\n```",
        "<details>",
        "[Your guide](https://example.com)",
    ] {
        assert_eq!(faults(&format!("{}{line}\n", stored(""))), [], "{line}");
    }
}

#[test]
fn extending_changes_only_what_it_must() {
    let old = stored("# kept\nCHECKS: [make]\n");
    let more = |entries: &[&str]| {
        let entries: Vec<String> = entries.iter().map(|entry| entry.to_string()).collect();
        extend(
            &Plan::parse(old.as_bytes()).unwrap(),
            old.as_bytes(),
            &Wanted::paths(&entries),
            None,
            now(),
        )
        .map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let proposal = more(&["*.md", "src/auth/keys.rs"]).unwrap();
    assert!(Plan::parse(proposal.as_bytes()).is_err());
    assert!(proposal.contains("# kept\n") && proposal.ends_with("---\n\n# Lock-out\n"));
    let before = completed(&old).plan;
    let after = completed(&proposal).plan;
    let scope = ["src/auth/", "*.md", "src/auth/keys.rs"].map(String::from).to_vec();
    assert_eq!(
        after,
        Plan { id: after.id, scope, created: now(), supersedes: Some(before.id), ..before }
    );
    assert!(more(&["src/auth/"]).unwrap_err().cause.contains("already"));
    assert!(more(&["src/auth/keys.rs/a"]).unwrap_err().cause.contains("excludes"));
    assert!(more(&["/etc"]).unwrap_err().cause.contains("absolute"));
}

#[test]
fn sessions_that_start_together_get_different_plans() {
    let [first, second] = ["000000000001", "1234567e1234"].map(|nonce| {
        completed(&propose_wanted(
            "Work",
            &Wanted::paths(&["src/"]),
            Kind::Ordinary,
            now(),
            Some(nonce),
        ))
    });
    assert_ne!(first.plan.id, second.plan.id);
    assert_eq!(first.notes, [""; 0]);
    assert_eq!(Plan { id: second.plan.id, ..first.plan }, second.plan);
}

#[test]
fn slugs() {
    assert_eq!(slug("  Fix ../the Café's log-in!"), "fix-the-café-s-log-in");
    assert_eq!(slug("?!"), "plan");
    assert_eq!(slug(&"long ".repeat(50)).len(), 44);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn any_purpose_survives_a_proposal(
        purpose in r#"(?s)(.|[ -~\n]|---|null|: |\x{85}|\x{2028}|\x{feff}){1,12}"#,
        kind in prop::sample::select(vec![Kind::Ordinary, Kind::Observe, Kind::Operator]),
    ) {
        prop_assume!(!purpose.trim().is_empty() && !purpose.trim().starts_with('<'));
        let scope = ["**/*.rs", "!a b.rs", "app/[id]/", "null", "1.10", ".inf"].map(String::from);
        let text = propose(&purpose, &scope, kind, now());
        prop_assert_eq!(faults(&text), []);
        let plan = completed(&text).plan;
        prop_assert_eq!((plan.purpose.as_str(), &plan.scope[..], plan.kind), (purpose.trim(), &scope[..], kind));
    }

    #[test]
    fn whatever_completes_is_a_stored_plan(
        lines in prop::collection::vec(
            r#"(---|<!--|-->|# T|# Path Allowlist|- a|  - "b"|  c|SCOPE:|scope: a|PURPOSE: \||PURPOSE: p|x: &y \[|\]|\? STATUS|: z|STATUS: "d|"|title: t|```|)"#,
            0..10,
        ),
        front in any::<bool>(),
    ) {
        let lines = lines.join("\n");
        let text = if front { format!("---\nscope: a\n{lines}\n---\n# T\n") } else { lines };
        match complete(text.as_bytes(), now()) {
            Ok(_) => drop(completed(&text)),
            Err(error) => prop_assert!(!faults(&text).is_empty() && (error.line.is_some() || text.trim().is_empty()), "{}", error),
        }
    }
}

#[test]
fn reach_is_read_and_extended() {
    let text = stored("NETWORK: [API.example.com, '*.example.org']\nsecrets: $KEY\nPUSH: none\n");
    let plan = Plan::parse(text.as_bytes()).unwrap();
    let flags = "--allow-host api.example.com --allow-host '*.example.org' --allow-secret '$KEY'";
    assert_eq!(plan.reach.flags().join(" "), flags);

    let mut more = Wanted::default();
    more.reach.push.push("fix/*".parse().unwrap());
    let wider = extend(&plan, text.as_bytes(), &more, None, now()).unwrap();
    let wider = complete(&wider, now()).unwrap().plan;
    assert_eq!(wider.reach.flags().join(" "), format!("{flags} --allow-push 'fix/*'"));
    assert_eq!(wider.scope, plan.scope);

    for (line, cause) in [("NETWORK: true", "is a list"), ("SECRET: .env", "close to SECRETS")] {
        let error = complete(stored(&format!("{line}\n")).as_bytes(), now()).unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
}

#[test]
fn keys_that_were_signed_without_a_meaning_allow_nothing_after_an_extension_either() {
    let text = stored("NETWORK: [example.com]\nSECRET: {a: b}\nPUSH: when it is ready\n");
    let plan = Plan::parse_without_reach(text.as_bytes()).unwrap();
    let wider = extend(&plan, text.as_bytes(), &Wanted::paths(&["docs/"]), None, now()).unwrap();
    assert!(plan.reach.is_empty() && complete(&wider, now()).unwrap().plan.reach.is_empty());
}
