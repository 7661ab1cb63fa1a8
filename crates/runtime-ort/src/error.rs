//! Converts onnxruntime's errors.

use veronnx_onnx_ir::{Error, ErrorKind};

pub(crate) fn convert_error<R>(error: ort::Error<R>) -> Error {
    let kind = match error.code() {
        ort::ErrorCode::NotImplemented => ErrorKind::Unsupported,
        _ => ErrorKind::Invalid,
    };
    Error::invalid(format_args!("onnxruntime: {}", error.message().trim_end())).with_kind(kind)
}
