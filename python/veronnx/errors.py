"""The exceptions of veronnx. Each message names the file, node or input that caused the error."""


class Error(Exception):
    """The base class of all veronnx exceptions."""


class InvalidModel(Error):
    """The model violates the ONNX specification."""


class UnsupportedModel(Error):
    """The model uses a feature that is not implemented, or exceeds a limit."""


class InvalidInput(Error, ValueError):
    """The input data does not match the model, or an argument is invalid."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class BackendError(Error, RuntimeError):
    """A backend is unavailable or has failed."""


class Cancelled(Error):
    """`RunOptions.terminate` was set, or `RunOptions.timeout` expired."""
