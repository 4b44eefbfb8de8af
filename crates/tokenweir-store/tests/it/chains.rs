use std::time::Duration;

use rand::prelude::*;
use tokenweir_store::Error;

use crate::harness::*;

on_each_database!(each_link_adds_only_its_own_text);
async fn each_link_adds_only_its_own_text(database: Database) {
    let store = database.open().await;
    let mut chain = vec![Sample::new("100", None).save(&store).await];
    let first_size = database.size().await;
    for id in 101..=150 {
        chain.push(
            Sample::new(&id.to_string(), Some(&(id - 1).to_string()))
                .save(&store)
                .await,
        );
    }
    assert_eq!(
        store.conversation(OWNER, "150").await.unwrap(),
        items_of(&chain)
    );
    let link_size = (database.size().await - first_size) / 50;
    assert!(
        first_size > 10_000 && link_size < 1_000,
        "{first_size} bytes, then {link_size} a link"
    );
}

on_each_database!(a_chain_outlives_the_expiry_of_its_first_link);
async fn a_chain_outlives_the_expiry_of_its_first_link(database: Database) {
    let brief = database
        .open_with(|settings| settings.retention = Duration::from_millis(100))
        .await;
    let store = database.open().await;
    let (first, second) = (Sample::new("a", None), Sample::new("b", Some("a")));
    let recording = first.begin(&brief).await;
    let second = second.save(&store).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(
        status_of(&store, "a").await,
        "in_progress",
        "retention counts from the end"
    );
    first.finish(&recording).await.unwrap();

    eventually(async || database.number("SELECT count(*) FROM responses").await == 1).await;
    assert_matches!(store.get(OWNER, "a").await, Err(Error::NotFound));
    let third = Sample::new("c", Some("b")).save(&store).await;
    assert_eq!(
        store.conversation(OWNER, "c").await.unwrap(),
        items_of([&first, &second, &third])
    );
    assert_eq!(text_of(&store, "c").await, third.last());
}

on_each_database!(an_expired_response_is_gone_before_it_is_swept);
async fn an_expired_response_is_gone_before_it_is_swept(database: Database) {
    let store = database.open().await;
    Sample::new("a", None).save(&store).await;
    database
        .execute("UPDATE responses SET expires_at = 1")
        .await;
    assert_matches!(store.conversation(OWNER, "a").await, Err(Error::NotFound));
    assert!(
        store
            .items(OWNER, &["assistant_a"])
            .await
            .unwrap()
            .is_empty()
    );
}

on_each_database!(a_link_that_has_just_gone_cannot_be_continued);
async fn a_link_that_has_just_gone_cannot_be_continued(database: Database) {
    let store = database.open().await;
    Sample::new("a", None).save(&store).await;
    store.delete(OWNER, "a").await.unwrap();
    assert_matches!(
        Sample::new("b", Some("a"))
            .try_begin(&store)
            .await
            .map(drop),
        Err(Error::NotFound)
    );
}

on_each_database!(deleting_keeps_what_later_links_need_and_nothing_else);
/// In a random forest of conversations, deleted in random order, exactly the turns that are still needed are kept.
async fn deleting_keeps_what_later_links_need_and_nothing_else(database: Database) {
    let store = database.open().await;
    let mut random = StdRng::seed_from_u64(1);
    let (mut samples, mut lines) = (Vec::new(), Vec::<Vec<usize>>::new());
    for index in 0..20 {
        let previous =
            (index > 0 && random.random_bool(0.85)).then(|| random.random_range(index / 2..index));
        let previous_id = previous.map(|previous| previous.to_string());
        samples.push(
            Sample::new(&index.to_string(), previous_id.as_deref())
                .save(&store)
                .await,
        );
        lines.push(
            previous
                .iter()
                .flat_map(|&previous| &lines[previous])
                .copied()
                .chain([index])
                .collect(),
        );
    }
    let mut left = Vec::from_iter(0..20);
    left.shuffle(&mut random);
    while let (Some(one), Some(other)) = (left.pop(), left.pop()) {
        tokio::try_join!(
            store.delete(OWNER, &samples[one].id),
            store.delete(OWNER, &samples[other].id)
        )
        .unwrap();
        for &index in &left {
            let expected = items_of(lines[index].iter().map(|&link| &samples[link]));
            assert_eq!(
                store.conversation(OWNER, &samples[index].id).await.unwrap(),
                expected
            );
        }
        let needed = (0..20)
            .filter(|link| left.iter().any(|&index| lines[index].contains(link)))
            .count();
        assert_eq!(
            database.number("SELECT count(*) FROM turns").await,
            needed as i64
        );
    }
    assert_eq!(database.size().await, 0);
}

#[tokio::test]
async fn deleted_text_leaves_the_sqlite_file() {
    let database = Database::sqlite();
    let store = database.open().await;
    Sample::new("kept-text", None).save(&store).await;
    Sample::new("secret-text", None).save(&store).await;
    store.delete(OWNER, "secret-text").await.unwrap();
    store.close().await;
    let file = std::fs::read(database.folder.path().join("store.db")).unwrap();
    let holds = |text| memchr::memmem::find(&file, text).is_some();
    assert!(holds("kept-text".as_bytes()) && !holds("secret-text".as_bytes()));
}

#[tokio::test]
async fn a_conversation_past_the_limit_is_refused_unread() {
    let database = Database::sqlite();
    let store = database.open().await;
    Sample::new("a", None).save(&store).await;
    Sample::new("b", Some("a")).save(&store).await;
    database
        .execute("UPDATE turns SET output = zeroblob(128 << 20)")
        .await;
    assert_matches!(store.conversation(OWNER, "b").await, Err(Error::TooLong));
}
