//! Encrypts the parts of a record that may hold a secret, such as the reply with a new token. A cluster guards its
//! Secrets more closely than its custom resources, so the key is in a Secret.

use std::sync::Arc;

use base64::prelude::*;
use oarlock_core::model::{Digest, Problem, reason};
use oarlock_kube::{ApiError, Patch, Resource};
use parking_lot::Mutex;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::SystemRandom,
};
use serde_json::json;

use crate::Surroundings;

/// The Secret, in the host's namespace, that has the key.
pub const KEY_SECRET: &str = "oarlock-records";

struct Key {
    /// The start of every text that it has sealed.
    id: String,
    cipher: LessSafeKey,
}

/// Seals and opens texts. A sealed text is the key's id, a colon, and the nonce and the ciphertext in base64. The text is
/// compressed with LZ4 first. Records outlive an upgrade, so every later release must be able to read this format.
pub struct Sealer {
    surroundings: Surroundings,
    key: Mutex<Option<Arc<Key>>>,
}

fn random<const N: usize>() -> Result<[u8; N], Problem>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    let bytes = ring::rand::generate(&SystemRandom::new());
    Ok(bytes
        .map_err(|_| failed("there is no randomness"))?
        .expose())
}

fn failed(cause: impl std::fmt::Display) -> Problem {
    let message = format!("the key in the Secret {KEY_SECRET} cannot be used: {cause}");
    Problem::waiting(reason::READ_FAILED, message).retried()
}

impl Sealer {
    pub fn new(surroundings: &Surroundings) -> Self {
        Self {
            surroundings: surroundings.clone(),
            key: Mutex::default(),
        }
    }

    /// Makes the key if there is none yet.
    pub async fn seal(&self, text: &str) -> Result<String, Problem> {
        let known = self.key.lock().clone();
        let key = match known {
            Some(key) => key,
            None => self.read_or_make_key().await?,
        };
        let nonce = random::<NONCE_LEN>()?;
        let mut bytes = lz4_flex::compress_prepend_size(text.as_bytes());
        let unique = Nonce::assume_unique_for_key(nonce);
        let sealed = key
            .cipher
            .seal_in_place_append_tag(unique, Aad::empty(), &mut bytes);
        sealed.map_err(|_| failed("the text is too long"))?;
        let encoded = BASE64_STANDARD.encode([&nonce[..], &bytes].concat());
        Ok(format!("{}:{encoded}", key.id))
    }

    /// Returns `None` unless the key is at hand, so that the caller need not wait.
    pub fn try_open(&self, sealed: &str) -> Option<String> {
        let key = self.key.lock().clone()?;
        let encoded = sealed.strip_prefix(&key.id)?.strip_prefix(':')?;
        let mut bytes = BASE64_STANDARD.decode(encoded).ok()?;
        let (nonce, bytes) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let packed = key.cipher.open_in_place(nonce, Aad::empty(), bytes).ok()?;
        String::from_utf8(lz4_flex::decompress_size_prepended(packed).ok()?).ok()
    }

    /// Reads the key afresh, since it may have been restored from a backup.
    pub async fn open(&self, sealed: &str) -> Result<String, Problem> {
        self.read_key().await?;
        self.try_open(sealed).ok_or_else(|| Problem {
            stalled: true,
            ..failed("a record was sealed with another key; restore the Secret from a backup")
        })
    }

    async fn read_or_make_key(&self) -> Result<Arc<Key>, Problem> {
        if let Some(key) = self.read_key().await? {
            return Ok(key);
        }
        let secrets = Resource::known("v1", "Secret", true);
        let namespace = &self.surroundings.namespace;
        // With this resourceVersion the apply fails if another controller has made the key meanwhile.
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": KEY_SECRET, "resourceVersion": "1"},
            "immutable": true,
            "data": {"key": BASE64_STANDARD.encode(random::<32>()?)},
        });
        let key = secrets.key(namespace, KEY_SECRET);
        let made = (self.surroundings.api).patch(&secrets, &key, "oarlock", Patch::Apply(&secret));
        if let Some(error) = made.await.err().filter(|it| !ApiError::is_conflict(it)) {
            return Err(failed(error));
        }
        self.read_key()
            .await?
            .ok_or_else(|| failed("it has been deleted"))
    }

    async fn read_key(&self) -> Result<Option<Arc<Key>>, Problem> {
        let secrets = Resource::known("v1", "Secret", true);
        let name = secrets.key(&self.surroundings.namespace, KEY_SECRET);
        let Some(secret) = self
            .surroundings
            .api
            .get(&secrets, &name)
            .await
            .map_err(failed)?
        else {
            return Ok(None);
        };
        let bytes = BASE64_STANDARD.decode(secret["data"]["key"].as_str().unwrap_or_default());
        let bytes = bytes.map_err(failed)?;
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, &bytes)
            .map_err(|_| failed("it is not 32 bytes long"))?;
        let key = Arc::new(Key {
            id: Digest::of(&bytes).short()[..6].into(),
            cipher: LessSafeKey::new(cipher),
        });
        Ok(Some(self.key.lock().insert(key).clone()))
    }
}
