//! `ai.veronnx.CatBoostHash`, the only operator of veronnx's own domain.

use super::prelude::*;
use crate::city_hash::compute_city_hash;

/// Maps each string to the int64 hash by which CatBoost identifies it as a category.
#[derive(Debug, PartialEq)]
pub struct CatBoostHash;

impl CatBoostHash {
    /// Returns the low 32 bits of the CityHash64 1.0 of the UTF-8 bytes of `text`, sign-extended.
    pub fn hash_text(text: &str) -> i64 {
        i64::from(compute_city_hash(text.as_bytes()) as i32)
    }
}

impl Operator for CatBoostHash {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Elementwise
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        true
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(inputs.tensor(0)?.with_element_type(ElementType::I64))
    }
}

#[cfg(test)]
mod tests {
    use super::CatBoostHash;
    use crate::ops::test_support::assert_inferred_outputs;

    #[test]
    fn catboost_hash_of_strings_infers_int64() {
        assert_inferred_outputs(&[("ai.veronnx.CatBoostHash string[N, 3]", "int64[N, 3]")]);
    }

    #[test]
    fn hash_text_of_each_length_class_matches_catboost() {
        let text = "abcdefghijklmnopqrstuvwxyz".repeat(8);
        // CatBoost 1.2.10 lists these hashes under `cat_features_hash` in a JSON model.
        let cases = [
            (0, 797_982_799),
            (1, -805_065_478),
            (3, 978_243_121),
            (4, 345_588_365),
            (8, -24_192_233),
            (9, -1_275_414_319),
            (16, -2_143_989_055),
            (17, 322_581_478),
            (32, -879_645_238),
            (33, 2_090_669_265),
            (64, -1_430_035_037),
            (65, 960_544_654),
            (128, -142_409_658),
            (129, 428_109_503),
            (200, 95_613_283),
        ];
        for (length, expected) in cases {
            assert_eq!(CatBoostHash::hash_text(&text[..length]), expected, "length {length}");
        }
    }
}
