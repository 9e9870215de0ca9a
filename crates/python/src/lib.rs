//! `purlin._native`: Purlin's families on the arrays of NumPy, CuPy, JAX and PyTorch.

#[expect(dead_code, reason = "the PyTorch kernels will use the rest")]
mod array;
mod capture;
mod cuda;
mod dlpack;
mod error;
#[expect(dead_code, reason = "the PyTorch kernels will use the rest")]
mod plans;
mod product;
mod site;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::product::matmul;
}
