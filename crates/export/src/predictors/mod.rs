//! Trained models as transforms. With the cargo feature `linfa`, `ToTransform` converts linfa's models.
//!
//! Each reads one numeric column, and rounds it to the model's precision.

mod affine;
mod argmax;
mod forest;
mod k_means;
mod linear;
mod link;
mod mixture;

pub use affine::Affine;
pub use forest::{Forest, Node, Tree};
pub use k_means::KMeans;
pub use linear::{Decision, Linear, Logistic};
pub use link::Link;
pub use mixture::{Component, GaussianMixture};
