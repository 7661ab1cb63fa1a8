//! Finds columns by name, in time linear in the number of columns.

use std::cell::OnceCell;

use foldhash::HashMap;
use smallvec::SmallVec;
use veronnx_onnx_ir::{Error, Result};

use super::Header;
use crate::text::{quote_text, unescape_formula};

type ColumnsByName = HashMap<String, SmallVec<[usize; 1]>>;

/// A function that maps the spellings of one name to the same text.
type Normalizer = fn(&str) -> String;

/// From the strictest comparison to the loosest. Only the name of an input is compared by the last.
const NORMALIZERS: [Normalizer; 3] = [str::to_owned, fold_case_and_spaces, sanitize_identifier];

/// LightGBM replaces the spaces in a feature's name with underscores.
fn fold_case_and_spaces(name: &str) -> String {
    unescape_formula(name.trim()).to_lowercase().replace(' ', "_")
}

/// skl2onnx names an input after its column, with underscores for the characters that an identifier cannot have.
fn sanitize_identifier(name: &str) -> String {
    let replace_symbol =
        |character: char| if character.is_alphanumeric() || character == '+' { character } else { '_' };
    let identifier: String = fold_case_and_spaces(name).chars().map(replace_symbol).collect();
    identifier.trim_start_matches('_').to_owned()
}

/// Returns the `KEY` of a column name of the form `NAME[KEY]`, if `NAME` is `tensor_name`.
pub(super) fn parse_key<'a>(column_name: &'a str, tensor_name: &str) -> Option<&'a str> {
    let (name, rest) = unescape_formula(column_name.trim()).split_at_checked(tensor_name.len())?;
    rest.strip_prefix('[')?.strip_suffix(']').filter(|_| name.eq_ignore_ascii_case(tensor_name))
}

/// An index over some columns of a header.
pub(super) struct NameIndex<'a> {
    header: &'a Header,
    columns: &'a [usize],
    by_normalized_name: [OnceCell<ColumnsByName>; NORMALIZERS.len()],
    /// The columns named `NAME[KEY]`, by the lowercase text before the first bracket.
    by_prefix: OnceCell<ColumnsByName>,
    /// A column that matches one name cannot match another more loosely.
    is_claimed: Vec<bool>,
}

impl<'a> NameIndex<'a> {
    pub fn new(header: &'a Header, columns: &'a [usize]) -> Self {
        let is_claimed = vec![false; header.total_width()];
        Self { header, columns, by_normalized_name: Default::default(), by_prefix: OnceCell::new(), is_claimed }
    }

    fn group_columns(&self, compute_key: impl Fn(&str) -> Option<String>) -> ColumnsByName {
        let mut groups = ColumnsByName::default();
        for &index in self.columns {
            if let Some(key) = self.header.name(index).and_then(&compute_key) {
                groups.entry(key).or_default().push(index);
            }
        }
        groups
    }

    /// Finds the column of each of `names`: by its exact name, or else regardless of letter case and outer spaces.
    pub fn find_all(&mut self, names: &[&str]) -> Result<Vec<Option<usize>>> {
        self.find_with_normalizers(names, NORMALIZERS.len() - 1)
    }

    /// As [`find_all`](Self::find_all), for names that a converter may have made into identifiers.
    pub fn find_all_identifiers(&mut self, names: &[&str]) -> Result<Vec<Option<usize>>> {
        self.find_with_normalizers(names, NORMALIZERS.len())
    }

    fn find_with_normalizers(&mut self, names: &[&str], normalizer_count: usize) -> Result<Vec<Option<usize>>> {
        let mut indices = vec![None; names.len()];
        for (level, normalize) in NORMALIZERS.into_iter().enumerate().take(normalizer_count) {
            for (name, matched_index) in
                names.iter().zip(&mut indices).filter(|(_, matched_index)| matched_index.is_none())
            {
                let groups =
                    self.by_normalized_name[level].get_or_init(|| self.group_columns(|name| Some(normalize(name))));
                let group = groups.get(&normalize(name)).into_iter().flatten().copied();
                let mut candidates = group.filter(|&index| level == 0 || !self.is_claimed[index]);
                let Some(index) = candidates.next() else { continue };
                if let Some(other) = candidates.next() {
                    let [first, second] = [index + 1, other + 1];
                    let name = quote_text(name);
                    return Err(Error::input(format_args!(
                        "two columns are named {name}: columns {first} and {second}"
                    )));
                }
                self.is_claimed[index] = true;
                *matched_index = Some(index);
            }
        }
        Ok(indices)
    }

    /// Finds the columns named `NAME[KEY]` for `tensor_name`, with their keys. Integer keys are in ascending order.
    pub fn find_keyed(&self, tensor_name: &str) -> Result<Vec<(&'a str, usize)>> {
        let compute_prefix = |name: &str| Some(unescape_formula(name.trim()).split_once('[')?.0.to_ascii_lowercase());
        let groups = self.by_prefix.get_or_init(|| self.group_columns(compute_prefix));
        let group = compute_prefix(&format!("{tensor_name}[")).and_then(|prefix| groups.get(&prefix));
        let find_key = |&index: &usize| Some((parse_key(self.header.name(index)?, tensor_name)?, index));
        let mut keyed: Vec<_> = group.into_iter().flatten().filter_map(find_key).collect();
        let mut keys: Vec<_> = keyed.iter().map(|&(key, _)| key).collect();
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::input(format_args!("two columns are named '{tensor_name}[{}]'", pair[0])));
        }
        keyed.sort_by_key(|(key, _)| key.parse::<i64>().ok());
        Ok(keyed)
    }
}
