//! An accumulator machine. Each instruction works on a block of up to 16 vectors that stay in registers, which hides the
//! cost of its dispatch. Its other operands come straight from memory.

use std::marker::PhantomData;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::fearless_simd::{Level, SimdFloatElement, dispatch};
use purlin_core::internal::vector::prefetch;

use crate::cpu::Real;
use crate::program::formula::Primitive;

/// The widest vector, and a cache line.
pub(super) const VECTOR_BYTES: usize = 64;
/// The largest block.
pub(super) const BLOCK_BYTES: usize = 16 * VECTOR_BYTES;
/// The smallest block at the widest level, and so the least that a job has.
pub(super) const LEAST_BYTES: usize = 4 * VECTOR_BYTES;

/// The most places of one operand. A Laplacian has two for each axis.
pub(super) const MOST_TAPS: usize = 6;

/// How an instruction takes an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The accumulator.
    Acc,
    /// A place with one number for all cells.
    Num,
    /// A place with a value for each cell.
    Mem,
    /// Either, but a number is loaded for each vector.
    Any,
    /// `Mem - Mem`
    Diff,
    /// `Mem * Mem`
    Prod,
    /// `Mem * Num`
    Scaled,
    /// So many `Mem`, added from left to right.
    Sum(usize),
}

/// Where an operand is. Both count bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place {
    address: usize,
    /// All ones if it moves on from block to block, and otherwise 0.
    moves: usize,
}

impl Place {
    /// A value for each of the cells.
    pub(super) fn cells(address: usize) -> Self {
        Self { address, moves: !0 }
    }

    /// The address of its first cell, if it has a value for each.
    pub(super) fn first_cell(self) -> Option<usize> {
        (self.moves != 0).then_some(self.address)
    }

