//! Parses numbers with either decimal mark, and checks that a file's marks have only one reading.

use std::borrow::Cow;

use veronnx_onnx_ir::{Error, Result};

use crate::field::parse_float;
use crate::read::DecimalMark;

const REMEDY: &str = "pass --decimal point or --decimal comma";

/// The fields that contain one of the two marks.
#[derive(Clone, Debug)]
struct MarkEvidence {
    /// The first such field, and its line.
    example: String,
    line: usize,
    /// Whether the mark could separate thousands in every such field.
    is_ambiguous: bool,
}

/// What the numbers of a file show about its decimal mark.
#[derive(Clone, Debug, Default)]
pub(super) struct DecimalEvidence {
    point: Option<MarkEvidence>,
    comma: Option<MarkEvidence>,
}

fn merge_evidence(earlier: &mut Option<MarkEvidence>, later: Option<MarkEvidence>) {
    match (earlier, later) {
        (Some(earlier), Some(later)) => earlier.is_ambiguous &= later.is_ambiguous,
        (earlier @ None, later) => *earlier = later,
        (Some(_), None) => {}
    }
}

impl DecimalEvidence {
    /// Adds the evidence of a `later` part of the file, and fails if the file has both marks.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        merge_evidence(&mut self.point, later.point);
        merge_evidence(&mut self.comma, later.comma);
        let (Some(point), Some(comma)) = (&self.point, &self.comma) else { return Ok(()) };
        Err(Error::input(format_args!(
            "line {} has '{}' and line {} has '{}', so the decimal mark is ambiguous: {REMEDY}",
            point.line, point.example, comma.line, comma.example
        )))
    }

    /// Fails if the mark could separate thousands throughout the file.
    pub fn check_complete(&self) -> Result<()> {
        match self.point.iter().chain(&self.comma).find(|evidence| evidence.is_ambiguous) {
            Some(MarkEvidence { example, line, .. }) => Err(Error::input(format_args!(
                "line {line}: '{example}' may have a decimal mark or a thousands separator: {REMEDY}"
            ))),
            None => Ok(()),
        }
    }
}

/// Whether `integer_part` has `mark` before each group of three digits, as `12,345,678` has commas.
fn has_thousands_groups(integer_part: &str, mark: char) -> bool {
    let Some((first, others)) = integer_part.trim_start_matches(['-', '+']).split_once(mark) else { return false };
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_valid_start = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
    is_valid_start && others.split(mark).all(|group| group.len() == 3 && is_digits(group))
}

/// Rewrites a number with the given decimal `mark` to have a point and no thousands separators.
fn normalize_with_mark(field: &str, mark: DecimalMark) -> Option<Cow<'_, str>> {
    let [decimal, thousands] = if mark == DecimalMark::Point { ['.', ','] } else { [',', '.'] };
    let integer_part = field.split_once(decimal).map_or(field, |(integer_part, _)| integer_part);
    if !field.contains(thousands) {
        return Some(if field.contains(',') { field.replace(',', ".").into() } else { field.into() });
    }
    let is_valid = has_thousands_groups(integer_part, thousands) && !field[integer_part.len()..].contains(thousands);
    is_valid.then(|| field.replace(thousands, "").replace(',', ".").into())
}

/// Whether `field` is a number with either decimal mark, a boolean or a missing value.
pub(super) fn is_number(field: &str) -> bool {
    let is_number_with =
        |mark| normalize_with_mark(field.trim(), mark).is_some_and(|text| parse_float(&text).is_some());
    is_number_with(DecimalMark::Point) || is_number_with(DecimalMark::Comma)
}

/// Interprets the decimal marks in one chunk.
pub(super) struct DecimalParser {
    /// The mark that the user has chosen.
    mark: Option<DecimalMark>,
    /// Spreadsheets separate fields by semicolons where the comma is the decimal mark.
    is_comma_locale: bool,
    /// Whether a further number with a point would add no evidence.
    pub is_point_settled: bool,
    pub evidence: DecimalEvidence,
}

impl DecimalParser {
    pub fn new(mark: Option<DecimalMark>, separator: u8) -> Self {
        let is_point_settled = mark == Some(DecimalMark::Point);
        Self { mark, is_comma_locale: separator == b';', is_point_settled, evidence: DecimalEvidence::default() }
    }

    /// Returns `field` with a decimal point, or unchanged if it is not a number with a mark.
    pub fn normalize<'a>(&mut self, field: &'a str, line: usize) -> Result<Cow<'a, str>, String> {
        let field = field.trim();
        let has_comma = field.contains(',');
        if !has_comma && (self.is_point_settled || !field.contains('.') || crate::field::is_missing_number(field)) {
            return Ok(field.into());
        }
        if let Some(mark) = self.mark {
            let name = if mark == DecimalMark::Point { "point" } else { "comma" };
            return normalize_with_mark(field, mark)
                .ok_or_else(|| format!("'{field}' is not a number with a decimal {name}"));
        }
        let normalized = if has_comma { Cow::Owned(field.replace(',', ".")) } else { Cow::Borrowed(field) };
        if parse_float(&normalized).is_none() {
            return if is_number(field) {
                Err(format!("'{field}' has thousands separators: {REMEDY}"))
            } else {
                Ok(field.into())
            };
        }
        let (evidence, mark) =
            if has_comma { (&mut self.evidence.comma, ',') } else { (&mut self.evidence.point, '.') };
        let is_ambiguous = has_comma != self.is_comma_locale && has_thousands_groups(field, mark);
        let evidence = evidence.get_or_insert_with(|| MarkEvidence { example: field.to_owned(), line, is_ambiguous });
        evidence.is_ambiguous &= is_ambiguous;
        self.is_point_settled |= !has_comma && !is_ambiguous;
        Ok(normalized)
    }
}
