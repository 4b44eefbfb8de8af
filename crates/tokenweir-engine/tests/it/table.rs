//! One table of generations and faults, with the same result on every protocol.

use std::mem::discriminant;
use std::time::Duration;

use tokenweir_core::Finish::{Length, Stop};
use tokenweir_engine::EngineError::{Failed, PromptTooLong, Refused, Unavailable};
use tokenweir_engine::{EngineError, Request};
use tokenweir_standin::{Config, Dialect, Fault, Release, Script, StandIn, logprob, top_logprobs};
use tokenweir_types::Logprobs;

use crate::fixture::*;

struct TableRow {
    name: &'static str,
    request: Request,
    script: Script,
    /// Of an error, only the variant must match, and the text must be part of the real one.
    expected: Result<FoldedSteps, EngineError>,
}

fn case(
    name: &'static str,
    script: Script,
    expected: Result<FoldedSteps, EngineError>,
) -> TableRow {
    TableRow {
        name,
        request: request(PROMPT),
        script,
        expected,
    }
}

impl TableRow {
    fn asking(mut self, change: impl FnOnce(&mut Request)) -> Self {
        change(&mut self.request);
        self
    }
}

fn says(text: &str) -> Script {
    Script::new(ids(text))
}

fn generations() -> Vec<TableRow> {
    let stops = |text| Ok(FoldedSteps::new(text, Stop));
    let is_cut = |text| Ok(FoldedSteps::new(text, Length));
    let without_end_id = |script| Script {
        sends_end_id: false,
        ..script
    };
    let with_logprobs = |text, top| {
        let position = |id| Logprobs {
            logprob: logprob(id),
            top: top_logprobs(top).collect(),
        };
        Ok(FoldedSteps {
            logprobs: ids(text).into_iter().map(position).collect(),
            ..FoldedSteps::new(text, Stop)
        })
    };
    vec![
        case("plain", says("Hello<eos>never"), stops("Hello<eos>")),
        case("empty", says("<eos>"), stops("<eos>")),
        case(
            "several ids a message",
            Script {
                batch: 4,
                ..says("Hello there<eos>")
            },
            stops("Hello there<eos>"),
        ),
        case(
            "paced",
            Script {
                pace: Duration::from_millis(2),
                ..says("Hello<eos>")
            },
            stops("Hello<eos>"),
        ),
        case(
            "ids inside characters",
            says("a🦩🦩é€<eos>"),
            stops("a🦩🦩é€<eos>"),
        ),
        case(
            "end id not sent",
            without_end_id(says("Hello<eos>")),
            stops("Hello<eos>"),
        ),
        case(
            "end id not sent, batched",
            without_end_id(Script {
                batch: 4,
                ..says("Hello<eos>")
            }),
            stops("Hello<eos>"),
        ),
        case(
            "only an unsent end id",
            without_end_id(says("<eos>")),
            stops("<eos>"),
        ),
        case(
            "an end id that the engine lacks",
            says("f()<call>never<eos>"),
            stops("f()<call>"),
        ),
        case(
            "the same, not sent",
            without_end_id(says("f()<call>never<eos>")),
            stops("f()<call>"),
        ),
        case(
            "stop id",
            Script {
                batch: 4,
                ..says("one.two<eos>")
            },
            stops("one."),
        )
        .asking(|request| request.sampling.stop_token_ids = ids(".")),
        case(
            "ignore_eos",
            says("a<eos>b<call>c"),
            is_cut("a<eos>b<call>c"),
        )
        .asking(|request| (request.sampling.ignore_eos, request.max_tokens) = (true, 5)),
        case("limit", says("Hello<eos>"), is_cut("Hel")).asking(|request| request.max_tokens = 3),
        case("limit after lost ids", says("🦩abc"), is_cut("🦩a"))
            .asking(|request| request.max_tokens = 4),
        case("end id at the limit", says("Hi<eos>"), stops("Hi<eos>"))
            .asking(|request| request.max_tokens = 3),
        case("the engine's own limit", says("Hi"), is_cut("Hi")),
        case(
            "an unknown finish reason",
            says("Hello<eos>").failing(3, Fault::UnknownFinish),
            is_cut("Hel"),
        ),
        case("no tokens wanted", says("Hello"), is_cut(""))
            .asking(|request| request.max_tokens = 0),
        case("no tokens wanted, and none left", says("<eos>"), is_cut(""))
            .asking(|request| request.max_tokens = 0),
        case(
            "cached tokens",
            Script {
                cached_tokens: 8,
                ..says("f<call>g")
            },
            Ok(FoldedSteps {
                cached_tokens: Some(8),
                ..FoldedSteps::new("f<call>", Stop)
            }),
        ),
        case(
            "logprobs",
            Script {
                batch: 2,
                ..says("hello<eos>")
            },
            with_logprobs("hello<eos>", 2),
        )
        .asking(|request| request.sampling.logprobs = Some(2)),
        case(
            "logprobs without alternatives",
            says("hi<eos>"),
            with_logprobs("hi<eos>", 0),
        )
        .asking(|request| request.sampling.logprobs = Some(0)),
    ]
}

