//! WebP as PNG, for an engine that cannot read it.

use std::io::Cursor;

use image_webp::WebPDecoder;
use png::{ColorType, Compression, Encoder};
use tokenweir_model::{Image, ImageFormat};

use super::budget::ImageBudget;
use super::image_file::with_digest;
use super::problem::MediaProblem;

/// The same pixels, or those of an animation's first frame.
pub(super) fn to_png(webp: &Image, budget: &ImageBudget) -> Result<Image, MediaProblem> {
    let decoder = WebPDecoder::new(Cursor::new(webp.bytes())).map_err(|_| MediaProblem::Damaged)?;
    let (width, height) = decoder.dimensions();
    budget.take_pixels(u64::from(width) * u64::from(height))?;
    let file = convert(decoder).ok_or(MediaProblem::Damaged)?;
    Ok(with_digest(ImageFormat::Png, file))
}

fn convert(mut decoder: WebPDecoder<Cursor<&[u8]>>) -> Option<Vec<u8>> {
    let mut pixels = vec![0; decoder.output_buffer_size()?];
    decoder.read_image(&mut pixels).ok()?;

    let mut file = Vec::new();
    let (width, height) = decoder.dimensions();
    let mut encoder = Encoder::new(&mut file, width, height);
    encoder.set_color(if decoder.has_alpha() {
        ColorType::Rgba
    } else {
        ColorType::Rgb
    });
    encoder.set_compression(Compression::Fast);
    let mut writer = encoder.write_header().ok()?;
    writer.write_image_data(&pixels).ok()?;
    writer.finish().ok()?;
    Some(file)
}
