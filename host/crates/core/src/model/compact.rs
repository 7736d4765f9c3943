//! Reduces the memory that the watch caches take. Objects of one kind are mostly alike, so their
//! strings are interned and their JSON is compressed against a shared template.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock, Weak},
};

use lz4_flex::block;
use parking_lot::Mutex;

use super::GroupKind;

/// The most bytes of an object's JSON that are kept as a template.
const LONGEST_TEMPLATE: usize = 8 << 10;

/// Interns a string: all callers that pass the same text get the same allocation.
pub fn shared(text: &str) -> Arc<str> {
    static INTERNER: LazyLock<Mutex<Interner>> = LazyLock::new(Mutex::default);
    let mut interner = INTERNER.lock();
    if let Some(known) = interner.texts.get(text) {
        return known.clone();
    }

    if interner.texts.len() >= interner.sweep_at {
        interner.texts.retain(|text| Arc::strong_count(text) > 1);
        interner.sweep_at = interner.texts.len() * 2 + 64;
    }

    let text = Arc::<str>::from(text);
    interner.texts.insert(text.clone());
    text
}

#[derive(Default)]
struct Interner {
    texts: HashSet<Arc<str>>,
    /// When there are this many texts, those that nobody else holds are dropped.
    sweep_at: usize,
}

/// JSON that is compressed with LZ4, using an earlier object of the same kind as the dictionary.
#[derive(Clone, Debug)]
pub struct Packed {
    template: Arc<Vec<u8>>,
    bytes: Box<[u8]>,
    /// The length of the JSON before compression.
    pub length: usize,
}

impl Packed {
    /// Compresses `json`. `marked` says that the object is one of Oarlock's children. Those get a
    /// different template from the other objects of their kind.
    pub fn new(kind: &GroupKind, marked: bool, json: &str) -> Self {
        let template = template_for(kind, marked, json);
        Self {
            bytes: block::compress_with_dict(json.as_bytes(), &template)[..].into(),
            template,
            length: json.len(),
        }
    }

    /// A copy that keeps only the length. It unpacks to `{}`.
    pub fn emptied(&self) -> Self {
        static NOTHING: LazyLock<Arc<Vec<u8>>> = LazyLock::new(Arc::default);
        Self {
            template: NOTHING.clone(),
            bytes: Box::default(),
            length: self.length,
        }
    }

    /// The size after compression, or 0 for the result of [`Self::emptied`].
    pub fn packed_length(&self) -> usize {
        self.bytes.len()
    }

    pub fn unpack(&self) -> String {
        if self.bytes.is_empty() {
            return "{}".into();
        }
        let bytes = block::decompress_with_dict(&self.bytes, self.length, &self.template);
        bytes
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .expect("it unpacks what it has packed")
    }
}

/// The template for this kind. If no object still uses one, the start of `json` becomes it.
fn template_for(kind: &GroupKind, marked: bool, json: &str) -> Arc<Vec<u8>> {
    type Templates = HashMap<(GroupKind, bool), Weak<Vec<u8>>>;
    static TEMPLATES: LazyLock<Mutex<Templates>> = LazyLock::new(Mutex::default);

    let key = (kind.clone(), marked);
    let mut templates = TEMPLATES.lock();
    if let Some(template) = templates.get(&key).and_then(Weak::upgrade) {
        return template;
    }

    let length = json.len().min(LONGEST_TEMPLATE);
    let template = Arc::new(json.as_bytes()[..length].to_vec());
    templates.retain(|_, template| template.strong_count() > 0);
    templates.insert(key, Arc::downgrade(&template));
    template
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_like_an_earlier_one_takes_little_room_and_any_comes_back_whole() {
        let kind = GroupKind::new("compact.example/v1", "Thing");
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |length: usize| (0..length).map(|_| random.char(..)).collect::<String>();
        let first = text(1000);
        let packed_first = Packed::new(&kind, false, &first);
        assert!(Packed::new(&kind, false, &format!("{first}!")).bytes.len() < 100);
        for json in [String::new(), format!("é{first}"), text(3), text(100_000)] {
            assert_eq!(Packed::new(&kind, false, &json).unpack(), json);
        }
        assert_eq!(packed_first.emptied().unpack(), "{}");
    }
}
