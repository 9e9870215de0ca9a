//! A compiled formula, and what a thread needs to evaluate it for a strip.

use std::ptr::with_exposed_provenance;
use std::slice;

use purlin_core::internal::Memory;
use purlin_core::internal::vector::copy_short;
use purlin_core::{Cpu, Result};

use super::compile::{Content, compile};
use super::corners::add_weighted;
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
    pub(super) cuts: Cuts,
}

/// What one thread needs to run one kernel.
#[derive(Debug)]
pub(super) struct Scratch {
    places: Vec<Place>,
    /// Those of the windows, and then of the sources, whose blocks stay zeros.
    buffers: Vec<Buffer>,
    /// The address of [`LEAST_BYTES`] for each place and for the results, in which a shorter strip is padded.
    padded: usize,
    /// The temporaries, the buffers, and then those.
    _memory: Memory,
}

impl Scratch {
    /// For when the user has written a field.
    pub(super) fn forget_profiles(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| buffer.repeated_rows = 0);
    }
}

impl Kernel {
    pub(super) fn new(cpu: &Cpu, system: &System, layout: &Layout, formula: &Formula<Level>) -> Result<Self> {
        let ((code, contents), mut reads, mut sources) = (compile(formula), Vec::new(), Vec::new());
        for (place, &content) in contents.iter().enumerate() {
            match content {
                Content::Leaf(Op::Read(level, offset)) => {
                    reads.push((level, shortened(system, layout.sizes, level, offset), place))
                }
                Content::Leaf(Op::Sources(set)) => sources.push((set, place)),
                _ => {}
            }
        }
        let (windows, cuts) = windows(layout, system.dtype.size_bytes(), reads);
        let numbers = contents.iter().filter(|content| content.is_number()).count();
        let (numbers, leading_places) = (Memory::zeroed(cpu, numbers * BLOCK_BYTES)?, leading_places(&windows));
        Ok(Self { code, contents, numbers, windows, leading_places, sources, cuts })
    }

    pub(super) fn scratch(&self, cpu: &Cpu, element_bytes: usize) -> Result<Scratch> {
        let temporaries = self.contents.iter().filter(|content| matches!(content, Content::Temporary(_))).count();
        let lens = self.windows.iter().map(|window| window.gathered_len).chain(self.sources.iter().map(|_| STRIP_LEN));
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
        Ok(Scratch { places, buffers, padded: memory.address() as usize + bytes, _memory: memory })
    }

    pub(super) fn set_numbers<T: Real>(&mut self, uniforms: &[f64]) {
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
    /// The scratch and the strip are this kernel's, and the strip is within the grid. `values` has its length.
    /// Nothing else writes the cells within the formula's reach, or their ghosts.
    #[inline(always)]
    pub(super) unsafe fn evaluate<T: Real>(
        &self,
        scene: &Scene<'_>,
        scratch: &mut Scratch,
        strip: &Strip,
        values: &mut [T],
    ) {
        let Scratch { places, buffers, padded, .. } = scratch;
        for (window, buffer) in self.windows.iter().zip(&mut *buffers) {
            // SAFETY: the caller's promise.
            unsafe { window.locate::<T>(scene, buffer, places, strip) };
        }
        for (&(set, place), &Buffer { address, .. }) in self.sources.iter().zip(&buffers[self.windows.len()..]) {
            let (points, mut corners) =
                (&scene.state.sources[set], scene.sources[set].within(scene.layout.positions(strip)).peekable());
            places[place] = Place::block(address);
            if let (Some(_), Some(row)) = (corners.peek(), points.row(scene.state.step + scene.step as u64)) {
                // SAFETY: the buffer is this thread's, and as long as any strip.
                let sums = unsafe { elements::<T>(address + BLOCK_BYTES, values.len()) };
                let series = &points.series.host::<T>()[row * points.count..];
                sums.fill(T::default());
                for (at, index) in corners {
                    let corner = &points.corners[index];
                    sums[at] = add_weighted(sums[at], corner.weight, series[corner.point]);
                }
                places[place] = Place::cells(address + BLOCK_BYTES);
            }
        }
        let streams = if scene.is_cold { &self.leading_places[..] } else { &[] };
        let (len, mut to) = (values.len(), values.as_mut_ptr().expose_provenance());
        let is_short = size_of_val(values) < LEAST_BYTES;
        if is_short {
            to = *padded;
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
        // SAFETY: the compiler fitted the modes to the contents, and each place has just been located for the strip.
        unsafe {
            machine::run::<T>(scene.level, job);
            if is_short {
                copy_short(elements(to, len), values);
            }
        }
    }
}
