//! `purlin._native`: Purlin's families on the arrays of NumPy, CuPy, JAX and PyTorch.

mod arguments;
mod array;
mod capture;
mod conv;
mod cuda;
mod dlpack;
mod error;
mod lssc;
mod plans;
mod product;
mod program;
mod site;
mod stencil;
mod torch;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::lssc::{Compressed, compress_activation, lssc};
    #[pymodule_export]
    use crate::program::{Expr, Field, Parameter, Program, Receivers, Reduction, Run, Sources};
    #[pymodule_export]
    use crate::stencil::{gaussian, sobel, stencil, uniform};
    #[pymodule_export]
    use crate::torch::tally::{reset_tally, tally};
    #[pymodule_export]
    use crate::torch::{Kernel, kept_plans, release_plans};
    #[pymodule_export]
    use crate::{conv::conv, product::matmul};
}
