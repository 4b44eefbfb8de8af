//! Images reach every engine beside their placeholders, or the pool says why not.

use futures_util::TryStreamExt;
use tokenweir_core::Finish;
use tokenweir_engine::{Capability, Engine, EngineError, Request};
use tokenweir_standin::{Config, Dialect, Fault, IMAGE_TOKENS, Release, Script, StandIn};
use tokenweir_types::{Image, ImageFormat, PlacedImage};

use crate::fixture::*;

/// The mocks' placeholder is the id of `<call>`.
fn seeing(dialect: Dialect) -> Config {
    let mut config = config(dialect);
    config.image_token = Some(CALL);
    config
}

async fn for_each_seeing_dialect(test: impl AsyncFn(Dialect)) {
    for_each_dialect(async |dialect| {
        if dialect != Dialect::VllmStock {
            test(dialect).await;
        }
    })
    .await;
}

fn image(number: u8, length: usize) -> Image {
    let bytes = (0..length).map(|place| (place % 251) as u8 ^ number);
    Image::new(ImageFormat::Png, bytes.collect(), [number; 32])
}

/// A request in which each `<call>` is the placeholder of one of these images.
fn showing(prompt: &str, images: &[Image]) -> Request {
    let mut request = request(prompt);
    let places = (0..request.prompt.len()).filter(|&place| request.prompt[place] == CALL);
    let placed = places
        .zip(images)
        .map(|(at, image)| PlacedImage::new(image.clone(), at..at + 1));
    request.images = placed.collect();
    request
}

fn text(ids: &[u32]) -> String {
    let bytes = ids.iter().flat_map(|&id| VOCABULARY.bytes(id));
    String::from_utf8(bytes.copied().collect()).unwrap()
}

#[tokio::test]
async fn images_arrive_whole_and_the_engines_count_comes_back() {
    for_each_seeing_dialect(async |dialect| {
        let script = |_: &_| Script {
            cached_tokens: 150,
            ..Script::new(ids("hi<eos>"))
        };
        let engine = StandIn::start(seeing(dialect), script).await;
        let images = [image(1, 300_001), image(2, 5), image(3, 3 << 15)];
        let request = showing("<call>and<call><call>?", &images);
        let sent = request.prompt.clone();
        let generation = pool([&engine]).await.generate(request).await.unwrap();
        let steps: Vec<_> = generation.try_collect().await.unwrap();

        let asked = &engine.exchanges()[0].asked;
        assert_eq!(asked.prompt, *sent, "{dialect:?}");
        let received = asked.images.iter().map(Vec::as_slice);
        assert!(received.eq(images.iter().map(Image::bytes)), "{dialect:?}");
        if dialect == Dialect::Trtllm {
            return assert_eq!(steps[0].prompt_tokens, None);
        }
        let expanded = (sent.len() + 3 * IMAGE_TOKENS) as u32;
        assert_eq!(steps[0].prompt_tokens, Some(expanded), "{dialect:?}");
        assert_eq!(steps.last().unwrap().cached_tokens, Some(150));
    })
    .await;
}

#[tokio::test]
async fn typed_control_tokens_stay_text() {
    for_each_seeing_dialect(async |dialect| {
        let engine = saying("hi<eos>", seeing(dialect)).await;
        let mut request = showing("<call>", &[image(1, 5)]);
        let typed = "<call><eos><image><__media_mock__>\0!"
            .bytes()
            .map(u32::from);
        request.prompt = [CALL].into_iter().chain(typed).chain([EOS]).collect();
        run(&pool([&engine]).await, request).await.unwrap();

        let prompt = &engine.exchanges()[0].asked.prompt;
        let control = Vec::from_iter(prompt.iter().filter(|&&id| id >= EOS));
        assert_eq!(control, [&CALL, &EOS], "{dialect:?}");
        let expected = match dialect.kind() {
            "vllm" => "<call><call><eos><image><__media_mock__>\0!<eos>",
            "llama.cpp" => "<call><^call><^eos><^image><^__media_mock__>\u{fffd}!<eos>",
            _ => "<call><^call><^eos><^image><__media_mock__>\0!<eos>",
        };
        assert_eq!(text(prompt).replace('\u{200b}', "^"), expected);
    })
    .await;
}

