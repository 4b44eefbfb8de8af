//! What each keyword allows, and what is refused.

use rand::prelude::*;
use serde_json::{Map, Value, json};
use tokenweir_core::{Call, Format, Options, Status, Tool};
use tokenweir_grammar::{Constraint, ConstraintError, Steering, Subject, ToolChoice};

use crate::fits::fits;
use crate::samples::{call, json_answer, output};
use crate::toy::Toy;

/// Each schema, with answers that fit it and answers that do not.
pub(crate) fn examples() -> Vec<(Value, Vec<Value>, Vec<Value>)> {
    let pet = |kind| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]});
    let email = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$";
    let duration = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$";
    let host = r"^(?=.{1,253}\.?$)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?(?:\.[a-zA-Z0-9](?:[-0-9a-zA-Z]{0,61}[0-9a-zA-Z])?)*\.?$";
    let cases = json!([
        [{"type": "string", "pattern": email, "maxLength": 254}, ["a.b@example.org"], [".a@example.org", "a..b@example.org"]],
        [{"type": "string", "pattern": duration}, ["P1DT2H", "P3W"], ["P", "P1W2D"]],
        [{"type": "string", "pattern": host}, ["a-1-2-3.example.org"], ["a-.org"]],
        [{"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, ["-0.50", "12"], ["", "-."]],
        [{"type": "string", "pattern": "^.$"}, ["é"], ["\n", "\r"]],
        [{"type": "object"}, [{}, {"a": [1.5e-7, null, {"": "\u{1}\""}]}], [[], 1]],
        [{"type": "string", "minLength": 2, "maxLength": 3}, ["é\n", "abc"], ["a", "abcd"]],
        [{"type": "string", "minLength": 300, "maxLength": 2100}, ["a".repeat(300), "a".repeat(2100)], ["a".repeat(299), "a".repeat(2101)]],
        [{"type": "string", "pattern": "\\d\\d|^x$"}, ["a12b", "x"], ["1", "xx", "٣٣"]],
        [{"type": "string", "pattern": "^[a-z\"]+$", "maxLength": 2}, ["a\""], ["abc", ""]],
        [{"type": "array", "prefixItems": [{"type": "integer"}, {"type": "null"}], "minItems": 2, "maxItems": 2}, [[1, null]], [[1], [1.5, null]]],
        [{"type": "array", "items": {"type": "boolean"}, "minItems": 2}, [[true, false, true]], [[true], [1, 2]]],
        [{"type": "object", "additionalProperties": {"type": "integer"}}, [{"a": 1, "b c": 2}], [{"a": "1"}]],
        [{"properties": {"id": {"type": "integer"}}, "additionalProperties": true}, [{"id": 1, "i": "x"}], [{"id": "1"}]],
        [{"oneOf": [pet("cat"), pet("dog"), {"type": "null"}], "discriminator": {}}, [{"kind": "dog"}, null], [{"kind": "eel"}]],
        [{"allOf": [pet("cat"), {"properties": {"age": {"type": "integer"}}, "required": ["age"]}]}, [{"kind": "cat", "age": 3}], [{"kind": "cat"}]],
        [{"enum": [{"a": [1]}, "b", 2, null], "type": ["object", "string", "null"]}, [{"a": [1]}, "b", null], [2, {"a": []}]],
        [{"type": "array", "items": {"$ref": "#"}, "maxItems": 1}, [[], [[[]]]], [[1]]],
        [{"anyOf": [{"$ref": "#"}, {"type": "null"}]}, [null], [1]],
        [{"type": "object", "properties": {"a": false, "b": {"type": "null"}}}, [{"b": null}], [{"a": 1}]],
        [{"type": "integer", "minimum": -9007199254740991_i64, "maximum": 9007199254740991_i64}, [0, -9007199254740991_i64], [9007199254740992_i64]],
        [{"type": "string", "pattern": "^[a-z]{1,3}$", "minLength": 2}, ["abc"], ["a", "abcd"]],
        [{"type": "integer", "multipleOf": 7}, [0, -14, 864192], [1, 864193]],
        [{"type": "integer", "multipleOf": 1024, "minimum": 1}, [1024, 1073741824], [0, 1000]],
        [{"type": "number", "multipleOf": 0.25, "maximum": 10}, [-3, 0.5, 9.75], [0.3, 10.25]],
        [{"type": "integer", "allOf": [{"multipleOf": 1.5}, {"multipleOf": 4}]}, [12, 36], [6, 8]],
        [{"type": "object", "propertyNames": {"type": "string", "enum": ["a", "b"]}, "additionalProperties": {"type": "null"}}, [{}, {"b": null}, {"a": null, "b": null}], [{"c": null}, {"a": 1}]],
        [{"$defs": {"k": {"enum": ["a", "b"]}}, "propertyNames": {"$ref": "#/$defs/k"}, "properties": {"c": {}}, "required": ["b"]}, [{"a": 1, "b": 2}], [{"c": 1, "b": 2}, {"a": 1}]],
    ]);
    let list = |values: &Value| values.as_array().unwrap().clone();
    list(&cases)
        .iter()
        .map(|case| (case[0].clone(), list(&case[1]), list(&case[2])))
        .collect()
}

fn steer(schema: Value, is_strict: bool) -> Result<Steering, ConstraintError> {
    let (mut constraint, mut options) = (Constraint::default(), Options::default());
    constraint.tool_choice = ToolChoice::Required;
    constraint
        .strict_tools
        .extend(is_strict.then(|| "f".to_owned()));
    options.tools = [Tool::new("f", schema)].into();
    Toy::named("hermes")
        .grammars
        .steer(&constraint, &options, "")
}

fn matcher(toy: &Toy, schema: &Value) -> llguidance::Matcher {
    toy.matcher(&toy.grammar(
        &json_answer(ToolChoice::None, schema.clone()),
        &Options::default(),
        "",
    ))
}

#[test]
fn each_keyword_is_enforced() {
    let (toy, mut random) = (Toy::new(&Format::plain(), false), StdRng::seed_from_u64(5));
    for (schema, good, bad) in examples() {
        let matcher = matcher(&toy, &schema);
        good.iter().for_each(|value| {
            assert!(
                toy.accepts(&matcher, &value.to_string()),
                "{schema} refuses {value}"
            )
        });
        bad.iter().for_each(|value| {
            assert!(
                !toy.accepts(&matcher, &value.to_string()),
                "{schema} accepts {value}"
            )
        });
        // The validator would follow a reference to itself for ever.
        for _ in (0..5).filter(|_| schema["anyOf"].is_null()) {
            let text = toy.text(&toy.walk(&matcher, &mut random));
            assert!(
                fits(&serde_json::from_str(&text).expect(&text), &schema),
                "{schema} allows {text}"
            );
        }
    }
}

#[test]
fn a_range_has_exactly_its_numbers() {
    let (toy, mut random) = (Toy::new(&Format::plain(), false), StdRng::seed_from_u64(6));
    for _ in 0..60 {
        let number = |random: &mut StdRng| {
            f64::from(random.random_range(-1200..1200)) / [1.0, 10.0, 100.0].choose(random).unwrap()
        };
        let (a, b) = (number(&mut random), number(&mut random));
        let (low, high) = (a.min(b), a.max(b) + 2.0);
        let mut pick = |options: [&'static str; 2]| *options.choose(&mut random).unwrap();
        let schema = json!({
            "type": pick(["integer", "number"]),
            (pick(["minimum", "exclusiveMinimum"])): low,
            (pick(["maximum", "exclusiveMaximum"])): high,
        });
        let matcher = matcher(&toy, &schema);
        let near = [low, high, low.round(), high.round()]
            .into_iter()
            .flat_map(|at| [-1.0, -0.01, 0.0, 0.01, 1.0].map(|by| at + by));
        for value in near
            .chain((0..20).map(|_| number(&mut random)))
            .map(|value| (value * 100.0).round() / 100.0 + 0.0)
        {
            let written: Value = serde_json::from_str(&value.to_string()).unwrap();
            let is_plain = value.fract() == 0.0 || written.is_f64();
            assert_eq!(
                toy.accepts(&matcher, &value.to_string()),
                is_plain && fits(&written, &schema),
                "{value} in {schema}"
            );
        }
    }
}

#[test]
fn a_step_has_exactly_its_multiples() {
    let (toy, mut random) = (Toy::new(&Format::plain(), false), StdRng::seed_from_u64(8));
    // All in hundredths, so that the arithmetic is exact.
    let decimal = |hundredths: i32| f64::from(hundredths) / 100.0;
    for step in [
        1, 5, 10, 25, 30, 100, 150, 200, 300, 700, 1500, 6000, 100_000,
    ] {
        for kind in ["number", "integer"] {
            let low = random.random_range(-200_000..=0);
            let high = random.random_range(1..200_000);
            let schema = json!({"type": kind, "multipleOf": decimal(step), "minimum": decimal(low), "exclusiveMaximum": decimal(high)});
            let matcher = matcher(&toy, &schema);
            let places = [low, high, 0, random.random_range(low..high)];
            let multiples = places
                .into_iter()
                .flat_map(|at| (-3..=3).map(move |by| (at / step + by) * step));
            for value in multiples.flat_map(|multiple| [0, 1, 100].map(|off| multiple + off)) {
                let is_typed = kind == "number" || value % 100 == 0;
                assert_eq!(
                    toy.accepts(&matcher, &decimal(value).to_string()),
                    is_typed && value % step == 0 && (low..high).contains(&value),
                    "{} in {schema}",
                    decimal(value)
                );
            }
        }
    }
}

/// Schemas for a string, with values that fit and that do not. Without `strict`, none that fits may be ruled out.
pub(crate) fn loose_strings() -> Vec<(Value, Vec<&'static str>, Vec<&'static str>)> {
    let html = "<p>if a[b[0]] << 1</p>";
    vec![
        (
            json!({"maxLength": 30}),
            vec!["", html],
            vec!["This one has thirty-two letters."],
        ),
        (json!({"minLength": 3}), vec!["abc", html], vec![""]),
        (json!({"pattern": "^<[a-z]+>$"}), vec!["<b>"], vec!["b"]),
        (
            json!({"pattern": "^[A-Z]{3}$"}),
            vec!["OSL"],
            vec!["Oslo", "<b>"],
        ),
        (
            json!({"pattern": "^(?!a)", "maxLength": 2}),
            vec!["bc"],
            vec!["bcde"],
        ),
        (
            json!({"format": "uri"}),
            vec!["file:///A_(b)#c"],
            vec!["a b"],
        ),
        (
            json!({"format": "date"}),
            vec!["9999-12-31"],
            vec!["tomorrow"],
        ),
    ]
}

/// A forced call to a tool `f` that is not strict, whose one argument `s` is a string of this schema.
pub(crate) fn loose_string_tool(mut schema: Value) -> (Constraint, Options) {
    let (mut constraint, mut options) = (Constraint::default(), Options::default());
    constraint.tool_choice = ToolChoice::Required;
    schema["type"] = "string".into();
    let parameters = json!({"properties": {"s": schema}, "required": ["s"]});
    options.tools = [Tool::new("f", parameters)].into();
    (constraint, options)
}

#[test]
fn without_strict_a_string_keeps_to_its_keywords_and_may_hold_markup() {
    for name in [
        "hermes",
        "qwen3_coder",
        "glm47",
        "gemma4",
        "minimax_m3",
        "lfm2",
    ] {
        let toy = Toy::named(name);
        for (schema, good, bad) in loose_strings() {
            let (constraint, options) = loose_string_tool(schema.clone());
            let matcher = toy.matcher(&toy.grammar(&constraint, &options, ""));
            for value in good.iter().chain(&bad) {
                let calls = vec![call("f", json!({"s": value}))];
                let text = toy.format().write(&output("", "", calls));
                assert_eq!(
                    toy.accepts(&matcher, &text),
                    good.contains(value),
                    "{schema}: {text}"
                );
            }
        }
    }
}

#[test]
fn a_walk_through_a_loose_string_stays_within_its_value() {
    let mut random = StdRng::seed_from_u64(9);
    let (constraint, options) = loose_string_tool(json!({"maxLength": 40}));
    for toy in Toy::all() {
        let ids = toy.walk(
            &toy.matcher(&toy.grammar(&constraint, &options, "")),
            &mut random,
        );
        let calls = toy.decode(&ids, &options, "").calls;
        let has_string = |call: &Call| {
            let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
            call.status == Status::Complete && arguments["s"].is_string()
        };
        assert!(
            !calls.is_empty() && calls.iter().all(has_string),
            "{:?}",
            toy.text(&ids)
        );
    }
}

#[test]
fn costly_keywords_never_refuse_a_schema_that_is_not_strict() {
    let costly = |at| {
        (
            format!("key{at}"),
            json!({"type": "string", "pattern": r"^\p{L}\p{L}$"}),
        )
    };
    let schema = json!({"properties": Map::from_iter((0..100).map(costly))});
    assert!(matches!(
        steer(schema.clone(), true),
        Err(ConstraintError::TooComplex(_))
    ));
    assert!(matches!(steer(schema, false), Ok(Steering::Grammar(_))));
}

#[test]
fn each_format_takes_its_strings() {
    let toy = Toy::new(&Format::plain(), false);
    let formats = [
        ("date", "2024-02-29", "2023-02-29"),
        ("time", "23:59:00Z", "24:00:00Z"),
        (
            "date-time",
            "1999-12-31T08:00:00.5+01:00",
            "1999-12-31 08:00",
        ),
        ("duration", "P1DT12H", "PT"),
        ("email", "ann.lee@mail.example.org", "ann@"),
        ("hostname", "my-host.example.org", "-a.org"),
        ("ipv4", "192.0.2.255", "192.0.2.256"),
        ("ipv6", "2001:db8::1", "1::2::3"),
        ("uri", "https://example.org/a?b=%20", "example org"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
    ];
    for (format, good, bad) in formats {
        let matcher = matcher(&toy, &json!({"type": "string", "format": format}));
        assert_eq!(
            [good, bad].map(|text| toy.accepts(&matcher, &format!("\"{text}\""))),
            [true, false],
            "{format}"
        );
    }
}

#[test]
fn strict_names_the_keyword_that_cannot_be_enforced() {
    let cases = [
        ("uniqueItems", json!({"type": "array", "uniqueItems": true})),
        ("multipleOf", json!({"type": "integer", "multipleOf": 9973})),
        ("multipleOf", json!({"type": "number", "multipleOf": 1e-9})),
        ("multipleOf", json!({"type": "number", "multipleOf": 0})),
        ("multipleOf", json!({"enum": [2, 3], "multipleOf": 2})),
        (
            "propertyNames",
            json!({"type": "object", "propertyNames": {"pattern": "^a"}}),
        ),
        ("not", json!({"not": {"type": "null"}})),
        ("pattern", json!({"type": "string", "pattern": "^(?!a)"})),
        ("format", json!({"type": "string", "format": "regex"})),
        (
            "maxLength",
            json!({"type": "string", "pattern": "^a+b+$", "maxLength": 5}),
        ),
        (
            "oneOf",
            json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ),
        ("$ref", json!({"$ref": "other.json"})),
        ("type", json!({"type": "text"})),
    ];
    for (keyword, schema) in cases {
        let schema =
            json!({"type": "object", "properties": {"not": {"type": "null"}, "value": schema}});
        let error = steer(schema.clone(), true).unwrap_err();
        assert!(
            matches!(error, ConstraintError::Unenforceable { keyword: named, .. } if named == keyword),
            "{error}"
        );
        assert_eq!(error.subject(), Some(&Subject::Tool("f".to_owned())));
        assert!(
            matches!(steer(schema, false), Ok(Steering::Grammar(_))),
            "{keyword}"
        );
    }
}

#[test]
fn a_schema_that_nothing_fits_is_refused() {
    let endless =
        json!({"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]});
    let empty = json!({"properties": {"n": {"type": "integer", "minimum": 2, "maximum": 1}}, "required": ["n"]});
    for schema in [
        endless,
        empty,
        json!({"$ref": "#"}),
        json!({"type": "string"}),
    ] {
        assert_eq!(
            steer(schema, true).unwrap_err(),
            ConstraintError::Unsatisfiable(Subject::Tool("f".to_owned()))
        );
    }
}

#[test]
fn a_schema_that_blows_up_is_refused() {
    let either = json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]});
    let chain: Map<_, _> = (0..100)
        .map(|at| {
            (
                at.to_string(),
                json!({"$ref": format!("#/$defs/{}", at + 1)}),
            )
        })
        .collect();
    let wide: Map<_, _> = (0..6000)
        .map(|at| (at.to_string(), json!({"type": "null"})))
        .collect();
    for schema in [
        json!({"allOf": vec![either; 40]}),
        json!({"$defs": chain, "$ref": "#/$defs/0"}),
        json!({"properties": wide}),
    ] {
        assert_eq!(
            steer(schema, false).unwrap_err(),
            ConstraintError::TooComplex(Subject::Tool("f".to_owned()))
        );
    }
}

#[test]
fn many_optional_keys_make_a_grammar_of_their_own_size() {
    let size = |count: usize| {
        let keys: Map<_, _> = (0..count)
            .map(|at| (format!("key{at}"), json!({"type": "string"})))
            .collect();
        let Ok(Steering::Grammar(grammar)) = steer(json!({"properties": keys}), true) else {
            panic!("{count} keys")
        };
        grammar.gbnf().len()
    };
    assert!(size(1000) < size(100) * 15);
}
