use futures_util::future::join_all;
use tokenweir_store::{Error, NewResponse};

use crate::harness::*;

on_each_database!(another_server_reads_a_response_byte_for_byte);
async fn another_server_reads_a_response_byte_for_byte(database: Database) {
    let (maker, reader) = tokio::join!(database.open(), database.open());
    let sample = Sample::new("a", None);
    let recording = sample.begin(&maker).await;
    assert_eq!(text_of(&reader, "a").await, sample.first());
    assert_matches!(
        reader.conversation(OWNER, "a").await,
        Err(Error::InProgress)
    );

    sample.finish(&recording).await.unwrap();
    assert_eq!(text_of(&reader, "a").await, sample.last());
    assert_eq!(reader.input(OWNER, "a").await.unwrap(), sample.input);
    let found = reader
        .items(OWNER, &["assistant_a", "unknown"])
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(found),
        [("assistant_a".to_owned(), sample.output[0].clone())]
    );
}

on_each_database!(only_its_owner_reaches_a_response);
async fn only_its_owner_reaches_a_response(database: Database) {
    let store = database.open().await;
    let sample = Sample::new("a", None).save(&store).await;
    for (owner, id) in [
        ("mallory", "a"),
        (OWNER, "b"),
        (OWNER, "a\0"),
        (OWNER, "' OR ''='"),
    ] {
        assert_matches!(store.get(owner, id).await, Err(Error::NotFound));
        assert_matches!(store.input(owner, id).await, Err(Error::NotFound));
        assert_matches!(store.conversation(owner, id).await, Err(Error::NotFound));
        assert_matches!(
            store.follow(owner, id, 0).await.map(drop),
            Err(Error::NotFound)
        );
        assert_matches!(store.cancel(owner, id).await, Err(Error::NotFound));
        assert_matches!(store.delete(owner, id).await, Err(Error::NotFound));
        assert!(
            store
                .items(owner, &[&format!("assistant_{id}")])
                .await
                .unwrap()
                .is_empty()
        );
    }
    assert_eq!(text_of(&store, "a").await, sample.last());
}

on_each_database!(a_write_that_fails_takes_no_other_with_it);
async fn a_write_that_fails_takes_no_other_with_it(database: Database) {
    let store = database.open().await;
    Sample::new("7", None).save(&store).await;
    let samples = Vec::from_iter((0..40).map(|id| Sample::new(&id.to_string(), None)));
    let results = join_all(samples.iter().map(|sample| sample.try_begin(&store))).await;
    let failed = Vec::from_iter((0..40).filter(|&id| results[id].is_err()));
    assert_eq!(failed, [7], "only the id that is taken");
}

on_each_database!(another_server_cancels_and_deletes_a_running_response);
async fn another_server_cancels_and_deletes_a_running_response(database: Database) {
    let (maker, other) = (database.open().await, database.open().await);
    for is_deleted in [false, true] {
        let sample = Sample::new(&format!("{is_deleted}"), None);
        let recording = sample.begin(&maker).await;
        let make = async {
            recording.cancelled().await;
            sample.finish(&recording).await.unwrap();
        };
        let stop = async {
            if is_deleted {
                other.delete(OWNER, &sample.id).await.unwrap();
                assert_matches!(maker.get(OWNER, &sample.id).await, Err(Error::NotFound));
            } else {
                other.cancel(OWNER, &sample.id).await.unwrap();
                assert_eq!(text_of(&other, &sample.id).await, sample.last());
            }
        };
        tokio::join!(make, stop);
    }
}

on_each_database!(a_response_without_events_cannot_be_followed);
async fn a_response_without_events_cannot_be_followed(database: Database) {
    let store = database.open().await;
    let recording = store
        .begin(NewResponse::new(OWNER, "a", b"{}"))
        .await
        .unwrap();
    recording.append(b"data: {}\n\n");
    recording
        .finish(br#"{"output":[]}"#, b"data: {}\n\n")
        .await
        .unwrap();
    assert_matches!(
        store.follow(OWNER, "a", 0).await.map(drop),
        Err(Error::NoEvents)
    );
    assert_eq!(database.number("SELECT count(*) FROM events").await, 0);
}
