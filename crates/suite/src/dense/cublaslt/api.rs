//! The part of cuBLASLt that the peer needs. cudarc's safe layer always takes tf32, and runs the heuristic each call.

use std::ffi::c_void;
use std::ptr;

use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cublasLtEpilogue_t, cudaDataType};
use purlin_core::internal::Memory;
use purlin_core::{DType, Gpu, cudarc_0_19};
use purlin_harness::{Error, Result};

use crate::peers::Library;

/// Four times what NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 128 << 20;

pub(super) type Algorithm = sys::cublasLtMatmulAlgo_t;

/// The activation. cuBLASLt's GELU is the approximation by tanh.
#[derive(Debug, Clone, Copy)]
pub(super) enum Fused {
    Nothing,
    Relu,
    GeluTanh,
}

/// A batch of column-major matrices without gaps.
#[derive(Debug, Clone, Copy)]
pub(super) struct Matrix {
    pub(super) dtype: DType,
    /// The size as it enters the product.
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// What is stored is its transpose.
    pub(super) transposed: bool,
    pub(super) batch: usize,
}

/// The operands of `D = activation(A B + C + bias)`, each aligned to 256 bytes, as the heuristic assumes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Addresses {
    pub(super) a: u64,
    pub(super) b: u64,
    pub(super) bias: Option<u64>,
    pub(super) c: Option<u64>,
    pub(super) d: u64,
}

fn failed(CublasError(status): CublasError) -> Error {
    Error::foreign(format_args!("cuBLASLt answers {status:?}"))
}

/// One of cuBLASLt's objects, which is destroyed on drop.
struct Owned<T> {
    raw: *mut T,
    destroy: unsafe fn(*mut T) -> Result<(), CublasError>,
}

impl<T> Owned<T> {
    fn new(
        created: Result<*mut T, CublasError>,
        destroy: unsafe fn(*mut T) -> Result<(), CublasError>,
    ) -> Result<Self> {
        Ok(Self { raw: created.map_err(failed)?, destroy })
    }

    /// # Safety
    /// `set` is this object's setter, and `V` the type that cuBLASLt documents for `attribute`.
    unsafe fn set<A, V>(&mut self, set: Setter<T, A>, attribute: A, value: V) -> Result<()> {
        // SAFETY: the object is alive, and the value is copied during the call.
        unsafe { set(self.raw, attribute, ptr::from_ref(&value).cast(), size_of::<V>()) }.map_err(failed)
    }
}

type Setter<T, A> = unsafe fn(*mut T, A, *const c_void, usize) -> Result<(), CublasError>;

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is alive and not used again. A failure would only leak it.
        let _ = unsafe { (self.destroy)(self.raw) };
    }
}

/// The description of one product. Making one needs the library, so a [`Session`] comes first.
pub(super) struct Matmul {
    operation: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// A, B, and both C and D.
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
}

impl Matmul {
    /// Sums are in f32, and products too unless `tf32`. `bias` is an address like those of later calls.
    pub(super) fn new([a, b, d]: [Matrix; 3], tf32: bool, fused: Fused, bias: Option<u64>) -> Result<Self> {
        use cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32};
        use cublasLtEpilogue_t::*;
        let compute = if tf32 { CUBLAS_COMPUTE_32F_FAST_TF32 } else { CUBLAS_COMPUTE_32F };
        let epilogue = match (fused, bias) {
            (Fused::Nothing, None) => CUBLASLT_EPILOGUE_DEFAULT,
            (Fused::Nothing, Some(_)) => CUBLASLT_EPILOGUE_BIAS,
            (Fused::Relu, None) => CUBLASLT_EPILOGUE_RELU,
            (Fused::Relu, Some(_)) => CUBLASLT_EPILOGUE_RELU_BIAS,
            (Fused::GeluTanh, None) => CUBLASLT_EPILOGUE_GELU,
            (Fused::GeluTanh, Some(_)) => CUBLASLT_EPILOGUE_GELU_BIAS,
        };
        let created = result::create_matmul_desc(compute, cudaDataType::CUDA_R_32F);
        let mut operation = Owned::new(created, result::destroy_matmul_desc)?;
        // SAFETY: a transpose is an int32_t, with 1 for CUBLAS_OP_T, and the epilogue a uint32_t.
        unsafe {
            operation.set(result::set_matmul_desc_attribute, CUBLASLT_MATMUL_DESC_TRANSA, i32::from(a.transposed))?;
            operation.set(result::set_matmul_desc_attribute, CUBLASLT_MATMUL_DESC_TRANSB, i32::from(b.transposed))?;
            operation.set(result::set_matmul_desc_attribute, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
        }
        let mut matmul = Self { operation, layouts: [layout(a)?, layout(b)?, layout(d)?] };
        matmul.set_bias(bias).map(|()| matmul)
    }

