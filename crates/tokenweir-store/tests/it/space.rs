//! A bound on the size, space that comes back, and a disk that is full.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use tokenweir_store::{Error, Store};

use crate::harness::*;
use crate::schema::FIXTURES;

fn file_of(database: &Database) -> PathBuf {
    database.folder.path().join("store.db")
}

fn file_size(database: &Database) -> u64 {
    fs::metadata(file_of(database)).unwrap().len()
}

on_each_database!(past_its_bound_a_store_loses_its_oldest_responses_and_no_running_one);
async fn past_its_bound_a_store_loses_its_oldest_responses_and_no_running_one(database: Database) {
    const BOUND: u64 = 2 << 20;
    let store = database
        .open_with(|settings| settings.max_bytes = Some(BOUND))
        .await;
    let _running = Sample::new("running", None).begin(&store).await;
    for id in 10..50 {
        Sample::of_size(id, 200_000).save(&store).await;
    }
    eventually(async || database.size().await.cast_unsigned() <= BOUND).await;
    assert_matches!(store.get(OWNER, "10").await, Err(Error::NotFound));
    for id in 44..50 {
        assert_eq!(status_of(&store, &id.to_string()).await, "completed");
    }
    assert_eq!(status_of(&store, "running").await, "in_progress");
}

#[tokio::test]
async fn a_new_file_and_one_of_the_first_release_shrink_after_removals() {
    let (new, old) = (Database::sqlite(), Database::sqlite());
    fs::copy(format!("{FIXTURES}/version-1.sqlite"), file_of(&old)).unwrap();
    for database in [new, old] {
        let store = database.open().await;
        Sample::of_size("large", 3 << 20).save(&store).await;
        let kept = Sample::new("kept", None).save(&store).await;
        assert!(file_size(&database) > 3 << 20);
        store.delete(OWNER, "large").await.unwrap();
        eventually(async || file_size(&database) < 1 << 20).await;
        assert_eq!(text_of(&store, "kept").await, kept.last());
    }
}

/// Saves responses until the store is full, and gives their ids.
async fn fill(store: &Store, bytes_each: usize) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let sample = Sample::of_size(rand::random::<u64>(), bytes_each);
        match sample.try_begin(store).await {
            Ok(recording) => sample.finish(&recording).await.unwrap(),
            Err(Error::Full) => return ids,
            Err(error) => panic!("{error}"),
        }
        ids.push(sample.id);
    }
}

/// Takes all the space that is left, as another program might.
fn fill_disk(database: &Database) {
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(database.folder.path().join("other"))
        .unwrap();
    let error = io::copy(&mut io::repeat(1).take(64 << 20), &mut file).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

#[tokio::test]
#[ignore = "needs a small disk"]
async fn a_full_disk_can_be_freed() {
    let disk = std::env::var("TOKENWEIR_TEST_SMALL_DISK").expect("run it under .ci/small-disk");
    for bytes_each in [150_000, 1_200_000, 2_500_000] {
        let folder = tempfile::tempdir_in(&disk).unwrap();
        let url = format!("sqlite://{}/store.db", folder.path().display());
        let database = Database { url, folder };
        let store = database.open().await;

        let first = fill(&store, bytes_each).await;
        assert!(fs4::available_space(&disk).unwrap() > 1 << 20);
        fill_disk(&database);
        assert_eq!(status_of(&store, &first[0]).await, "completed");
        for id in &first {
            store.delete(OWNER, id).await.unwrap();
        }
        assert!(!fill(&store, 150_000).await.is_empty());

        database
            .execute("UPDATE responses SET expires_at = 1")
            .await;
        fill_disk(&database);
        let restarted = database.open().await;
        eventually(async || file_size(&database) < 200_000).await;
        // The other program now has more of the disk than the store leaves free.
        fs::remove_file(database.folder.path().join("other")).unwrap();
        Sample::new("again", None).save(&restarted).await;
        tokio::join!(store.close(), restarted.close());
    }
}
