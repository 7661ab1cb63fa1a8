//! Transforms that prepare features.
//!
//! Each reads one column and outputs one, unless stated otherwise. Arithmetic uses the
//! [precision](crate::ColumnType::precision) of the column.

mod columns;
mod encode;
mod impute;
mod normalize;
mod scale;
mod statistics;

pub use columns::{Cast, Concatenate, Select};
pub use encode::{LabelEncode, OneHot};
pub use impute::Impute;
pub use normalize::Normalize;
pub use scale::Scale;
