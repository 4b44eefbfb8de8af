//! A request's JSON. Its images become Base64 only as they go out, so that no second copy of them is ever in memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use memchr::memmem;
use serde::Serialize;
use tokenweir_types::PlacedImage;

use super::id_list::request_json;

/// A multiple of 3, so that only an image's last chunk is padded.
const CHUNK_BYTES: usize = 3 << 15;

/// What a body has where the Base64 of its next image belongs. It never leaves the process, so no prompt can spell it.
pub(crate) fn base64_slot() -> &'static str {
    static SLOT: LazyLock<String> = LazyLock::new(|| format!("{:032x}", rand::random::<u128>()));
    &SLOT
}

/// The same inside a data URL.
pub(crate) fn data_url_slot(placed: &PlacedImage) -> String {
    let media_type = placed.image.format().media_type();
    format!("data:{media_type};base64,{}", base64_slot())
}

#[derive(Default)]
pub(super) struct RequestBody(VecDeque<BodyPiece>);

enum BodyPiece {
    Json(Bytes),
    Image(Bytes),
}

impl RequestBody {
    /// `body` has about so many `ids`, and a slot for each of the images, in their order.
    pub(super) fn json(body: &impl Serialize, ids: usize, images: &[PlacedImage]) -> Self {
        let mut json = Bytes::from(request_json(body, ids));
        let mut pieces = VecDeque::with_capacity(2 * images.len() + 1);
        for placed in images {
            let slot = base64_slot().as_bytes();
            let start = memmem::find(&json, slot).expect("each image has a slot");
            pieces.push_back(BodyPiece::Json(json.slice(..start)));
            pieces.push_back(BodyPiece::Image(Bytes::from_owner(placed.image.clone())));
            json = json.slice(start + slot.len()..);
        }
        pieces.push_back(BodyPiece::Json(json));
        Self(pieces)
    }

    fn next_chunk(&mut self) -> Option<Bytes> {
        Some(match self.0.pop_front()? {
            BodyPiece::Json(json) => json,
            BodyPiece::Image(mut image) => {
                let chunk = image.split_to(image.len().min(CHUNK_BYTES));
                if !image.is_empty() {
                    self.0.push_front(BodyPiece::Image(image));
                }
                BASE64_STANDARD.encode(chunk).into()
            }
        })
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.next_chunk().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        let sizes = self.0.iter().map(|piece| match piece {
            BodyPiece::Json(json) => json.len(),
            BodyPiece::Image(image) => image.len().div_ceil(3) * 4,
        });
        SizeHint::with_exact(sizes.sum::<usize>() as u64)
    }
}
