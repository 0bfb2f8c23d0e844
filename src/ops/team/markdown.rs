//! A handoff's record as Markdown, which the commands print and the remote keeps for people to
//! read.

use crate::ledger::Handoff;
use crate::types::printable;

/// Renders the record. The text is safe for a terminal.
pub fn readable(record: &Handoff) -> String {
    let Handoff { plan, device, time, checkpoint, base, .. } = record;
    let or_none = |text: Option<String>| text.map_or("none".into(), printable);
    let mut text = format!(
        "# Handoff: {}\n\n- Plan: {plan}\n- From device: {}, at {time:.0}\n- Checkpoint: {checkpoint}\n- Predecessor: {}\n- Base commit: {}\n- Open phase: {}\n",
        printable(&record.purpose),
        printable(device),
        or_none(record.predecessor.map(|it| it.to_string())),
        printable(base),
        or_none(record.phase.clone()),
    );
    let files = record.files.iter().filter(|(_, version)| !version.is_some_and(|it| it.is_dir()));
    let file = |(path, version): (_, &Option<_>)| {
        format!("{path}{}", if version.is_some() { "" } else { " (removed)" })
    };
    let sections: [(_, Vec<_>); 4] = [
        ("Message", record.message.iter().flat_map(|it| it.lines()).map(printable).collect()),
        ("Outstanding", record.outstanding.iter().map(printable).collect()),
        ("Uncommitted", files.map(file).collect()),
        (
            "Left on that device",
            record
                .withheld
                .iter()
                .map(|(path, why)| format!("{path}: {}", printable(why)))
                .collect(),
        ),
    ];
    for (title, items) in sections.iter().filter(|(_, items)| !items.is_empty()) {
        text += &format!("\n## {title}\n\n- {}\n", items.join("\n- "));
    }
    text
}
