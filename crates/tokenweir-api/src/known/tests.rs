//! The table says what the readers do, and the docs say what the table does.

use std::path::Path;
use std::{env, fs};

use serde_json::json;

use super::table::{ALL, FieldRow};
use super::*;
use crate::responses::Draft;
use crate::{Api, Chat, Completions, Messages, Request, Settings};

/// Reads the smallest request of an API, with one more field.
fn read(api: ApiName, path: &str, value: Value) -> Result<Request> {
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let mut body = match api {
        ApiName::Chat => json!({"messages": messages}),
        ApiName::Completions => json!({"prompt": "Hi"}),
        ApiName::Responses => json!({"input": "Hi"}),
        ApiName::Messages => json!({"messages": messages, "max_tokens": 9}),
    };
    match path.split_once('.') {
        Some(("thinking", name)) => body["thinking"] = json!({"type": "enabled", name: value}),
        Some(("tools", name)) => {
            body["tools"] = json!([tool_with(api, name)]);
            body["tools"][0][name] = value;
        }
        Some((object, name)) => body[object] = json!({ name: value }),
        None if path == "function_call" => {
            (body["functions"], body[path]) = (json!([{"name": "f"}]), value);
        }
        None => body[path] = value,
    }
    let (body, mut settings) = (body.to_string().into_bytes(), Settings::new("m"));
    settings.full_completions = true;
    Ok(match api {
        ApiName::Chat => Chat::read(&body, &settings)?.0,
        ApiName::Completions => Completions::read(&body, &settings)?.0,
        ApiName::Responses => Draft::read(&body, &settings)?.complete(Vec::new())?.0,
        ApiName::Messages => Messages::read(&body, &settings)?.0,
    })
}

/// A tool of the type that has this field.
fn tool_with(api: ApiName, field: &str) -> Value {
    match (api, field) {
        (ApiName::Chat, "custom") => json!({"type": "custom"}),
        (ApiName::Chat, _) => json!({"type": "function", "function": {"name": "f"}}),
        (ApiName::Responses, "format") => json!({"type": "custom", "name": "f"}),
        (ApiName::Responses, "tools") => json!({"type": "namespace", "name": "n"}),
        (ApiName::Responses, _) => json!({"type": "function", "name": "f"}),
        _ => json!({"name": "f", "input_schema": {}}),
    }
}

fn each_field() -> impl Iterator<Item = (ApiName, &'static str, Handling)> {
    let rows = SECTIONS.iter().flat_map(|(_, rows)| *rows);
    rows.flat_map(|row| {
        let of_api = move |&api| {
            row.names
                .split(' ')
                .map(move |path| (api, path, row.handling))
        };
        row.apis.iter().flat_map(of_api)
    })
}

fn ignored(request: Result<Request>) -> Vec<(String, IgnoreReason)> {
    let fields = request.unwrap().ignored_fields.into_iter();
    fields.map(|field| (field.name, field.reason)).collect()
}

#[test]
fn no_field_is_in_two_rows() {
    assert_eq!(each_field().count(), HANDLINGS.len());
}

/// No field takes this value, so a reader that looks at the field objects to it.
#[test]
fn each_field_is_read_reported_or_refused_as_its_row_says() {
    for (api, path, handling) in each_field() {
        let request = read(api, path, json!([[[0.5]]]));
        if handling == Handling::Harmless {
            assert_eq!(
                ignored(request),
                [(path.to_owned(), IgnoreReason::Harmless)]
            );
        } else {
            let error = request
                .err()
                .unwrap_or_else(|| panic!("{api:?} ignores {path}"));
            assert!(
                error.field().unwrap().replace("[0]", "").starts_with(path),
                "{api:?} {path}: {error}"
            );
        }
        assert_eq!(ignored(read(api, "x", json!(0))).len(), 1);
        if let Handling::Refused(neutral) = handling {
            for json in ["null", "[]", "\"\""].iter().chain(neutral) {
                assert_eq!(
                    ignored(read(api, path, json.parse().unwrap())),
                    [],
                    "{path}"
                );
            }
        }
    }
}

#[test]
fn a_neutral_number_may_be_spelled_in_any_way() {
    assert!(read(ApiName::Chat, "typical_p", json!(1.0)).is_ok());
    assert!(read(ApiName::Chat, "typical_p", json!(0.9)).is_err());
    assert!(read(ApiName::Chat, "use_beam_search", json!(0)).is_err());
}

#[test]
fn an_unknown_name_is_reported_short_and_plain() {
    let unknown = |name: &str| [(name.to_owned(), IgnoreReason::Unknown)];
    let reported = |api, path: &str| ignored(read(api, path, json!(1)));
    assert_eq!(
        reported(ApiName::Responses, "text.tone"),
        unknown("text.tone")
    );
    assert_eq!(reported(ApiName::Messages, "n"), unknown("n"));
    assert_eq!(reported(ApiName::Chat, "a,\r\nb: é"), unknown("a???b???"));
    assert_eq!(
        reported(ApiName::Chat, &"x".repeat(999)),
        unknown(&"x".repeat(64))
    );
    let many = Fields((0..999).map(|n| (format!("f{n}"), json!(1))).collect());
    assert_eq!(
        IgnoredFields::screen(&many, ApiName::Chat).unwrap().0.len(),
        32
    );
}

fn markdown(row: &FieldRow) -> String {
    let code = |texts: &mut dyn Iterator<Item = &str>, between| {
        Vec::from_iter(texts.map(|text| format!("`{text}`"))).join(between)
    };
    let apis = match row.apis {
        apis if apis == ALL => "All".to_owned(),
        apis => Vec::from_iter(apis.iter().map(|api| format!("{api:?}"))).join(", "),
    };
    let handling = match row.handling {
        Handling::Works => "Works".to_owned(),
        Handling::Harmless => "Harmless".to_owned(),
        Handling::Refused([]) => "Refused".to_owned(),
        Handling::Refused(neutral) => format!(
            "Refused unless {}",
            code(&mut neutral.iter().copied(), " or ")
        ),
    };
    let names = code(&mut row.names.split(' '), ", ");
    format!("| {names} | {apis} | {handling} | {} |\n", row.note)
}

#[test]
fn the_docs_have_this_table() {
    const MARK: &str = "<!-- The rest is made from crates/tokenweir-api/src/known/table.rs. -->\n";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference/fields.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut expected = format!("{}{MARK}", page.split_once(MARK).unwrap().0);
    for (title, rows) in SECTIONS {
        expected += &format!(
            "\n## {title}\n\n| Fields | APIs | Handling | Notes |\n| --- | --- | --- | --- |\n"
        );
        expected.extend(rows.iter().map(markdown));
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/reference/fields.md is stale: run this test with UPDATE_DOCS=1"
        );
    }
}
