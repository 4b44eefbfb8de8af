use super::*;

const PROBABILITIES: [f32; 4] = [0.15, 0.5, 0.05, 0.3];
const PROMPT: [u32; 1] = [3];
const END: u32 = 1;

fn sampler(set: impl FnOnce(&mut Sampling)) -> Result<Sampler, EngineError> {
    let mut settings = Sampling::default();
    settings.seed = Some(7);
    set(&mut settings);
    Sampler::new(settings, &PROMPT, &[END])
}

fn draws(count: usize, logits: [f32; 4], set: impl FnOnce(&mut Sampling)) -> Vec<u32> {
    let mut sampler = sampler(set).unwrap();
    (0..count)
        .map(|_| sampler.sample(&logits).unwrap().id)
        .collect()
}

fn greedy(logits: [f32; 4], set: impl FnOnce(&mut Sampling)) -> Vec<u32> {
    draws(5, logits, |settings| {
        settings.temperature = 0.0;
        set(settings);
    })
}

#[track_caller]
fn assert_drawn_as(weights: [f32; 4], set: impl FnOnce(&mut Sampling)) {
    let ids = draws(10_000, PROBABILITIES.map(f32::ln), set);
    for (id, weight) in (0..).zip(weights) {
        let share = ids.iter().filter(|&&drawn| drawn == id).count() as f32 / ids.len() as f32;
        let expected = weight / weights.iter().sum::<f32>();
        assert!(
            (share - expected).abs() < 0.02 && (share == 0.0) == (weight == 0.0),
            "id {id} has {share}"
        );
    }
}

#[test]
fn temperature_and_bias_shape_the_distribution() {
    assert_drawn_as(PROBABILITIES, |_| ());
    assert_drawn_as(PROBABILITIES.map(f32::sqrt), |settings| {
        settings.temperature = 2.0
    });
    assert_drawn_as([0.0, 1.0, 0.0, 0.0], |settings| {
        settings.temperature = 1e-40
    });
    assert_drawn_as([0.15, 0.0, 0.5, 0.3], |settings| {
        settings.logit_bias = vec![(1, -100.0), (2, 10f32.ln())]
    });
}

#[test]
fn filters_cut_the_tail() {
    assert_drawn_as([0.0, 0.5, 0.0, 0.3], |settings| settings.top_k = 2);
    assert_drawn_as(PROBABILITIES, |settings| settings.top_k = 99);
    assert_drawn_as([0.15, 0.5, 0.0, 0.3], |settings| settings.top_p = 0.81);
    assert_drawn_as([0.0, 0.5, 0.0, 0.3], |settings| settings.top_p = 0.79);
    assert_drawn_as([0.0, 0.5, 0.0, 0.0], |settings| settings.top_p = 0.0);
    assert_drawn_as([0.15, 0.5, 0.0, 0.3], |settings| settings.min_p = 0.2);
    assert_drawn_as([0.0, 0.5, 0.0, 0.0], |settings| {
        (settings.top_k, settings.top_p) = (2, 0.6)
    });
}

#[test]
fn only_a_seed_repeats_a_draw() {
    let with = |seed| draws(64, [0.0; 4], |settings| settings.seed = seed);
    assert_eq!(with(Some(1)), with(Some(1)));
    assert_ne!(with(Some(1)), with(Some(2)));
    assert_ne!(with(None), with(None));
}

#[test]
fn penalties_count_the_output_and_only_repetition_the_prompt() {
    let logits = [2.5, -9.0, 1.2, 4.0];
    assert_eq!(
        greedy(logits, |settings| settings.presence_penalty = 2.0),
        [3, 0, 3, 3, 3]
    );
    assert_eq!(
        greedy(logits, |settings| settings.frequency_penalty = 1.0),
        [3, 3, 0, 3, 0]
    );
    assert_eq!(
        greedy(logits, |settings| settings.repetition_penalty = 2.0),
        [0, 3, 3, 3, 3]
    );
    assert_eq!(
        greedy([-1.5, -9.0, -9.0, -1.0], |settings| settings
            .repetition_penalty =
            2.0),
        [0, 3, 3, 3, 3]
    );
    assert_eq!(
        greedy(logits, |settings| settings.frequency_penalty = f32::MIN),
        [3; 5]
    );
}

#[test]
fn min_tokens_holds_back_whatever_would_end_the_output() {
    let logits = [1.0, 3.0, 2.0, 0.0];
    assert_eq!(
        greedy(logits, |settings| settings.min_tokens = 2),
        [2, 2, END, END, END]
    );
    assert_eq!(
        greedy(logits, |settings| (
            settings.min_tokens,
            settings.stop_token_ids
        ) = (4, vec![2]))[3..],
        [0, END]
    );
    assert_eq!(
        greedy(logits, |settings| (
            settings.min_tokens,
            settings.ignore_eos
        ) = (2, true)),
        [END; 5]
    );
}

#[test]
fn having_nothing_to_draw_is_an_error() {
    let mut masked =
        sampler(|settings| (settings.min_tokens, settings.stop_token_ids) = (1, vec![0, 2, 3]))
            .unwrap();
    assert!(matches!(
        masked.sample(&[0.0; 4]),
        Err(EngineError::Failed(_))
    ));
    assert!(matches!(
        sampler(|_| ()).unwrap().sample(&[0.0, f32::NAN, 0.0, 0.0]),
        Err(EngineError::Failed(_))
    ));
}

#[test]
fn logprobs_are_the_models_own() {
    for (top, ids) in [(0, &[][..]), (2, &[1, 3]), (20, &[1, 3, 0, 2])] {
        let sampler = sampler(|settings| {
            (settings.temperature, settings.logit_bias, settings.logprobs) =
                (0.3, vec![(2, 100.0)], Some(top));
        });
        let token = sampler
            .unwrap()
            .sample(&PROBABILITIES.map(|probability| probability.ln() + 9.0))
            .unwrap();
        let logprobs = token.logprobs.unwrap();
        assert_eq!(Vec::from_iter(logprobs.top.iter().map(|&(id, _)| id)), ids);
        for (id, logprob) in logprobs.top.into_iter().chain([(2, logprobs.logprob)]) {
            assert!(
                (logprob.exp() - PROBABILITIES[id as usize]).abs() < 1e-5,
                "id {id}"
            );
        }
    }
}

#[test]
fn senseless_settings_are_refused_by_name() {
    let refusal = |set: fn(&mut Sampling)| match sampler(set) {
        Err(EngineError::Refused(reason)) => reason,
        _ => panic!("not refused"),
    };
    assert_eq!(
        refusal(|settings| settings.temperature = -1.0),
        "temperature cannot be -1"
    );
    assert_eq!(
        refusal(|settings| settings.min_p = 1.5),
        "min_p cannot be 1.5"
    );
    assert_eq!(
        refusal(|settings| settings.repetition_penalty = 0.0),
        "repetition_penalty cannot be 0"
    );
    assert_eq!(
        refusal(|settings| settings.logit_bias = vec![(0, f32::NAN)]),
        "logit_bias cannot be NaN"
    );
    assert_eq!(
        refusal(|settings| settings.logprobs = Some(21)),
        "a token can have at most 20 top logprobs"
    );
}
