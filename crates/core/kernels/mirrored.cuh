// Marks the structs, enums and constants that the host needs too. `cargo xtask ptx` writes their Rust twins to
// `built/mirrored.rs`. A struct's fields come before its functions.
#pragma once

#include <cstdint>

#define MIRRORED
