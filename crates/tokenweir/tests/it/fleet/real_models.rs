//! The embedded engine and llama.cpp behind one address.

use std::env;

use super::*;

#[tokio::test]
#[ignore = "needs a GGUF in TOKENWEIR_TEST_GGUF and llama-server on the PATH, and downloads a chat model"]
async fn two_real_models_serve_behind_one_address() {
    let gguf = env::var("TOKENWEIR_TEST_GGUF").unwrap();
    let embedded = "[[models]]\nmodel = 'ibm-granite/granite-4.0-350m'\nnames = ['embedded']\n";
    let llama = format!("[[models]]\nmodel = {gguf:?}\nnames = ['llama']\ncontext_length = 1024\n");
    let keys = key("team", "s");
    let fleet = Fleet::start(&[embedded, &llama, &keys].concat(), &[]).await;
    eventually(async || fleet.model_names("s").await == json!(["embedded", "llama"])).await;
    let ask = async |model| {
        let more = json!({"model": model, "temperature": 0, "stream": true});
        let request = asking(CHAT, "What is the weather in Oslo?", more);
        fleet.send("s", CHAT, &request).await
    };
    let streams: [_; 2] = tokio::join!(ask("embedded"), ask("llama")).into();

    // llama-server outlives its place in the file, until its last answer has ended.
    fleet.rewrite(&[embedded, &keys].concat()).await;
    assert_eq!(ask("llama").await.status(), 404);
    for stream in streams {
        let reply = Completion::fold(&events(stream).await);
        assert_eq!(reply.choices[0].calls, [["weather", r#"{"city": "Oslo"}"#]]);
    }
}
