//! What the replies of Chat Completions and Completions share: choices in an envelope, usage and endings.

use tokenweir_core::Outcome;

use crate::json::WriteJson;
use crate::read::Fields;
use crate::stamp::{random_id, unix_seconds};
use crate::{ApiError, Dialect, Request, Result, Usage};

/// How one of the two APIs spells its envelope.
pub(crate) struct EnvelopeNames {
    pub(crate) id_prefix: &'static str,
    pub(crate) chunk: &'static str,
    pub(crate) body: &'static str,
}

/// All of a chunk or body but its choices.
#[derive(Debug)]
pub(crate) struct ChunkEnvelope {
    /// Every chunk, or the body, as far as the list of choices.
    head: Vec<u8>,
    pub(crate) stream: bool,
    /// Members for the top of the body or of the first chunk, as JSON, each after a comma.
    pub(crate) extra_members: Vec<u8>,
    include_usage: bool,
    usage: Usage,
}

impl ChunkEnvelope {
    pub(crate) fn read(
        body: &mut Fields,
        request: &Request,
        names: &EnvelopeNames,
    ) -> Result<Self> {
        let include_usage = body.with("stream_options", |mut options: Fields| {
            options.flag("include_usage")
        })?;
        let (frame, object) = if request.stream {
            ("data: ", names.chunk)
        } else {
            ("", names.body)
        };
        let mut head = Vec::new();
        head.raw(frame)
            .raw(r#"{"id":"#)
            .json(random_id(names.id_prefix))
            .raw(r#","object":"#)
            .json(object);
        head.raw(r#","created":"#)
            .json(unix_seconds())
            .raw(r#","model":"#)
            .json(&request.model)
            .raw(r#","choices":"#);
        Ok(Self {
            head,
            stream: request.stream,
            extra_members: Vec::new(),
            include_usage: include_usage == Some(true),
            usage: Usage::default(),
        })
    }

    /// Writes a chunk with one choice, whose members after `index` come from `write`.
    #[inline]
    pub(crate) fn chunk(&self, index: usize, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        write(out.raw(&self.head).raw(r#"[{"index":"#).json(index));
        out.raw("}]}\n\n");
    }

    /// The same for the first chunk.
    pub(crate) fn first_chunk(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        write(out.raw(&self.head).raw(r#"[{"index":0"#));
        out.raw("}]").raw(&self.extra_members).raw("}\n\n");
    }

    /// Writes the body, in which the members of each choice after `index` come from `write`.
    pub(crate) fn body<T>(
        &self,
        choices: &[T],
        out: &mut Vec<u8>,
        write: impl Fn(&T, &mut Vec<u8>),
    ) {
        out.raw(&self.head)
            .list(choices.iter().enumerate(), |(index, choice), out| {
                write(choice, out.raw(r#"{"index":"#).json(index));
                out.raw("}");
            });
        self.write_usage(out.raw(&self.extra_members));
    }

    pub(crate) fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        self.usage = *usage;
        if self.stream {
            if self.include_usage {
                self.write_usage(out.raw(&self.head).raw("[]"));
                out.raw("\n\n");
            }
            out.raw("data: [DONE]\n\n");
        }
    }

    pub(crate) fn fail(&self, error: &ApiError, out: &mut Vec<u8>) {
        if self.stream {
            out.raw("data: ")
                .json(error.body(Dialect::OpenAi))
                .raw("\n\n");
        }
    }

    pub(crate) fn keep_alive(&self, out: &mut Vec<u8>) {
        if self.stream {
            out.raw(": keep-alive\n\n");
        }
    }

    /// Writes the last member, and closes the envelope.
    fn write_usage(&self, out: &mut Vec<u8>) {
        let Usage {
            prompt_tokens,
            cached_tokens,
            output_tokens,
            reasoning_tokens,
        } = self.usage;
        out.raw(r#","usage":{"prompt_tokens":"#).json(prompt_tokens);
        out.raw(r#","completion_tokens":"#).json(output_tokens);
        out.raw(r#","total_tokens":"#)
            .json(prompt_tokens + output_tokens);
        out.raw(r#","prompt_tokens_details":{"cached_tokens":"#)
            .json(cached_tokens);
        out.raw(r#"},"completion_tokens_details":{"reasoning_tokens":"#)
            .json(reasoning_tokens)
            .raw("}}}");
    }
}

/// Writes the members that tell how a choice ended, or that it has not.
#[inline]
pub(crate) fn write_ending(outcome: Option<&Outcome>, out: &mut Vec<u8>) {
    out.raw(r#","finish_reason":"#)
        .json(outcome.map(|outcome| outcome.reason.as_str()));
    if let Some(stop) = outcome.and_then(|outcome| outcome.matched_stop.as_ref()) {
        out.raw(r#","matched_stop":"#).json(stop);
    }
}
