//! Reads expected outputs, including the plain results of `predict` and `predict_proba`.

use veronnx_onnx_ir::{Error, Result, Tensor, Value};

use super::{FileGroup, Reader};
use crate::format::FileArg;
use crate::spec::Role;

impl Reader<'_> {
    /// Returns the expected value of each output that `args` hold. Read the inputs first, so that one file can hold both.
    pub fn read_expected(&mut self, args: &[FileArg]) -> Result<Vec<Option<Value>>> {
        let mut expected = vec![None; self.signature.outputs.len()];
        for group in self.group_files(args, Role::Output)? {
            for (name, value) in self.read_expected_group(&group)? {
                expected[self.signature.output_index(&name)?] = Some(value);
            }
        }
        Ok(expected)
    }

    fn read_expected_group(&mut self, group: &FileGroup) -> Result<Vec<(String, Value)>> {
        let spec = self.build_spec(&group.value_specs, Role::Output).ok();
        let binary_scores =
            spec.filter(|spec| spec.class_labels.len() == 2).and_then(|spec| Some((spec.score_output()?, spec)));
        let note_count = self.notes.len();
        let all_outputs = self.read_named_values(group);
        let Some((score_output, spec)) = binary_scores else { return all_outputs };

        // One unnamed column of a binary classifier holds either labels or `predict_proba(rows)[:, 1]`.
        let score_port = &group.value_specs[score_output];
        let is_label =
            |tensor: &Tensor| (0..tensor.len()).all(|index| spec.class_labels.contains(&tensor.format_element(index)));
        let may_be_scores = match all_outputs.as_deref() {
            Ok([(name, value)]) => *name != score_port.name && value.tensor().is_ok_and(|tensor| !is_label(tensor)),
            Ok(_) => false,
            Err(_) => true,
        };
        let mut values = all_outputs;
        if may_be_scores && group.paths.iter().all(|path| path.is_file()) {
            let first_notes = self.notes.split_off(note_count);
            let scores = self
                .read_named_values(&FileGroup { value_specs: vec![score_port.clone()], paths: group.paths.clone() });
            if scores.as_deref().is_ok_and(|scores| scores.iter().all(|(_, value)| is_probability_column(value))) {
                values = scores;
            } else {
                self.notes.splice(note_count.., first_notes);
            }
        }
        let mut values = values?;
        for (name, value) in
            values.iter_mut().filter(|(name, value)| *name == score_port.name && is_probability_column(value))
        {
            self.notes.push(format!(
                "the expected column for '{name}' is read as the probability of class '{}'",
                spec.class_labels[1]
            ));
            *value = add_negative_class(value.tensor()?)?.into();
        }
        Ok(values)
    }

    fn read_named_values(&mut self, group: &FileGroup) -> Result<Vec<(String, Value)>> {
        let batch = self.read_group(group, Role::Output)?;
        if batch.row_count == 0
            && group.paths.iter().any(|path| path.extension().is_none_or(|extension| extension != "pb"))
        {
            return Err(Error::io(&group.paths[0], "the file has no rows, so there is nothing to compare"));
        }
        Ok(group
            .value_specs
            .iter()
            .zip(batch.values)
            .filter_map(|(value_spec, value)| Some((value_spec.name.clone(), value?)))
            .collect())
    }
}

fn is_probability_column(value: &Value) -> bool {
    let Ok(tensor) = value.tensor() else { return false };
    let is_float_column = tensor.row_len() == 1 && tensor.element_type().is_float();
    is_float_column
        && tensor.to_numbers::<f64>().is_ok_and(|numbers| numbers.iter().all(|number| (0.0..=1.0).contains(number)))
}

fn add_negative_class(positive: &Tensor) -> Result<Tensor> {
    let pairs =
        positive.to_numbers::<f64>()?.iter().flat_map(|&probability| [1.0 - probability, probability]).collect();
    Tensor::new(&[positive.len(), 2], pairs)
}
