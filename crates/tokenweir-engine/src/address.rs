//! Where an engine is and what it speaks: `KIND=URL`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use hyper::Uri;

/// An engine that a [`Pool`](crate::Pool) can talk to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EngineKind {
    /// vLLM, over HTTP.
    Vllm,
    /// SGLang, over HTTP.
    Sglang,
    /// TensorRT-LLM, over gRPC.
    Trtllm,
    /// llama.cpp's `llama-server`, over HTTP.
    LlamaCpp,
}

impl EngineKind {
    pub(crate) const ALL: [Self; 4] = [Self::Vllm, Self::Sglang, Self::Trtllm, Self::LlamaCpp];

    /// Its name in an address.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::Trtllm => "trtllm",
            Self::LlamaCpp => "llama.cpp",
        }
    }
}

/// One engine server, parsed from and displayed as `KIND=URL`.
///
/// ```
/// # use tokenweir_engine::EngineAddress;
/// let address: EngineAddress = "vllm=gpu-1:8000/v1".parse()?;
/// assert_eq!(address.to_string(), "vllm=http://gpu-1:8000");
/// # Ok::<(), tokenweir_engine::AddressError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EngineAddress {
    kind: EngineKind,
    url: String,
    /// Which of the host's addresses is meant, where each is a worker of its own.
    ip: Option<IpAddr>,
}

impl EngineAddress {
    /// What the server speaks.
    pub fn kind(&self) -> EngineKind {
        self.kind
    }

    /// The server's root, with `http` or `https` for a scheme and no slash at its end.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn uri(&self) -> Uri {
        self.url
            .parse()
            .expect("the URL was checked when the address was parsed")
    }

    /// The URL's host, without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> String {
        let uri = self.uri();
        let host = uri.host().expect("an address has a host");
        host.trim_matches(['[', ']']).to_owned()
    }

    /// The server at one of the host's addresses. `Host` and TLS still use the name.
    pub(crate) fn at(&self, ip: IpAddr) -> Self {
        Self {
            ip: Some(ip),
            ..self.clone()
        }
    }

    /// Where to connect to.
    pub(crate) fn socket_uri(&self) -> Uri {
        let uri = self.uri();
        let Some(ip) = self.ip else {
            return uri;
        };
        let (scheme, default_port) = match self.uses_tls() {
            true => ("https", 443),
            false => ("http", 80),
        };
        let socket = SocketAddr::new(ip, uri.port_u16().unwrap_or(default_port));
        let url = format!("{scheme}://{socket}");
        url.parse().expect("a socket's address is an authority")
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.url.starts_with("https:")
    }
}

/// Why a text is not an [`EngineAddress`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// It does not start with a known kind.
    #[error(
        "an engine is given as KIND=URL, such as vllm=http://127.0.0.1:8000, where KIND is one of {}",
        EngineKind::ALL.map(EngineKind::name).join(", ")
    )]
    Kind,
    /// What follows the kind is not a server's URL. The URL is not quoted, since it may hold a password.
    #[error("the engine's URL {0}")]
    Url(&'static str),
}

impl FromStr for EngineAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) = text.split_once('=').ok_or(AddressError::Kind)?;
        let kind = EngineKind::ALL
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        Ok(Self {
            kind: kind.ok_or(AddressError::Kind)?,
            url: root_url(url.trim()).map_err(AddressError::Url)?,
            ip: None,
        })
    }
}

fn root_url(url: &str) -> Result<String, &'static str> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "http" | "grpc" => "http",
        "https" | "grpcs" => "https",
        _ => return Err("must start with http://, https://, grpc:// or grpcs://"),
    };
    if rest.contains(['@', '?', '#']) {
        return Err("must have no user, password, query or fragment");
    }
    // People paste the base URL that they give to an OpenAI client.
    let rest = rest.trim_end_matches('/');
    let root = format!("{scheme}://{}", rest.strip_suffix("/v1").unwrap_or(rest));
    let uri = root.parse::<Uri>().map_err(|_| "is not valid")?;
    let authority = uri
        .authority()
        .filter(|authority| !authority.host().is_empty())
        .ok_or("has no host")?;
    if authority.port().is_none() && authority.as_str() != authority.host() {
        return Err("has a port that is not a number up to 65535");
    }
    Ok(root)
}

impl fmt::Display for EngineAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.kind.name(), self.url)?;
        self.ip.map_or(Ok(()), |ip| write!(formatter, " at {ip}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (written, meant) in [
            ("sglang=http://a:1/", "sglang=http://a:1"),
            (" vLLM = HTTPS://a/qwen/v1/ ", "vllm=https://a/qwen"),
            ("trtllm=grpc://[::1]:50051", "trtllm=http://[::1]:50051"),
            ("trtllm=grpcs://a", "trtllm=https://a"),
            (
                "llama.cpp=localhost:8080",
                "llama.cpp=http://localhost:8080",
            ),
        ] {
            assert_eq!(written.parse::<EngineAddress>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_bad_address_is_refused_with_its_cause() {
        for (written, cause) in [
            ("http://a:1", "KIND=URL"),
            ("tgi=http://a:1", "vllm, sglang, trtllm, llama.cpp"),
            ("vllm=ftp://a", "must start with"),
            ("vllm=http://me:secret@a", "password"),
            ("vllm=http://a:80000", "port"),
            ("vllm=http://:80", "host"),
            ("vllm=a b", "not valid"),
            ("vllm=", "not valid"),
        ] {
            let error = written.parse::<EngineAddress>().unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("secret"),
                "{written}: {error}"
            );
        }
    }
}
