//! Which chat template a model gets, and the format that follows from it.

use crate::detect::Files;
use crate::error::NO_TEMPLATE;
use crate::own_templates::OwnTemplate;
use crate::tokenizer::gguf_adds_bos;
use crate::{ChatTemplate, Checkpoint, Detection, LoadError, LoadOptions, Tokenizer};

pub(crate) struct TemplateChoice {
    pub(crate) template: ChatTemplate,
    pub(crate) detection: Detection,
    pub(crate) is_base_model: bool,
}

impl TemplateChoice {
    /// The template that the options name, else the checkpoint's, else one of ours.
    pub(crate) fn make(
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        let special_tokens = tokenizer.special_tokens();
        let detect = |mut template: ChatTemplate, written_for: &Checkpoint| {
            // llama.cpp adds the BOS to a rendered prompt, so a template for it may leave that out.
            if written_for
                .gguf()
                .is_some_and(|gguf| gguf_adds_bos(&gguf.header))
            {
                template.require_bos();
            }
            let config = checkpoint
                .tokenizer_files()
                .config("tokenizer_config.json")?;
            let files = Files {
                tokenizer,
                response_template: &config["response_template"],
            };
            Ok(Self {
                detection: Detection::new(&template, Some(files), options),
                template,
                is_base_model: false,
            })
        };
        if let Some(path) = &options.chat_template {
            let template = ChatTemplate::from_file(path, special_tokens)?;
            return detect(template, checkpoint.tokenizer_files());
        }
        for files in checkpoint.template_files() {
            match ChatTemplate::load(files, special_tokens) {
                Err(LoadError::NoTemplate(_)) => {}
                template => return detect(template?, files),
            }
        }
        if let Some(OwnTemplate { name, source }) =
            OwnTemplate::find(checkpoint, tokenizer, options)?
        {
            let template = ChatTemplate::new(&source, special_tokens)?;
            let mut choice = detect(template, checkpoint.tokenizer_files())?;
            let note =
                format!("the model has no chat template, so tokenweir's own for {name} is used");
            choice.detection.add_note(note);
            return Ok(choice);
        }
        if !options.allow_base_model {
            return Err(LoadError::NoTemplate(checkpoint.name().to_owned()));
        }
        let refusal = format!("{{{{ raise_exception({NO_TEMPLATE:?}) }}}}");
        Ok(Self {
            template: ChatTemplate::new(&refusal, special_tokens)?,
            detection: Detection::without_template(options),
            is_base_model: true,
        })
    }
}
