//! Reads LightGBM's text format, in versions 2 to 4.

mod alignment;
mod category_lists;
mod columns;
mod document;
mod ensemble;
mod features;
mod linear_leaves;
mod objective;
#[cfg(test)]
mod tests;
mod tree;

use veronnx_onnx_ir::{Error, Result};

use self::document::{Document, Section, quote_excerpt};
use self::ensemble::Ensemble;
use self::tree::Tree;
use crate::booster::{Booster, Link};
use crate::options::{Options, Precision};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const SUPPORTED_VERSIONS: [&str; 3] = ["v2", "v3", "v4"];

pub(crate) fn has_signature(content: &[u8]) -> bool {
    let content = strip_byte_order_mark(content).trim_ascii_start();
    content.strip_prefix(b"tree").is_some_and(|suffix| suffix.first().is_none_or(u8::is_ascii_whitespace))
}

pub(crate) fn read_booster(content: &[u8], options: &Options) -> Result<Booster> {
    // LightGBM copies feature names from a data file in that file's encoding. All other text is ASCII.
    let text = String::from_utf8_lossy(strip_byte_order_mark(content));
    let document = Document::parse(&text)?;
    let header = &document.header;
    check_version(header)?;

    let column_count = (header.get_field("max_feature_idx")?.parse_value::<u32>()? as usize).saturating_add(1);
    let score_count = parse_score_count(&document)?;
    let (task, mut link) = objective::parse_objective(header.find_field("objective"), score_count)?;

    let mut trees: Vec<_> = document.trees.iter().map(|tree| Tree::parse(tree, column_count)).collect::<Result<_>>()?;
    let columns = columns::parse_columns(&document, column_count, &trees, options)?;
    // A file holds no best iteration, since LightGBM saves only the trees up to it.
    if let Some(iteration_count @ 1..) = options.iteration_count {
        trees.truncate(iteration_count.saturating_mul(score_count));
    }
    // The raw scores of a random forest are sums. Only its predictions use the average.
    if header.find_field("average_output").is_some() {
        link = Link::Averaged { iteration_count: trees.len() / score_count, link: Box::new(link) };
    }

    Ok(Booster {
        column_count,
        columns,
        default_input_type: Precision::Float64,
        scorer: Box::new(Ensemble { trees, score_count, column_count, flushes_to_zero: !options.is_csr_input }),
        score_count,
        link,
        task,
        class_labels: None,
    })
}

fn strip_byte_order_mark(content: &[u8]) -> &[u8] {
    content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content)
}

fn check_version(header: &Section<'_>) -> Result<()> {
    let field = header.get_field("version")?;
    if SUPPORTED_VERSIONS.contains(&field.value) {
        return Ok(());
    }
    let message = format!("{} is none of {}", quote_excerpt(field.value), SUPPORTED_VERSIONS.join(", "));
    Err(field.locate_error(Error::unsupported(message)))
}

/// Returns the number of raw scores per row. Fails unless the trees form one or more complete iterations.
fn parse_score_count(document: &Document<'_>) -> Result<usize> {
    let class_count = document.header.get_field("num_class")?.parse_positive_count()?;
    let field = document.header.get_field("num_tree_per_iteration")?;
    let score_count = field.parse_positive_count()?;
    if score_count != class_count {
        return Err(field.create_mismatch_error(format_args!("{class_count}, as in num_class"), score_count));
    }

    let tree_count = document.trees.len();
    if tree_count == 0 {
        return Err(field.locate_error(Error::unsupported("the model has no trees")));
    }
    if !tree_count.is_multiple_of(score_count) {
        return Err(field.create_mismatch_error(format_args!("a divisor of the tree count {tree_count}"), score_count));
    }
    Ok(score_count)
}
