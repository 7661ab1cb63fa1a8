use std::sync::Arc;

use Dim::{Known, Unknown};
use ElementType::{F32, I64};

use super::*;

fn make_batch_dim() -> Dim {
    Dim::Named(Arc::new("batch".to_owned()))
}

fn make_vector_fact(element_type: ElementType, len: usize) -> Fact {
    TensorFact::from_shape(element_type, &[len]).into()
}

#[test]
fn dim_unify_returns_more_specific_dimension() {
    let cases = [
        (Known(2), Known(2), Some(Known(2))),
        (Known(2), Known(3), None),
        (Known(2), make_batch_dim(), Some(Known(2))),
        (Known(2), Unknown, Some(Known(2))),
        (make_batch_dim(), Unknown, Some(make_batch_dim())),
    ];
    for (left, right, expected) in cases {
        assert_eq!(left.unify(&right, "size").ok(), expected, "{left}, {right}");
        assert_eq!(right.unify(&left, "size").ok(), expected, "{right}, {left}");
    }
}

#[test]
fn dim_arithmetic_propagates_unknown_sizes() {
    let cases = [
        (Known(2).saturating_add(&Known(3)), Known(5)),
        (Known(2).saturating_add(&make_batch_dim()), Unknown),
        (make_batch_dim().saturating_mul(Known(1)), make_batch_dim()),
        (make_batch_dim().saturating_mul(Known(2)), Unknown),
        (Known(usize::MAX).saturating_mul(Known(2)), Known(usize::MAX)),
        (Dim::product(&[]), Known(1)),
        (Known(6).divide_exact(Known(3), "size").unwrap(), Known(2)),
        (Known(6).divide_exact(Unknown, "size").unwrap(), Unknown),
    ];
    for (index, (actual, expected)) in cases.into_iter().enumerate() {
        assert_eq!(actual, expected, "case {index}");
    }
}

#[test]
fn dim_division_by_non_divisor_is_rejected() {
    for divisor in [0, 4] {
        assert!(Known(6).divide_exact(Known(divisor), "size").is_err());
    }
}

#[test]
fn fact_formats_and_round_trips_through_proto() {
    let cases = [
        (TensorFact::new(F32, None).into(), "float"),
        (TensorFact::from_shape(F32, &[]).into(), "float[]"),
        (TensorFact::from_dims(F32, [make_batch_dim(), Unknown, Known(3)]).into(), "float[batch, ?, 3]"),
        (Fact::Sequence(Box::new(Fact::Map(I64, F32))), "seq(map(int64,float))"),
        (Fact::Optional(Box::new(Fact::Unknown)), "optional(?)"),
    ];
    for (fact, expected) in cases {
        assert_eq!(fact.to_string(), expected);
        assert_eq!(Fact::from_proto(Some(&fact.to_proto())), Ok(fact));
    }
}

#[test]
fn fact_from_value_keeps_only_integer_scalars_and_vectors() {
    let cases = [
        (Tensor::scalar(1i64), true),
        (Tensor::vector(vec![1i32, 2]), true),
        (Tensor::vector(vec![1f32]), false),
        (Tensor::zeros(I64, &[1, 1]).unwrap(), false),
    ];
    for (tensor, is_constant) in cases {
        let fact = Fact::from_value(&tensor.into());
        assert_eq!(fact.constant().is_some(), is_constant, "{fact}");
    }
}

#[test]
fn fact_type_compatibility_ignores_shapes_and_unknown_items() {
    let make_sequence = |item| Fact::Sequence(Box::new(item));
    let cases = [
        (make_vector_fact(F32, 1), make_vector_fact(F32, 2), true),
        (make_vector_fact(F32, 1), make_vector_fact(I64, 1), false),
        (make_sequence(Fact::Unknown), make_sequence(make_vector_fact(F32, 1)), true),
        (make_sequence(Fact::Unknown), make_vector_fact(F32, 1), false),
        (Fact::Map(I64, F32), Fact::Map(I64, I64), false),
    ];
    for (left, right, expected) in cases {
        assert_eq!(left.has_compatible_type(&right), expected, "{left}, {right}");
    }
}
