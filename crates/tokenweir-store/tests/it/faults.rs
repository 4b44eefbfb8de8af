use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::Value;
use sqlx::Executor;
use tokenweir_store::{Error, NewResponse, Settings};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::harness::*;

fn short_lease(settings: &mut Settings) {
    settings.lease = Duration::from_millis(500);
}

fn last_event(events: &str) -> Value {
    serde_json::from_str(events.rsplit_once("data: ").unwrap().1).unwrap()
}

on_each_database!(the_response_of_a_server_that_is_gone_reads_as_failed);
async fn the_response_of_a_server_that_is_gone_reads_as_failed(database: Database) {
    let (maker, other) = (
        database.open_with(short_lease).await,
        database.open_with(short_lease).await,
    );
    let (sample, unwanted) = (Sample::new("a", None), Sample::new("b", None));
    let recordings = [sample.begin(&maker).await, unwanted.begin(&maker).await];
    recordings[0].append(sample.event(0).as_bytes());
    Box::pin(other.follow(OWNER, "a", 0).await.unwrap())
        .next()
        .await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(
        status_of(&other, "a").await,
        "in_progress",
        "its server is alive"
    );

    // As if its server died before it could act on a cancellation.
    database
        .execute("UPDATE responses SET cancel_asked = 1 WHERE id = 'b'")
        .await;
    maker.close().await;
    let events = events_of(&other, "a", 0).await;
    assert!(events.starts_with(&sample.event(0)));
    let ending = last_event(&events);
    assert_eq!(
        (&ending["type"], &ending["sequence_number"]),
        (&"response.failed".into(), &1.into())
    );
    assert_eq!(ending["response"]["error"]["code"], "server_error");
    assert_eq!(ending["response"].to_string(), text_of(&other, "a").await);
    assert_eq!(
        last_event(&events_of(&other, "a", 9).await)["sequence_number"],
        9
    );

    other.cancel(OWNER, "b").await.unwrap();
    assert_eq!(status_of(&other, "b").await, "cancelled");
    assert_eq!(
        last_event(&events_of(&other, "b", 0).await)["code"],
        "response_cancelled"
    );
}

on_each_database!(a_recording_that_is_dropped_reads_as_failed);
async fn a_recording_that_is_dropped_reads_as_failed(database: Database) {
    let store = database.open_with(short_lease).await;
    drop(Sample::new("a", None).begin(&store).await);
    eventually(async || status_of(&store, "a").await == "failed").await;
}

on_each_database!(a_response_that_was_given_up_stays_failed);
async fn a_response_that_was_given_up_stays_failed(database: Database) {
    let store = database.open().await;
    let sample = Sample::new("a", None);
    let recording = sample.begin(&store).await;
    database
        .execute("UPDATE responses SET state = 'abandoned'")
        .await;
    assert_matches!(sample.finish(&recording).await, Err(Error::Abandoned));
    assert_eq!(status_of(&store, "a").await, "failed");
}

#[tokio::test]
async fn a_locked_sqlite_file_fails_writes_until_it_is_free() {
    let database = Database::sqlite();
    let store = database.open().await;
    let sample = Sample::new("a", None).save(&store).await;
    let mut locker = database.connect_to_sqlite().await;
    locker.execute("BEGIN IMMEDIATE").await.unwrap();
    assert_matches!(
        Sample::new("b", None).try_begin(&store).await.map(drop),
        Err(Error::Unavailable(_))
    );
    assert_eq!(text_of(&store, "a").await, sample.last());
    locker.execute("ROLLBACK").await.unwrap();
    Sample::new("c", None).save(&store).await;
}

#[tokio::test]
async fn a_write_that_was_given_up_is_not_made_once_the_database_is_free() {
    let database = Database::sqlite();
    let store = database.open().await;
    let mut locker = database.connect_to_sqlite().await;
    locker.execute("BEGIN IMMEDIATE").await.unwrap();
    let sample = Sample::new("a", None);
    assert!(
        tokio::time::timeout(Duration::from_millis(200), sample.try_begin(&store))
            .await
            .is_err()
    );
    locker.execute("ROLLBACK").await.unwrap();
    Sample::new("b", None).save(&store).await;
    assert_matches!(store.get(OWNER, "a").await, Err(Error::NotFound));
}

