//! External data: tensors whose bytes are stored in another file in the model's directory.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use crate::element::ElementType;
use crate::error::{Code, Error, Result};
use crate::files;
use crate::proto::{
    AttributeProto, DATA_LOCATION_DEFAULT, DATA_LOCATION_EXTERNAL, GraphProto, ModelProto, SparseTensorProto,
    StringStringEntryProto, TensorProto,
};

/// Whether the location of external data may contain a symbolic link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SymlinkPolicy {
    /// Accepts a link whose target is inside the model's directory.
    AllowInsideDirectory,
    /// Rejects every link.
    Reject,
}

/// Returns the paths of the external data files that the tensors of `model` refer to.
pub(crate) fn list_data_files(model: &mut ModelProto, model_directory: &Path) -> BTreeSet<PathBuf> {
    let external_tensors = collect_tensors(model).into_iter().filter(|tensor| tensor.is_external());
    external_tensors.filter_map(|tensor| Some(model_directory.join(find_entry(tensor, "location")?))).collect()
}

/// Memory-maps the data of every external tensor of `model` into its `raw_data`. Returns one result per tensor.
pub(crate) fn load_tensors(
    model: &mut ModelProto,
    model_directory: &Path,
    symlink_policy: SymlinkPolicy,
) -> Vec<Result<()>> {
    let mut loader = TensorLoader { model_directory, symlink_policy, mapped_files: HashMap::new() };
    let external_tensors = collect_tensors(model).into_iter().filter(|tensor| tensor.is_external());
    external_tensors.map(|tensor| loader.load_tensor(tensor)).collect()
}

struct TensorLoader<'a> {
    model_directory: &'a Path,
    symlink_policy: SymlinkPolicy,
    mapped_files: HashMap<PathBuf, Bytes>,
}

impl TensorLoader<'_> {
    fn load_tensor(&mut self, tensor: &mut TensorProto) -> Result<()> {
        let raw_data = self.read_data(tensor).map_err(|error| {
            error
                .with_code(Code::ExternalData)
                .with_context(format_args!("external data of tensor '{}'", tensor.name()))
        })?;
        tensor.raw_data = Some(raw_data);
        tensor.data_location = Some(DATA_LOCATION_DEFAULT);
        tensor.external_data.clear();
        Ok(())
    }

    fn read_data(&mut self, tensor: &TensorProto) -> Result<Bytes> {
        if tensor.data_type() == ElementType::String as i32 {
            return Err(Error::invalid("strings cannot be stored in another file"));
        }
        if tensor.non_empty_data_fields().next().is_some() {
            return Err(Error::invalid("the tensor also has inline data"));
        }
        let location = find_entry(tensor, "location").ok_or_else(|| Error::invalid("external_data has no location"))?;
        let content = self.map_file(location)?;

        let start = parse_integer_entry(tensor, "offset")?.unwrap_or(0);
        let end = parse_integer_entry(tensor, "length")?.map_or(content.len(), |length| start.saturating_add(length));
        if start > end || end > content.len() {
            let expected = format_args!("at least {} bytes", end.max(start));
            return Err(Error::mismatch(format_args!("size of '{location}'"), expected, content.len()));
        }

        if self.symlink_policy == SymlinkPolicy::Reject {
            reject_symlinks(self.model_directory, location)?;
        }
        Ok(content.slice(start..end))
    }

    /// Maps the file at `location`, which must be a regular file inside the model's directory.
    fn map_file(&mut self, location: &str) -> Result<Bytes> {
        let make_read_error = |error| Error::invalid(format_args!("cannot read '{location}': {error}"));
        let path = resolve_location(self.model_directory, location)?.canonicalize().map_err(make_read_error)?;
        if !path.starts_with(self.model_directory.canonicalize().map_err(make_read_error)?) || !path.is_file() {
            return Err(make_location_error(location));
        }
        // The other paths of a hard link cannot be determined, and may be outside the directory.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::nlink(&path.metadata().map_err(make_read_error)?) > 1 {
            return Err(Error::invalid(format_args!("'{location}' is a hard link: replace it with a copy")));
        }

        if let Some(content) = self.mapped_files.get(&path) {
            return Ok(content.clone());
        }
        let content = files::map_read_only(&path)?;
        self.mapped_files.insert(path, content.clone());
        Ok(content)
    }
}

