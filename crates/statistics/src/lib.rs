//! Statistics of a model's constants, trees and operators.
//!
//! [`items()`] lists the initializers and nodes of a model. An [`Inventory`] contains the statistics that
//! [`Handlers`] compute for each item, and the summary [`Statistics`] of the whole model.
#![forbid(unsafe_code)]

mod distribution;
mod ensemble;
mod inventory;
mod items;
mod summary;

pub use distribution::{ConstantStatistics, Distribution, Histogram};
pub use ensemble::{EnsembleStatistics, FeatureStatistics, NodeStatistics, TreeStatistics};
pub use inventory::{CustomValue, Entry, Handlers, Inventory, ItemStatistics};
pub use items::{Item, LocatedItem, Parent, items};
pub use summary::{ForestStatistics, Statistics};
