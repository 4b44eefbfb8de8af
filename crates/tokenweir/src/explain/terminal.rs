//! An explanation as a table. Colour only repeats what its words say.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{ExplainedToken, Explanation, Fate, HeldUntil, TokenPart};

/// A row takes no further token once its text is this long, in characters.
const ROW_LENGTH: usize = 48;
const HEADING: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
const NOTICE: Style = AnsiColor::Yellow.on_default();
const FAULT: Style = AnsiColor::Red.on_default().bold();

/// Neighbouring parts that fared alike.
struct TerminalRow {
    first_token: usize,
    last_token: usize,
    fate: Fate,
    held_until: Option<HeldUntil>,
    /// The share of each token.
    texts: Vec<String>,
    sent: String,
    mends: Vec<&'static str>,
}

impl Explanation {
    /// Writes the table and the result, with ANSI styles.
    pub(crate) fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let unit = if self.tokens.iter().any(|token| token.id.is_some()) {
            "tokens"
        } else {
            "pieces"
        };
        writeln!(
            out,
            "format: {}, {unit}: {}\n",
            harmless(&self.format),
            self.tokens.len()
        )?;
        let rows = rows(&self.tokens);
        let header = [unit, "became", "held until"].map(str::to_owned);
        let labels: Vec<_> = rows.iter().map(TerminalRow::labels).collect();
        let [a, b, c] = [0, 1, 2].map(|i| {
            labels
                .iter()
                .map(|row| row[i].len())
                .fold(header[i].len(), usize::max)
        });

        writeln!(
            out,
            "{HEADING}{:a$}  {:b$}  {:c$}  text{HEADING:#}",
            header[0], header[1], header[2]
        )?;
        for (row, [tokens, became, held]) in rows.iter().zip(&labels) {
            let style = style(row.fate);
            let texts = Vec::from_iter(
                row.texts
                    .iter()
                    .map(|text| format!("{style}{}{style:#}", harmless(text))),
            );
            let text = texts.join(&format!("{FAINT}│{FAINT:#}"));
            writeln!(
                out,
                "{tokens:a$}  {style}{became:b$}{style:#}  {NOTICE}{held:c$}{NOTICE:#}  {text}"
            )?;
            let notes = (row.sent != row.texts.concat()).then(|| ("sent as", harmless(&row.sent)));
            for (label, note) in notes
                .into_iter()
                .chain(row.mends.iter().map(|&mend| ("mended", mend.to_owned())))
            {
                writeln!(
                    out,
                    "{:a$}  {NOTICE}{label:>width$}  {note}{NOTICE:#}",
                    "",
                    width = b + 2 + c
                )?;
            }
        }
        writeln!(out)?;
        self.write_result(out)
    }

    fn write_result(&self, out: &mut impl Write) -> io::Result<()> {
        for (name, text) in [("reasoning", &self.reasoning), ("content", &self.content)] {
            if !text.is_empty() {
                writeln!(out, "{HEADING}{name}:{HEADING:#} {}", harmless(text))?;
            }
        }
        for call in &self.calls {
            let style = if call.status == "complete" {
                Style::new()
            } else {
                FAULT
            };
            let mends = String::from_iter(call.mends.iter().map(|mend| format!(", mended {mend}")));
            let (name, arguments) = (harmless(&call.name), harmless(&call.arguments));
            writeln!(
                out,
                "{HEADING}call to {name}{HEADING:#} ({style}{}{style:#}{mends}): {arguments}",
                call.status
            )?;
        }
        let is_unread = |name: &&String| self.calls.iter().all(|call| call.name != **name);
        for name in self.unoffered_tools.iter().filter(is_unread) {
            writeln!(
                out,
                "{NOTICE}hint:{NOTICE:#} the call to {} is content, since that tool was not offered",
                harmless(name)
            )?;
        }
        if let Some(stop) = &self.matched_stop {
            writeln!(out, "{HEADING}matched_stop:{HEADING:#} {}", harmless(stop))?;
        }
        writeln!(
            out,
            "{HEADING}finish_reason:{HEADING:#} {}",
            self.finish_reason
        )
    }
}

fn rows(tokens: &[ExplainedToken]) -> Vec<TerminalRow> {
    let mut rows: Vec<TerminalRow> = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        for part in &token.parts {
            match rows.last_mut().filter(|row| row.takes(index, part)) {
                Some(row) => row.add(index, part),
                None => rows.push(TerminalRow::new(index, part)),
            }
        }
    }
    rows
}

impl TerminalRow {
    fn new(token: usize, part: &TokenPart) -> Self {
        Self {
            first_token: token,
            last_token: token,
            fate: part.fate,
            held_until: part.held_until,
            texts: vec![part.text.clone()],
            sent: part.sent().to_owned(),
            mends: part.mends.clone(),
        }
    }

    /// A row of held text takes in the token that released it, and ends there.
    fn takes(&self, token: usize, part: &TokenPart) -> bool {
        let is_released_together =
            self.held_until == Some(part.held_until.unwrap_or(HeldUntil::Token(token)));
        let length: usize = self.texts.iter().map(|text| text.chars().count() + 1).sum();
        part.fate == self.fate
            && (part.held_until == self.held_until || is_released_together)
            && length < ROW_LENGTH
            && self.mends.is_empty()
    }

    fn add(&mut self, token: usize, part: &TokenPart) {
        match self.texts.last_mut().filter(|_| token == self.last_token) {
            Some(text) => text.push_str(&part.text),
            None => self.texts.push(part.text.clone()),
        }
        self.last_token = token;
        self.sent.push_str(part.sent());
        self.mends.extend(&part.mends);
    }

    fn labels(&self) -> [String; 3] {
        let (first, last) = (self.first_token, self.last_token);
        let tokens = if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        };
        let became = match self.fate {
            Fate::Reasoning => "reasoning".into(),
            Fate::Content => "content".into(),
            Fate::Name { .. } => "name".into(),
            Fate::Arguments { .. } => "arguments".into(),
            Fate::Dropped { why } => format!("dropped: {why}"),
        };
        let held = self.held_until.map(|release| match release {
            HeldUntil::End => "the end".into(),
            HeldUntil::Token(index) => index.to_string(),
        });
        [tokens, became, held.unwrap_or_default()]
    }
}

fn style(fate: Fate) -> Style {
    match fate {
        Fate::Reasoning => AnsiColor::Magenta.on_default(),
        Fate::Content => AnsiColor::Green.on_default(),
        Fate::Name { .. } => AnsiColor::Blue.on_default().bold(),
        Fate::Arguments { .. } => AnsiColor::Cyan.on_default(),
        Fate::Dropped { .. } => FAINT,
    }
}

/// Text on one line, with a visible sign for each character that a terminal would obey or hide.
pub(crate) fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => shown.push('↵'),
            '\0'..='\x1f' => shown.extend(char::from_u32(u32::from('␀') + u32::from(c))),
            _ if is_unseen(c) => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
}

/// The same JSON value, on one line, with those characters as escapes. JSON itself escapes only the first 32.
pub(crate) fn harmless_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut shown = String::new();
    for c in serde_json::to_string(value)?.chars() {
        if is_unseen(c) {
            shown.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            shown.push(c);
        }
    }
    Ok(shown)
}

/// Controls, changes of direction, and characters without width that no script needs.
fn is_unseen(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
        )
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}
