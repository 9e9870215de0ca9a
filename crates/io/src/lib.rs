//! Array files for Purlin.
