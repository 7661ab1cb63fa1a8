//! The error type of every veronnx library crate.

mod code;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

pub use code::Code;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The model violates the ONNX specification.
    Invalid,
    /// The model may be valid, but requires an unimplemented feature or exceeds a limit.
    Unsupported,
    /// The input data does not match the model's signature.
    Input,
    /// A file could not be read or written.
    Io,
    /// A backend is unavailable or has failed.
    Backend,
    /// The caller cancelled the run, or its timeout expired.
    Cancelled,
}

/// The cause of an [`Error`], without its location.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// A property differs from its expected value.
    #[error("{subject}: expected {expected}, found {actual}")]
    Mismatch {
        /// The property that was checked.
        subject: String,
        /// The expected value or range.
        expected: String,
        /// The actual value.
        actual: String,
    },
    /// The names of all operators in the model that are not implemented.
    #[error("unsupported operators: {}", .0.join(", "))]
    UnsupportedOperators(Vec<String>),
    /// Any other cause, as a message.
    #[error("{0}")]
    Other(String),
}

/// Identifies a node in messages and reports.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NodeLabel {
    /// The node's name or, for an unnamed node, `#` followed by its index in its graph.
    pub name: String,
    /// The name of the node's operator.
    pub op_type: String,
}

/// If the names of fused nodes exceed this total length, they are split at `+` before they are abbreviated.
const MAX_NESTED_LABEL_LEN: usize = 1024;

impl NodeLabel {
    /// Returns the label of a node that replaces the nodes with `labels`.
    /// More than three names are abbreviated to the first and the last.
    pub fn from_fused<'a>(op_type: &str, labels: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut names: Vec<_> = labels.into_iter().map(|label| label.name.as_str()).collect();
        // Repeated fusion of one node would otherwise grow its name without bound.
        if names.iter().map(|name| name.len()).sum::<usize>() > MAX_NESTED_LABEL_LEN {
            names = names.into_iter().flat_map(|name| name.split('+')).collect();
        }
        if names.len() > 3 {
            names.splice(1..names.len() - 1, ["…"]);
        }
        Self { name: names.join("+"), op_type: op_type.to_owned() }
    }
}

/// An error with a kind, a cause and a location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct ErrorDetails {
    kind: ErrorKind,
    code: Option<Code>,
    cause: Cause,
    file: Option<PathBuf>,
    nodes: Vec<NodeLabel>,
    /// Prefixes of the message, outermost first.
    contexts: Vec<String>,
}

impl Error {
    /// Creates an error without a location.
    #[cold]
    pub fn new(kind: ErrorKind, cause: Cause) -> Self {
        Self(Box::new(ErrorDetails { kind, code: None, cause, file: None, nodes: Vec::new(), contexts: Vec::new() }))
    }

    /// Creates an error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::from_message(ErrorKind::Invalid, &message)
    }

    /// Creates an error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Display) -> Self {
        Self::from_message(ErrorKind::Unsupported, &message)
    }

    /// Creates an error of kind [`ErrorKind::Input`].
    pub fn input(message: impl Display) -> Self {
        Self::from_message(ErrorKind::Input, &message)
    }

    /// Creates an error of kind [`ErrorKind::Backend`].
    pub fn backend(message: impl Display) -> Self {
        Self::from_message(ErrorKind::Backend, &message)
    }

    /// Creates an error of kind [`ErrorKind::Cancelled`].
    pub fn cancelled(message: impl Display) -> Self {
        Self::from_message(ErrorKind::Cancelled, &message)
    }

    /// Creates an error for a failure to read or write `file`.
    pub fn io(file: &Path, message: impl Display) -> Self {
        Self::from_message(ErrorKind::Io, &message).with_file(file)
    }

    /// Creates an [`ErrorKind::Invalid`] error for a `subject` whose `actual` value differs from `expected`.
    pub fn mismatch(subject: impl Display, expected: impl Display, actual: impl Display) -> Self {
        let cause = Cause::Mismatch {
            subject: subject.to_string(),
            expected: expected.to_string(),
            actual: actual.to_string(),
        };
        Self::new(ErrorKind::Invalid, cause)
    }

    fn from_message(kind: ErrorKind, message: &dyn Display) -> Self {
        Self::new(kind, Cause::Other(message.to_string()))
    }

    /// Replaces the error's `kind`.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Sets the checker's `code` for the violated rule, unless the error already has one.
    #[must_use]
    pub(crate) fn with_code(mut self, code: Code) -> Self {
        self.0.code.get_or_insert(code);
        self
    }

    /// Sets the `file` in which the error occurred, unless the error already has one.
    #[must_use]
    pub fn with_file(mut self, file: &Path) -> Self {
        self.0.file.get_or_insert_with(|| file.to_owned());
        self
    }

    /// Prepends `node` to the node path: first the failing node, then each node whose subgraph contains it.
    #[must_use]
    pub fn with_node(mut self, node: &NodeLabel) -> Self {
        self.0.nodes.insert(0, node.clone());
        self
    }

    /// Prefixes the message with `context`, such as the name of a tensor or an attribute, or a line number.
    #[must_use]
    pub fn with_context(mut self, context: impl Display) -> Self {
        self.0.contexts.insert(0, context.to_string());
        self
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the cause of the error.
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }

    /// Returns the file in which the error occurred.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// Returns the path of nodes from the main graph through subgraphs. The last one is the failing node.
    pub fn nodes(&self) -> &[NodeLabel] {
        &self.0.nodes
    }

    pub(crate) fn code(&self) -> Option<Code> {
        self.0.code
    }

    /// Formats the contexts and the cause, without the file and the node path.
    pub(crate) fn format_message(&self) -> String {
        let prefixes = self.0.contexts.iter().map(|context| format!("{context}: "));
        prefixes.chain([self.cause().to_string()]).collect()
    }
}

impl Display for NodeLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node '{}' ({})", self.name, self.op_type)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(f, "{}: ", file.display())?;
        }
        for node in self.nodes() {
            write!(f, "{node}: ")?;
        }
        f.write_str(&self.format_message())
    }
}

impl std::error::Error for Error {}

/// Fails with a [`Cause::Mismatch`] unless `actual` equals `expected`.
pub(crate) fn expect_eq<T: PartialEq + Display>(subject: impl Display, expected: T, actual: T) -> Result<()> {
    if expected == actual { Ok(()) } else { Err(Error::mismatch(subject, expected, actual)) }
}

/// Converts `index` to `usize`. Fails with a [`Cause::Mismatch`] unless it is in `0..len`.
pub fn expect_index(subject: impl Display, index: i64, len: usize) -> Result<usize> {
    match usize::try_from(index) {
        Ok(index) if index < len => Ok(index),
        _ => Err(Error::mismatch(subject, format_args!("at least 0 and below {len}"), index)),
    }
}

/// Converts `size` to `usize`. Fails with a [`Cause::Mismatch`] if it is negative.
pub(crate) fn expect_axis_size(size: i64) -> Result<usize> {
    usize::try_from(size).map_err(|_| Error::mismatch("size of an axis", "0 or more", size))
}
