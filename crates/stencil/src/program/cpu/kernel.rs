//! A compiled formula, and what a thread needs to evaluate it for a strip.

use std::ptr::with_exposed_provenance;
use std::slice;

use purlin_core::internal::Memory;
use purlin_core::internal::fearless_simd::dispatch;
use purlin_core::internal::vector::copy_short;
use purlin_core::{Cpu, Result};

use super::compile::{Content, compile};
use super::corners::add_weighted;
use super::hoist::{Hoisted, Input, Ops, hoist};
use super::layout::{Cuts, Layout, STRIP_LEN, Strip, elements, make_even, shortened};
use super::machine::{self, BLOCK_BYTES, Instruction, Job, LEAST_BYTES, Place, VECTOR_BYTES};
use super::scene::Scene;
use super::window::{Buffer, Window, leading_places, windows};
use crate::cpu::Real;
use crate::program::formula::{Formula, Op};
use crate::program::graph::Level;
use crate::program::system::System;

#[derive(Debug)]
pub(super) struct Kernel {
    code: Vec<Instruction>,
    contents: Vec<Content>,
    /// A block for each place that holds a number, in their order.
    numbers: Memory,
    windows: Vec<Window>,
    leading_places: Vec<usize>,
    /// Each set, and its place.
    sources: Vec<(usize, usize)>,
    preludes: Vec<Prelude>,
    pub(super) cuts: Cuts,
}

/// A hoisted expression, which is evaluated to a buffer before each strip.
#[derive(Debug)]
struct Prelude {
    kernel: Kernel,
    /// The rows and columns that it has more than the strip.
    extra: [usize; 2],
    /// That of its buffer. It is the grid's wherever a strip can have several rows.
    pitch: usize,
    /// The elements of its buffer.
    len: usize,
    /// Each read's place, and its element of the buffer.
    taps: Vec<(usize, usize)>,
}

/// What one thread needs to run one kernel.
#[derive(Debug)]
pub(super) struct Scratch {
    places: Vec<Place>,
    /// Those of the windows, of the sources, whose blocks stay zeros, and of the preludes.
    buffers: Vec<Buffer>,
    preludes: Vec<Scratch>,
    /// The address of [`LEAST_BYTES`] for each place and for the results, in which a shorter strip is padded.
    padded: usize,
    /// The temporaries, the buffers, and then those.
    _memory: Memory,
}

impl Scratch {
    /// For when the user has written a field.
    pub(super) fn forget_profiles(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| buffer.repeated_rows = 0);
        self.preludes.iter_mut().for_each(Self::forget_profiles);
    }
}

impl Kernel {
    pub(super) fn new(cpu: &Cpu, system: &System, layout: &Layout, formula: &Formula<Level>) -> Result<Self> {
        let ops = formula.ops.iter().map(|&op| match op {
            Op::Read(level, offset) => Op::Read(Input::Grid(level), shortened(system, layout.sizes, level, offset)),
            Op::Number(bits) => Op::Number(bits),
            Op::Uniform(index) => Op::Uniform(index),
            Op::Sources(set) => Op::Sources(set),
            Op::Apply(primitive, operands) => Op::Apply(primitive, operands),
        });
        let ((ops, hoisted), element_bytes) = (hoist(ops.collect(), layout.most_rows()), system.dtype.size_bytes());
        let prelude = |Hoisted { ops, extra }| {
            let kernel = Self::with_preludes(cpu, element_bytes, layout, ops, Vec::new())?;
            let pitch = layout.storage.pitch.min((STRIP_LEN + extra[1]).next_multiple_of(VECTOR_BYTES / element_bytes));
            Ok(Prelude { kernel, extra, pitch, len: (layout.most_rows() + extra[0]) * pitch, taps: Vec::new() })
        };
        Self::with_preludes(cpu, element_bytes, layout, ops, hoisted.into_iter().map(prelude).collect::<Result<_>>()?)
    }

