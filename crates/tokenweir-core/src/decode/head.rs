//! Heads: the part of a call that spells out its name, such as `<function=NAME>`.

use super::finder::{Finding, Found, is_offered};
use crate::Tool;
use crate::arguments::{self, json::word_as_json};
use crate::cursor::{Cursor, PatternMatch, Wait};
use crate::format::roles::Roles;
use crate::format::syntax::{ArgumentSyntax, Bareness, Head};

/// Moves past the head here, if there is one. It need not be whole, so long as its name is.
pub(super) fn read(input: &mut Cursor, tools: &[Tool]) -> Result<Finding, Wait> {
    let heads = &input.syntax.heads;
    let mut is_cut = input.ends_in_marker();
    for (index, head) in heads.iter().enumerate() {
        if let Some(found) = whole(head, *input, tools)? {
            // `{name}:{index}` reads `a:1` as `a`, though the tool on offer may be `a:1`.
            if !is_offered(found.name, tools)
                && let Some((head, found)) = first_offered(&heads[index + 1..], *input, tools)?
            {
                return Ok(take(head, found, input));
            }
            return Ok(take(head, found, input));
        }
        match cut(head, *input, tools)? {
            Some(found) if found.name_span.end < found.after.at => {
                return Ok(take(head, found, input));
            }
            found => is_cut |= found.is_some(),
        }
    }
    for head in heads.iter().filter(|_| !is_cut) {
        if let Some(found) = abandoned(head, *input, tools)? {
            return Ok(take(head, found, input));
        }
    }
    Ok(if is_cut {
        Finding::Cut
    } else {
        Finding::Nothing
    })
}

/// Moves past the whole head here, if `bareness` allows it to have no marker.
pub(super) fn read_bare(
    input: &mut Cursor,
    in_list: bool,
    bareness: impl Fn(&Head) -> Bareness,
    tools: &[Tool],
) -> Result<Finding, Wait> {
    for head in &input.syntax.heads {
        let may_be_here = match bareness(head) {
            Bareness::Never => false,
            _ if in_list => true,
            Bareness::InList => false,
            // Prose is let go of at its first letter that no tool's name has.
            Bareness::Anywhere => {
                !head.matcher.lead().is_empty()
                    || input.is_at_any(tools.iter().map(|tool| &*tool.name))?
            }
        };
        if may_be_here && let Some(found) = whole(head, *input, tools)? {
            return Ok(take(head, found, input));
        }
    }
    Ok(Finding::Nothing)
}

/// The first of these heads that is whole here and names an offered tool.
#[cold]
fn first_offered<'a, 'h>(
    heads: &'h [Head],
    input: Cursor<'a>,
    tools: &[Tool],
) -> Result<Option<(&'h Head, PatternMatch<'a>)>, Wait> {
    for head in heads {
        if let Some(found) = whole(head, input, tools)?
            && is_offered(found.name, tools)
        {
            return Ok(Some((head, found)));
        }
    }
    Ok(None)
}

fn whole<'a>(
    head: &Head,
    input: Cursor<'a>,
    tools: &[Tool],
) -> Result<Option<PatternMatch<'a>>, Wait> {
    let Some(found) = input.matches(&head.matcher)? else {
        return Ok(None);
    };
    let is_name = !head.matcher.ends_in_name()
        || (word_as_json(found.name).is_none() || is_offered(found.name, tools))
            && arguments::begin_at(&input.syntax.arguments[head.arguments], found.after)?;
    Ok(is_name.then_some(found))
}

/// A head that the output ends in, or after which it ends before the arguments have begun.
fn cut<'a>(
    head: &Head,
    input: Cursor<'a>,
    tools: &[Tool],
) -> Result<Option<PatternMatch<'a>>, Wait> {
    let found = match input.begins(&head.matcher)? {
        Some(found) if !found.is_cut => found,
        cut_or_none => return Ok(cut_or_none),
    };
    let tags = match &input.syntax.arguments[head.arguments] {
        ArgumentSyntax::Tags(tags) => &tags.openers[..],
        _ if is_offered(found.name, tools) || found.after.rest().is_empty() => &[],
        // Only in tags does a line break end a name; elsewhere the last word of some prose would pass for one.
        _ => return Ok(None),
    };
    let next = found.after.past_gap()?;
    let is_cut = next.begins_any(tags)?.is_some_and(|tag| tag.is_cut)
        || next.peek()?.is_none()
        || next.ends_in_marker();
    Ok(is_cut.then(|| PatternMatch {
        after: input.moved_to(input.tape.end()),
        is_cut: true,
        ..found
    }))
}

/// A head that names a tool and then goes straight to the call's end, since there are no arguments to give.
fn abandoned<'a>(
    head: &Head,
    input: Cursor<'a>,
    tools: &[Tool],
) -> Result<Option<PatternMatch<'a>>, Wait> {
    let Some(found) = input
        .begins_with_name(&head.matcher)
        .filter(|found| is_offered(found.name, tools))
    else {
        return Ok(None);
    };
    let next = found.after.past_gap()?;
    Ok((next.peek()?.is_none() || next.is_at(Roles::ENDS_CALL)?).then_some(found))
}

fn take(head: &Head, found: PatternMatch, input: &mut Cursor) -> Finding {
    let is_partial = found.is_cut;
    input.at = found.after.at;
    Finding::Call(Found {
        name: found.name.to_owned(),
        name_span: found.name_span,
        arguments_at: Some(input.at),
        syntax: head.arguments,
        closer: head.closer,
        is_partial,
        ..Found::default()
    })
}
