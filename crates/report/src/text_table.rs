//! Column-aligned tables for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use veronnx_validate::text::escape_control_characters;

/// The prefix of a heading whose column is right-aligned.
const RIGHT_ALIGN_PREFIX: char = '>';
/// The number of spaces between columns.
const COLUMN_GAP: u16 = 2;

/// Formats `rows` in columns under `headings`, and omits the columns that are empty in every row.
///
/// A column is right-aligned if its heading starts with `>`.
pub fn format_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let visible_columns: Vec<_> = (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();

    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(visible_columns.iter().map(|&column| headings[column].trim_start_matches(RIGHT_ALIGN_PREFIX)));
    for row in &rows {
        let fields: Vec<_> = visible_columns.iter().map(|&column| escape_control_characters(&row[column])).collect();
        table.add_row(fields);
    }
    for (column, &index) in table.column_iter_mut().zip(&visible_columns) {
        column.set_padding((0, COLUMN_GAP));
        if headings[index].starts_with(RIGHT_ALIGN_PREFIX) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Like [`format_table`], but shortens the widest left-aligned columns until a line has at most `max_width` characters.
pub(crate) fn format_table_within<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    max_width: usize,
) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|field| escape_control_characters(&field).into_owned())).collect();
    let heading_widths = headings.map(|heading| heading.trim_start_matches(RIGHT_ALIGN_PREFIX).chars().count());
    let mut widths: [usize; N] = std::array::from_fn(|column| {
        let field_width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        if field_width == 0 { 0 } else { field_width.max(heading_widths[column]) }
    });

    let gap = usize::from(COLUMN_GAP);
    let padded_width: usize = widths.iter().filter(|&&width| width > 0).map(|width| width + gap).sum();
    let excess_width = padded_width.saturating_sub(gap).saturating_sub(max_width);
    for _ in 0..excess_width {
        let can_shrink = |&column: &usize| {
            !headings[column].starts_with(RIGHT_ALIGN_PREFIX) && widths[column] > heading_widths[column]
        };
        let Some(widest_column) = (0..N).filter(can_shrink).max_by_key(|&column| widths[column]) else { break };
        widths[widest_column] -= 1;
    }

    let shortened_rows =
        rows.iter().map(|row| std::array::from_fn(|column| elide_middle(&row[column], widths[column])));
    format_table(headings, shortened_rows)
}

/// Keeps both ends of `text`, because node names often differ only in their suffix.
fn elide_middle(text: &str, max_width: usize) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= max_width {
        return text.to_owned();
    }
    let head = &characters[..(max_width - 1) / 2];
    let tail = &characters[characters.len() - max_width / 2..];
    head.iter().chain(&['…']).chain(tail).collect()
}
