//! CatBoost rounds each input to float32 before it compares it with a border. A threshold can include that rounding.

use veronnx_onnx_ir::ElementType;

/// Returns the largest value of `input_type` that rounds to a float32 of at most `border`.
pub(super) fn convert_border(border: f32, input_type: ElementType) -> f64 {
    if input_type == ElementType::F32 || border == f32::INFINITY {
        return border.into();
    }
    // Rounding treats infinity as the power of two that follows the largest float32.
    let limit = 2f64.powi(f32::MAX_EXP);
    let [lower, upper] = [border, border.next_up()].map(|value| f64::from(value).clamp(-limit, limit));
    let midpoint = f64::midpoint(lower, upper);
    if midpoint as f32 > border { midpoint.next_down() } else { midpoint }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn convert_border_for_float64_separates_inputs_like_rounding() {
        let borders = [f32::NEG_INFINITY, f32::MIN, -1.0, -0.0, 0.0, 1e-45, 1.0, 1f32.next_up(), 1.7e9, f32::MAX];
        for border in borders {
            let threshold = convert_border(border, ElementType::F64);
            assert!(threshold as f32 <= border, "{border}");
            assert!(threshold.next_up() as f32 > border, "{border}");
        }
    }
}
