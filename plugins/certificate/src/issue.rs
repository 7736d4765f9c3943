//! Makes a P-256 key and its certificate. A plugin has no random source of its own, so the caller
//! passes the host's random bytes.

use std::{ops::Range, time::SystemTime};

use p256::{
    EncodedPoint,
    ecdsa::{DerSignature, SigningKey, signature::Signer},
    pkcs8::{EncodePrivateKey, LineEnding},
};
use rcgen::{CertificateParams, DnType, Error, SerialNumber, SignatureAlgorithm};

const KEY_BYTES: usize = 32;
const SERIAL_BYTES: usize = 16;
pub const RANDOM_BYTES: u32 = (KEY_BYTES + SERIAL_BYTES) as u32;

/// A certificate and its private key, both as PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

/// `random` must have [`RANDOM_BYTES`] bytes.
pub fn self_signed(
    dns_names: &[String],
    validity: Range<SystemTime>,
    random: &[u8],
) -> Result<Issued, Error> {
    let (secret, serial) = random.split_at(KEY_BYTES);
    let private = SigningKey::from_slice(secret).map_err(|_| Error::CouldNotParseKeyPair)?;
    let key = Key {
        public: private.verifying_key().to_encoded_point(false),
        private,
    };

    let mut parameters = CertificateParams::new(dns_names)?;
    let subject = &mut parameters.distinguished_name;
    subject.push(DnType::CommonName, "self-signed");
    parameters.not_before = validity.start.into();
    parameters.not_after = validity.end.into();
    parameters.serial_number = Some(SerialNumber::from_slice(serial));
    let pem = key.private.to_pkcs8_pem(LineEnding::LF);
    Ok(Issued {
        certificate: parameters.self_signed(&key)?.pem(),
        key: pem.map_err(|_| Error::CouldNotParseKeyPair)?.to_string(),
    })
}

/// Lets rcgen sign with a key from the crate p256. Its own keys need C code, which is not built for
/// WebAssembly.
struct Key {
    private: SigningKey,
    public: EncodedPoint,
}

impl rcgen::PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: DerSignature = self.private.sign(message);
        Ok(signature.as_bytes().to_vec())
    }
}
