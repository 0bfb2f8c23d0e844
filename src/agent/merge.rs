//! Adding entries to a JSON settings file and taking them out again. All else keeps its bytes.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Map, Value};

use crate::types::InputError;

const BOM: char = '\u{feff}';

/// Adds `ours` to the JSON in `text`. Objects are merged, lists gain what they lack, and a value
/// that the person has set stays.
pub(super) fn add(text: &str, ours: &Value) -> Result<String, InputError> {
    edit(text, ours, add_to)
}

/// Takes out what `add` puts in, and the objects and lists that are left empty by that.
pub(super) fn remove(text: &str, ours: &Value) -> Result<String, InputError> {
    edit(text, ours, |object, ours| {
        remove_from(object, ours);
        Ok(())
    })
}

fn edit(
    text: &str,
    ours: &Value,
    change: fn(&CstObject, &Map<String, Value>) -> Result<(), InputError>,
) -> Result<String, InputError> {
    let (bom, json) = text.split_at(text.len() - text.trim_start_matches(BOM).len());
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(json, &options).map_err(|fault| {
        InputError::new(format!("it is not JSON: {}", fault.kind())).at_line(fault.line_display())
    })?;
    let object = root.object_value_or_create().ok_or(InputError::new("it is not a JSON object"))?;
    ours.as_object().map_or(Ok(()), |ours| change(&object, ours))?;
    Ok(format!("{bom}{root}"))
}

fn add_to(object: &CstObject, ours: &Map<String, Value>) -> Result<(), InputError> {
    for (key, value) in ours {
        let not_a = |kind| InputError::new(format!("`{key}` is not {kind}"));
        match (object.get(key), value) {
            (None, _) => _ = object.append(key, input(value)),
            // kaizafs's own server is left as it is, since the person may have changed its
            // arguments.
            (Some(_), _) if key == super::mcp::NAME => {}
            (Some(theirs), Value::Object(ours)) => {
                add_to(&theirs.object_value().ok_or(not_a("an object"))?, ours)?;
            }
            (Some(theirs), Value::Array(ours)) => {
                let list = theirs.array_value().ok_or(not_a("a list"))?;
                for item in ours {
                    if list.elements().iter().all(|theirs| copies(theirs, item).is_empty()) {
                        list.append(input(item));
                    }
                }
            }
            (Some(_), _) => {}
        }
    }
    Ok(())
}

fn remove_from(object: &CstObject, ours: &Map<String, Value>) {
    for (key, value) in ours {
        let Some(theirs) = object.get(key) else { continue };
        let before = theirs.to_string();
        let is_empty = match (theirs.object_value(), theirs.array_value(), value) {
            _ if key == super::mcp::NAME => {
                theirs.remove();
                continue;
            }
            (Some(inner), _, Value::Object(ours)) => {
                remove_from(&inner, ours);
                inner.properties().is_empty()
            }
            (_, Some(list), Value::Array(ours)) => {
                for (element, item) in
                    list.elements().iter().flat_map(|it| ours.iter().map(move |item| (it, item)))
                {
                    copies(element, item).into_iter().for_each(CstNode::remove);
                }
                list.elements().is_empty()
            }
            _ => false,
        };
        if is_empty && theirs.to_string() != before {
            theirs.remove();
        }
    }
}

/// Finds our `item` in one element of a list, even if the person has added a timeout or hooks of
/// their own. Returns the whole element if nothing in it is theirs.
fn copies(element: &CstNode, item: &Value) -> Vec<CstNode> {
    let command = item.pointer("/hooks/0/command").or(item.get("command"));
    let is_ours = |node: &CstNode| {
        node.to_serde_value().is_some_and(|theirs| {
            theirs == *item || command.is_some() && theirs.get("command") == command
        })
    };
    let group = element.as_object().and_then(|group| group.array_value("hooks"));
    let hooks = group.map(|hooks| hooks.elements()).unwrap_or_default();
    if is_ours(element) || !hooks.is_empty() && hooks.iter().all(is_ours) {
        return vec![element.clone()];
    }
    hooks.into_iter().filter(is_ours).collect()
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
    }
}
