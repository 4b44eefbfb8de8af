//! Checks an image's file without decoding it. A file that an engine refuses would end its conversation for good.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use imagesize::ImageType;
use memchr::memmem;
use tokenweir_model::{Image, ImageFormat};

use super::config::MediaConfig;
use super::problem::MediaProblem;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) fn is_data_url(text: &str) -> bool {
    text.get(..5)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

/// The bytes of Base64, bare or in a data URL. The type that the URL states is often wrong, and is not read.
pub(super) fn decode(text: &str) -> Result<Vec<u8>, MediaProblem> {
    let in_url = is_data_url(text).then(|| text.split_once(',')).flatten();
    let base64 = in_url.map_or(text, |(_, data)| data);
    let decoded = BASE64
        .decode(base64)
        .or_else(|_| BASE64.decode(tidy(base64)));
    decoded.map_err(|_| MediaProblem::NotBase64)
}

/// Base64 that was broken into lines or made safe for a URL, in its plain form.
fn tidy(base64: &str) -> Vec<u8> {
    let signs = base64.bytes().filter(|sign| !sign.is_ascii_whitespace());
    let plain = signs.map(|sign| match sign {
        b'-' => b'+',
        b'_' => b'/',
        _ => sign,
    });
    plain.collect()
}

pub(super) fn read(file: Vec<u8>, config: &MediaConfig) -> Result<Image, MediaProblem> {
    if file.len() > config.max_image_bytes as usize {
        return Err(MediaProblem::TooLarge(config.max_image_bytes));
    }
    let (format, is_whole) = match imagesize::image_type(&file) {
        Ok(ImageType::Png) => (ImageFormat::Png, end_of_png(&file).is_some()),
        Ok(ImageType::Jpeg) => (ImageFormat::Jpeg, end_of_jpeg(&file).is_some()),
        Ok(ImageType::Gif) => (ImageFormat::Gif, end_of_gif(&file).is_some()),
        Ok(ImageType::Webp) => (ImageFormat::WebP, end_of_webp(&file).is_some()),
        _ => return Err(MediaProblem::UnknownFormat),
    };
    let size = imagesize::blob_size(&file).map_err(|_| MediaProblem::Damaged)?;
    let pixels = size.width.saturating_mul(size.height);
    if pixels > config.max_image_pixels as usize {
        return Err(MediaProblem::TooManyPixels(config.max_image_pixels));
    }
    if pixels == 0 || !is_whole {
        return Err(MediaProblem::Damaged);
    }
    Ok(with_digest(format, file))
}

pub(super) fn with_digest(format: ImageFormat, file: Vec<u8>) -> Image {
    let digest = blake3::hash(&file);
    Image::new(format, file, digest.into())
}

/// Walks the chunks to the last, and checks their sums.
fn end_of_png(file: &[u8]) -> Option<()> {
    let mut rest = file.get(8..)?;
    loop {
        let (length, after_length) = rest.split_first_chunk()?;
        let length = (u32::from_be_bytes(*length) as usize).checked_add(4)?;
        let (name_and_data, after_data) = after_length.split_at_checked(length)?;
        let (sum, after_sum) = after_data.split_first_chunk()?;
        if name_and_data.starts_with(b"IEND") {
            return Some(());
        }
        if crc32fast::hash(name_and_data) != u32::from_be_bytes(*sum) {
            return None;
        }
        rest = after_sum;
    }
}

/// The segments before the first scan are skipped, since a thumbnail among them has an end of its own.
fn end_of_jpeg(file: &[u8]) -> Option<()> {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];

    let mut rest = file.get(2..)?;
    loop {
        rest = match *rest {
            [0xff, START_OF_SCAN, ..] => return memmem::find(rest, &END_OF_IMAGE).map(drop),
            [0xff, 0x01..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?
            }
            _ => rest.get(1..)?,
        };
    }
}

/// The last block's terminator and the trailer, which padding may follow.
fn end_of_gif(file: &[u8]) -> Option<()> {
    let last = file.iter().rposition(|&byte| byte > b' ')?;
    file[..=last].ends_with(b"\0;").then_some(())
}

fn end_of_webp(file: &[u8]) -> Option<()> {
    let (length, rest) = file.get(4..)?.split_first_chunk()?;
    rest.get(..u32::from_le_bytes(*length) as usize).map(drop)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const FILES: [&[u8]; 5] = [
        include_bytes!("../../../tests/images/river.png"),
        include_bytes!("../../../tests/images/stone.jpg"),
        include_bytes!("../../../tests/images/cloud.gif"),
        include_bytes!("../../../tests/images/river.webp"),
        include_bytes!("../../../tests/images/stone.webp"),
    ];

    fn is_read(file: &[u8]) -> bool {
        let defaults = MediaConfig::augment_args(Command::new("serve")).get_matches_from(["serve"]);
        read(
            file.to_vec(),
            &MediaConfig::from_arg_matches(&defaults).unwrap(),
        )
        .is_ok()
    }

    #[test]
    fn a_whole_file_is_read_and_a_cut_one_is_not() {
        for file in FILES {
            assert!(is_read(file) && is_read(&[file, b"\0\n"].concat()));
            for length in (0..40).chain((40..file.len()).rev().step_by(37)) {
                assert!(!is_read(&file[..length]), "{length} of {}", file.len());
            }
        }
    }

    #[test]
    fn a_changed_byte_causes_no_panic_and_shows_in_a_png() {
        let mut random = SmallRng::seed_from_u64(0);
        for (index, file) in FILES.into_iter().enumerate() {
            for place in 8..200 {
                let mut changed = file.to_vec();
                changed[place] ^= random.random_range(1..=255);
                assert!(!is_read(&changed) || index > 0, "{place}");
            }
        }
    }

    #[test]
    fn base64_is_read_in_the_forms_that_programs_write() {
        for text in [
            "+/+/QQ==",
            "+/+/QQ",
            "-_-_QQ==",
            "+/+/\r\nQQ==\n",
            "DATA:image/x;base64,+/+/QQ==",
        ] {
            assert_eq!(decode(text).unwrap(), b"\xfb\xff\xbfA", "{text}");
        }
        assert!(decode("data:image/svg+xml,<svg/>").is_err());
    }
}
