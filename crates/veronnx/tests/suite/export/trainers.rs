//! Every linfa model that converts to a transform. Training is deterministic.

use std::error::Error;

use linfa::dataset::{AsSingleTargets, Records};
use linfa::prelude::*;
use linfa_clustering::{GaussianMixtureModel, KMeans};
use linfa_elasticnet::{ElasticNet, MultiTaskElasticNet};
use linfa_ensemble::{AdaBoostParams, EnsembleLearnerParams};
use linfa_ftrl::Ftrl;
use linfa_lars::Lars;
use linfa_linear::{LinearRegression, Link, TweedieRegressor};
use linfa_logistic::{LogisticRegression, MultiLogisticRegression};
use linfa_nn::distance::{L1Dist, L2Dist, LInfDist};
use linfa_pls::{PlsCanonical, PlsCca, PlsRegression};
use linfa_reduction::Pca;
use linfa_trees::DecisionTree;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use veronnx::export::{Column, Precision, ToTransform, Training};
use veronnx::ir::Element;

/// The pipeline, feature column and step name for training a model. The outputs are named after the step.
pub struct TrainingContext<'a> {
    pub training: &'a mut Training,
    pub features: &'a str,
    pub step: &'a str,
}

/// Returns linfa's predictions for a feature column.
pub type Oracle = Box<dyn Fn(&Column) -> Vec<Column>>;

pub type Trainer = (&'static str, fn(TrainingContext<'_>) -> Result<Oracle, Box<dyn Error>>);

pub fn get_trainers(precision: Precision) -> &'static [Trainer] {
    match precision {
        Precision::Single => F32_TRAINERS,
        Precision::Double => F64_TRAINERS,
    }
}

fn to_float_column<'a, T: Element>(width: usize, values: impl IntoIterator<Item = &'a T>) -> Column {
    Column::new(width, values.into_iter().cloned().collect()).unwrap()
}

fn to_string_column<'a>(values: impl IntoIterator<Item = &'a String>) -> Column {
    Vec::from_iter(values.into_iter().cloned()).into()
}

fn to_integer_column<'a>(values: impl IntoIterator<Item = &'a usize>) -> Column {
    Vec::from_iter(values.into_iter().map(|&value| value as i64)).into()
}

fn create_rng() -> SmallRng {
    SmallRng::seed_from_u64(7)
}

/// Trains a tree on two classes, of which one has a slightly higher weight.
///
/// linfa breaks a tie in a leaf by the order of a hash map, and these weights never tie. It also sums
/// impurities in that order, which would show with a third class.
#[derive(Clone)]
struct WithoutTies<P>(P);

impl<R, T, P> Fit<R, T, linfa::Error> for WithoutTies<P>
where
    R: Records + Clone,
    T: AsSingleTargets<Elem: PartialEq> + Clone,
    P: Fit<R, T, linfa::Error>,
{
    type Object = P::Object;

    fn fit(&self, examples: &DatasetBase<R, T>) -> linfa::error::Result<P::Object> {
        let classes = examples.targets.as_single_targets();
        let weights = classes.map(|class| if *class == classes[0] { 1.0 + 1.0 / 1024.0 } else { 1.0 });
        self.0.fit(&DatasetBase::new(examples.records.clone(), examples.targets.clone()).with_weights(weights))
    }
}

/// Each line trains a `model` on the records `x` and a column of `table`, then lists linfa's outputs for `x`.
macro_rules! define_trainers {
    ($real:ty, |$x:ident, $table:ident, $model:ident| $($name:literal: $train:expr => [$($output:expr),*];)*) => {
        &[$(($name, |TrainingContext { training: $table, features, step }| {
            let $x = $table.column(features)?.records::<$real>()?;
            let $model = $train;
            let outputs = [step.to_owned(), format!("{step} detail")];
            let count = [$(stringify!($output)),*].len();
            $table.push(step, $model.to_transform()?, &[features], &[&*outputs[0], &*outputs[1]][..count])?;
            Ok(Box::new(move |features| {
                let $x = features.records::<$real>().unwrap();
                vec![$($output),*]
            }))
        })),*]
    };
}

