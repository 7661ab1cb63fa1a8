//! Where the bytes of a result go.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use veronnx_onnx_ir::files::make_write_error;
use veronnx_onnx_ir::{Error, Result};
use veronnx_system::AtomicFile;

use crate::text::escape_control_characters;

pub(super) const STANDARD_OUTPUT: &str = "standard output";

pub(super) enum Destination {
    File(AtomicFile),
    /// A pipe whose reader has stopped, as `head` does, is not an error.
    StandardOutput {
        is_closed: bool,
    },
}

pub(super) fn describe_write_error(error: io::Error) -> Error {
    Error::input(format_args!("cannot write: {}", error.kind()))
}

impl Destination {
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::StandardOutput { is_closed: true })
    }

    /// Writes whole `lines`. A terminal receives no control characters.
    pub fn write_lines(&mut self, lines: &[u8]) -> Result<()> {
        let result = if matches!(self, Self::StandardOutput { .. }) && io::stdout().is_terminal() {
            String::from_utf8_lossy(lines)
                .lines()
                .try_for_each(|line| writeln!(self, "{}", escape_control_characters(line)))
        } else {
            self.write_all(lines)
        };
        result.map_err(describe_write_error)
    }

    pub fn commit(self) -> Result<()> {
        let Self::File(file) = self else { return Ok(()) };
        let path = file.path().to_owned();
        file.commit().map_err(|error| make_write_error(&path, &error))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.write(bytes),
            Self::StandardOutput { is_closed } => {
                match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
                    result => {
                        *is_closed = result.is_err();
                        Ok(bytes.len())
                    }
                }
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Self::File(file) = self { file.flush() } else { Ok(()) }
    }
}

/// Writes a whole result to standard output.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let result = Destination::StandardOutput { is_closed: false }.write_all(text.as_ref());
    result.map_err(|error| make_write_error(Path::new(STANDARD_OUTPUT), &error))
}

/// Fails if writing `file` would replace one of `protected`.
pub fn check_output_is_not_protected(file: &Path, protected: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let resolve_path = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let target = resolve_path(file);
    if protected.into_iter().any(|other| resolve_path(other.as_ref()) == target) {
        return Err(Error::io(file, "the command uses this file already: choose another name for the output"));
    }
    Ok(())
}
