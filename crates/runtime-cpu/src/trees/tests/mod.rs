mod engines;
mod fusion;
mod random_forest;
mod selection;
