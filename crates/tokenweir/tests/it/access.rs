//! Keys, and the rules for browsers.

use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokenweir_standin::Dialect;

use crate::client::*;
use crate::model::TestModel;
use crate::rig::Rig;

async fn post_with(rig: &Rig, api: &str, name: &str, value: &str) -> Response {
    rig.request(Method::POST, api)
        .header(name, value)
        .json(&request(api, json!({})))
        .send()
        .await
        .unwrap()
}

#[tokio::test]
async fn all_but_the_health_checks_need_a_key() {
    let rig = Rig::start(&["--api-key", "first", "--api-key", "second"]).await;
    for api in APIS {
        for (name, value, status) in [
            ("authorization", "Bearer first", 200),
            ("authorization", "bearer second", 200),
            ("x-api-key", "second", 200),
            ("authorization", "Bearer firs", 401),
            ("authorization", "first", 401),
            ("x-api-key", "", 401),
        ] {
            assert_eq!(
                post_with(&rig, api, name, value).await.status(),
                status,
                "{name}: {value}"
            );
        }
    }
    for (path, status) in [
        ("/health", 200),
        ("/health/live", 200),
        ("/metrics", 401),
        ("/v1/models", 401),
        ("/x", 401),
    ] {
        assert_eq!(rig.get(path).await.status(), status, "{path}");
    }
    assert_eq!(
        body(rig.post(MESSAGES, &json!({})).await, 401).await["error"]["type"],
        "authentication_error"
    );
    assert_eq!(
        body(rig.post(CHAT, &json!({})).await, 401).await["error"]["code"],
        "invalid_api_key"
    );
}

#[tokio::test]
async fn each_key_has_its_own_part_of_an_engines_cache() {
    for dialect in [Dialect::Vllm, Dialect::VllmStock, Dialect::Sglang] {
        let rig = Rig::of(
            TestModel::tiny(),
            "qwen3",
            dialect,
            &["--api-key", "first,second"],
        )
        .await;
        let salt = async |key| {
            body(post_with(&rig, CHAT, "x-api-key", key).await, 200).await;
            let sent: Value = serde_json::from_slice(&rig.last_exchange().body).unwrap();
            sent["cache_salt"].as_str().unwrap().to_owned()
        };
        assert_eq!(salt("first").await, salt("first").await);
        assert_ne!(salt("first").await, salt("second").await);
    }
}

#[tokio::test]
async fn a_foreign_page_cannot_reach_an_open_server() {
    let rig = Rig::start(&["--allow-host", "proxy.test"]).await;
    let own_origin = format!("http://{}", rig.address);
    for (name, value, status) in [
        ("origin", own_origin.as_str(), 200),
        ("origin", "https://page.test", 403),
        ("origin", "http://localhost:1", 403),
        ("origin", "null", 403),
        ("host", "localhost:8000", 200),
        ("host", "[::1]:8000", 200),
        ("host", "Proxy.test", 200),
        ("host", "page.test", 403),
        ("host", "localhost.page.test", 403),
        ("host", "127.0.0.1.page.test", 403),
    ] {
        let response = post_with(&rig, CHAT, name, value).await;
        assert_eq!(response.status(), status, "{name}: {value}");
        assert!(
            !response
                .headers()
                .contains_key("access-control-allow-origin")
        );
    }
}

#[tokio::test]
async fn only_an_allowed_origin_gets_cors_headers() {
    let rig = Rig::start(&["--allow-origin", "https://page.test/", "--api-key", "key"]).await;
    let preflight = async |origin| {
        let request = rig.request(Method::OPTIONS, CHAT).header("origin", origin);
        let request = request.header("access-control-request-method", "POST");
        request
            .header("access-control-request-headers", "authorization")
            .send()
            .await
            .unwrap()
    };
    let allowed = preflight("https://page.test").await;
    assert_eq!(allowed.status(), 204);
    assert_eq!(
        allowed.headers()["access-control-allow-origin"],
        "https://page.test"
    );
    assert_eq!(
        allowed.headers()["access-control-allow-headers"],
        "authorization"
    );
    assert!(
        !preflight("https://other.test")
            .await
            .headers()
            .contains_key("access-control-allow-origin")
    );

    let without_key = post_with(&rig, CHAT, "origin", "https://page.test").await;
    assert_eq!(without_key.status(), 401);
    assert_eq!(
        without_key.headers()["access-control-allow-origin"],
        "https://page.test"
    );
}
