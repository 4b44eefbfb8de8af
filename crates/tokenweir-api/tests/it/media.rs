//! Media parts keep their data beside their notes, in every API.

use serde_json::{Value, json};
use tokenweir_api::{Chat, Messages, Responses};
use tokenweir_types::{Media, MediaKind, MediaSource, Message};

use crate::harness::{chat, messages, read, responses};
use crate::readers::conversation;

/// The last message of a history, as each API reads it.
fn in_every_api(history: &Value) -> [Message; 3] {
    let requests = [
        read::<Chat>(&chat(json!({"messages": history}))).unwrap().0,
        read::<Responses>(&responses(json!({"input": history})))
            .unwrap()
            .0,
        read::<Messages>(&messages(json!({"messages": history})))
            .unwrap()
            .0,
    ];
    requests.map(|request| conversation(request).messages.pop().unwrap())
}

#[test]
fn an_images_data_is_found_in_every_shape() {
    let data_url = "data:image/png;base64,QUJD";
    let url = || MediaSource::Url(data_url.into());
    let base64 = || MediaSource::Base64("QUJD".into());
    for (part, source) in [
        (
            json!({"type": "image_url", "image_url": {"url": data_url, "detail": "low"}}),
            url(),
        ),
        (json!({"type": "input_image", "image_url": data_url}), url()),
        (
            json!({"type": "image", "source": {"type": "url", "url": data_url}}),
            url(),
        ),
        (
            json!({"type": "file", "file": {"file_data": data_url}}),
            url(),
        ),
        (
            json!({"type": "image", "source": {"type": "base64", "data": "QUJD"}}),
            base64(),
        ),
        (
            json!({"type": "image", "data": "QUJD", "mimeType": "image/png"}),
            base64(),
        ),
        (
            json!({"type": "input_image", "file_id": "f"}),
            MediaSource::Absent,
        ),
        (
            json!({"type": "image_url", "image_url": 7}),
            MediaSource::Absent,
        ),
    ] {
        let content = json!([{"type": "text", "text": "See"}, part]);
        for message in in_every_api(&json!([{"role": "user", "content": content}])) {
            assert_eq!(message.content, ["See", "[image omitted]"]);
            let expected = Media::new(1, MediaKind::Image, source.clone());
            assert_eq!(message.media, [expected], "{content}");
        }
    }
}

#[test]
fn other_media_are_named_by_their_kind() {
    let pdf = json!({"type": "base64", "media_type": "application/pdf", "data": "QUJD"});
    let content = json!([
        {"type": "input_audio", "input_audio": {"data": "QUJD"}},
        {"type": "video_url", "video_url": {"url": "https://example.com/a.mp4"}},
        {"type": "document", "source": {"type": "text", "data": "Nine."}},
        {"type": "document", "source": pdf},
    ]);
    let expected = [
        (0, MediaKind::Audio),
        (1, MediaKind::Video),
        (3, MediaKind::File),
    ];
    let expected = expected.map(|(part, kind)| Media::new(part, kind, MediaSource::Absent));
    for message in in_every_api(&json!([{"role": "user", "content": content}])) {
        assert_eq!(message.media, expected);
    }
}

#[test]
fn a_document_keeps_the_images_among_its_blocks() {
    let image = json!({"type": "image", "source": {"type": "base64", "data": "QUJD"}});
    let source = json!({"type": "content", "content": [{"type": "text", "text": "Nine."}, image]});
    let document = json!({"type": "document", "title": "Memo", "source": source});
    for message in in_every_api(&json!([{"role": "user", "content": [document]}])) {
        assert_eq!(
            message.content,
            ["title: Memo\n", "Nine.", "[image omitted]"]
        );
        let source = MediaSource::Base64("QUJD".into());
        assert_eq!(message.media, [Media::new(2, MediaKind::Image, source)]);
    }
}

#[test]
fn a_computers_screenshot_and_an_agents_image_are_kept() {
    let url = "data:image/png;base64,QUJD";
    let screenshot = json!({"type": "computer_screenshot", "image_url": url});
    for item in [
        json!({"type": "computer_call_output", "call_id": "c", "output": screenshot}),
        json!({"type": "agent_message", "content": [{"type": "input_image", "image_url": url}]}),
    ] {
        let (request, _) = read::<Responses>(&responses(json!({"input": [item]}))).unwrap();
        let image = Media::new(0, MediaKind::Image, MediaSource::Url(url.into()));
        assert_eq!(conversation(request).messages[0].media, [image]);
    }
}
