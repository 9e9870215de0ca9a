//! What one run is given.
#![forbid(unsafe_code)]

use purlin_core::{Buffer, Element, View, ViewMut};

/// A factor of the update: one number, or a field with a value for each cell of the output.
///
/// A field may have any strides, so one with strides of 0 varies along some axes only.
#[derive(Debug, Clone, Copy)]
pub struct Coefficient<'a>(pub(crate) Value<View<'a>>);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<Field> {
    Number(f64),
    Field(Field),
}

impl From<f64> for Coefficient<'_> {
    fn from(number: f64) -> Self {
        Self(Value::Number(number))
    }
}

impl From<f32> for Coefficient<'_> {
    fn from(number: f32) -> Self {
        f64::from(number).into()
    }
}

impl<'a> From<View<'a>> for Coefficient<'a> {
    fn from(field: View<'a>) -> Self {
        Self(Value::Field(field))
    }
}

macro_rules! fields_from {
    ($($cells:ty),*) => {$(
        impl<'a, T: Element> From<&'a $cells> for Coefficient<'a> {
            fn from(field: &'a $cells) -> Self {
                View::from(field).into()
            }
        }
    )*};
}
fields_from!(Buffer<T>, Vec<T>, [T]);

/// Where the update's `v` comes from.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Addend<Grid> {
    Grid(Grid),
    /// The cell that is about to be written.
    Output,
}

/// `a * stencil(u) + b * v + c * u`, as the caller gave it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    pub(crate) a: Option<Coefficient<'a>>,
    pub(crate) b_and_v: Option<(Coefficient<'a>, Addend<View<'a>>)>,
    pub(crate) c: Option<Coefficient<'a>>,
    /// Whether `v` is the time level before the input, and so moves on with each step.
    pub(crate) leapfrogs: bool,
}

impl<'a> Terms<'a> {
    pub(crate) fn is_update(&self) -> bool {
        self.a.is_some() || self.b_and_v.is_some() || self.c.is_some()
    }

    /// The terms of a step for which the time level before the input is `previous`.
    pub(crate) fn with_previous(self, previous: Addend<View<'a>>) -> Self {
        Self { b_and_v: self.b_and_v.map(|(b, v)| (b, if self.leapfrogs { previous } else { v })), ..self }
    }
}

/// The operands of one run.
///
/// With [`scale`](Self::scale) or a `plus` method, each step is the update `a * stencil(u) + b * v + c * u` of its
/// input `u`. A `b` or `c` that is the number 0 drops its term, and cells that [`Keep`](crate::Boundary::Keep) leaves
/// out still copy `u`. There is one `v`: of the three methods that give it, the last one called counts.
///
/// ```
/// use purlin_stencil::{Boundary, Cpu, Operands, Stencil};
///
/// // One step of a string whose right half is slower, written over the level before.
/// let mut plan = Stencil::laplacian(2, &[1.0])?.boundary(Boundary::Constant).pack(&Cpu::new())?.plan([4])?;
/// let (now, mut before) = ([0.0f32, 1.0, 1.0, 0.0], [0.0f32, 1.0, 1.0, 0.0]);
/// let courant_squared = vec![1.0f32, 1.0, 0.25, 0.25];
/// plan.run_with(Operands::new(&now, &mut before).scale(&courant_squared).plus_output(-1.0).plus_input(2.0))?;
/// assert_eq!(before, [1.0, 0.0, 0.75, 0.25]);
/// # Ok::<(), purlin_stencil::Error>(())
/// ```
#[derive(Debug)]
pub struct Operands<'a> {
    pub(crate) input: View<'a>,
    pub(crate) output: ViewMut<'a>,
    pub(crate) terms: Terms<'a>,
    pub(crate) scratch: Option<ViewMut<'a>>,
}

impl<'a> Operands<'a> {
    /// An input and an output, with any strides. Only [`Self::plus_output`] reads what the output holds.
    pub fn new(input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Self {
        Self { input: input.into(), output: output.into(), terms: Terms::default(), scratch: None }
    }

    /// Multiplies the stencil's sum by `a`.
    #[must_use]
    pub fn scale(mut self, a: impl Into<Coefficient<'a>>) -> Self {
        self.terms.a = Some(a.into());
        self
    }

    /// Adds `b * v`, where `v` has the output's shape and is the same in every step, like Jacobi's source.
    #[must_use]
    pub fn plus(self, b: impl Into<Coefficient<'a>>, v: impl Into<View<'a>>) -> Self {
        self.with_addend(b.into(), Addend::Grid(v.into()), false)
    }

    /// Adds `b` times the time level before the step's input, as a wave does. For the first step that is `v`.
    #[must_use]
    pub fn plus_previous(self, b: impl Into<Coefficient<'a>>, v: impl Into<View<'a>>) -> Self {
        self.with_addend(b.into(), Addend::Grid(v.into()), true)
    }

    /// Like [`Self::plus_previous`], where `v` is what the output holds, so that a step needs only two grids.
    #[must_use]
    pub fn plus_output(self, b: impl Into<Coefficient<'a>>) -> Self {
        self.with_addend(b.into(), Addend::Output, true)
    }

    fn with_addend(mut self, b: Coefficient<'a>, v: Addend<View<'a>>, leapfrogs: bool) -> Self {
        (self.terms.b_and_v, self.terms.leapfrogs) = (Some((b, v)), leapfrogs);
        self
    }

    /// Adds `c` times the step's input.
    #[must_use]
    pub fn plus_input(mut self, c: impl Into<Coefficient<'a>>) -> Self {
        self.terms.c = Some(c.into());
        self
    }

    /// Working memory of at least the plan's `scratch_bytes`, in place of the plan's own.
    #[must_use]
    pub fn scratch(self, scratch: impl Into<ViewMut<'a>>) -> Self {
        Self { scratch: Some(scratch.into()), ..self }
    }
}
