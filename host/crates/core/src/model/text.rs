//! Helpers for text: making a plugin's text safe for a terminal, a log or a status, checking names,
//! and wording messages.

/// Replaces control characters and bidirectional overrides, so that the text cannot move a cursor
/// or forge a log line.
pub fn printable(text: &str) -> String {
    let replace = |c: char| match c {
        '\n' | '\t' | '\r' => ' ',
        c if c.is_control() || is_bidi_control(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.trim_end().chars().map(replace).collect()
}

/// Whether the character changes the direction in which the text after it is shown.
pub fn is_bidi_control(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes the text [`printable`], and cuts it to at most `limit` bytes. Cut text ends in `…`.
pub fn clipped(text: &str, limit: usize) -> String {
    let mut text = printable(text);
    if text.len() > limit {
        let room = limit.saturating_sub('…'.len_utf8());
        text.truncate(text.floor_char_boundary(room));
        text.push('…');
    }
    text
}

/// Whether the word is valid as the reason of a condition or an event.
pub fn is_reason(word: &str) -> bool {
    word.len() <= 128
        && word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether the name is a DNS label, as most names in Kubernetes must be.
pub fn is_label(name: &str) -> bool {
    name.len() <= 63 && is_name_part(name)
}

/// Like [`is_label`], but with no limit on the length.
pub fn is_name_part(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !name.is_empty()
        && name.chars().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Lists the first few items and counts the rest, as in "a, b, c and 2 more".
pub fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Formats a number with its noun, as in "1 child" or "1,204 children".
pub fn count(number: impl ToString, one: &str, many: &str) -> String {
    let mut digits = number.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    format!("{digits} {}", if digits == "1" { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_defused_and_long_text_is_cut_between_characters() {
        assert_eq!(printable("a\x1b[2Jb\nc\n"), "a\u{fffd}[2Jb c");
        assert_eq!(clipped("ééééé", 8), "éé…");
        assert_eq!(some_of(1..=5), "1, 2, 3 and 2 more");
        assert_eq!(
            [
                count(1, "a", "b"),
                count(999, "a", "b"),
                count(1_234_567, "a", "b")
            ],
            ["1 a", "999 b", "1,234,567 b"]
        );
    }
}