macro_rules! list_trainers {
    ($real:ty) => {
        define_trainers! { $real, |x, table, model|
            "least_squares": LinearRegression::new().fit(&Dataset::new(x, table.column("share")?.targets::<$real>()?))?
                => [to_float_column(1, &model.predict(&x))];
            "elastic_net": ElasticNet::params().penalty(0.01).fit(&Dataset::new(x, table.column("share")?.targets::<$real>()?))?
                => [to_float_column(1, &model.predict(&x))];
            "multi_task": MultiTaskElasticNet::params().penalty(0.01).max_iterations(30)
                .fit(&Dataset::new(x, table.column("signals")?.records::<$real>()?))?
                => [to_float_column(2, &model.predict(&x))];
            "lars": Lars::params().n_nonzero_coefs(2).fit(&Dataset::new(x, table.column("share")?.targets::<$real>()?))?
                => [to_float_column(1, &model.predict(&x))];
            "tweedie_identity": TweedieRegressor::params().power(0.0).alpha(0.1).tol(1e-2)
                .fit(&Dataset::new(x, table.column("share")?.targets::<$real>()?))?
                => [to_float_column(1, &model.predict(&x))];
            "tweedie_log": TweedieRegressor::params().power(0.0).link(Link::Log).alpha(0.1).tol(1e-1)
                .fit(&Dataset::new(x, table.column("share")?.targets::<$real>()?))?
                => [to_float_column(1, &model.predict(&x))];
            "tweedie_logit": TweedieRegressor::params().power(0.0).link(Link::Logit).alpha(0.1).tol(1e-2)
                .fit(&Dataset::new(x, table.column("share")?.targets::<$real>()?))?
                => [to_float_column(1, &model.predict(&x))];
            "ftrl": Ftrl::<$real>::params().alpha(0.5)
                .fit_with(None, &Dataset::new(x, table.column("flag")?.integer_labels()?.mapv(|flag| flag == 1)))?
                => [to_float_column(1, &model.predict(&x).mapv(|probability| *probability))];
            "pls_regression": PlsRegression::params(2).fit(&Dataset::new(x, table.column("signals")?.records::<$real>()?))?
                => [to_float_column(2, &model.predict(&x))];
            "pls_canonical": PlsCanonical::params(2).fit(&Dataset::new(x, table.column("signals")?.records::<$real>()?))?
                => [to_float_column(2, &model.predict(&x))];
            "pls_cca": PlsCca::params(1).fit(&Dataset::new(x, table.column("signals")?.records::<$real>()?))?
                => [to_float_column(2, &model.predict(&x))];
            "pca": Pca::params(2).fit(&DatasetBase::from(x.mapv(f64::from)))?
                => [to_float_column(2, &model.predict(&x.mapv(f64::from)))];
            "pca_whitened": Pca::params(1).whiten(true).fit(&DatasetBase::from(x.mapv(f64::from)))?
                => [to_float_column(1, &model.predict(&x.mapv(f64::from)))];
            "logistic": LogisticRegression::new().max_iterations(8).fit(&Dataset::new(x, table.column("flag")?.integer_labels()?))?
                => [to_integer_column(&model.predict(&x)), to_float_column(1, &model.predict_probabilities(&x))];
            "logistic_threshold": LogisticRegression::new().max_iterations(8)
                .fit(&Dataset::new(x, table.column("flag")?.integer_labels()?.mapv(|flag| format!("class {flag}"))))?
                .set_threshold(0.8)
                => [to_string_column(&model.predict(&x)), to_float_column(1, &model.predict_probabilities(&x))];
            "logistic_classes": MultiLogisticRegression::new().max_iterations(8)
                .fit(&Dataset::new(x, table.column("kind")?.text_labels()?))?
                => [to_string_column(&model.predict(&x)), to_float_column(3, &model.predict_probabilities(&x))];
            "tree": WithoutTies(DecisionTree::params())
                .fit(&Dataset::new(x, table.column("flag")?.integer_labels()?.mapv(|flag| format!("class {flag}"))))?
                => [to_string_column(&model.predict(&x))];
            // Five votes for two classes cannot tie, where linfa would choose by chance.
            "random_forest": EnsembleLearnerParams::new_fixed_rng(WithoutTies(DecisionTree::params().max_depth(Some(4))), create_rng())
                .ensemble_size(5).bootstrap_proportion(0.8).feature_proportion(0.7)
                .fit(&Dataset::new(x, table.column("flag")?.integer_labels()?))?
                => [to_integer_column(&model.predict(&x))];
            "ada_boost": AdaBoostParams::new_fixed_rng(WithoutTies(DecisionTree::params().max_depth(Some(1))), create_rng())
                .n_estimators(6).fit(&Dataset::new(x, table.column("flag")?.integer_labels()?))?
                => [to_integer_column(&model.predict(&x))];
            "k_means": KMeans::params_with(4, create_rng(), L2Dist).n_runs(1).fit(&DatasetBase::from(x))?
                => [to_integer_column(&model.predict(&x)), to_float_column(1, &model.transform(&x))];
            "k_means_l1": KMeans::params_with(3, create_rng(), L1Dist).n_runs(1).fit(&DatasetBase::from(x))?
                => [to_integer_column(&model.predict(&x)), to_float_column(1, &model.transform(&x))];
            "k_means_max": KMeans::params_with(3, create_rng(), LInfDist).n_runs(1).fit(&DatasetBase::from(x))?
                => [to_integer_column(&model.predict(&x)), to_float_column(1, &model.transform(&x))];
            "gaussian_mixture": GaussianMixtureModel::params_with_rng(3, create_rng()).reg_covariance(0.1).tolerance(0.1)
                .fit(&DatasetBase::from(x))?
                => [to_integer_column(&model.predict(&x)), to_float_column(3, &model.predict_proba(&x))];
        }
    };
}

const F32_TRAINERS: &[Trainer] = list_trainers!(f32);
const F64_TRAINERS: &[Trainer] = list_trainers!(f64);
