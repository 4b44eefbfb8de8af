//! What PgBouncer refuses. The rest of the suite runs behind it too.

use tokenweir_store::{Settings, Store};

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn what_pgbouncer_refuses_for_good_stops_the_start_and_names_the_setting() {
    let url = std::env::var("TOKENWEIR_TEST_POSTGRES").expect("run it under .ci/pgbouncer");
    let (server, _) = url.rsplit_once('/').unwrap();
    for (url, advice) in [
        (format!("{url}?options=-cwork_mem%3D1MB"), "`options`"),
        (format!("{server}/by_statement"), "`pool_mode`"),
        (url.replace("tokenweir@", "stranger@"), "`auth_file`"),
    ] {
        let opened = Store::open(&url.parse().unwrap(), Settings::default()).await;
        let error = opened.err().expect(&url).to_string();
        assert!(error.contains(advice), "{error}");
    }
}
