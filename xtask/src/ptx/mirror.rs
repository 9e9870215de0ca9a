//! Writes the Rust twins of the declarations that a crate's kernels mark as `MIRRORED`: one module for each file.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

pub const FILE_NAME: &str = "mirrored.rs";
const MARK: &str = "\nMIRRORED ";
const HEADING: &str = "// Written by `cargo xtask ptx`. The kernels' sources explain these.\n";

/// `files` are the name and the text of each source and header. It is empty if none has a mark.
pub fn rust_of(files: &[(String, String)]) -> Result<String> {
    let module_of = |file: &str| file.trim_end_matches(".cuh").trim_end_matches(".cu").to_owned();
    // A type that no file declares is the including module's to import.
    let path_of = |name: &str| {
        let declares =
            |text: &str| ["struct", "enum class"].iter().any(|kind| text.contains(&format!("{MARK}{kind} {name} ")));
        let file = files.iter().find(|(_, text)| declares(text));
        file.map_or(format!("super::{name}"), |(file, _)| format!("super::{}::{name}", module_of(file)))
    };
    let mut modules = BTreeMap::<_, String>::new();
    for (file, text) in files {
        for declaration in text.split(MARK).skip(1) {
            let first_line = declaration.lines().next().unwrap_or_default();
            let twin =
                twin_of(declaration, &path_of).with_context(|| format!("cannot mirror `{first_line}` in {file}"))?;
            *modules.entry(module_of(file)).or_default() += &twin;
        }
    }
    let rust: String = modules.iter().map(|(module, twins)| format!("\npub mod {module} {{\n{twins}}}\n")).collect();
    Ok(if rust.is_empty() { rust } else { format!("{HEADING}{rust}") })
}

/// `text` goes on past the declaration.
fn twin_of(text: &str, path_of: &dyn Fn(&str) -> String) -> Result<String> {
    let code = text.lines().filter_map(|line| line.split("//").next()).collect::<Vec<_>>().join("\n");
    if let Some(rest) = code.strip_prefix("constexpr int ") {
        let constants = rest.split_once(';').context("it has no end")?.0.split(',');
        return Ok(constants
            .map(|constant| format!("    pub const {};\n", constant.trim().replacen(" =", ": usize =", 1)))
            .collect());
    }
    let (head, body) = code.split_once('{').context("it has no body")?;
    let (layout, kind, name, members) = match head.split_whitespace().collect::<Vec<_>>()[..] {
        ["enum", "class", name, ":", "uint32_t"] => {
            let cases = body.split_once('}').context("it has no end")?.0.split(',').map(str::trim);
            let cases = cases.filter(|case| !case.is_empty()).map(|case| format!("{case},"));
            ("u32", "enum", name, ["#[default]".into()].into_iter().chain(cases).collect())
        }
        ["struct", name] => {
            let lines = body.lines().map(str::trim).filter(|line| !line.is_empty());
            let fields =
                lines.take_while(|line| !["};", "__device__", "template"].iter().any(|end| line.starts_with(end)));
            ("C", "struct", name, fields.map(|line| fields_of(line, path_of)).collect::<Result<Vec<_>>>()?.concat())
        }
        _ => bail!("it is no struct, enum of uint32_t or constexpr int"),
    };
    let members: String = members.iter().map(|member: &String| format!("        {member}\n")).collect();
    let attributes = format!("    #[derive(Debug, Clone, Copy, Default, PartialEq)]\n    #[repr({layout})]\n");
    Ok(format!("{attributes}    pub {kind} {name} {{\n{members}    }}\n"))
}

/// Sizes and steps are never negative on the host, and addresses are numbers.
fn fields_of(line: &str, path_of: &dyn Fn(&str) -> String) -> Result<Vec<String>> {
    let declaration = line.strip_suffix(';').filter(|line| !line.contains(['(', '=', ':', ';']));
    let declaration = declaration.with_context(|| format!("`{line}` declares no plain fields"))?;
    let (base, declarators) =
        declaration.trim_start_matches("const ").split_once(' ').context("a field has no name")?;
    let field = |declarator: &str| {
        let element = match base {
            _ if base.ends_with('*') || declarator.starts_with('*') => "u64".into(),
            "int" | "uint32_t" => "u32".into(),
            "int64_t" | "uint64_t" => "u64".into(),
            "uint16_t" => "u16".into(),
            "float" => "f32".into(),
            "int2" => path_of("Int2"),
            name => path_of(name),
        };
        let (name, kind) = match declarator.trim_start_matches('*').split_once('[') {
            Some((name, length)) => (name, format!("[{element}; {length}")),
            None => (declarator.trim_start_matches('*'), element),
        };
        format!("pub {}: {kind},", if name == "type" { "dtype" } else { name })
    };
    Ok(declarators.split(',').map(str::trim).map(field).collect())
}

#[cfg(test)]
mod tests {
    fn rust_of(text: &str) -> anyhow::Result<String> {
        let rust = super::rust_of(&[("k.cuh".into(), text.into())])?;
        Ok(rust.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn fields_keep_their_order_and_width() {
        let rust = rust_of(
            "
MIRRORED constexpr int A = 2, B = A * 4;  // a comment, with a comma
MIRRORED enum class Way : uint32_t { Up, Down };
MIRRORED struct P {
  const float *x, *w;  // addresses; two
  int64_t steps[A], base;
  Way way;
  DType type;

  __device__ int twice() const { int two = 2; return two * base; }
};
struct Private { int x; };",
        );
        let rust = rust.unwrap();
        for expected in [
            "pub mod k { pub const A: usize = 2; pub const B: usize = A * 4;",
            "#[repr(u32)] pub enum Way { #[default] Up, Down, }",
            "#[repr(C)] pub struct P { pub x: u64, pub w: u64, pub steps: [u64; A], pub base: u64, pub way: super::k::Way, \
             pub dtype: super::DType, } }",
        ] {
            assert!(rust.contains(expected), "{rust}");
        }
        assert_eq!(rust_of("struct Private { int x; };").unwrap(), "");
    }

    #[test]
    fn what_could_change_the_layout_unseen_is_refused() {
        for declaration in
            ["struct alignas(16) P {\n};", "struct P : Q {\n};", "struct P {\nint x : 3;\n};", "enum class E { A };"]
        {
            assert!(rust_of(&format!("\nMIRRORED {declaration}")).is_err(), "{declaration}");
        }
    }
}
