//! Traces each column of a LabelEncoder's input back through Add, Mul, Gather, Concat and comparisons.

use veronnx_onnx_ir::ops::ml::Lookup;
use veronnx_onnx_ir::ops::{Arithmetic, Cast, Compare, Concat, Gather, resolve_index};
use veronnx_onnx_ir::{ElementType, Node, Tensor, ValueId};
use veronnx_runtime::passes::{Fusion, PatternContext, get_operator, match_operator};

use super::{FusedKeyLookup, InputColumn, KeyFormula, Product, Step};

const OP_TYPE: &str = "KeyLookup";

/// Limits the recursion, and the work on a graph in which many paths lead to the same node.
const MAX_VISITS_PER_KEY: usize = 256;
const MAX_KEY_COUNT: usize = 1 << 16;

/// A column of a matrix in the graph.
#[derive(Clone, Copy)]
struct Column {
    matrix: Option<ValueId>,
    index: usize,
}

/// Matches a LabelEncoder whose input is a sum of int64 matrices.
pub(in crate::fused) fn match_lookup(context: &PatternContext<'_>, node: &Node) -> Option<Fusion> {
    let lookup = get_operator::<Lookup>(node)?;
    let matrix = node.inputs[0];
    let sum_node = context.get_single_use_producer(matrix)?;
    match_operator::<2>(sum_node, &Arithmetic::Add)?;
    context.get_tensor_fact(matrix).filter(|fact| fact.element_type == ElementType::I64)?;
    let value_type = lookup.find_table(ElementType::I64).ok()?.values.element_type();
    if !matches!(value_type, ElementType::F32 | ElementType::F64 | ElementType::I64) {
        return None;
    }

    let mut tracer = Tracer { context, inputs: Vec::new(), input_widths: Vec::new(), remaining_visits: 0 };
    let key_count = tracer.get_width(matrix).filter(|width| (1..=MAX_KEY_COUNT).contains(width))?;
    let mut keys = Vec::new();
    for index in 0..key_count {
        let mut key = KeyFormula::default();
        tracer.remaining_visits = MAX_VISITS_PER_KEY;
        tracer.add_terms(Column { matrix, index }, 1, &mut key)?;
        keys.push(key);
    }
    let operator = FusedKeyLookup { lookup, input_widths: tracer.input_widths, keys };
    Some(Fusion::new(OP_TYPE, operator, &tracer.inputs, &[sum_node]))
}

/// Each method returns `None` if the fusion is impossible.
struct Tracer<'a, 'b> {
    context: &'b PatternContext<'a>,
    inputs: Vec<Option<ValueId>>,
    input_widths: Vec<usize>,
    remaining_visits: usize,
}

impl Tracer<'_, '_> {
    /// Adds `coefficient` times the int64 `column` to `key`.
    fn add_terms(&mut self, column: Column, coefficient: i64, key: &mut KeyFormula) -> Option<()> {
        let column = self.skip_data_movement(column)?;
        if let Some([left, right]) = self.context.match_producer(column.matrix, &Arithmetic::Add) {
            self.add_terms(self.select_operand_column(left, column.index)?, coefficient, key)?;
            let Some(constant) = self.context.get_constant(right) else {
                return self.add_terms(self.select_operand_column(right, column.index)?, coefficient, key);
            };
            let offset = *constant.values::<i64>().ok()?.get(find_row_index(constant, column.index)?)?;
            key.constant = key.constant.wrapping_add(offset.wrapping_mul(coefficient));
        } else if let Some([left, right]) = self.context.match_producer(column.matrix, &Arithmetic::Mul)
            && let Some(constant) = self.context.get_constant(right)
        {
            let factor = *constant.values::<i64>().ok()?.get(find_row_index(constant, column.index)?)?;
            self.add_terms(self.select_operand_column(left, column.index)?, coefficient.wrapping_mul(factor), key)?;
        } else if let Some((operand, threshold)) = self.match_comparison(column) {
            let operand = self.skip_data_movement(operand)?;
            key.steps.push(Step { column: self.register_input(operand)?, threshold, coefficient });
        } else {
            key.products.push(Product { column: self.register_input(column)?, coefficient });
        }
        Some(())
    }

    /// Returns the operand and the threshold, if `column` is `Cast(Greater(floats, constant))`.
    fn match_comparison(&self, column: Column) -> Option<(Column, f64)> {
        let cast_node = self.context.get_producer(column.matrix).filter(|node| node.is::<Cast>())?;
        let [operand, thresholds] = self.context.match_producer(cast_node.inputs[0], &Compare::Greater)?;
        let thresholds = self.context.get_constant(thresholds)?;
        let index = find_row_index(thresholds, column.index)?;
        let threshold = match thresholds.element_type() {
            ElementType::F32 => f64::from(*thresholds.values::<f32>().ok()?.get(index)?),
            _ => *thresholds.values::<f64>().ok()?.get(index)?,
        };
        Some((self.select_operand_column(operand, column.index)?, threshold))
    }

    /// Returns the column that Gather and Concat nodes copy to `column`.
    fn skip_data_movement(&mut self, mut column: Column) -> Option<Column> {
        loop {
            self.remaining_visits = self.remaining_visits.checked_sub(1)?;
            match self.find_copied_column(column) {
                Some(source) => column = source,
                None => return Some(column),
            }
        }
    }

    fn find_copied_column(&self, column: Column) -> Option<Column> {
        let node = self.context.get_producer(column.matrix)?;
        if let Some([matrix, indices]) = match_operator(node, &Gather { axis: 1 }) {
            let indices = self.context.get_constant(indices).filter(|indices| indices.rank() == 1)?;
            let index = *indices.values::<i64>().ok()?.get(column.index)?;
            return Some(Column { matrix, index: resolve_index("index", index, self.get_width(matrix)?).ok()? });
        }

        get_operator::<Concat>(node).filter(|concat| concat.axis == 1 && node.inputs.len() <= MAX_VISITS_PER_KEY)?;
        let mut index = column.index;
        for &matrix in &node.inputs {
            match index.checked_sub(self.get_width(matrix)?) {
                Some(remainder) => index = remainder,
                None => return Some(Column { matrix, index }),
            }
        }
        None
    }

    /// Returns the column of `matrix` that is broadcast to the column at `output_index`.
    fn select_operand_column(&self, matrix: Option<ValueId>, output_index: usize) -> Option<Column> {
        let index = if self.get_width(matrix)? == 1 { 0 } else { output_index };
        Some(Column { matrix, index })
    }

    fn register_input(&mut self, column: Column) -> Option<InputColumn> {
        let input_index = self.inputs.iter().position(|&input| input == column.matrix).unwrap_or(self.inputs.len());
        if input_index == self.inputs.len() {
            self.input_widths.push(self.get_width(column.matrix)?);
            self.inputs.push(column.matrix);
        }
        Some(InputColumn { input_index, column_index: column.index })
    }

    fn get_width(&self, matrix: Option<ValueId>) -> Option<usize> {
        let [_, column_dim] = self.context.get_tensor_fact(matrix)?.dims.as_deref()? else { return None };
        column_dim.size()
    }
}

/// Returns the index of the element of a scalar or vector `constant` that is broadcast to the column at `output_index`.
fn find_row_index(constant: &Tensor, output_index: usize) -> Option<usize> {
    (constant.rank() <= 1).then_some(if constant.len() == 1 { 0 } else { output_index })
}
