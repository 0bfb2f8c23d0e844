//! What a function's statements do, as far as their words show in any language.

use std::sync::LazyLock;

use crate::inspect::language::Language;
use crate::inspect::source::words::Words;
use crate::inspect::text::{is_word, part};

static SLEEPS: LazyLock<Words> =
    LazyLock::new(|| Words::new("sleep(|sleep |sleep_for(|delay(|delay_ms(|settimeout("));

/// What a function's body has in it.
#[derive(Default)]
pub struct Shape {
    /// How many names and operations it has that read, compute or change something.
    pub work: usize,
    /// An argument has a part in the result.
    pub uses_input: bool,
    /// It reads or changes the object that it belongs to.
    pub uses_state: bool,
    /// It chooses between ways to go on.
    pub branches: bool,
    /// The model's names for what else was seen.
    pub facts: Vec<&'static str>,
}

impl Shape {
    /// Reads the statements of a function, whose arguments are among the words of `head`. Returns
    /// `None` as soon as they do more than `most` work.
    pub fn read<'a>(
        language: Language,
        head: &[u8],
        statements: impl Iterator<Item = &'a [u8]> + Clone,
        most: usize,
    ) -> Option<Self> {
        let mut shape = Self::default();
        let arguments = part(head, memchr::memchr(b'(', head).unwrap_or(0)..);
        let mut locals = Vec::new();
        for statement in statements.clone() {
            if logs(language, statement) {
                shape.facts.push("logs");
            } else if statement.iter().any(u8::is_ascii_digit) && SLEEPS.any_in(statement) {
                shape.facts.push("sleeps");
            } else if fails(statement) {
                shape.facts.push("fails");
            } else {
                shape.statement(arguments, statement, &mut locals, most)?;
            }
        }
        // What is set and never read is not a local: it is state.
        let mentions = |name| statements.clone().flat_map(words).filter(|it| it.1 == name).count();
        shape.work += locals.into_iter().filter(|name| mentions(*name) < 2).count();
        // Without a made-up part, a result that is built of the arguments is a conversion.
        let invents = |fact: &&str| matches!(*fact, "string" | "true" | "input" | "responds");
        shape.work += usize::from(shape.uses_input && !shape.facts.iter().any(invents));
        (shape.work <= most).then_some(shape)
    }

    fn statement<'a>(
        &mut self,
        arguments: &[u8],
        code: &'a [u8],
        locals: &mut Vec<&'a [u8]>,
        most: usize,
    ) -> Option<()> {
        let discards = [&b"let _"[..], b"_ =", b"_, _", b"(void)", b"void ", b"del ", b"UNUSED("]
            .iter()
            .any(|start| code.starts_with(start));
        let mut inputs = 0;
        for word in words(code) {
            match role(word, arguments, locals) {
                Role::Fact(fact) => self.facts.push(fact),
                Role::Nothing => {}
                Role::NewLocal => locals.push(word.1),
                Role::Input => inputs += 1,
                Role::Output => {
                    self.uses_input = true;
                    self.work += 1;
                }
                Role::State => {
                    self.uses_state = true;
                    self.work += 1;
                }
                Role::Branch => {
                    self.branches = true;
                    self.work += 1;
                }
                Role::Work => self.work += 1,
            }
            if self.work > most {
                return None;
            }
        }
        if discards {
            self.facts.push("discards");
        } else if inputs > 0 {
            self.uses_input = true;
            self.work += usize::from(code.iter().any(|byte| b"+-*/%<>!|^?".contains(byte)));
            self.work += usize::from(regex!(r"==|\] =| &&? ").is_match(code));
            let is_bare = inputs == 1
                && !code.iter().any(|byte| b"\"[{=:".contains(byte))
                && words(code).all(|(_, word, _)| {
                    inert(word).is_some() || !word.first().is_some_and(u8::is_ascii_uppercase)
                });
            self.facts.push(if is_bare { "input" } else { "echoes" });
        }
        self.facts.extend(code.contains(&b'"').then_some("string"));
        self.facts.extend((code.ends_with(b"[]") || code.ends_with(b"{}")).then_some("empty"));
        Some(())
    }
}

