//! Images that cannot be read, or are past a limit.

use serde_json::json;

use super::*;
use crate::client::{APIS, refusal};

#[tokio::test]
async fn a_bad_image_is_an_error_in_the_users_last_message_and_a_note_before_it() {
    let rig = seeing_rig(&["--max-image-bytes", "4000"]).await;
    let huge_gif = [b"GIF89a\xff\xff\xff\xff", &GIF[10..]].concat();
    for (url, cause) in [
        ("data:image/png;base64,?".to_owned(), "not Base64"),
        (
            data_url(b"<svg xmlns='http://www.w3.org/2000/svg'/>"),
            "not a PNG",
        ),
        (data_url(b""), "not a PNG"),
        (data_url(&PNG[..1000]), "cut off"),
        (data_url(JPEG), "--max-image-bytes"),
        (data_url(&huge_gif), "--max-image-pixels"),
        ("river.png".to_owned(), "not a valid http"),
    ] {
        for api in APIS {
            let message = showing(api, &[&data_url(GIF), &url]);
            let error = refusal(rig.post(api, &history(api, [message.clone()])).await, 400).await;
            assert!(
                error.starts_with("image 2 of") && error.contains(cause),
                "{error}"
            );

            let later = history(api, [message].into_iter().chain(next_turn()));
            assert!(omissions(&rig.post(api, &later).await).contains(cause));
            assert!(rig.last_prompt().contains("<|image|>[image omitted]"));
            assert_eq!(rig.last_images(), [GIF]);
        }
    }
}

#[tokio::test]
async fn only_what_the_user_can_still_put_right_is_an_error() {
    let rig = seeing_rig(&[]).await;
    let bad = || showing(CHAT, &[&data_url(b"no image")]);
    let [answer, next] = next_turn();
    let call = json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]});
    let result = |content: Value| json!({"role": "tool", "tool_call_id": "a", "content": content});
    for (turns, status) in [
        (vec![bad(), answer.clone()], 200),
        (vec![bad(), next.clone()], 200),
        (vec![bad(), call.clone(), result("Done".into())], 200),
        (vec![next, call, result(bad()["content"].take())], 200),
    ] {
        let asked = history(CHAT, turns);
        assert_eq!(rig.post(CHAT, &asked).await.status(), status, "{asked}");
    }
    let mut prefilled = history(CHAT, [bad(), answer]);
    prefilled["continue_final_message"] = json!(true);
    assert!(
        refusal(rig.post(CHAT, &prefilled).await, 400)
            .await
            .starts_with("image 1 of")
    );
}

#[tokio::test]
async fn the_oldest_images_give_way_to_the_limit_on_their_number() {
    let rig = seeing_rig(&["--max-images", "2"]).await;
    let urls = [PNG, JPEG, GIF].map(data_url);
    let urls = urls.each_ref().map(String::as_str);
    assert!(
        refusal(rig.show(&urls).await, 400)
            .await
            .contains("--max-images")
    );
    assert!(omissions(&rig.show_in_history(&urls).await).contains("--max-images"));
    assert_eq!(rig.last_images(), [JPEG, GIF]);
}

#[tokio::test]
async fn a_prompt_with_images_is_neither_cut_nor_scored() {
    let rig = seeing_rig(&[]).await;
    for field in ["truncate_prompt_tokens", "prompt_logprobs"] {
        let mut request = history(CHAT, [showing(CHAT, &[&data_url(PNG)])]);
        request[field] = json!(5);
        let error = refusal(rig.post(CHAT, &request).await, 400).await;
        assert!(error.starts_with(field) && error.contains("images"));
    }
}

#[tokio::test]
async fn the_images_count_once_for_each_choice() {
    let rig = seeing_rig(&[]).await;
    let large = [PNG, &vec![0; 2 << 20]].concat();
    let mut request = history(CHAT, [showing(CHAT, &[&data_url(&large)])]);
    request["n"] = json!(128);
    let error = refusal(rig.post(CHAT, &request).await, 400).await;
    assert!(
        error.starts_with("n: ") && error.contains("bytes of images"),
        "{error}"
    );
    request["n"] = json!(2);
    assert_eq!(omissions(&rig.post(CHAT, &request).await), "");
}
