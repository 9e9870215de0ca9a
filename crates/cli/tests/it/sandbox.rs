//! A temporary folder in which to run `purlin` on array files.

use std::path::PathBuf;
use std::process::Command;

use purlin_core::Element;
use purlin_io::{Source, StoredType, Target};

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a copy of each file in this folder of the fixtures.
    pub fn with_fixtures(folder: &str) -> Self {
        let sandbox = Self::new();
        for file in purlin_harness::fixtures_dir().join(folder).read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), sandbox.0.path().join(file.file_name())).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write<T: Element>(&self, name: &str, shape: &[usize], values: &[T]) {
        Target::new(self.path(name)).unwrap().write(shape, values).unwrap();
    }

    /// The shape and values of a file, which must hold `T`.
    #[track_caller]
    pub fn read<T: Element>(&self, name: &str) -> (Vec<usize>, Vec<T>) {
        let source = Source::open(self.path(name)).unwrap();
        assert_eq!(StoredType::dtype(source.stored_type()), Some(T::DTYPE));
        (source.shape().to_vec(), source.read().unwrap().values)
    }

    /// `purlin` with these space-separated arguments. In a bundle, `PURLIN_BIN` says where it is.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(std::env::var_os("PURLIN_BIN").unwrap_or(env!("CARGO_BIN_EXE_purlin").into()));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Runs as on a machine without a GPU, whatever this one has.
    pub fn run_without_gpu(&self, arguments: &str) -> Outcome {
        Outcome::of(self.command(arguments).env("CUDA_VISIBLE_DEVICES", ""))
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> Outcome {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "{outcome:#?}");
        outcome
    }

    /// The one line of a command that must fail with `status`, print no result and leave no file behind.
    #[track_caller]
    pub fn fail(&self, status: i32, arguments: &str) -> String {
        let count_files = || self.0.path().read_dir().unwrap().count();
        let (files_before, outcome) = (count_files(), self.run_without_gpu(arguments));
        assert_eq!((outcome.status, outcome.stderr.lines().count(), &*outcome.stdout), (status, 1, ""), "{outcome:#?}");
        assert_eq!(count_files(), files_before, "a file was left behind");
        outcome.stderr.trim_end().into()
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().expect("purlin was killed by a signal");
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}
