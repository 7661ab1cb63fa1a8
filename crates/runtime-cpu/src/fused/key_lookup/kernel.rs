//! Computes and looks up the keys of a tile of rows, with the rows in the lanes of vectors.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use foldhash::HashMap;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Element, ElementType, Result, Tensor, with_type};
use veronnx_runtime::{make_kernel, single_output};

use super::{FusedKeyLookup, InputColumn, KeyFormula, Product, Step};
use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::keys::KeyIndex;

const TILE_ROW_COUNT: usize = 32;

type TileColumn<T> = [T; TILE_ROW_COUNT];

/// The formulas of all keys. Their distinct products and floating-point columns are loaded once per tile.
struct KeyProgram {
    products: Vec<Product>,
    float_columns: Vec<InputColumn>,
    keys: Vec<CompiledKey>,
}

struct CompiledKey {
    constant: i64,
    product_indices: Vec<usize>,
    /// Each step with the index of its column in [`KeyProgram::float_columns`].
    steps: Vec<(usize, Step)>,
}

/// The elements of an input.
struct Matrix<'a, T: Clone> {
    values: Cow<'a, [T]>,
    width: usize,
}

pub(crate) fn build_key_lookup_kernel(cpu: &CpuContext, operator: Arc<FusedKeyLookup>, _: Facts<'_>) -> KernelResult {
    let table = operator.lookup.find_table(ElementType::I64)?;
    let key_index = KeyIndex::new(&table.keys, table.bitwise)?;
    let values = table.values.clone();
    let program = KeyProgram::compile(&operator.keys);
    let level = cpu.level();
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        single_output(with_type!(values.element_type(), [F32, F64, I64], T => {
            program.look_up_keys::<T>(level, call, &key_index, values.values()?)
        })?)
    }))
}

/// Assigns consecutive indices to distinct items.
struct Interner<T> {
    items: Vec<T>,
    indices: HashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> Interner<T> {
    fn new() -> Self {
        Self { items: Vec::new(), indices: HashMap::default() }
    }

    fn intern(&mut self, item: T) -> usize {
        *self.indices.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

impl KeyProgram {
    fn compile(formulas: &[KeyFormula]) -> Self {
        let mut products = Interner::new();
        let mut float_columns = Interner::new();
        let compile_key = |formula: &KeyFormula| CompiledKey {
            constant: formula.constant,
            product_indices: formula.products.iter().map(|&product| products.intern(product)).collect(),
            steps: formula.steps.iter().map(|&step| (float_columns.intern(step.column), step)).collect(),
        };
        let keys = formulas.iter().map(compile_key).collect();
        Self { products: products.items, float_columns: float_columns.items, keys }
    }

    /// Returns the element of `values` at the index of each key of each row.
    fn look_up_keys<T: Element + Copy>(
        &self,
        level: Level,
        call: &KernelContext<'_>,
        key_index: &KeyIndex,
        values: &[T],
    ) -> Result<Tensor> {
        let mut integer_inputs = Vec::new();
        let mut float_inputs = Vec::new();
        for input in call.tensors() {
            // Both lists are indexed by input. An input is empty in the list of the other type.
            let input = input?;
            let width = input.shape()[1];
            let is_float = input.element_type().is_float();
            let integers = if is_float { Cow::default() } else { input.to_numbers::<i64>()? };
            let floats = if is_float { input.to_numbers::<f64>()? } else { Cow::default() };
            integer_inputs.push(Matrix { values: integers, width });
            float_inputs.push(Matrix { values: floats, width });
        }

        let row_count = call.output_shape(0)?[0];
        let mut output = Vec::with_capacity(row_count * self.keys.len());
        let mut products = vec![[0; TILE_ROW_COUNT]; self.products.len()];
        let mut floats = vec![[0.0; TILE_ROW_COUNT]; self.float_columns.len()];
        for first_row in (0..row_count).step_by(TILE_ROW_COUNT) {
            call.control.check()?;
            let tile_row_count = TILE_ROW_COUNT.min(row_count - first_row);
            for (tile_column, Product { column, coefficient }) in products.iter_mut().zip(&self.products) {
                let tile_column = &mut tile_column[..tile_row_count];
                integer_inputs[column.input_index].load_column(column.column_index, first_row, tile_column);
                tile_column.iter_mut().for_each(|value| *value = value.wrapping_mul(*coefficient));
            }
            for (tile_column, column) in floats.iter_mut().zip(&self.float_columns) {
                let tile_column = &mut tile_column[..tile_row_count];
                float_inputs[column.input_index].load_column(column.column_index, first_row, tile_column);
            }

            let keys = dispatch!(level, _ => self.compute_keys(&products, &floats, tile_row_count));
            let indices = key_index.find_indices(&Tensor::vector(keys))?;
            for row in 0..tile_row_count {
                output.extend(indices.chunks_exact(tile_row_count).map(|column| values[column[row]]));
            }
        }
        call.make_output(output)
    }

    /// Returns the keys of the first `row_count` rows of a tile, in column-major order.
    #[inline(always)]
    fn compute_keys(&self, products: &[TileColumn<i64>], floats: &[TileColumn<f64>], row_count: usize) -> Vec<i64> {
        let mut keys = Vec::with_capacity(self.keys.len() * row_count);
        for key in &self.keys {
            let mut sums = [key.constant; TILE_ROW_COUNT];
            for &product_index in &key.product_indices {
                for (sum, &product) in sums.iter_mut().zip(&products[product_index]) {
                    *sum = sum.wrapping_add(product);
                }
            }
            for &(column_index, Step { threshold, coefficient, .. }) in &key.steps {
                for (sum, &value) in sums.iter_mut().zip(&floats[column_index]) {
                    *sum = sum.wrapping_add(if value > threshold { coefficient } else { 0 });
                }
            }
            keys.extend_from_slice(&sums[..row_count]);
        }
        keys
    }
}

impl<T: Copy> Matrix<'_, T> {
    /// Fills `output` from the column at `column_index`, starting at `first_row`. A single row is broadcast.
    fn load_column(&self, column_index: usize, first_row: usize, output: &mut [T]) {
        let row_stride = if self.values.len() == self.width { 0 } else { self.width };
        for (row, element) in (first_row..).zip(output) {
            *element = self.values[row * row_stride + column_index];
        }
    }
}
