//! An image is kept once, comes back byte for byte, and goes with the last turn or item that has it.

use serde_json::json;
use tokenweir_store::Error;

use crate::harness::*;

const IMAGE_BYTES: usize = 100_000;

fn showing(id: &str, previous: Option<&str>, letter: char) -> Sample {
    let mut sample = Sample::new(id, previous);
    sample.input.push(picture("picture", letter, IMAGE_BYTES));
    sample
}

async fn images_in(database: &Database) -> i64 {
    database.number("SELECT count(*) FROM attachments").await
}

on_each_database!(an_image_is_kept_once_and_goes_with_its_last_holder);
async fn an_image_is_kept_once_and_goes_with_its_last_holder(database: Database) {
    let store = database.open().await;
    let first = showing("first", None, 'A').save(&store).await;
    let mut second = showing("second", Some("first"), 'A');
    second.input.push(picture("again", 'A', IMAGE_BYTES));
    let second = second.save(&store).await;
    let items = [
        picture("same", 'A', IMAGE_BYTES),
        picture("other", 'B', 2000),
    ];
    let list = serde_json::to_vec(&items).unwrap();
    let conversation = store.create_conversation(OWNER, b"{}", &list);
    let conversation = conversation.await.unwrap();
    assert_eq!(images_in(&database).await, 2);
    assert!(database.size().await < 2 * IMAGE_BYTES as i64);

    assert_eq!(store.input(OWNER, "second").await.unwrap(), second.input);
    assert_eq!(history_of(&store, conversation.id()).await, items);
    let chain = store.chain(OWNER, "second").await.unwrap();
    let counted = chain.bytes();
    let loaded = chain.load().await.unwrap().concat().len();
    assert!((loaded..loaded + 1000).contains(&counted));

    conversation.delete_item("other").await.unwrap();
    assert_eq!(images_in(&database).await, 1);
    store.delete(OWNER, "first").await.unwrap();
    conversation.delete().await.unwrap();
    assert_eq!(
        store.conversation(OWNER, "second").await.unwrap(),
        items_of([&first, &second])
    );
    store.delete(OWNER, "second").await.unwrap();
    assert_eq!(database.size().await, 0);
    let uses = "SELECT count(*) FROM attachment_uses";
    assert_eq!(database.number(uses).await, 0);
}

#[tokio::test]
async fn text_that_only_looks_like_an_image_comes_back_as_it_was() {
    let database = Database::sqlite();
    let store = database.open().await;
    let long = "é".repeat(2000);
    let mut sample = Sample::new("odd", None);
    sample.input = vec![
        json!(format!(";base64,{long}\"\n\u{2};base64,;base64,{long}\\")),
        json!({format!(";base64,{long}"): ";base64,"}),
        json!(vec![picture("small", 'A', 10); 3]),
    ];
    sample
        .input
        .extend((0..1100).map(|n| picture("many", 'C', 1024 + n)));
    let sample = sample.save(&store).await;
    assert_eq!(store.input(OWNER, "odd").await.unwrap(), sample.input);
}

#[tokio::test]
async fn two_owners_share_no_image() {
    let database = Database::sqlite();
    let store = database.open().await;
    let list = serde_json::to_vec(&[picture("picture", 'A', 2000)]).unwrap();
    for owner in ["alice", "bob"] {
        let created = store.create_conversation(owner, b"{}", &list);
        created.await.unwrap();
    }
    assert_eq!(images_in(&database).await, 2);
}

on_each_database!(a_bound_on_the_size_counts_images_and_spares_the_newest);
async fn a_bound_on_the_size_counts_images_and_spares_the_newest(database: Database) {
    const BOUND: u64 = 1 << 20;
    let store = database
        .open_with(|settings| settings.max_bytes = Some(BOUND))
        .await;
    for letter in 'A'..='Z' {
        for copy in 0..2 {
            let id = format!("{letter}{copy}");
            showing(&id, None, letter).save(&store).await;
        }
    }
    eventually(async || database.size().await.cast_unsigned() <= BOUND).await;
    assert_matches!(store.get(OWNER, "A0").await, Err(Error::NotFound));
    assert_eq!(status_of(&store, "W0").await, "completed");
}
