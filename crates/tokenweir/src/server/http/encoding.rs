//! Bodies that come compressed.

use std::fmt::Display;
use std::io::Read;

use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use flate2::bufread::GzDecoder;
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use tokenweir_api::{ApiError, ErrorKind};

use super::upload::{BodyBuffer, too_large};

/// The value of `Accept-Encoding` in a 415.
pub(super) const ACCEPTED_ENCODINGS: &str = "gzip, zstd";

/// Each gzip member or zstd frame costs a new decoder, however little it holds.
const MAX_FRAMES: usize = 1024;
/// RFC 9659 has every receiver take a window of this size.
const SMALLEST_WINDOW_LIMIT: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) enum ContentEncoding {
    Gzip,
    Zstd,
}

impl ContentEncoding {
    /// `None` for a body that comes as it is.
    pub(super) fn of(headers: &HeaderMap) -> Result<Option<Self>, ApiError> {
        let names: Vec<_> = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
            .map(|name| String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase())
            // Some clients put the body's charset here.
            .filter(|name| !matches!(name.as_str(), "" | "identity" | "utf-8" | "utf8"))
            .collect();
        match names.join(", ").as_str() {
            "" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "zstd" => Ok(Some(Self::Zstd)),
            other => Err(ApiError::new(
                ErrorKind::UnsupportedEncoding,
                format!("`Content-Encoding: {other:.64}` is not supported; use gzip, zstd or none"),
            )),
        }
    }

    /// Stops as soon as the buffer refuses to grow.
    pub(super) fn decode(self, mut body: &[u8], into: &mut BodyBuffer) -> Result<(), ApiError> {
        for _ in 0..MAX_FRAMES {
            match self {
                Self::Gzip => self.copy(GzDecoder::new(&mut body), into)?,
                Self::Zstd => self.decode_zstd_frame(&mut body, into)?,
            }
            if body.is_empty() {
                return Ok(());
            }
        }
        Err(ApiError::invalid(format!(
            "the body is over the limit of {MAX_FRAMES} compressed frames"
        )))
    }

    fn decode_zstd_frame(self, body: &mut &[u8], into: &mut BodyBuffer) -> Result<(), ApiError> {
        // The decoder fills its window before it gives anything out.
        let max_window = into.max_bytes().max(SMALLEST_WINDOW_LIMIT);
        let frame = StreamingDecoder::new_with_max_window_size(&mut *body, max_window as u64);
        let mut frame = match frame {
            Ok(frame) => frame,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                let rest = body.get(length as usize..);
                *body = rest.ok_or_else(|| self.damaged("it is cut off"))?;
                return Ok(());
            }
            Err(FrameDecoderError::WindowSizeTooBig { .. }) => {
                return Err(too_large("the body or its zstd window", into.max_bytes()));
            }
            Err(error) => return Err(self.damaged(error)),
        };
        self.copy(&mut frame, into)?;
        let stated = frame.decoder.get_checksum_from_data();
        if stated.is_some() && stated != frame.decoder.get_calculated_checksum() {
            return Err(self.damaged("its checksum is wrong"));
        }
        Ok(())
    }

    fn copy(self, mut decoder: impl Read, into: &mut BodyBuffer) -> Result<(), ApiError> {
        let mut chunk = [0; 32 << 10];
        loop {
            match decoder.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(length) => into.extend(&chunk[..length])?,
                Err(error) => return Err(self.damaged(error)),
            }
        }
    }

    fn damaged(self, cause: impl Display) -> ApiError {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        ApiError::invalid(format!("the body is not valid {name}: {cause}"))
    }
}
