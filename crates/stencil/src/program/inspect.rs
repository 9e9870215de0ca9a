//! What `purlin-stencil-ranks` needs to run a program on a part of its grid. It changes without notice.
#![forbid(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use purlin_core::internal::invalid;
use purlin_core::{AnyDevice, Cpu, DType, Result, View, ViewMut};

use super::{Domain, Run};
use crate::axis::Boundary;
use crate::program::formula::Formula;
use crate::program::graph::{Level, Node, Time};
use crate::program::handles::Handle;
use crate::program::points::{Corner, Points};
use crate::program::system::Extent;
use crate::program::system::Fold;
use crate::program::{Expr, Field, Parameter, Program, Receivers, Reduction, Sources};
use crate::stencil::{AXES, modes_of};

/// A program's parts, and what they read along the grid's first axis. A handle's `index` is its place in these lists.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outline {
    /// Equal for programs that were described alike, within one build.
    pub fingerprint: u64,
    /// The type of all grids.
    pub dtype: DType,
    /// The domain's shape, without the batch.
    pub grid: Vec<usize>,
    /// Its shots, if it has an axis for them.
    pub batch: Option<usize>,
    /// With coefficients and profiles.
    pub fields: Vec<FieldOutline>,
    /// Each one's field and reads. It reads the next level only of those before it.
    pub updates: Vec<(usize, Vec<Read>)>,
    /// Each one's kind and reads.
    pub reductions: Vec<(Fold, Vec<Read>)>,
    /// All of them, used or not.
    pub parameters: Vec<Parameter>,
    /// The sets of sources.
    pub sources: Vec<Sources>,
    /// The sets of receivers.
    pub receivers: Vec<Receivers>,
}

/// A field, a coefficient or a profile.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FieldOutline {
    /// As it was declared.
    pub name: String,
    /// Those that a run keeps, from the present one back.
    pub levels: Vec<Field>,
    /// Whether each shot has values of its own.
    pub has_shots: bool,
    /// The axis of a profile.
    pub profile: Option<usize>,
    /// Its mode on the first axis.
    pub boundary: Boundary,
}

/// One value that a cell needs.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Read {
    /// The field's index.
    pub field: usize,
    /// 0 for the present level, and -1 for the next.
    pub steps_ago: isize,
    /// Along the first axis.
    pub offset: isize,
}

#[doc(hidden)]
impl Program {
    /// Checks the program and the domain as [`Self::plan`] does, and describes them.
    pub fn outline(&self, domain: &Domain) -> Result<Outline> {
        let (system, graph, axis) = (self.lower()?, self.graph.number, AXES.saturating_sub(self.rank));
        domain.sizes(self.rank)?;
        let handles = |count| (0..count).map(move |index| Handle { graph, index });
        let reads = |formula: &Formula<Level>| -> Vec<Read> {
            let ago = |time| if let Time::Before(steps) = time { steps as isize } else { -1 };
            let read = |(Level { field, time }, at): (_, [isize; AXES])| Read {
                field,
                steps_ago: ago(time),
                offset: at[axis],
            };
            formula.reads().map(read).collect()
        };
        let fields = handles(self.fields.len()).map(|handle| {
            let declared = &self.fields[handle.index];
            Ok(FieldOutline {
                name: declared.name.clone(),
                levels: (0..system.fields[handle.index].levels).map(|level| Field::new(handle, level)).collect(),
                has_shots: declared.extent == Extent::Shots,
                profile: if let Extent::Line(axis) = declared.extent { Some(axis) } else { None },
                boundary: modes_of(&declared.boundaries, self.rank)?[axis],
            })
        });
        let updates = system.updates.iter().map(|update| {
            let kept = (update.kept != [0; AXES]).then_some(Read { field: update.field, steps_ago: 0, offset: 0 });
            (update.field, reads(&update.value).into_iter().chain(kept).collect())
        });
        let expr = |node| Expr::added(graph, |_, _| Ok(node));
        let parameter = |handle: Handle| Parameter { handle, expr: expr(Node::Parameter(handle.index)) };
        let sources = |handle: Handle| Sources { handle, expr: expr(Node::Sources(handle.index)) };
        Ok(Outline {
            fingerprint: self.fingerprint()?,
            dtype: self.dtype,
            grid: domain.grid.clone(),
            batch: domain.batch,
            fields: fields.collect::<Result<_>>()?,
            updates: updates.collect(),
            reductions: system.reductions.iter().map(|(fold, formula)| (*fold, reads(formula))).collect(),
            parameters: handles(self.parameters.len()).map(parameter).collect(),
            sources: handles(self.sources).map(sources).collect(),
            receivers: handles(self.receivers.len()).map(Receivers).collect(),
        })
    }

