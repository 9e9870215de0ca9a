//! What NVML says of a card while a kernel runs on it.

mod nvml;

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use purlin_core::Gpu;
use purlin_core::cudarc_0_19::stream;
use purlin_core::internal::failed_to;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::timing::Timer;

/// Clocks and power settle first.
const SETTLE: Duration = Duration::from_millis(250);
/// GPM reads too low over much less than half a second, and the power reading lags by about a second.
const WINDOW: Duration = Duration::from_millis(750);
const SHORTEST_WINDOW: Duration = Duration::from_millis(400);
/// The energy counter moves about every 100 ms.
const LONGEST_TICK: Duration = Duration::from_millis(300);

/// A reading, or why there is none.
type Answer<T> = std::result::Result<T, String>;

#[derive(Debug, Clone, Copy)]
enum Sensor {
    SmClockMhz,
    MemoryClockMhz,
    TemperatureC,
    PowerW,
    EnergyJ,
}

/// NVML's list of cards. It has its own order and ignores `CUDA_VISIBLE_DEVICES`, so only a UUID names the same card.
trait Cards {
    fn by_uuid(&self, uuid: &str) -> Answer<Box<dyn Sensors>>;

    fn find(&self, uuid: [u8; 16]) -> Answer<Box<dyn Sensors>> {
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let text = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        // CUDA's UUID does not say whether it names a whole card or a MIG slice.
        self.by_uuid(&format!("GPU-{text}")).or_else(|_| self.by_uuid(&format!("MIG-{text}")))
    }
}

/// All that is asked of a card, so that tests can stand in for it.
trait Sensors: Send + Sync {
    fn read(&self, sensor: Sensor) -> Answer<f64>;
    fn throttle(&self) -> Answer<Vec<String>>;
    /// The IDs of the processes that have a context on it.
    fn processes(&self) -> Answer<Vec<u32>>;
    /// Calls `window`, whatever fails, and returns the use of the SMs, FP32 units, tensor cores and DRAM meanwhile.
    fn use_during(&self, window: &mut dyn FnMut()) -> Answer<Vec<Answer<f64>>>;
}

/// A card's state under one kernel. They cover the whole card, other processes included.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Readings {
    /// The SM clock.
    pub sm_clock_mhz: Option<f64>,
    /// The memory clock.
    pub memory_clock_mhz: Option<f64>,
    /// The chip's temperature.
    pub temperature_c: Option<f64>,
    /// What holds the clocks down, such as `sw_power_cap`.
    pub throttle: Option<Vec<String>>,
    /// How many other processes have a context on the card.
    pub other_processes: Option<usize>,
    /// The mean power.
    pub power_w: Option<f64>,
    /// The energy of one call.
    pub energy_uj: Option<f64>,
    /// The share of the time in which an SM had work.
    pub sm_use: Option<f64>,
    /// The share of the time in which the FP32 units were busy.
    pub fp32_use: Option<f64>,
    /// The share of the time in which the tensor cores were busy.
    pub tensor_use: Option<f64>,
    /// The share of the DRAM's bandwidth that was used.
    pub dram_use: Option<f64>,
    /// For each field that has no value, the reason.
    pub missing: BTreeMap<String, String>,
}

impl Readings {
    fn keep<T>(&mut self, field: &str, answer: Answer<T>) -> Option<T> {
        answer.map_err(|reason| self.missing.insert(field.into(), reason)).ok()
    }

    fn number(&mut self, field: &str, answer: Answer<f64>) -> Option<f64> {
        let finite = |value: f64| if value.is_finite() { Ok(value) } else { Err(format!("NVML answered {value}")) };
        self.keep(field, answer.and_then(finite))
    }

    fn of_state(sensors: &dyn Sensors) -> Self {
        let mut readings = Self::default();
        readings.sm_clock_mhz = readings.number("sm_clock_mhz", sensors.read(Sensor::SmClockMhz));
        readings.memory_clock_mhz = readings.number("memory_clock_mhz", sensors.read(Sensor::MemoryClockMhz));
        readings.temperature_c = readings.number("temperature_c", sensors.read(Sensor::TemperatureC));
        readings.throttle = readings.keep("throttle", sensors.throttle());
        // In a container NVML lists the host's IDs, so this process cannot be found among them, but is one of them.
        let others = sensors.processes().map(|ids| BTreeSet::from_iter(ids).len().saturating_sub(1));
        readings.other_processes = readings.keep("other_processes", others);
        readings
    }

