//! Replaces a file atomically, by writing a temporary file and renaming it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The temporary paths of all uncommitted files, which an interrupted process removes before it exits.
static PENDING_PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn lock_pending_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    PENDING_PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Blocks the creation and commit of every [`AtomicFile`] until it is dropped.
#[must_use]
pub struct WriteBarrier {
    _guard: MutexGuard<'static, Vec<PathBuf>>,
}

/// Removes the temporary file of every uncommitted [`AtomicFile`]. Hold the result until the process exits.
pub fn discard_pending_files() -> WriteBarrier {
    let pending_paths = lock_pending_paths();
    for path in pending_paths.iter() {
        _ = fs::remove_file(path);
    }
    WriteBarrier { _guard: pending_paths }
}

/// The new content of a file. It replaces the file on [`commit`](Self::commit), and is discarded on drop.
pub struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<File>,
    /// `None` for a pipe or a device, which is written directly.
    replacement: Option<Replacement>,
}

struct Replacement {
    temporary_path: PathBuf,
    target_path: PathBuf,
}

impl AtomicFile {
    /// Starts an empty replacement for the file at `path`.
    pub fn create(path: &Path) -> io::Result<Self> {
        // The rename must replace the target of a symbolic link, not the link.
        let target_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let existing = target_path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            let writer = BufWriter::new(File::create(target_path)?);
            return Ok(Self { path: path.to_owned(), writer, replacement: None });
        }

        let mut pending_paths = lock_pending_paths();
        let directory = get_parent_directory(&target_path);
        let temporary_file = tempfile::Builder::new().make_in(directory, |path| File::create_new(path))?;
        if let Some(metadata) = existing {
            temporary_file.as_file().set_permissions(metadata.permissions())?;
        }
        let (file, temporary_path) = temporary_file.keep()?;
        pending_paths.push(temporary_path.clone());
        let replacement = Some(Replacement { temporary_path, target_path });
        Ok(Self { path: path.to_owned(), writer: BufWriter::new(file), replacement })
    }

    /// The path that was passed to [`create`](Self::create).
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Flushes the content and renames it over the target file.
    pub fn commit(mut self) -> io::Result<()> {
        self.writer.flush()?;
        let Some(replacement) = &self.replacement else { return Ok(()) };
        let _guard = lock_pending_paths();
        fs::rename(&replacement.temporary_path, &replacement.target_path)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(Replacement { temporary_path, .. }) = &self.replacement {
            _ = fs::remove_file(temporary_path);
            lock_pending_paths().retain(|path| path != temporary_path);
        }
    }
}

/// Returns the directory that contains `file`, which is `.` for a bare file name.
pub fn get_parent_directory(file: &Path) -> &Path {
    file.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
