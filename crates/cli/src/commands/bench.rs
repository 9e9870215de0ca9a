//! `purlin bench`: verifies and times workloads.

use std::path::PathBuf;

use purlin_harness::Effort;
use purlin_suite::{Bench, Blocks, FAMILIES, Selection, Setback, expand, parse, workloads_in};

use crate::devices::DeviceOptions;
use crate::failure::{Failure, Result};
use crate::reports::{self, Outputs};
use crate::{console, progress, variants};

const WORKLOADS_HELP: &str = "\
A workload is a set (headline, dense, conv, stencil, program, lssc, all) or one problem:
  dense:m=200,n=2496,k=2496[,dtype=][,precision=]
  dense-layer:shape=BxCxI,out=MxO
  conv:shape=NxCx[Dx][Hx]W,out=K,filter=R[,stride=][,pad=][,dilation=][,groups=][,dtype=][,layout=]
       [,transposed=yes][,output-pad=][,pass=input|weights]
  conv-layout:shape=NxCxHxW,to=nhwc|nchw[,dtype=]
  stencil:shape=[Dx]HxW,taps=slope|star|box|heat|gaussian,radius=R[,steps=][,boundary=][,dtype=]
  program:name=diffusion|gray-scott|fdtd|acoustic,shape=[Dx]HxW[,steps=][,boundary=][,batch=][,dtype=]
       [,receivers=][,start=rest]
  lssc-encode:shape=NxCxHxW[,dtype=][,quality=][,signs=yes][,full-range=yes][,layout=]
  lssc-decode:shape=NxCxHxW[,dtype=][,rounding=][,signs=yes][,full-range=yes][,layout=]";

#[derive(Debug, clap::Args)]
#[command(after_help = WORKLOADS_HELP, group = clap::ArgGroup::new("forced").multiple(true))]
pub struct Arguments {
    /// Sets or single problems [default: headline]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Also runs the first word of each line of this file, apart from # lines; may be repeated
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// Takes few samples, and no readings of power or use
    #[arg(long)]
    quick: bool,
    /// Forces this variant where it can run; may be repeated, or be `all`, for a row each
    #[arg(long = "variant", value_name = "NAME", group = "forced")]
    variants: Vec<String>,
    /// Adds a row for each variant, and for each number of warps where the launch shape is free
    #[arg(long, group = "forced")]
    sweep: bool,
    /// Fixes the warps a block, where the launch shape is free
    #[arg(long, value_name = "N", requires = "forced", value_parser = clap::value_parser!(u32).range(1..=32))]
    warps: Option<u32>,
    /// Sets the grid there: N blocks, or Nx for N times the SMs
    #[arg(long, value_name = "N[x]", requires = "forced")]
    blocks: Option<Blocks>,
    /// Reads hardware counters through CUPTI, after all timing
    #[arg(long)]
    counters: bool,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let names = arguments.names()?;
    let names = expand(names.iter().map(String::as_str));
    if let [name] = names[..] {
        parse(name).map_err(|error| Failure::from(error).about(name))?;
    }
    arguments.outputs.check(&arguments.from)?;
    let device = devices.open()?;
    variants::check_names(&arguments.variants, FAMILIES, &device)?;

    let Arguments { quick, variants, sweep, warps, blocks, counters, outputs, from, .. } = arguments;
    let effort = if quick { Effort::Quick } else { Effort::Full };
    let mut bench = Bench::new(&device, effort, Selection { variants, sweep, warps, blocks });
    let (bar, mut failures) = (progress::bar(names.len() as u64 * (1 + u64::from(counters))), Vec::new());
    let mut checkpoint = outputs.checkpoint(&from, &names);
    for &name in &names {
        bar.set_message(name.to_owned());
        for setback in bench.run(name) {
            match setback {
                Setback::Skipped(reason) => bar.suspend(|| console::note(format_args!("skipped {name}: {reason}"))),
                Setback::Failed(error) => failures.push(Failure::from(error).about(name)),
            }
        }
        checkpoint.save(|| bench.report());
        bar.inc(1);
    }
    for &name in names.iter().filter(|_| counters) {
        bar.set_message(format!("counting {name}"));
        bench.count(name);
        checkpoint.save(|| bench.report());
        bar.inc(1);
    }
    drop(bar);

    let report = bench.report();
    if report.results.is_empty() {
        return Err(Failure::bad_input("no variant that was asked for can take any of these workloads"));
    }
    if (warps, blocks) != (None, None) && report.results.iter().all(|row| (row.warps, row.blocks) == (None, None)) {
        console::note("--warps and --blocks changed nothing, since no variant with a free launch shape ran");
    }
    // A wrong result is worth a report, but a run in which nothing could start leaves no output.
    if report.results.iter().any(|result| result.variant.is_some()) {
        failures.extend(reports::print(&report).err());
        failures.extend(outputs.write(&report).map(|()| checkpoint.discard()).err());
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
