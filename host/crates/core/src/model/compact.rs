//! Reduces the memory that the watch caches and the kept answers take. Objects of one kind are mostly alike, so their
//! common parts are interned and their JSON is compressed against a shared dictionary.

use std::{
    borrow::Borrow,
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, LazyLock, Weak},
};

use lz4_flex::block;
use parking_lot::Mutex;

use super::GroupKind;

/// The most bytes of an object's JSON that are kept as a dictionary.
const LONGEST_DICTIONARY: usize = 8 << 10;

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
pub struct CompressedJson {
    dictionary: Arc<Vec<u8>>,
    bytes: Box<[u8]>,
    /// The length of the JSON before compression.
    pub length: usize,
}

/// The category of a piece of JSON. Each kind has a separate dictionary for each category.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Category {
    /// An object that Oarlock has applied.
    Child,
    OtherObject,
    /// A plugin's answer for a parent of the kind.
    Answer,
    /// An endpoint's reply.
    Reply,
    /// What an audit has found on an object of the kind.
    Findings,
}

impl CompressedJson {
    pub fn new(kind: &GroupKind, category: Category, json: &str) -> Self {
        let dictionary = dictionary_for(kind, category, json);
        Self {
            bytes: block::compress_with_dict(json.as_bytes(), &dictionary)[..].into(),
            dictionary,
            length: json.len(),
        }
    }

    /// A copy that keeps only the length. It unpacks to `{}`.
    pub fn emptied(&self) -> Self {
        static NOTHING: LazyLock<Arc<Vec<u8>>> = LazyLock::new(Arc::default);
        Self {
            dictionary: NOTHING.clone(),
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
        let bytes = block::decompress_with_dict(&self.bytes, self.length, &self.dictionary);
        bytes
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .expect("it unpacks what it has packed")
    }
}

/// The dictionary for this kind. If no object still uses one, the start of `json` becomes it.
fn dictionary_for(kind: &GroupKind, category: Category, json: &str) -> Arc<Vec<u8>> {
    type Templates = HashMap<(GroupKind, Category), Weak<Vec<u8>>>;
    static DICTIONARIES: LazyLock<Mutex<Templates>> = LazyLock::new(Mutex::default);

    let key = (kind.clone(), category);
    let mut dictionaries = DICTIONARIES.lock();
    if let Some(dictionary) = dictionaries.get(&key).and_then(Weak::upgrade) {
        return dictionary;
    }

    let length = json.len().min(LONGEST_DICTIONARY);
    let dictionary = Arc::new(json.as_bytes()[..length].to_vec());
    dictionaries.retain(|_, dictionary| dictionary.strong_count() > 0);
    dictionaries.insert(key, Arc::downgrade(&dictionary));
    dictionary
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
        let packed_first = CompressedJson::new(&kind, Category::Child, &first);
        assert!(
            CompressedJson::new(&kind, Category::Child, &format!("{first}!"))
                .bytes
                .len()
                < 100
        );
        for json in [String::new(), format!("é{first}"), text(3), text(100_000)] {
            assert_eq!(
                CompressedJson::new(&kind, Category::Child, &json).unpack(),
                json
            );
        }
        assert_eq!(packed_first.emptied().unpack(), "{}");
    }
}
