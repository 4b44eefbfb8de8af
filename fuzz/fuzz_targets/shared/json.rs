//! Mutations that leave a body JSON, since changing bytes seldom gets past the parser.

use fastrand::Rng;
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzzer_mutate};
use serde_json::{Value, json};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    let body = serde_json::from_slice::<Value>(&data[..size])
        .ok()
        .filter(|_| rng.u8(..10) > 0);
    let mutated = body.and_then(|mut body| {
        let donor = pick(&mut body, &mut rng).clone();
        mutate(pick(&mut body, &mut rng), donor, &mut rng);
        write(&body, &mut data[..max_size])
    });
    mutated.unwrap_or_else(|| fuzzer_mutate(data, size, max_size))
});

fuzz_crossover!(|first: &[u8], second: &[u8], out: &mut [u8], seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    let (Ok(mut body), Ok(mut donor)) = (
        serde_json::from_slice(first),
        serde_json::from_slice(second),
    ) else {
        return 0;
    };
    graft(
        pick(&mut body, &mut rng),
        pick(&mut donor, &mut rng).take(),
        &mut rng,
    );
    write(&body, out).unwrap_or(0)
});

fn write(body: &Value, out: &mut [u8]) -> Option<usize> {
    let text = body.to_string();
    out.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
    Some(text.len())
}

/// Any of the values in a tree.
fn pick<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let count = value
        .as_array()
        .map(Vec::len)
        .or(value.as_object().map(|members| members.len()))
        .unwrap_or(0);
    if count == 0 || rng.u8(..6) == 0 {
        return value;
    }
    let child = match value {
        Value::Object(members) => members.values_mut().nth(rng.usize(..count)).unwrap(),
        entries => &mut entries[rng.usize(..count)],
    };
    pick(child, rng)
}

fn mutate(value: &mut Value, donor: Value, rng: &mut Rng) {
    match (rng.u8(..6), value) {
        (0, value) => {
            let odd = json!([
                null,
                true,
                false,
                0,
                1,
                -1,
                0.5,
                129,
                1e39,
                u64::MAX,
                i64::MIN,
                "",
                "#",
                [],
                {}
            ]);
            *value = rng.choice(odd.as_array().unwrap()).unwrap().clone();
        }
        (1, value) => graft(value, donor, rng),
        (2 | 3, Value::Object(members)) => _ = members.insert(word("", rng), donor),
        (_, Value::Object(members)) => members.retain(|_, _| rng.u8(..4) > 0),
        (2 | 3, Value::Array(entries)) => rng.shuffle(entries),
        (_, Value::Array(entries)) => entries.retain(|_| rng.u8(..4) > 0),
        (_, Value::String(text)) => *text = word(text, rng),
        (_, Value::Bool(flag)) => *flag = !*flag,
        (_, value) => *value = (rng.i64(..) >> rng.u8(..64)).into(),
    }
}

fn graft(value: &mut Value, donor: Value, rng: &mut Rng) {
    match (value, donor) {
        (Value::Object(members), Value::Object(more)) => {
            members.extend(more.into_iter().filter(|_| rng.bool()))
        }
        (Value::Array(entries), donor) => entries.insert(rng.usize(..=entries.len()), donor),
        (value, donor) => *value = donor,
    }
}

/// A mutation of `text` or of nothing. libFuzzer draws on its dictionary for it.
fn word(text: &str, rng: &mut Rng) -> String {
    let mut bytes = if rng.bool() { text.into() } else { Vec::new() };
    let (size, max_size) = (bytes.len(), bytes.len() + 32);
    bytes.resize(max_size, 0);
    let size = fuzzer_mutate(&mut bytes, size, max_size);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}
