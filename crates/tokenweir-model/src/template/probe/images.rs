//! Probes for the roles in which a template shows images, and for the placeholder that it writes there.

use std::collections::BTreeSet;

use super::HabitProber;
use super::samples::{answer, calls, plain_tool, result, system, user, word, words};
use crate::template::Variant;
use crate::template::habits::Habits;
use crate::{Image, ImageFormat, Media, MediaKind, MediaSource, Message, Role, Tokenizer};

const ROLES: [Role; 3] = [Role::User, Role::Tool, Role::System];

/// Sets the roles that show images, and returns their placeholders.
pub(in crate::template) fn images(
    template: &mut Variant,
    tokenizer: &Tokenizer,
) -> BTreeSet<Vec<u32>> {
    let mut placeholders = BTreeSet::new();
    let mut probe = |habits: &Habits, tools| {
        let mut prober = HabitProber::new(template, tools);
        prober.habits = habits.clone();
        prober.images(tokenizer, &mut placeholders);
        prober.habits
    };
    let without_tools = probe(&template.habits, Vec::new());
    let with_tools = probe(&template.habits_with_tools, vec![plain_tool()]);
    (template.habits, template.habits_with_tools) = (without_tools, with_tools);
    placeholders
}

impl HabitProber<'_> {
    fn images(&mut self, tokenizer: &Tokenizer, placeholders: &mut BTreeSet<Vec<u32>>) {
        self.habits.image_roles = ROLES.to_vec();
        let user_shows_images = self.choose(
            [false, true],
            |habits| &mut habits.first_turn_loses_images,
            |p| p.placeholder(Role::User, tokenizer).is_some(),
        );
        let mut roles = Vec::new();
        // Without the user's, an image would have no role to move to.
        for role in ROLES.into_iter().filter(|_| user_shows_images) {
            if let Some(placeholder) = self.placeholder(role, tokenizer) {
                placeholders.insert(placeholder);
                roles.push(role);
            }
        }
        self.habits.image_roles = roles;
    }

    /// The ids from the first to the last control token that an image adds, if each image adds them and no text is lost.
    fn placeholder(&self, role: Role, tokenizer: &Tokenizer) -> Option<Vec<u32>> {
        let ids_with = |images| {
            let probe = with_images(role, images);
            let text = self.render(&probe)?;

            let keeps_words = words(&probe).all(|word| text.contains(word));
            tokenizer.encode(&text).ok().filter(|_| keeps_words)
        };
        let (without, with_one, with_two) = (ids_with(0)?, ids_with(1)?, ids_with(2)?);
        let is_added = |id: &u32| tokenizer.added_tokens().is_control(*id) && !without.contains(id);
        let first = with_one.iter().position(is_added)?;
        let last = with_one.iter().rposition(is_added)?;
        let placeholder = &with_one[first..=last];
        let windows = with_two.windows(placeholder.len());
        let count = windows.filter(|ids| *ids == placeholder).count();
        (count == 2).then(|| placeholder.to_vec())
    }
}

/// A conversation in which one message of this role has so many images between two texts.
fn with_images(role: Role, count: usize) -> Vec<Message> {
    let (mut probe, place) = match role {
        Role::System => (vec![system(0), user(1)], 0),
        Role::Tool => (vec![user(1), calls(&[2]), result(2, 3)], 2),
        _ => (vec![user(1), answer(2), user(3)], 0),
    };
    let message = &mut probe[place];
    for part in 1..=count {
        let image = MediaSource::Image(Image::new(ImageFormat::Png, Vec::new(), [0; 32]));
        message.content.push(String::new());
        message
            .media
            .push(Media::new(part, MediaKind::Image, image));
    }
    message.content.push(word(9));
    probe
}
