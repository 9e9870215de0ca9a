//! A program on its grids.

use std::time::{Duration, Instant};

use parking_lot::FairMutex;
use purlin_stencil::{self as stencil, Cpu, DType, Device, View, ViewMut};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use pyo3::{IntoPyObjectExt, intern};

use super::home::Home;
use super::{Field, Parameter, Receivers, Reduction, Sources};
use crate::arguments::flatten;
use crate::array::Location;
use crate::error::{Result, bad_type, bad_value, count};
use crate::site::Site;

/// The steps between two looks for Ctrl-C, at first. Most numbers of fused steps divide it.
const FIRST_CHUNK_STEPS: usize = 24;
/// A chunk is doubled or halved until it takes about this long. Each look may wait 5 ms for the GIL.
const CHUNK_TIME: std::ops::Range<Duration> = Duration::from_millis(100)..Duration::from_secs(1);

/// A program with its grids, from `Program.plan`.
#[pyclass(frozen, module = "purlin")]
pub struct Run {
    /// It is locked only without the GIL, and is empty only while it is dropped.
    ///
    /// `advance` locks it again right after each chunk, so an unfair lock would starve the other threads.
    state: FairMutex<Option<State>>,
    home: Home,
    dtype: DType,
    rank: usize,
    is_batch: bool,
}

struct State {
    run: stencil::Run,
    chunk_steps: usize,
}

impl Drop for Run {
    fn drop(&mut self) {
        let state = self.state.get_mut().take();
        let stream = std::mem::replace(&mut self.home.device, Cpu::new().to_any());
        // Freeing makes their card current. They are dropped also if it cannot be entered.
        let _ = self.home.enter(|| {
            drop((state, stream));
            Ok(())
        });
    }
}

impl Run {
    pub(super) fn new(run: stencil::Run, home: Home, dtype: DType, rank: usize, is_batch: bool) -> Self {
        Self { state: FairMutex::new(Some(State { run, chunk_steps: FIRST_CHUNK_STEPS })), home, dtype, rank, is_batch }
    }

    /// The thread must not hold the GIL.
    fn locked<R>(&self, work: impl FnOnce(&mut State) -> stencil::Result<R>) -> Result<R> {
        let mut state = self.state.lock();
        self.home.enter(|| Ok(work(state.as_mut().expect("the run is alive"))?))
    }

    fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut stencil::Run) -> stencil::Result<R> + Send,
    ) -> Result<R> {
        py.detach(|| self.locked(|state| work(&mut state.run)))
    }

    fn site<'py>(&self, name: &str, array: &Bound<'py, PyAny>) -> Result<Site<'py>> {
        let site = Site::of(name, array, &[])?;
        if site.first.dtype != self.dtype {
            return Err(bad_type(name, site.first.dtype, format_args!("{}, like the program", self.dtype)));
        }
        Ok(site)
    }

    /// That of an array to be read, which is made contiguous first.
    fn input<'py>(&self, name: &str, array: &Bound<'py, PyAny>) -> Result<Site<'py>> {
        static ROW_MAJOR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        self.site(name, &ROW_MAJOR.import(array.py(), "purlin._arrays", "row_major")?.call1((array,))?)
    }

    fn copy_in(
        &self,
        site: &Site<'_>,
        copy: impl FnOnce(&mut stencil::Run, View<'_>) -> stencil::Result<()> + Send,
    ) -> Result<()> {
        let values = &*site.first;
        // SAFETY: the site holds the array, and `exchange` gives its device and orders its library's stream.
        self.home.exchange(site, |device| self.locked(|state| copy(&mut state.run, unsafe { values.view(device) }?)))
    }

    /// A new array of the library and device of `like`, or of NumPy, which `copy` fills.
    fn copy_out<'py>(
        &self,
        py: Python<'py>,
        like: Option<Bound<'py, PyAny>>,
        shape: &[usize],
        copy: impl FnOnce(&stencil::Run, ViewMut<'_>) -> stencil::Result<()> + Send,
    ) -> Result<Bound<'py, PyAny>> {
        let code = if self.dtype == DType::F32 { "f4" } else { "f8" };
        let of_numpy = || py.import(intern!(py, "numpy"))?.call_method1(intern!(py, "empty"), (1, code));
        let site = self.site("like", &like.map_or_else(of_numpy, Ok)?)?;
        let array = site.empty(shape)?;
        let values = &*array;
        self.home.exchange(&site, |device| {
            // SAFETY: the array is new, and `exchange` gives its device and orders its library's stream.
            let values = unsafe { values.view_mut(device) }?;
            self.locked(|state| copy(&state.run, values))
        })?;
        Ok(array.object)
    }

    /// How many points there are, and their coordinates.
    fn coordinates(&self, points: &Bound<'_, PyAny>) -> Result<(usize, Vec<f64>)> {
        let ((shape, coordinates), axes) = (flatten("points", points)?, self.rank + usize::from(self.is_batch));
        let count = coordinates.len() / axes;
        if shape == [count, axes] || shape == [0] || shape == [count] && axes == 1 {
            Ok((count, coordinates))
        } else {
            Err(bad_value("the shape of points", shape, format_args!("[points, {axes}]")))
        }
    }
}

#[pymethods]
impl Run {
    /// How many steps have been made.
    #[getter]
    fn steps(&self, py: Python<'_>) -> Result<u64> {
        self.with(py, |run| Ok(run.steps()))
    }

