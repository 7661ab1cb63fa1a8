//! Formats validation results, model statistics, diffs, profiles and benchmarks.
//!
//! Each public module formats one kind of data. `format_text` returns text for a terminal, and the `render_*`
//! functions return the content of a file.
#![forbid(unsafe_code)]

pub mod benchmark;
pub mod diff;
mod format;
pub mod profile;
pub mod results;
mod sheet;
pub mod statistics;
mod templates;
mod text_table;

pub use format::format_duration;
pub use text_table::format_table;