    fn with_window(mut self, window: Window, call_us: f64) -> Self {
        let share = |index: usize| window.shares.clone()?.get(index).cloned().ok_or("NVML left it out")?;
        self.sm_use = self.number("sm_use", share(0));
        self.fp32_use = self.number("fp32_use", share(1));
        self.tensor_use = self.number("tensor_use", share(2));
        self.dram_use = self.number("dram_use", share(3));
        self.power_w = self.number("power_w", window.power_w.clone());
        self.energy_uj = self.number("energy_uj", window.power_w.map(|watts| watts * call_us));
        self
    }
}

/// What can be read only over a long time.
struct Window {
    power_w: Answer<f64>,
    shares: Answer<Vec<Answer<f64>>>,
}

impl Window {
    fn watch(sensors: &dyn Sensors, length: Duration) -> Self {
        if length < SHORTEST_WINDOW {
            let reason = "a quick run is too short for NVML";
            return Self { power_w: Err(reason.into()), shares: Err(reason.into()) };
        }
        let mut power_w = Err(String::new());
        let shares = sensors.use_during(&mut || {
            let first = energy_tick(sensors);
            thread::sleep(length);
            let mean = |(start, start_j): (Instant, f64)| {
                energy_tick(sensors).map(|(end, end_j)| (end_j - start_j) / (end - start).as_secs_f64())
            };
            power_w = first.and_then(mean).or_else(|_| sensors.read(Sensor::PowerW));
        });
        Self { power_w, shares }
    }
}

/// Waits until the energy counter moves. Between two such moments its steps cause no error.
fn energy_tick(sensors: &dyn Sensors) -> Answer<(Instant, f64)> {
    let (start, stale_j) = (Instant::now(), sensors.read(Sensor::EnergyJ)?);
    while start.elapsed() < LONGEST_TICK {
        thread::sleep(Duration::from_millis(1));
        let joules = sensors.read(Sensor::EnergyJ)?;
        if joules > stale_j {
            return Ok((Instant::now(), joules));
        }
    }
    Err("the energy counter stands still".into())
}

/// NVML's view of one GPU.
pub struct Monitor {
    gpu: Gpu,
    sensors: Box<dyn Sensors>,
}

