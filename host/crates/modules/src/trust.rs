//! Decides which certificates of registries and endpoints to trust.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

/// Trusts the system's roots, and those in these PEM files. `identity` is a client's certificates and its key, as PEM.
pub fn tls_config(authorities: &[Vec<u8>], identity: Option<(&str, &str)>) -> Result<ClientConfig> {
    let roots = authorities
        .iter()
        .flat_map(|pem| CertificateDer::pem_slice_iter(pem));
    let roots: Vec<_> = roots
        .collect::<Result<_, _>>()
        .context("the certificate authority is not PEM")?;
    let provider =
        CryptoProvider::get_default().context("no provider of cryptography is installed")?;
    let usual =
        rustls_platform_verifier::Verifier::new_with_extra_roots(roots.clone(), provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, roots }));
    let Some((certificates, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let certificates =
        CertificateDer::pem_slice_iter(certificates.as_bytes()).collect::<Result<_, _>>();
    // The parser's error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.context("the client's key is not PEM")?;
    Ok(builder.with_client_auth_cert(
        certificates.context("the client's certificate is not PEM")?,
        key,
    )?)
}

/// Also accepts a server whose own certificate is a trusted root, as Go and OpenSSL do. `openssl req -x509`
/// marks its certificates as authorities, and rustls lets no authority be a server.
#[derive(Debug)]
struct Verifier {
    usual: rustls_platform_verifier::Verifier,
    roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verified = self
            .usual
            .verify_server_cert(own, intermediates, name, ocsp, now);
        // The usual verifier reports `CaUsedAsEndEntity` only after it has checked the certificate's dates. So
        // it remains to check that the certificate is a trusted root, and that it has the server's name.
        let is_authority = matches!(&verified, Err(Error::InvalidCertificate(CertificateError::Other(cause)))
            if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)));
        if !is_authority {
            return verified;
        }
        if !self.roots.contains(own)
            && !rustls_native_certs::load_native_certs().certs.contains(own)
        {
            return Err(CertificateError::UnknownIssuer.into());
        }
        verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
