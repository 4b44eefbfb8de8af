//! The page at `/`. Its files hold no data, so they need no key.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

use super::AppState;

/// Nothing inline, nothing from elsewhere, no frame around it, and no way for a script to make markup from a string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's path, type and text.
const FILES: [(&str, &str, &str); 20] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    (
        "/page/style.css",
        "text/css; charset=utf-8",
        include_str!("style.css"),
    ),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/answer.js", SCRIPT, include_str!("answer.js")),
    ("/page/case.js", SCRIPT, include_str!("case.js")),
    ("/page/chat.js", SCRIPT, include_str!("chat.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/images.js", SCRIPT, include_str!("images.js")),
    ("/page/models.js", SCRIPT, include_str!("models.js")),
    ("/page/panes.js", SCRIPT, include_str!("panes.js")),
    ("/page/paste.js", SCRIPT, include_str!("paste.js")),
    ("/page/recorded.js", SCRIPT, include_str!("recorded.js")),
    ("/page/server.js", SCRIPT, include_str!("server.js")),
    ("/page/settings.js", SCRIPT, include_str!("settings.js")),
    ("/page/storage.js", SCRIPT, include_str!("storage.js")),
    ("/page/tokens.js", SCRIPT, include_str!("tokens.js")),
    ("/page/turns.js", SCRIPT, include_str!("turns.js")),
    ("/page/undo.js", SCRIPT, include_str!("undo.js")),
    ("/page/words.js", SCRIPT, include_str!("words.js")),
];

pub(super) fn routes() -> Router<Arc<AppState>> {
    FILES
        .into_iter()
        .fold(Router::new(), |router, (path, content_type, text)| {
            let headers = [
                (CONTENT_TYPE, content_type),
                (CONTENT_SECURITY_POLICY, POLICY),
                (X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (CACHE_CONTROL, "no-cache"),
            ];
            router.route(path, get((headers, text)))
        })
}

pub(super) fn has_file(path: &str) -> bool {
    FILES.iter().any(|file| file.0 == path)
}
