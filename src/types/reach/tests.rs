use super::*;

#[test]
fn a_host_entry_allows_its_name_and_ports_only() {
    for (entry, name, port, allowed) in [
        ("api.example.com", "API.example.com.", 443, true),
        ("api.example.com", "api.example.com", 22, false),
        ("api.example.com", "x.api.example.com", 443, false),
        ("https://API.example.com/v1?a=b", "api.example.com", 80, true),
        ("http://example.com:8080/", "example.com", 8080, true),
        ("*.example.org", "a.b.example.org", 443, true),
        ("*.example.org", "example.org", 443, false),
        ("*.example.org", "badexample.org", 443, false),
        ("*", "example.org", 443, true),
        ("*", "localhost", 80, false),
        ("*.1", "10.0.0.1", 80, false),
        ("localhost:5432", "127.0.0.1", 5432, true),
        ("[::1]:5432", "localhost", 5432, true),
        ("localhost:5432", "localhost", 443, false),
        ("2001:db8::1", "2001:DB8:0::1", 443, true),
    ] {
        let pattern: HostPattern = entry.parse().unwrap();
        assert_eq!(pattern.matches(&Endpoint::new(name, port)), allowed, "{entry} {name}:{port}");
        assert_eq!(pattern.to_string().parse::<HostPattern>().unwrap(), pattern);
    }
    for bad in ["", "a b", "a.*.org", "a:0", "a:http", "a/b", "bücher.example", "*x.org"] {
        assert!(bad.parse::<HostPattern>().is_err(), "{bad}");
    }
    let error = "https://me:hunter2@example.com".parse::<HostPattern>().unwrap_err();
    assert!(!error.to_string().contains("hunter2"));
}

#[test]
fn secrets_and_branches_match_what_they_name() {
    for (entry, name, allowed) in [
        (".env", ".env", true),
        (".env", "web/.env", false),
        ("**/.env*", "web/.env.local", true),
        ("**", "~/.aws", false),
        ("**", "$KEY", false),
        ("${KEY}", "$KEY", true),
        ("~/.aws", "~/.aws/credentials", true),
        ("~/.aws", "~/.aws2", false),
    ] {
        assert_eq!(entry.parse::<SecretName>().unwrap().matches(name), allowed, "{entry} {name}");
    }
    for (entry, name, allowed) in [
        ("fix/*", "refs/heads/fix/a/b", true),
        ("fix/*", "main", false),
        ("refs/heads/main", "main", true),
        ("*", "refs/tags/v1", false),
        ("refs/tags/v*", "refs/tags/v1", true),
        ("refs/tags/v*", "refs/heads/refs/tags/v1", false),
    ] {
        let pattern: BranchPattern = entry.parse().unwrap();
        assert_eq!(pattern.matches(name), allowed, "{entry} {name}");
    }
}

#[test]
fn a_name_that_a_program_made_up_never_becomes_a_wildcard() {
    assert!(Reach::of(&Target::Host(Endpoint::new("*.example.org", 443))).is_err());
    assert!(Reach::of(&Target::Branch("*".into())).is_err());
    let reach = Reach::of(&Target::Secret("a*/.env".into())).unwrap();
    assert!(reach.allows(&Target::Secret("a*/.env".into())));
    assert!(!reach.allows(&Target::Secret("ab/.env".into())));
}
