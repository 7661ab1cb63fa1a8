//! The fuzz target of the readers of XGBoost, LightGBM and CatBoost files.

use veronnx_convert::{Format, Options, Precision, convert, detect_format};
use veronnx_onnx_ir::{ElementType, ErrorKind, Model, Result, Tensor, Text, Value, ValueSpec, check};

use crate::load_session;

/// One row is generated for each of these values.
const ROW_VALUES: [f64; 3] = [0.0, 1.5, f64::NAN];
/// A file may declare any number of columns. A model with a wider input is loaded, but not run.
const MAX_COLUMN_COUNT: usize = 4096;

/// Converts `bytes` if it has `format`. The result must be valid, and must run unless it exceeds a limit.
pub fn fuzz_reader(bytes: &[u8], format: Format) {
    if detect_format(bytes) != Some(format) {
        return;
    }
    // The length selects the type, so that the seeds need no prefix.
    let input_type = if bytes.len().is_multiple_of(2) { Precision::Float32 } else { Precision::Float64 };
    let Ok(model) = convert(bytes, &Options { input_type: Some(input_type), ..Options::default() }) else { return };

    let report = check::check_model(&model);
    assert!(report.valid, "{:?}", report.problems);
    if let Err(error) = run_on_generated_rows(&model) {
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    }
}

fn run_on_generated_rows(model: &Model) -> Result<()> {
    let session = load_session(model, false)?;
    let inputs: Result<Option<Vec<_>>> = session.signature().inputs.iter().map(generate_input).collect();
    let Some(inputs) = inputs? else { return Ok(()) };
    for output in session.run(&inputs)? {
        assert_eq!(output.tensor()?.row_count(), ROW_VALUES.len());
    }
    Ok(())
}

/// Returns `None` if the input has more than [`MAX_COLUMN_COUNT`] columns.
fn generate_input(spec: &ValueSpec) -> Result<Option<Value>> {
    let fact = spec.fact.tensor()?;
    let column_count = fact.dims.as_ref().and_then(|dims| dims[1].size()).expect("an input has a fixed width");
    if column_count > MAX_COLUMN_COUNT {
        return Ok(None);
    }

    let shape = [ROW_VALUES.len(), column_count];
    let numbers = ROW_VALUES.into_iter().flat_map(|value| std::iter::repeat_n(value, column_count));
    let tensor = if fact.element_type == ElementType::String {
        Tensor::new(&shape, numbers.map(|number| Text::from(number.to_string())).collect())?
    } else {
        Tensor::new(&shape, numbers.collect())?.cast(fact.element_type)?
    };
    Ok(Some(tensor.into()))
}