    /// "cpu" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        if let Location::Cuda(ordinal) = self.home.location { format!("cuda:{ordinal}") } else { "cpu".into() }
    }

    /// The shape of a field's values. Those of coefficients have no axis for the batch, and those of profiles just one.
    fn shape<'py>(&self, py: Python<'py>, field: &Field) -> Result<Bound<'py, PyTuple>> {
        Ok(PyTuple::new(py, self.with(py, |run| run.shape(field.0))?)?)
    }

    /// Overwrites the field with a copy of `values`, an array of its shape and of the program's type.
    fn write(&self, py: Python<'_>, field: &Field, values: &Bound<'_, PyAny>) -> Result<()> {
        let (site, shape) = (self.input("values", values)?, self.with(py, |run| run.shape(field.0))?);
        if site.first.shape != shape {
            return Err(bad_value("the shape of values", &site.first.shape, format_args!("{shape:?}")));
        }
        self.copy_in(&site, |run, values| run.write(field.0, values))
    }

    /// A copy of the field, of the library and device of the array `like`, or else of NumPy.
    #[pyo3(signature = (field, *, like = None))]
    fn read<'py>(&self, py: Python<'py>, field: &Field, like: Option<Bound<'py, PyAny>>) -> Result<Bound<'py, PyAny>> {
        let shape = self.with(py, |run| run.shape(field.0))?;
        self.copy_out(py, like, &shape, |run, values| run.read(field.0, values))
    }

    /// Gives a parameter its value for the steps from now on.
    fn set(&self, py: Python<'_>, parameter: &Parameter, value: f64) -> Result<()> {
        self.with(py, |run| run.set(parameter.0, value))
    }

    /// Places the sources anew. `points` has a row of coordinates for each, which count cells.
    ///
    /// `series` is an array of `[steps, points]`, or of `[steps]` for one point, and starts with the next step.
    fn inject(&self, sources: &Sources, points: &Bound<'_, PyAny>, series: &Bound<'_, PyAny>) -> Result<()> {
        let ((count, coordinates), site) = (self.coordinates(points)?, self.input("series", series)?);
        // The crate would cut a flat series into rows, where NumPy's users expect a broadcast.
        if site.first.shape.len() != 2 && count != 1 {
            return Err(bad_value("the shape of series", &site.first.shape, format_args!("[steps, {count}]")));
        }
        self.copy_in(&site, |run, series| run.inject(sources.0, &coordinates, series))
    }

    /// Places the receivers anew, as `inject` does sources, and has them record after each of the next `steps`.
    fn record(&self, py: Python<'_>, receivers: &Receivers, points: &Bound<'_, PyAny>, steps: i64) -> Result<()> {
        let ((_, coordinates), steps) = (self.coordinates(points)?, count("steps", steps)?);
        self.with(py, |run| run.record(receivers.0, &coordinates, steps))
    }

    /// A copy of the record as `[steps, points]`, as `read` makes one. The rows of steps still to come are zeros.
    #[pyo3(signature = (receivers, *, like = None))]
    fn read_record<'py>(
        &self,
        py: Python<'py>,
        receivers: &Receivers,
        like: Option<Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyAny>> {
        let shape = self.with(py, |run| Ok(run.view_record(receivers.0)?.shape().to_vec()))?;
        self.copy_out(py, like, &shape, |run, values| run.read_record(receivers.0, values))
    }

    /// Makes so many more steps. Ctrl-C stops it after a whole one, and `steps` then tells how far it came.
    ///
    /// On a GPU the last steps may still be running when it returns.
    fn advance(&self, py: Python<'_>, steps: i64) -> Result<()> {
        let mut left = count("steps", steps)?;
        loop {
            py.detach(|| self.locked(|state| state.advance_a_chunk(&self.home, &mut left)))?;
            if left == 0 {
                return Ok(());
            }
            py.check_signals()?;
        }
    }

    /// The reduction's present value, or for a batch a list of each shot's.
    ///
    /// `within=(start, stop)` limits it to that range of the grid's first axis.
    #[pyo3(signature = (reduction, *, within = None))]
    fn reduce(&self, py: Python<'_>, reduction: &Reduction, within: Option<(i64, i64)>) -> Result<Py<PyAny>> {
        let values = match within {
            None => self.with(py, |run| run.reduce(reduction.0))?,
            Some((start, stop)) => {
                let range = count("the range's start", start)?..count("the range's stop", stop)?;
                self.with(py, |run| run.reduce_within(reduction.0, range))?
            }
        };
        Ok(if self.is_batch { values.into_py_any(py) } else { values[0].into_py_any(py) }?)
    }

    /// Waits for the steps that a GPU has yet to make. Only a timing needs it.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        self.with(py, |_| self.home.device.synchronize())
    }
}

impl State {
    /// Makes some of the steps that are `left`.
    fn advance_a_chunk(&mut self, home: &Home, left: &mut usize) -> stencil::Result<()> {
        let (start, steps) = (Instant::now(), self.chunk_steps.min(*left));
        self.run.advance(steps)?;
        *left -= steps;
        if *left > 0 {
            // Steps that are queued cannot be interrupted.
            home.device.synchronize()?;
            self.chunk_steps = match start.elapsed() {
                time if time < CHUNK_TIME.start => steps.saturating_mul(2),
                time if time > CHUNK_TIME.end => steps.div_ceil(2),
                _ => steps,
            };
        }
        Ok(())
    }
}
