//! Runs If, Loop, Scan and SequenceMap. The counts and types of their values were validated at load time.

use veronnx_onnx_ir::ops::resolve_index;
use veronnx_onnx_ir::{Element, Error, Fact, Result, Scan, ScanAxis, Sequence, Shape, Tensor, Value};

use super::Executor;
use crate::plan::{GraphPlan, LoopBody};

impl Executor<'_> {
    pub(super) fn run_if(&mut self, branches: &[GraphPlan; 2], inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let [then_branch, else_branch] = branches;
        let condition = read_scalar(inputs[0].as_ref())? == Some(true);
        self.run_graph(if condition { then_branch } else { else_branch }, [])
    }

    pub(super) fn run_loop(&mut self, body: &LoopBody, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let max_trip_count = read_scalar(inputs[0].as_ref())?.unwrap_or(i64::MAX);

        // Without a condition input, the condition that the body returns is ignored.
        let has_condition = inputs[1].is_some();
        let condition_input = body.graph.inputs[1];
        let condition_output = body.graph.outputs[0];
        let is_always_true = read_scalar(self.plan.host_constants[condition_output].as_ref()) == Ok(Some(true));
        let can_exit_early = has_condition && condition_input != condition_output && !is_always_true;

        let initial_condition = inputs[1].clone().unwrap_or_else(|| Tensor::scalar(true).into());
        let initial_values = [initial_condition].into_iter().chain(inputs[2..].iter().flatten().cloned());
        let mut state = LoopState::new(body, initial_values.collect());
        for iteration in 0..max_trip_count {
            if has_condition && read_scalar(state.carried_values.first())? == Some(false) {
                break;
            }
            let min_remaining_count = if can_exit_early { 0 } else { max_trip_count.abs_diff(iteration + 1) };
            self.loop_limits.count_loop_iteration(min_remaining_count, self.control)?;

            let body_inputs = [Tensor::scalar(iteration).into()].into_iter().chain(state.carried_values.drain(..));
            let outputs = self.run_graph(&body.graph, body_inputs)?;
            state.record_outputs(outputs)?;
        }

        // The condition is loop-carried, but is not an output of the node.
        let mut outputs = state.into_outputs(&[])?;
        outputs.remove(0);
        Ok(outputs)
    }

    pub(super) fn run_scan(&mut self, body: &LoopBody, scan: &Scan, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let (initial_values, scan_values) = inputs.split_at(inputs.len() - scan.inputs.len());
        let scan_inputs = resolve_scan_inputs(scan_values, &scan.inputs)?;
        let length = scan_inputs.first().map_or(0, ScanInput::length);

        let mut state = LoopState::new(body, initial_values.iter().flatten().cloned().collect());
        for iteration in 0..length {
            self.loop_limits.count_iteration(self.control)?;
            for input in &scan_inputs {
                let index = if input.is_reversed { length - 1 - iteration } else { iteration };
                state.carried_values.push(input.tensor.index_axis(input.axis, index)?.into());
            }
            let outputs = self.run_graph(&body.graph, state.carried_values.drain(..))?;
            state.record_outputs(outputs)?;
        }
        state.into_outputs(&scan.outputs)
    }

    /// Scans each sequence of a batch up to its length in `sequence_lens`, and pads its scan outputs with zeros.
    pub(super) fn run_batched_scan(
        &mut self,
        body: &LoopBody,
        scan: &Scan,
        inputs: &[Option<Value>],
    ) -> Result<Vec<Value>> {
        let tensors = inputs[1..].iter().flatten().map(Value::tensor).collect::<Result<Vec<_>>>()?;
        let carried_count = tensors.len() - scan.inputs.len();
        let (_, batch_size, _) = tensors[carried_count].split_shape_at_axis(0)?;
        let (_, max_length, _) = tensors[carried_count].split_shape_at_axis(1)?;
        let lengths = inputs[0].as_ref().map(|lengths| lengths.tensor()?.values::<i64>()).transpose()?;

        // With no carried values, every output is stacked along the batch axis.
        let mut batch_state = LoopState::new(body, Vec::new());
        for batch_index in 0..batch_size {
            self.loop_limits.count_iteration(self.control)?;
            let length = get_sequence_length(lengths, batch_index, max_length)?;

            let mut sequence_inputs = Vec::new();
            for (input_index, tensor) in tensors.iter().enumerate() {
                let slice = tensor.index_axis(0, batch_index)?;
                let input = if input_index < carried_count { slice } else { slice.slice_rows(0..length)? };
                sequence_inputs.push(Some(input.into()));
            }

            let mut outputs = self.run_scan(body, scan, &sequence_inputs)?;
            for output in &mut outputs[carried_count..] {
                *output = append_zero_rows(output.tensor()?, max_length - length)?.into();
            }
            batch_state.record_outputs(outputs)?;
        }
        batch_state.into_outputs(&[])
    }

    pub(super) fn run_sequence_map(&mut self, body: &GraphPlan, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let mut sequences = inputs.iter().flatten().filter_map(|input| input.sequence().ok());
        let length = sequences.next().map_or(0, Sequence::len);
        if let Some(mismatched) = sequences.find(|sequence| sequence.len() != length) {
            return Err(Error::mismatch("length of a sequence", length, mismatched.len()));
        }

        let mut output_items = vec![Vec::new(); body.outputs.len()];
        for index in 0..length {
            let body_inputs = inputs.iter().flatten().filter_map(|input| match input.sequence() {
                Ok(sequence) => sequence.get(index),
                Err(_) => Some(input.clone()),
            });
            for (items, item) in output_items.iter_mut().zip(self.run_graph(body, body_inputs)?) {
                items.push(item);
            }
        }
        Ok(output_items.into_iter().map(|items| Sequence::new(items).into()).collect())
    }
}