    fn set_bias(&mut self, bias: Option<u64>) -> Result<()> {
        let Some(address) = bias else { return Ok(()) };
        // SAFETY: the attribute is a pointer, which is not followed here.
        unsafe {
            self.operation.set(result::set_matmul_desc_attribute, CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointer(address))
        }
    }
}

fn layout(matrix: Matrix) -> Result<Owned<sys::cublasLtMatrixLayoutOpaque_t>> {
    let dtype = match matrix.dtype {
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        DType::F32 => cudaDataType::CUDA_R_32F,
        other => return Err(Error::foreign(format_args!("cuBLASLt is given no {other}"))),
    };
    let (rows, columns) = if matrix.transposed { (matrix.columns, matrix.rows) } else { (matrix.rows, matrix.columns) };
    let created = result::create_matrix_layout(dtype, rows as u64, columns as u64, rows as i64);
    let (mut layout, set) = (Owned::new(created, result::destroy_matrix_layout)?, result::set_matrix_layout_attribute);
    if matrix.batch > 1 {
        // SAFETY: the count is an int32_t, and the offset an int64_t in elements.
        unsafe {
            layout.set(set, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrix.batch as i32)?;
            layout.set(set, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, (rows * columns) as i64)?;
        }
    }
    Ok(layout)
}

fn pointer(device_address: u64) -> *mut c_void {
    ptr::without_provenance_mut(device_address as usize)
}

/// A handle and a workspace, for one stream.
pub(super) struct Session {
    handle: Owned<sys::cublasLtContext>,
    workspace: Memory,
    gpu: Gpu,
}

impl Session {
    pub(super) fn new(gpu: &Gpu) -> Result<Self> {
        Library::cublaslt().version()?;
        // Allocating makes the context current, which is how the handle finds it.
        let workspace = Memory::zeroed(gpu, WORKSPACE_BYTES)?;
        Ok(Self { handle: Owned::new(result::create_handle(), result::destroy_handle)?, workspace, gpu: gpu.clone() })
    }

    /// Up to `count` algorithms, from the one that the heuristic expects most of.
    pub(super) fn candidates(&self, matmul: &Matmul, count: usize) -> Result<Vec<Algorithm>> {
        let mut preference = Owned::new(result::create_matmul_pref(), result::destroy_matmul_pref)?;
        let limit = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
        let [a, b, d] = matmul.layouts.each_ref().map(|layout| layout.raw);
        // SAFETY: the limit is a uint64_t. The objects are alive, all zeros are a valid result, and there are `count`.
        let (results, found) = unsafe {
            preference.set(result::set_matmul_pref_attribute, limit, WORKSPACE_BYTES as u64)?;
            let (mut results, mut found) = (vec![std::mem::zeroed(); count], 0);
            let (handle, operation, into) = (self.handle.raw, matmul.operation.raw, results.as_mut_ptr());
            sys::cublasLtMatmulAlgoGetHeuristic(
                handle,
                operation,
                a,
                b,
                d,
                d,
                preference.raw,
                count as i32,
                into,
                &mut found,
            )
            .result()
            .map_err(failed)?;
            (results, found as usize)
        };
        Ok(results
            .iter()
            .take(found)
            .filter(|result| result.state.result().is_ok())
            .map(|result| result.algo)
            .collect())
    }

    /// Queues one product.
    ///
    /// # Safety
    /// `algorithm` is a candidate for `matmul`. The addresses hold what `matmul` describes, on this stream, until the
    /// work is done, and D overlaps none of the others.
    pub(super) unsafe fn run(&self, matmul: &mut Matmul, algorithm: &Algorithm, at: Addresses) -> Result<()> {
        matmul.set_bias(at.bias)?;
        let stream = cudarc_0_19::stream(&self.gpu);
        stream.context().bind_to_thread().map_err(Error::foreign)?;
        let [a, b, d] = matmul.layouts.each_ref().map(|layout| layout.raw);
        let (alpha, beta) = (1.0f32, f32::from(at.c.is_some()));
        // SAFETY: the caller's promise. The scales are f32 on the host, as the description says, and with a beta of 0
        // C is not read. One stream orders all uses of the workspace.
        let status = unsafe {
            sys::cublasLtMatmul(
                self.handle.raw,
                matmul.operation.raw,
                ptr::from_ref(&alpha).cast(),
                pointer(at.a),
                a,
                pointer(at.b),
                b,
                ptr::from_ref(&beta).cast(),
                pointer(at.c.unwrap_or(at.d)),
                d,
                pointer(at.d),
                d,
                algorithm,
                pointer(self.workspace.address()),
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )
        };
        status.result().map_err(failed)
    }
}
