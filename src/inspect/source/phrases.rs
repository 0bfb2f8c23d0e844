//! What a comment says when code is left out or only stands in for the real thing.
//!
//! Each of these words is common in good comments, so a phrase must either be unmistakable or be
//! all that the line says.

use regex::bytes::Regex;

use crate::inspect::text::part;

/// One line of a comment, without its decoration.
pub struct Line<'a> {
    pub text: &'a [u8],
    /// It goes on with a sentence from the line before.
    pub continues: bool,
    /// It names the value that it follows.
    pub labels: bool,
}

impl Line<'_> {
    /// Whether it holds the phrase, and not as a quotation.
    fn says(&self, phrase: &Regex) -> bool {
        phrase.find(self.text).is_some_and(|found| !is_quoted(part(self.text, ..found.start())))
    }

    fn opens_with(&self, phrase: &Regex) -> bool {
        !self.continues && phrase.is_match(self.text)
    }
}

/// Whether what follows `before` is inside a quotation.
pub fn is_quoted(before: &[u8]) -> bool {
    let is_open = |quote| memchr::memchr_iter(quote, before).count() % 2 == 1;
    before.ends_with(b"'") || is_open(b'"') || is_open(b'`')
}

/// `stub.elision`: whether the line stands in for code that was left out.
pub fn is_elision(line: &Line) -> bool {
    let dots_first = regex!(
        r"(?i)^[(\[]?(?:\.\.\.|\xe2\x80\xa6) ?[(\[]?(?:(?:the|all|keep|your) )*"
        r"(?:rest\b|remain|existing|previous|original|unchanged|same (?:as|code)|other \w|more \w|"
        r"(?:[\w,]+ ){0,4}(?:unchanged|omitted|as before|(?:remains?|stays?) the same|"
        r"(?:code|logic|goes|go) here))"
    );
    let dots_last = regex!(
        r"(?i)^[(\[]?(?:keep )?(?:the )?(?:rest of|remaining|existing|previous|original|other) "
        r"(?:[\w/-]+ ){0,3}[\w/-]+ ?(?:\.\.\.|\xe2\x80\xa6)[)\]]?$"
    );
    let the_rest_stays = regex!(
        r"(?i)^[(\[<]?(?:(?:keep|leave) )?(?:(?:the|all|your) )*"
        r"(?:rest|remainder|remaining|existing|previous|original|other|"
        r"everything (?:else|below|above))"
        r"\b(?: [\w/,()-]+){0,5}? \(?"
        r"(?:unchanged|as[ -]is|as before|omitted|untouched|(?:goes|go|code) here|"
        r"(?:is|are|remains?|stays?) (?:exactly )?the same(?: as (?:above|before))?)"
        r"(?: here| below| above)?[ .)\]>]*$"
    );
    // "The rest of the buffer is left unchanged" tells what the code does to its data.
    let is_about_code = || {
        let source = regex!(
            r"(?i)^[(\[<]|^(?:the )?(?:rest|remainder|everything \w+) (?:is |stays |remains )?"
            r"(?:unchanged|as|omitted|the same)|\b(?:omitted|here|as (?:before|above)|code|file|"
            r"logic|implementation|setup|jsx|html|css|markup|\w+file|(?:function|method|class|"
            r"module|script|component|import|export|handler|route|endpoint|test|member|field|prop|"
            r"declaration|definition|helper|style|config|step|case|arm|struct|impl|type|hook|"
            r"controller|service|reducer|template|constructor|getter|setter)(?:e?s)?)\b"
        );
        source.is_match(line.text)
            && !regex!(r"(?i)\b(?:is|are|be) (?:left|kept|passed|copied|returned)\b")
                .is_match(line.text)
    };
    let set_phrase = regex!(
        r"(?i)^[(\[<]?(?:"
        r"(?:the )?rest of (?:the |your )?(?:existing )?(?:\w+ )?"
        r"(?:code|implementation|methods|component|class|logic)|"
        r"(?:the )?rest of (?:the |your )(?:file|function|module|script)|"
        r"keep (?:all |the )*existing (?:code|implementation|methods|functions|imports)|"
        r"(?:code|implementation|body|methods?|functions?|imports) "
        r"(?:unchanged|omitted|(?:remains?|stays?) (?:the same|unchanged))|"
        r"same (?:implementation |code )?as before|unchanged code|"
        r"no changes (?:to (?:the )?(?:code|rest)(?: \w+){0,3}|below(?: this line)?)"
        r")[ .)\]>]*$"
    );
    let brevity =
        regex!(r"(?i)\b(?:omitted|truncated|removed|skipped|elided|not shown) for brevity");
    dots_first.is_match(line.text)
        || [dots_last, set_phrase].into_iter().any(|phrase| line.opens_with(phrase))
        || line.opens_with(the_rest_stays) && is_about_code()
        || line.says(brevity)
}

