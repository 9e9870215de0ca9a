//! Copies a tensor from one layout to another.

mod cpu;

use bytemuck::{cast_slice, cast_slice_mut};
use purlin_core::internal::{Input, Output, invalid};
use purlin_core::{AnyDevice, DType, Device, Result, View, ViewMut, bf16, f16};
use purlin_layout::{Rearrange, Side};

use crate::geometry::{Layout, reorder_from_nchw, reorder_to_nchw};
use crate::layer::check_sizes;

/// A copy of f32, f16 or bf16 tensors from one [`Layout`] to another, or to the same one. It keeps every bit.
///
/// ```
/// use purlin_conv::{Cpu, Layout, LayoutConversion};
///
/// let (planes, mut pixels) = ([1.0f32, 2.0, 3.0, 10.0, 20.0, 30.0], [0.0f32; 6]);
/// LayoutConversion::new(&Cpu::new(), [1, 2, 1, 3], Layout::Nchw, Layout::Nhwc)?.run(&planes, &mut pixels)?;
/// assert_eq!(pixels, [1.0, 10.0, 2.0, 20.0, 3.0, 30.0]);
/// # Ok::<(), purlin_conv::Error>(())
/// ```
#[derive(Debug)]
pub struct LayoutConversion {
    device: AnyDevice,
    kernel: Option<Rearrange>,
    /// In NCHW order.
    sizes: [usize; 4],
    layouts: [Layout; 2],
}

impl LayoutConversion {
    /// For inputs of `input_shape`, which is in the order of `from`.
    pub fn new(device: &impl Device, input_shape: [usize; 4], from: Layout, to: Layout) -> Result<Self> {
        check_sizes("the input's shape", &input_shape)?;
        let kernel = device.as_gpu().map(Rearrange::load).transpose()?;
        Ok(Self { device: device.to_any(), kernel, sizes: reorder_to_nchw(from, input_shape), layouts: [from, to] })
    }

    /// The shape of the output, in the order of its layout.
    pub fn output_shape(&self) -> [usize; 4] {
        reorder_from_nchw(self.layouts[1], self.sizes)
    }

    /// Copies `input` to `output`, which have one type and any strides. On a GPU this only queues the work.
    pub fn run<'a>(&self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        let (input, [from, to]) = (input.into(), self.layouts);
        let dtype = input.dtype();
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(invalid("the input's type", dtype, "f32, f16 or bf16"));
        }
        let input = Input::bind("the input", input, &self.device, dtype, reorder_from_nchw(from, self.sizes))?;
        let mut output = Output::bind("the output", output.into(), &self.device, dtype, self.output_shape())?;
        let strides = [reorder_to_nchw(from, input.strides()), reorder_to_nchw(to, output.strides())];
        if let Some(kernel) = &self.kernel {
            let side = |address, strides| Side { address, strides, dtype };
            // SAFETY: both were bound to this GPU at these sizes, and the output is borrowed exclusively.
            return unsafe {
                kernel.launch(side(input.address(), strides[0]), side(output.address(), strides[1]), self.sizes)
            };
        }
        if let AnyDevice::Cpu(cpu) = &self.device {
            macro_rules! copy {
                ($Float:ty as $Word:ty) => {{
                    let (source, target) =
                        (cast_slice(input.host::<$Float>()), cast_slice_mut(output.host_mut::<$Float>()));
                    // SAFETY: a bound output has an element of its own for each position.
                    unsafe { cpu::copy::<$Word>(cpu, self.sizes, strides, source, target) }
                }};
            }
            match dtype {
                DType::F16 => copy!(f16 as u16),
                DType::BF16 => copy!(bf16 as u16),
                _ => copy!(f32 as u32),
            }
        }
        Ok(())
    }
}
