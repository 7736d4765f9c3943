//! Certificates for the servers that a test starts.

use crate::Scratch;

/// The paths of PEM files: a certificate authority, and a certificate and key for 127.0.0.1.
pub struct Pki {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new(scratch: &Scratch) -> Self {
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        Self {
            authority: scratch.write("ca.crt", authority.pem()),
            certificate: scratch.write("tls.crt", certificate.pem()),
            key: scratch.write("tls.key", key.serialize_pem()),
        }
    }
}