    /// Expressions count by their structure, so those that are not used do not count.
    fn fingerprint(&self) -> Result<u64> {
        fn hash(value: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        }
        let (mut nodes, mut hashes) = (self.graph.nodes(), Vec::new());
        let values = self.fields.iter().map(|field| field.update).chain(self.reductions.iter().map(|&(_, e)| Some(e)));
        let roots = values.map(|value| value.map(|value| value.index_in(self.graph.number, &mut nodes)).transpose());
        let roots: Vec<_> = roots.collect::<Result<_, _>>()?;
        for node in nodes {
            hashes.push(match node {
                Node::Shift(operand, by) => hash((hashes[operand], by)),
                Node::Apply(function, operands) => hash((function as u8, operands.map(|operand| hashes[operand]))),
                leaf => hash(format!("{leaf:?}")),
            });
        }
        let roots: Vec<Option<u64>> = roots.into_iter().map(|root| root.map(|root| hashes[root])).collect();
        let fields: Vec<_> = self.fields.iter().map(|f| (&f.name, f.extent, &f.boundaries, f.fill)).collect();
        let folds: Vec<_> = self.reductions.iter().map(|&(fold, _)| fold).collect();
        let parts = (self.rank, self.dtype, fields, folds, &self.parameters, self.sources, &self.receivers);
        Ok(hash((format!("{parts:?}"), roots)))
    }
}

macro_rules! indices {
    ($($Type:ident.$handle:tt),*) => {$(
        #[doc(hidden)]
        impl $Type {
            /// How many of its kind the program had before it.
            pub fn index(self) -> usize {
                self.$handle.index
            }
        }
    )*};
}

indices!(Field.handle, Parameter.handle, Sources.handle, Receivers.0, Reduction.0);

impl Fold {
    /// The reduction of a grid, from those of its parts.
    pub fn of_parts(self, parts: impl IntoIterator<Item = f64>) -> f64 {
        let add = |all, part: f64| self.combine(all, if self == Self::Norm { part * part } else { part });
        let total = parts.into_iter().fold(self.neutral(), add);
        if self == Self::Norm { total.sqrt() } else { total }
    }
}

#[doc(hidden)]
impl Domain {
    /// How many points have these coordinates. They are checked as [`Run::inject`] does.
    pub fn count_points(&self, coordinates: &[f64]) -> Result<usize> {
        self.sizes(self.grid.len().clamp(1, AXES))?;
        Ok(Points::new(&AnyDevice::Cpu(Cpu::new()), DType::F64, self, coordinates, (0, 0))?.count)
    }
}

