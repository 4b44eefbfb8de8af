//! Why a model does not get a part of a message.

use std::time::Duration;

use tokenweir_api::ApiError;

/// Its text holds none of the client's, so it is fit for a header and the log, and there are only so many.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum MediaProblem {
    #[error("{0}")]
    CannotSee(&'static str),
    #[error("only images and text reach a model")]
    NotAnImage,
    #[error("an assistant's message cannot show images")]
    InAnswer,
    #[error("a prompt has at most {0} images; see --max-images")]
    TooMany(u16),
    #[error("the images of a prompt have at most {0} bytes in all")]
    TooLargeInAll(usize),
    #[error("at most {0} pixels of WebP are converted for a request")]
    TooMuchToConvert(u64),

    #[error("it has no URL or data, and there are no uploaded files here")]
    NoData,
    #[error("its data is not Base64")]
    NotBase64,
    #[error("it is over the limit of {0} bytes; see --max-image-bytes")]
    TooLarge(u32),
    #[error("it is over the limit of {0} pixels; see --max-image-pixels")]
    TooManyPixels(u32),
    #[error("it is not a PNG, JPEG, GIF or WebP file")]
    UnknownFormat,
    #[error("its file is cut off or damaged")]
    Damaged,

    #[error("its URL is not a valid http, https or data URL")]
    BadUrl,
    #[error("its host or that host's address is not allowed; see --allowed-media-domains")]
    HostNotAllowed,
    #[error("its host's name was not found")]
    HostNotFound,
    #[error("the connection to its host failed")]
    ConnectionFailed,
    #[error("its host answered with status {0}")]
    Status(u16),
    #[error("its URL is redirected more than {0} times")]
    TooManyRedirects(usize),
    #[error("it did not arrive within {0:?}; see --media-fetch-timeout")]
    TooSlow(Duration),

    /// No fault of the image's. The whole request is refused, to be sent again.
    #[error(transparent)]
    NoMemory(#[from] ApiError),
}