on_each_database!(a_crowd_of_deletes_is_no_outage_and_holds_up_no_other_owner);
async fn a_crowd_of_deletes_is_no_outage_and_holds_up_no_other_owner(database: Database) {
    const CROWD: usize = 300;
    let store = database.open().await;
    let samples = join_all((0..CROWD).map(|id| Sample::of_size(id, 0).save(&store))).await;
    let deleted = AtomicUsize::new(0);
    let crowd = join_all(samples.iter().map(async |sample| {
        store.delete(OWNER, &sample.id).await.unwrap();
        deleted.fetch_add(1, Relaxed);
    }));
    let other = async {
        let body = br#"{"output":[]}"#;
        let recording = store.begin(NewResponse::new("bob", "own", body)).await;
        recording.unwrap().finish(body, b"").await.unwrap();
        store.delete("bob", "own").await.unwrap();
        deleted.load(Relaxed)
    };
    let (_, deleted_meanwhile) = tokio::join!(biased; crowd, other);
    assert!(deleted_meanwhile < CROWD / 2, "{deleted_meanwhile}");
    assert_eq!(database.size().await, 0);
}

on_each_database!(damaged_responses_do_not_stop_the_expiry_of_others);
async fn damaged_responses_do_not_stop_the_expiry_of_others(database: Database) {
    let store = database.open().await;
    for id in 0..8 {
        Sample::of_size(id, 0).save(&store).await;
    }
    store.close().await;
    database
        .execute(
            "CREATE TABLE stray (response TEXT REFERENCES responses (id)); INSERT INTO stray VALUES ('0'), ('5');
             UPDATE responses SET expires_at = 1",
        )
        .await;
    if database.url.starts_with("sqlite") {
        let not_text = "PRAGMA foreign_keys = OFF; UPDATE responses SET id = CAST(x'32ff' AS TEXT) WHERE id = '2'";
        database.execute(not_text).await;
    }
    let _store = database.open().await;
    let whole = "SELECT count(*) FROM responses WHERE id IN ('1', '2', '3', '4', '6', '7')";
    eventually(async || database.number(whole).await == 0).await;
}

#[tokio::test]
async fn a_chain_that_leads_back_to_itself_is_refused() {
    let database = Database::sqlite();
    let store = database.open().await;
    Sample::of_size("a", 1 << 20).save(&store).await;
    database.execute("UPDATE turns SET previous = id").await;
    assert_matches!(store.conversation(OWNER, "a").await, Err(Error::TooLong));
}

/// Relays a port to PostgreSQL until the set is dropped, which cuts every connection.
fn relay(listener: TcpListener, server: String) -> JoinSet<()> {
    JoinSet::from_iter([async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&server).await.unwrap();
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    }])
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_may_be_down_at_the_start_and_restart_later() {
    let mut database = Database::postgres().await;
    let url = url::Url::parse(&database.url).unwrap();
    let server = url[url::Position::BeforeHost..url::Position::AfterPort].to_owned();
    // Bound but not listening, so the port stays ours and refuses connections.
    let port = bind(([127, 0, 0, 1], 0).into());
    let address = port.local_addr().unwrap();
    database.url = database.url.replace(&server, &address.to_string());
    let start = || relay(bind(address).listen(64).unwrap(), server.clone());

    let (store, other) = tokio::join!(
        database.open_with(short_lease),
        database.open_with(short_lease)
    );
    let sample = Sample::new("a", None);
    assert_matches!(
        sample.try_begin(&store).await.map(drop),
        Err(Error::Unavailable(_))
    );

    let mut running = start();
    let recording = sample.begin(&store).await;
    let followed = other.follow(OWNER, "a", 0).await.unwrap();
    running.shutdown().await;
    recording.append(sample.event(0).as_bytes());
    let restart = async {
        tokio::time::sleep(Duration::from_secs(4)).await;
        start()
    };
    let (finished, followed, _running) = tokio::join!(
        sample.finish(&recording),
        futures_util::TryStreamExt::try_concat(followed),
        restart
    );
    finished.unwrap();
    assert_eq!(
        followed.unwrap(),
        (sample.event(0) + &sample.terminal_event()).as_bytes()
    );
}
