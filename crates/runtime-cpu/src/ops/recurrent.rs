//! RNN, GRU and LSTM.

use std::ops::Range;

use fearless_simd::Level;
use veronnx_onnx_ir::ops::{Activation, Recurrent, RecurrentCell};
use veronnx_onnx_ir::{Result, Tensor, check_allocation};

use super::indices::check_index;
use super::unary::apply_activation;
use crate::context::{CpuContext, KernelContext};
use crate::gemm::Panels;
use crate::operands::{build_output, read_reals, split_evenly, with_real};
use crate::real::{Real, map_simd};

pub(crate) fn run_recurrent(cpu: &CpuContext, layer: &Recurrent, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    with_real!(cpu, call.tensor(0)?.element_type(), T => run_layer::<T>(cpu, layer, call))
}

/// Packs the rows `units` of `weights`, which has one row of `inner_size` weights per unit of each gate.
fn pack_weights<T: Real>(weights: &[T], biases: &[T], inner_size: usize, units: Range<usize>) -> Panels<T> {
    let get_weight = |row: usize, unit: usize| weights[(units.start + unit) * inner_size + row];
    let get_bias = |unit: usize| biases.get(units.start + unit).copied().unwrap_or_default();
    Panels::new(inner_size, units.len(), get_weight, get_bias)
}

/// Returns the input `sequence_lens`. If it is omitted, every sequence has `step_count` steps.
fn read_sequence_lengths(call: &KernelContext<'_>, step_count: usize, batch_size: usize) -> Result<Vec<usize>> {
    let Some(lengths) = call.optional_tensor(4)? else { return Ok(vec![step_count; batch_size]) };
    lengths
        .values::<i32>()?
        .iter()
        .map(|&length| check_index("sequence length", length.into(), step_count + 1))
        .collect()
}

fn run_layer<T: Real>(cpu: &CpuContext, layer: &Recurrent, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let sequences = read_reals::<T>(call, 0)?;
    let input_weights = read_reals::<T>(call, 1)?;
    let recurrent_weights = read_reals::<T>(call, 2)?;
    let biases = read_reals::<T>(call, 3)?;
    let peepholes = read_reals::<T>(call, 7)?;

    let input_shape = call.tensor(0)?.shape();
    let direction_count = layer.directions.len();
    let hidden_size = call.tensor(2)?.shape()[2];
    let step_count = input_shape[usize::from(layer.batch_first)];
    let batch_size = input_shape[usize::from(!layer.batch_first)];
    let unit_count = layer.cell.gate_count() * hidden_size;
    let lengths = read_sequence_lengths(call, step_count, batch_size)?;

    let state_len = direction_count * batch_size * hidden_size;
    let mut output = vec![T::zero(); step_count * state_len];
    let mut hidden_states = read_reals::<T>(call, 5)?.into_owned();
    let mut cell_states = read_reals::<T>(call, 6)?.into_owned();
    hidden_states.resize(state_len, T::zero());
    cell_states.resize(state_len, T::zero());
    let mut input_projections = vec![T::zero(); check_allocation(T::TYPE, &[step_count, batch_size, unit_count])?];

    for (direction, (is_reverse, activations)) in layer.directions.iter().enumerate() {
        let [input_weights, recurrent_weights, biases, peepholes] =
            [&input_weights, &recurrent_weights, &biases, &peepholes]
                .map(|values| split_evenly(values, direction_count).nth(direction).unwrap_or_default());
        let (input_biases, recurrent_biases) = biases.split_at(biases.len() / 2);
        pack_weights(input_weights, input_biases, input_shape[2], 0..unit_count).multiply(
            cpu.level(),
            &sequences,
            &mut input_projections,
        );

        // Without `linear_before_reset`, a GRU projects the state for its last gate only after applying the reset gate.
        let projects_after_reset = layer.cell == RecurrentCell::Gru { linear_before_reset: false };
        let projection_len = if projects_after_reset { 2 * hidden_size } else { unit_count };
        let state_weights = pack_weights(recurrent_weights, recurrent_biases, hidden_size, 0..projection_len);
        let cell = CellWeights {
            level: cpu.level(),
            kind: layer.cell,
            activations,
            clip: T::from_f64(layer.clip.into()),
            peepholes,
            post_reset_weights: pack_weights(
                recurrent_weights,
                recurrent_biases,
                hidden_size,
                projection_len..unit_count,
            ),
        };
        let get_state_offset = |item| {
            let row =
                if layer.batch_first { item * direction_count + direction } else { direction * batch_size + item };
            row * hidden_size
        };

        let mut state_projections = vec![T::zero(); batch_size * projection_len];
        for iteration in 0..step_count {
            let states: Vec<_> = (0..batch_size)
                .flat_map(|item| &hidden_states[get_state_offset(item)..][..hidden_size])
                .copied()
                .collect();
            state_weights.multiply(cpu.level(), &states, &mut state_projections);

            for (item, state_projection) in state_projections.chunks_exact_mut(projection_len).enumerate() {
                if iteration >= lengths[item] {
                    continue;
                }
                let step = if *is_reverse { lengths[item] - 1 - iteration } else { iteration };
                let input_row = if layer.batch_first { item * step_count + step } else { step * batch_size + item };
                let output_row = if layer.batch_first {
                    input_row * direction_count + direction
                } else {
                    (step * direction_count + direction) * batch_size + item
                };
                let gates = &mut input_projections[input_row * unit_count..][..unit_count];
                let hidden_state = &mut hidden_states[get_state_offset(item)..][..hidden_size];
                let cell_state = &mut cell_states[get_state_offset(item)..][..hidden_size];
                cell.update_state(gates, state_projection, hidden_state, cell_state);
                output[output_row * hidden_size..][..hidden_size].copy_from_slice(hidden_state);
            }
        }
    }
    let outputs = (0..call.outputs.len()).zip([output, hidden_states, cell_states]);
    outputs.map(|(index, values)| build_output(call, index, values)).collect()
}

