//! Turns the images that one request names into their files.

use std::collections::HashMap;
use std::mem;

use futures_util::{FutureExt, StreamExt, stream};
use tokenweir_model::{Image, ImageFormat, MediaSource};
use tokio::time::{Instant, timeout_at};

use super::budget::ImageBudget;
use super::cache::{CacheKey, Loaded, UrlKeys};
use super::parts::{MediaPart, PartAge};
use super::problem::MediaProblem;
use super::{MediaLoader, image_file, webp};
use crate::server::http::Owner;

const DOWNLOADS_AT_ONCE: usize = 8;

pub(super) struct ImageLoading<'a> {
    pub(super) loader: &'a MediaLoader,
    pub(super) owner: &'a Owner,
    pub(super) budget: &'a ImageBudget,
    pub(super) converts_webp: bool,
}

/// Where an image comes from.
pub(super) enum ImageOrigin {
    /// Bare, or in a data URL.
    Base64(String),
    Remote {
        url: String,
        keys: UrlKeys,
    },
    Known(Loaded),
}

/// By their URLs.
pub(super) type Downloads = HashMap<String, Loaded>;

impl ImageLoading<'_> {
    /// Takes the sources out of the parts. A new part's URL is fetched even if it is cached, as its image may have changed.
    pub(super) fn take_origins(&self, parts: &mut [MediaPart]) -> Vec<ImageOrigin> {
        let origin_of = |part: &mut MediaPart| match mem::take(&mut part.media.source) {
            MediaSource::Url(url) if !image_file::is_data_url(&url) => {
                let keys = UrlKeys::new(self.owner, part, &url);
                let cached =
                    (part.age == PartAge::Answered).then(|| self.loader.cache.get_fetched(keys));
                cached
                    .flatten()
                    .map_or(ImageOrigin::Remote { url, keys }, ImageOrigin::Known)
            }
            MediaSource::Url(text) | MediaSource::Base64(text) => ImageOrigin::Base64(text),
            _ => ImageOrigin::Known(Err(MediaProblem::NoData)),
        };
        parts.iter_mut().map(origin_of).collect()
    }

    /// Fetches each URL once, the newest first, and all within one time limit.
    pub(super) async fn download(&self, origins: &[ImageOrigin]) -> Downloads {
        let mut urls = Vec::new();
        for origin in origins.iter().rev() {
            if let ImageOrigin::Remote { url, .. } = origin
                && !urls.contains(&url)
            {
                urls.push(url);
            }
        }
        let deadline = Instant::now() + self.loader.config.media_fetch_timeout;
        let downloads = Vec::from_iter(
            urls.into_iter()
                .map(|url| self.download_one(url, deadline).boxed()),
        );
        stream::iter(downloads)
            .buffer_unordered(DOWNLOADS_AT_ONCE)
            .collect()
            .await
    }

    async fn download_one(&self, url: &str, deadline: Instant) -> (String, Loaded) {
        let MediaLoader {
            config, fetcher, ..
        } = self.loader;
        let file = timeout_at(deadline, fetcher.fetch(self.owner, url, self.budget)).await;
        let file = file.unwrap_or(Err(MediaProblem::TooSlow(config.media_fetch_timeout)));
        (
            url.to_owned(),
            file.and_then(|file| image_file::read(file, config)),
        )
    }

    /// The image as the engine is to get it.
    pub(super) fn load(&self, origin: ImageOrigin, downloads: &Downloads) -> Loaded {
        let image = match origin {
            ImageOrigin::Base64(text) => self.counted(image_file::read(
                image_file::decode(&text)?,
                &self.loader.config,
            )?)?,
            ImageOrigin::Known(loaded) => self.counted(loaded?)?,
            ImageOrigin::Remote { url, keys } => {
                self.loader.cache.insert_fetched(keys, &downloads[&url]);
                downloads[&url].clone()?
            }
        };
        if self.converts_webp && image.format() == ImageFormat::WebP {
            self.counted(self.convert(&image)?)
        } else {
            Ok(image)
        }
    }

    fn convert(&self, webp: &Image) -> Loaded {
        let (cache, key) = (
            &self.loader.cache,
            CacheKey::of_conversion(self.owner, webp),
        );
        cache.get(key).unwrap_or_else(|| {
            let png = webp::to_png(webp, self.budget);
            cache.insert(key, &png);
            png
        })
    }

    fn counted(&self, image: Image) -> Loaded {
        self.budget.take_bytes(image.bytes().len())?;
        Ok(image)
    }
}