impl Monitor {
    /// Finds `gpu` by its UUID. It is an error if NVML is not installed, or does not know the card.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let uuid = stream(gpu).context().uuid().map_err(failed_to("read the card's UUID"))?;
        let sensors = nvml::library().and_then(|cards| cards.find(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
        Ok(Self { gpu: gpu.clone(), sensors: sensors.map_err(Error::foreign)? })
    }

    /// The version of the driver that NVML belongs to.
    pub fn driver_version() -> Result<String> {
        nvml::library().map_err(Error::foreign)?.sys_driver_version().map_err(Error::foreign)
    }

    /// Clocks, temperature and throttling at this moment.
    pub fn glance(&self) -> Readings {
        Readings::of_state(&*self.sensors).with_window(Window::watch(&*self.sensors, Duration::ZERO), 0.0)
    }

    /// All readings, from running `call` on all of `sets` in rotation for a little over a second.
    ///
    /// # Safety
    /// As for the methods of [`Timer`].
    pub unsafe fn watch(&self, sets: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<Readings> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.watch_and_time(sets, &mut call) }?.0)
    }

    /// The readings, and the time of a call meanwhile.
    pub(crate) unsafe fn watch_and_time(
        &self,
        sets: usize,
        call: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<(Readings, f64)> {
        let sensors = &*self.sensors;
        thread::scope(|scope| {
            // NVML's calls can take milliseconds, in which this thread must keep the card busy.
            let watcher = scope.spawn(|| {
                thread::sleep(SETTLE);
                (Window::watch(sensors, WINDOW), Readings::of_state(sensors))
            });
            // SAFETY: the caller's promise.
            let call_us = unsafe { Timer::sustain(&self.gpu, sets, call, SETTLE, &|| watcher.is_finished()) };
            let (window, state) = watcher.join().map_err(|_| Error::foreign("reading NVML panicked"))?;
            call_us.map(|call_us| (state.with_window(window, call_us), call_us))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A card that draws 400 W, whose lagging power sensor says 90 W, and that lacks some sensors.
    struct Card {
        counts_energy_since: Option<Instant>,
    }

    impl Sensors for Card {
        fn read(&self, sensor: Sensor) -> Answer<f64> {
            match (sensor, self.counts_energy_since) {
                (Sensor::SmClockMhz, _) => Ok(1980.0),
                (Sensor::PowerW, _) => Ok(90.0),
                (Sensor::EnergyJ, Some(start)) => Ok((start.elapsed().as_millis() / 100) as f64 * 40.0),
                _ => Err("not supported".into()),
            }
        }

        fn throttle(&self) -> Answer<Vec<String>> {
            Ok(vec!["sw_power_cap".into()])
        }

        fn processes(&self) -> Answer<Vec<u32>> {
            Ok(vec![7, 9, 7])
        }

        fn use_during(&self, window: &mut dyn FnMut()) -> Answer<Vec<Answer<f64>>> {
            window();
            Ok(vec![Ok(0.9), Ok(f64::NAN), Err("not supported".into())])
        }
    }

    fn readings(card: Card, window_ms: u64) -> Readings {
        Readings::of_state(&card).with_window(Window::watch(&card, Duration::from_millis(window_ms)), 10.0)
    }

    #[test]
    fn energy_comes_from_the_counter_where_there_is_one() {
        let energy_uj = readings(Card { counts_energy_since: Some(Instant::now()) }, 450).energy_uj.unwrap();
        assert!((3000.0..5000.0).contains(&energy_uj), "{energy_uj}");
        assert_eq!(readings(Card { counts_energy_since: None }, 400).energy_uj, Some(900.0));
    }

    #[test]
    fn a_mute_sensor_is_null_with_a_reason() {
        let found = readings(Card { counts_energy_since: None }, 400);
        assert_eq!((found.sm_clock_mhz, found.sm_use), (Some(1980.0), Some(0.9)));
        assert_eq!((found.temperature_c, found.fp32_use, found.dram_use), (None, None, None));
        assert_eq!(found.missing["temperature_c"], "not supported");
        assert_eq!(found.missing["fp32_use"], "NVML answered NaN");
        assert_eq!(found.missing["dram_use"], "NVML left it out");
    }

    #[test]
    fn a_short_run_reports_no_power() {
        let found = readings(Card { counts_energy_since: Some(Instant::now()) }, 5);
        assert_eq!((found.power_w, found.energy_uj), (None, None));
        assert_eq!(found.missing["energy_uj"], "a quick run is too short for NVML");
        assert_eq!((found.throttle, found.other_processes), (Some(vec!["sw_power_cap".into()]), Some(1)));
    }

    /// The card that counts energy is NVML's second, whatever CUDA calls it.
    struct TwoCards;

    impl Cards for TwoCards {
        fn by_uuid(&self, uuid: &str) -> Answer<Box<dyn Sensors>> {
            let uuids = [
                "GPU-00000000-0000-0000-0000-000000000000",
                "GPU-00112233-4455-6677-8899-aabbccddeeff",
                "MIG-02020202-0202-0202-0202-020202020202",
            ];
            let index = uuids.iter().position(|known| *known == uuid).ok_or("not found")?;
            Ok(Box::new(Card { counts_energy_since: (index == 1).then(Instant::now) }))
        }
    }

    #[test]
    fn a_card_or_a_mig_slice_is_matched_by_its_uuid() {
        let counts_energy = |uuid| TwoCards.find(uuid).map(|card| card.read(Sensor::EnergyJ).is_ok());
        assert_eq!(counts_energy(std::array::from_fn(|index| index as u8 * 17)), Ok(true));
        assert_eq!(counts_energy([0; 16]), Ok(false));
        assert_eq!(counts_energy([2; 16]), Ok(false));
        assert_eq!(counts_energy([1; 16]), Err("not found".into()));
    }
}
