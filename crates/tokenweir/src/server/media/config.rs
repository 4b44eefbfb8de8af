//! The flags for images.

use std::time::Duration;

use clap::value_parser;

use super::hosts::HostRule;
use crate::server::http::parse_seconds;

#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub(crate) struct MediaConfig {
    /// Where images are fetched from: `public`, `none`, names, `*.domain`, addresses or networks. A name or an address
    /// that is listed may be private
    #[arg(
        long,
        env = "TOKENWEIR_ALLOWED_MEDIA_DOMAINS",
        value_name = "HOST",
        default_value = "public"
    )]
    #[arg(num_args = 1.., value_delimiter = ',')]
    pub(super) allowed_media_domains: Vec<HostRule>,

    /// How long fetching all the images of a request may take
    #[arg(
        long,
        env = "TOKENWEIR_MEDIA_FETCH_TIMEOUT",
        value_name = "SECONDS",
        default_value = "10"
    )]
    #[arg(value_parser = parse_seconds)]
    pub(super) media_fetch_timeout: Duration,

    /// The most memory for fetched and converted images, which spare a conversation's next turn that work
    #[arg(long, env = "TOKENWEIR_MEDIA_CACHE_BYTES", value_name = "BYTES", default_value_t = 256 << 20)]
    pub(super) media_cache_bytes: u64,

    /// The most images in a prompt. Older ones become notes, and 0 turns images off
    #[arg(
        long,
        env = "TOKENWEIR_MAX_IMAGES",
        value_name = "COUNT",
        default_value_t = 100
    )]
    pub(super) max_images: u16,

    /// The largest image file
    #[arg(long, env = "TOKENWEIR_MAX_IMAGE_BYTES", value_name = "BYTES", default_value_t = 20 << 20)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) max_image_bytes: u32,

    /// The most pixels in an image
    #[arg(long, env = "TOKENWEIR_MAX_IMAGE_PIXELS", value_name = "COUNT", default_value_t = 8000 * 8000)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) max_image_pixels: u32,
}
