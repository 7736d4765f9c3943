//! The example `certificate`, judged by a real TLS library.

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    sign::CertifiedKey,
};

use crate::support::*;

/// Whether a client that trusts the Secret's certificate accepts it for this name.
fn is_valid_for(secret: &Value, name: &'static str) -> bool {
    #[allow(deprecated, reason = "it is the provider that the host is built with")]
    let provider = rustls::crypto::ring::default_provider();
    let pem = |key: &str| {
        STANDARD
            .decode(secret["data"][key].as_str().unwrap())
            .unwrap()
    };
    let certificate = CertificateDer::from_pem_slice(&pem("tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_slice(&pem("tls.key")).unwrap();
    CertifiedKey::from_der(vec![certificate.clone()], key, &provider)
        .expect("the key is not the certificate's");

    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.into());
    let name = name.try_into().unwrap();
    (builder.build().unwrap())
        .verify_server_cert(&certificate, &[], &name, &[], UnixTime::now())
        .is_ok()
}

#[test]
fn a_certificate_is_valid_outlasts_a_restart_and_is_issued_again_for_new_names() {
    let world = World::new();
    let host = world.host();
    world.load("certificate");
    let issue = |names: &[&str]| {
        world.apply(json!({
            "apiVersion": "examples.oarlock.dev/v1",
            "kind": "SelfSignedCertificate",
            "metadata": {"name": "tls", "namespace": "shop"},
            "spec": {"dnsNames": names, "days": 90},
        }));
        world.ready("SelfSignedCertificate", "shop/tls");
        world.wait("Secret", "shop/tls", |_| true)
    };
    let first = issue(&["a.example"]);
    assert!(is_valid_for(&first, "a.example") && !is_valid_for(&first, "b.example"));

    let host = world.restart(host);
    world.reconcile_all(&host, "SelfSignedCertificate");
    assert_eq!(issue(&["a.example"]), first);

    let second = issue(&["a.example", "b.example"]);
    assert!(is_valid_for(&second, "b.example"));
    assert_eq!(uid(&second), uid(&first));
}
