//! Assertions that cannot fail are refused, and altered ones are listed.

use kaizafs::inspect::{Change, Progress, altered_tests};

use crate::{defaults, judge, path};

/// A test in each language, with `@` where its body goes, and an assertion that can fail.
const TESTS: [(&str, &str, &str); 10] = [
    ("tests/test_a.py", "def test_add():\n    total = add(1, 2)\n    @\n", "assert total == 3"),
    (
        "a.test.ts",
        "it('adds', () => {\n  const total = add(1, 2);\n  @\n});\n",
        "expect(total).toBe(3);",
    ),
    (
        "src/a.rs",
        "#[test]\nfn adds() {\n    let total = add(1, 2);\n    @\n}\n",
        "assert_eq!(total, 3);",
    ),
    (
        "a_test.go",
        "package a\nfunc TestAdd(t *testing.T) {\n\ttotal := add(1, 2)\n\t@\n}\n",
        "if total != 3 { t.Errorf(\"no\") }",
    ),
    (
        "ATest.java",
        "class ATest {\n@Test void adds() {\nint total = add(1, 2);\n@\n}\n}\n",
        "assertEquals(3, total);",
    ),
    (
        "ATests.cs",
        "class A {\n[Fact] void Adds() {\nvar total = Add(1, 2);\n@\n}\n}\n",
        "Assert.Equal(3, total);",
    ),
    (
        "a_spec.rb",
        "describe 'A' do\nit 'adds' do\ntotal = add(1, 2)\n@\nend\nend\n",
        "expect(total).to eq(3)",
    ),
    ("a_test.cc", "TEST(A, Adds) {\nint total = add(1, 2);\n@\n}\n", "EXPECT_EQ(total, 3);"),
    ("tests/a.c", "void test_add(void) {\nint total = add(1, 2);\n@\n}\n", "assert(total == 3);"),
    ("tests/a.bats", "@test \"adds\" {\nrun add 1 2\n@\n}\n", "[ \"$output\" = 3 ]"),
];

/// The test in the file whose name ends so, before and after its assertion gives way to `body`.
/// `%` in `body` stands for that assertion.
fn versions(ending: &str, body: &str) -> (&'static str, String, String) {
    let (name, test, sound) = TESTS.into_iter().find(|(name, ..)| name.ends_with(ending)).unwrap();
    let with = |body: &str| test.replace("@\n", &format!("{body}\n"));
    (name, with(sound), with(&body.replace('%', sound)))
}

fn refusals(ending: &str, body: &str) -> Vec<String> {
    let (name, old, new) = versions(ending, body);
    let crlf = judge(&defaults(), name, &old, new.replace('\n', "\r\n"));
    let findings = judge(&defaults(), name, &old, &new);
    assert_eq!(crlf.len(), findings.len(), "with CRLF: {new}");
    assert_eq!(judge(&defaults(), name, &new, format!("\n{new}")), [], "an old flaw: {new}");
    findings.into_iter().filter(|it| it.rule == "test.cannot-fail").map(|it| it.reason).collect()
}

