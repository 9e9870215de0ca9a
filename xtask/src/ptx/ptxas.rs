//! Reads what `ptxas -v` prints.

use super::manifest::Kernel;

const ENTRY: &str = "Compiling entry function";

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

#[cfg(test)]
mod tests {
    use super::*;

    const NOTES: &str = "\
k.cu(3): warning #177-D: variable \"unused\" was declared but never referenced
ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized in the function 'b'
ptxas warning : Value of minnctapersm needs 40 registers for entry b
";

    fn log() -> String {
        format!(
            "\
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'b' for 'sm_90a'
ptxas info    : Function properties for b
    160 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads
{NOTES}\
ptxas info    : Used 32 registers, used 1 barriers, 176 bytes cumulative stack size, 256 bytes smem
ptxas info    : Compile time = 4.350 ms
ptxas info    : Function properties for _Z1fPfi
    16 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads
ptxas info    : Compiling entry function 'a' for 'sm_80'
ptxas info    : Function properties for a
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 8 registers, used 0 barriers, 364 bytes cmem[0]
"
        )
    }

    #[test]
    fn reads_each_kernels_resources() {
        let kernels = kernels(&log());
        let rows: Vec<_> = kernels
            .iter()
            .map(|k| (&*k.name, &*k.arch, k.registers, k.shared_bytes, k.stack_bytes, k.spill_bytes))
            .collect();
        assert_eq!(rows, [("a", "sm_80", 8, 0, 0, 0), ("b", "sm_90a", 32, 256, 176, 12)]);
    }

    #[test]
    fn passes_on_warnings_and_performance_notes() {
        assert_eq!(diagnostics(&log()), NOTES);
    }
}
