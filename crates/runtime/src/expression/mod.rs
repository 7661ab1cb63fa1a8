//! An intermediate representation of element-wise computations, shared by all backends.
//!
//! An [`Expression`] is a list of scalar instructions in SSA form. It is plain data, so a backend can interpret it
//! or generate a shader from it. All values have one float type, which the backend chooses; booleans are 0 and 1.
//! [`lower_operator`] is the only translation from typed operators to expressions.

mod fused;
mod ir;
mod lowering;
#[cfg(test)]
mod tests;

pub use fused::FusedElementwise;
pub use ir::{ExprId, Expression, Instruction, Opcode, Predicate, ScalarFunction};
pub use lowering::{Argument, LoweredOperator, lower_node, lower_operator};
