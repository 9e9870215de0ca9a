//! Files as people save them, damaged files, and writes that fail.

mod archives;
mod damage;
mod pictures;
mod reading;
mod refusals;
mod safetensors;
mod text;
mod writing;

use std::path::PathBuf;

use purlin_core::Element;
use purlin_io::Source;

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn with(self, name: &str, bytes: &[u8]) -> Self {
        std::fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn read<T: Element>(&self, name: &str) -> purlin_io::Result<(Vec<usize>, Vec<T>)> {
        let source = Source::open(self.path(name))?;
        Ok((source.shape().to_vec(), source.read()?.values))
    }

    /// The error's text, without this folder's path.
    fn message(&self, error: purlin_io::Error) -> String {
        error.to_string().replace(&self.path("").display().to_string(), "")
    }
}

/// A file that NumPy, safetensors or Pillow wrote.
fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(purlin_harness::fixtures_dir().join("files").join(name)).unwrap()
}

/// The shape and values of `FIXTURE[:NAME]`.
fn read_fixture(name: &str) -> (Vec<usize>, Vec<f32>) {
    let file = name.split(':').next().unwrap();
    Folder::new().with(file, &fixture(file)).read(name).unwrap()
}

/// Why `FILE[:NAME]` is refused, if it holds these bytes.
fn refusal(name: &str, bytes: &[u8]) -> String {
    let folder = Folder::new().with(name.split(':').next().unwrap(), bytes);
    folder.message(folder.read::<f32>(name).unwrap_err())
}

fn npy_with_header(version: u8, header: &str, values: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), values].concat()
}

fn header(descr: &str, fortran_order: &str, shape: &str) -> String {
    format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}   \n")
}

fn npy(descr: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    npy_with_header(1, &header(descr, "False", shape), values)
}

fn read_npy<T: Element>(bytes: &[u8]) -> (Vec<usize>, Vec<T>) {
    Folder::new().with("a.npy", bytes).read("a.npy").unwrap()
}
