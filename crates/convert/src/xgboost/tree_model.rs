//! Reads the trees of the boosters `gbtree` and `dart`.

use veronnx_onnx_ir::forest::{Forest, ForestBuilder};
use veronnx_onnx_ir::{Error, Result, expect_index};

use super::Dimensions;
use super::document::Field;
use super::tree::TreeArrays;

/// The parts of a tree booster.
pub(super) struct TreeModel<'a> {
    model: Field<'a>,
    /// DART's factor for each tree. Any trees after the last factor have the factor 1.
    tree_weights: Option<Field<'a>>,
}

impl<'a> TreeModel<'a> {
    pub fn find(booster: &Field<'a>) -> Result<Self> {
        let name = booster.get_member("name")?;
        match name.read_string()? {
            "gbtree" => {
                let model = booster.get_member("model")?;
                let tree_weights = booster.find_member("weight_drop").or_else(|| model.find_member("weight_drop"));
                Ok(Self { model, tree_weights })
            }
            "dart" => Ok(Self {
                model: booster.get_member("gbtree")?.get_member("model")?,
                tree_weights: Some(booster.get_member("weight_drop")?),
            }),
            unknown_name => {
                Err(name.add_path(Error::unsupported(format_args!("the booster '{unknown_name}' is not supported"))))
            }
        }
    }

    /// Returns the array with the category list of each column.
    pub fn find_category_lists(&self) -> Option<Field<'a>> {
        self.model.find_member("cats")?.find_member("enc")
    }

    /// Reads the trees of the first `iteration_count` iterations, or all if it is 0.
    ///
    /// `parallel_tree_count` replaces the parameter `num_parallel_tree`, which early versions do not store.
    pub fn read_forest(
        &self,
        dimensions: Dimensions,
        base_margins: Vec<f32>,
        iteration_count: usize,
        parallel_tree_count: Option<usize>,
    ) -> Result<Forest> {
        let parameters = self.model.get_member("gbtree_model_param")?;
        let tree_count = parameters.get_member("num_trees")?.parse_parameter()?;
        let tree_array = self.model.get_member("trees")?;
        let trees = tree_array.list_elements()?;
        tree_array.check_length(tree_count, trees.len())?;
        let tree_info = self.model.get_member("tree_info")?;
        let targets: Vec<i64> = tree_info.read_exact_numbers(tree_count)?;
        let tree_weights = self.read_tree_weights(tree_count)?;

        let parallel_tree_count = parameters.find_parameter("num_parallel_tree")?.or(parallel_tree_count).unwrap_or(1);
        let trees_per_iteration = parallel_tree_count.saturating_mul(dimensions.score_count);
        let used_tree_count = self.count_used_trees(iteration_count, trees_per_iteration, tree_count)?;

        let mut builder = ForestBuilder {
            target_count: dimensions.score_count,
            base_values: base_margins.into_iter().map(f64::from).collect(),
            ..ForestBuilder::default()
        };
        for (index, tree) in trees[..used_tree_count].iter().enumerate() {
            let id: i64 = tree.get_member("id")?.read_number()?;
            if id != index as i64 {
                return Err(tree.add_path(Error::mismatch("id", index, id)));
            }
            let target = expect_index(format_args!("element {index}"), targets[index], dimensions.score_count)
                .map_err(|error| tree_info.add_path(error))?;
            TreeArrays::read(tree, dimensions)?
                .append_to(&mut builder, target, tree_weights[index])
                .map_err(|error| tree.add_path(error))?;
        }
        Forest::new(builder)
    }

    fn read_tree_weights(&self, tree_count: usize) -> Result<Vec<f32>> {
        let mut weights = Vec::new();
        if let Some(field) = &self.tree_weights {
            weights = field.read_numbers()?;
            field.check_length(weights.len().min(tree_count), weights.len())?;
        }
        weights.resize(tree_count, 1.0);
        Ok(weights)
    }

    /// Returns the number of trees in the first `iteration_count` iterations, or `tree_count` if it is 0.
    fn count_used_trees(&self, iteration_count: usize, trees_per_iteration: usize, tree_count: usize) -> Result<usize> {
        if iteration_count == 0 {
            return Ok(tree_count);
        }
        let used_tree_count = match self.model.find_member("iteration_indptr") {
            Some(offsets) => offsets.read_numbers::<i64>()?.get(iteration_count).map(|&offset| offset as usize),
            None => iteration_count.checked_mul(trees_per_iteration),
        };
        used_tree_count.filter(|&count| count <= tree_count).ok_or_else(|| {
            self.model.create_error(format_args!("the model has fewer than {iteration_count} iterations"))
        })
    }
}
