//! Stencils on tensors.

use candle_core::{Module, Tensor};
use purlin_core::DType;
use purlin_core::internal::{Dims, invalid};
use purlin_stencil::{Packed, Plan, Stencil, Sweep};

use crate::engine::Pool;
use crate::error::Result;
use crate::graph;
use crate::site::{Site, merge_leading, purlin_dtype};

/// A [`Stencil`] over the last axes of an f32 or f64 tensor. Each position along the other axes is a grid of its own.
///
/// It has no gradient: `backward` fails if it needs one.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use purlin_candle::{Boundary, Stencil, StencilLayer};
///
/// let diffusion = StencilLayer::new(Stencil::heat(0.25, &[1.0])?.boundary(Boundary::Wrap)).steps(2);
/// let y = Tensor::new(&[0f64, 0.0, 16.0, 0.0, 0.0], &Device::Cpu)?.apply(&diffusion)?;
/// assert_eq!(y.to_vec1::<f64>()?, [1.0, 4.0, 6.0, 4.0, 1.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct StencilLayer {
    stencil: Stencil,
    steps: usize,
    engines: Pool<(DType, DeviceKey), Packed, Plan>,
}

impl StencilLayer {
    /// One step of `stencil`, in the type of each input.
    pub fn new(stencil: Stencil) -> Self {
        Self { stencil, steps: 1, engines: Pool::default() }
    }

    /// Applies the stencil this often, each time to the result before.
    #[must_use]
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..Self::new(self.stencil) }
    }

    fn run(&self, x: &Tensor) -> Result<Tensor> {
        let rank = self.stencil.radii().len();
        let Some(batch_rank) = x.rank().checked_sub(rank) else {
            return Err(invalid("the input's shape", Dims(x.dims()), format_args!("of {rank} axes or more")).into());
        };
        let ((batch, grid), grids) = (x.dims().split_at(batch_rank), merge_leading(&x.detach(), batch_rank)?);
        let (site, dtype) = (Site::of(x)?, purlin_dtype(x.dtype())?);
        let pack = || Ok(self.stencil.clone().dtype(dtype).pack(&site.device)?);
        self.engines.with((dtype, DeviceKey(x.device().clone())), &site.device, pack, |engine, _| {
            let sweep = Sweep::new(grid).batch(batch.iter().product()).steps(self.steps);
            let plan = engine.plan(x.dims(), |packed| packed.plan(sweep))?;
            let shape = [batch, &plan.output_shape()[1..]].concat();
            let y = site.write(x.dtype(), &shape, |y| site.read(&grids, |x| Ok(plan.run(x, y)?)))?;
            Ok(graph::without_gradient("purlin's stencil", y, &shape, x)?)
        })
    }
}

impl Module for StencilLayer {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        Ok(self.run(x)?)
    }
}

/// Having no weights, one layer serves any device.
struct DeviceKey(candle_core::Device);

impl PartialEq for DeviceKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_device(&other.0)
    }
}
