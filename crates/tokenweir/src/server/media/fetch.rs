//! Downloads a client's URL, from the allowed hosts only.

use std::error::Error;
use std::iter;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use tokenweir_store::FairSemaphore;
use tokio::net::lookup_host;
use url::Url;

use super::budget::ImageBudget;
use super::config::MediaConfig;
use super::hosts::AllowedHosts;
use super::problem::MediaProblem;
use crate::server::http::Owner;

const MAX_URL_BYTES: usize = 16 << 10;
const MAX_REDIRECTS: usize = 5;
/// Each has a socket, of those that are kept back from clients and engines.
const MOST_AT_ONCE: u32 = 64;

pub(super) struct Fetcher {
    hosts: Arc<AllowedHosts>,
    max_bytes: u32,
    sockets: FairSemaphore,
    /// Made for the first URL, since it reads the system's certificates.
    client: OnceLock<Client>,
}

impl Fetcher {
    pub(super) fn new(config: &MediaConfig) -> Self {
        Self {
            hosts: Arc::new(AllowedHosts(config.allowed_media_domains.clone())),
            max_bytes: config.max_image_bytes,
            sockets: FairSemaphore::new(MOST_AT_ONCE),
            client: OnceLock::new(),
        }
    }

    pub(super) async fn fetch(
        &self,
        owner: &Owner,
        url: &str,
        budget: &ImageBudget,
    ) -> Result<Vec<u8>, MediaProblem> {
        if url.len() > MAX_URL_BYTES {
            return Err(MediaProblem::BadUrl);
        }
        let url = Url::parse(url).map_err(|_| MediaProblem::BadUrl)?;
        let _socket = self.sockets.acquire(owner.id(), 1).await;
        let mut response = self.follow_redirects(url).await?;
        if !response.status().is_success() {
            return Err(MediaProblem::Status(response.status().as_u16()));
        }
        self.check_size(response.content_length().unwrap_or(0))?;
        let mut file = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(problem_of)? {
            self.check_size((file.len() + chunk.len()) as u64)?;
            budget.take_bytes(chunk.len())?;
            file.extend_from_slice(&chunk);
        }
        Ok(file)
    }

    async fn follow_redirects(&self, mut url: Url) -> Result<Response, MediaProblem> {
        for _ in 0..=MAX_REDIRECTS {
            self.hosts.check(&url)?;
            let request = self.client().get(url.clone());
            let request = request.header(
                ACCEPT,
                "image/png, image/jpeg, image/gif, image/webp, */*;q=0.1",
            );
            let response = request.send().await.map_err(problem_of)?;
            let location = response.headers().get(LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            let location = String::from_utf8_lossy(location.as_bytes());
            url = url.join(&location).map_err(|_| MediaProblem::BadUrl)?;
        }
        Err(MediaProblem::TooManyRedirects(MAX_REDIRECTS))
    }

    fn check_size(&self, bytes: u64) -> Result<(), MediaProblem> {
        if bytes > self.max_bytes.into() {
            return Err(MediaProblem::TooLarge(self.max_bytes));
        }
        Ok(())
    }

    fn client(&self) -> &Client {
        let builder = || {
            Client::builder()
                .dns_resolver(GuardedResolver(self.hosts.clone()))
                // A proxy would look the name up itself.
                .no_proxy()
                .redirect(Policy::none())
                .pool_max_idle_per_host(0)
                .user_agent(concat!("tokenweir/", env!("CARGO_PKG_VERSION")))
        };
        self.client.get_or_init(|| {
            builder().build().unwrap_or_else(|error| {
                tracing::warn!(?error, "no image can be fetched over HTTPS");
                let trusting_nobody = builder().tls_certs_only([]).build();
                trusting_nobody.expect("it reads no file")
            })
        })
    }
}

/// Gives the client only the allowed addresses of a name. So the address that is checked is the one that is connected to.
struct GuardedResolver(Arc<AllowedHosts>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let hosts = self.0.clone();
        Box::pin(async move {
            let name = name.as_str();
            let found = lookup_host((name, 0))
                .await
                .map_err(|_| MediaProblem::HostNotFound)?;
            let allowed: Vec<SocketAddr> = found
                .filter(|address| hosts.allows(name, address.ip()))
                .collect();
            if allowed.is_empty() {
                return Err(MediaProblem::HostNotAllowed.into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

fn problem_of(error: reqwest::Error) -> MediaProblem {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    let of_resolver = causes.find_map(|cause| cause.downcast_ref::<MediaProblem>());
    of_resolver
        .cloned()
        .unwrap_or(MediaProblem::ConnectionFailed)
}
