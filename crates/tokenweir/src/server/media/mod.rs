//! From what a request says of its images to their files. It knows no answer and no route.
//!
//! A part that the model cannot get keeps its note, and the client is told why. Only a bad image in the user's last
//! message is an error: anything older comes again on every turn, so an error would end the conversation for good.

mod addresses;
mod budget;
mod cache;
mod config;
mod fetch;
mod history;
mod hosts;
mod image_file;
mod loading;
mod omissions;
mod parts;
mod problem;
mod webp;

use tokenweir_api::{ApiError, Input};
use tokenweir_engine::Capability;
use tokenweir_model::{Conversation, MediaKind, MediaSource, Role};

use self::budget::ImageBudget;
use self::cache::{ImageCache, Loaded};
pub(crate) use self::config::MediaConfig;
use self::fetch::Fetcher;
use self::loading::{Downloads, ImageLoading, ImageOrigin};
use self::omissions::Omissions;
pub(crate) use self::omissions::{tell_of_count, tell_of_prompt};
use self::parts::{MediaPart, PartAge, media_parts, parsed_bytes};
use self::problem::MediaProblem;
use crate::server::catalog::ServedModel;
use crate::server::http::{Caller, InputPermit};

pub(crate) struct MediaLoader {
    config: MediaConfig,
    fetcher: Fetcher,
    cache: ImageCache,
}

impl MediaLoader {
    pub(crate) fn new(config: MediaConfig) -> Self {
        Self {
            fetcher: Fetcher::new(&config),
            cache: ImageCache::new(config.media_cache_bytes),
            config,
        }
    }

    /// Why this model gets a note in the place of every image, if it does.
    pub(crate) fn images_problem(&self, model: &ServedModel) -> Option<&'static str> {
        let is_off = self.config.max_images == 0;
        let turned_off = is_off.then_some("images are turned off by --max-images 0");
        turned_off.or_else(|| model.images_problem())
    }

    /// Loads the images that the model is to see. Their memory counts against the caller's key until the answer ends.
    pub(crate) async fn load(
        &self,
        model: &ServedModel,
        caller: &mut Caller,
        permit: &mut InputPermit,
        input: &mut Input,
    ) -> Result<(), ApiError> {
        match input {
            Input::Conversation(conversation)
                if conversation
                    .messages
                    .iter()
                    .any(|message| !message.media.is_empty()) =>
            {
                Box::pin(self.load_into(conversation, model, caller, permit)).await
            }
            _ => Ok(()),
        }
    }

    async fn load_into(
        &self,
        conversation: &mut Conversation,
        model: &ServedModel,
        caller: &mut Caller,
        permit: &mut InputPermit,
    ) -> Result<(), ApiError> {
        let parsed_bytes = parsed_bytes(conversation);
        let mut omissions = Omissions::default();
        let parts = permit.compute(|| media_parts(&mut *conversation));
        let mut images = self.choose_images(parts, model, &mut omissions)?;
        let budget = ImageBudget::new(permit.empty_share());
        let loading = ImageLoading {
            loader: self,
            owner: caller.owner(),
            budget: &budget,
            converts_webp: !model.engine().capabilities().contains(Capability::WebP),
        };

        let origins = loading.take_origins(&mut images);
        let mut downloads = Downloads::new();
        if origins
            .iter()
            .any(|origin| matches!(origin, ImageOrigin::Remote { .. }))
        {
            permit.give_up_turn(parsed_bytes)?;
            downloads = loading.download(&origins).await;
        }
        // However short the request is, its images may be much work.
        permit.need_turn(caller.owner()).await;
        let newest_first = images.into_iter().zip(origins).rev();
        for (part, origin) in newest_first {
            let loaded = permit.compute(|| loading.load(origin, &downloads));
            settle(part, loaded, &mut omissions)?;
        }

        let images = conversation
            .messages
            .iter()
            .flat_map(|message| message.images());
        caller.hold(budget.keep(images.map(|(_, image)| image.bytes().len()).sum()));
        omissions.tell(caller);
        Ok(())
    }

    /// The images that are worth loading.
    fn choose_images<'a>(
        &self,
        parts: Vec<MediaPart<'a>>,
        model: &ServedModel,
        omissions: &mut Omissions,
    ) -> Result<Vec<MediaPart<'a>>, ApiError> {
        let cannot_see = self.images_problem(model).map(MediaProblem::CannotSee);
        let mut images = Vec::new();
        for part in parts {
            match (part.media.kind, &cannot_see, part.role) {
                (MediaKind::Image, None, Role::Assistant) => {
                    omissions.add(MediaKind::Image, &MediaProblem::InAnswer)
                }
                (MediaKind::Image, None, _) => images.push(part),
                (MediaKind::Image, Some(problem), _) => omissions.add(MediaKind::Image, problem),
                (kind, ..) => omissions.add(kind, &MediaProblem::NotAnImage),
            }
        }
        let max_images = self.config.max_images;
        let surplus = images.len().saturating_sub(max_images.into());
        for part in images.drain(..surplus) {
            settle(part, Err(MediaProblem::TooMany(max_images)), omissions)?;
        }
        Ok(images)
    }
}

/// Puts an image in its part, or leaves the note, or refuses the request.
fn settle(part: MediaPart, loaded: Loaded, omissions: &mut Omissions) -> Result<(), ApiError> {
    match (loaded, part.age) {
        (Ok(image), _) => part.media.source = MediaSource::Image(image),
        (Err(MediaProblem::NoMemory(error)), _) => return Err(error),
        (Err(problem), PartAge::InLastUserMessage) => {
            let number = part.number;
            let problem =
                format!("image {number} of the last user message cannot be used: {problem}");
            return Err(ApiError::invalid(problem));
        }
        (Err(problem), _) => omissions.add(MediaKind::Image, &problem),
    }
    Ok(())
}
