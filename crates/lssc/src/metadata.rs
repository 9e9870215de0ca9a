//! What a container stores beside the words, so that they can be decoded later.
#![forbid(unsafe_code)]

use purlin_core::Result;
use purlin_core::internal::{Dims, invalid};

use crate::problem::Lssc;

const CODEC: &str = "lssc";
/// Raise this if the words or the keys change meaning, keep reading the old ones, and add a file to fixtures/lssc.
const FORMAT_VERSION: &str = "1";

impl Lssc {
    /// The pairs for a safetensors file's `__metadata__`: `codec`, `format_version`, `shape` and `dtype`.
    ///
    /// ```
    /// # use purlin_lssc::Lssc;
    /// let codec = Lssc::new(&[8, 7, 7])?;
    /// let stored: std::collections::HashMap<_, _> = codec.metadata().into_iter().collect();
    /// assert_eq!(Lssc::from_metadata(|key| stored.get(key))?, codec);
    /// # Ok::<(), purlin_lssc::Error>(())
    /// ```
    pub fn metadata(&self) -> Vec<(String, String)> {
        let (shape, dtype) = (Dims(self.shape()).to_string(), self.dtype.to_string());
        let pairs = [("codec", CODEC), ("format_version", FORMAT_VERSION), ("shape", &shape), ("dtype", &dtype)];
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    /// The codec that [`Self::metadata`] described. `get` looks up a key.
    pub fn from_metadata<Text: AsRef<str>>(get: impl Fn(&str) -> Option<Text>) -> Result<Self> {
        let field = |key: &'static str| get(key).ok_or_else(|| invalid(key, "missing", "in the metadata"));
        for (key, expected) in [("codec", CODEC), ("format_version", FORMAT_VERSION)] {
            let found = field(key)?;
            if found.as_ref() != expected {
                return Err(invalid(key, format_args!("{:?}", found.as_ref()), expected));
            }
        }
        let shape = field("shape")?;
        let sizes: Option<Vec<usize>> = shape.as_ref().split('x').map(|size| size.parse().ok()).collect();
        let sizes = sizes.ok_or_else(|| invalid("shape", format_args!("{:?}", shape.as_ref()), "sizes joined by x"))?;
        Self::new(&sizes)?.dtype(field("dtype")?.as_ref().parse()?)
    }
}
