//! Regular expressions as patterns, for those that are only markers with holes between them.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

/// Stands for whitespace of any kind until what is around it shows which to write.
const ANY_SPACE: &str = "\u{1}";
const MOST_SPELLINGS: usize = 32;

/// The patterns that together read what `regex` matches, or else why there are none.
pub(super) fn patterns(regex: &str) -> Result<Vec<String>, String> {
    let spellings = regex_syntax::parse(regex)
        .ok()
        .and_then(|hir| spellings(&hir));
    let spellings =
        spellings.ok_or_else(|| format!("the pattern `{regex}` is more than markers and names"))?;
    Ok(spellings
        .iter()
        .map(|spelling| with_spaces(spelling))
        .collect())
}

fn spellings(hir: &Hir) -> Option<Vec<String>> {
    let only = |text: &str| Some(vec![text.to_owned()]);
    match hir.kind() {
        HirKind::Empty | HirKind::Look(Look::End | Look::WordUnicode) => only(""),
        HirKind::Literal(literal) => only(str::from_utf8(&literal.0).ok()?),
        HirKind::Class(class) => match characters(class)? {
            all if all.iter().all(|c| c.is_whitespace()) => only(ANY_SPACE),
            all => Some(all.into_iter().map(String::from).collect()),
        },
        HirKind::Capture(group) => match group.name.as_deref() {
            None => spellings(&group.sub),
            Some(name @ ("name" | "key" | "value" | "type" | "index")) => {
                only(&format!("{{{name}}}"))
            }
            Some(_) => only("{nine_char_id}"),
        },
        HirKind::Repetition(repetition) => match spellings(&repetition.sub) {
            Some(once)
                if once
                    .iter()
                    .all(|text| text.replace(ANY_SPACE, "").trim().is_empty()) =>
            {
                Some(once)
            }
            Some(once) if repetition.max == Some(1) => Some([once, vec![String::new()]].concat()),
            // An unnamed run of word characters, such as a call's id.
            _ if repetition.min > 0 && !is_any_text(&repetition.sub) => only("{nine_char_id}"),
            _ => None,
        },
        HirKind::Concat(parts) => parts.iter().try_fold(vec![String::new()], |starts, part| {
            let ends = spellings(part)?;
            let all = starts
                .iter()
                .flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
            Some(all.collect::<Vec<_>>()).filter(|all| all.len() <= MOST_SPELLINGS)
        }),
        HirKind::Alternation(ways) => Some(
            ways.iter()
                .map(spellings)
                .collect::<Option<Vec<_>>>()?
                .concat(),
        ),
        HirKind::Look(_) => None,
    }
}

/// The characters of a class, if they are few.
fn characters(class: &Class) -> Option<Vec<char>> {
    let Class::Unicode(class) = class else {
        return None;
    };
    let all: Vec<_> = class
        .iter()
        .flat_map(|range| range.start()..=range.end())
        .take(MOST_SPELLINGS + 1)
        .collect();
    Some(all).filter(|all| all.len() <= MOST_SPELLINGS)
}

fn is_any_text(hir: &Hir) -> bool {
    let HirKind::Class(Class::Unicode(class)) = hir.kind() else {
        return true;
    };
    class
        .iter()
        .any(|range| (range.start()..=range.end()).contains(&' '))
}

/// Models put line breaks around tags and values, and spaces elsewhere.
fn with_spaces(spelling: &str) -> String {
    let mut pieces = spelling.split(ANY_SPACE);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let is_edge = text.is_empty() || piece.is_empty();
        let is_line = text.ends_with(['>', '}']) || piece.starts_with('<');
        let space = if is_line { "\n" } else { " " };
        text + if is_edge { "" } else { space } + piece
    })
}
