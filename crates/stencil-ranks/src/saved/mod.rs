//! Saving a run, and resuming it on any number of processes.
//!
//! Each slab's file has `field.INDEX.LEVEL` for all fields. The first also has what all processes share: `step`, each
//! `parameter.INDEX` that is set, and the `coordinates`, `values` and `first_step` of `sources.INDEX` and
//! `receivers.INDEX`.
#![forbid(unsafe_code)]

mod files;

use std::ops::Range;
use std::path::Path;

use purlin_core::internal::{Dims, Memory};
use purlin_stencil::{Cpu, DType, Field};
use safetensors::tensor::{Dtype, TensorView};

use self::files::{Contents, List, SlabFile, list_path, refusal, write_slab};
use crate::error::{Error, Result};
use crate::points::Series;
use crate::slab::Slab;

/// All that a process has read, before any of it is used.
struct State {
    levels: Vec<(Field, Memory)>,
    step: u64,
    parameters: Vec<Option<f64>>,
    sources: Vec<Series>,
    receivers: Vec<Series>,
}

impl Slab {
    fn stored_type(&self) -> Dtype {
        if self.outline.dtype == DType::F64 { Dtype::F64 } else { Dtype::F32 }
    }

    fn contents(&self) -> Contents {
        let outline = &self.outline;
        Contents {
            dtype: outline.dtype.to_string(),
            grid: outline.grid.clone(),
            batch: outline.batch,
            fields: outline.fields.iter().map(|field| (field.name.clone(), field.levels.len())).collect(),
            parameters: outline.parameters.len(),
            sources: outline.sources.len(),
            receivers: outline.receivers.len(),
        }
    }

    /// Each level of each field, with its tensor's name and zeros for its values.
    fn levels(&self) -> impl Iterator<Item = Result<(String, Field, Memory)>> {
        self.outline.fields.iter().flat_map(|field| field.levels.iter().enumerate()).map(|(age, &level)| {
            let values = Memory::zeroed(&Cpu::new(), self.part(level)?.len() * self.outline.dtype.size_bytes())?;
            Ok((format!("field.{}.{age}", level.index()), level, values))
        })
    }

    /// Saves all fields and parameters, the step, the sources and the records in `folder`, which all processes see.
    ///
    /// It replaces the state that was saved there. Whenever a process is killed, the folder has one of the two, whole.
    pub fn save(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let number = List::read(folder).map(|list| list.map_or(0, |list| list.number.wrapping_add(1)));
        self.group.agree(number.clone().map(|number| format!("make save number {number} in {}", folder.display())))?;
        let number = number?;
        self.outline.receivers.clone().into_iter().try_for_each(|receivers| self.gather_record(receivers))?;
        let entries = self.group.share(self.save_own(folder, number))?;
        let commit = || {
            let entries = entries.iter().map(|entry| serde_json::from_slice(entry).map_err(refusal(folder)));
            List::commit(folder, number, self.contents(), entries.collect::<Result<_>>()?)
        };
        self.group.settle(if self.group.rank() == 0 { commit() } else { Ok(()) })
    }

    /// Writes this process's file, and gives its entry for the list.
    fn save_own(&self, folder: &Path, number: u64) -> Result<Vec<u8>> {
        let (mut levels, dtype) = (self.levels().collect::<Result<Vec<_>>>()?, self.stored_type());
        let mut tensors = Vec::new();
        for (name, level, values) in &mut levels {
            self.read(*level, values.view_mut().reinterpret(self.outline.dtype)?)?;
            tensors.push((name.clone(), dtype, self.shape(*level)?, values.host()));
        }
        if self.group.rank() == 0 {
            tensors.push(("step".into(), Dtype::U64, vec![], bytemuck::bytes_of(&self.step)));
            for (index, value) in self.parameters.iter().enumerate() {
                tensors.extend(
                    value
                        .iter()
                        .map(|value| (format!("parameter.{index}"), Dtype::F64, vec![], bytemuck::bytes_of(value))),
                );
            }
            for (kind, sets) in [("sources", &self.sources), ("receivers", &self.receivers)] {
                for (set, Series { coordinates, shape, values, first_step }) in sets.iter().enumerate() {
                    let name = |part| format!("{kind}.{set}.{part}");
                    tensors.push((
                        name("coordinates"),
                        Dtype::F64,
                        vec![coordinates.len()],
                        bytemuck::cast_slice(coordinates),
                    ));
                    tensors.push((name("values"), dtype, shape.to_vec(), values.host()));
                    tensors.push((name("first_step"), Dtype::U64, vec![], bytemuck::bytes_of(first_step)));
                }
            }
        }
        let views = tensors
            .into_iter()
            .map(|(name, dtype, shape, bytes)| TensorView::new(dtype, shape, bytes).map(|view| (name, view)));
        let views = views.collect::<Result<_, _>>().map_err(refusal(folder))?;
        let entry = write_slab(folder, (number, self.group.rank()), self.planes(), views)?;
        serde_json::to_vec(&entry).map_err(refusal(folder))
    }