    fn with_preludes(
        cpu: &Cpu,
        element_bytes: usize,
        layout: &Layout,
        ops: Ops,
        mut preludes: Vec<Prelude>,
    ) -> Result<Self> {
        let ((code, contents), mut reads, mut sources) = (compile(ops), Vec::new(), Vec::new());
        for (place, &content) in contents.iter().enumerate() {
            match content {
                Content::Leaf(Op::Read(Input::Grid(level), offset)) => reads.push((level, offset, place)),
                Content::Leaf(Op::Read(Input::Hoisted(index), [_, row, column])) => {
                    let Prelude { taps, pitch, .. } = &mut preludes[index];
                    taps.push((place, row as usize * *pitch + column as usize));
                }
                Content::Leaf(Op::Sources(set)) => sources.push((set, place)),
                _ => {}
            }
        }
        let (windows, cuts) = windows(layout, element_bytes, reads);
        let numbers = contents.iter().filter(|content| content.is_number()).count();
        let (numbers, leading_places) = (Memory::zeroed(cpu, numbers * BLOCK_BYTES)?, leading_places(&windows));
        Ok(Self { code, contents, numbers, windows, leading_places, sources, preludes, cuts })
    }

    pub(super) fn scratch(&self, cpu: &Cpu, element_bytes: usize) -> Result<Scratch> {
        let temporaries = self.contents.iter().filter(|content| matches!(content, Content::Temporary(_))).count();
        let lens = self.windows.iter().map(|window| window.gathered_len).chain(self.sources.iter().map(|_| STRIP_LEN));
        let lens = lens.chain(self.preludes.iter().map(|prelude| prelude.len));
        let sizes = lens.map(|len| BLOCK_BYTES + (len * element_bytes).next_multiple_of(VECTOR_BYTES));
        let bytes = temporaries * BLOCK_BYTES + sizes.clone().sum::<usize>();
        let memory = Memory::zeroed(cpu, bytes + (self.contents.len() + 1) * LEAST_BYTES)?;
        let block = |index: usize| memory.address() as usize + index * BLOCK_BYTES;
        let addresses = sizes.scan(block(temporaries), |next, size| Some(std::mem::replace(next, *next + size)));
        let mut numbers = (self.numbers.address() as usize..).step_by(BLOCK_BYTES);
        let place = |content: &Content| match *content {
            Content::Temporary(temporary) => Place::block(block(temporary)),
            _ if content.is_number() => numbers.next().map_or_else(Place::default, Place::block),
            _ => Place::default(),
        };
        let buffers = addresses.map(|address| Buffer { address, repeated_rows: 0 }).collect();
        let places = self.contents.iter().map(place).collect();
        let preludes =
            self.preludes.iter().map(|prelude| prelude.kernel.scratch(cpu, element_bytes)).collect::<Result<_>>()?;
        Ok(Scratch { places, buffers, preludes, padded: memory.address() as usize + bytes, _memory: memory })
    }

    pub(super) fn set_numbers<T: Real>(&mut self, uniforms: &[f64]) {
        self.preludes.iter_mut().for_each(|prelude| prelude.kernel.set_numbers::<T>(uniforms));
        let blocks = self.numbers.host_mut::<T>().chunks_exact_mut(BLOCK_BYTES / size_of::<T>());
        for (block, &content) in blocks.zip(self.contents.iter().filter(|content| content.is_number())) {
            let value = match content {
                Content::Leaf(Op::Number(bits)) | Content::Negated(Op::Number(bits)) => f64::from_bits(bits),
                Content::Leaf(Op::Uniform(index)) | Content::Negated(Op::Uniform(index)) => uniforms[index],
                _ => continue,
            };
            make_even(block, T::from_f64(if let Content::Negated(_) = content { -value } else { value }));
        }
    }

