//! The HTTP client: the system's certificates, the usual proxy variables, and no wait without end.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

const PATIENCE: Duration = Duration::from_secs(60);

/// Its calls block.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is a far larger C build")]
pub fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("orch/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE));
    config.build().new_agent()
}
