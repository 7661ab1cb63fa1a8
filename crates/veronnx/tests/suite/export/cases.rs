//! Writes pipelines as scenarios, each with its PFA document beside its model.

use std::path::PathBuf;

use veronnx::Result;
use veronnx::export::transforms::{Cast, Concatenate, Impute, LabelEncode, Normalize, OneHot, Scale, Select};
use veronnx::export::{
    Column, Norm, Pipeline, PipelineScenario, Precision, Registry, Scope, Table, Training, Transform, onnx, pfa,
};
use veronnx::validate::ElementCriterion;

use super::custom::{Largest, Opaque};
use super::data;
use super::trainers::{TrainingContext, get_trainers};

pub struct Cases {
    pub root: PathBuf,
}

/// A pipeline, with its export options and pass criterion.
pub struct Case {
    pipeline: Pipeline,
    pub scope: Scope,
    pub options: onnx::Options,
    criterion: ElementCriterion,
}

impl Case {
    pub fn new(pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            scope: Scope::default(),
            options: onnx::Options::default(),
            criterion: ElementCriterion::default(),
        }
    }

    /// Creates a case of one step, which reads `inputs` of `table`.
    pub fn from_transform(transform: impl Transform, table: &Table, inputs: &[&str], outputs: &[&str]) -> Self {
        let mut training = Training::on(table).unwrap();
        training.push("step", transform, inputs, outputs).unwrap();
        Self::new(training.finish())
    }

    /// Requires bitwise equality, for a pipeline with no sum and no function such as `exp`.
    pub fn require_exact_match(self) -> Self {
        Self { criterion: ElementCriterion::Relative { tolerance: 0.0 }, ..self }
    }
}

impl Cases {
    pub fn write(&self, name: &str, case: &Case, table: &Table) {
        let (directory, Case { pipeline, scope, options, criterion }) = (self.root.join(name), case);
        let registry = Registry::default().with::<Largest>().with::<Opaque>();
        let write = || {
            let mut scenario = PipelineScenario::new(pipeline, &pipeline.to_onnx(scope, options)?, table)?;
            scenario.scenario.pass_criterion.element_criterion = *criterion;
            scenario.save(&directory)?;
            pipeline.to_pfa(scope, &pfa::Options::default())?.save(directory.join("model.pfa"))?;
            pipeline.check_round_trip(directory.join("saved.pipeline"), &registry, table)
        };
        write().unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

/// Writes each transform and each predictor as a pipeline of one step.
pub fn write_single_step_cases(cases: &Cases, precision: Precision) {
    let training_table = data::generate_training_table(1, precision);
    let test_table = data::generate_test_table(2, precision);
    let write = |name: &str, case: Case, reads_only_sizes: bool| {
        cases.write(&format!("alone/{precision:?}/{name}"), &case, &test_table);
        if reads_only_sizes {
            cases.write(&format!("extremes/{precision:?}/{name}"), &case, &data::build_non_finite_table(precision));
        }
    };
    for input in ["sizes", "gaps", "count"] {
        let write = |name: &str, case| write(&format!("{name}_{input}"), case, input == "sizes");
        write("impute", fit_case(Impute::median, &training_table, input).require_exact_match());
        write("scale", fit_case(Scale::standard, &training_table, input).require_exact_match());
        write("single", fit_case(|_| Ok(Cast(Precision::Single)), &training_table, input).require_exact_match());
        write("double", fit_case(|_| Ok(Cast(Precision::Double)), &training_table, input).require_exact_match());
        write("normalize_l1", fit_case(|_| Ok(Normalize(Norm::L1)), &training_table, input));
        write("normalize_l2", fit_case(|_| Ok(Normalize(Norm::L2)), &training_table, input));
        write("normalize_max", fit_case(|_| Ok(Normalize(Norm::Max)), &training_table, input).require_exact_match());
    }
    for input in ["colour", "count"] {
        write(&format!("one_hot_{input}"), fit_case(OneHot::fit, &training_table, input).require_exact_match(), false);
        write(
            &format!("label_encode_{input}"),
            fit_case(LabelEncode::fit, &training_table, input).require_exact_match(),
            false,
        );
    }
    for inputs in [["sizes", "gaps"], ["count", "gaps"], ["count", "flag"], ["colour", "kind"]] {
        write(
            &format!("concatenate_{}", inputs.join("_")),
            Case::from_transform(Concatenate, &training_table, &inputs, &["y"]).require_exact_match(),
            false,
        );
    }
    write(
        "select",
        Case::from_transform(Select, &training_table, &["colour", "gaps", "count"], &["colour", "y", "z"])
            .require_exact_match(),
        false,
    );
    for &(name, train) in get_trainers(precision) {
        let mut training = Training::on(&training_table).unwrap();
        drop(train(TrainingContext { training: &mut training, features: "sizes", step: name }).unwrap());
        write(name, Case::new(training.finish()), true);
    }
}

fn fit_case<T: Transform>(fit: impl Fn(&Column) -> Result<T>, table: &Table, input: &str) -> Case {
    Case::from_transform(fit(table.column(input).unwrap()).unwrap(), table, &[input], &["y"])
}
