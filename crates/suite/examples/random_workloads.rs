//! Draws problems to time the cost model on: `random_workloads SEED COUNT > LIST`.
//!
//! Two in three are dense products, and the others convolutions of any rank and pass, some transposed. Each takes an H100 at most about 200 us.

use std::io::{self, Write};
use std::process::ExitCode;

use fastrand::Rng;

const MOST_BYTES: f64 = 2.5e8;
/// In f32. 16-bit types may have three times as many.
const MOST_MULTIPLY_ADDS: f64 = 1.3e10;

struct Draw {
    rng: Rng,
    /// What the sizes of the current problem are multiples of: one of these for each.
    units: &'static [usize],
}

impl Draw {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Each doubling is as likely as any other.
    fn count(&mut self, least: usize, most: usize) -> usize {
        (least as f64 * ((most + 1) as f64 / least as f64).powf(self.rng.f64())) as usize
    }

    fn size(&mut self, least: usize, most: usize) -> usize {
        let (count, unit) = (self.count(least, most), self.one_of(self.units));
        if unit > 64 && count < unit { count.next_power_of_two() } else { count.next_multiple_of(unit) }
    }

    /// The batch, M, N and K.
    fn product_shape(&mut self) -> [usize; 4] {
        let few = if self.rng.bool() { self.count(1, 16) } else { self.one_of(&[1, 2, 4, 8, 16, 32]) };
        match self.rng.u32(..20) {
            0..4 => [self.count(2, 2048), self.size(8, 1024), self.size(8, 1024), self.size(8, 1024)],
            4 => [self.count(2, 4096), few, self.size(8, 2048), self.size(16, 2048)],
            5 | 6 => [1, few, self.size(32, 65_536), self.size(32, 16_384)],
            7 => [1, self.size(32, 65_536), few, self.size(32, 16_384)],
            8 => [1, self.size(8, 512), self.size(8, 512), self.size(2048, 100_000)],
            9..13 => [1, self.size(24, 8192), self.size(32, 8192), self.size(32, 8192)],
            13 | 14 => [1, self.size(200, 16_384), self.size(64, 6144), self.size(12, 256)],
            15..19 => [1, self.size(128, 6144), self.size(256, 8192), self.size(256, 8192)],
            _ => {
                let batch = if self.rng.bool() { 1 } else { self.count(2, 50_000) };
                let [m, n, k] = [1 << 20, 1 << 17, 1 << 18].map(|most| self.count(1, most));
                [batch, m, n, k]
            }
        }
    }

    fn product(&mut self) -> Option<String> {
        let [batch, m, n, k] = self.product_shape();
        let kind = self.one_of(&[",dtype=f16", ",dtype=bf16", ",dtype=f16", ",dtype=bf16", ",dtype=f16", ""]);
        let kind = match self.rng.u32(..20) {
            0 => ",precision=tf32",
            1..8 => "",
            _ => kind,
        };
        let [b, rows, columns, depth] = [batch, m, n, k].map(|size| size as f64);
        let elements = b * (rows * depth + columns * depth + rows * columns);
        let mut name = format!("dense:m={m},n={n},k={k}");
        if batch > 1 || self.rng.u32(..20) < 9 {
            name += ",packed=no";
            name += self.one_of(&["", "", ",transpose=w", ",transpose=w", ",transpose=x", ",transpose=both"]);
        }
        if batch > 1 {
            name += &format!(",batch={batch}");
        }
        is_short(kind, elements, b * rows * columns * depth).then(|| name + kind)
    }

    fn convolution(&mut self) -> Option<String> {
        self.units = &[8, 16, 32, 32, 64, 64];
        let (groups, inputs, outputs) = match self.rng.u32(..12) {
            0 => {
                let (groups, width) = (self.one_of(&[2, 4, 8, 32]), self.one_of(&[4, 8, 16, 24, 32, 64]));
                (groups, groups * width, groups * width)
            }
            1 | 2 => [self.size(16, 1024); 3].into(),
            3 => (1, self.one_of(&[1, 3, 3, 4]), self.size(16, 128)),
            _ => (1, self.size(8, 2048), self.size(8, 2048)),
        };
        let is_depthwise = groups > 1 && groups == inputs;
        let (rank, images) = (self.one_of(&[1, 2, 2, 2, 2, 3]), self.one_of(&[1, 1, 2, 4, 8, 16, 32, 32, 64, 128]));
        let side = match rank {
            1 => self.size(64, 40_000),
            3 => self.count(4, 64),
            _ if self.rng.bool() => self.count(6, 200),
            _ => self.one_of(&[7, 14, 28, 56, 112, 16, 32, 64, 20, 40]),
        };
        let is_transposed = self.rng.u32(..6) == 0;
        let (filter, stride, pad) = if is_transposed {
            self.one_of(&[(2, 2, 0), (4, 2, 1), (3, 2, 1)])
        } else {
            let filter = self.one_of(if is_depthwise { &[3, 3, 5, 7] } else { &[1, 1, 1, 3, 3, 3, 3, 5] });
            (filter, self.one_of(&[1, 1, 1, 2]), filter / 2)
        };
        let kind =
            self.one_of(&["", "", ",layout=nhwc", ",dtype=f16,layout=nhwc", ",dtype=f16,layout=nhwc", ",dtype=bf16"]);
        let (pass, form) = (
            self.one_of(&["", "", ",pass=input", ",pass=weights"]),
            if is_transposed { ",transposed=yes" } else { "" },
        );
        let [volume, window, phases] = [side, filter, stride].map(|size| (size as f64).powi(rank));
        let (pixels, weights) = (images as f64 * volume, (inputs / groups * outputs) as f64 * window);
        let (output_pixels, windows) =
            if is_transposed { (pixels * phases, pixels) } else { (pixels / phases, pixels / phases) };
        let elements = pixels * inputs as f64 + output_pixels * outputs as f64 + weights;
        let shape = format!("{images}x{inputs}{}", format!("x{side}").repeat(rank as usize));
        let layer = format!("shape={shape},out={outputs},filter={filter},stride={stride},pad={pad},groups={groups}");
        is_short(kind, elements, windows * weights).then(|| format!("conv:{layer}{form}{pass}{kind}"))
    }

    fn workload(&mut self) -> Option<String> {
        self.units =
            self.one_of::<&[usize]>(&[&[1], &[1, 8, 32, 64], &[8, 8, 16, 32, 64], &[8, 16, 64], &[64, 128, 256]]);
        if self.rng.u32(..3) == 0 { self.convolution() } else { self.product() }
    }
}

fn is_short(kind: &str, elements: f64, multiply_adds: f64) -> bool {
    let (element_bytes, speed) = if kind.contains("dtype") { (2.0, 3.0) } else { (4.0, 1.0) };
    elements * element_bytes <= MOST_BYTES && multiply_adds <= speed * MOST_MULTIPLY_ADDS
}

fn main() -> ExitCode {
    let numbers: Vec<Option<u64>> = std::env::args_os().skip(1).map(|word| word.to_str()?.parse().ok()).collect();
    let [Some(seed), Some(count)] = numbers[..] else {
        eprintln!("error: the usage is `random_workloads SEED COUNT > LIST`");
        return ExitCode::FAILURE;
    };
    let (mut draw, mut out) = (Draw { rng: Rng::with_seed(seed), units: &[1] }, io::stdout().lock());
    let mut workloads = std::iter::repeat_with(|| draw.workload()).flatten().take(count as usize);
    match workloads.try_for_each(|workload| writeln!(out, "{workload}")) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
