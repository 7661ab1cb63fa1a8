//! Kernels written as Rust closures over [`ShaderValue`]s and traced into WGSL.
//!
//! Sizes and other parameters are passed in a buffer, so a new batch size needs no recompilation.

mod launch;
mod value;

use std::cell::RefCell;
use std::fmt::{Display, Write};
use std::sync::Arc;

use burn::cubecl::server::Handle;
use veronnx_runtime::DeviceTensor;

pub(crate) use self::launch::{take_compile_time, take_error_flags};
pub(crate) use self::value::{Operand, ShaderValue, and_all};
use crate::buffer::Buffer;
use crate::scalar_type::ScalarType;

/// The state of a kernel that is being traced.
#[derive(Default)]
struct Trace {
    /// Declarations outside the entry point.
    globals: String,
    /// Statements that read the parameter buffer. They precede `body`.
    prologue: String,
    body: String,
    variable_count: usize,
    /// The parameter buffer after its reserved words. It is bound after the tensors.
    params: Vec<u32>,
    bindings: Vec<Handle>,
    bound_buffers: Vec<BoundBuffer>,
    /// The message of each error code, starting at code 1.
    error_messages: Vec<&'static str>,
}

struct BoundBuffer {
    /// The address of the [`Buffer`], which identifies it.
    address: usize,
    first_binding: usize,
}

/// The parameter buffer starts with the error flag and the workgroup count.
const RESERVED_PARAM_COUNT: usize = 2;

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

impl Trace {
    /// Binds the segments of `buffer` unless they are already bound, and returns the index of the first binding.
    fn bind_buffer(&mut self, address: usize, buffer: &Buffer, storage_type: ScalarType) -> usize {
        if let Some(bound_buffer) = self.bound_buffers.iter().find(|bound_buffer| bound_buffer.address == address) {
            return bound_buffer.first_binding;
        }

        let first_binding = self.bindings.len();
        self.bound_buffers.push(BoundBuffer { address, first_binding });
        for (binding, segment) in (first_binding..).zip(&buffer.segments) {
            _ = writeln!(
                self.globals,
                "@group(0) @binding({binding}) var<storage, read_write> b{binding}: array<{storage_type}>;"
            );
            // The shader compiler would omit an unused binding from the layout.
            _ = writeln!(self.prologue, "_ = &b{binding};");
            self.bindings.push(segment.clone());
        }
        first_binding
    }
}

/// Appends `statement` to the body of the kernel.
pub(crate) fn emit_statement(statement: impl Display) {
    TRACE.with_borrow_mut(|trace| _ = writeln!(trace.body, "{statement}"));
}

/// Adds `declaration` before the entry point.
pub(crate) fn emit_declaration(declaration: impl Display) {
    TRACE.with_borrow_mut(|trace| _ = writeln!(trace.globals, "{declaration}"));
}

fn allocate_variable(scalar_type: ScalarType) -> ShaderValue {
    TRACE.with_borrow_mut(|trace| {
        trace.variable_count += 1;
        ShaderValue { id: trace.variable_count, scalar_type }
    })
}

/// Binds a WGSL `expression` to a new variable.
pub(crate) fn emit_expression(scalar_type: ScalarType, expression: impl Display) -> ShaderValue {
    let variable = allocate_variable(scalar_type);
    emit_statement(format_args!("let {variable}: {scalar_type} = {expression};"));
    variable
}

/// Adds a 32-bit value to the parameter buffer, so that it can change without recompilation.
fn emit_parameter(scalar_type: ScalarType, bits: u32) -> ShaderValue {
    let variable = allocate_variable(scalar_type);
    TRACE.with_borrow_mut(|trace| {
        let index = RESERVED_PARAM_COUNT + trace.params.len();
        _ = writeln!(trace.prologue, "let {variable} = bitcast<{scalar_type}>(params[{index}]);");
        trace.params.push(bits);
    });
    variable
}

/// Emits a loop that computes `state = update_state(state, index)` for each index, and returns the final state.
///
/// `iteration_count` must be well below [`MAX_ITERATIONS`](crate::limits::MAX_ITERATIONS).
pub(crate) fn emit_loop(
    iteration_count: impl Operand,
    initial_state: ShaderValue,
    update_state: impl FnOnce(ShaderValue, ShaderValue) -> ShaderValue,
) -> ShaderValue {
    let iteration_count = iteration_count.to_value(ScalarType::I32);
    let state = allocate_variable(initial_state.scalar_type);
    let index = allocate_variable(ScalarType::I32);
    emit_statement(format_args!("var {state} = {initial_state};"));
    emit_statement(format_args!("for (var {index} = 0i; {index} < {iteration_count}; {index}++) {{"));
    let next_state = update_state(state, index);
    emit_statement(format_args!("{state} = {next_state};\n}}"));
    state
}

/// Emits a check that fails the run with `message` if `condition` is false in any invocation.
pub(crate) fn emit_check(condition: ShaderValue, message: &'static str) {
    let error_code = TRACE.with_borrow_mut(|trace| {
        trace.error_messages.push(message);
        trace.error_messages.len()
    });
    emit_statement(format_args!("if (!{condition}) {{ params[0] = {error_code}u; }}"));
}

/// Emits the statement that `format_statement` builds for the element of `tensor` at `index`, clamped to the tensor.
fn emit_access(tensor: &DeviceTensor, index: ShaderValue, format_statement: impl Fn(&dyn Display) -> String) {
    let Some(buffer) = Buffer::from_tensor(tensor) else { return };
    let address = tensor.buffer.as_ref().map_or(0, |buffer| Arc::as_ptr(buffer).addr());
    let storage_type = ScalarType::from_element_type(tensor.element).storage_type();
    let first_binding = TRACE.with_borrow_mut(|trace| trace.bind_buffer(address, buffer, storage_type));

    let index = index.convert(ScalarType::U32).min(tensor.shape.iter().product::<usize>() - 1);
    if buffer.segments.len() == 1 {
        emit_statement(format_statement(&format_args!("b{first_binding}[{index}]")));
        return;
    }
    let segment_len = buffer.segment_len;
    for segment in 0..buffer.segments.len() {
        let statement = format_statement(&format_args!("b{}[{index} % {segment_len}u]", first_binding + segment));
        emit_statement(format_args!("if ({index} / {segment_len}u == {segment}u) {{ {statement} }}"));
    }
}

/// Loads the element at a row-major `index`. The result is 0 if `tensor` is empty.
pub(crate) fn emit_load(tensor: &DeviceTensor, index: ShaderValue) -> ShaderValue {
    let scalar_type = ScalarType::from_element_type(tensor.element);
    let variable = allocate_variable(scalar_type.storage_type());
    emit_statement(format_args!("var {variable} = {}();", variable.scalar_type));
    emit_access(tensor, index, |element| format!("{variable} = {element};"));
    variable.convert(scalar_type)
}

/// Converts `value` to the element type of `tensor`, and stores it at a row-major `index`.
pub(crate) fn emit_store(tensor: &DeviceTensor, index: ShaderValue, value: ShaderValue) {
    let value = value.cast(tensor.element).convert(ScalarType::from_element_type(tensor.element).storage_type());
    emit_access(tensor, index, |element| format!("{element} = {value};"));
}
