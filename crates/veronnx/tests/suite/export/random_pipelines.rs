//! Seeded random pipelines that branch, join, hide columns and stack models.

use std::collections::BTreeSet;
use std::error::Error;

use fastrand::Rng;
use veronnx::export::transforms::{Cast, Concatenate, Impute, LabelEncode, Normalize, OneHot, Scale, Select};
use veronnx::export::{Column, DataType, Norm, Precision, Registry, Scope, Training, Transform};

use super::cases::{Case, Cases};
use super::trainers::{TrainingContext, get_trainers};
use super::{PRECISIONS, compare_columns, data};
use crate::support::seeded_config;

/// A column that a step may read.
#[derive(Clone)]
struct Feature {
    name: String,
    /// Models are trained only on continuous columns. On others, distances tie and rounding decides the class.
    is_continuous: bool,
}

struct RandomPipeline {
    rng: Rng,
    training: Training,
    features: Vec<Feature>,
    step_count: usize,
}

pub fn write_random_pipelines(cases: &Cases) {
    let mut kinds = BTreeSet::new();
    for seed in 0..u64::from(seeded_config(60, 600).cases) {
        let mut rng = Rng::with_seed(seed);
        let precision = rng.choice(PRECISIONS).unwrap();
        let features = [("count", false), ("colour", false), ("gaps", true), ("sizes", true)];
        let mut builder = RandomPipeline {
            training: Training::on(&data::generate_training_table(seed, precision)).unwrap(),
            features: features.map(|(name, is_continuous)| Feature { name: name.into(), is_continuous }).into(),
            rng: rng.fork(),
            step_count: 0,
        };
        let length = rng.usize(3..10);
        while builder.step_count < length {
            // A step that is invalid for its drawn inputs is discarded, and another is drawn.
            builder.step_count += usize::from(builder.add_random_step().is_ok());
        }
        if rng.u8(..4) == 0 {
            let kept: Vec<_> = builder.features.iter().rev().take(3).map(|feature| feature.name.as_str()).collect();
            builder.training.push("select", Select, &kept, &kept).unwrap();
        }

        let pipeline = builder.training.finish();
        kinds.extend(pipeline.steps().iter().map(|step| step.kind()));
        let produced = pipeline.columns().iter().filter(|field| field.step.is_some());
        let mut scope = Scope::default().outputs(&produced.map(|field| field.name.as_str()).collect::<Vec<_>>());
        if pipeline.steps().len() == length && rng.u8(..3) == 0 {
            scope = scope.start_after(&[pipeline.steps()[0].name()]);
        }
        let mut case = Case::new(pipeline);
        case.scope = scope;
        case.options.opset = rng.i64(16..=26);
        cases.write(&format!("chains/{seed}"), &case, &data::generate_test_table(!seed, precision));
    }
    assert_eq!(kinds, Registry::default().kinds().collect());
}

impl RandomPipeline {
    /// Draws a feature, with a bias toward recent ones.
    fn draw_feature(&mut self) -> Feature {
        let index = self.rng.usize(..self.features.len()).max(self.rng.usize(..self.features.len()));
        self.features[index].clone()
    }

    fn add_random_step(&mut self) -> Result<(), Box<dyn Error>> {
        let input = self.draw_feature();
        let other = self.draw_feature();
        let column = self.training.column(&input.name)?.clone();
        let precision = self.rng.choice(PRECISIONS).unwrap();
        let norm = self.rng.choice([Norm::L1, Norm::L2, Norm::Max]).unwrap();
        match self.rng.u8(..14) {
            0..=2 => self.add_transform(Concatenate, &[input, other]),
            3 => self.add_transform(Cast(precision), &[input]),
            4 => {
                let fit = self.rng.choice([Impute::mean, Impute::median, Impute::most_frequent]).unwrap();
                self.add_transform(fit(&column)?, &[input])
            }
            5 => {
                let fit = self.rng.choice([Scale::standard, Scale::min_max]).unwrap();
                self.add_transform(fit(&column)?, &[input])
            }
            6 => self.add_transform(
                Normalize(norm),
                &[Feature { is_continuous: input.is_continuous && column.width() > 2, ..input }],
            ),
            7 => self.add_transform(OneHot::fit(&column)?, &[input]),
            8 => self.add_transform(LabelEncode::fit(&column)?, &[input]),
            _ if !input.is_continuous || column.width() < 2 || column.numbers::<f64>()?.iter().any(|x| x.is_nan()) => {
                Err("no model learns from this".into())
            }
            _ => self.add_model(precision, &input.name, &column),
        }
    }

    /// Trains a model, and keeps it unless linfa's predictions depend on the last bit of the input. Least squares on
    /// collinear features is such a model: each summation order gives a different result.
    fn add_model(&mut self, precision: Precision, features: &str, column: &Column) -> Result<(), Box<dyn Error>> {
        let &(name, train) = self.rng.choice(get_trainers(precision)).unwrap();
        let step = format!("{name} {}", self.step_count);
        let mut training = self.training.clone();
        let predict_with_linfa = train(TrainingContext { training: &mut training, features, step: &step })?;
        let perturb = |x: &f64| x * (1.0 + f64::from(f32::EPSILON) * f64::from(self.rng.i8(-1..=1)));
        let perturbed = Column::new(column.width(), column.numbers::<f64>()?.iter().map(perturb).collect())?;
        if !predict_with_linfa(column)
            .iter()
            .zip(&predict_with_linfa(&perturbed))
            .all(|(before, after)| compare_columns(before, after, 1e-5).passed)
        {
            return Err("the model is ill-conditioned".into());
        }
        for name in [format!("{step} detail"), step] {
            let Ok(output) = training.column(&name) else { continue };
            let is_continuous = matches!(output.column_type().data_type, DataType::F32 | DataType::F64);
            self.features.push(Feature { name, is_continuous });
        }
        self.training = training;
        Ok(())
    }

    /// Adds a step, whose output sometimes shadows its first input.
    fn add_transform(&mut self, transform: impl Transform, inputs: &[Feature]) -> Result<(), Box<dyn Error>> {
        let step = format!("step {}", self.step_count);
        let name = if self.rng.u8(..3) == 0 { inputs[0].name.clone() } else { format!("column {}", self.step_count) };
        self.training.push(&step, transform, &Vec::from_iter(inputs.iter().map(|input| &*input.name)), &[&name])?;
        self.features.retain(|feature| feature.name != name);
        self.features.push(Feature { name, is_continuous: inputs.iter().any(|input| input.is_continuous) });
        Ok(())
    }
}
