//! Reduces the memory that the watch caches take. Objects of one kind are mostly alike, so their
//! common parts are interned and their JSON is compressed against a shared template.

use std::{
    borrow::Borrow,
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, LazyLock, Weak},
};

use lz4_flex::block;
use parking_lot::Mutex;

use super::GroupKind;

/// The most bytes of an object's JSON that are kept as a template.
const LONGEST_TEMPLATE: usize = 8 << 10;

/// Interns a string: all callers that pass the same text get the same allocation.
pub fn shared(text: &str) -> Arc<str> {
    static TEXTS: Interner<str> = Interner::new();
    TEXTS.share(text)
}

/// Gives equal values the same allocation.
pub struct Interner<T: ?Sized>(LazyLock<Mutex<Table<T>>>);

struct Table<T: ?Sized> {
    values: HashSet<Arc<T>>,
    /// When there are this many values, those that nobody else holds are dropped.
    sweep_at: usize,
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(|| {
            Mutex::new(Table {
                values: HashSet::new(),
                sweep_at: 0,
            })
        }))
    }

    pub fn share(&self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        let mut table = self.0.lock();
        if let Some(known) = table.values.get(value.borrow()) {
            return known.clone();
        }

        if table.values.len() >= table.sweep_at {
            table.values.retain(|value| Arc::strong_count(value) > 1);
            table.sweep_at = table.values.len() * 2 + 64;
        }

        let value = value.into();
        table.values.insert(value.clone());
        value
    }
}

/// JSON that is compressed with LZ4, using an earlier object of the same kind as the dictionary.
#[derive(Clone, Debug)]
pub struct Packed {
    template: Arc<Vec<u8>>,
    bytes: Box<[u8]>,
    /// The length of the JSON before compression.
    pub length: usize,
}

/// The category of a piece of JSON. Each kind has a separate template for each category.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sort {
    /// An object that Oarlock has applied.
    Child,
    OtherObject,
    /// A plugin's answer for a parent of the kind.
    Answer,
}

impl Packed {
    pub fn new(kind: &GroupKind, sort: Sort, json: &str) -> Self {
        let template = template_for(kind, sort, json);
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
fn template_for(kind: &GroupKind, sort: Sort, json: &str) -> Arc<Vec<u8>> {
    type Templates = HashMap<(GroupKind, Sort), Weak<Vec<u8>>>;
    static TEMPLATES: LazyLock<Mutex<Templates>> = LazyLock::new(Mutex::default);

    let key = (kind.clone(), sort);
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
        let packed_first = Packed::new(&kind, Sort::Child, &first);
        assert!(
            Packed::new(&kind, Sort::Child, &format!("{first}!"))
                .bytes
                .len()
                < 100
        );
        for json in [String::new(), format!("é{first}"), text(3), text(100_000)] {
            assert_eq!(Packed::new(&kind, Sort::Child, &json).unpack(), json);
        }
        assert_eq!(packed_first.emptied().unpack(), "{}");
    }
}
