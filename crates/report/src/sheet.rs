//! A spreadsheet that serializes to CSV and xlsx.

use std::collections::HashMap;

use rust_xlsxwriter::{Color, Format, Workbook, XlsxError};
use veronnx_onnx_ir::{Error, Result};
use veronnx_validate::text::{escape_control_characters, escape_formula};

use crate::format::format_optional;

/// Excel's limit on the number of characters in one field.
const MAX_XLSX_FIELD_LENGTH: usize = 32_767;
const MAX_XLSX_COLUMN_PIXELS: u32 = 400;
const SUCCESS_COLOR: Color = Color::RGB(0xd9_f2_de);
const FAILURE_COLOR: Color = Color::RGB(0xfc_d9_d6);

/// The value in one column of one row.
#[derive(Clone)]
pub(crate) enum Field {
    Text(String),
    Number(f64),
    /// Text whose background colour in xlsx indicates success or failure.
    Outcome {
        text: String,
        is_success: bool,
    },
}

impl Field {
    /// `None` is an empty field.
    pub fn from_text(value: Option<impl ToString>) -> Self {
        Self::Text(format_optional(value))
    }

    /// NaN and infinities become text, because xlsx cannot store them as numbers.
    pub fn from_number(value: Option<f64>) -> Self {
        match value {
            Some(number) if number.is_finite() => Self::Number(number),
            _ => Self::from_text(value),
        }
    }

    pub fn from_count(count: Option<usize>) -> Self {
        Self::from_number(count.map(|count| count as f64))
    }

    pub fn to_text(&self) -> String {
        match self {
            Self::Text(text) | Self::Outcome { text, .. } => text.clone(),
            Self::Number(number) if number.fract() == 0.0 && number.abs() < 1e15 => number.to_string(),
            Self::Number(number) => format!("{number:?}"),
        }
    }
}

/// The fields of one row, each with the heading of its column.
pub(crate) type Record = Vec<(String, Field)>;

pub(crate) fn create_record<const N: usize>(fields: [(&str, Field); N]) -> Record {
    fields.map(|(heading, field)| (heading.to_owned(), field)).into()
}

pub(crate) struct Sheet {
    headings: Vec<String>,
    /// A row may be shorter than `headings`.
    rows: Vec<Vec<Option<Field>>>,
}

impl Sheet {
    /// The columns are in the order in which their headings first appear in `records`.
    pub fn from_records(records: impl IntoIterator<Item = Record>) -> Self {
        let mut headings = Vec::new();
        let mut column_indices = HashMap::new();
        let mut rows = Vec::new();
        for record in records {
            let mut row = Vec::new();
            for (heading, field) in record {
                let column = *column_indices.entry(heading).or_insert_with_key(|heading| {
                    headings.push(heading.clone());
                    headings.len() - 1
                });
                row.resize(row.len().max(column + 1), None);
                row[column] = Some(field);
            }
            rows.push(row);
        }
        Self { headings, rows }
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let headings = self.headings.iter().map(|heading| escape_formula(heading).into_owned());
        writer.write_record(headings).map_err(Error::input)?;
        for row in &self.rows {
            let fields = (0..self.headings.len()).map(|column| {
                let text = row.get(column).and_then(Option::as_ref).map(Field::to_text).unwrap_or_default();
                escape_formula(&escape_control_characters(&text)).into_owned()
            });
            writer.write_record(fields).map_err(Error::input)?;
        }
        writer.into_inner().map_err(Error::input)
    }

    pub fn to_xlsx(&self) -> Result<Vec<u8>> {
        self.build_workbook().and_then(|mut workbook| workbook.save_to_buffer()).map_err(Error::input)
    }

    fn build_workbook(&self) -> Result<Workbook, XlsxError> {
        let mut workbook = Workbook::new();
        let worksheet = workbook.add_worksheet().set_name("Summary")?;
        worksheet.write_row_with_format(0, 0, &self.headings, &Format::new().set_bold())?;

        let success_format = Format::new().set_background_color(SUCCESS_COLOR);
        let failure_format = Format::new().set_background_color(FAILURE_COLOR);
        for (row_index, row) in (1..).zip(&self.rows) {
            for (column, field) in (0..).zip(row) {
                match field {
                    Some(Field::Number(number)) => worksheet.write_number(row_index, column, *number)?,
                    Some(Field::Text(text)) => worksheet.write_string(row_index, column, to_xlsx_text(text))?,
                    Some(Field::Outcome { text, is_success }) => {
                        let format = if *is_success { &success_format } else { &failure_format };
                        worksheet.write_string_with_format(row_index, column, to_xlsx_text(text), format)?
                    }
                    None => continue,
                };
            }
        }

        worksheet.autofilter(0, 0, self.rows.len() as u32, self.headings.len().saturating_sub(1) as u16)?;
        worksheet.set_freeze_panes(1, 1)?.set_autofit_max_width(MAX_XLSX_COLUMN_PIXELS).autofit();
        Ok(workbook)
    }
}

fn to_xlsx_text(text: &str) -> String {
    escape_control_characters(text).chars().take(MAX_XLSX_FIELD_LENGTH).collect()
}
