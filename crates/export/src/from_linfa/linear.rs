//! linfa's linear models and projections.

use linfa_elasticnet::{ElasticNet, MultiTaskElasticNet};
use linfa_ftrl::Ftrl;
use linfa_lars::Lars;
use linfa_linear::{FittedLinearRegression, TweedieRegressor};
use linfa_logistic::{FittedLogisticRegression, MultiFittedLogisticRegression};
use linfa_ndarray::{Array1, Array2, Axis};
use linfa_pls::{PlsCanonical, PlsCca, PlsRegression};
use linfa_reduction::Pca;
use serde::{Deserialize, Serialize};

use super::{Label, ToTransform, read_serialized_fields, to_f64_rows, to_f64_vector};
use crate::predictors::{Affine, Decision, Linear, Link, Logistic};
use crate::{Precision, Real, Result};

fn build_single_output<T: Real>(weights: &Array1<T>, intercept: T) -> Affine {
    Affine { center: None, weights: vec![to_f64_vector(weights)], intercepts: Some(vec![intercept.into()]) }
}

/// `weights` has the shape `[feature_count, score_count]`.
fn build_multi_output<T: Real>(weights: &Array2<T>, intercepts: &Array1<T>) -> Affine {
    Affine { center: None, weights: to_f64_rows(weights.t()), intercepts: Some(to_f64_vector(intercepts)) }
}

fn read_link<T: Serialize>(model: &TweedieRegressor<T>) -> Result<Link> {
    #[derive(Deserialize)]
    struct Fields {
        link: linfa_linear::Link,
    }
    Ok(match read_serialized_fields::<Fields>(model)?.link {
        linfa_linear::Link::Identity => Link::Identity,
        linfa_linear::Link::Log => Link::Exp,
        linfa_linear::Link::Logit => Link::Logistic,
    })
}

fn read_threshold(model: &impl Serialize) -> Result<f64> {
    #[derive(Deserialize)]
    struct Fields {
        threshold: f64,
    }
    Ok(read_serialized_fields::<Fields>(model)?.threshold)
}

/// The `coefficients` are for standardised features.
fn build_pls<T: Real>(model: &impl Serialize, coefficients: &Array2<T>) -> Result<Affine> {
    #[derive(Deserialize)]
    struct Fields {
        x_mean: Array1<f64>,
        x_std: Array1<f64>,
        y_mean: Array1<f64>,
    }
    let Fields { x_mean, x_std, y_mean } = read_serialized_fields(model)?;
    let weights = coefficients.mapv(T::into) / x_std.insert_axis(Axis(1));
    Ok(Affine { center: Some(x_mean.to_vec()), ..build_multi_output(&weights, &y_mean) })
}

/// Several of linfa's crates bound their floats by a private trait, so no `impl` can be generic over them.
macro_rules! impl_linear_models {
    ($($model:ident: |$receiver:ident| $scores:expr, $link:expr;)*) => {$(
        impl_linear_models!(@one $model f32 $receiver $scores, $link);
        impl_linear_models!(@one $model f64 $receiver $scores, $link);
    )*};
    (@one $model:ident $real:ident $receiver:ident $scores:expr, $link:expr) => {
        impl ToTransform for $model<$real> {
            type Transform = Linear;

            fn to_transform(&self) -> Result<Linear> {
                let $receiver = self;
                Ok(Linear { precision: $real::PRECISION, scores: $scores, link: $link })
            }
        }
    };
}

impl_linear_models! {
    FittedLinearRegression: |model| build_single_output(model.params(), model.intercept()), Link::Identity;
    ElasticNet: |model| build_single_output(model.hyperplane(), model.intercept()), Link::Identity;
    MultiTaskElasticNet: |model| build_multi_output(model.hyperplane(), model.intercept()), Link::Identity;
    Lars: |model| build_single_output(model.hyperplane(), model.intercept()), Link::Identity;
    TweedieRegressor: |model| build_single_output(&model.coef, model.intercept), read_link(model)?;
    Ftrl: |model| build_single_output(&model.get_weights(), 0.0), Link::Logistic;
    PlsRegression: |model| build_pls(model, model.coefficients())?, Link::Identity;
    PlsCanonical: |model| build_pls(model, model.coefficients())?, Link::Identity;
    PlsCca: |model| build_pls(model, model.coefficients())?, Link::Identity;
}

/// linfa has PCA only in `f64`. For a GPU, set the transform's `precision`.
impl ToTransform for Pca<f64> {
    type Transform = Linear;

    fn to_transform(&self) -> Result<Linear> {
        let center = Some(self.mean().to_vec());
        let weights = to_f64_rows(self.components().view());
        let scores = Affine { center, weights, intercepts: None };
        Ok(Linear { precision: Precision::Double, scores, link: Link::Identity })
    }
}

macro_rules! impl_logistic_models {
    ($($real:ident),*) => {$(
        impl<C: Label> ToTransform for FittedLogisticRegression<$real, C> {
            type Transform = Logistic;

            fn to_transform(&self) -> Result<Logistic> {
                Ok(Logistic {
                    precision: $real::PRECISION,
                    scores: build_single_output(self.params(), self.intercept()),
                    decision: Decision::Threshold(read_threshold(self)?),
                    classes: C::categories(&[self.labels().neg.class.clone(), self.labels().pos.class.clone()])?,
                })
            }
        }

        impl<C: Label> ToTransform for MultiFittedLogisticRegression<$real, C> {
            type Transform = Logistic;

            fn to_transform(&self) -> Result<Logistic> {
                Ok(Logistic {
                    precision: $real::PRECISION,
                    scores: build_multi_output(self.params(), self.intercept()),
                    decision: Decision::Argmax,
                    classes: C::categories(self.classes())?,
                })
            }
        }
    )*};
}

impl_logistic_models!(f32, f64);
