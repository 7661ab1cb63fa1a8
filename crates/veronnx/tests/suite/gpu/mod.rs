//! Tests of the GPU backend.

mod driver_edge_cases;
mod sessions;

use veronnx::{Tensor, Value};

/// Returns floats in `0.5..1.5` that use all bits of the significand.
fn create_random_tensor(shape: &[usize]) -> Value {
    let mut rng = fastrand::Rng::with_seed(0);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| 0.5 + rng.f32()).collect()).unwrap().into()
}
