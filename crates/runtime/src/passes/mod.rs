//! Graph passes: rewrites of a typed graph that preserve its outputs.

mod constants;
mod dead_nodes;
mod distances;
mod duplicates;
mod elementwise;
mod forest_heads;
mod forest_sums;
mod forests;
mod identities;
mod layers;
mod one_hot_forests;
mod patterns;
mod replacements;
mod simplify;
#[cfg(test)]
mod tests;

pub use dead_nodes::remove_dead_nodes;
pub use elementwise::fuse_elementwise;
pub use forest_heads::fuse_forest_heads;
pub use one_hot_forests::fuse_one_hot_columns;
pub use patterns::{Fusion, FusionPattern, PatternContext, apply_patterns, get_operator, match_operator};
pub use replacements::ValueReplacements;
pub use simplify::{remove_zip_maps, simplify_model};
use veronnx_onnx_ir::{TypedModel, Value};

use self::constants::ConstantBranches;
use crate::device::Device;
pub use crate::invoke::evaluate;

const PORTABLE_PATTERNS: [FusionPattern; 5] = [
    FusionPattern::new("distance_scan", distances::match_scan),
    FusionPattern::new("distance_sqrt", distances::match_sqrt),
    FusionPattern::new("gather_forest", forests::match_gather),
    FusionPattern::new("layer_normalization", layers::match_layer_normalization),
    FusionPattern::new("softmax", layers::match_softmax),
];

/// Applies the passes whose result has only standard ONNX operators. `host` computes the constants.
pub fn optimize(model: &mut TypedModel, host: &dyn Device<Value>) -> ValueReplacements {
    apply_standard_passes(model, host, ConstantBranches::Inline)
}

fn apply_standard_passes(
    model: &mut TypedModel,
    host: &dyn Device<Value>,
    branches: ConstantBranches,
) -> ValueReplacements {
    let mut replacements = ValueReplacements::default();
    remove_dead_nodes(model);
    constants::fold_constants(model, host, branches);
    identities::remove_identities(model, &mut replacements);
    duplicates::merge_duplicates(model, &mut replacements);
    // Folding a Shape node leaves the producers of its input unused.
    remove_dead_nodes(model);
    replacements
}

/// Applies the fusions whose operators any device may implement. They change outputs only by rounding.
pub fn apply_portable_fusions(model: &mut TypedModel, host: &dyn Device<Value>) {
    apply_patterns(model, "fuse_portable_patterns", &PORTABLE_PATTERNS);
    remove_dead_nodes(model);
    forests::fold_into_leaves(model, host);
    remove_dead_nodes(model);
    forest_sums::merge_forest_sums(model);
    remove_dead_nodes(model);
    apply_patterns(model, "merge_tree_copies", &[FusionPattern::new("tree_copies", forests::match_tree_copies)]);
}