/// What a word does in its statement.
enum Role {
    /// It spells a fixed value of this kind.
    Fact(&'static str),
    Nothing,
    NewLocal,
    /// It reads an argument.
    Input,
    /// It sets an argument.
    Output,
    State,
    Branch,
    Work,
}

fn role((before, word, after): Word, arguments: &[u8], locals: &[&[u8]]) -> Role {
    let after = after.trim_ascii_start();
    let is_member = before.ends_with(b".") && !before.ends_with(b"..");
    let is_call = after.starts_with(b"(");
    let is_set = after.starts_with(b":=") || after.starts_with(b"=") && !after.starts_with(b"==");
    let is_label = before.contains(&b'(') || before.starts_with(b"return");
    let is_argument = || words(arguments).any(|it| it.1 == word);
    match word {
        b"self" | b"this" | b"cls" | b"super" | b"base" => Role::State,
        _ if before.ends_with(b"@") => Role::State,
        b"if" | b"unless" | b"match" | b"switch" | b"case" | b"try" => Role::Branch,
        b"for" => Role::Work,
        b"0" => Role::Fact("zero"),
        [b'0'..=b'9', ..] => Role::Fact("number"),
        b"_" => Role::Nothing,
        // A string's prefix, and a type in Go or C#.
        [_] if after.starts_with(b"\"") => Role::Nothing,
        [b'a'..=b'z', ..] if before.ends_with(b"]") => Role::Nothing,
        b"string" if matches!(before, [.., b'[' | b'<']) => Role::Nothing,
        _ if !is_member && (is_set && !is_label || before == b"var ") => {
            if is_argument() {
                Role::Output
            } else {
                Role::NewLocal
            }
        }
        _ if !is_member && locals.contains(&word) => Role::Nothing,
        _ => match inert(word) {
            Some("") => Role::Nothing,
            Some(fact) => Role::Fact(fact),
            // A label or a path.
            None if !is_member && (is_set || after.starts_with(b":")) => Role::Nothing,
            None if word.first().is_some_and(u8::is_ascii_uppercase) => {
                // Go and C# give capitals to methods too.
                let is_alone = before.is_empty() || before == b"return " && after == b"()";
                let acts = is_set || is_call && (is_member || is_alone);
                if acts { Role::Work } else { Role::Fact("named") }
            }
            None if !is_member && !is_call && is_argument() => Role::Input,
            None => Role::Work,
        },
    }
}

/// A word, between what is before it and what is after it.
type Word<'a> = (&'a [u8], &'a [u8], &'a [u8]);

fn words(code: &[u8]) -> impl Iterator<Item = Word<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + part(code, end..).iter().position(|&byte| is_word(byte))?;
        end = start + part(code, start..).iter().take_while(|&&byte| is_word(byte)).count();
        Some((part(code, ..start), part(code, start..end), part(code, end..)))
    })
}

/// Whether the statement only prints a message.
fn logs(language: Language, code: &[u8]) -> bool {
    if language == Language::Shell {
        let to_file = code.contains(&b'>') && !code.ends_with(b">&2") || code.contains(&b'|');
        return !to_file && regex!(r"^(?:echo|printf|log\w*|info|warn)\b").is_match(code);
    }
    memchr::memchr(b'"', code).is_some()
        && regex!(
            r"(?i)^(?:(?:self|this|rails|std|system|\w)(?:\.|::|->))?[@_$]?"
            r"(?:s?log(?:ger|ging|_\w+|[dfiw])?|console|tracing|debug|trace|info|warn(?:ings)?|"
            r"e?print(?:ln|f|k)?|fprintf\(std(?:err|out)|puts|fmt\.print\w*|c(?:out|err|log)|"
            r"(?:out|err)\.print\w*|spdlog|toast|alert)\b ?[^ =]"
        )
        .is_match(code)
}

/// Whether the statement only raises an error with a fixed message.
fn fails(code: &[u8]) -> bool {
    (code.starts_with(b"throw ") || code.starts_with(b"raise "))
        && regex!(r#"^\w+ (?:new )?[\w:.]*[(, ]*""[")]*$"#).is_match(code)
}

/// Whether a word only spells a fixed value, and if so the fact that it shows, which may be none.
fn inert(word: &[u8]) -> Option<&'static str> {
    Some(match word {
        b"true" | b"True" | b"TRUE" => "true",
        b"false" | b"False" | b"FALSE" => "false",
        b"null" | b"None" | b"nil" | b"NULL" | b"nullptr" | b"undefined" | b"nullopt" => "null",
        b"Ok" | b"OK" | b"ok" | b"CompletedTask" | b"success" | b"Success" | b"StatusOK" => "ok",
        b"vec" | b"Vec" | b"HashMap" | b"ArrayList" | b"List" | b"emptyList" | b"emptyMap"
        | b"emptySet" | b"empty" | b"Empty" | b"dict" | b"list" | b"set" | b"make" | b"default"
        | b"vector" => "empty",
        b"NotImplemented" | b"throw" | b"raise" | b"panic" | b"Err" | b"errors" | b"Errorf"
        | b"bail" | b"anyhow" | b"unreachable" => "fails",
        b"now" | b"Now" | b"utcnow" | b"datetime" | b"toISOString" | b"uuid" | b"uuid4"
        | b"randomUUID" | b"random" | b"rand" | b"Random" | b"randint" | b"uniform" | b"choice"
        | b"Intn" => "random",
        b"json" | b"status" | b"send" | b"sendStatus" | b"jsonify" | b"render" | b"head"
        | b"WriteHeader" => "responds",
        b"return" | b"pass" | b"end" | b"exit" | b"let" | b"const" | b"var" | b"mut" | b"auto"
        | b"new" | b"New" | b"await" | b"async" | b"void" | b"del" | b"UNUSED" | b"as"
        | b"Some" | b"of" | b"from" | b"into" | b"to_string" | b"to_owned" | b"to_vec"
        | b"clone" | b"copy" | b"dup" | b"freeze" | b"resolve" | b"completedFuture"
        | b"FromResult" | b"fmt" | b"format" | b"Sprintf" | b"int" | b"bool" | b"byte"
        | b"float64" | b"double" | b"http" | b"str" | b"Yield" | b"any" | b"map" | b"local" => "",
        _ => return None,
    })
}
