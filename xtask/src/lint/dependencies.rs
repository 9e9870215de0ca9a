//! Which crate may depend on which, so that one kernel crate never brings the benchmarks' libraries along.

use serde_json::Value;

pub const KERNEL_CRATES: [&str; 4] = ["purlin-conv", "purlin-dense", "purlin-lssc", "purlin-stencil"];

/// Whether `user` may depend on `dependency`, for its tests alone or not.
fn may_depend(user: &str, dependency: &str, for_tests: bool) -> bool {
    let is_on_top = matches!(user, "purlin-suite" | "purlin-cli");
    match dependency {
        "purlin-core" => true,
        "purlin-layer" | "purlin-layout" if user.starts_with("purlin-gemm-") => true,
        "purlin-layer" | "purlin-layout" | "purlin-gemm-cpu" | "purlin-gemm-cuda" => {
            matches!(user, "purlin-conv" | "purlin-dense" | "purlin-suite")
        }
        "purlin-harness" | "purlin-io" => is_on_top || for_tests,
        "purlin-suite" => user == "purlin-cli",
        "nvml-wrapper" => user == "purlin-harness",
        "mpi" => user == "purlin-stencil-ranks",
        "purlin-stencil" if user == "purlin-stencil-ranks" => true,
        _ if KERNEL_CRATES.contains(&dependency) => is_on_top,
        _ if dependency.starts_with("candle") => user == "purlin-suite",
        _ => !dependency.starts_with("purlin-"),
    }
}

/// A pinned CUDA version would clash with a user's, and each library is a link requirement in a linking build.
fn may_enable(user: &str, cudarc_feature: &str) -> bool {
    match cudarc_feature {
        "cublas" | "cublaslt" | "cudnn" => user == "purlin-suite",
        "cupti" => false,
        _ if cudarc_feature.starts_with("nccl") => user == "purlin-stencil-ranks",
        _ => !cudarc_feature.starts_with("cuda-1"),
    }
}

/// What is wrong in the output of `cargo metadata`.
pub fn violations(metadata: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for package in list(&metadata["packages"]) {
        for dependency in list(&package["dependencies"]) {
            let (user, name, for_tests) =
                (text(&package["name"]), text(&dependency["name"]), dependency["kind"] == "dev");
            if !may_depend(user, name, for_tests) {
                found.push(format!("{user} depends on {name}"));
            }
            if name.starts_with("purlin-") && !for_tests && !text(&dependency["req"]).starts_with('=') {
                found.push(format!("{user} does not pin {name} with `=`"));
            }
            let features = list(&dependency["features"]).iter().map(text);
            let forbidden = features.filter(|feature| name == "cudarc" && !may_enable(user, feature));
            found.extend(forbidden.map(|feature| format!("{user} enables cudarc's {feature}")));
        }
    }
    found
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_crate_stays_light() {
        let metadata = serde_json::json!({"packages": [{"name": "purlin-lssc", "dependencies": [
            {"name": "purlin-core", "req": "^0.1"},
            {"name": "purlin-harness", "req": "*", "kind": "dev"},
            {"name": "purlin-harness", "req": "=0.1.0"},
            {"name": "purlin-suite", "req": "*", "kind": "dev"},
            {"name": "candle-core"},
            {"name": "mpi"},
            {"name": "cudarc", "features": ["driver", "cuda-version-from-build-system", "cuda-13000", "cudnn", "nccl"]},
        ]}]});
        let expected = [
            "does not pin purlin-core with `=`",
            "depends on purlin-harness",
            "depends on purlin-suite",
            "depends on candle-core",
            "depends on mpi",
            "enables cudarc's cuda-13000",
            "enables cudarc's cudnn",
            "enables cudarc's nccl",
        ];
        assert_eq!(violations(&metadata), expected.map(|problem| format!("purlin-lssc {problem}")));
    }
}
