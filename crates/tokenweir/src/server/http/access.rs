//! Who may call the server: API keys, and the rules that keep a web page away from an open one.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
    AUTHORIZATION, HOST, ORIGIN, VARY,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use blake3::Hash;
use tokenweir_api::{ApiError, ErrorKind};

use super::config::AccessConfig;
use super::keys::{Key, KeyConfig};

/// Whom a request's cached prompts and stored responses belong to. It is a digest of the key's name or, if it has
/// none, of its secret. It is the same on every replica, and empty on a server without keys. The gate puts it in each
/// request's extensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Owner(Arc<str>);

impl Owner {
    pub(crate) fn of_secret(secret: &str) -> Self {
        Self::of_digest(digest(secret.as_bytes()))
    }

    pub(crate) fn of_name(name: &str) -> Self {
        Self::of_digest(blake3::derive_key("tokenweir key name", name.as_bytes()).into())
    }

    fn of_digest(digest: Hash) -> Self {
        Self(digest.to_hex()[..32].into())
    }

    #[cfg(test)]
    pub(crate) fn named(id: &str) -> Self {
        Self(id.into())
    }

    pub(crate) fn id(&self) -> &str {
        &self.0
    }

    /// Keeps the owner's prefixes apart from the others' in an engine's cache.
    pub(crate) fn cache_salt(&self) -> Option<u64> {
        u64::from_str_radix(self.0.get(..16)?, 16).ok()
    }
}

pub(crate) struct Access {
    /// By the digest of each secret, so that the time of a search tells nothing of one.
    keys: HashMap<Hash, Arc<Key>>,
    named_keys: HashMap<String, Arc<Key>>,
    /// Everyone's, on a server that asks for no key.
    open_key: Option<Arc<Key>>,
    origins: Vec<String>,
    /// The names that the server answers to besides loopback's own, or `None` for any.
    hosts: Option<Vec<String>>,
}

impl Access {
    /// A server that has asked for a key goes on doing so, even if none is left.
    pub(crate) fn new(
        config: &AccessConfig,
        named: &[KeyConfig],
        address: IpAddr,
        former: Option<&Self>,
    ) -> Self {
        let (mut keys, mut named_keys) = (HashMap::new(), HashMap::new());
        for secret in &config.api_key {
            let key = Key::unnamed(Owner::of_secret(secret));
            keys.insert(digest(secret.as_bytes()), Arc::new(key));
        }
        for config in named {
            let namesake = former.and_then(|former| former.named_keys.get(&config.name));
            let key = Arc::new(Key::named(config, namesake.map(Arc::as_ref)));
            for secret in &config.secrets {
                keys.insert(digest(secret.as_bytes()), key.clone());
            }
            named_keys.insert(config.name.clone(), key);
        }
        let is_open = keys.is_empty() && !former.is_some_and(Self::asks_for_key);
        if is_open && former.is_none() && !address.is_loopback() {
            tracing::warn!("anyone who can reach {address} can use this server; set --api-key");
        }
        if keys.is_empty() && !is_open {
            tracing::warn!("no key is left, so nobody is let in; only a restart opens the server");
        }
        Self {
            keys,
            named_keys,
            open_key: is_open.then(Arc::default),
            origins: config
                .allow_origin
                .iter()
                .map(|origin| origin.trim_end_matches('/').to_lowercase())
                .collect(),
            hosts: (is_open && address.is_loopback()).then(|| config.allow_host.clone()),
        }
    }

    pub(crate) fn asks_for_key(&self) -> bool {
        self.open_key.is_none()
    }

    pub(crate) fn has_key_named(&self, name: &str) -> bool {
        self.named_keys.contains_key(name)
    }

    pub(super) fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Key>, ApiError> {
        if let Some(key) = &self.open_key {
            return Ok(key.clone());
        }
        let authorization = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        let bearer = authorization
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
            .map(|(_, key)| key);
        let given = bearer
            .into_iter()
            .chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
        let known = given.map(digest).find_map(|given| self.keys.get(&given));
        known.cloned().ok_or_else(|| {
            ApiError::new(
                ErrorKind::Unauthorized,
                "send a valid API key, as a bearer token or in `x-api-key`",
            )
        })
    }

