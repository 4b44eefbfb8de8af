//! What a client is told of its request in the response's headers, from wherever it is found out.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::{HeaderMap, HeaderValue};

/// The gate puts it in each request's extensions, and adds its headers to the response.
#[derive(Clone, Default)]
pub(super) struct Notices(Arc<Mutex<Vec<(&'static str, HeaderValue)>>>);

impl Notices {
    pub(super) fn add(&self, header: &'static str, text: &str) {
        let value = text.try_into().expect("a notice is one line of our own");
        let mut notices = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        notices.push((header, value));
    }

    pub(super) fn move_to(self, headers: &mut HeaderMap) {
        let mut notices = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (header, value) in mem::take(&mut *notices) {
            headers.append(header, value);
        }
    }
}
