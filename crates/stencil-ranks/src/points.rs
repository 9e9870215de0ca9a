//! Sources and receivers across slabs.
//!
//! A source acts on every copy of its cells, in slabs and halos alike. A receiver is read by one process: the one that
//! has the plane at or before it.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::{Dims, Memory, copy, element_count, invalid};
use purlin_stencil::{Cpu, Receivers, Sources, View, ViewMut};

use crate::error::{Error, Result};
use crate::slab::Slab;

/// A set of points in the whole grid. Every process has the same.
#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) coordinates: Vec<f64>,
    /// Rows and points.
    pub(crate) shape: [usize; 2],
    /// On the host: the sources' series, or the record as far as it has been gathered.
    pub(crate) values: Memory,
    /// The step of the first row.
    pub(crate) first_step: u64,
}

impl Series {
    pub(crate) fn none() -> Result<Self> {
        Ok(Self { coordinates: Vec::new(), shape: [0; 2], values: Memory::zeroed(&Cpu::new(), 0)?, first_step: 0 })
    }

    /// The rows that are still to come at a step.
    fn rows_from(&self, step: u64) -> Range<usize> {
        step.saturating_sub(self.first_step).min(self.shape[0] as u64) as usize..self.shape[0]
    }

    fn describe(&self, kind: &str, set: usize) -> String {
        let [rows, count] = self.shape;
        let checksum = crc32fast::hash(bytemuck::cast_slice(&self.coordinates));
        format!("place {count} {kind} in set {set} for {rows} steps, at coordinates with the checksum {checksum:08x}")
    }
}

impl Slab {
    /// With values of zero, from the next step on.
    pub(crate) fn series(&self, coordinates: &[f64], rows: impl FnOnce(usize) -> usize) -> Result<Series> {
        let count = self.domain.count_points(coordinates)?;
        let shape = [rows(count), count];
        let bytes = element_count("the time series", &shape)? * self.outline.dtype.size_bytes();
        let values = Memory::zeroed(&Cpu::new(), bytes)?;
        Ok(Series { coordinates: coordinates.to_vec(), shape, values, first_step: self.step })
    }

    /// Like [`Run::inject`](purlin_stencil::Run::inject). Each process gives all points, in the whole grid's coordinates.
    pub fn inject<'a>(&mut self, sources: Sources, coordinates: &[f64], series: impl Into<View<'a>>) -> Result<()> {
        let given = series.into();
        let series =
            self.series(coordinates, |count| given.len().checked_div(count).unwrap_or(0)).and_then(|mut series| {
                let [rows, count] = series.shape;
                if given.shape() != series.shape && given.shape() != [rows * count] {
                    let expected = format_args!("{count} values for each step, one for each point");
                    return Err(invalid("the time series", Dims(given.shape()), expected).into());
                }
                copy(self.group.device(), given, series.values.view_mut().reinterpret(self.outline.dtype)?)?;
                Ok(series)
            });
        self.group.agree(series.as_ref().map_err(Error::clone).map(|series| {
            let checksum = crc32fast::hash(series.values.host());
            format!("{} and values with {checksum:08x}", series.describe("sources", sources.index()))
        }))?;
        let outcome = self.inject_own(sources, series?);
        self.group.settle(outcome)
    }

    pub(crate) fn inject_own(&mut self, sources: Sources, series: Series) -> Result<()> {
        let (rows, count) = (series.rows_from(self.step), series.shape[1]);
        let rest =
            series.values.view().reinterpret(self.outline.dtype)?.slice(rows.start * count, rows.len() * count)?;
        let place = (&self.domain, self.layout.origin(), self.layout.wraps);
        self.run.inject_within(place, sources, &series.coordinates, rest)?;
        self.sources[sources.index()] = series;
        Ok(())
    }

    /// Like [`Run::record`](purlin_stencil::Run::record), with all points in the whole grid's coordinates.
    pub fn record(&mut self, receivers: Receivers, coordinates: &[f64], steps: usize) -> Result<()> {
        let series = self.series(coordinates, |_| steps);
        self.group.agree(
            series.as_ref().map(|series| series.describe("receivers", receivers.index())).map_err(Error::clone),
        )?;
        let outcome = self.record_own(receivers, series?);
        self.group.settle(outcome)
    }

    /// Each point's coordinates, and the process that reads it.
    fn owners<'a>(&'a self, series: &'a Series) -> impl Iterator<Item = (&'a [f64], usize)> {
        let first = usize::from(self.outline.batch.is_some());
        let points = series.coordinates.chunks(first + self.outline.grid.len());
        points.map(move |point| (point, self.layout.owner(point[first] as usize)))
    }

    pub(crate) fn record_own(&mut self, receivers: Receivers, series: Series) -> Result<()> {
        let own = self.owners(&series).filter(|&(_, owner)| owner == self.group.rank());
        let (own, steps): (Vec<f64>, _) =
            (own.flat_map(|(point, _)| point).copied().collect(), series.rows_from(self.step).len());
        self.run.record_within((&self.domain, self.layout.origin()), receivers, &own, steps)?;
        self.receivers[receivers.index()] = series;
        Ok(())
    }

    /// Copies the record of all receivers into `values`, as `[steps, points]`, on every process.
    pub fn read_record<'a>(&mut self, receivers: Receivers, values: impl Into<ViewMut<'a>>) -> Result<()> {
        self.gather_record(receivers)?;
        let record = self.receivers[receivers.index()].values.view().reinterpret(self.outline.dtype)?;
        self.group.settle(copy(self.group.device(), record, values.into()).map_err(Into::into))
    }

    /// The runs have the last rows: all of them, unless the record began before the state was saved.
    pub(crate) fn gather_record(&mut self, receivers: Receivers) -> Result<()> {
        let (set, size) = (receivers.index(), self.outline.dtype.size_bytes());
        let record = self.run.view_record(receivers).map_err(Error::from);
        let call = |record: View<'_>| {
            format!(
                "gather {} rows, having come to {}",
                record.shape()[0],
                self.receivers[set].describe("receivers", set)
            )
        };
        self.group.agree(record.clone().map(call))?;
        let record = record?;
        let (rows, mut own) = (record.shape()[0], vec![0u8; record.len() * size]);
        let copied = record
            .reinterpret(purlin_stencil::DType::U8)
            .and_then(|bytes| copy(self.group.device(), bytes, (&mut own).into()));
        let parts = self.group.share(copied.map(|()| own).map_err(Into::into))?;

        let owners: Vec<usize> = self.owners(&self.receivers[set]).map(|(_, owner)| owner).collect();
        let mut parts: Vec<_> = parts.iter().map(|part| part.chunks(size)).collect();
        let values = self.receivers[set].values.host_mut::<u8>();
        let start = values.len() - rows * owners.len() * size;
        for (value, &owner) in values[start..].chunks_mut(size).zip(owners.iter().cycle()) {
            value.copy_from_slice(parts[owner].next().expect("all have agreed on the rows and the points"));
        }
        Ok(())
    }
}
