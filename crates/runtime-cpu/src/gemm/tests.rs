//! Compares the packed products with naive loops.

use veronnx_onnx_ir::ElementType;

use super::*;
use crate::context::CpuOptions;
use crate::conversion::cast;
use crate::simd::SimdLevel;

fn create_context(simd: SimdLevel) -> CpuContext {
    CpuContext::new(CpuOptions { simd: Some(simd), ..CpuOptions::default() }).unwrap()
}

/// The operands are small integers, so every sum is exact and the results can be compared for equality.
fn assert_matches_naive_product<T: Real>(simd: SimdLevel, row_count: usize, inner_size: usize, column_count: usize) {
    let to_small_integer = |seed: usize| T::from_f64((seed % 11) as f64 - 5.0);
    let get_weight = |row: usize, column: usize| to_small_integer(row * 7 + column * 3);
    let panels = Panels::new(inner_size, column_count, get_weight, to_small_integer);
    let rows = Vec::from_iter((0..row_count * inner_size).map(to_small_integer));
    let compute_expected = |compute_term: fn(T, T) -> T| -> Vec<T> {
        let compute_element = |row, column| {
            let terms = (0..inner_size).map(|k| compute_term(rows[row * inner_size + k], get_weight(k, column)));
            terms.fold(to_small_integer(column), |sum, term| sum + term)
        };
        (0..row_count * column_count).map(|index| compute_element(index / column_count, index % column_count)).collect()
    };

    let mut output = vec![T::nan(); row_count * column_count];
    panels.multiply(simd.level(), &rows, &mut output);
    assert_eq!(output, compute_expected(|x, weight| x * weight), "{simd}");

    let cpu = create_context(simd);
    let row_offsets = (0..row_count).map(|row| row * inner_size).collect();
    let patches = Patches { values: &rows, row_offsets, segment_offsets: vec![0] };
    let mut blocked_output = vec![T::nan(); row_count * column_count];
    panels.multiply_patches(&cpu, &RunControl::default(), &patches, &mut blocked_output, 0, &|_| {}).unwrap();
    assert_eq!(blocked_output, output, "{simd}");

    panels.compute_squared_distances(simd.level(), &rows, &mut output);
    assert_eq!(output, compute_expected(|x, weight| (x - weight) * (x - weight)), "{simd}");
}

#[test]
fn float_product_matches_naive_loop_for_all_tile_shapes() {
    for simd in SimdLevel::available() {
        for (row_count, inner_size, column_count) in [
            (1, 1, 1),
            (27, 3, 2),
            (5, 70, 3),
            (13, 5, 9),
            (6, 0, 16),
            (8, 20, 33),
            (12, 9, 117),
            (9, 1100, 70),
            (7, 16500, 18),
        ] {
            assert_matches_naive_product::<f32>(simd, row_count, inner_size, column_count);
            assert_matches_naive_product::<f64>(simd, row_count, inner_size, column_count);
        }
    }
}

fn create_byte_tensor(shape: &[usize], element_type: ElementType, seed: usize) -> Tensor {
    let bytes = (0..shape.iter().product()).map(|index: usize| (index * index * seed + index / 3) as u8).collect();
    cast(&Tensor::new(shape, bytes).unwrap(), element_type).unwrap()
}

/// Returns the product of `left` and `right`, which have one zero point per row and per column respectively.
fn multiply_quantized_naively(
    left: &Tensor,
    left_zero_points: &Tensor,
    right: &Tensor,
    right_zero_points: &Tensor,
) -> Vec<i32> {
    let row_count = left.shape()[0];
    let inner_size = left.shape()[1];
    let column_count = right.shape()[1];
    let [left, left_zero_points, right, right_zero_points] =
        [left, left_zero_points, right, right_zero_points].map(|tensor| tensor.to_numbers::<i32>().unwrap());
    let compute_element = |row: usize, column: usize| {
        let left_values = (0..inner_size).map(|k| left[row * inner_size + k] - left_zero_points[row]);
        let right_values = (0..inner_size).map(|k| right[k * column_count + column] - right_zero_points[column]);
        left_values.zip(right_values).map(|(x, y)| x * y).sum()
    };
    (0..row_count * column_count).map(|index| compute_element(index / column_count, index % column_count)).collect()
}

#[test]
fn quantized_product_is_exact_for_signed_and_unsigned_operands() {
    use ElementType::{I8, U8};
    for simd in SimdLevel::available() {
        let cpu = create_context(simd);
        for (left_type, right_type, row_count, inner_size, column_count) in
            [(U8, U8, 1, 1, 1), (I8, U8, 9, 7, 83), (U8, I8, 14, 64, 16), (I8, I8, 3, 30, 130)]
        {
            let left = create_byte_tensor(&[row_count, inner_size], left_type, 37);
            let left_zero_points = create_byte_tensor(&[row_count], left_type, 91);
            let right = create_byte_tensor(&[inner_size, column_count], right_type, 53);
            let right_zero_points = create_byte_tensor(&[column_count], right_type, 11);
            let expected = multiply_quantized_naively(&left, &left_zero_points, &right, &right_zero_points);

            let matrix = QuantizedMatrix::new(&left, Some(&left_zero_points)).unwrap();
            let panels = QuantizedPanels::new(&right, Some(&right_zero_points)).unwrap();
            let actual = panels.compute_product::<i32>(&cpu, &RunControl::default(), &matrix, &|_, _| {}).unwrap();
            assert_eq!(actual, expected, "{simd}");
        }
    }
}
