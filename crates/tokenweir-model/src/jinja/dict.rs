//! The dicts that a template is given.

use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectExt};

use super::json::JsonStyle;

/// Up to this size, a list is quicker to make and to search than a hash table.
const MAX_SMALL_DICT_MEMBERS: usize = 16;

/// A dict with these members, whose keys are distinct strings.
pub(crate) fn dict(members: impl IntoIterator<Item = (impl Into<Value>, Value)>) -> Value {
    let members = Vec::from_iter(members.into_iter().map(|(key, value)| (key.into(), value)));
    if members.len() > MAX_SMALL_DICT_MEMBERS {
        return Value::from_pairs(members);
    }
    Value::from_object(SmallDict {
        members,
        first_dump: OnceLock::new(),
    })
}

#[derive(Debug)]
pub(super) struct SmallDict {
    pub(super) members: Vec<(Value, Value)>,
    /// What `tojson` first made of it. A tool's dict is kept from turn to turn, and so is written once.
    pub(super) first_dump: OnceLock<Box<(JsonStyle, Value)>>,
}

impl Object for SmallDict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let mut members = self.members.iter();
        let (_, value) = members.find(|(own, _)| own.as_str() == Some(key))?;
        Some(value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_key_value_enumerator(|this| Box::new(this.members.iter().cloned()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.members.len())
    }
}
