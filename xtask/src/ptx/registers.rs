//! Finds the registers that PTX reads and never writes. nvcc leaves them, without a warning, for what it takes to be undefined.

use std::collections::BTreeSet;

/// The first function of `ptx` that has such a register, and the register.
pub fn first_unwritten(ptx: &str) -> Option<(String, String)> {
    let code: Vec<&str> = ptx.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
    let code = code.join("\n");
    code.split(".entry ").flat_map(|part| part.split(".func ")).skip(1).find_map(|function| {
        let (mut used, mut written) = (BTreeSet::new(), BTreeSet::new());
        for statement in function.split(';') {
            used.extend(registers(statement));
            written.extend(registers(destination(statement)));
        }
        let name = function.split(['(', '\n']).next().unwrap_or_default();
        used.difference(&written).next().map(|register| (name.to_owned(), format!("%{register}")))
    })
}

/// The first operand, unless it is an address. A guard may come before it.
fn destination(statement: &str) -> &str {
    let operands =
        statement.rsplit_once('@').and_then(|(_, guarded)| guarded.split_once(' ')).map_or(statement, |pair| pair.1);
    let Some((before, from_first)) = operands.find('%').map(|start| operands.split_at(start)) else { return "" };
    let end = if before.trim_end().ends_with('{') { '}' } else { ',' };
    if before.ends_with('[') { "" } else { from_first.split(end).next().unwrap_or_default() }
}

/// Those that nvcc numbers, such as `%rd12`.
fn registers(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('%').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
    names.filter(|name| {
        let kind = name.trim_end_matches(|c: char| c.is_ascii_digit());
        kind != *name && ["p", "rs", "r", "rd", "f", "fd"].contains(&kind)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: &str = ".visible .entry sound(.param .u64 at) {
        .reg .b32 %r<5>;
        ld.param.u64 %rd1, [at];  // not %r9
        ld.global.v2.u32 {%r1, %r2}, [%rd1];
        shfl.sync.idx.b32 %r3|%p1, %r1, %r2, 31, -1;
    $L__BB0_1:
        @!%p1 mov.u32 %r4, %tid.x;
        st.global.u32 [%rd1+4], %r4;
    }\n";

    #[test]
    fn each_way_of_writing_counts() {
        assert_eq!(first_unwritten(SOUND), None);
    }

    #[test]
    fn addresses_values_and_guards_must_be_written_in_their_own_function() {
        for (statement, register) in
            [("st.global.u32 [%rd1], 0;", "%rd1"), ("add.s32 %r1, %r2, 1;", "%r2"), ("@%p1 bra $L__BB1_1;", "%p1")]
        {
            let ptx = format!("{SOUND}.visible .entry faulty() {{ {statement} }}");
            assert_eq!(first_unwritten(&ptx), Some(("faulty".into(), register.into())));
        }
    }
}