fn find_entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key() == key).map(StringStringEntryProto::value)
}

fn parse_integer_entry(tensor: &TensorProto, key: &str) -> Result<Option<usize>> {
    let Some(text) = find_entry(tensor, key) else { return Ok(None) };
    text.parse().map(Some).map_err(|_| Error::mismatch(key, "a number", format_args!("'{text}'")))
}

fn reject_symlinks(model_directory: &Path, location: &str) -> Result<()> {
    for ancestor in Path::new(location).ancestors().filter(|ancestor| ancestor.file_name().is_some()) {
        if model_directory.join(ancestor).is_symlink() {
            return Err(Error::invalid(format_args!("'{}' is a symbolic link", ancestor.display())));
        }
    }
    Ok(())
}

/// Moves each `raw_data` of at least `min_bytes` from `model` to the file `location`.
pub(crate) fn save_tensors(
    model: &mut ModelProto,
    model_directory: &Path,
    location: &str,
    min_bytes: usize,
) -> Result<()> {
    files::write(&resolve_location(model_directory, location)?, |file| {
        let mut offset = 0;
        for tensor in collect_tensors(model) {
            let Some(bytes) = tensor.raw_data.take_if(|bytes| bytes.len() >= min_bytes) else { continue };
            file.write_all(&bytes)?;
            tensor.data_location = Some(DATA_LOCATION_EXTERNAL);
            tensor.external_data = vec![
                StringStringEntryProto::new("location", location),
                StringStringEntryProto::new("offset", offset),
                StringStringEntryProto::new("length", bytes.len()),
            ];
            offset += bytes.len();
        }
        Ok(())
    })
}

/// Joins `location` to `model_directory`. Fails if `location` is absolute or contains `..`.
fn resolve_location(model_directory: &Path, location: &str) -> Result<PathBuf> {
    let mut components = Path::new(location).components();
    if !components.all(|component| matches!(component, Component::Normal(_) | Component::CurDir)) {
        return Err(make_location_error(location));
    }
    Ok(model_directory.join(location))
}

fn make_location_error(location: &str) -> Error {
    Error::invalid(format_args!("'{location}' is not a file inside the model's directory"))
}

/// Returns every tensor in the graphs, attributes and functions of `model`.
fn collect_tensors(model: &mut ModelProto) -> Vec<&mut TensorProto> {
    let mut tensors = Vec::new();
    let training_graphs =
        model.training_info.iter_mut().flat_map(|info| [&mut info.initialization, &mut info.algorithm]).flatten();
    for graph in model.graph.iter_mut().chain(training_graphs) {
        collect_graph_tensors(graph, &mut tensors);
    }
    for function in &mut model.functions {
        let node_attributes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
        for attribute in node_attributes.chain(&mut function.attribute_proto) {
            collect_attribute_tensors(attribute, &mut tensors);
        }
    }
    tensors
}

fn collect_graph_tensors<'a>(graph: &'a mut GraphProto, tensors: &mut Vec<&'a mut TensorProto>) {
    tensors.extend(&mut graph.initializer);
    tensors.extend(graph.sparse_initializer.iter_mut().flat_map(iter_sparse_components));
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        collect_attribute_tensors(attribute, tensors);
    }
}

fn collect_attribute_tensors<'a>(attribute: &'a mut AttributeProto, tensors: &mut Vec<&'a mut TensorProto>) {
    tensors.extend(attribute.t.as_deref_mut());
    tensors.extend(&mut attribute.tensors);
    let sparse_tensors = attribute.sparse_tensor.as_deref_mut().into_iter().chain(&mut attribute.sparse_tensors);
    tensors.extend(sparse_tensors.flat_map(iter_sparse_components));
    for graph in attribute.g.as_deref_mut().into_iter().chain(&mut attribute.graphs) {
        collect_graph_tensors(graph, tensors);
    }
}

fn iter_sparse_components(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}
