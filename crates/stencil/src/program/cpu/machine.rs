//! An accumulator machine. Each instruction works on a block of up to 16 vectors that stay in registers, which hides the
//! cost of its dispatch. Its other operands come straight from memory.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::fearless_simd::{Level, dispatch};
use purlin_core::internal::vector::prefetch;

use crate::cpu::Real;
use crate::program::formula::Primitive;

/// The widest vector, and a cache line.
pub(super) const VECTOR_BYTES: usize = 64;
/// The largest block.
pub(super) const BLOCK_BYTES: usize = 16 * VECTOR_BYTES;
/// The smallest block at the widest level, and so the least that a job has.
pub(super) const LEAST_BYTES: usize = 4 * VECTOR_BYTES;

/// How an instruction takes an operand. It is no enum, since it is a const parameter.
pub(super) type Mode = u8;
/// The accumulator.
pub(super) const ACC: Mode = b'A';
/// A place with one number for all cells.
pub(super) const NUM: Mode = b'N';
/// A place with a value for each cell.
pub(super) const MEM: Mode = b'M';
/// Either, a little more slowly.
pub(super) const ANY: Mode = b'X';
/// The difference of two places with a value for each cell.
pub(super) const DIFF: Mode = b'D';
/// Modes up to this are the sum of so many such places, from left to right. A Laplacian has two for each axis.
pub(super) const MOST_TAPS: usize = 6;

/// Where an operand is. All three count bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place {
    address: usize,
    /// All ones if it moves on from block to block, and otherwise 0.
    moves: usize,
    /// All ones if it moves on from vector to vector.
    spreads: usize,
}

impl Place {
    /// A value for each of the cells.
    pub(super) fn cells(address: usize) -> Self {
        Self { address, moves: !0, spreads: !0 }
    }

    /// The address of its first cell, if it has a value for each.
    pub(super) fn first_cell(self) -> Option<usize> {
        (self.moves != 0).then_some(self.address)
    }

    /// [`BLOCK_BYTES`] that serve each block in turn.
    pub(super) fn block(address: usize) -> Self {
        Self { address, moves: 0, spreads: !0 }
    }