    /// Continues from the state in `folder`, which any number of processes has saved, and tells whether there is one.
    ///
    /// It must have this run's type, shape, fields and sets of points; the equations are not compared. If it is
    /// refused, the run stays as it was.
    pub fn resume(&mut self, folder: impl AsRef<Path>) -> Result<bool> {
        let folder = folder.as_ref();
        let list = List::read(folder);
        self.group.agree(list.as_ref().map_err(Error::clone).map(|list| match list {
            Some(list) => format!("resume save number {} in {}", list.number, folder.display()),
            None => format!("find no saved state in {}", folder.display()),
        }))?;
        let Some(list) = list? else { return Ok(false) };
        let state = self.group.settle(self.load(folder, &list))?;
        let outcome = self.take_over(state);
        self.group.settle(outcome).map(|()| true)
    }

    fn load(&self, folder: &Path, list: &List) -> Result<State> {
        let aspects = |contents: &Contents| {
            let Contents { dtype, grid, batch, fields, parameters, sources, receivers } = contents;
            let shots = batch.map_or(String::new(), |shots| format!(" for {shots} shots"));
            let sets = format!("{parameters} parameters, {sources} sets of sources and {receivers} of receivers");
            [
                format!("values of {dtype}"),
                format!("a grid of {}{shots}", Dims(grid)),
                format!("the fields and levels {fields:?}"),
                sets,
            ]
        };
        let mut pairs = aspects(&list.contents).into_iter().zip(aspects(&self.contents()));
        if let Some((saved, own)) = pairs.find(|(saved, own)| saved != own) {
            return Err(refusal(&list_path(folder))(format!(
                "it is of another run: it has {saved}, and this one {own}"
            )));
        }

        let (mut levels, own) = (self.levels().collect::<Result<Vec<_>>>()?, self.planes());
        let overlaps = |planes: &Range<usize>| planes.start < own.end && own.start < planes.end;
        for (rank, entry) in list.slabs.iter().enumerate().filter(|(_, entry)| overlaps(&entry.planes)) {
            let mut file = list.open(folder, rank)?;
            for (name, level, values) in &mut levels {
                self.load_planes(&mut file, &entry.planes, (name, *level), values.host_mut())?;
            }
        }

        let mut first = list.open(folder, 0)?;
        let parameter = |index| {
            let name = format!("parameter.{index}");
            first.shape(&name).map(|_| number(&mut first, &name, Dtype::F64)).transpose()
        };
        let parameters = (0..self.parameters.len()).map(parameter).collect::<Result<_>>()?;
        let mut sets = |kind, count| {
            (0..count).map(|set| self.load_series(&mut first, &format!("{kind}.{set}"))).collect::<Result<_>>()
        };
        let (sources, receivers) = (sets("sources", self.sources.len())?, sets("receivers", self.receivers.len())?);
        let levels = levels.into_iter().map(|(_, level, values)| (level, values)).collect();
        Ok(State { levels, step: number(&mut first, "step", Dtype::U64)?, parameters, sources, receivers })
    }

    /// Fills in those of a level's planes that the file of the planes `saved` has.
    fn load_planes(
        &self,
        file: &mut SlabFile<'_>,
        saved: &Range<usize>,
        (name, level): (&str, Field),
        values: &mut [u8],
    ) -> Result<()> {
        let part = self.part(level)?;
        let (axis, mut shape) = (part.axis, part.shape.clone());
        let [own, saved] = if part.is_cut { [self.planes(), saved.clone()] } else { [0..shape[axis], 0..shape[axis]] };
        shape[axis] = saved.len();
        let (common, plane) =
            (own.start.max(saved.start)..own.end.min(saved.end), shape[axis + 1..].iter().product::<usize>());
        for shot in 0..part.shots {
            let start = |planes: &Range<usize>| (shot * planes.len() + common.start - planes.start) * plane;
            let bytes =
                file.read(name, self.stored_type(), &shape, start(&saved)..start(&saved) + common.len() * plane)?;
            values[start(&own) * self.outline.dtype.size_bytes()..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn load_series(&self, file: &mut SlabFile<'_>, set: &str) -> Result<Series> {
        let [coordinates, values, first_step] =
            ["coordinates", "values", "first_step"].map(|part| format!("{set}.{part}"));
        let [len, rows] =
            [&coordinates, &values].map(|name| file.shape(name).and_then(|shape| shape.first().copied()).unwrap_or(0));
        let coordinates = bytemuck::pod_collect_to_vec(&file.read_all(&coordinates, Dtype::F64, &[len])?);
        let mut series = self.series(&coordinates, |_| rows)?;
        series.values.host_mut().copy_from_slice(&file.read_all(&values, self.stored_type(), &series.shape)?);
        Ok(Series { first_step: number(file, &first_step, Dtype::U64)?, ..series })
    }

    fn take_over(&mut self, State { levels, step, parameters, sources, receivers }: State) -> Result<()> {
        let outline = self.outline.clone();
        self.step = step;
        // On all processes, even if one fails below.
        (0..outline.fields.len()).for_each(|field| self.halos.forget(field));
        for (level, values) in levels {
            self.write_own(level, values.view().reinterpret(outline.dtype)?)?;
        }
        for (parameter, value) in outline.parameters.into_iter().zip(parameters) {
            value.map_or(Ok(()), |value| self.set_own(parameter, value))?;
        }
        outline.sources.into_iter().zip(sources).try_for_each(|(set, series)| self.inject_own(set, series))?;
        outline.receivers.into_iter().zip(receivers).try_for_each(|(set, series)| self.record_own(set, series))
    }
}

fn number<T: bytemuck::Pod>(file: &mut SlabFile<'_>, name: &str, dtype: Dtype) -> Result<T> {
    Ok(bytemuck::pod_read_unaligned(&file.read_all(name, dtype, &[])?))
}
