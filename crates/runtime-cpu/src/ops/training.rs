//! Loss functions and optimizers, computed in `f64`.

use veronnx_onnx_ir::ops::{LikelihoodLoss, LossReduction, Optimizer, OptimizerMethod};
use veronnx_onnx_ir::{Result, Tensor};

use super::indices::check_index;
use crate::context::{CpuContext, KernelContext};
use crate::operands::{build_output, read_reals, read_scalar};
use crate::strides::broadcast_to;

pub(crate) fn run_likelihood_loss(
    _: &CpuContext,
    operator: &LikelihoodLoss,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let (_, class_count, inner_size) = call.tensor(0)?.split_shape_at_axis(1)?;
    let scores = read_reals::<f64>(call, 0)?;
    let weights = read_reals::<f64>(call, 2)?;
    let targets = call.tensor(1)?.to_numbers::<i64>()?;

    let mut losses = vec![0.0; targets.len()];
    let mut total_weight = 0.0;
    for (sample, &class) in targets.iter().enumerate() {
        if Some(class) == operator.ignore_index {
            continue;
        }
        let class = check_index("class", class, class_count)?;
        let weight = weights.get(class).unwrap_or(&1.0);
        losses[sample] =
            -weight * scores[(sample / inner_size * class_count + class) * inner_size + sample % inner_size];
        total_weight += weight;
    }

    let sum: f64 = losses.iter().sum();
    let result = match operator.reduction {
        LossReduction::Mean => vec![sum / total_weight],
        LossReduction::Sum => vec![sum],
        LossReduction::None => losses,
    };
    build_output(call, 0, result)
}

pub(crate) fn run_optimizer(_: &CpuContext, operator: &Optimizer, call: &KernelContext<'_>) -> Result<Vec<Tensor>> {
    let learning_rate = read_scalar(call, 0)?.unwrap_or_default();
    let step_count = read_scalar(call, 1)?.unwrap_or_default();
    let tensor_count = operator.tensor_count;

    let mut outputs = vec![Vec::new(); call.outputs.len()];
    for tensor_index in 0..tensor_count {
        // The inputs of one tensor are its weights, its gradient and up to two state tensors.
        let shape = call.tensor(2 + tensor_index)?.shape();
        let inputs = (2 + tensor_index..call.inputs.len())
            .step_by(tensor_count)
            .map(|index| Ok(broadcast_to(call.tensor(index)?, shape)?.to_numbers::<f64>()?.into_owned()))
            .collect::<Result<Vec<_>>>()?;
        for element_index in 0..inputs[0].len() {
            let read_element = |input_index: usize| inputs.get(input_index).map_or(0.0, |values| values[element_index]);
            let weight = read_element(0);
            let gradient = read_element(1) + f64::from(operator.norm_coefficient) * weight;
            let state = [read_element(2), read_element(3)];
            let updated = update_weight(operator.method, learning_rate, step_count, gradient, weight, state);
            for (output, value) in outputs[tensor_index..].iter_mut().step_by(tensor_count).zip(updated) {
                output.push(value);
            }
        }
    }
    outputs.into_iter().enumerate().map(|(index, values)| build_output(call, index, values)).collect()
}

/// Returns the updated `weight`, followed by the two updated elements of the optimizer's `state`.
fn update_weight(
    method: OptimizerMethod,
    learning_rate: f64,
    step_count: f64,
    gradient: f64,
    weight: f64,
    state: [f64; 2],
) -> [f64; 3] {
    match method {
        OptimizerMethod::Adagrad { decay_factor, epsilon } => {
            let square_sum = state[0] + gradient * gradient;
            let decayed_rate = learning_rate / (1.0 + step_count * f64::from(decay_factor));
            [weight - decayed_rate * gradient / (square_sum.sqrt() + f64::from(epsilon)), square_sum, 0.0]
        }
        OptimizerMethod::Adam { alpha, beta, epsilon, norm_coefficient_post } => {
            let [alpha, beta, epsilon, weight_decay] = [alpha, beta, epsilon, norm_coefficient_post].map(f64::from);
            let first_moment = alpha * state[0] + (1.0 - alpha) * gradient;
            let second_moment = beta * state[1] + (1.0 - beta) * gradient * gradient;
            let bias_correction = if step_count > 0.0 {
                (1.0 - beta.powf(step_count)).sqrt() / (1.0 - alpha.powf(step_count))
            } else {
                1.0
            };
            let delta = learning_rate * bias_correction * first_moment / (second_moment.sqrt() + epsilon);
            [(1.0 - weight_decay) * (weight - delta), first_moment, second_moment]
        }
        OptimizerMethod::Momentum { alpha, beta, nesterov } => {
            let scaled_gradient = if step_count > 0.0 { f64::from(beta) * gradient } else { gradient };
            let velocity = f64::from(alpha) * state[0] + scaled_gradient;
            let direction = if nesterov { gradient + f64::from(alpha) * velocity } else { velocity };
            [weight - learning_rate * direction, velocity, 0.0]
        }
    }
}
