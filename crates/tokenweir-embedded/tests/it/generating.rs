use futures_util::future::try_join_all;
use tokenweir_model::Tokenizer;

use super::*;

#[tokio::test]
#[ignore = "downloads a chat model"]
async fn a_real_model_answers_alike_when_cold_cached_and_in_company() {
    let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let tokenizer = Tokenizer::load(&checkpoint).unwrap();
    let lexicon = Lexicon::new(Format::plain(), tokenizer.vocabulary().clone());
    let engine = Embedded::load(&checkpoint, &lexicon, None).unwrap();
    let ask = |country| {
        let text = format!(
            "<|im_start|>user\nWhat is the capital of {country}?<|im_end|>\n<|im_start|>assistant\n"
        );
        complete(&engine, greedy(&tokenizer.encode(&text).unwrap(), 11))
    };

    let cold = ask("France").await.unwrap();
    // What transformers generates in f32.
    assert_eq!(
        tokenizer.decode(&ids(&cold.tokens)),
        "The capital of France is Paris. Paris is a city"
    );
    assert_eq!(
        (cold.cached_tokens, cold.finish),
        (Some(0), Some(Finish::Length))
    );

    let together = try_join_all(["Japan", "France", "Italy"].map(ask))
        .await
        .unwrap();
    assert!(
        tokenizer
            .decode(&ids(&together[0].tokens))
            .contains("Tokyo")
    );
    assert_eq!(
        (together[1].cached_tokens, &together[1].tokens),
        (Some(15), &cold.tokens)
    );
}

#[tokio::test]
async fn end_and_stop_ids_end_the_output_and_are_part_of_it() {
    let engine = load(&fixture("qwen3"), &[7], None).unwrap();
    let forcing = async |id, ignore_eos| {
        let mut request = greedy(&[1, 2, 3], 2);
        request.sampling.logit_bias = vec![(id, 100.0)];
        (request.sampling.stop_token_ids, request.sampling.ignore_eos) = (vec![8], ignore_eos);
        let output = complete(&engine, request).await.unwrap();
        (ids(&output.tokens), output.finish.unwrap())
    };
    assert_eq!(forcing(7, false).await, (vec![7], Finish::Stop));
    assert_eq!(forcing(7, true).await, (vec![7, 7], Finish::Length));
    assert_eq!(forcing(8, true).await, (vec![8], Finish::Stop));
    assert_eq!(forcing(9, false).await, (vec![9, 9], Finish::Length));
}

#[tokio::test]
async fn the_context_bounds_prompt_and_output_together() {
    let engine = load(&fixture("llama"), &[], Some(40)).unwrap();
    let output = complete(&engine, greedy(&[1; 30], u32::MAX)).await.unwrap();
    assert_eq!(
        (output.tokens.len(), output.finish),
        (10, Some(Finish::Length))
    );
    assert_eq!(
        complete(&engine, greedy(&[1; 40], 0)).await.unwrap().finish,
        Some(Finish::Length)
    );
    for request in [greedy(&[1; 40], 1), greedy(&[1; 41], 0)] {
        assert!(matches!(
            engine.generate(request).await,
            Err(EngineError::PromptTooLong(_))
        ));
    }
}

#[tokio::test]
async fn ids_outside_the_vocabulary_and_empty_prompts_are_refused() {
    let engine = load(&fixture("llama"), &[], None).unwrap();
    let (mut biased, mut stopped) = (greedy(&[1], 1), greedy(&[1], 1));
    biased.sampling.logit_bias = vec![(50, 1.0)];
    stopped.sampling.stop_token_ids = vec![u32::MAX];
    for (request, cause) in [
        (greedy(&[49, 50], 1), "the prompt has the id 50"),
        (biased, "logit_bias has the id 50"),
        (stopped, "stop_token_ids has the id 4294967295"),
        (greedy(&[], 1), "the prompt is empty"),
    ] {
        assert!(
            matches!(engine.generate(request).await, Err(EngineError::Refused(why)) if why.contains(cause))
        );
    }
    assert!(engine.is_ready());
}

#[tokio::test]
async fn a_stream_that_is_not_read_holds_up_nobody_and_loses_nothing() {
    let engine = load(&fixture("qwen2"), &[], None).unwrap();
    let unread = engine.generate(greedy(&[1; 300], 212)).await.unwrap();
    assert_eq!(
        complete(&engine, greedy(&[2; 500], 12))
            .await
            .unwrap()
            .tokens
            .len(),
        12
    );
    drop(engine);
    assert_eq!(unread.try_collect::<Vec<_>>().await.unwrap().len(), 212);
}

#[tokio::test]
async fn a_prompt_is_scored_as_it_was_generated_though_it_is_cached_and_in_company() {
    let engine = load(&fixture("qwen3"), &[], Some(256)).unwrap();
    let generated = complete(&engine, greedy(&[1], 150)).await.unwrap().tokens;
    let prompt = [vec![1], ids(&generated)].concat();
    let expected: Box<[_]> = generated
        .into_iter()
        .map(|token| *token.logprobs.unwrap())
        .collect();
    let score = async |max_tokens| {
        let mut request = greedy(&prompt, max_tokens);
        request.sampling.prompt_logprobs = Some(2);
        engine
            .generate(request)
            .await?
            .try_collect::<Vec<Step>>()
            .await
    };
    // Together they outgrow the cache, so some are sent back half-way.
    for steps in try_join_all([0, 1, 3, 3].map(score)).await.unwrap() {
        assert_eq!(steps[0].prompt_logprobs.as_ref(), Some(&expected));
        assert!(steps[1..].iter().all(|step| step.prompt_logprobs.is_none()));
    }
}

#[tokio::test]
async fn only_allowed_ids_are_drawn_and_no_bad_word_is_completed() {
    let engine = load(&fixture("qwen3"), &[], None).unwrap();
    // Each id spells its own number, and the model likes 1 best, then 2, then 3.
    let avoiding = async |words: &[&str]| {
        let mut request = greedy(&[5], 5);
        request.sampling.logit_bias = vec![(9, 400.0), (1, 300.0), (2, 200.0), (3, 100.0)];
        request.sampling.allowed_token_ids = vec![1, 2, 3, 4];
        request.sampling.bad_words = words.iter().map(|&word| word.into()).collect();
        ids(&complete(&engine, request).await.unwrap().tokens)
    };
    assert_eq!(avoiding(&[]).await, [1; 5]);
    assert_eq!(avoiding(&["1"]).await, [2; 5]);
    assert_eq!(avoiding(&["111"]).await, [1, 1, 2, 1, 1]);
    assert_eq!(avoiding(&["11", "12", "31"]).await, [1, 3, 2, 1, 3]);
}

#[tokio::test]
async fn a_prefix_is_shared_only_under_the_same_client_salt() {
    let engine = load(&fixture("llama"), &[], None).unwrap();
    for (client_salt, cached) in [(None, 0), (Some(1), 0), (Some(2), 0), (Some(1), 9)] {
        let mut request = greedy(&[3; 10], 1);
        (request.cache_salt, request.client_salt) = (Some(7), client_salt);
        assert_eq!(
            complete(&engine, request).await.unwrap().cached_tokens,
            Some(cached)
        );
    }
}
