//! Reading, printing and saving benchmark reports.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use purlin_harness::report::Report;
use purlin_io::internal::Destination;

use crate::checkpoint::Checkpoint;
use crate::failure::{Failure, Result};
use crate::{console, overwrite};

/// Room for about a hundred thousand results.
const MAX_REPORT_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Files to write")]
pub struct Outputs {
    /// The whole report, for compare and report
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// One page with the tables and charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// One line a result
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// The tables as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// A chart of the speeds against the peers
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

type Render = fn(&Report) -> String;

impl Outputs {
    fn asked(&self) -> impl Iterator<Item = (&Path, Render)> {
        let all: [(_, Render); 5] = [
            (&self.json, Report::to_json),
            (&self.html, Report::to_html),
            (&self.csv, Report::to_csv),
            (&self.markdown, Report::to_markdown),
            (&self.svg, Report::to_svg),
        ];
        all.into_iter().filter_map(|(path, render)| Some((path.as_deref()?, render)))
    }

    /// Checks, before any long work, that each file can be written, and is none of the others or of `inputs`.
    pub fn check(&self, inputs: &[PathBuf]) -> Result<()> {
        let outputs = self.asked().map(|(path, _)| Destination::new(path)).collect::<Result<Vec<_>, _>>()?;
        for (index, output) in outputs.iter().enumerate() {
            inputs.iter().try_for_each(|input| overwrite::check_apart(output, "the input", input))?;
            // One stream can take several.
            for earlier in outputs[..index].iter().filter(|earlier| earlier.replaces() || output.replaces()) {
                overwrite::check_apart(output, "the output", earlier.path())?;
            }
            overwrite::check_contents(output, false)?;
        }
        Ok(())
    }

    pub fn checkpoint(&self, inputs: &[PathBuf], workloads: &[&str]) -> Checkpoint {
        let outputs = || self.asked().map(|(path, _)| path);
        let files: Vec<&Path> = outputs().chain(inputs.iter().map(PathBuf::as_path)).collect();
        Checkpoint::beside(outputs().next(), &files, workloads)
    }

    /// Writes each file, whether or not another fails.
    pub fn write(&self, report: &Report) -> Result<()> {
        let write = |(path, render): (&Path, Render)| {
            let written = Destination::new(path)
                .and_then(|file| file.write(|writer| writer.write_all(render(report).as_bytes())));
            written.err().map(Failure::from)
        };
        Failure::all(self.asked().filter_map(write).collect()).map_or(Ok(()), Err)
    }
}

pub fn read(path: &Path) -> Result<Report> {
    let (name, mut text) = (path.display().to_string(), String::new());
    let bytes = File::open(path).and_then(|file| file.take(MAX_REPORT_BYTES).read_to_string(&mut text));
    let bytes = bytes.map_err(|error| Failure::bad_input(format_args!("cannot read {name}: {error}")))?;
    if bytes as u64 == MAX_REPORT_BYTES {
        return Err(Failure::bad_input(format_args!(
            "{name} is too long: a report has under {MAX_REPORT_BYTES} bytes"
        )));
    }
    let report =
        Report::from_json(text.trim_start_matches('\u{feff}')).map_err(|error| Failure::from(error).about(&name))?;
    if report.results.is_empty() { Err(Failure::bad_input(format_args!("{name} has no results"))) } else { Ok(report) }
}

/// Bars are as wide as `COLUMNS` or the terminal allows.
pub fn print(report: &Report) -> Result<()> {
    let asked = std::env::var("COLUMNS").ok().and_then(|text| text.parse::<u16>().ok());
    let text = match asked.or_else(|| terminal_size::terminal_size().map(|(width, _)| width.0)) {
        Some(width) => format!("{report:width$}", width = usize::from(width)),
        None => report.to_string(),
    };
    console::print(text.trim_end())
}
