//! How an array differs from the picture or the text that it was read from.

use std::fmt::Display;

#[derive(Debug, Default)]
pub(crate) struct Remarks {
    /// For the file's owner.
    pub(crate) notes: Vec<String>,
    /// The parts of the file that are not in the array.
    pub(crate) left_out: Vec<&'static str>,
}

impl Remarks {
    pub(crate) fn note(&mut self, note: impl Display) {
        self.notes.push(note.to_string());
    }

    pub(crate) fn leave_out(&mut self, part: &'static str, note: impl Display) {
        self.left_out.push(part);
        self.note(note);
    }
}