/// Returns the only element of an optional `input`.
fn read_scalar<T: Element>(input: Option<&Value>) -> Result<Option<T>> {
    input.map(|value| value.tensor()?.item().cloned()).transpose()
}

/// An input that a Scan node iterates over.
struct ScanInput<'a> {
    tensor: &'a Tensor,
    axis: usize,
    is_reversed: bool,
}

impl ScanInput<'_> {
    fn length(&self) -> usize {
        self.tensor.shape()[self.axis]
    }
}

/// Resolves the scan axis of each of `values`, and checks that all have the same length along it.
fn resolve_scan_inputs<'a>(values: &'a [Option<Value>], scan_axes: &[ScanAxis]) -> Result<Vec<ScanInput<'a>>> {
    let mut inputs: Vec<ScanInput<'a>> = Vec::new();
    for (value, scan_axis) in values.iter().flatten().zip(scan_axes) {
        let tensor = value.tensor()?;
        let axis = resolve_index("scan_input_axes", scan_axis.axis, tensor.rank())?;
        let input = ScanInput { tensor, axis, is_reversed: scan_axis.reversed };
        if let Some(first) = inputs.first()
            && first.length() != input.length()
        {
            return Err(Error::mismatch("length of a scanned input", first.length(), input.length()));
        }
        inputs.push(input);
    }
    Ok(inputs)
}

/// Returns `lengths[batch_index]`, or `max_length` if the `sequence_lens` input is absent.
fn get_sequence_length(lengths: Option<&[i64]>, batch_index: usize, max_length: usize) -> Result<usize> {
    let Some(lengths) = lengths else { return Ok(max_length) };
    let length = lengths.get(batch_index).and_then(|&length| usize::try_from(length).ok());
    length.filter(|&length| length <= max_length).ok_or_else(|| {
        Error::input(format_args!("sequence_lens[{batch_index}] must be a length from 0 to {max_length}"))
    })
}

fn append_zero_rows(tensor: &Tensor, row_count: usize) -> Result<Tensor> {
    let padding = Tensor::zeros(tensor.element_type(), &[&[row_count], &tensor.shape()[1..]].concat())?;
    Tensor::concat(&[tensor, &padding], 0)
}

/// The loop-carried values and the scan outputs of a running Loop or Scan node.
struct LoopState<'a> {
    carried_values: Vec<Value>,
    scan_outputs: Vec<ScanOutput<'a>>,
}

/// An output that stacks one slice per iteration.
struct ScanOutput<'a> {
    slices: Vec<Tensor>,
    slice_fact: &'a Fact,
}

impl<'a> LoopState<'a> {
    fn new(body: &'a LoopBody, carried_values: Vec<Value>) -> Self {
        let slice_facts = &body.output_facts[carried_values.len()..];
        let scan_outputs = slice_facts.iter().map(|slice_fact| ScanOutput { slices: Vec::new(), slice_fact }).collect();
        Self { carried_values, scan_outputs }
    }

    /// Records the `outputs` of one iteration: the carried values, followed by one slice for each scan output.
    fn record_outputs(&mut self, mut outputs: Vec<Value>) -> Result<()> {
        for (scan_output, slice) in self.scan_outputs.iter_mut().rev().zip(std::iter::from_fn(|| outputs.pop())) {
            scan_output.slices.push(slice.tensor()?.clone());
        }
        self.carried_values = outputs;
        Ok(())
    }

    /// Returns the carried values, then each scan output stacked along its entry in `scan_axes`, or along axis 0.
    fn into_outputs(self, scan_axes: &[ScanAxis]) -> Result<Vec<Value>> {
        let mut outputs = self.carried_values;
        for (index, scan_output) in self.scan_outputs.into_iter().enumerate() {
            outputs.push(scan_output.stack_slices(scan_axes.get(index).copied().unwrap_or_default())?.into());
        }
        Ok(outputs)
    }
}

impl ScanOutput<'_> {
    fn stack_slices(mut self, scan_axis: ScanAxis) -> Result<Tensor> {
        if scan_axis.reversed {
            self.slices.reverse();
        }
        if let Some(first) = self.slices.first() {
            return Tensor::stack(&self.slices, resolve_index("scan_output_axes", scan_axis.axis, first.rank() + 1)?);
        }

        let slice_fact = self.slice_fact.tensor()?;
        let mut shape: Shape = slice_fact.dims.iter().flatten().map(|dim| dim.size().unwrap_or(0)).collect();
        shape.insert(resolve_index("scan_output_axes", scan_axis.axis, shape.len() + 1).unwrap_or(0), 0);
        Tensor::zeros(slice_fact.element_type, &shape)
    }
}
