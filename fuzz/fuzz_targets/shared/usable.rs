//! What must hold of any format that loads.

use serde_json::json;
use tokenweir_core::{Call, Finish, Format, Lexicon, Output};
use tokenweir_grammar::{Constraint, Grammars, Steering, ToolChoice};

use crate::trace::{decode, with_tools};

/// It writes, it reads what it wrote under the laws, and it gives a grammar or a refusal.
pub fn assert_usable(format: &Format) {
    let (options, mut output) = (with_tools(), Output::default());
    (output.reasoning, output.content) = ("Hm.".into(), "So.".into());
    let trip = json!({"seats": 2, "stops": ["é"], "stay": {"name": "a\n\"b\""}});
    output.calls = vec![
        Call::new("trip.book-2", trip.to_string()),
        Call::new("été", "{}"),
    ];
    decode(format, &options, "", &format.write(&output), Finish::Stop);

    format.history_call_id("call_1", "ping", 3);

    let mut constraint = Constraint::default();
    constraint.tool_choice = ToolChoice::Named("save".into());
    if let Ok(Steering::Grammar(grammar)) =
        Grammars::new(Lexicon::from(format.clone())).steer(&constraint, &options, "")
    {
        assert!(!grammar.lark().is_empty() && !grammar.gbnf().is_empty());
    }
}
