//! Other libraries that compute what we do, and what they need in common.

pub mod candle;
mod libraries;

pub use libraries::Library;
use purlin_harness::{OperandSet, Result, Values};

/// Another library, set up for one workload.
///
/// The driver runs every algorithm, leaves out those that fail or are wrong, and keeps the fastest by timing.
pub trait Peer {
    /// How many ways it has of computing the workload: its algorithms times its layouts of the weights.
    fn algorithms(&self) -> usize {
        1
    }

    /// Makes one call on `set`, which is number `index`. A peer that keeps operands of its own, such as weights in
    /// another layout, has one for each index.
    ///
    /// On a GPU it only queues work on the device's stream, since it is captured in a graph. So it uses addresses
    /// from the views, and no cudarc buffer, whose event tracking would break the capture.
    fn run(&mut self, algorithm: usize, index: usize, set: &mut OperandSet) -> Result<()>;

    /// The result of the last call on `set`, which is number 0, laid out as ours is.
    fn output(&self, set: &OperandSet) -> Result<Values> {
        set.output.read()
    }
}

/// A peer's place in the report.
pub struct Entrant {
    /// Its name, such as `cublaslt`.
    pub name: &'static str,
    /// Whether it works at our precision.
    pub like_for_like: bool,
    /// The peer, or why it cannot take part.
    pub peer: Result<Box<dyn Peer>>,
}

impl Entrant {
    /// A peer at our precision. If it could not be set up, the report gives the reason.
    pub fn new(name: &'static str, peer: Result<impl Peer + 'static>) -> Self {
        Self { name, like_for_like: true, peer: peer.map(|peer| Box::new(peer) as _) }
    }

    /// Marks a peer that works at a lower precision than ours.
    #[must_use]
    pub fn less_precise(self) -> Self {
        Self { like_for_like: false, ..self }
    }
}
