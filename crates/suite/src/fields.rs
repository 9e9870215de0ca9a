//! The `key=value` pairs after a workload's colon.
#![forbid(unsafe_code)]

use std::num::IntErrorKind;
use std::str::FromStr;

use purlin_core::internal::{invalid, parse_name, too_large};
use purlin_core::{Error, Result};

/// A workload's pairs. A key that is repeated, or that nobody asks for, is refused.
///
/// ```
/// use purlin_core::DType;
///
/// let mut fields = purlin_suite::Fields::new("shape=2x3,out=4,bias=yes")?;
/// assert_eq!(fields.required("shape")?.dims()?, [2, 3]);
/// assert_eq!(fields.required("out")?.number()?, 4);
/// assert_eq!(fields.number_or("groups", 1)?, 1);
/// assert_eq!(fields.parse_or("dtype", DType::F32)?, DType::F32);
/// assert!(fields.flag_or("bias", false)?);
/// assert!(fields.optional("pad").is_none());
/// # Ok::<(), purlin_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Fields<'a> {
    pairs: Vec<(&'a str, &'a str)>,
    asked: Vec<&'static str>,
}

/// The value of one key.
#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    key: &'static str,
    text: &'a str,
}

impl<'a> Fields<'a> {
    /// Splits `text` at commas.
    pub fn new(text: &'a str) -> Result<Self> {
        let mut pairs: Vec<(&str, &str)> = Vec::new();
        for pair in text.split_terminator(',') {
            let (key, value) =
                pair.split_once('=').ok_or_else(|| invalid("a field", format_args!("{pair:?}"), "key=value"))?;
            if pairs.iter().any(|&(earlier, _)| earlier == key) {
                return Err(invalid("a key", format_args!("{key:?} for the second time"), "given once"));
            }
            pairs.push((key, value));
        }
        Ok(Self { pairs, asked: Vec::new() })
    }

    /// The value of `key`, if it was given.
    pub fn optional(&mut self, key: &'static str) -> Option<Field<'a>> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        self.pairs.iter().find(|pair| pair.0 == key).map(|&(_, text)| Field { key, text })
    }

    /// The value of `key`, which must be given.
    pub fn required(&mut self, key: &'static str) -> Result<Field<'a>> {
        self.optional(key).ok_or_else(|| invalid(key, "missing", "given"))
    }

    /// A whole number.
    pub fn number_or(&mut self, key: &'static str, default: usize) -> Result<usize> {
        self.optional(key).map_or(Ok(default), Field::number)
    }

    /// One of Purlin's types that are read from text.
    pub fn parse_or<T: FromStr<Err = Error>>(&mut self, key: &'static str, default: T) -> Result<T> {
        self.optional(key).map_or(Ok(default), Field::parse)
    }

    /// `yes` or `no`.
    pub fn flag_or(&mut self, key: &'static str, default: bool) -> Result<bool> {
        self.optional(key).map_or(Ok(default), |field| Ok(field.one_of(&["yes", "no"])? == "yes"))
    }

    /// Refuses a key that was given and never asked for.
    pub(crate) fn finish(self) -> Result<()> {
        self.pairs.iter().try_for_each(|&(key, _)| parse_name("a key", key, &self.asked).map(drop))
    }
}

impl<'a> Field<'a> {
    /// The text as it was given.
    pub fn text(self) -> &'a str {
        self.text
    }

    /// One of Purlin's types that are read from text.
    pub fn parse<T: FromStr<Err = Error>>(self) -> Result<T> {
        self.text.parse()
    }

    /// The word among `words` that was given.
    pub fn one_of(self, words: &[&'static str]) -> Result<&'static str> {
        parse_name(self.key, self.text, words)
    }

    /// A whole number.
    pub fn number(self) -> Result<usize> {
        self.part(self.text, "a whole number")
    }

    /// Any number of sizes, as in `2x3x4`.
    pub fn sizes(self) -> Result<Vec<usize>> {
        self.text.split('x').map(|part| self.part(part, "whole numbers joined by x")).collect()
    }

    /// Just `RANK` sizes.
    pub fn dims<const RANK: usize>(self) -> Result<[usize; RANK]> {
        self.sizes()?.try_into().map_err(|_| invalid(self.key, self.text, format_args!("{RANK} sizes joined by x")))
    }

    fn part(self, part: &str, expected: &str) -> Result<usize> {
        part.parse().map_err(|error: std::num::ParseIntError| match error.kind() {
            IntErrorKind::PosOverflow => too_large(self.key, self.text, usize::MAX),
            _ => invalid(self.key, format_args!("{:?}", self.text), expected),
        })
    }
}
