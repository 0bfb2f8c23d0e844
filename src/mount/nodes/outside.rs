//! Telling a change that came from outside the mount from one that was made through it.
//!
//! The real tree reports both. The mount's watchers have heard of the second kind already.

use super::node::Node;
use super::watches::NameChanges;
use crate::mount::kernel::Event;
use crate::tree::Stat;

/// The events that the mount's watchers lack for one name. `node` is what the kernel knows by that
/// name, `now` what the mount shows there, and `is_named_here` whether a request made or removed it.
pub fn events(
    changes: NameChanges,
    mut node: Option<&mut Node>,
    now: Option<&Stat>,
    is_named_here: bool,
) -> Vec<Event> {
    let Some(now) = now else {
        let was_shown = node.is_some() || !is_named_here && !changes.came;
        let removed = Event::Removed { is_dir: changes.is_dir };
        return Vec::from_iter((changes.went && was_shown).then_some(removed));
    };
    // An echo would give the name a new node, and a database would take its open file for moved.
    let open = node.as_ref().and_then(|node| node.open.as_ref());
    if open.is_some_and(|open| open.handles.iter().any(|handle| handle.writes())) {
        return Vec::new();
    }
    let is_written_here = node.as_ref().is_some_and(|node| node.is_written_here);
    if let Some(node) = node.as_mut().filter(|node| node.open.is_none()) {
        node.is_written_here = false;
    }
    let known = node.filter(|node| node.identity == now.identity);
    let is_new = changes.came && !(is_named_here && known.is_some());
    let is_written = now.is_file() && !is_written_here && (is_new || changes.written);
    let is_as_shown = known.is_some_and(|node| node.attributes_stamp == now.stamp());
    let is_touched = changes.touched && !is_as_shown && !is_new && !is_written && !is_written_here;
    let all = [
        (is_new, Event::Created { is_dir: now.is_dir() }),
        (is_written, Event::Written),
        (is_touched, Event::Touched),
    ];
    all.into_iter().filter_map(|(happened, event)| happened.then_some(event)).collect()
}
