//! Splits the JSON of a list into its items while it arrives. A page can hold hundreds of objects
//! of a megabyte each, and the host must not need the memory for all of them at once.

/// The nesting depth inside the list's `items`, which is its only top-level array.
const ITEMS: usize = 2;

/// Takes the body of one list reply in chunks, and hands over each item as soon as it is complete.
#[derive(Default)]
pub(super) struct ListReader {
    /// The text that has been read, without the items.
    envelope: Vec<u8>,
    /// The part of the current item that has been read.
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_string: bool,
    after_backslash: bool,
}

impl ListReader {
    /// Calls `each` with every item that ends in this chunk.
    pub fn read(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8])) {
        // The index of the first byte that has not been copied to the item or the envelope yet.
        let mut start = 0;
        for (index, byte) in chunk.iter().enumerate() {
            if self.in_string {
                // Only an unescaped quote ends a string, and an escaped backslash escapes nothing.
                self.in_string = self.after_backslash || *byte != b'"';
                self.after_backslash = !self.after_backslash && *byte == b'\\';
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                // The array of items opens.
                b'[' if self.depth == ITEMS - 1 => {
                    self.envelope.extend(&chunk[start..=index]);
                    self.in_items = true;
                    self.depth += 1;
                }
                b'{' | b'[' => {
                    if self.in_items && self.depth == ITEMS {
                        start = index;
                    }
                    self.depth += 1;
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    if self.in_items && self.depth == ITEMS {
                        // An item has ended.
                        self.item.extend(&chunk[start..=index]);
                        each(&self.item);
                        self.item.clear();
                    } else if self.in_items && self.depth < ITEMS {
                        // The array of items has ended, and the envelope goes on from its bracket.
                        self.in_items = false;
                        start = index;
                    }
                }
                _ => {}
            }
        }
        // Keep the rest of the chunk, unless it lies between two items.
        if !self.in_items {
            self.envelope.extend(&chunk[start..]);
        } else if self.depth > ITEMS {
            self.item.extend(&chunk[start..]);
        }
    }

    /// Returns the list without its items. The result is not valid JSON if the list was cut short.
    pub fn finish(self) -> Vec<u8> {
        self.envelope
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_items_and_the_envelope_are_the_same_wherever_the_chunks_end() {
        let items = json!([{"a": "}]\"\\", "b": [{"c": []}]}, {}, {"é": "[{"}]);
        let list = json!({"apiVersion": "[", "items": items, "metadata": {"continue": "}"}});
        let text = format!("{list:#}");
        for size in 1..=text.len() {
            let mut reader = ListReader::default();
            let mut found = Vec::<Value>::new();
            for chunk in text.as_bytes().chunks(size) {
                reader.read(chunk, |item| {
                    found.push(serde_json::from_slice(item).unwrap())
                });
            }
            assert_eq!(json!(found), items);
            let envelope: Value = serde_json::from_slice(&reader.finish()).unwrap();
            assert_eq!(
                envelope,
                json!({"apiVersion": "[", "items": [], "metadata": {"continue": "}"}})
            );
        }
    }
}
