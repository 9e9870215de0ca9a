//! Where a path leads, and the write that leaves no partial file there.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Fault, Result};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

/// A path that can be written.
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    /// The plain file, old or new, at the end of all links. A pipe, a device or an open descriptor has none.
    file: Option<PathBuf>,
    /// Whose owner and permissions the new file gets.
    model: Option<Metadata>,
}

impl Destination {
    /// Checks, before any long work, that `path` can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let checked = || {
            let (file, model) = (follow(path)?, fs::metadata(path).ok());
            if let Some(file) = &file {
                model.iter().try_for_each(|old| check_permission(file, old))?;
                temporary_beside(file, None)?;
            }
            Ok(Self { path: path.into(), file, model })
        };
        checked().map_err(|fault: Fault| fault.while_trying_to("write", path))
    }

    /// Gives the file the owner and permissions of `other`, if that exists.
    #[must_use]
    pub fn as_private_as(self, other: &Path) -> Self {
        Self { model: fs::metadata(other).ok().or(self.model), ..self }
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether writing takes the place of what was there, where a stream is only added to.
    pub fn replaces(&self) -> bool {
        self.file.is_some()
    }

    /// Whether `other` leads to the same plain file, which need not exist yet.
    pub fn is(&self, other: &Path) -> bool {
        match fs::metadata(other) {
            Ok(found) => found.is_file() && is_same_file(&self.path, other),
            Err(_) => self.file.is_some() && follow(other).is_ok_and(|file| file == self.file),
        }
    }

    /// Has `write` fill a temporary file, which then replaces the old one. After a failure that is still whole.
    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.fill(|writer| Ok(write(writer)?))
    }

    pub(crate) fn fill(&self, write: impl FnOnce(&mut dyn Write) -> Result<(), Fault>) -> Result<()> {
        let fill = || {
            let Some(file) = &self.file else {
                let mut stream = open_stream(&self.path)?;
                return write(&mut stream).and_then(|()| Ok(stream.flush()?));
            };
            let mut temporary = temporary_beside(file, self.model.as_ref())?;
            write(temporary.as_file_mut())?;
            temporary.as_file().sync_all()?;
            temporary.persist(file).map(drop).map_err(|failure| failure.error.into())
        };
        fill().map_err(|fault| fault.while_trying_to("write", &self.path))
    }
}

/// Follows links one by one, since the last may lead to no file yet, or stand for an open descriptor.
fn follow(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let names_a_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_a_folder) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let folder = fs::canonicalize(folder)?;
        path = folder.join(name);
        if folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd") {
            // Such a link has the permissions with which its descriptor was opened.
            let is_for_reading = path.symlink_metadata()?.permissions().readonly();
            return if is_for_reading { Err(io::Error::other("it is open for reading only")) } else { Ok(None) };
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => path = folder.join(fs::read_link(&path)?),
            Ok(found) => return Ok(found.is_file().then_some(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("its links go in a circle"))
}

/// Renaming asks only for the folder's permission, so the file's own is tried here.
fn check_permission(file: &Path, old: &Metadata) -> io::Result<()> {
    // The system would let root write it.
    if old.permissions().readonly() {
        return Err(io::Error::other("the file is read-only"));
    }
    File::options().write(true).open(file).map(drop)
}

/// The standard streams are not opened again, since they would then have two positions and overwrite themselves.
fn open_stream(path: &Path) -> io::Result<Box<dyn Write>> {
    Ok(match ["/dev/stdout", "/dev/stderr"].map(|stream| is_same_file(path, stream.as_ref())) {
        [true, _] => Box::new(io::stdout()),
        [_, true] => Box::new(io::stderr()),
        _ => Box::new(File::options().append(true).open(path)?),
    })
}

/// Opens neither, which would wait on a pipe.
fn is_same_file(a: &Path, b: &Path) -> bool {
    #[cfg(unix)]
    let identity = |path| {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
    };
    #[cfg(not(unix))]
    let identity = |path| fs::canonicalize(path).ok();
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// A new file on the same file system, so that renaming it is atomic. It is never more open than `model`.
fn temporary_beside(file: &Path, model: Option<&Metadata>) -> io::Result<NamedTempFile> {
    let (mut builder, folder) = (tempfile::Builder::new(), file.parent().unwrap_or(file));
    builder.prefix(".purlin-");
    // tempfile's own files are private to the user, so one with the usual permissions is opened by hand.
    let Some(model) = model else { return builder.make_in(folder, |path| File::create_new(path)) };
    let temporary = builder.tempfile_in(folder)?;
    copy_access(model, temporary.as_file()).map(|()| temporary)
}

#[cfg(unix)]
fn copy_access(model: &Metadata, file: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    // Only root may give a file away, and others only to a group of their own.
    let chown = |owner| fchown(file, owner, Some(model.gid()));
    let has_group = chown(Some(model.uid())).or_else(|_| chown(None)).is_ok();
    // Another group gets no more than everyone had.
    let allowed = if has_group { !0 } else { !0o070 | model.mode() << 3 };
    file.set_permissions(fs::Permissions::from_mode(model.mode() & allowed))
}

#[cfg(not(unix))]
fn copy_access(model: &Metadata, file: &File) -> io::Result<()> {
    file.set_permissions(model.permissions())
}
