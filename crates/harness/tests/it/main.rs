//! Tests of the harness through its public interface.

mod card;
mod comparison;
mod measure;
mod report;
mod session;
mod verify;
