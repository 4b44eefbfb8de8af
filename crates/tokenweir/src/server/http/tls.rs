//! HTTPS, with a certificate that can be renewed while the server runs.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, RwLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

const READ_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(crate) struct TlsConfig {
    /// Serve HTTPS with this PEM certificate, followed by its chain. It is read again when it changes
    #[arg(
        long,
        env = "TOKENWEIR_TLS_CERT",
        value_name = "FILE",
        alias = "ssl-certfile",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM without a password
    #[arg(
        long,
        env = "TOKENWEIR_TLS_KEY",
        value_name = "FILE",
        alias = "ssl-keyfile",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
}

/// What new connections shake hands with.
pub(crate) struct Tls(RwLock<TlsAcceptor>);

#[derive(Clone)]
struct TlsFiles {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(PartialEq)]
struct TlsPem {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Tls {
    /// `None` if the server is to speak plain HTTP.
    pub(crate) fn start(config: &TlsConfig) -> Result<Option<Arc<Self>>> {
        let (Some(certificate), Some(key)) = (config.tls_cert.clone(), config.tls_key.clone())
        else {
            return Ok(None);
        };
        let files = TlsFiles { certificate, key };
        let pem = files.read()?;
        let tls = Arc::new(Self(files.acceptor(&pem)?.into()));
        tokio::spawn(follow(files, pem, Arc::downgrade(&tls)));
        Ok(Some(tls))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.read().unwrap().clone()
    }
}

/// Reading the files by their paths follows swapped links too, as in a mounted Secret.
async fn follow(files: TlsFiles, first: TlsPem, tls: Weak<Tls>) {
    let mut last = Ok(first);
    loop {
        sleep(READ_INTERVAL).await;
        let paths = files.clone();
        let read = spawn_blocking(move || paths.read().map_err(|error| format!("{error:#}")));
        let (Ok(current), Some(tls)) = (read.await, tls.upgrade()) else {
            return;
        };
        if current == last {
            continue;
        }
        let renewed = match &current {
            Ok(pem) => files.acceptor(pem).map_err(|error| format!("{error:#}")),
            Err(error) => Err(error.clone()),
        };
        match renewed {
            Ok(acceptor) => {
                *tls.0.write().unwrap() = acceptor;
                tracing::info!("the TLS certificate is renewed");
            }
            Err(error) => tracing::warn!(error, "keeping the TLS certificate as it is"),
        }
        last = current;
    }
}

impl TlsFiles {
    fn read(&self) -> Result<TlsPem> {
        let read = |path: &PathBuf| {
            let bytes =
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let without_bom = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            anyhow::Ok(without_bom.to_vec())
        };
        Ok(TlsPem {
            certificate: read(&self.certificate)?,
            key: read(&self.key)?,
        })
    }

    fn acceptor(&self, pem: &TlsPem) -> Result<TlsAcceptor> {
        let (certificate_path, key_path) = (self.certificate.display(), self.key.display());
        let chain = CertificateDer::pem_slice_iter(&pem.certificate).collect::<Result<Vec<_>, _>>();
        let chain = chain.unwrap_or_default();
        ensure!(
            !chain.is_empty(),
            "{certificate_path} has no certificate in PEM"
        );
        // The reader's error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&pem.key).ok();
        let key = key
            .with_context(|| format!("{key_path} has no private key in PEM without a password"))?;
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| {
                format!("cannot use the key {key_path} with the certificate {certificate_path}")
            })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}
