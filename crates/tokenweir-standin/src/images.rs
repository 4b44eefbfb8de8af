//! What the engines do with images, and with the text prompts that come with them.

use base64::prelude::{BASE64_STANDARD, Engine};
use tokenweir_core::Vocabulary;

use crate::{Asked, Config};

/// How many tokens each image adds to a prompt.
pub const IMAGE_TOKENS: usize = 100;

impl Asked {
    /// The length of the prompt with its placeholders expanded.
    pub(crate) fn prompt_tokens(&self) -> usize {
        self.prompt.len() + IMAGE_TOKENS * self.images.len()
    }
}

/// Why an engine would refuse a request's images.
pub(crate) fn objection(asked: &Asked, config: &Config) -> Option<&'static str> {
    if asked.images.is_empty() {
        return None;
    }
    let Some(image_token) = config.image_token else {
        return Some("At most 0 image(s) may be provided in one prompt.");
    };
    let placeholders = asked.prompt.iter().filter(|&&id| id == image_token);
    (placeholders.count() != asked.images.len())
        .then_some("The number of placeholders is not that of the images.")
}

pub(crate) fn from_base64(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).expect("an image is Base64")
}

/// A real engine would fetch any other URL, or open it as a file.
pub(crate) fn from_data_url(url: &str) -> Vec<u8> {
    let (media_type, data) = url.split_once(";base64,").expect("an image is a data URL");
    assert!(media_type.starts_with("data:image/"));
    from_base64(data)
}

/// The longest tokens that spell a text, control tokens included.
pub(crate) fn tokenize(vocabulary: &Vocabulary, text: &str) -> Vec<u32> {
    let (mut ids, mut rest) = (Vec::new(), text.as_bytes());
    while !rest.is_empty() {
        let all = 0..vocabulary.len() as u32;
        let fitting = all.filter(|&id| rest.starts_with(vocabulary.bytes(id)));
        let id = fitting.max_by_key(|&id| vocabulary.bytes(id).len());
        let id = id.expect("each byte has a token");
        rest = &rest[vocabulary.bytes(id).len()..];
        ids.push(id);
    }
    ids
}
