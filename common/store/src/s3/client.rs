//! Creates and caches one S3 client per bucket.

use std::collections::BTreeMap;
use std::sync::Mutex;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use spotsne_core::Error;

/// The environment variable that allows credentials from the IAM role of the instance, container or Pod.
const USE_ROLE_VARIABLE: &str = "SPOTSNE_S3_INSTANCE_CREDENTIALS";

pub fn get_bucket_client(name: &str) -> Result<AmazonS3, Error> {
    static CLIENTS: Mutex<BTreeMap<String, AmazonS3>> = Mutex::new(BTreeMap::new());
    let mut clients = CLIENTS.lock().unwrap();
    if let Some(client) = clients.get(name) {
        return Ok(client.clone());
    }
    let variables =
        std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    #[expect(deprecated, reason = "gRPC uses ring too, and its successor needs a long C build")]
    let crypto_provider = rustls::crypto::ring::default_provider();
    // This fails only if a provider is already installed.
    _ = crypto_provider.install_default();
    let client = configure_client(variables)?.with_bucket_name(name).build();
    let client = client.map_err(|error| Error::bad_input(format!("cannot use s3://{name}: {error}")))?;
    Ok(clients.entry(name.to_owned()).or_insert(client).clone())
}

/// Requires access keys, unsigned requests or `USE_ROLE_VARIABLE`, or `object_store` would query the instance metadata
/// service. Keeps its retry window of 180 s, which must exceed the request timeout of 30 s to retry a stalled request.
fn configure_client(variables: impl Iterator<Item = (String, String)>) -> Result<AmazonS3Builder, Error> {
    let (mut builder, mut use_role) = (AmazonS3Builder::new(), false);
    for (name, value) in variables.filter(|(_, value)| !value.is_empty()) {
        use_role |= name == USE_ROLE_VARIABLE && value == "1";
        if let Some(key) = name.to_ascii_lowercase().parse().ok().filter(|_| name.starts_with("AWS_")) {
            builder = builder.with_config(key, value);
        }
    }
    let is_set = |key| builder.get_config_value(&key).is_some();
    let skip_signature = builder.get_config_value(&AmazonS3ConfigKey::SkipSignature).unwrap_or_default();
    let is_unsigned = skip_signature == "1" || skip_signature.eq_ignore_ascii_case("true");
    if !(use_role
        || is_unsigned
        || is_set(AmazonS3ConfigKey::AccessKeyId) && is_set(AmazonS3ConfigKey::SecretAccessKey))
    {
        let hint = format!(
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, {USE_ROLE_VARIABLE}=1 to use the machine's role, \
             or AWS_SKIP_SIGNATURE=true for a public bucket"
        );
        return Err(Error::bad_input("there are no credentials for S3").with_hint(hint));
    }
    // An `http://` endpoint is an explicit opt-in to unencrypted connections.
    let endpoints =
        [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint].map(|key| builder.get_config_value(&key));
    Ok(builder.with_allow_http(endpoints.iter().flatten().any(|endpoint| endpoint.starts_with("http://"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts_environment(variables: &[(&str, &str)]) -> bool {
        configure_client(variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()))).is_ok()
    }

    #[test]
    fn configure_client_uses_instance_role_only_on_opt_in() {
        assert!(accepts_environment(&[("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")]));
        assert!(accepts_environment(&[(USE_ROLE_VARIABLE, "1")]));
        assert!(accepts_environment(&[("AWS_SKIP_SIGNATURE", "True")]));
        assert!(!accepts_environment(&[("AWS_SKIP_SIGNATURE", "false")]));
        assert!(!accepts_environment(&[]));
        assert!(!accepts_environment(&[(USE_ROLE_VARIABLE, "0"), ("AWS_ENDPOINT_URL", "http://127.0.0.1:9")]));
        assert!(!accepts_environment(&[("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")]));
        assert!(!accepts_environment(&[("ACCESS_KEY_ID", "a"), ("SECRET_ACCESS_KEY", "b")]));
        assert!(!accepts_environment(&[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/role")]));
    }
}
