//! Conversations, and the token ids that they and chains keep.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokenweir_store::{Error, ItemOrder, NewResponse, Recording, Store, StoredConversation};

use crate::harness::*;

fn list(items: &[Value]) -> Vec<u8> {
    serde_json::to_vec(items).unwrap()
}

fn with_ids(ids: &[&str]) -> Vec<Value> {
    Vec::from_iter(ids.iter().map(|id| json!({"id": id, "text": ODD_TEXT})))
}

async fn create(store: &Store, ids: &[&str]) -> StoredConversation {
    let items = list(&with_ids(ids));
    let created = store.create_conversation(OWNER, br#"{"a":"b"}"#, &items);
    created.await.unwrap()
}

async fn begin_in(store: &Store, conversation: &StoredConversation, sample: &Sample) -> Recording {
    let first = sample.first();
    let mut new = NewResponse::new(OWNER, &sample.id, first.as_bytes());
    (new.input, new.conversation) = (&sample.input, Some(conversation));
    store.begin(new).await.unwrap()
}

async fn finish_in(recording: &Recording, conversation: &StoredConversation, sample: &Sample) {
    let (input, last) = (list(&sample.input), sample.last());
    let finished = recording.finish_in(conversation, &input, last.as_bytes(), b"");
    finished.await.unwrap();
}

on_each_database!(paging_ends_whatever_the_ids);
async fn paging_ends_whatever_the_ids(database: Database) {
    let store = database.open().await;
    let long = "x".repeat(10_000);
    let conversation = create(&store, &["a", "twice", "\0", "twice", &long]).await;
    for (order, after, expected, has_more) in [
        (ItemOrder::Ascending, None, &["a", "twice"][..], true),
        (ItemOrder::Ascending, Some("\0"), &["twice", &long], false),
        (ItemOrder::Ascending, Some("twice"), &[&long], false),
        (ItemOrder::Ascending, Some(&long), &[], false),
        (ItemOrder::Descending, None, &[&long, "twice"], true),
        (ItemOrder::Descending, Some("twice"), &["a"], false),
    ] {
        let page = conversation.page(order, after, 2).await.unwrap();
        assert_eq!(page.has_more(), has_more, "{order:?} {after:?}");
        let (bytes, items) = (page.bytes(), page.load().await.unwrap());
        let expected = with_ids(expected).into_iter();
        assert_eq!(
            items,
            Vec::from_iter(expected.map(|item| item.to_string().into_bytes()))
        );
        assert_eq!(bytes, items.concat().len());
    }
    conversation.delete_item("twice").await.unwrap();
    assert_matches!(conversation.delete_item("twice").await, Err(Error::NoItem));
    assert_eq!(
        history_of(&store, conversation.id()).await,
        with_ids(&["a", "\0", &long])
    );
}

on_each_database!(items_that_two_servers_add_at_once_never_interleave);
async fn items_that_two_servers_add_at_once_never_interleave(database: Database) {
    let stores = [database.open().await, database.open().await];
    let id = create(&stores[0], &[]).await.id().to_owned();
    let add = async |number: usize| {
        let conversation = stores[number % 2].find_conversation(OWNER, &id).await;
        let items = list(&vec![json!({"id": number.to_string()}); 3]);
        conversation.unwrap().add_items(&items).await.unwrap();
    };
    join_all((0..20).map(add)).await;
    let items = history_of(&stores[1], &id).await;
    assert_eq!(items.len(), 60);
    assert!(
        items
            .chunks(3)
            .all(|added| added[0] == added[1] && added[1] == added[2])
    );
}

on_each_database!(a_response_joins_its_conversation_once_and_a_chain_from_it_has_what_it_saw);
async fn a_response_joins_its_conversation_once_and_a_chain_from_it_has_what_it_saw(
    database: Database,
) {
    let store = database.open().await;
    let conversation = create(&store, &["seen"]).await;
    let sample = Sample::new("first", None);
    let mut recording = begin_in(&store, &conversation, &sample).await;
    let unseen = with_ids(&["unseen"]);
    conversation.add_items(&list(&unseen)).await.unwrap();
    recording.keep_token_ids(vec![0, 1]);
    // As when the answer to a commit is lost.
    for _ in 0..2 {
        finish_in(&recording, &conversation, &sample).await;
    }
    assert_eq!(
        history_of(&store, conversation.id()).await,
        [with_ids(&["seen"]), unseen, items_of([&sample])].concat()
    );

    let without_ids = Sample::new("second", Some("first")).save(&store).await;
    let third = Sample::new("third", Some("second"));
    let mut recording = third.begin(&store).await;
    recording.keep_token_ids(vec![2]);
    third.finish(&recording).await.unwrap();
    assert_eq!(
        store.conversation(OWNER, "third").await.unwrap(),
        [
            with_ids(&["seen"]),
            items_of([&sample, &without_ids, &third])
        ]
        .concat()
    );
    let chain = store.chain(OWNER, "third").await.unwrap();
    assert_eq!(chain.token_ids().await.unwrap(), [vec![0, 1], vec![2]]);
    let found = store
        .find_conversation(OWNER, conversation.id())
        .await
        .unwrap();
    let history = found.history().await.unwrap();
    assert_eq!(history.token_ids().await.unwrap(), [[0, 1]]);

    conversation.delete().await.unwrap();
    assert_matches!(
        store.conversation(OWNER, "third").await,
        Err(Error::NoConversation)
    );
}

on_each_database!(a_conversation_that_is_deleted_under_a_response_keeps_nothing);
async fn a_conversation_that_is_deleted_under_a_response_keeps_nothing(database: Database) {
    let store = database.open().await;
    let conversation = create(&store, &["a"]).await;
    let mut sample = Sample::new("late", None);
    sample.input.push(picture("picture", 'A', 2000));
    let recording = begin_in(&store, &conversation, &sample).await;
    conversation.clone().delete().await.unwrap();
    finish_in(&recording, &conversation, &sample).await;
    assert_eq!(status_of(&store, "late").await, "completed");
    assert_matches!(
        conversation.add_items(b"[]").await,
        Err(Error::NoConversation)
    );
    store.delete(OWNER, "late").await.unwrap();
    assert_eq!(database.size().await, 0);
}

on_each_database!(a_conversation_is_its_owners_until_it_expires);
async fn a_conversation_is_its_owners_until_it_expires(database: Database) {
    let store = database.open().await;
    let id = create(&store, &["a"]).await.id().to_owned();
    let find = async |store: &Store, owner| store.find_conversation(owner, &id).await;
    assert_matches!(
        find(&store, "bob").await.map(drop),
        Err(Error::NoConversation)
    );

    // The retention of the server that changes it last is the one that counts.
    let brief = database
        .open_with(|settings| settings.retention = Duration::from_millis(1))
        .await;
    let mut conversation = find(&brief, OWNER).await.unwrap();
    assert_eq!(conversation.metadata(), br#"{"a":"b"}"#);
    conversation.set_metadata(b"{}".into()).await.unwrap();
    eventually(async || database.size().await == 0).await;
    assert_matches!(
        find(&store, OWNER).await.map(drop),
        Err(Error::NoConversation)
    );
}

on_each_database!(a_history_that_was_never_stored_lives_as_long_as_the_response_after_it);
async fn a_history_that_was_never_stored_lives_as_long_as_the_response_after_it(
    database: Database,
) {
    let store = database.open().await;
    let earlier = [
        list(&with_ids(&["a", "b"])),
        list(&[]),
        list(&with_ids(&["c"])),
    ];
    let sample = Sample::new("stored", None);
    let first = sample.first();
    let mut new = NewResponse::new(OWNER, &sample.id, first.as_bytes());
    (new.input, new.unstored_history) = (&sample.input, &earlier);
    sample
        .finish(&store.begin(new).await.unwrap())
        .await
        .unwrap();
    assert_eq!(store.input(OWNER, "stored").await.unwrap(), sample.input);
    assert_eq!(
        store.conversation(OWNER, "stored").await.unwrap(),
        [with_ids(&["a", "b", "c"]), items_of([&sample])].concat()
    );
    store.delete(OWNER, "stored").await.unwrap();
    assert_eq!(database.size().await, 0);
}

on_each_database!(an_owner_hands_over_more_than_one_batch_and_nothing_of_anothers);
async fn an_owner_hands_over_more_than_one_batch_and_nothing_of_anothers(database: Database) {
    let store = database.open().await;
    store.hand_over("alice", "team").await.unwrap();
    let rows = (0..900).map(|n| {
        format!(
            "('c{n}', '{}', 0, {}, 0, '')",
            ["alice", "bob"][n % 2],
            i64::MAX
        )
    });
    let rows = Vec::from_iter(rows).join(",");
    database
        .execute(&format!("INSERT INTO conversations VALUES {rows}"))
        .await;
    store.hand_over("alice", "team").await.unwrap();
    for (owner, count) in [("alice", 0), ("team", 450), ("bob", 450)] {
        let query = format!("SELECT count(*) FROM conversations WHERE owner = '{owner}'");
        assert_eq!(database.number(&query).await, count);
    }
}

on_each_database!(token_ids_are_loaded_from_the_last_that_stand_alone);
async fn token_ids_are_loaded_from_the_last_that_stand_alone(database: Database) {
    let store = database.open().await;
    let alone = tokenweir_store::STANDALONE_IDS;
    let kept = [vec![alone, 0], vec![1], vec![alone, 2], vec![3]];
    let (names, mut previous) = (["a", "b", "c", "d"], None);
    for (name, ids) in names.into_iter().zip(&kept) {
        let sample = Sample::new(name, previous.replace(name));
        let mut recording = sample.begin(&store).await;
        recording.keep_token_ids(ids.clone());
        sample.finish(&recording).await.unwrap();
    }
    let chain = store.chain(OWNER, "d").await.unwrap();
    assert_eq!(chain.token_ids().await.unwrap(), kept[2..]);
}