    /// Refuses what a foreign web page sends to a server without keys. Such a page shows in `Origin` or, if it has
    /// pointed its own name at loopback, in `Host`.
    pub(super) fn check_browser(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let forbidden = |problem| Err(ApiError::new(ErrorKind::Forbidden, problem));
        let host = headers.get(HOST).map(HeaderValue::as_bytes);
        if self
            .hosts
            .as_ref()
            .zip(host)
            .is_some_and(|(allowed, host)| !is_local(host, allowed))
        {
            return forbidden(
                "this server does not answer to the name in `Host`; see --allow-host",
            );
        }
        let Some(origin) = headers.get(ORIGIN).filter(|_| !self.asks_for_key()) else {
            return Ok(());
        };
        let origin_host = origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"));
        let is_own_page =
            origin_host.is_some_and(|(_, origin_host)| Some(origin_host.as_bytes()) == host);
        if !is_own_page && self.allowed_origin(headers).is_none() {
            return forbidden(
                "web pages of this origin may not call the server; see --allow-origin",
            );
        }
        Ok(())
    }

    /// The request's origin, if its pages may read our replies.
    pub(super) fn allowed_origin(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let is_allowed = |origin: &&HeaderValue| {
            self.origins
                .iter()
                .any(|allowed| allowed == "*" || *origin == allowed)
        };
        headers.get(ORIGIN).filter(is_allowed).cloned()
    }
}

fn digest(key: &[u8]) -> Hash {
    blake3::derive_key("tokenweir API key", key.trim_ascii()).into()
}

fn is_local(host: &[u8], allowed: &[String]) -> bool {
    let Ok(authority) = Authority::try_from(host) else {
        return false;
    };
    let name = authority.host().to_ascii_lowercase();
    name.trim_matches(['[', ']'])
        .parse()
        .is_ok_and(|address: IpAddr| address.is_loopback())
        || name.rsplit('.').next() == Some("localhost")
        || allowed
            .iter()
            .any(|allowed| allowed.eq_ignore_ascii_case(&name))
}

/// The answer to a browser that asks what it may send. It counts only once [`share_with`] has named an origin in it.
pub(super) fn answer_preflight(request: &Request) -> Option<Response> {
    let method = request
        .headers()
        .get(ACCESS_CONTROL_REQUEST_METHOD)
        .filter(|_| request.method() == Method::OPTIONS)?;
    let mut headers = HeaderMap::from_iter([(ACCESS_CONTROL_ALLOW_METHODS, method.clone())]);
    if let Some(asked) = request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
    }
    Some((StatusCode::NO_CONTENT, headers).into_response())
}

/// Lets the pages of an origin read a reply.
pub(super) fn share_with(origin: HeaderValue, headers: &mut HeaderMap) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    headers.append(VARY, HeaderValue::from_static("origin"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_without_keys_that_others_can_reach_warns() {
        for (keys, address, warns) in [
            (&[][..], "0.0.0.0", true),
            (&[], "::", true),
            (&[], "192.0.2.1", true),
            (&[], "127.0.0.1", false),
            (&[], "::1", false),
            (&["key".to_owned()], "0.0.0.0", false),
        ] {
            let config = AccessConfig {
                api_key: keys.into(),
                allow_origin: Vec::new(),
                allow_host: Vec::new(),
            };
            let log = tempfile::NamedTempFile::new().unwrap();
            let logger = tracing_subscriber::fmt()
                .with_writer(log.reopen().unwrap())
                .finish();
            tracing::subscriber::with_default(logger, || {
                Access::new(&config, &[], address.parse().unwrap(), None)
            });
            assert_eq!(
                std::fs::read_to_string(log)
                    .unwrap()
                    .contains("set --api-key"),
                warns,
                "{keys:?} {address}"
            );
        }
    }
}
