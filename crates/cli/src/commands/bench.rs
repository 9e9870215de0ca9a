//! `purlin bench`: verifies and times workloads.

use std::path::PathBuf;

use purlin_harness::Effort;
use purlin_suite::{Bench, FAMILIES, Setback, expand, parse, workloads_in};

use crate::devices::DeviceOptions;
use crate::failure::{Failure, Result};
use crate::{console, progress, variants};

const WORKLOADS_HELP: &str = "\
A workload is a set (headline, dense, conv, stencil, lssc, all) or one problem:
  dense:m=200,n=2496,k=2496[,dtype=][,precision=]
  dense-layer:shape=BxCxI,out=MxO
  conv:shape=NxCxHxW,out=K,filter=R[xS][,stride=][,pad=][,dilation=][,groups=][,dtype=][,layout=]
  stencil:shape=[Dx]HxW,taps=slope|star|box,radius=R[,steps=][,boundary=][,dtype=]
  lssc-encode:shape=NxCxHxW
  lssc-decode:shape=NxCxHxW";

#[derive(Debug, clap::Args)]
#[command(after_help = WORKLOADS_HELP)]
pub struct Arguments {
    /// Sets or single problems [default: headline]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Also runs the first word of each line of this file, apart from # lines; may be repeated
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// Writes the report here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Takes few samples, and no readings of power or use
    #[arg(long)]
    quick: bool,
    /// Forces this variant where it can run; may be repeated, or be `all`, for a row each
    #[arg(long = "variant", value_name = "NAME")]
    variants: Vec<String>,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let names = arguments.names()?;
    let names = expand(names.iter().map(String::as_str));
    if let [name] = names[..] {
        parse(name).map_err(|error| Failure::from(error).about(name))?;
    }
    arguments.json.as_deref().map(purlin_io::check_writable).transpose()?;
    let device = devices.open()?;
    variants::check_names(&arguments.variants, FAMILIES, &device)?;

    let mut bench = Bench::new(&device, if arguments.quick { Effort::Quick } else { Effort::Full }, arguments.variants);
    let (bar, mut failures) = (progress::bar(names.len() as u64), Vec::new());
    for name in bar.wrap_iter(names.into_iter()) {
        bar.set_message(name.to_owned());
        for setback in bench.run(name) {
            match setback {
                Setback::Skipped(reason) => bar.suspend(|| console::note(format_args!("skipped {name}: {reason}"))),
                Setback::Failed(error) => failures.push(Failure::from(error).about(name)),
            }
        }
    }
    drop(bar);

    let report = bench.finish();
    if report.results.is_empty() {
        return Err(Failure::bad_input("no variant that was asked for can take any of these workloads"));
    }
    // A wrong result is worth a report, but a run in which nothing could start leaves no output.
    if report.results.iter().any(|result| result.variant.is_some()) {
        console::print(report.to_string().trim_end())?;
        if let Some(path) = &arguments.json {
            let written = purlin_io::write_atomically(path, |file| file.write_all(report.to_json().as_bytes()));
            failures.extend(written.err().map(Failure::from));
        }
    }
    Failure::all(failures).map_or(Ok(()), Err)
}

impl Arguments {
    fn names(&self) -> Result<Vec<String>> {
        let mut names = self.workloads.clone();
        for path in &self.from {
            let unusable =
                |why: &dyn std::fmt::Display| Failure::bad_input(format_args!("cannot read {}: {why}", path.display()));
            let list = std::fs::read(path).map_err(|error| unusable(&error))?;
            let before = names.len();
            names.extend(workloads_in(&String::from_utf8_lossy(&list)).map(String::from));
            if names.len() == before {
                return Err(unusable(&"it lists no workload"));
            }
        }
        Ok(if names.is_empty() { vec!["headline".into()] } else { names })
    }
}
