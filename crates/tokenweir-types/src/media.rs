//! Images, audio, video and files: in a message, and in a prompt.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A part of a message that is not text.
///
/// The message's [`content`](crate::Message::content) has a note in its place, such as `[image omitted]`. The model
/// gets that note unless the source is a loaded [`Image`], and the model can see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Media {
    /// The index of its note in the message's content.
    pub part: usize,
    /// What it is.
    pub kind: MediaKind,
    /// Where its data is.
    pub source: MediaSource,
}

impl Media {
    /// A part with these fields.
    pub fn new(part: usize, kind: MediaKind, source: MediaSource) -> Self {
        Self { part, kind, source }
    }
}

/// What a part holds that is not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum MediaKind {
    /// A picture.
    Image,
    /// A sound.
    Audio,
    /// A film.
    Video,
    /// Any other file that is not text, such as a PDF.
    File,
}

impl MediaKind {
    /// Its name in notes, headers and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Audio => "audio",
            Self::Video => "video",
            Self::File => "file",
        }
    }
}

/// Where the data of a [`Media`] part is. Nothing that a client sent has been checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MediaSource {
    /// Nowhere: the client named a file at another provider, or the data was left out.
    #[default]
    Absent,
    /// Behind a URL, or inside a `data:` URL.
    Url(String),
    /// In this Base64.
    Base64(String),
    /// Loaded, and ready for a prompt.
    Image(Image),
}

/// The bytes of an image file. Its clones share them.
#[derive(Clone)]
pub struct Image(Arc<ImageFile>);

struct ImageFile {
    format: ImageFormat,
    bytes: Box<[u8]>,
    digest: [u8; 32],
}

impl Image {
    /// `digest` is a cryptographic hash of the bytes, by which images are told apart.
    pub fn new(format: ImageFormat, bytes: Vec<u8>, digest: [u8; 32]) -> Self {
        Self(Arc::new(ImageFile {
            format,
            bytes: bytes.into(),
            digest,
        }))
    }

    /// The file's format.
    pub fn format(&self) -> ImageFormat {
        self.0.format
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// A hash of the file.
    pub fn digest(&self) -> &[u8; 32] {
        &self.0.digest
    }
}

impl AsRef<[u8]> for Image {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} bytes", self.format(), self.bytes().len())
    }
}

/// The formats that OpenAI's and Anthropic's APIs take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are the formats' own")]
pub enum ImageFormat {
    Png,
    Jpeg,
    Gif,
    WebP,
}

impl ImageFormat {
    /// Its media type, such as `image/png`.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::WebP => "image/webp",
        }
    }
}

/// An image in a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlacedImage {
    /// The image.
    pub image: Image,
    /// Where the prompt's ids have the chat template's placeholder for it, which the engine expands.
    pub placeholder: Range<usize>,
}

impl PlacedImage {
    /// An image with this place.
    pub fn new(image: Image, placeholder: Range<usize>) -> Self {
        Self { image, placeholder }
    }
}
