//! Tests of the harness through its public interface.

mod comparison;
mod measure;
mod report;
mod session;
mod verify;
