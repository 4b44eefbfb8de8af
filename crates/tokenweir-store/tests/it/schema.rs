use std::fs;

use tokenweir_store::{Error, Location, Settings, Store};

use crate::harness::*;

pub(crate) const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Run this once for each new version of the schema. The files of earlier versions never change.
#[tokio::test]
#[ignore = "writes a fixture"]
async fn write_the_fixture_of_this_version() {
    let database = Database::sqlite();
    let store = database
        .open_with(|settings| settings.retention = std::time::Duration::MAX)
        .await;
    Sample::new("deleted", None).save(&store).await;
    Sample::new("ended", Some("deleted")).save(&store).await;
    store.delete(OWNER, "deleted").await.unwrap();
    let picture = serde_json::to_vec(&[picture("picture", 'A', 2000)]).unwrap();
    let created = store.create_conversation(OWNER, b"{}", &picture);
    created.await.unwrap();
    let _recording = Sample::new("cut off", None).begin(&store).await;
    let version = database
        .number("SELECT max(version) FROM schema_version")
        .await;
    database
        .execute(&format!(
            "PRAGMA page_size = 512; VACUUM INTO '{FIXTURES}/version-{version}.sqlite'"
        ))
        .await;
}

#[tokio::test]
async fn the_database_of_every_version_opens() {
    let current = Database::sqlite();
    current.open().await;
    for version in 1..=current
        .number("SELECT max(version) FROM schema_version")
        .await
    {
        let database = Database::sqlite();
        fs::copy(
            format!("{FIXTURES}/version-{version}.sqlite"),
            database.folder.path().join("store.db"),
        )
        .unwrap();
        let store = database.open().await;
        let (deleted, ended) = (
            Sample::new("deleted", None),
            Sample::new("ended", Some("deleted")),
        );
        assert_eq!(status_of(&store, "cut off").await, "failed");
        assert_eq!(text_of(&store, "ended").await, ended.last());
        assert_eq!(
            events_of(&store, "ended", 0).await,
            ended.event(0) + &ended.terminal_event()
        );
        assert_eq!(
            store
                .items(OWNER, &["assistant_ended"])
                .await
                .unwrap()
                .len(),
            1
        );
        let new = Sample::new("new", Some("ended")).save(&store).await;
        assert_eq!(
            store.conversation(OWNER, "new").await.unwrap(),
            items_of([&deleted, &ended, &new])
        );
        if version >= 2 {
            let mut connection = database.connect_to_sqlite().await;
            let id = sqlx::query_scalar("SELECT id FROM conversations");
            let id: String = id.fetch_one(&mut connection).await.unwrap();
            assert_eq!(
                history_of(&store, &id).await,
                [picture("picture", 'A', 2000)]
            );
        }
    }
}

on_each_database!(a_newer_schema_is_refused);
async fn a_newer_schema_is_refused(database: Database) {
    database.open().await.close().await;
    database
        .execute("INSERT INTO schema_version (version) VALUES (99)")
        .await;
    let error = Store::open(&database.url.parse().unwrap(), Settings::default())
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("schema version 99"), "{error}");
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_and_left_alone() {
    let database = Database::sqlite();
    let (path, text) = (
        database.folder.path().join("store.db"),
        "my notes\n".repeat(100),
    );
    fs::write(&path, &text).unwrap();
    let error = Store::open(&database.url.parse().unwrap(), Settings::default())
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("not a database"), "{error}");
    assert_eq!(fs::read_to_string(path).unwrap(), text);
}

#[tokio::test]
async fn any_path_gets_a_private_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new folder/100%20 é?#.db");
    let store = Store::open(
        &path.to_str().unwrap().parse().unwrap(),
        Settings::default(),
    )
    .await
    .unwrap();
    store.close().await;
    let file = fs::metadata(path).unwrap();
    assert!(file.len() > 0);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file) & 0o777, 0o600);
}

#[test]
fn a_password_is_never_shown() {
    let shown = |text: &str| format!("{:?}", text.parse::<Location>());
    assert_eq!(
        shown("postgresql://me:hunter2@db:5433/app?sslmode=require"),
        "Ok(postgres://db:5433/app)"
    );
    for text in [
        "postgres://db/app?password=hunter2",
        "postgres://me:1/hunter2@db/app",
        "postgres://me:1?hunter2@db/app",
        "postgres://me:hunter2#@db/app",
        "mysql://me:hunter2@db/app",
        "host=db password=hunter2",
    ] {
        assert!(!shown(text).contains("hunter2"), "{}", shown(text));
    }
}

#[cfg(unix)]
#[test]
fn sqlite_locations_may_be_urls_or_paths() {
    for text in [
        "sqlite:/data/a.db",
        "sqlite:///data/a.db",
        "sqlite:///data/a.db?mode=rwc",
        "/data/a.db",
    ] {
        assert_eq!(
            text.parse::<Location>().unwrap().to_string(),
            "sqlite:/data/a.db"
        );
    }
    assert_matches!(
        "sqlite::memory:".parse::<Location>(),
        Err(Error::Location(_))
    );
}
