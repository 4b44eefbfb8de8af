//! HTTPS.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use reqwest::{Certificate, Client};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::client_async;

use crate::cli::run;
use crate::client::{CHAT, Completion, events, streamed};
use crate::rig::{Rig, Server, eventually};

type Identity = rcgen::CertifiedKey<rcgen::KeyPair>;

fn identity() -> Identity {
    rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap()
}

/// Writes the files as an editor on Windows would, and gives their paths.
fn write(folder: &Path, certificate: &Identity, key: &Identity) -> [String; 2] {
    [
        ("cert", certificate.cert.pem()),
        ("key", key.signing_key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        fs::write(
            folder.join(name),
            format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        )
        .unwrap();
        folder.join(name).to_str().unwrap().to_owned()
    })
}

fn trusting(identity: &Identity) -> Client {
    let root = Certificate::from_der(identity.cert.der()).unwrap();
    let builder = Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.tls_certs_only([root]).build().unwrap()
}

async fn with_tls(rig: &Rig, [certificate, key]: &[String; 2], more: &[&str]) -> Server {
    let (model, engine) = (
        rig.model.folder.path().to_str().unwrap(),
        rig.engine.address(),
    );
    let args = [
        model,
        "--engine",
        &engine,
        "--tls-cert",
        certificate,
        "--tls-key",
        key,
    ];
    let server = Server::start(&[&args, more].concat()).await;
    server.log_with("worker joined").await;
    server
}

#[tokio::test]
async fn streams_and_websockets_work_over_tls() {
    let (rig, folder, identity) = (Rig::start(&[]).await, TempDir::new().unwrap(), identity());
    let server = with_tls(&rig, &write(folder.path(), &identity, &identity), &[]).await;
    let url = format!("https://{}{CHAT}", server.address);
    assert!(server.greeting.contains(&url), "{}", server.greeting);
    let long = "Hello world. ".repeat(300) + "End";
    rig.say(&long);
    let reply = trusting(&identity)
        .post(url)
        .json(&streamed(CHAT))
        .send()
        .await
        .unwrap();
    assert_eq!(
        Completion::fold(&events(reply).await).choices[0].content,
        long
    );
    assert!(
        server
            .request(reqwest::Method::GET, "/health")
            .send()
            .await
            .is_err()
    );

    rig.say("Hi");
    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into());
    let config = config
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap();
    let connector = TlsConnector::from(Arc::new(
        config.with_root_certificates(roots).with_no_client_auth(),
    ));
    let stream = connector.connect("127.0.0.1".try_into().unwrap(), server.connect("").await);
    let url = format!("wss://{}/v1/responses", server.address);
    let (mut socket, _) = client_async(url, stream.await.unwrap()).await.unwrap();
    let turn = json!({"type": "response.create", "input": "Hi"}).to_string();
    socket.send(turn.into()).await.unwrap();
    while !socket
        .next()
        .await
        .unwrap()
        .unwrap()
        .to_string()
        .contains("response.completed")
    {}
}

#[tokio::test]
async fn a_renewed_certificate_is_used_and_a_wrong_one_is_not() {
    let (rig, folder) = (Rig::start(&[]).await, TempDir::new().unwrap());
    let (old, new) = (identity(), identity());
    let server = with_tls(&rig, &write(folder.path(), &old, &old), &[]).await;
    let url = format!("https://{}/health", server.address);
    let is_served_with = async |identity| trusting(identity).get(&url).send().await.is_ok();
    write(folder.path(), &new, &old);
    server.log_with("keeping the TLS certificate").await;
    assert!(is_served_with(&old).await && !is_served_with(&new).await);
    write(folder.path(), &new, &new);
    eventually(async || is_served_with(&new).await).await;
}

#[tokio::test]
async fn a_client_that_never_shakes_hands_is_dropped() {
    let (rig, folder, identity) = (Rig::start(&[]).await, TempDir::new().unwrap(), identity());
    let files = write(folder.path(), &identity, &identity);
    let server = with_tls(&rig, &files, &["--client-timeout", "0.1"]).await;
    let mut silent = server.connect("").await;
    let closed = tokio::time::timeout(crate::rig::PATIENCE, silent.read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn wrong_files_stop_the_start_and_are_named() {
    let (rig, folder) = (Rig::start(&[]).await, TempDir::new().unwrap());
    let [certificate, key] = &write(folder.path(), &identity(), &identity());
    let (model, engine) = (
        rig.model.folder.path().to_str().unwrap(),
        rig.engine.address(),
    );
    for (flags, cause) in [
        (&["--tls-cert", certificate][..], "--tls-key"),
        (
            &["--tls-cert", key, "--tls-key", key],
            "key has no certificate",
        ),
        (
            &["--tls-cert", certificate, "--tls-key", certificate],
            "cert has no private key",
        ),
        (
            &["--ssl-certfile", certificate, "--ssl-keyfile", key],
            "cannot use the key",
        ),
        (
            &["--tls-cert", "absent", "--tls-key", key],
            "cannot read absent",
        ),
    ] {
        let args = [
            &[
                "serve", model, "--port", "0", "--store", "none", "--engine", &engine,
            ],
            flags,
        ]
        .concat();
        let error = run(&args, "").await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
