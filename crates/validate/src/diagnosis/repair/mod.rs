//! Graph edits that may remove the cause of a failure. Only this module writes protobuf messages.
//!
//! A node is identified by the name of one of its outputs.

pub(super) mod attributes;
mod editor;
pub(super) mod nodes;
pub(super) mod outputs;

use veronnx_onnx_ir::Model;

use self::editor::GraphEditor;

type Edit = dyn Fn(&mut GraphEditor) -> Option<()>;

/// A graph edit with its description.
pub(crate) struct Repair {
    pub description: String,
    edit: Box<Edit>,
}

impl Repair {
    /// `edit` returns `None` if it does not apply to the graph.
    fn new(description: impl Into<String>, edit: impl Fn(&mut GraphEditor) -> Option<()> + 'static) -> Self {
        Self { description: description.into(), edit: Box::new(edit) }
    }

    /// Returns the edited copy of `model`.
    pub fn apply(&self, model: &Model) -> Option<Model> {
        let mut editor = GraphEditor::new(model);
        (self.edit)(&mut editor)?;
        editor.into_model()
    }
}
