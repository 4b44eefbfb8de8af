//! W3C trace context, passed from a client's request on to the engine.

use hyper::HeaderMap;
use hyper::header::HeaderValue;

/// The `traceparent` and `tracestate` headers of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    parent: HeaderValue,
    state: Option<HeaderValue>,
}

impl TraceContext {
    /// The longest `tracestate` that the standard asks us to pass on.
    const MAX_STATE_BYTES: usize = 512;

    /// The context in a request's headers, if its `traceparent` is well-formed.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let parent = headers.get("traceparent")?;
        let fields = || parent.as_bytes().split(|&byte| byte == b'-');
        let is_valid = fields().map(<[u8]>::len).eq([2, 32, 16, 2])
            && fields().flatten().all(u8::is_ascii_hexdigit);
        let state = headers
            .get("tracestate")
            .filter(|state| state.len() <= Self::MAX_STATE_BYTES);
        is_valid.then(|| Self {
            parent: parent.clone(),
            state: state.cloned(),
        })
    }

    /// Writes its headers.
    #[doc(hidden)]
    pub fn add_to(&self, headers: &mut HeaderMap) {
        headers.insert("traceparent", self.parent.clone());
        if let Some(state) = &self.state {
            headers.insert("tracestate", state.clone());
        }
    }
}
