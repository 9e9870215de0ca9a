//! Tests of the harness through its public interface.

mod measure;
mod report;
mod verify;