    /// [`VECTOR_BYTES`] of one number.
    pub(super) fn number(address: usize) -> Self {
        Self { address, moves: 0, spreads: 0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Instruction {
    pub(super) opcode: Opcode,
    /// The indices of the places that its modes take, in their order.
    pub(super) places: [u16; MOST_TAPS + 1],
}

/// One primitive with its operands' modes. The result goes to the accumulator.
pub(super) struct Form {
    pub(super) opcode: Opcode,
    pub(super) primitive: Primitive,
    pub(super) modes: &'static [Mode],
}

/// One loop that the optimiser finds too long to unroll would move the accumulator to memory for all instructions.
#[inline(always)]
fn unrolled<const N: usize>(mut body: impl FnMut(usize)) {
    macro_rules! each {
        ($($index:literal)*) => {$(
            if const { $index < N } {
                body($index);
            }
        )*};
    }
    each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

macro_rules! instruction_set {
    ($($primitive:ident $operands:tt => $value:expr, { $($opcode:ident $modes:tt),* })*) => {
        #[derive(Debug, Clone, Copy)]
        pub(super) enum Opcode {
            Load,
            Store,
            $($($opcode,)*)*
        }

        /// Each primitive has forms for the accumulator first, and any places after it.
        pub(super) const FORMS: &[Form] =
            &[$($(Form { opcode: Opcode::$opcode, primitive: Primitive::$primitive, modes: &$modes },)*)*];

        /// # Safety
        /// That of [`run`], for the block's cells.
        #[inline(always)]
        unsafe fn evaluate<S: Simd, T: Real, const N: usize>(code: &[Instruction], block: Block<S>) -> [T::Native<S>; N] {
            let mut acc = [T::Native::<S>::splat(block.simd, T::default()); N];
            for instruction in code {
                let mut places = instruction.places.as_ptr();
                // SAFETY: no form takes more places than an instruction has, and the caller vouches for them.
                unsafe {
                    match instruction.opcode {
                        Opcode::Load => instruction_set!(@apply acc, block, places, [a], [ANY], a),
                        Opcode::Store => store::<S, T, N>(&acc, block.place(&mut places).address),
                        $($(Opcode::$opcode => instruction_set!(@apply acc, block, places, $operands, $modes, $value),)*)*
                    }
                }
            }
            acc
        }
    };
    (@apply $acc:ident, $block:ident, $places:ident, [$($operand:ident),*], [$($mode:tt),*], $value:expr) => {{
        $(let $operand = $block.operand::<$mode>(&mut $places);)*
        unrolled::<N>(#[inline(always)] |index| {
            $(let $operand = $block.fetch::<T, $mode>($operand, index, $acc[index]);)*
            $acc[index] = $value;
        });
    }};
}

// An opcode ends in its modes.
instruction_set! {
    Neg[a] => -a, { Neg[ACC] }
    Abs[a] => a.abs(), { Abs[ACC] }
    Sqrt[a] => a.sqrt(), { Sqrt[ACC] }
    Round[a] => a.round_ties_even(), { Round[ACC] }
    Power2[a] => power2::<S, T>(a), { Power2[ACC] }
    Exponent[a] => exponent::<S, T>(a), { Exponent[ACC] }
    Add[a, b] => a + b, { AddAN[ACC, NUM], AddAM[ACC, MEM], AddAD[ACC, DIFF], AddMN[MEM, NUM], AddMM[MEM, MEM], Add3M[3, MEM] }
    Sub[a, b] => a - b, {
        SubAN[ACC, NUM], SubAM[ACC, MEM], SubAD[ACC, DIFF], SubNA[NUM, ACC], SubMA[MEM, ACC], SubNM[NUM, MEM],
        SubMM[MEM, MEM]
    }
    Mul[a, b] => a * b, {
        MulAA[ACC, ACC], MulAN[ACC, NUM], MulAM[ACC, MEM], MulAD[ACC, DIFF], MulMN[MEM, NUM], MulMM[MEM, MEM]
    }
    Div[a, b] => a / b, { DivAX[ACC, ANY], DivXA[ANY, ACC] }
    Min[a, b] => least::<S, T>(a, b), { Min[ACC, ANY] }
    Max[a, b] => -least::<S, T>(-a, -b), { Max[ACC, ANY] }
    MulAdd[a, b, c] => a.mul_add_precise(b, c), {
        MulAddANN[ACC, NUM, NUM], MulAddANM[ACC, NUM, MEM], MulAddAMN[ACC, MEM, NUM], MulAddAMM[ACC, MEM, MEM],
        MulAddMNA[MEM, NUM, ACC], MulAddMMA[MEM, MEM, ACC], MulAddDNA[DIFF, NUM, ACC], MulAddDMA[DIFF, MEM, ACC],
        MulAdd2DA[2, DIFF, ACC], MulAdd2NA[2, NUM, ACC], MulAdd4NA[4, NUM, ACC], MulAdd6NA[6, NUM, ACC]
    }
    MulSub[a, b, c] => a.mul_sub_precise(b, c), { MulSubAXX[ACC, ANY, ANY], MulSubXXA[ANY, ANY, ACC] }
    NegMulAdd[a, b, c] => (-a).mul_add_precise(b, c), { NegMulAddAXX[ACC, ANY, ANY], NegMulAddMMA[MEM, MEM, ACC] }
    IfLess[a, b, c, d] => a.simd_lt(b).select(c, d), { IfLess[ACC, ANY, ANY, ANY] }
    IfAtMost[a, b, c, d] => a.simd_le(b).select(c, d), { IfAtMost[ACC, ANY, ANY, ANY] }
    IfEqual[a, b, c, d] => a.simd_eq(b).select(c, d), { IfEqual[ACC, ANY, ANY, ANY] }
}

/// The bits of the fraction, the least number whose last place is 1, and that plus the exponent's bias.
#[inline(always)]
fn format<T: Real>() -> (u32, T, T) {
    let (bits, bias) = if size_of::<T>() == 4 { (23, 127.0) } else { (52, 1023.0) };
    let whole = (1u64 << bits) as f64;
    (bits, T::from_f64(whole), T::from_f64(whole + bias))
}

#[inline(always)]
fn power2<S: Simd, T: Real>(a: T::Native<S>) -> T::Native<S> {
    let (bits, _, biased) = format::<T>();
    SimdFloat::from_bits((a + biased).to_bits() << bits)
}

#[inline(always)]
fn exponent<S: Simd, T: Real>(a: T::Native<S>) -> T::Native<S> {
    let (bits, whole, biased) = format::<T>();
    T::Native::<S>::from_bits(a.to_bits() >> bits | T::Native::<S>::splat(a.token(), whole).to_bits()) - biased
}

/// The two choices differ only for NaN and zeros, where the union of their bits is NaN or -0.
#[inline(always)]
fn least<S: Simd, T: Real>(a: T::Native<S>, b: T::Native<S>) -> T::Native<S> {
    SimdFloat::from_bits(a.simd_lt(b).select(a, b).to_bits() | b.simd_lt(a).select(b, a).to_bits())
}

/// The cells that the accumulator stands for.
#[derive(Clone, Copy)]
struct Block<S> {
    simd: S,
    places: *const Place,
    /// The bytes from the first of all cells.
    offset: usize,
}

/// These are sound for the places of an instruction that [`run`] was given, in the modes of its form.
impl<S: Simd> Block<S> {
    #[inline(always)]
    unsafe fn place(self, indices: &mut *const u16) -> Place {
        // SAFETY: the instruction has another index, and that is of a place.
        unsafe {
            let place = *self.places.add(usize::from(**indices));
            *indices = indices.add(1);
            place
        }
    }

    /// The addresses of the mode's places. A single one is followed by the bytes between its vectors.
    #[inline(always)]
    unsafe fn operand<const MODE: Mode>(self, indices: &mut *const u16) -> [usize; MOST_TAPS] {
        let mut addresses = [0; MOST_TAPS];
        let count = match MODE {
            ACC => 0,
            NUM | MEM | ANY => 1,
            DIFF => 2,
            taps => usize::from(taps),
        };
        let mut step = 0;
        for address in &mut addresses[..count] {
            // SAFETY: the mode takes so many places.
            let place = unsafe { self.place(indices) };
            *address = place.address + if MODE == NUM { 0 } else { self.offset & place.moves };
            step = S::u8s::LEN & place.spreads;
        }
        if MODE == ANY {
            addresses[1] = step;
        }
        addresses
    }

    #[inline(always)]
    unsafe fn fetch<T: Real, const MODE: Mode>(
        self,
        addresses: [usize; MOST_TAPS],
        index: usize,
        acc: T::Native<S>,
    ) -> T::Native<S> {
        let ([first, second, ..], along) = (addresses, index * S::u8s::LEN);
        // SAFETY: each place has the block's cells, or a vector of its number.
        unsafe {
            match MODE {
                ACC => acc,
                NUM => self.load::<T>(first),
                MEM => self.load::<T>(first + along),
                ANY => self.load::<T>(first + index * second),
                DIFF => self.load::<T>(first + along) - self.load::<T>(second + along),
                taps => {
                    let mut sum = self.load::<T>(first + along);
                    for address in &addresses[1..usize::from(taps)] {
                        sum += self.load::<T>(address + along);
                    }
                    sum
                }
            }
        }
    }

    /// A slice would be tested for null at each vector, which takes longer than the arithmetic.
    #[inline(always)]
    unsafe fn load<T: Real>(self, address: usize) -> T::Native<S> {
        // SAFETY: only the block's cells are read.
        SimdBase::load_array(self.simd, unsafe { *with_exposed_provenance(address) })
    }
}

/// # Safety
/// Nothing else uses the vectors at `address`.
#[inline(always)]
unsafe fn store<S: Simd, T: Real, const N: usize>(acc: &[T::Native<S>; N], address: usize) {
    unrolled::<N>(
        #[inline(always)]
        // SAFETY: the caller's promise.
        |index| unsafe { *with_exposed_provenance_mut(address + index * S::u8s::LEN) = acc[index].to_array() },
    );
}

/// Evaluates blocks of `N` vectors from byte `first` on, while at least `least` bytes are left. Returns the first that is.
///
/// # Safety
/// That of [`run`].
#[inline(always)]
unsafe fn run_blocks<S: Simd, T: Real, const N: usize>(simd: S, job: Job<'_>, mut first: usize, least: usize) -> usize {
    let Some(last) = job.bytes.checked_sub(N * S::u8s::LEN) else { return first };
    while first + least <= job.bytes {
        // The last block overlaps the one before it, so that nothing beyond the cells is touched.
        let offset = first.min(last);
        for &place in if N > 4 { job.streams } else { &[] } {
            let ahead = job.places[place].address + ((offset + BLOCK_BYTES) & job.places[place].moves);
            for line in 0..N * S::u8s::LEN / VECTOR_BYTES {
                prefetch(with_exposed_provenance::<u8>(ahead + line * VECTOR_BYTES));
            }
        }
        // SAFETY: the block is within the cells.
        unsafe {
            let acc = evaluate::<S, T, N>(job.code, Block { simd, places: job.places.as_ptr(), offset });
            store::<S, T, N>(&acc, job.to + offset);
        }
        first += N * S::u8s::LEN;
    }
    first
}

/// Code, and the consecutive cells that it is evaluated at.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub(super) code: &'a [Instruction],
    pub(super) places: &'a [Place],
    /// The places that come from memory, and are fetched ahead.
    pub(super) streams: &'a [usize],
    /// Those of the cells: at least [`LEAST_BYTES`].
    pub(super) bytes: usize,
    /// The address of the results.
    pub(super) to: usize,
}

/// # Safety
/// The code's places exist, suit their modes and are valid for the cells, and it stores only to blocks. Nothing else
/// writes them meanwhile. The results overlap none, and nothing else uses them.
#[inline(never)]
pub(super) unsafe fn run<T: Real>(level: Level, job: Job<'_>) {
    #[inline(always)]
    unsafe fn run_at<S: Simd, T: Real>(simd: S, job: Job<'_>) {
        // SAFETY: the caller's promise.
        unsafe {
            // As many as the registers hold. SSE spends its time on emulating fused multiply-adds.
            let first = if const { S::u8s::LEN == 64 || cfg!(target_arch = "aarch64") } {
                run_blocks::<S, T, 16>(simd, job, 0, 8 * S::u8s::LEN + 1)
            } else if const { S::u8s::LEN == 32 } {
                run_blocks::<S, T, 12>(simd, job, 0, 8 * S::u8s::LEN + 1)
            } else {
                0
            };
            run_blocks::<S, T, 4>(simd, job, first, 1);
        }
    }
    // SAFETY: the caller's promise.
    dispatch!(level, simd => unsafe { run_at::<_, T>(simd, job) });
}
