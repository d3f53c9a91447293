//! Plain pictures of known content, as `data:` URLs.

use std::io::Cursor;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rand::RngExt;
use serde_json::{Value, json};

use crate::seed;

const URL_START: &str = "data:image/png;base64,";

pub type Colour = [u8; 3];

pub const WHITE: Colour = [255, 255, 255];
pub const BLACK: Colour = [0, 0, 0];
pub const COLOURS: [(&str, Colour); 6] = [
    ("red", [220, 20, 20]),
    ("blue", [20, 50, 220]),
    ("green", [20, 160, 40]),
    ("yellow", [250, 230, 20]),
    ("purple", [130, 30, 170]),
    ("orange", [250, 130, 10]),
];

pub struct Picture {
    width: u32,
    height: u32,
    pixels: Vec<u8>,
}

impl Picture {
    /// `colour_at` takes a point whose x and y run from 0 to 1 over the largest square in the middle.
    pub fn draw(width: u32, height: u32, colour_at: impl Fn(f64, f64) -> Colour) -> Picture {
        let side = f64::from(width.min(height));
        let share =
            |pixel: u32, all: u32| (f64::from(pixel) + 0.5 - f64::from(all) / 2.0) / side + 0.5;
        let mut pixels = Vec::new();
        for y in 0..height {
            for x in 0..width {
                pixels.extend(colour_at(share(x, width), share(y, height)));
            }
        }
        Picture {
            width,
            height,
            pixels,
        }
    }

    /// Only for a URL that `url` has made.
    pub fn from_url(url: &str) -> Result<Picture> {
        let bytes = STANDARD.decode(
            url.strip_prefix(URL_START)
                .context("the picture is not one of ours")?,
        )?;
        let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info()?;
        let mut pixels = vec![
            0;
            reader
                .output_buffer_size()
                .context("the picture is too large")?
        ];
        let frame = reader.next_frame(&mut pixels)?;
        Ok(Picture {
            width: frame.width,
            height: frame.height,
            pixels,
        })
    }

    /// Writes `nonce` into the last bits of the first pixels. No eye or model tells the difference, but
    /// any cache does.
    pub fn retouched(mut self, nonce: u64) -> Picture {
        for (bit, value) in self.pixels.iter_mut().take(64).enumerate() {
            *value ^= (nonce >> bit) as u8 & 1;
        }
        self
    }

    /// Covers it with a faint grain, so that the rounding of a model that looks at it falls otherwise.
    /// A change of single pixels would be lost when the picture is scaled.
    pub fn grainy(mut self) -> Picture {
        const GRAIN_PIXELS: usize = 4;
        const LEVELS: u8 = 4;
        let width = self.width as usize;
        let mut rng = seed::rng(0, "grain");
        for band in self.pixels.chunks_mut(3 * width * GRAIN_PIXELS) {
            let mut grains: Vec<Colour> = Vec::new();
            for _ in 0..width.div_ceil(GRAIN_PIXELS) {
                grains.push([(); 3].map(|()| rng.random_range(0..LEVELS)));
            }
            for (place, value) in band.iter_mut().enumerate() {
                let column = place / 3 % width;
                *value ^= grains[column / GRAIN_PIXELS][place % 3];
            }
        }
        self
    }

    pub fn url(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width, self.height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.pixels)?;
        writer.finish()?;
        Ok(format!("{URL_START}{}", STANDARD.encode(bytes)))
    }

    /// As a part of a chat's message.
    pub fn part(&self) -> Result<Value> {
        Ok(json!({"type": "image_url", "image_url": {"url": self.url()?}}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retouched_picture_differs_by_at_most_one_level() {
        let picture = Picture::draw(40, 32, |x, _| if x < 0.5 { BLACK } else { WHITE });
        let other = Picture::from_url(&picture.url().unwrap())
            .unwrap()
            .retouched(0b101);
        let changes = picture
            .pixels
            .iter()
            .zip(&other.pixels)
            .map(|(a, b)| a.abs_diff(*b));
        assert_eq!(Vec::from_iter(changes.filter(|change| *change > 0)), [1, 1]);
    }

    #[test]
    fn a_grain_is_faint_and_reaches_most_of_a_picture_of_any_size() {
        let grainy = Picture::draw(37, 33, |_, _| WHITE).grainy();
        let changed = grainy.pixels.iter().filter(|value| **value != 255).count();
        assert!(3 * changed > 2 * grainy.pixels.len());
        assert_eq!(grainy.pixels.iter().min(), Some(&252));
    }
}
