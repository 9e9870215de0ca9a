//! The picture, the weights and the names of the classes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use purlin_io::{Source, StoredType};

pub const SIDE: usize = 224;
/// The share of the shorter side, and the statistics of each colour, that the weights were trained for.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The middle of a picture as `[1, 3, SIDE, SIDE]`. Each pixel is the mean of those that it covers.
pub fn image(path: &Path, device: &Device) -> Result<Tensor> {
    let source = Source::open(path)?;
    ensure!(source.is_picture(), "{} is neither a PNG nor a JPEG", path.display());
    let (&[height, width], white) = (
        source.shape().last_chunk().context("a picture has two axes or more")?,
        if source.stored_type() == StoredType::U16 { 65535.0 } else { 255.0 },
    );
    let values = source.read::<f32>()?.values;
    let side = (height.min(width) as f64 * CROP).ceil() as usize;
    let covered = |index: usize, size: usize| {
        let margin = (size - side) / 2;
        margin + index * side / SIDE..margin + ((index + 1) * side).div_ceil(SIDE)
    };
    let mut pixels = Vec::new();
    for (colour, plane) in values.chunks(height * width).cycle().take(3).enumerate() {
        for (rows, columns) in (0..SIDE * SIDE).map(|at| (covered(at / SIDE, height), covered(at % SIDE, width))) {
            let count = (rows.len() * columns.len()) as f32;
            let sum: f32 = rows.flat_map(|row| &plane[row * width..][columns.clone()]).sum();
            pixels.push((sum / count / white - MEAN[colour]) / DEVIATION[colour]);
        }
    }
    Ok(Tensor::from_vec(pixels, (1, 3, SIDE, SIDE), device)?)
}

/// A file of a model on Hugging Face. curl fetches it once, into the user's cache.
pub fn download(model: &str, file: &str) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let path = cache.context("there is no home folder")?.join("purlin").join(model).join(file);
    if !path.exists() {
        let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let (url, partial) = (format!("{hub}/{model}/resolve/main/{file}"), path.with_extension("part"));
        eprintln!("note: downloading {url}");
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--location", "--silent", "--show-error", "--create-dirs", "--connect-timeout", "10"]);
        let status = curl.arg("--output").arg(&partial).arg(&url).status().context("cannot run curl")?;
        ensure!(status.success(), "cannot download {url}");
        fs::rename(partial, &path)?;
    }
    Ok(path)
}

/// The `id2label` of a model's `config.json`, which maps a class's number to its name.
pub fn labels(path: &Path) -> Result<serde_json::Value> {
    let read = || Ok::<_, anyhow::Error>(serde_json::from_slice::<serde_json::Value>(&fs::read(path)?)?);
    let config = read().with_context(|| format!("cannot read {}", path.display()))?;
    config.get("id2label").cloned().with_context(|| format!("{} has no id2label", path.display()))
}
