//! Seeded tables whose targets depend on their features.

use fastrand::Rng;
use veronnx::export::{Column, Precision, Table};

/// Categories that an export could mistake for symbols, numbers or syntax.
const COLOURS: [&str; 7] = ["input", "a.b", "1", "", "\"}, {\\", "café 色", "two\nlines"];

pub fn build_float_column(precision: Precision, width: usize, values: impl IntoIterator<Item = f64>) -> Column {
    let values = values.into_iter();
    match precision {
        Precision::Single => Column::new(width, values.map(|value| value as f32).collect()).unwrap(),
        Precision::Double => Column::new(width, values.collect()).unwrap(),
    }
}

pub fn generate_training_table(seed: u64, precision: Precision) -> Table {
    generate_table(seed, precision, 90, 0)
}

/// The table has one colour and one count that no training table has.
pub fn generate_test_table(seed: u64, precision: Precision) -> Table {
    generate_table(seed, precision, 40, 1)
}

/// The features are `sizes`, `gaps` (with NaN), `count` and `colour`, and the other columns are targets.
/// `unseen_category_count` is the number of additional counts and colours.
/// `unseen_category_count` is the number of further counts and colours.
pub fn generate_table(seed: u64, precision: Precision, row_count: usize, unseen_category_count: usize) -> Table {
    let mut rng = Rng::with_seed(seed);
    let sizes: Vec<[f64; 4]> =
        (0..row_count).map(|_| [2.0, 3.0, 1.0, 1.5].map(|spread| spread * (rng.f64() - 0.3))).collect();
    let gaps = (0..2 * row_count).map(|index| if index % 7 == 3 { f64::NAN } else { 1.0 + 2.0 * rng.f64() });
    let gaps = build_float_column(precision, 2, gaps);
    let colours: Vec<_> = COLOURS.into_iter().chain(["new"]).take(COLOURS.len() + unseen_category_count).collect();
    let colours: Vec<_> = (0..row_count).map(|row| colours[row % colours.len()]).collect();
    let counts: Vec<_> = (0..row_count).map(|row| (row % (5 + unseen_category_count)) as i64 - 1).collect();
    let signals: Vec<_> =
        sizes.iter().map(|[a, b, c, d]| [a + b - c, a - d].map(|signal| signal + rng.f64() - 0.5)).collect();
    let kind = |&[first, second]: &[f64; 2]| COLOURS[usize::from(first > 0.8) * (1 + usize::from(second > 0.2))];
    let columns = [
        ("sizes", build_float_column(precision, 4, sizes.concat())),
        ("gaps", gaps),
        ("count", counts.into()),
        ("colour", colours.into()),
        (
            "share",
            build_float_column(precision, 1, signals.iter().map(|[first, _]| 1.0 / (1.0 + (-first / 2.0).exp()))),
        ),
        ("signals", build_float_column(precision, 2, signals.concat())),
        ("kind", signals.iter().map(kind).collect::<Vec<_>>().into()),
        ("flag", signals.iter().map(|[first, _]| i64::from(*first > 0.8)).collect::<Vec<_>>().into()),
    ];
    columns.into_iter().try_fold(Table::default(), |table, (name, column)| table.with(name, column)).unwrap()
}

/// Returns a table of only `sizes`, whose rows contain NaN, infinities and zeros.
pub fn build_non_finite_table(precision: Precision) -> Table {
    let nan = f64::NAN;
    let infinity = f64::INFINITY;
    let rows = [
        [nan, 1.0, 0.5, 0.2],
        [0.3, 1.0, 0.5, nan],
        [nan; 4],
        [0.0; 4],
        [0.5, infinity, 0.5, 0.2],
        [-infinity, 1.0, 0.5, 0.2],
        [-0.5, -0.8, -0.1, -0.2],
    ];
    Table::default().with("sizes", build_float_column(precision, 4, rows.concat())).unwrap()
}
