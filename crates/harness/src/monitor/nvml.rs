//! The sensors of a real card.
#![forbid(unsafe_code)]

use std::sync::OnceLock;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, Nvml};

use super::{Answer, Cards, Sensor, Sensors};

fn reason(error: NvmlError) -> String {
    format!("NVML says: {error}")
}

pub(super) fn library() -> Answer<&'static Nvml> {
    static NVML: OnceLock<Answer<Nvml>> = OnceLock::new();
    let load = || {
        Nvml::init().map_err(|error| match error {
            NvmlError::LibloadingError(_) => "NVML is not on the library path".into(),
            error => reason(error),
        })
    };
    NVML.get_or_init(load).as_ref().map_err(String::clone)
}

impl Cards for &'static Nvml {
    fn by_uuid(&self, uuid: &str) -> Answer<Box<dyn Sensors>> {
        Ok(Box::new(self.device_by_uuid(uuid).map_err(reason)?))
    }
}

impl Sensors for Device<'static> {
    fn read(&self, sensor: Sensor) -> Answer<f64> {
        let value = match sensor {
            Sensor::SmClockMhz => self.clock_info(Clock::SM).map(f64::from),
            Sensor::MemoryClockMhz => self.clock_info(Clock::Memory).map(f64::from),
            Sensor::TemperatureC => self.temperature(TemperatureSensor::Gpu).map(f64::from),
            Sensor::PowerW => self.power_usage().map(|milliwatts| f64::from(milliwatts) / 1e3),
            Sensor::EnergyJ => self.total_energy_consumption().map(|millijoules| millijoules as f64 / 1e3),
        };
        value.map_err(reason)
    }

    fn throttle(&self) -> Answer<Vec<String>> {
        let reasons = self.current_throttle_reasons().map_err(reason)? - ThrottleReasons::GPU_IDLE;
        Ok(reasons.iter_names().map(|(name, _)| name.to_lowercase()).collect())
    }

    fn processes(&self) -> Answer<Vec<u32>> {
        let computing = self.running_compute_processes().map_err(reason)?;
        let drawing = self.running_graphics_processes().unwrap_or_default();
        Ok(computing.iter().chain(&drawing).map(|process| process.pid).collect())
    }

    fn use_during(&self, window: &mut dyn FnMut()) -> Answer<Vec<Answer<f64>>> {
        use GpmMetricId::{AnyTensorUtil, DramBwUtil, Fp32Util, SmUtil};
        let before = self.gpm_sample();
        window();
        let (before, after) = (before.map_err(reason)?, self.gpm_sample().map_err(reason)?);
        let metrics = gpm_metrics_get(self.nvml(), &before, &after, &[SmUtil, Fp32Util, AnyTensorUtil, DramBwUtil]);
        let share = |metric: Result<_, _>| {
            metric
                .map(|metric: nvml_wrapper::struct_wrappers::gpm::GpmMetricResult| metric.value / 100.0)
                .map_err(reason)
        };
        Ok(metrics.map_err(reason)?.into_iter().map(share).collect())
    }
}
