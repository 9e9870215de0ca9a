//! What a container stores beside the words, so that they can be decoded later.
#![forbid(unsafe_code)]

use purlin_core::Result;
use purlin_core::internal::{Dims, invalid};

use crate::problem::Lssc;

const CODEC: &str = "lssc";
// Add a version if the words or the keys change meaning, keep reading the old ones, and add a file to fixtures/lssc.
const PLAIN_VERSION: &str = "1";
const FULL_RANGE_VERSION: &str = "2";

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
        let version = if self.is_full_range { FULL_RANGE_VERSION } else { PLAIN_VERSION };
        let pairs = [("codec", CODEC), ("format_version", version), ("shape", &shape), ("dtype", &dtype)];
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    /// The codec that [`Self::metadata`] described. `get` looks up a key.
    pub fn from_metadata<Text: AsRef<str>>(get: impl Fn(&str) -> Option<Text>) -> Result<Self> {
        let field = |key: &'static str| get(key).ok_or_else(|| invalid(key, "missing", "in the metadata"));
        for (key, expected) in [("codec", &[CODEC][..]), ("format_version", &[PLAIN_VERSION, FULL_RANGE_VERSION])] {
            let found = field(key)?;
            if !expected.contains(&found.as_ref()) {
                return Err(invalid(key, format_args!("{:?}", found.as_ref()), expected.join(" or ")));
            }
        }
        let shape = field("shape")?;
        let sizes: Option<Vec<usize>> = shape.as_ref().split('x').map(|size| size.parse().ok()).collect();
        let sizes = sizes.ok_or_else(|| invalid("shape", format_args!("{:?}", shape.as_ref()), "sizes joined by x"))?;
        let codec = Self::new(&sizes)?.dtype(field("dtype")?.as_ref().parse()?)?;
        Ok(if field("format_version")?.as_ref() == FULL_RANGE_VERSION { codec.full_range() } else { codec })
    }
}
