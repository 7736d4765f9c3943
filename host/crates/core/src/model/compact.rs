//! Keeps the caches small. Objects of one kind are mostly alike, so they share what they can.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock, Weak},
};

use lz4_flex::block;
use parking_lot::Mutex;

use super::GroupKind;

const LONGEST_TEMPLATE: usize = 8 << 10;

/// The one copy of a text that many objects have.
pub fn shared(text: &str) -> Arc<str> {
    /// With the size at which the texts that are no longer used are next dropped.
    static TEXTS: LazyLock<Mutex<(HashSet<Arc<str>>, usize)>> = LazyLock::new(Mutex::default);
    let (texts, limit) = &mut *TEXTS.lock();
    if let Some(known) = texts.get(text) {
        return known.clone();
    }
    if texts.len() >= *limit {
        texts.retain(|text| Arc::strong_count(text) > 1);
        *limit = texts.len() * 2 + 64;
    }
    let text = Arc::<str>::from(text);
    texts.insert(text.clone());
    text
}

/// JSON, held as its difference from an earlier object of its kind.
#[derive(Clone, Debug)]
pub struct Packed {
    template: Arc<Vec<u8>>,
    bytes: Box<[u8]>,
    pub length: usize,
}

impl Packed {
    /// Objects that are `marked` as children have a template apart from the others of their kind.
    pub fn new(kind: &GroupKind, marked: bool, json: &str) -> Self {
        type Templates = HashMap<(GroupKind, bool), Weak<Vec<u8>>>;
        static TEMPLATES: LazyLock<Mutex<Templates>> = LazyLock::new(Mutex::default);
        let mut templates = TEMPLATES.lock();
        let template = templates
            .get(&(kind.clone(), marked))
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let template =
                    Arc::new(json.as_bytes()[..json.len().min(LONGEST_TEMPLATE)].to_vec());
                templates.retain(|_, template| template.strong_count() > 0);
                templates.insert((kind.clone(), marked), Arc::downgrade(&template));
                template
            });
        drop(templates);
        Self {
            bytes: block::compress_with_dict(json.as_bytes(), &template)[..].into(),
            template,
            length: json.len(),
        }
    }

    /// Holds only the length, and unpacks to an empty object.
    pub fn emptied(&self) -> Self {
        static NOTHING: LazyLock<Arc<Vec<u8>>> = LazyLock::new(Arc::default);
        Self {
            template: NOTHING.clone(),
            bytes: Box::default(),
            length: self.length,
        }
    }

    /// The bytes that it takes in memory. 0 if it has been emptied.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_like_an_earlier_one_takes_little_room_and_any_comes_back_whole() {
        let (kind, mut random) = (
            GroupKind::new("compact.example/v1", "Thing"),
            fastrand::Rng::with_seed(1),
        );
        let mut text = |length: usize| (0..length).map(|_| random.char(..)).collect::<String>();
        let first = text(1000);
        let _first = Packed::new(&kind, false, &first);
        assert!(Packed::new(&kind, false, &format!("{first}!")).bytes.len() < 100);
        for json in [String::new(), format!("é{first}"), text(3), text(100_000)] {
            assert_eq!(Packed::new(&kind, false, &json).unpack(), json);
        }
        assert_eq!(_first.emptied().unpack(), "{}");
    }
}
