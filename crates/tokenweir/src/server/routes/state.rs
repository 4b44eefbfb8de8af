//! What the routes share.

use std::sync::Arc;

use axum::extract::{FromRequest, Request as HttpRequest};
use tokenweir_api::{Api, ApiError, IgnoredField, Request, Settings};
use tokenweir_store::Store;
use tokio_util::sync::CancellationToken;

use super::RequestCache;
use crate::server::catalog::{Catalog, PromptUse};
use crate::server::generate::{Answer, AnswerOptions, Generator};
use crate::server::http::{Admission, Admitted, Caller, HttpError, HttpResult, Incoming};
use crate::server::media::{self, MediaLoader};
use crate::server::telemetry::Telemetry;

pub(crate) struct AppState {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) media: MediaLoader,
    pub(crate) generator: Generator,
    pub(crate) admission: Arc<Admission>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) store: Option<Store>,
    pub(crate) request_cache: RequestCache,
    /// Ends the streams that outlast a shutdown's deadline.
    pub(crate) cut_off: CancellationToken,
}

impl FromRequest<Arc<AppState>> for Incoming {
    type Rejection = HttpError;

    async fn from_request(request: HttpRequest, state: &Arc<AppState>) -> HttpResult<Self> {
        Ok(Self::admit(&state.admission, request).await?)
    }
}

impl AppState {
    /// Reads a body with one of the APIs' readers.
    pub(super) async fn read<T>(
        &self,
        incoming: Incoming,
        reader: impl FnOnce(&[u8], &Settings) -> Result<T, ApiError>,
    ) -> Result<Admitted<T>, ApiError> {
        let key = incoming.key().clone();
        let read = |body: &[u8]| reader(body, &*self.catalog.api_settings(&key, body)?);
        incoming.read(read).await
    }

    /// Starts an answer from the model that the request names.
    pub(super) async fn start_answer<A: Api>(
        &self,
        admitted: Admitted<(Request, A)>,
        options: AnswerOptions,
    ) -> Result<Answer<A>, ApiError> {
        let mut answer = self.prepare_answer(admitted, options).await?;
        self.generator.open(&mut answer, options).await?;
        Ok(answer)
    }

    /// The same, but nothing reaches the engine until the generator has opened the answer.
    pub(super) async fn prepare_answer<A: Api>(
        &self,
        mut admitted: Admitted<(Request, A)>,
        options: AnswerOptions,
    ) -> Result<Answer<A>, ApiError> {
        let Admitted {
            caller,
            permit,
            body: (request, _),
        } = &mut admitted;
        let model = &self.catalog.find(caller.key(), &request.model)?;
        self.report_ignored_fields(caller, &request.ignored_fields);
        self.media
            .load(model, caller, permit, &mut request.input)
            .await?;
        self.generator.prepare(model, admitted, options)
    }

    /// The size of a request's prompt, even beyond the context.
    pub(super) async fn count_tokens(
        &self,
        admitted: Admitted<Request>,
    ) -> Result<usize, ApiError> {
        let Admitted {
            mut caller,
            mut permit,
            body: mut request,
        } = admitted;
        let model = &self.catalog.find(caller.key(), &request.model)?;
        self.report_ignored_fields(&caller, &request.ignored_fields);
        self.media
            .load(model, &mut caller, &mut permit, &mut request.input)
            .await?;
        let make = || model.prompt(&caller, &mut request, PromptUse::Counting);
        let prompt = permit.compute(make)?;
        media::tell_of_count(&caller, &prompt);
        Ok(prompt.ids.len())
    }

    /// Tells the client and the operator of the fields that have no effect.
    pub(super) fn report_ignored_fields(&self, caller: &Caller, fields: &[IgnoredField]) {
        if !fields.is_empty() {
            let names = Vec::from_iter(fields.iter().map(|field| field.name.as_str()));
            caller.tell("x-tokenweir-ignored-fields", &names.join(", "));
            self.telemetry.note_ignored_fields(fields);
        }
    }
}
