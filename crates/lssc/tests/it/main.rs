//! The codec through its public API, on every back end.

mod backend;
mod data;
mod errors;
mod extras;
mod large;
mod plans;
mod properties;
mod quality;
mod results;
mod stash;

/// Runs each `fn(&Backend) -> Result<()>` on every level of the CPU, and on every GPU variant.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::backend::Backend;

            #[test]
            fn cpu() -> purlin_harness::Result<()> {
                Backend::each(Backend::cpus()?, super::$test)
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() -> purlin_harness::Result<()> {
                Backend::each(Backend::gpus()?, super::$test)
            }
        }
    )*};
}
use on_every_backend;
