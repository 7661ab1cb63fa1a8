//! Fused operators that only the CPU implements, and the passes that create them.

pub(crate) mod columns;
pub(crate) mod dense;
pub(crate) mod elementwise;
mod forests;
pub(crate) mod key_lookup;
pub(crate) mod knn;
pub(crate) mod layout;
pub(crate) mod row_program;
pub(crate) mod scaled_mat_mul;
pub(crate) mod tf_idf;

use veronnx_onnx_ir::{TypedModel, Value};
use veronnx_runtime::Device;
use veronnx_runtime::passes::{self, FusionPattern};

const PATTERNS: [FusionPattern; 10] = [
    FusionPattern::new("conv_constant_filters", layout::conv::match_constant_filters),
    FusionPattern::new("conv_batch_normalization", layout::conv::match_batch_normalization),
    FusionPattern::new("conv_activation", layout::conv::match_activation),
    FusionPattern::new("mat_mul_integer_scale", scaled_mat_mul::match_scale),
    FusionPattern::new("mat_mul_integer_bias", scaled_mat_mul::match_bias),
    FusionPattern::new("key_lookup", key_lookup::match_lookup),
    FusionPattern::new("dense_bias", dense::match_bias),
    FusionPattern::new("dense_activation", dense::match_activation),
    FusionPattern::new("knn", knn::match_top_k),
    FusionPattern::new("cast_forest", forests::match_widening_cast),
];

/// Applies the CPU's fusions to `model`. `host` evaluates operators at load time.
pub(crate) fn apply_fusions(host: &dyn Device<Value>, model: &mut TypedModel) {
    passes::apply_patterns(model, "fuse_cpu_patterns", &PATTERNS);
    passes::remove_dead_nodes(model);
    passes::apply_patterns(model, "fuse_text_pipelines", &tf_idf::PATTERNS);
    passes::remove_dead_nodes(model);
    forests::merge_sibling_forests(model);
    passes::fuse_one_hot_columns(model);
    passes::remove_dead_nodes(model);
    passes::fuse_forest_heads(model, host);
    row_program::fuse_regions(host, model);
    layout::convert_to_channels_last(model);
    passes::fuse_elementwise(model);
    passes::remove_dead_nodes(model);
}