#[doc(hidden)]
impl Run {
    /// The offset, the shape and the strides of [`Self::view_planes`].
    fn planes(&self, field: usize, shot: usize, range: Range<usize>) -> Result<(usize, [usize; 2], [usize; 2])> {
        let (state, extent) = (&self.state, self.state.system.fields[field].extent);
        let axis = 1 + if let Extent::Line(axis) = extent { axis } else { state.first_axis() };
        let (shots, strides) = (if extent == Extent::Shots { state.sizes[0] } else { 1 }, state.strides(field));
        if shot >= shots || range.start > range.end || range.end > state.sizes[axis] {
            let expected = format_args!("within {:?} of a shot below {shots}", 0..state.sizes[axis]);
            return Err(invalid("the planes", format_args!("{range:?} of shot {shot}"), expected));
        }
        let ([_, columns], pitch) = state.rows(field);
        let is_one_row = axis == AXES || matches!(extent, Extent::Line(_));
        let shape = if is_one_row { [1, range.len()] } else { [range.len() * strides[axis] / pitch, columns] };
        Ok((state.storage.margin + shot * strides[0] + range.start * strides[axis], shape, [pitch, 1]))
    }

    /// These positions along the first axis of one shot, or along a profile, as padded rows.
    pub fn view_planes(&self, field: Field, shot: usize, range: Range<usize>) -> Result<View<'_>> {
        let [index, level] = self.locate(field)?;
        let (offset, shape, strides) = self.planes(index, shot, range)?;
        self.state.grids[index][level].view().reinterpret(self.state.system.dtype)?.strided(offset, &shape, &strides)
    }

    /// The same, to write.
    pub fn view_planes_mut(&mut self, field: Field, shot: usize, range: Range<usize>) -> Result<ViewMut<'_>> {
        let [index, level] = self.locate(field)?;
        let ((offset, shape, strides), state) = (self.planes(index, shot, range)?, &mut self.state);
        state.is_written[index] = true;
        state.grids[index][level].view_mut().reinterpret(state.system.dtype)?.strided(offset, &shape, &strides)
    }

    /// Weights come from the coordinates in the whole grid, since moving those would round them.
    fn points_within(&self, whole: &Domain, origins: &[isize], coordinates: &[f64], steps: usize) -> Result<Points> {
        let (state, axis) = (&self.state, 1 + self.state.first_axis());
        whole.sizes(state.system.rank)?;
        let mut points = Points::new(&self.device, state.system.dtype, whole, coordinates, (state.step, steps))?;
        let moved = |mut corner: Corner, origin: isize| {
            corner.cell[axis] = corner.cell[axis].checked_add_signed(origin.checked_neg()?)?;
            corner.cell.iter().zip(state.sizes).all(|(&at, size)| at < size).then_some(corner)
        };
        let images = |&corner: &Corner| origins.iter().filter_map(move |&origin| moved(corner, origin));
        points.corners = points.corners.iter().flat_map(images).collect();
        Ok(points)
    }

    /// Like [`Self::inject`], for a run that starts at `origin` along the first axis of `whole`, to which the
    /// coordinates refer. Cells beyond the run are left out. If `wraps`, that axis is a ring.
    pub fn inject_within<'a>(
        &mut self,
        (whole, origin, wraps): (&Domain, isize, bool),
        sources: Sources,
        coordinates: &[f64],
        series: impl Into<View<'a>>,
    ) -> Result<()> {
        let (set, series) = (sources.handle.index_in(self.graph, "the set of sources")?, series.into());
        let steps = series.len().checked_div(Points::count(whole, coordinates)?).unwrap_or(0);
        let turn = whole.grid.first().map_or(0, |&size| size as isize);
        let origins = [origin, origin.saturating_sub(turn), origin.saturating_add(turn)];
        let points = self.points_within(whole, &origins[..if wraps { 3 } else { 1 }], coordinates, steps)?;
        self.place_sources(set, points, series)
    }

    /// The same for [`Self::record`].
    pub fn record_within(
        &mut self,
        (whole, origin): (&Domain, isize),
        receivers: Receivers,
        coordinates: &[f64],
        steps: usize,
    ) -> Result<()> {
        let set = receivers.0.index_in(self.graph, "the set of receivers")?;
        self.place_receivers(set, self.points_within(whole, &[origin], coordinates, steps)?)
    }
}
