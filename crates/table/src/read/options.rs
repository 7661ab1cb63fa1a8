//! The options that settle what a data file leaves ambiguous.

use serde::{Deserialize, Serialize};

use crate::format::Format;

/// How data files are read. By default, whatever a file leaves ambiguous is an error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
pub struct ReadOptions {
    /// The columns that hold the inputs, in order, separated by commas. Without a header, their numbers from 1
    #[cfg_attr(feature = "clap", arg(long, value_delimiter = ',', value_name = "COLUMNS", help_heading = HEADING))]
    pub columns: Vec<String>,
    /// The format of the input files [default: by extension; without one, by content]
    #[cfg_attr(feature = "clap", arg(long, ignore_case = true, help_heading = HEADING))]
    pub format: Option<Format>,
    /// Whether the first row of a CSV file names its columns
    #[cfg_attr(feature = "clap", arg(long, default_value = "auto", ignore_case = true, help_heading = HEADING))]
    pub header: HeaderMode,
    /// The character between the fields of a CSV file, or `tab` [default: detected]
    #[cfg_attr(feature = "clap", arg(long, value_name = "CHARACTER", value_parser = parse_separator, help_heading = HEADING))]
    pub separator: Option<u8>,
    /// The decimal mark of a CSV file. The other mark may then separate thousands [default: detected]
    #[cfg_attr(feature = "clap", arg(long, ignore_case = true, help_heading = HEADING))]
    pub decimal: Option<DecimalMark>,
    /// The encoding of a text file that has no byte-order mark, such as windows-1252 [default: UTF-8]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME", help_heading = HEADING))]
    pub encoding: Option<String>,
    /// Whether a CSV line of only separators is a row of missing values
    #[cfg_attr(feature = "clap", arg(long, ignore_case = true, help_heading = HEADING))]
    pub empty_rows: Option<KeepOrSkip>,
    /// Whether the spaces after a CSV separator belong to the field
    #[cfg_attr(feature = "clap", arg(long, ignore_case = true, help_heading = HEADING))]
    pub leading_spaces: Option<KeepOrSkip>,
    /// Whether a last CSV line that starts with "Total" is a row
    #[cfg_attr(feature = "clap", arg(long, ignore_case = true, help_heading = HEADING))]
    pub total_row: Option<KeepOrSkip>,
}

#[cfg(feature = "clap")]
const HEADING: &str = "Options for reading tables";

#[cfg(feature = "clap")]
fn parse_separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r' | b'.' | b'+' | b'-') && !byte.is_ascii_alphanumeric() => {
            Ok(byte)
        }
        _ => Err("expected `tab`, or one ASCII character that cannot be a quote or part of a number"),
    }
}

/// Whether the first row of a CSV file names its columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[expect(missing_docs, reason = "clap would print one line of help for each value")]
pub enum HeaderMode {
    #[default]
    Auto,
    Yes,
    No,
}

/// The character between the integer part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[expect(missing_docs, reason = "clap would print one line of help for each value")]
pub enum DecimalMark {
    Point,
    Comma,
}

/// Whether an ambiguous part of a file is data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[expect(missing_docs, reason = "clap would print one line of help for each value")]
pub enum KeepOrSkip {
    Keep,
    Skip,
}
