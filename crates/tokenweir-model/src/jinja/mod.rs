//! Jinja2 as transformers sets it up: minijinja, with Python's behaviour put back where the two differ.

mod dict;
mod filters;
mod gathering;
mod json;
mod methods;
mod numbers;
mod printing;
mod source;
mod syntax;

use std::io;

use jiff::civil::DateTime;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value};

pub(crate) use self::dict::dict;
pub(crate) use self::json::dumps;
pub(crate) use self::numbers::ExactJson;
use crate::control::Guard;
use crate::{LoadError, PromptError};

/// The steps that one rendering may take: more for a longer request, so that a template that loops fails soon on a short
/// one. A step is one instruction, or 64 bytes of text handled.
const BASE_STEPS: u64 = 10_000_000;
const STEPS_PER_INPUT_BYTE: u64 = 1000;
const MAX_STEPS: u64 = 200_000_000;
/// The longest text that one rendering may write.
const MAX_BYTES: usize = 64 << 20;
const NAME: &str = "template";

/// A compiled template.
#[derive(Debug)]
pub(crate) struct Jinja(Environment<'static>);

/// What a rendering depends on, besides its variables.
#[derive(Clone, Copy)]
pub(crate) struct RenderSetting<'a> {
    /// `None` for the present.
    pub(crate) now: Option<DateTime>,
    pub(crate) guard: &'a Guard,
    pub(crate) input_bytes: usize,
}

impl Jinja {
    pub(crate) fn compile(source: &str) -> Result<Self, LoadError> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build();
        environment.set_syntax(syntax.expect("the delimiters are the default ones"));
        // Debug information holds the values in use, and so would put prompts in error messages.
        environment.set_debug(false);
        environment.set_formatter(|out, _, value| Ok(printing::write_str(out, value)?));
        environment.set_unknown_method_callback(methods::call);
        environment.add_function("raise_exception", |message: Value| {
            Err::<Value, _>(invalid(message.to_string()))
        });
        filters::add_to(&mut environment);
        gathering::add_to(&mut environment);
        let source = gathering::rewrite(&source::adapt(source));
        let compiled = environment.add_template_owned(NAME, source);
        compiled.map_err(|error| LoadError::Template(describe(&error)))?;
        Ok(Self(environment))
    }

    /// Renders with these variables, of which the later wins.
    pub(crate) fn render<'a>(
        &self,
        variables: impl IntoIterator<Item = (&'a str, Value)>,
        RenderSetting {
            now,
            guard,
            input_bytes,
        }: RenderSetting,
    ) -> Result<String, PromptError> {
        let strftime_now = Value::from_function(move |format: &str| {
            let now = now.unwrap_or_else(|| jiff::ZonedDateTime::now().datetime());
            jiff::fmt::strtime::format(format, now).map_err(|error| invalid(error.to_string()))
        });
        let own = [
            ("strftime_now", strftime_now),
            filters::json_decoder(guard.clone()),
        ];
        let context = Value::from_pairs(variables.into_iter().chain(own));
        let steps = (BASE_STEPS + STEPS_PER_INPUT_BYTE * input_bytes as u64).min(MAX_STEPS);
        let (mut environment, mut output) = (
            self.0.clone(),
            Bounded(Vec::with_capacity(input_bytes + input_bytes / 8)),
        );
        environment.set_fuel(Some(steps));
        let template = environment
            .get_template(NAME)
            .expect("it was added in `compile`");
        match template.render_captured_to(context, &mut output) {
            Ok(_) => Ok(String::from_utf8(output.0).expect("a template writes only text")),
            Err(error) => Err(match error.kind() {
                ErrorKind::OutOfFuel => PromptError::Limit {
                    limit: steps,
                    unit: "steps",
                },
                ErrorKind::WriteFailure => PromptError::Limit {
                    limit: MAX_BYTES as u64,
                    unit: "bytes of output",
                },
                _ => PromptError::Template(describe(&error)),
            }),
        }
    }
}

fn describe(error: &Error) -> String {
    let what = error
        .detail()
        .map_or_else(|| error.kind().to_string(), str::to_owned);
    match error.line() {
        Some(line) => format!("{what} (line {line})"),
        None => what,
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// An indentation, given as itself or as a number of spaces.
fn margin(width: &Value) -> String {
    width.as_str().map_or_else(
        || " ".repeat(width.as_usize().unwrap_or(0).min(1024)),
        str::to_owned,
    )
}

/// A buffer that refuses to grow past [`MAX_BYTES`].
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Binds a call's arguments to parameters as Python does, by position or by name. `None` counts as not given.
fn bind<const N: usize>(args: &[Value], names: [&str; N]) -> Result<[Option<Value>; N], Error> {
    let mut bound = [const { None }; N];
    if args.is_empty() {
        return Ok(bound);
    }
    let (positional, named): (&[Value], minijinja::value::Kwargs) =
        minijinja::value::from_args(args)?;
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    for (index, name) in names.into_iter().enumerate() {
        let given = positional.get(index).cloned().or(named.get(name)?);
        bound[index] = given.filter(|value| !value.is_none());
    }
    named.assert_all_used()?;
    Ok(bound)
}
