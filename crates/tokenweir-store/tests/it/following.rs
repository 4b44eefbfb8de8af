use std::time::Duration;

use futures_util::StreamExt;
use rand::prelude::*;
use tokenweir_store::Error;

use crate::harness::*;

on_each_database!(followers_get_every_event_once_from_wherever_they_start);
async fn followers_get_every_event_once_from_wherever_they_start(database: Database) {
    let (maker, follower) = (database.open().await, database.open().await);
    let sample = Sample::new("a", None);
    let events = Vec::from_iter(
        (0..300)
            .map(|number| sample.event(number))
            .chain([sample.terminal_event()]),
    );
    let recording = sample.begin(&maker).await;
    let make = async {
        let mut random = StdRng::seed_from_u64(2);
        for batch in events[..300].chunks(3) {
            recording.append(batch.concat().as_bytes());
            tokio::time::sleep(Duration::from_millis(random.random_range(0..12))).await;
        }
        sample.finish(&recording).await.unwrap();
    };
    let (_, whole, late) = tokio::join!(
        make,
        events_of(&follower, "a", 0),
        events_of(&follower, "a", 200)
    );
    assert_eq!((whole, late), (events.concat(), events[200..].concat()));

    for first in (0..=301).step_by(43).chain([299, 300]) {
        assert_eq!(
            events_of(&follower, "a", first as u64).await,
            events[first..].concat()
        );
    }
    assert_eq!(events_of(&follower, "a", u64::MAX).await, "");
}

on_each_database!(events_are_saved_together_while_the_response_runs);
async fn events_are_saved_together_while_the_response_runs(database: Database) {
    let (maker, follower) = (database.open().await, database.open().await);
    let sample = Sample::new("a", None);
    let recording = sample.begin(&maker).await;
    let events = Vec::from_iter((0..1000).map(|number| sample.event(number)));
    events
        .iter()
        .for_each(|event| recording.append(event.as_bytes()));
    let mut stream = Box::pin(follower.follow(OWNER, "a", 0).await.unwrap());
    assert_eq!(
        stream.next().await.unwrap().unwrap(),
        events.concat().as_bytes()
    );
    assert_eq!(database.number("SELECT count(*) FROM events").await, 1);
}

on_each_database!(an_ending_may_be_repeated_but_not_replaced);
async fn an_ending_may_be_repeated_but_not_replaced(database: Database) {
    let store = database.open().await;
    let sample = Sample::new("a", None);
    let recording = sample.begin(&store).await;
    recording.append(sample.event(0).as_bytes());
    sample.finish(&recording).await.unwrap();
    sample.finish(&recording).await.unwrap();
    let other = recording
        .finish(br#"{"status":"failed","output":[]}"#, b"data: {}\n\n")
        .await;
    assert_matches!(other, Err(Error::Abandoned));
    assert_eq!(text_of(&store, "a").await, sample.last());
    assert_eq!(
        events_of(&store, "a", 0).await,
        sample.event(0) + &sample.terminal_event()
    );
}