fn faults() -> Vec<TableRow> {
    let fails = |after, fault| says("Hello<eos>").failing(after, fault);
    let breaks_off = |why: &str| {
        Ok(FoldedSteps {
            text: "Hel".into(),
            count: 3,
            error: Some(Failed(why.into())),
            ..FoldedSteps::default()
        })
    };
    vec![
        case(
            "refused",
            fails(0, Fault::Error(400, "bad grammar")),
            Err(Refused("bad grammar".into())),
        ),
        case("too long", says("never"), Err(PromptTooLong("".into())))
            .asking(|request| request.prompt = vec![1; 40_000].into()),
        case(
            "busy",
            fails(0, Fault::Error(503, "queue is full")),
            Err(Unavailable("queue is full".into())),
        ),
        case(
            "error at once",
            fails(0, Fault::Error(500, "out of memory")),
            Err(Failed("out of memory".into())),
        ),
        case(
            "empty reply",
            fails(0, Fault::Close),
            Err(Failed("".into())),
        ),
        case(
            "silent from the start",
            fails(0, Fault::Hang),
            Err(Failed("no token for".into())),
        ),
        case(
            "error",
            fails(3, Fault::Error(500, "out of memory")),
            breaks_off("out of memory"),
        ),
        case("abort", fails(3, Fault::Abort), breaks_off("")),
        case("cut", fails(3, Fault::Cut), breaks_off("")),
        case("crash", fails(3, Fault::Crash), breaks_off("")),
        case(
            "crash at once",
            fails(0, Fault::Crash),
            Err(Failed("connection broke".into())),
        ),
        case("closed", fails(3, Fault::Close), breaks_off("")),
        case(
            "garbage",
            fails(3, Fault::Garbage),
            breaks_off("cannot be read"),
        ),
        case("silent", fails(3, Fault::Hang), breaks_off("no token for")),
    ]
}

fn is_like(actual: &EngineError, expected: &EngineError) -> bool {
    let (Failed(part) | PromptTooLong(part) | Refused(part) | Unavailable(part)) = expected else {
        return false;
    };
    discriminant(actual) == discriminant(expected) && actual.to_string().contains(part)
}

async fn check(
    config: Config,
    TableRow {
        name,
        request,
        script,
        expected,
    }: TableRow,
) {
    let hangs = matches!(script.fault, Some((_, Fault::Hang)));
    let dialect = (config.dialect, config.release);
    let engine = StandIn::start(config, move |_| script.clone()).await;
    let mut options = options([&engine]);
    if hangs {
        (options.first_token_timeout, options.next_token_timeout) =
            (Duration::from_secs(2), Duration::from_millis(250));
    }
    let pool = pool_with(options).await;
    let mut actual = run(&pool, request).await;
    match (&mut actual, &expected) {
        (Err(error), Err(like)) if is_like(error, like) => *error = like.clone(),
        (
            Ok(FoldedSteps {
                error: Some(error),
                cached_tokens,
                ..
            }),
            Ok(FoldedSteps {
                error: Some(like), ..
            }),
        ) if is_like(error, like) => {
            // Only some engines tell the cached count before the end.
            (*error, *cached_tokens) = (like.clone(), None);
        }
        _ => {}
    }
    assert_eq!(actual, expected, "{name}, on {dialect:?}");
    assert_eq!(engine.exchanges().len(), 1, "{name}, on {dialect:?}");
    eventually((name, dialect, "is freed"), || {
        engine.running() == 0 && pool.workers()[0].running == 0
    })
    .await;
}

#[tokio::test]
async fn generations_are_alike_on_every_protocol() {
    for_each_dialect(async |dialect| {
        for release in [Release::Latest, Release::Oldest] {
            for case in generations() {
                check(
                    Config {
                        release,
                        ..config(dialect)
                    },
                    case,
                )
                .await;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn faults_are_alike_on_every_protocol() {
    for_each_dialect(async |dialect| {
        for case in faults() {
            check(config(dialect), case).await;
        }
    })
    .await;
}

#[tokio::test]
async fn output_that_llama_cpp_cannot_parse_is_cut_off_and_no_error() {
    let old = "Failed to parse input at pos 2: ?";
    let new = "The model produced output that does not match the expected peg-native format";
    for (after, text, cached_tokens, message) in [
        (0, "", None, old),
        (2, "He", Some(0), old),
        (2, "He", Some(0), new),
    ] {
        let script = says("Hello").failing(after, Fault::Error(500, message));
        let expected = FoldedSteps {
            cached_tokens,
            ..FoldedSteps::new(text, Length)
        };
        check(
            config(Dialect::LlamaCpp),
            case("not UTF-8", script, Ok(expected)),
        )
        .await;
    }
}
