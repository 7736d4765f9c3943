//! Finds the values that a plugin can take out of one value of a Secret.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};

use super::Setting;

/// A longer text is not taken apart. The API server stores no larger Secret.
const LARGEST_DOCUMENT: usize = 1 << 20;
/// A leaf may be a document itself, such as a JSON key file among a chart's values. This many levels are taken apart.
const MOST_LEVELS: usize = 3;

type Leaf = (Setting, String);

/// The leaves of a YAML or JSON text, each with its setting. A text that is neither has none. `whole` is the setting
/// of the text.
pub(super) fn leaves(whole: Setting, text: &str) -> Vec<Leaf> {
    if text.len() > LARGEST_DOCUMENT {
        return Vec::new();
    }
    let mut found = Vec::new();
    add_document(whole, text.trim_start_matches('\u{feff}'), &mut found);
    let mut visited = 0;
    for _ in 1..MOST_LEVELS {
        let mut inner = Vec::new();
        for (setting, leaf) in &found[visited..] {
            add_document(*setting, leaf, &mut inner);
        }
        visited = found.len();
        found.append(&mut inner);
    }
    found.extend(set_by(text.trim()).into_iter().map(|it| (whole, it)));
    found
}

/// The values that Helm's `--set` and Flux's `targetPath` make of a text with quotes, escapes or a list in braces.
fn set_by(text: &str) -> Vec<String> {
    let unquoted = text.trim_matches(['"', '\'']);
    let mut values = vec![unquoted.to_owned(), unescaped(unquoted)];
    let list = unquoted
        .strip_prefix('{')
        .and_then(|it| it.strip_suffix('}'));
    if let Some(list) = list.filter(|it| !it.contains(':')) {
        values.extend(list.split(',').map(unescaped));
    }
    values.retain(|value| value != text && !value.contains('\n'));
    values
}

/// Drops each backslash that escapes the character after it.
fn unescaped(text: &str) -> String {
    let parts: Vec<_> = text.split(r"\\").map(|it| it.replace('\\', "")).collect();
    parts.join(r"\")
}

fn add_document(whole: Setting, text: &str, found: &mut Vec<Leaf>) {
    let may_have_leaves =
        |text: &str| text.contains(':') || text.trim_start().starts_with(['"', '\'', '[', '-']);
    if may_have_leaves(text) && !add_parsed(whole, text, found) {
        // The plugin's parser may be more lenient, so each line is tried by itself.
        for line in text.lines().filter(|line| may_have_leaves(line)) {
            add_parsed(whole, line.trim().trim_end_matches(','), found);
        }
    }
}

/// A map or a list that has begun and not ended.
struct Open {
    setting: Setting,
    is_map: bool,
    /// For a map whose next node is a value: the setting of that value.
    entry: Option<Setting>,
}

/// Adds the leaves up to the first syntax error. Returns whether there was none.
fn add_parsed(whole: Setting, text: &str, found: &mut Vec<Leaf>) -> bool {
    let mut parser = Parser::new_from_str(text);
    let mut open = Vec::<Open>::new();
    let mut anchored = HashMap::new();
    // Aliases may repeat no more than the text's own length, since each is a copy.
    let mut room_for_aliases = text.len();
    while let Some(event) = parser.next_event() {
        let Ok((event, _)) = event else {
            return false;
        };
        let (scalar, opens_map) = match event {
            // A bare text is no document.
            Event::Scalar(_, ScalarStyle::Plain, ..) if open.is_empty() => continue,
            Event::Scalar(scalar, _, anchor, _) => {
                if anchor != 0 {
                    anchored.insert(anchor, scalar.to_string());
                }
                (Some(scalar.into_owned()), None)
            }
            Event::Alias(anchor) => {
                let scalar = anchored.get(&anchor);
                let scalar = scalar.filter(|it| it.len() <= room_for_aliases).cloned();
                room_for_aliases -= scalar.as_ref().map_or(0, String::len);
                (scalar, None)
            }
            Event::MappingStart(..) => (None, Some(true)),
            Event::SequenceStart(..) => (None, Some(false)),
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                continue;
            }
            Event::StreamEnd => break,
            _ => continue,
        };

        let (setting, is_key) = match open.last_mut() {
            None => (whole, false),
            Some(list) if !list.is_map => (list.setting, false),
            Some(map) => match map.entry.take() {
                Some(entry) => (entry, false),
                None => {
                    map.entry = Some(map.setting.within(scalar.as_deref().unwrap_or_default()));
                    (map.setting, true)
                }
            },
        };
        found.extend(scalar.filter(|_| !is_key).map(|leaf| (setting, leaf)));
        open.extend(opens_map.map(|is_map| Open {
            setting,
            is_map,
            entry: None,
        }));
    }
    true
}
