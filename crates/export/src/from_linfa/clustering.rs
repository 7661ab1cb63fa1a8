//! linfa's clustering models that can assign a new row.

use linfa::Float;
use linfa_clustering::GaussianMixtureModel;
use linfa_ndarray::Array3;
use linfa_nn::distance::{Distance, L1Dist, L2Dist, LInfDist};
use serde::{Deserialize, Serialize};

use super::{ToTransform, read_serialized_fields, to_f64_rows, to_f64_vector};
use crate::predictors::{Affine, Component, GaussianMixture, KMeans};
use crate::{Norm, Real, Result};

/// A linfa distance that corresponds to a [`Norm`].
pub trait Metric {
    /// The corresponding norm.
    const NORM: Norm;
}

impl Metric for L1Dist {
    const NORM: Norm = Norm::L1;
}

impl Metric for L2Dist {
    const NORM: Norm = Norm::L2;
}

impl Metric for LInfDist {
    const NORM: Norm = Norm::Max;
}

impl<T: Real + Float, D: Distance<T> + Metric> ToTransform for linfa_clustering::KMeans<T, D> {
    type Transform = KMeans;

    fn to_transform(&self) -> Result<KMeans> {
        Ok(KMeans { precision: T::PRECISION, centroids: to_f64_rows(self.centroids().view()), norm: D::NORM })
    }
}

impl<T: Real + Float + Serialize> ToTransform for GaussianMixtureModel<T> {
    type Transform = GaussianMixture;

    fn to_transform(&self) -> Result<GaussianMixture> {
        #[derive(Deserialize)]
        struct Fields {
            /// For each component, the Cholesky factor of the inverse of its covariance.
            precisions_chol: Array3<f64>,
        }
        let factors = read_serialized_fields::<Fields>(self)?.precisions_chol;
        let parameters = factors.outer_iter().zip(self.means().rows()).zip(to_f64_vector(self.weights()));
        let components = parameters.map(|((factor, mean), weight)| Component {
            whitening: Affine { center: Some(to_f64_vector(mean)), weights: to_f64_rows(factor.t()), intercepts: None },
            log_peak: weight.ln() + factor.diag().mapv(f64::ln).sum(),
        });
        Ok(GaussianMixture { precision: T::PRECISION, components: components.collect() })
    }
}