/// The parameters that all time steps of one direction share.
struct CellWeights<'a, T> {
    level: Level,
    kind: RecurrentCell,
    activations: &'a [Activation],
    clip: T,
    peepholes: &'a [T],
    post_reset_weights: Panels<T>,
}

fn add_in_place<T: Real>(sums: &mut [T], terms: &[T]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

fn multiply_in_place<T: Real>(products: &mut [T], factors: &[T]) {
    for (product, &factor) in products.iter_mut().zip(factors) {
        *product *= factor;
    }
}

fn add_products<T: Real>(sums: &mut [T], left: &[T], right: &[T]) {
    for (sum, (&left, &right)) in sums.iter_mut().zip(left.iter().zip(right)) {
        *sum += left * right;
    }
}

impl<T: Real> CellWeights<'_, T> {
    /// Clips `gate` and applies the activation at `activation_index`.
    fn activate_gate(&self, activation_index: usize, gate: &mut [T]) {
        let clip = self.clip;
        if clip.is_finite() {
            map_simd!(self.level, gate, |x| x.max_or_nan(-clip).min_or_nan(clip));
        }
        apply_activation(self.level, self.activations[activation_index], gate.into());
    }

    /// Advances one sequence by one time step. On entry, `gates` holds the projection of the step's input.
    fn update_state(&self, gates: &mut [T], state_projection: &mut [T], hidden_state: &mut [T], cell_state: &mut [T]) {
        match self.kind {
            RecurrentCell::Simple => {
                add_in_place(gates, state_projection);
                self.activate_gate(0, gates);
                hidden_state.copy_from_slice(gates);
            }
            RecurrentCell::Gru { linear_before_reset } => {
                self.update_gru(linear_before_reset, gates, state_projection, hidden_state)
            }
            RecurrentCell::Lstm { coupled } => {
                add_in_place(gates, state_projection);
                self.update_lstm(coupled, gates, hidden_state, cell_state);
            }
        }
    }

    fn update_gru(
        &self,
        linear_before_reset: bool,
        gates: &mut [T],
        state_projection: &mut [T],
        hidden_state: &mut [T],
    ) {
        let hidden_size = hidden_state.len();
        let (update_and_reset, candidate) = gates.split_at_mut(2 * hidden_size);
        add_in_place(update_and_reset, state_projection);
        self.activate_gate(0, update_and_reset);

        let (update, reset) = update_and_reset.split_at_mut(hidden_size);
        if linear_before_reset {
            add_products(candidate, reset, &state_projection[2 * hidden_size..]);
        } else {
            multiply_in_place(reset, hidden_state);
            self.post_reset_weights.multiply(self.level, reset, &mut state_projection[..hidden_size]);
            add_in_place(candidate, state_projection);
        }
        self.activate_gate(1, candidate);

        for (state, (&update, candidate)) in hidden_state.iter_mut().zip(update.iter().zip(candidate)) {
            *state = update * *state + (T::one() - update) * *candidate;
        }
    }

    /// If `is_coupled`, the forget gate is one minus the input gate.
    fn update_lstm(&self, is_coupled: bool, gates: &mut [T], hidden_state: &mut [T], cell_state: &mut [T]) {
        let hidden_size = hidden_state.len();
        let (input_and_output, forget_and_candidate) = gates.split_at_mut(2 * hidden_size);
        let (input, output) = input_and_output.split_at_mut(hidden_size);
        let (forget, candidate) = forget_and_candidate.split_at_mut(hidden_size);
        let get_peephole = |gate_index: usize| self.peepholes.get(gate_index * hidden_size..).unwrap_or_default();

        for (gate_index, gate) in [(0, &mut *input), (2, &mut *forget)] {
            add_products(gate, get_peephole(gate_index), cell_state);
            self.activate_gate(0, gate);
        }
        self.activate_gate(1, candidate);
        for (cell, ((&input, &forget), &candidate)) in
            cell_state.iter_mut().zip(input.iter().zip(&*forget).zip(&*candidate))
        {
            let forget = if is_coupled { T::one() - input } else { forget };
            *cell = forget * *cell + input * candidate;
        }

        add_products(output, get_peephole(1), cell_state);
        self.activate_gate(0, output);
        hidden_state.copy_from_slice(cell_state);
        apply_activation(self.level, self.activations[2], hidden_state.into());
        multiply_in_place(hidden_state, output);
    }
}