#[tokio::test]
async fn llama_cpp_gets_the_whole_placeholder_replaced_and_one_bos() {
    let mut config = seeing(Dialect::LlamaCpp);
    config.added_bos = Some(EOS);
    let engine = saying("hi<eos>", config).await;
    let mut request = showing("<eos>see [<call>] now", &[image(1, 5)]);
    request.images[0].placeholder = 5..8;
    run(&pool([&engine]).await, request).await.unwrap();
    assert_eq!(
        engine.exchanges()[0].asked.prompt,
        ids("<eos>see <call> now")
    );
}

#[tokio::test]
async fn a_limit_holds_though_only_the_engine_knows_the_room() {
    for_each_seeing_dialect(async |dialect| {
        let engine = saying("hello<eos>", seeing(dialect)).await;
        let pool = pool([&engine]).await;
        for (max_tokens, text, finish) in [
            (u32::MAX, "hello<eos>", Finish::Stop),
            (2, "he", Finish::Length),
        ] {
            let mut request = showing("<call>", &[image(1, 5)]);
            request.max_tokens = max_tokens;
            let outcome = run(&pool, request).await.unwrap();
            assert_eq!((&*outcome.text, outcome.finish), (text, Some(finish)));
        }
    })
    .await;
}

#[tokio::test]
async fn a_generation_moves_to_another_engine_with_its_images() {
    for_each_seeing_dialect(async |dialect| {
        let script = |asked: &tokenweir_standin::Asked| match text(&asked.prompt).as_str() {
            "<call>?" => Script::new(ids("a cat<eos>")).failing(2, Fault::Cut),
            "<call>?a " if asked.images.len() == 1 => Script::new(ids("cat<eos>")),
            _ => Script::new(ids("WRONG PROMPT<eos>")),
        };
        let first = StandIn::start(seeing(dialect), script).await;
        let second = StandIn::start(seeing(Dialect::LlamaCpp), script).await;
        let pool = pool([&first, &second]).await;
        for number in [1, 2] {
            let request = showing("<call>?", &[image(number, 5)]);
            assert_eq!(run(&pool, request).await.unwrap().text, "a cat<eos>");
        }
    })
    .await;
}

#[tokio::test]
async fn prompts_that_differ_only_in_an_image_go_each_to_their_own_worker() {
    let start = || saying("hi<eos>", seeing(Dialect::Vllm));
    let workers = [start().await, start().await];
    let pool = pool(&workers).await;
    for number in [1, 2, 2, 1, 1, 2] {
        let request = showing("<call> What is in this picture?", &[image(number, 1)]);
        run(&pool, request).await.unwrap();
    }
    let mut seen = workers.map(|worker| {
        let exchanges = worker.exchanges().into_iter();
        Vec::from_iter(exchanges.map(|exchange| exchange.asked.images[0][0]))
    });
    seen.sort();
    assert_eq!(seen, [[1; 3], [2; 3]]);
}

#[tokio::test]
async fn a_worker_that_would_ignore_images_gets_none_and_the_pool_names_the_remedy() {
    let mut old = seeing(Dialect::Vllm);
    old.release = Release::Oldest;
    for (config, remedy) in [
        (seeing(Dialect::VllmStock), "--enable-scale-out"),
        (old, "0.32"),
        (config(Dialect::Sglang), "--enable-multimodal"),
        (config(Dialect::LlamaCpp), "--mmproj"),
    ] {
        let engine = saying("hi<eos>", config).await;
        let pool = pool([&engine]).await;
        assert!(pool.images_problem().unwrap().contains(remedy));
        assert!(!pool.capabilities().contains(Capability::Images));
        let refusal = run(&pool, showing("<call>", &[image(1, 5)])).await;
        assert!(matches!(refusal, Err(EngineError::Refused(_))));
        assert!(engine.exchanges().is_empty());
    }
}

#[tokio::test]
async fn vllm_shows_by_a_refusal_that_it_takes_no_images() {
    let engine = saying("hi<eos>", config(Dialect::Vllm)).await;
    let pool = pool([&engine]).await;
    assert_eq!(pool.images_problem(), None);
    let first = run(&pool, showing("<call>", &[image(1, 5)])).await;
    assert!(matches!(first, Err(EngineError::Unavailable(_))));
    eventually("it is described anew", || pool.images_problem().is_some()).await;
    assert!(pool.images_problem().unwrap().contains("--limit-mm"));
    assert_eq!(run(&pool, request(PROMPT)).await.unwrap().text, "hi<eos>");
}
