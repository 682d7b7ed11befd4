//! What the clients of all brokers need around TLS.

use std::error::Error;

/// rustls panics at the first handshake if the program links two providers and has chosen neither.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
pub(crate) fn choose_provider() {
    #[cfg(feature = "aws-lc-rs")]
    use rustls::crypto::aws_lc_rs::default_provider;
    #[cfg(all(feature = "ring", not(feature = "aws-lc-rs")))]
    use rustls::crypto::ring::default_provider;

    // This fails, and changes nothing, if the program has chosen.
    #[cfg(any(feature = "aws-lc-rs", feature = "ring"))]
    let _ = default_provider().install_default();
}

/// Whether the peer's certificate is not trusted, or the peer does not speak TLS.
pub fn is_tls_mismatch(error: &(dyn Error + 'static)) -> bool {
    // Most clients pass on only the words of rustls or of OpenSSL.
    const SIGNS: [&str; 4] = [
        "invalid peer certificate",
        "received corrupt message",
        "certificate verify failed",
        "wrong version number",
    ];
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| SIGNS.iter().any(|sign| cause.to_string().contains(sign)))
}
