//! Formats users' text for messages, terminals and spreadsheets.

use std::borrow::Cow;

/// The prefix that makes a spreadsheet treat a field as text.
const TEXT_PREFIX: char = '\'';

/// Formats `count` and a `noun` whose plural ends in s.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins the first `max_count` of `count` items.
pub fn format_list(count: usize, max_count: usize, format_item: impl Fn(usize) -> String) -> String {
    let mut items: Vec<_> = (0..count.min(max_count)).map(format_item).collect();
    if count > max_count {
        items.push("…".to_owned());
    }
    items.join(", ")
}

/// Quotes `text` for a message, and truncates it if it is long.
pub(crate) fn quote_text(text: &str) -> String {
    const MAX_CHARACTERS: usize = 80;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("'{}…'", &text[..end]),
        None => format!("'{text}'"),
    }
}

/// Quotes and joins the first few `names` for a message.
pub(crate) fn quote_names(names: &[impl AsRef<str>]) -> String {
    const MAX_NAMES: usize = 12;
    format_list(names.len(), MAX_NAMES, |index| quote_text(names[index].as_ref()))
}

/// Escapes the characters of `text` that a terminal would interpret, or that XML forbids.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let is_control = |character: char| {
        character.is_control()
            || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_control) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_control(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

fn has_formula_prefix(text: &str) -> bool {
    text.trim_start_matches(TEXT_PREFIX).starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err()
}

/// Returns `text` as a CSV field that a spreadsheet does not evaluate.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    if has_formula_prefix(text) { format!("{TEXT_PREFIX}{text}").into() } else { text.into() }
}

/// Reverses [`escape_formula`].
pub fn unescape_formula(field: &str) -> &str {
    field.strip_prefix(TEXT_PREFIX).filter(|text| has_formula_prefix(text)).unwrap_or(field)
}

/// Whether a spreadsheet would evaluate `text` as an expression, a function call or a link.
///
/// Identifiers such as `-Kx9`, `@ada` and `+49 (30) 123` are none of these.
pub(crate) fn is_active_formula(text: &str) -> bool {
    if text.starts_with(TEXT_PREFIX) || !has_formula_prefix(text) {
        return false;
    }
    let has_call_or_link = text.contains(['(', '|', '!']) && text.contains(char::is_alphabetic);
    has_call_or_link || (text.trim_start().starts_with('=') && text.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_control_characters("café\u{1b}[2J\n"), "café\\u{1b}[2J\\n");
    }

    #[test]
    fn formula_escape_round_trips() {
        for (text, field) in [("=1+1", "'=1+1"), ("@x", "'@x"), ("'=1", "''=1"), ("-1.5", "-1.5"), ("'a", "'a")] {
            assert_eq!(escape_formula(text), field);
            assert_eq!(unescape_formula(field), text);
        }
    }

    #[test]
    fn active_formula_excludes_identifiers() {
        for text in ["=1+1", "\t=A1", "@SUM(A1)", "-2+3+cmd|' /C calc'!A0", "+HYPERLINK(\"x\")"] {
            assert!(is_active_formula(text), "{text}");
        }
        for text in ["-Kx9", "@ada", "+49 (30) 123", "-007", "'=1", "a=b"] {
            assert!(!is_active_formula(text), "{text}");
        }
    }
}
