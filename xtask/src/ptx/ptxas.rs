//! Reads what `ptxas -v` prints.

use super::manifest::Kernel;

/// The resources of each entry point, by name and architecture.
pub fn kernels(log: &str) -> Vec<Kernel> {
    let mut kernels: Vec<Kernel> = Vec::new();
    for line in log.lines() {
        if let ([_, name, _, arch, _], true) = (&line.split('\'').collect::<Vec<_>>()[..], line.contains(ENTRY)) {
            kernels.push(Kernel { name: name.to_string(), arch: arch.to_string(), ..Kernel::default() });
        } else if let Some(kernel) = kernels.last_mut() {
            // Functions that were not inlined follow their caller, and their spills count as its own.
            kernel.spill_bytes += number_before(line, " bytes spill stores");
            kernel.registers += number_before(line, " registers");
            kernel.shared_bytes += number_before(line, " bytes smem");
            let stack = number_before(line, " bytes stack frame").max(number_before(line, " bytes cumulative stack"));
            kernel.stack_bytes = kernel.stack_bytes.max(stack);
        }
    }
    kernels.sort();
    kernels
}

const ENTRY: &str = "Compiling entry function";

/// Errors, warnings and performance notes: all but the routine statistics.
pub fn diagnostics(log: &str) -> String {
    log.lines().filter(|line| !is_statistics(line)).flat_map(|line| [line, "\n"]).collect()
}

fn is_statistics(line: &str) -> bool {
    let starts = [ENTRY, "Function properties for", "Used ", "Compile time"];
    match line.strip_prefix("ptxas info").map(|rest| rest.trim_start_matches([' ', ':'])) {
        Some(message) => starts.iter().any(|start| message.starts_with(start)) || message.contains(" bytes gmem"),
        None => line.contains(" bytes stack frame"),
    }
}

/// 0 where the line gives none.
fn number_before(line: &str, unit: &str) -> u32 {
    let number = || line.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
    if is_statistics(line) { number().unwrap_or(0) } else { 0 }
}