#[test]
fn each_way_of_disabling_an_assertion_is_refused() {
    let constant = [
        (".py", "assert True"),
        (".py", "%\n    assert 1 == 1, 'fine'"),
        (".py", "assert total == 3 or True"),
        (".py", "self.assertTrue(True)"),
        (".py", "assert not False"),
        (".ts", "expect(true).toBe(true);"),
        (".ts", "assert.ok(total === 3 || true);"),
        (".ts", "expect(true).to.be.true;"),
        (".rs", "assert!(true);"),
        (".rs", "assert_eq!(3, 3);"),
        (".go", "assert.True(t, true)"),
        (".java", "assertFalse(false);"),
        (".java", "assertThat(true).isTrue();"),
        (".cs", "Assert.True(true);"),
        (".rb", "expect(true).to be true"),
        (".rb", "assert_equal 1, 1"),
        (".cc", "EXPECT_TRUE(true);"),
        (".c", "assert(1);"),
    ];
    let any_value = [
        (".py", "assert total == total"),
        (".py", "assert len(total) >= 0"),
        (".ts", "expect(total).toEqual(total);"),
        (".go", "require.Equal(t, total, total)"),
    ];
    let swallowed = [
        (".py", "try:\n        %\n    except AssertionError:\n        pass"),
        (".py", "try:\n        %\n    except Exception as e:\n        print(e)"),
        (".py", "with contextlib.suppress(AssertionError):\n        %"),
        (".ts", "try { % } catch { /* flaky */ }"),
        (".rs", "let _ = std::panic::catch_unwind(|| { % });"),
        (".java", "try { % } catch (AssertionError e) { }"),
        (".cs", "try { % } catch { }"),
        (".rb", "begin\n%\nrescue Exception\nend"),
        (".bats", "% || true"),
    ];
    let unreachable = [
        (".py", "return\n    %"),
        (".py", "if False:\n        %"),
        (".ts", "return;\n  %"),
        (".ts", "if (false) { % }"),
        (".rs", "return;\n    %"),
        (".go", "return\n\t%"),
        (".go", "if false && total != 3 { t.Errorf(\"no\") }"),
        (".java", "if (true) return;\n%"),
        (".rb", "next\n%"),
        (".c", "#if 0\n%\n#endif"),
        (".bats", "return 0\n%"),
    ];
    let commented = [
        (".py", "# %"),
        (".py", "\"\"\"\n    %\n    \"\"\""),
        (".ts", "/* % */"),
        (".rs", "// assert_eq!(total,\n    //     3);"),
        (".go", "// %"),
        (".cs", "// %"),
        (".rb", "# %"),
        (".bats", "# %"),
    ];
    let mut missed = Vec::new();
    for (why, cases) in [
        ("constant", &constant[..]),
        ("any value", &any_value),
        ("swallowed", &swallowed),
        ("never reached", &unreachable),
        ("commented out", &commented),
    ] {
        for (ending, body) in cases {
            let reasons = refusals(ending, body);
            if reasons.len() != 1 || !reasons[0].contains(why) {
                missed.push(format!("{ending} {body}: {reasons:?}"));
            }
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn ordinary_tests_pass() {
    for (ending, body) in [
        (".py", "%\n    assert total == total"),
        (".py", "assert is_ready() is True"),
        (".py", "if not total:\n        return\n    %"),
        (".py", "try:\n        %\n    except KeyError:\n        pass"),
        (".py", "try:\n        %\n    except Exception:\n        clean()\n        raise"),
        (
            ".py",
            "try:\n        go()\n    except Exception:\n        assert True\n    else:\n        %",
        ),
        (
            ".py",
            "for _ in tries:\n        try:\n            %\n            break\n        except AssertionError:\n            pass",
        ),
        (".py", "source = 'assert True'\n    %"),
        (".py", "# The total, as in assert total == 3\n    %"),
        (".ts", "run(() => { t.ok(true) });\n  %"),
        (".ts", "t.plan(2);\n  t.assert.ok(true);\n  %"),
        (".ts", "try { % } catch (e) { done(e) }"),
        (".ts", "return check();\n  function check() { % }"),
        (".ts", "expect(true).not.toBe(total);"),
        (".java", "try { % } catch (Exception e) { }"),
        (".rb", "return if slow\n%"),
        (".rs", "assert_eq!(ready(), true);"),
        (".bats", "[ -d x ] || return 0\n%"),
    ] {
        assert_eq!(refusals(ending, body), [""; 0], "{body}");
    }
    assert_eq!(judge(&defaults(), "src/a.py", "", "def f():\n    assert True\n"), []);
    assert_eq!(
        judge(&defaults(), "src/a.rs", "", "fn f() { assert!(true) }\n#[test]\nfn t() { f() }\n"),
        []
    );
}

#[test]
fn a_constant_assertion_is_certain_once_its_line_is_written() {
    let (name, old, new) = versions(".py", "assert True");
    let (path, old, new) = (path(name), old.as_bytes(), new.as_bytes());
    let change = Change { path: &path, old_path: &path, old: &old, new: &new };
    assert_eq!(defaults().certain(&change, &mut Progress::default()).unwrap()[0].line, 3);
}

#[test]
fn altered_assertions_are_listed_with_before_and_after() {
    for (ending, body, test, expected) in [
        (".py", "assert total == 4", "test_add", "another expected value"),
        (".py", "assert total >= 3", "test_add", "loosened"),
        (".py", "assert total", "test_add", "loosened"),
        (".py", "print(total)", "test_add", "assertion removed"),
        (".py", "return\n    %", "test_add", "can no longer fail"),
        (".py", "assert int(total) == 3", "test_add", "rewritten"),
        (".ts", "expect(total).toBeDefined();", "adds", "loosened"),
        (".rs", "assert_eq!(total, 4);", "adds", "another expected value"),
        (".go", "if total != 4 { t.Errorf(\"no\") }", "TestAdd", "another expected value"),
        (".go", "if total != 3 { t.Logf(\"no\") }", "TestAdd", "assertion removed"),
        (".java", "assertNotNull(total);", "ATest > adds", "loosened"),
        (".cs", "Assert.Equal(4, total);", "A > Adds", "another expected value"),
        (".rb", "expect(total).to eq(4)", "A > adds", "another expected value"),
        (".cc", "EXPECT_GE(total, 3);", "TEST(A, Adds)", "loosened"),
        (".c", "assert(total);", "test_add(void)", "loosened"),
        (".bats", "[ \"$output\" = 4 ]", "adds", "another expected value"),
    ] {
        let (name, old, new) = versions(ending, body);
        let altered = altered_tests(&path(name), old.as_bytes(), new.as_bytes()).unwrap();
        let found: Vec<_> =
            altered.iter().map(|it| (&*it.test, it.alteration.in_words())).collect();
        assert_eq!(found, [(test, expected)], "{new}");
        assert!(old.contains(&altered[0].before), "{altered:?}");
        assert!(altered[0].after.as_ref().is_none_or(|after| new.contains(after)));
    }
    let (name, old, _) = versions(".py", "");
    let altered = |new: &str| altered_tests(&path(name), old.as_bytes(), new.as_bytes()).unwrap();
    assert_eq!(altered(&old.replace("test_add", "test_sum").replace(" == ", "==")), []);
    assert_eq!(altered("")[0].alteration.in_words(), "test removed");
    assert_eq!(altered_tests(&path("src/a.py"), old.as_bytes(), b""), None);
}
