//! API keys and TLS.

use std::sync::Arc;
use std::{env, fs};

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokenweir_engine::WorkerState;
use tokenweir_standin::{Config, StandIn};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::fixture::*;

#[tokio::test]
async fn a_worker_joins_only_with_its_key() {
    for_each_dialect(async |dialect| {
        let engine = saying(
            "hi",
            Config {
                api_key: Some("right".into()),
                ..config(dialect)
            },
        )
        .await;
        for key in [None, Some("wrong"), Some("right\n")] {
            let mut options = options([&engine]);
            options.api_key = key.map(Into::into);
            let answer = run(&pool_with(options).await, request(PROMPT)).await;
            let answer = answer.map_or_else(|error| error.to_string(), |outcome| outcome.text);
            assert!(
                if key == Some("right\n") {
                    answer == "hi"
                } else {
                    answer.contains("API key")
                },
                "{answer}"
            );
        }
    })
    .await;
}

/// Puts TLS with a new certificate in front of an engine. Returns its address, and the certificate as PEM.
async fn behind_tls(engine: &StandIn) -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut tls = builder
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    tls.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let (acceptor, port) = (TlsAcceptor::from(Arc::new(tls)), engine.port());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                copy_bidirectional(
                    &mut handshake.await?,
                    &mut TcpStream::connect(("127.0.0.1", port)).await?,
                )
                .await
            });
        }
    });
    (
        format!("{}={url}", engine.address().split_once('=').unwrap().0),
        identity.cert.pem(),
    )
}

#[tokio::test]
async fn tls_trusts_the_systems_certificates_and_no_others() {
    // The roots come from the environment, which only a process of the test's own may change.
    let roots = tempfile::NamedTempFile::new().unwrap();
    if !is_in_own_process("access::tls_", |command| {
        command
            .env("SSL_CERT_FILE", roots.path())
            .env_remove("SSL_CERT_DIR");
    }) {
        return;
    }
    let roots = env::var_os("SSL_CERT_FILE").unwrap();
    for dialect in tokenweir_standin::Dialect::ALL {
        let engine = saying("hi", config(dialect)).await;
        let ((trusted, certificate), (stranger, _)) =
            (behind_tls(&engine).await, behind_tls(&engine).await);
        fs::write(&roots, certificate).unwrap();
        let mut options = options([]);
        options.engines = vec![trusted.parse().unwrap(), stranger.parse().unwrap()];
        let pool = pool_with(options).await;
        assert_eq!(
            states(&pool),
            [WorkerState::Up, WorkerState::Down],
            "{dialect:?}"
        );
        assert_eq!(run(&pool, request(PROMPT)).await.unwrap().text, "hi");
    }
}
