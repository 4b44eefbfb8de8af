//! What the decoder knows before it reads anything: the model's lexicon, and the request's tools.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::format::matcher::is_plain_name;
use crate::{Lexicon, Options, Tool};

#[derive(Debug)]
pub(crate) struct DecodeContext {
    pub(crate) lexicon: Lexicon,
    pub(crate) tools: Arc<[Tool]>,
    /// The offered names that no pattern would take for one, such as `get weather`. The longest first.
    pub(crate) odd_names: Vec<String>,
    /// Under a grammar there are no slips (R9), and a mend could only make a call that the grammar has not seen.
    pub(crate) mends_slips: bool,
}

impl DecodeContext {
    pub(crate) fn new(lexicon: &Lexicon, options: &Options) -> Self {
        let tools = &options.tools;
        let names = tools.iter().map(|tool| &tool.name);
        let mut odd_names = Vec::from_iter(names.filter(|name| !is_plain_name(name)).cloned());
        odd_names.sort_by_key(|name| Reverse(name.len()));
        Self {
            lexicon: lexicon.clone(),
            tools: tools.clone(),
            odd_names,
            mends_slips: !options.constrained,
        }
    }
}
