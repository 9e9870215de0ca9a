//! One module a subcommand. Each has a clap `Arguments` and `fn run(Arguments, &DeviceOptions) -> Result<()>`.

use clap::Subcommand;

use crate::devices::DeviceOptions;
use crate::failure::Result;

#[derive(Debug, Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, devices: &DeviceOptions) -> Result<()> {
        match self {}
    }
}
