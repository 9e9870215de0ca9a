//! Draws the examples' results.

use std::error::Error;
use std::io::Write;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The colours on each side of white. So few keep the files small.
const SHADES: i8 = 24;

/// Writes a PNG of `panels` side by side, from blue at -1 through white to red at 1. Each has rows of `width` values.
pub fn draw(file: impl Write, width: usize, panels: &[Vec<f32>]) -> Result<()> {
    let height = panels[0].len() / width;
    let rows = (0..height).flat_map(|row| panels.iter().flat_map(move |panel| &panel[row * width..][..width]));
    let shades = f32::from(SHADES);
    let pixels: Vec<u8> = rows.map(|value| (shades * (1.0 + value.clamp(-1.0, 1.0))).round() as u8).collect();
    let colour =
        |value: f32| [value.min(0.0), -value.abs(), (-value).min(0.0)].map(|dark| (255.0 * (1.0 + dark)) as u8);
    let palette: Vec<u8> = (-SHADES..=SHADES).flat_map(|shade| colour(f32::from(shade) / shades)).collect();

    let mut encoder = png::Encoder::new(file, (width * panels.len()).try_into()?, height.try_into()?);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette);
    encoder.set_compression(png::Compression::High);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}

/// Draws into the file that the command's argument names, or else into `default`.
pub fn save(default: &str, width: usize, panels: &[Vec<f32>]) -> Result<()> {
    let path = std::env::args().nth(1).unwrap_or_else(|| default.into());
    draw(std::fs::File::create(&path)?, width, panels)?;
    println!("wrote {path}");
    Ok(())
}
