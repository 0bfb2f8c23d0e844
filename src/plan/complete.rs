//! From a proposal to the bytes that an approver signs.

use jiff::Timestamp;
use jiff::civil::Time;

use super::document::Document;
use super::fields::{self, PENDING_HASH, first_error};
use super::key::Key;
use super::markdown::key_line;
use super::yaml::{Node, Value};
use super::{Kind, Plan, dates, markdown};
use crate::types::{InputError, PlanId, RelPath, printable};

#[derive(Clone, Debug)]
pub struct Completed {
    pub bytes: Vec<u8>,
    pub plan: Plan,
    /// Sentences for the approver: what was filled in, and what deserves a second look.
    pub notes: Vec<String>,
    /// Whether the input's own STATUS was APPROVED.
    pub was_approved: bool,
}

/// Turns a proposal into a plan that can be signed. A complete plan comes back byte for byte. Any
/// other gets a complete header, but never a scope that it did not state.
pub fn complete(bytes: &[u8], now: Timestamp) -> Result<Completed, InputError> {
    Completion::new(bytes, now)?.finish().map_err(first_error)
}

/// A proposal with its gaps filled. Its fields still have the input's line numbers.
pub struct Completion<'a> {
    input: &'a [u8],
    pub document: Document,
    /// One for each change that an approver would not expect.
    notes: Vec<String>,
    was_approved: bool,
}

impl<'a> Completion<'a> {
    pub fn new(input: &'a [u8], now: Timestamp) -> Result<Self, InputError> {
        let document = Document::read(input)?;
        fields::check_hash(&document, input)?;
        let was_approved = document.text(Key::Status).is_some_and(fields::is_approved);
        let mut this = Self { input, document, notes: Vec::new(), was_approved };
        if !this.document.is_front_matter() {
            this.notes.push("The header is rewritten as UTF-8 YAML between `---` lines.".into());
        }
        this.fill_status();
        this.fill_scope();
        this.fill_version();
        this.fill_dates(now);
        this.fill_purpose();
        if this.is_changed()
            && this.document.text(Key::PlanHash).is_some_and(|hash| hash != PENDING_HASH)
        {
            this.fill(Key::PlanHash, PENDING_HASH, "since the header has changed");
        }
        Ok(this)
    }

    fn is_changed(&self) -> bool {
        !self.was_approved || !self.notes.is_empty()
    }

    pub fn finish(&self) -> Result<Completed, Vec<InputError>> {
        let mut plan = fields::plan(&self.document, PlanId::of(self.input))?;
        let mut bytes = self.input.to_vec();
        if self.is_changed() {
            bytes = self.document.render().into_bytes();
            // What is signed is read afresh, so the plan shown is the plan stored.
            plan = Plan::parse(&bytes).map_err(|error| vec![InputError { line: None, ..error }])?;
        }
        let notes =
            self.notes.iter().cloned().chain(warnings(&plan)).chain(self.stray_keys()).collect();
        Ok(Completed { bytes, plan, notes, was_approved: self.was_approved })
    }

    /// Keys in the body whose author may believe that they limit the plan.
    fn stray_keys(&self) -> impl Iterator<Item = String> {
        let stray = markdown::prose(&self.document.body).filter_map(|(number, line)| {
            let key = Key::named(key_line(markdown::list_item(line).unwrap_or(line))?.0)?;
            let limits =
                matches!(key, Key::Expires | Key::CitedBy) && self.document.get(key).is_none();
            limits.then(|| {
                format!("{key} on line {number} is outside the header, so it has no effect.")
            })
        });
        stray.take(2)
    }

    /// Sets a key, and tells the approver why.
    fn fill(&mut self, key: Key, value: &str, why: &str) {
        self.notes.push(printable(format!("{key} is set to `{value}`, {why}.")));
        self.document.set_text(key, value);
    }

    fn fill_status(&mut self) {
        match self.document.text(Key::Status) {
            _ if self.was_approved => {}
            // That is what approving means, so it needs no note.
            Some("PROPOSED") => self.document.set_text(Key::Status, "APPROVED"),
            Some(old) => self.fill(Key::Status, "APPROVED", &format!("from `{old}`")),
            None => self.fill(Key::Status, "APPROVED", "as there was none"),
        }
    }

    fn fill_scope(&mut self) {
        if self.document.get(Key::Scope).is_some() {
            return;
        }
        let mut entries = markdown::path_allowlist(&self.document.body);
        let Some(line) = entries.first().map(|entry| entry.line) else { return };
        self.notes.push("SCOPE is taken from the Path Allowlist.".into());
        if entries.extract_if(.., |entry| entry.as_text().is_some_and(is_sealed)).count() > 0 {
            self.notes.push(STAYS_SEALED.into());
        }
        self.document.set(Key::Scope, Node { line, value: Value::List(entries) });
    }

    fn fill_version(&mut self) {
        if self.document.get(Key::Version).is_none() {
            return self.fill(Key::Version, "1.0.0", "as there was none");
        }
        let Some(old) = self.document.text(Key::Version) else { return };
        let bare = old.trim_start_matches(['v', 'V']);
        let mut spellings = ["", ".0", ".0.0"].into_iter().map(|zeros| format!("{bare}{zeros}"));
        if let Some(new) = spellings.find(|new| new.parse::<semver::Version>().is_ok())
            && new != old
        {
            self.fill(Key::Version, &new, &format!("from `{old}`"));
        }
    }

    fn fill_dates(&mut self, now: Timestamp) {
        if self.document.get(Key::Created).is_none() {
            self.fill(Key::Created, &dates::stamp(now), "as there was none");
        }
        for key in [Key::Created, Key::Expires] {
            if let Some(old) = self.document.text(key)
                && dates::read(old, Time::MIN).is_err()
                && let Some(new) = dates::respell(old)
            {
                self.fill(key, &new, &format!("from `{old}`"));
            }
        }
    }

    fn fill_purpose(&mut self) {
        if self.document.get(Key::Purpose).is_some() {
            return;
        }
        let Document { fields, body, .. } = &self.document;
        let stand_in = |name: &'static str| {
            let fields = fields
                .iter()
                .filter_map(|field| Some((field.pair.key.as_str(), field.pair.node.as_text()?)));
            let mut all =
                fields.chain(markdown::prose(body).take(20).filter_map(|(_, line)| key_line(line)));
            let (_, text) =
                all.find(|(key, text)| key.eq_ignore_ascii_case(name) && !text.is_empty())?;
            Some((text.trim_matches('"'), name))
        };
        let found = stand_in("description").or_else(|| stand_in("title"));
        if let Some((text, source)) = found.or_else(|| Some((markdown::summary(body)?, "text"))) {
            let text = text.to_string();
            self.fill(Key::Purpose, &text, &format!("from the plan's {source}"));
        }
    }
}

const STAYS_SEALED: &str = "`.kaiza/` stays sealed: no plan can cover it.";

fn is_sealed(entry: &str) -> bool {
    RelPath::new(entry).is_ok_and(|path| path.is_within(".kaiza"))
}

/// Notes about a plan that permits less, or more, than it seems to.
fn warnings(plan: &Plan) -> impl Iterator<Item = String> {
    let sealed = plan.scope.iter().any(|entry| is_sealed(entry)).then(|| STAYS_SEALED.into());
    let kind = (plan.kind != Kind::Ordinary)
        .then(|| format!("KIND is {}, so this plan permits more than an ordinary one.", plan.kind));
    sealed.into_iter().chain(kind)
}
