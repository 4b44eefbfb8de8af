//! A memory of requests' parts that forgets nothing. The fuzzers use it too.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use tokenweir_api::{Api, KnownPart, PartKind, PartMemory, Settings};

#[derive(Default)]
pub(crate) struct Memory {
    parts: RefCell<HashMap<(PartKind, Vec<u8>), KnownPart>>,
    pub(crate) hits: Cell<usize>,
}

impl PartMemory for Memory {
    fn get(&self, kind: PartKind, json: &[u8]) -> Option<KnownPart> {
        let part = self.parts.borrow().get(&(kind, json.to_vec())).cloned();
        self.hits.update(|hits| hits + usize::from(part.is_some()));
        part
    }

    fn insert(&self, kind: PartKind, json: &[u8], part: KnownPart) {
        self.parts.borrow_mut().insert((kind, json.to_vec()), part);
    }
}

impl Memory {
    /// Whether a body is accepted. It panics unless the request, or the error, is the same without the memory.
    pub(crate) fn accepts_alike<A: Api>(&self, body: &[u8]) -> bool {
        let read = |memory| {
            let read = A::read_with_memory(body, &Settings::new("m"), memory);
            let read = read.map(|(request, _)| format!("{request:?}"));
            read.map_err(|error| error.to_string())
        };
        let cold = read(None);
        assert_eq!(read(Some(self)), cold, "{}", body.escape_ascii());
        cold.is_ok()
    }
}
