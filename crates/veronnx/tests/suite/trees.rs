//! The tree engines compared with the reference traversal, and that with the operator's definition.

use std::num::NonZeroUsize;

use proptest::prelude::*;
use veronnx::{Backend, BackendKind, LoadOptions, Value};
use veronnx_runtime_cpu::{Cpu, CpuOptions, SimdLevel};

use crate::forests::{RandomForest, arbitrary_forest_config};
use crate::support::{load_session, seeded_config};

/// Batch sizes near the points where the engine, the vector count or the block count changes.
const BATCH_SIZES: [usize; 7] = [1, 2, 11, 17, 65, 257, 600];

fn take_first_rows(value: &Value, row_count: usize) -> Value {
    value.tensor().unwrap().take(0, &(0..row_count).collect::<Vec<_>>()).unwrap().into()
}

proptest! {
    #![proptest_config(seeded_config(30, 600))]

    #[test]
    fn reference_traversal_matches_float64_sum(config in arbitrary_forest_config(any::<bool>())) {
        let mut forest = RandomForest::new(config);
        let rows = forest.draw_rows(100);
        let outputs = load_session(BackendKind::CpuPlain, &forest.build_model()).run(std::slice::from_ref(&rows))?;
        let rounding = if config.is_double { 0.0 } else { f64::from(f32::EPSILON) / 2.0 };
        for (actual, (expected, magnitude)) in outputs[0].tensor()?.to_numbers::<f64>()?.iter().zip(forest.compute_expected_scores(&rows)) {
            prop_assert!((actual - expected).abs() <= rounding * expected.abs() + 1e-12 * magnitude, "{actual} is not {expected}");
        }
    }

    #[test]
    fn tree_scores_are_independent_of_batch_size_threads_and_simd_level(config in arbitrary_forest_config(any::<bool>())) {
        let mut forest = RandomForest::new(config);
        let model = forest.build_model();
        let rows = forest.draw_rows(BATCH_SIZES[BATCH_SIZES.len() - 1]);
        let expected = load_session(BackendKind::CpuPlain, &model).run(std::slice::from_ref(&rows))?;
        for (simd, thread_count) in SimdLevel::available().into_iter().zip([3, 1].into_iter().cycle()) {
            let cpu = Cpu::new(CpuOptions { threads: NonZeroUsize::new(thread_count), simd: Some(simd), is_reference: false })?;
            let session = cpu.backend().load(&model, LoadOptions::default())?;
            for row_count in BATCH_SIZES {
                let actual = session.run(&[take_first_rows(&rows, row_count)])?;
                prop_assert!(actual[0] == take_first_rows(&expected[0], row_count), "{row_count} rows differ with {simd}");
            }
        }
    }
}
