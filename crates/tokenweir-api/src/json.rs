//! JSON written straight into a buffer, with no tree between.

use serde::Serialize;

/// Appends JSON to a buffer.
pub(crate) trait WriteJson {
    /// Appends text that is JSON already, or a piece of it.
    fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self;

    /// Appends a value. A string is quoted and escaped.
    fn json(&mut self, value: impl Serialize) -> &mut Self;

    /// Appends a list whose entries `write` appends.
    fn list<T>(
        &mut self,
        entries: impl IntoIterator<Item = T>,
        write: impl FnMut(T, &mut Self),
    ) -> &mut Self;

    /// Appends an object.
    fn object(
        &mut self,
        members: impl IntoIterator<Item = (impl Serialize, impl Serialize)>,
    ) -> &mut Self {
        self.raw("{");
        for (index, (key, value)) in members.into_iter().enumerate() {
            self.raw(if index > 0 { "," } else { "" })
                .json(key)
                .raw(":")
                .json(value);
        }
        self.raw("}")
    }

    /// Appends the head of a named server-sent event, and its data as far as the `type` member.
    fn event(&mut self, name: &str) -> &mut Self {
        self.raw("event: ")
            .raw(name)
            .raw("\ndata: {\"type\":\"")
            .raw(name)
            .raw("\"")
    }
}

impl WriteJson for Vec<u8> {
    #[inline]
    fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.extend_from_slice(json.as_ref());
        self
    }

    #[inline]
    fn json(&mut self, value: impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut *self, &value)
            .expect("our values have string keys, and a Vec takes any bytes");
        self
    }

    fn list<T>(
        &mut self,
        entries: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, &mut Self),
    ) -> &mut Self {
        self.push(b'[');
        for (index, entry) in entries.into_iter().enumerate() {
            if index > 0 {
                self.push(b',');
            }
            write(entry, self);
        }
        self.raw("]")
    }
}
