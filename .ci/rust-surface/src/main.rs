//! Prints a crate's public items, one a line, given the path of its rustdoc JSON.

use std::collections::HashSet;
use std::env;
use std::error::Error;

/// The auto traits that are not promised, and the marker that `derive(PartialEq)` adds.
const UNPROMISED: [&str; 6] = [
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
];

fn is_plain_impl(line: &str) -> bool {
    line.starts_with("impl ") && !line.contains(" for ")
}

fn main() -> Result<(), Box<dyn Error>> {
    let json = env::args_os()
        .nth(1)
        .ok_or("usage: rust-surface RUSTDOC_JSON")?;
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    let mut trait_impls = HashSet::new();
    for item in api.items() {
        let line = item.to_string();
        if line.starts_with("impl") && line.contains(" for ") {
            trait_impls.insert(item.id());
        }
        // The trait says what its methods are, and a method says what type it is of.
        let is_in_trait_impl = item
            .parent_id()
            .is_some_and(|parent| trait_impls.contains(&parent));
        let is_implied = if is_in_trait_impl {
            line.contains("fn ")
        } else {
            is_plain_impl(&line)
        };
        // Nor is it a promise that a type lacks a trait.
        let is_unpromised = line.contains(" !core::")
            || UNPROMISED
                .iter()
                .any(|name| line.contains(&format!("::{name} for ")));
        if !is_implied && !is_unpromised {
            println!("{line}");
        }
    }
    Ok(())
}
