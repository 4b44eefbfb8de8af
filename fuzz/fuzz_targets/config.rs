//! Any table of a `--config` file is refused with a place in it, or gives its flags exactly the file's values.
//!
//! The reader is private to the program, so its file is compiled here, over one flag of each kind.

#![no_main]

#[expect(dead_code)]
#[path = "../../crates/tokenweir/src/cli/config/section.rs"]
mod section;

use clap::builder::BoolishValueParser;
use toml::Spanned;
use toml::de::DeTable;

use self::section::Section;

#[derive(clap::Args)]
struct Flags {
    #[arg(default_value = "a/b")]
    model: String,
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    served_model_name: Vec<String>,
    #[arg(long, default_value_t = 8000)]
    port: u16,
    #[arg(long, value_parser = BoolishValueParser::new())]
    enforce_calls: bool,
    #[arg(long, value_parser = ["text", "json"], conflicts_with = "priority")]
    format: Option<String>,
    #[arg(long, requires = "served_model_name")]
    priority: Option<i32>,
    #[arg(long, value_name = "JSON")]
    default_chat_template_kwargs: Option<String>,
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(table) = DeTable::parse(text) else {
        return;
    };
    let table = table.get_ref();
    let mut section = Section::of::<Flags>().with_alias("served_model_name", "names");
    let variables = |name: &str| (name.len() < 4).then(|| format!("${{{name}}}"));
    let read = match section.read(Spanned::new(0..0, table), None, &variables) {
        Ok(read) => read,
        Err(problem) => return assert!(problem.offset <= text.len()),
    };
    // Each variable stands for its own spelling, so only an escape changes a text.
    for (key, value) in table {
        let given = value.get_ref().as_str().filter(|it| !it.contains("$${"));
        if let (Some(given), Some(values)) = (given, read.values.get(&**key.get_ref())) {
            assert_eq!(values, &[given]);
        }
    }
});
