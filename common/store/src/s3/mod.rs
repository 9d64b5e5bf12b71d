//! S3 objects as blobs, inputs and outputs.

mod client;
mod input;
mod store;
mod writer;

use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};

use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use spotsne_core::{Error, describe_root_cause};
use tokio::runtime::{Builder, Runtime};

pub use input::{describe_input, list_inputs, open_input};
pub use writer::ObjectWriter;

use self::store::S3Store;
use crate::OwnedStore;

pub fn open_store(url: &Path) -> Result<Arc<dyn OwnedStore>, Error> {
    Ok(Arc::new(S3Store::open(url)?))
}

pub fn check_access(url: &Path) -> Result<(), Error> {
    S3Store::open(url)?.check_access()
}

#[derive(Clone)]
struct S3Object {
    bucket: AmazonS3,
    key: Key,
    url: String,
}

impl S3Object {
    fn from_url(url: &Path) -> Result<Self, Error> {
        let url = url.display().to_string();
        let (bucket, key) =
            parse_url(&url).ok_or_else(|| Error::bad_input(format!("{url} is not a valid s3:// URL")))?;
        Ok(Self { bucket: client::get_bucket_client(bucket)?, key, url })
    }

    fn create_error(&self, action: &str, error: object_store::Error) -> Error {
        let cause = match error {
            object_store::Error::NotFound { .. } => "there is no such bucket or object".to_owned(),
            // The response to a HEAD request has no body that would name the cause.
            error @ object_store::Error::PermissionDenied { .. } => {
                format!("access is denied ({})", describe_root_cause(&error).trim_end_matches([':', ' ']))
            }
            error => describe_root_cause(&error),
        };
        Error::storage(format!("cannot {action} {}: {cause}", self.url))
    }
}

/// Splits `url` into bucket and key. Rejects `..` and empty segments, which prevents path traversal out of a data root.
fn parse_url(url: &str) -> Option<(&str, Key)> {
    let rest = url.strip_prefix("s3://")?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let is_valid_bucket = bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
        && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    Some((bucket, Key::parse(key).ok().filter(|_| is_valid_bucket)?))
}

/// Runs `request` on a dedicated runtime and blocks until it completes, so that any thread may call it.
fn run_request<T: Send + 'static>(request: impl Future<Output = T> + Send + 'static) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let thread_count = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(4);
        Builder::new_multi_thread().worker_threads(thread_count).enable_all().build().expect("threads can be started")
    });
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { _ = sender.send(request.await) });
    receiver.recv().expect("a request to S3 does not panic")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_url_rejects_path_traversal() {
        assert_eq!(parse_url("s3://lab/run 1/a.csv"), Some(("lab", Key::parse("run 1/a.csv").unwrap())));
        for url in ["s3://lab/open/../secret", "s3://lab/open/./a", "s3://lab/a//b", "s3://../a", "s3://a@b/c", "s3://"]
        {
            assert_eq!(parse_url(url), None, "{url}");
        }
    }
}