    /// Writes the formula's values to `values`, and anything to their gaps.
    ///
    /// # Safety
    /// The scratch and the strip are this kernel's, and `values` has its length. The strip is within the grid, or is a
    /// prelude's for one that is. Nothing else writes the cells within the formula's reach, or their ghosts.
    pub(super) unsafe fn evaluate<T: Real>(
        &self,
        scene: &Scene<'_>,
        scratch: &mut Scratch,
        strip: &Strip,
        values: &mut [T],
    ) {
        let Scratch { places, buffers, preludes, padded, .. } = scratch;
        let mut buffers = buffers.iter_mut();
        // SAFETY: the caller's promise. Each buffer is this thread's, and was made for what it comes with.
        unsafe {
            dispatch!(scene.level, _ => {
                for (window, buffer) in self.windows.iter().zip(&mut buffers) {
                    window.locate::<T>(scene, buffer, places, strip);
                }
                for (&(set, place), buffer) in self.sources.iter().zip(&mut buffers) {
                    places[place] = spread_sources::<T>(scene, set, buffer, strip);
                }
            });
            for ((prelude, scratch), buffer) in self.preludes.iter().zip(preludes).zip(buffers) {
                prelude.evaluate::<T>(scene, scratch, strip, buffer.address);
                for &(place, element) in &prelude.taps {
                    places[place] = Place::cells(buffer.address + element * size_of::<T>());
                }
            }
            self.run(scene, places, *padded, values);
        }
    }

    /// # Safety
    /// The places have just been located for a strip as long as `values`. They and `padded` are of one scratch.
    #[inline(always)]
    unsafe fn run<T: Real>(&self, scene: &Scene<'_>, places: &mut [Place], padded: usize, values: &mut [T]) {
        let streams = if scene.is_cold { &self.leading_places[..] } else { &[] };
        let (len, mut to) = (values.len(), values.as_mut_ptr().expose_provenance());
        let is_short = size_of_val(values) < LEAST_BYTES;
        if is_short {
            to = padded;
            for place in &mut *places {
                if let Some(from) = place.first_cell() {
                    // SAFETY: the place has the strip's cells, and the padded ones are this thread's.
                    unsafe {
                        copy_short(slice::from_raw_parts(with_exposed_provenance(from), len), elements::<T>(to, len))
                    };
                    *place = Place::cells(to);
                    to += LEAST_BYTES;
                }
            }
        }
        let job = Job { code: &self.code, places, streams, bytes: size_of_val(values).max(LEAST_BYTES), to };
        // SAFETY: the compiler fitted the modes to the contents, and the caller vouches for the places.
        unsafe {
            machine::run::<T>(scene.level, job);
            if is_short {
                copy_short(elements(to, len), values);
            }
        }
    }
}

impl Prelude {
    /// # Safety
    /// That of [`Kernel::evaluate`], for the kernel that this is a prelude of. `to` is the address of its buffer.
    unsafe fn evaluate<T: Real>(&self, scene: &Scene<'_>, scratch: &mut Scratch, strip: &Strip, to: usize) {
        let (Strip { shot, plane, rows, columns }, layout) = (strip, scene.layout);
        let cells =
            [*plane..plane + 1, rows.start..rows.end + self.extra[0], columns.start..columns.end + self.extra[1]];
        for part in layout.strips(layout.cuts_for(self.kernel.cuts, columns), *shot, cells) {
            let first = (part.rows.start - rows.start) * self.pitch + part.columns.start - columns.start;
            // SAFETY: the buffer has those cells. Along each axis they read no further than the formula did unhoisted.
            unsafe {
                let values = elements::<T>(to + first * size_of::<T>(), layout.positions(&part).len());
                self.kernel.evaluate(scene, scratch, &part, values);
            }
        }
    }
}

/// What a set of sources adds to a strip's cells.
///
/// # Safety
/// The buffer is this thread's, and as long as any strip after a block of zeros.
#[inline(always)]
unsafe fn spread_sources<T: Real>(scene: &Scene<'_>, set: usize, buffer: &Buffer, strip: &Strip) -> Place {
    let (points, positions) = (&scene.state.sources[set], scene.layout.positions(strip));
    let mut corners = scene.sources[set].within(positions.clone()).peekable();
    let (Some(_), Some(row)) = (corners.peek(), points.row(scene.state.step + scene.step as u64)) else {
        return Place::block(buffer.address);
    };
    // SAFETY: the caller's promise.
    let sums = unsafe { elements::<T>(buffer.address + BLOCK_BYTES, positions.len()) };
    let series = &points.series.host::<T>()[row * points.count..];
    sums.fill(T::default());
    for (at, index) in corners {
        let corner = &points.corners[index];
        sums[at] = add_weighted(sums[at], corner.weight, series[corner.point]);
    }
    Place::cells(buffer.address + BLOCK_BYTES)
}
