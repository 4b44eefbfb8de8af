//! Whether a model sees images, and where a prompt has their placeholders.

use std::cmp::Reverse;

use serde_json::Value;

use crate::{ChatTemplate, Checkpoint, Image, LoadError, PlacedImage, Tokenizer};

/// The keys under which `config.json` describes an image encoder.
const ENCODER_KEYS: [&str; 4] = ["vision_config", "visual", "vision_encoder", "vit_config"];

/// Whether the checkpoint has an image encoder. Its template does not tell: some text models' write a placeholder too.
pub(crate) fn has_image_encoder(checkpoint: &Checkpoint) -> Result<bool, LoadError> {
    let config = checkpoint.config("config.json")?;
    let describes_encoder =
        |config: &Value| ENCODER_KEYS.iter().any(|&key| config[key].is_object());
    // A model that also speaks keeps the part that reads under a key of its own.
    Ok(describes_encoder(&config) || describes_encoder(&config["thinker_config"]))
}

/// How a model takes images.
pub(crate) enum Vision {
    NoEncoder,
    /// A GGUF keeps its encoder in a second file.
    NoProjector,
    NoPlaceholder,
    /// The ids that its template writes for an image, in any role. The longest come first.
    Placeholders(Vec<Vec<u32>>),
}

impl Vision {
    /// Finds how the model takes images, and lets its template show them.
    pub(crate) fn probe(
        checkpoint: &Checkpoint,
        template: &mut ChatTemplate,
        tokenizer: &Tokenizer,
    ) -> Result<Self, LoadError> {
        if !has_image_encoder(checkpoint)? {
            return Ok(if checkpoint.is_gguf() {
                Self::NoProjector
            } else {
                Self::NoEncoder
            });
        }
        let mut placeholders = Vec::from_iter(template.probe_images(tokenizer));
        if placeholders.is_empty() {
            return Ok(Self::NoPlaceholder);
        }
        placeholders.sort_by_key(|ids| Reverse(ids.len()));
        Ok(Self::Placeholders(placeholders))
    }

    pub(crate) fn problem(&self) -> Option<&'static str> {
        match self {
            Self::NoEncoder => Some("the model cannot see: its config.json has no image encoder"),
            Self::NoProjector => Some(
                "the GGUF has no projector beside it; if the model has one, name it with --mmproj",
            ),
            Self::NoPlaceholder => Some(
                "the model's chat template writes no placeholder for an image; give one that does with --chat-template",
            ),
            Self::Placeholders(_) => None,
        }
    }

    pub(crate) fn placeholders(&self) -> &[Vec<u32>] {
        match self {
            Self::NoEncoder | Self::NoProjector | Self::NoPlaceholder => &[],
            Self::Placeholders(placeholders) => placeholders,
        }
    }

    /// Gives each image the next placeholder, unless their numbers differ.
    pub(crate) fn place(&self, ids: &[u32], images: Vec<Image>) -> Option<Vec<PlacedImage>> {
        if images.is_empty() {
            return Some(Vec::new());
        }
        let (mut images, mut placed, mut start) = (images.into_iter(), Vec::new(), 0);
        while start < ids.len() {
            let mut placeholders = self.placeholders().iter();
            let Some(found) = placeholders.find(|wanted| ids[start..].starts_with(wanted)) else {
                start += 1;
                continue;
            };
            let end = start + found.len();
            placed.push(PlacedImage::new(images.next()?, start..end));
            start = end;
        }
        images.next().is_none().then_some(placed)
    }
}