    /// [`BLOCK_BYTES`] that serve each block in turn.
    pub(super) fn block(address: usize) -> Self {
        Self { address, moves: 0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Instruction {
    pub(super) opcode: Opcode,
    /// The indices of the places that its modes take, in their order.
    pub(super) places: [u16; MOST_TAPS + 2],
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

/// What each mode takes of an instruction's places, and how it forms one vector from that.
macro_rules! operand {
    (mode $taps:literal) => {
        Mode::Sum($taps)
    };
    (mode $mode:ident) => {
        Mode::$mode
    };
    (take Acc, $block:ident) => {
        ()
    };
    (take Num, $block:ident) => {
        $block.number()
    };
    (take Scaled, $block:ident) => {
        ($block.cells::<1>(), $block.number())
    };
    (take Diff, $block:ident) => {
        $block.cells::<2>()
    };
    (take Prod, $block:ident) => {
        $block.cells::<2>()
    };
    (take $taps:literal, $block:ident) => {
        $block.cells::<$taps>()
    };
    (take $mem_or_any:ident, $block:ident) => {
        $block.cells::<1>()
    };
    (form Acc, $taken:ident, $index:ident, $acc:ident) => {{
        let () = $taken;
        $acc[$index]
    }};
    (form Num, $taken:ident, $index:ident, $acc:ident) => {
        $taken
    };
    (form Scaled, $taken:ident, $index:ident, $acc:ident) => {
        $taken.0.load(0, $index) * $taken.1
    };
    (form Diff, $taken:ident, $index:ident, $acc:ident) => {
        $taken.load(0, $index) - $taken.load(1, $index)
    };
    (form Prod, $taken:ident, $index:ident, $acc:ident) => {
        $taken.load(0, $index) * $taken.load(1, $index)
    };
    (form $taps:literal, $taken:ident, $index:ident, $acc:ident) => {
        $taken.sum($index)
    };
    (form $mem_or_any:ident, $taken:ident, $index:ident, $acc:ident) => {
        $taken.load(0, $index)
    };
}

macro_rules! instruction_set {
    ($($primitive:ident $operands:tt => $value:expr, { $($opcode:ident [$($mode:tt),*]),* })*) => {
        #[derive(Debug, Clone, Copy)]
        pub(super) enum Opcode {
            Load,
            Store,
            $($($opcode,)*)*
        }

        /// Each primitive has forms for the accumulator first, and any places after it.
        pub(super) const FORMS: &[Form] = &[$($(
            Form { opcode: Opcode::$opcode, primitive: Primitive::$primitive, modes: &[$(operand!(mode $mode)),*] },
        )*)*];

        /// The values of the block that lies `offset` bytes from the first cell.
        ///
        /// # Safety
        /// That of [`run`], and the block is within the cells.
        #[inline(always)]
        unsafe fn evaluate<S: Simd, T: Real, const N: usize>(simd: S, job: Job<'_>, offset: usize) -> [T::Native<S>; N] {
            let mut acc = [T::Native::<S>::splat(simd, T::default()); N];
            for instruction in job.code {
                let (places, indices) = (job.places.as_ptr(), instruction.places.as_ptr());
                let mut block = Block::<S, T, N> { simd, places, indices, offset, element: PhantomData };
                // SAFETY: no form takes more places than an instruction has, and the caller vouches for them.
                unsafe {
                    match instruction.opcode {
                        Opcode::Load => instruction_set!(@apply acc, block, [a], [Any], a),
                        Opcode::Store => store::<S, T, N>(&acc, block.place().address),
                        $($(Opcode::$opcode => instruction_set!(@apply acc, block, $operands, [$($mode),*], $value),)*)*
                    }
                }
            }
            acc
        }
    };
    (@apply $acc:ident, $block:ident, [$($operand:ident),*], [$($mode:tt),*], $value:expr) => {{
        $(let $operand = operand!(take $mode, $block);)*
        unrolled::<N>(#[inline(always)] |index| {
            $(let $operand = operand!(form $mode, $operand, index, $acc);)*
            $acc[index] = $value;
        });
    }};
}

// An opcode ends in its modes, with X for `Any`. The more a form does, the fewer values pass through memory.
instruction_set! {
    Neg[a] => -a, { Neg[Acc] }
    Abs[a] => a.abs(), { Abs[Acc] }
    Sqrt[a] => a.sqrt(), { Sqrt[Acc] }
    Round[a] => a.round_ties_even(), { Round[Acc] }
    Power2[a] => power2::<S, T>(a), { Power2[Acc] }
    Exponent[a] => exponent::<S, T>(a), { Exponent[Acc] }
    Add[a, b] => a + b, {
        AddAN[Acc, Num], AddAM[Acc, Mem], AddAD[Acc, Diff], AddMN[Mem, Num], AddMM[Mem, Mem], Add2N[2, Num],
        Add3M[3, Mem]
    }
    Sub[a, b] => a - b, {
        SubAN[Acc, Num], SubAM[Acc, Mem], SubAD[Acc, Diff], SubNA[Num, Acc], SubMA[Mem, Acc], SubNM[Num, Mem],
        SubMM[Mem, Mem]
    }
    Mul[a, b] => a * b, {
        MulAA[Acc, Acc], MulAN[Acc, Num], MulAM[Acc, Mem], MulAD[Acc, Diff], MulMN[Mem, Num], MulMM[Mem, Mem],
        MulDN[Diff, Num], Mul6N[6, Num]
    }
    Div[a, b] => a / b, { DivAX[Acc, Any], DivXA[Any, Acc], DivPA[Prod, Acc] }
    Min[a, b] => least::<S, T>(a, b), { Min[Acc, Any] }
    Max[a, b] => -least::<S, T>(-a, -b), { Max[Acc, Any] }
    MulAdd[a, b, c] => a.mul_add_precise(b, c), {
        MulAddANN[Acc, Num, Num], MulAddANM[Acc, Num, Mem], MulAddAMN[Acc, Mem, Num], MulAddAMM[Acc, Mem, Mem],
        MulAddAMS[Acc, Mem, Scaled], MulAddMNA[Mem, Num, Acc], MulAddMMA[Mem, Mem, Acc], MulAddDNA[Diff, Num, Acc],
        MulAddDMA[Diff, Mem, Acc], MulAddPMA[Prod, Mem, Acc], MulAdd2DA[2, Diff, Acc], MulAdd2NA[2, Num, Acc],
        MulAdd4NA[4, Num, Acc], MulAdd6NA[6, Num, Acc], MulAddMN4[Mem, Num, 4], MulAddMN6[Mem, Num, 6]
    }
    MulSub[a, b, c] => a.mul_sub_precise(b, c), { MulSubAXX[Acc, Any, Any], MulSubXXA[Any, Any, Acc] }
    NegMulAdd[a, b, c] => (-a).mul_add_precise(b, c), {
        NegMulAddAXX[Acc, Any, Any], NegMulAddMMA[Mem, Mem, Acc], NegMulAddPMA[Prod, Mem, Acc]
    }
    IfLess[a, b, c, d] => a.simd_lt(b).select(c, d), { IfLess[Acc, Any, Any, Any] }
    IfAtMost[a, b, c, d] => a.simd_le(b).select(c, d), { IfAtMost[Acc, Any, Any, Any] }
    IfEqual[a, b, c, d] => a.simd_eq(b).select(c, d), { IfEqual[Acc, Any, Any, Any] }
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

/// A block's values in memory. Slices would be tested for null at each vector, which takes longer than the arithmetic.
type Vectors<S, T, const N: usize> = [<<T as SimdFloatElement>::Native<S> as SimdBase<S>>::Array; N];

/// The cells that the accumulator stands for, while one instruction takes its places.
struct Block<S, T, const N: usize> {
    simd: S,
    places: *const Place,
    /// The next of the instruction's.
    indices: *const u16,
    /// The bytes from the first of all cells.
    offset: usize,
    element: PhantomData<T>,
}

/// These are sound for the places of an instruction that [`run`] was given, in the modes of its form.
impl<S: Simd, T: Real, const N: usize> Block<S, T, N> {
    #[inline(always)]
    unsafe fn place(&mut self) -> Place {
        // SAFETY: the instruction has another index, and that is of a place.
        unsafe {
            let place = *self.places.add(usize::from(*self.indices));
            self.indices = self.indices.add(1);
            place
        }
    }

    #[inline(always)]
    unsafe fn number(&mut self) -> T::Native<S> {
        // SAFETY: the place is a block of its number.
        SimdBase::load_array(self.simd, unsafe { *with_exposed_provenance(self.place().address) })
    }

    #[inline(always)]
    unsafe fn vectors<'a>(&mut self) -> &'a Vectors<S, T, N> {
        // SAFETY: the place has the block's cells, and no instruction both reads and stores.
        unsafe {
            let Place { address, moves } = self.place();
            &*with_exposed_provenance(address.wrapping_add(self.offset & moves))
        }
    }

    #[inline(always)]
    unsafe fn cells<'a, const TAPS: usize>(&mut self) -> Taps<'a, S, T, N, TAPS> {
        // SAFETY: the mode takes so many places.
        let mut taps = [unsafe { self.vectors() }; TAPS];
        for tap in &mut taps[1..] {
            // SAFETY: likewise.
            *tap = unsafe { self.vectors() };
        }
        Taps { simd: self.simd, taps }
    }
}

struct Taps<'a, S: Simd, T: Real, const N: usize, const TAPS: usize> {
    simd: S,
    taps: [&'a Vectors<S, T, N>; TAPS],
}

impl<S: Simd, T: Real, const N: usize, const TAPS: usize> Taps<'_, S, T, N, TAPS> {
    #[inline(always)]
    fn load(&self, tap: usize, index: usize) -> T::Native<S> {
        SimdBase::load_array(self.simd, self.taps[tap][index])
    }

    #[inline(always)]
    fn sum(&self, index: usize) -> T::Native<S> {
        let mut sum = self.load(0, index);
        for tap in 1..TAPS {
            sum += self.load(tap, index);
        }
        sum
    }
}

/// # Safety
/// Nothing else uses the vectors at `address`.
#[inline(always)]
unsafe fn store<S: Simd, T: Real, const N: usize>(acc: &[T::Native<S>; N], address: usize) {
    // SAFETY: the caller's promise.
    let vectors: &mut Vectors<S, T, N> = unsafe { &mut *with_exposed_provenance_mut(address) };
    unrolled::<N>(
        #[inline(always)]
        |index| vectors[index] = acc[index].to_array(),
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
            let acc = evaluate::<S, T, N>(simd, job, offset);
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
                run_blocks::<S, T, 2>(simd, job, 0, 1)
            };
            if const { S::u8s::LEN > 16 || cfg!(target_arch = "aarch64") } {
                run_blocks::<S, T, 4>(simd, job, first, 1);
            }
        }
    }
    // SAFETY: the caller's promise.
    dispatch!(level, simd => unsafe { run_at::<_, T>(simd, job) });
}