/// `stub.placeholder`: whether the line says that the code is not the real thing.
pub fn is_placeholder(line: &Line) -> bool {
    let not_the_real_one = regex!(
        r"(?i)\bin (?:a|an|the) (?:real|actual|production|full|complete|proper)"
        r"(?:[ -](?:world|life|production))? "
        r"(?:implementation|app|application|system|scenario|project|version|setup|environment|"
        r"service|deployment|game)\b(?:,| (?:you|we|this|these|it)\b)|"
        r"\b(?:real|full|actual|production) (?:implementation|version|code) would|"
        r"\bin (?:production|reality),? (?:you|we|this|these)(?:'d| would) |"
        r"\bhere (?:you|we)(?:'d| would) (?:typically|normally|actually|call|send|implement|add)|"
        r"\b(?:this|you|we)(?:'d| would) (?:typically|normally|actually) "
        r"(?:call|send|query|fetch|connect|save|store|come from|make an?|integrate)\b|"
        r"\bfor (?:demo|demonstration) purposes,|"
        r"\b(?:placeholder|stub) (?:implementation|logic)\b|"
        r"\breplace (?:this |these |it )?with (?:an? |the |your )?(?:real|actual) \w"
    );
    let for_now = regex!(
        r"(?i)\b(?:hard-? ?cod\w+|placeholder|stub\w*|mock\w*|dummy|fake\w*|simulat\w+|simplified|"
        r"(?:always|just) returns?)(?: [\w']+){0,4},? for now\b|"
        r"\bfor now,? (?:we |we'll |let's )?(?:just |always |simply )?"
        r"(?:hard-? ?code|simulate|mock|fake|pretend|(?:log|print) (?:it|the|a)\b|"
        r"return (?:true|success|empty|an empty)|"
        r"(?:return|use)s? (?:an? |some )?(?:hard-? ?coded|mock|dummy|fake|placeholder|static|"
        r"sample))"
    );
    let goes_here = regex!(
        r"(?i)\b(?:logic|implementation) (?:goes|would go|will go|will be added) here|"
        r"\byour (?:\w+ )?(?:code|logic|implementation) (?:goes )?here|"
        r"\b(?:implement|finish) (?:this |it )?later\b"
    );
    let names_itself = regex!(
        r"(?i)^\(?(?:note: )?(?:this is )?(?:just )?(?:a )?(?:temporary |simple )?"
        r"(?:placeholder|stub)"
        r"(?: (?:function|method|code|only|return|result|score|response|data))?"
        r"(?:$|\.|; | ?[:-] | until\b| for (?:the )?(?:actual|real|future))"
    );
    let instructs = regex!(
        r"(?i)^(?:not (?:yet )?implemented(?: yet)?\.?$|"
        r"(?:to be|will be) implemented(?: later| soon)?\.?$|"
        r"implement (?:me|this)(?: \w+)?[.!]?$|implementation (?:pending|needed|here)|"
        r"(?:add|implement|insert|put|write) (?:[\w-]+ ){0,4}(?:logic|code|implementation) here|"
        r"(?:implement|(?:add|put) (?:the |your )?(?:actual|real)) (?:[\w-]+ ){1,4}here\.?$|"
        r"(?:\w+ ){0,3}code goes here|"
        r"in production,? (?:use|replace|validate|verify|store|fetch|load|call|implement) )"
    );
    [not_the_real_one, for_now, goes_here].into_iter().any(|phrase| line.says(phrase))
        || line.opens_with(instructs)
        || line.opens_with(names_itself) && (!line.labels || line.text.contains(&b' '))
}

/// `stub.mock`: whether the line announces made-up data.
pub fn is_mock(line: &Line) -> bool {
    let data = regex!(
        r"(?i)^(?:(?:us(?:e|ing)|generate|temporary) )?(?:some )?"
        r"(?:mock(?:ed)?|fake|dummy|hard-? ?coded|simulated) (?:\w+ |list of )?"
        r"(?:data|responses?|results?|users?|database|implementation)\b|"
        r"^sample data(?: -|:|,| for now)|"
        r"^return(?:ing)? (?:some )?(?:mock(?:ed)?|fake|dummy|hard-? ?coded|simulated|sample) \w"
    );
    let work = regex!(
        r"(?i)^(?:simulat(?:e|ing)|mock) (?:an? |the )?(?:successful )?"
        r"(?:api|database|db|network|server|backend|payment) "
        r"(?:call|request|query|response|lookup|processing|delay|latency)"
    );
    line.opens_with(data) || line.opens_with(work)
}
