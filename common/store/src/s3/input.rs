//! Inputs that are read in place from S3.

use std::ops::Range;
use std::path::Path;

use futures::TryStreamExt;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use spotsne_core::{CallbackSource, Error, InputInfo, Source};

use super::{S3Object, run_request};
use crate::in_place::create_changed_error;

pub fn describe_input(name: &str, url: &Path) -> Result<InputInfo, Error> {
    let object = S3Object::from_url(url)?;
    let S3Object { bucket, key, .. } = object.clone();
    let metadata = run_request(async move { bucket.head(&key).await });
    let metadata = metadata.map_err(|error| create_lookup_error(&object, "read", error))?;
    create_input_info(name.to_owned(), object.url, metadata)
}

/// Returns the objects under `url/` at any depth, sorted by `name`, which is the key relative to `url`.
pub fn list_inputs(url: &Path) -> Result<Vec<InputInfo>, Error> {
    let prefix = S3Object::from_url(url)?;
    let listing: Result<Vec<_>, _> = run_request(prefix.bucket.list(Some(&prefix.key)).try_collect());
    let mut objects = Vec::new();
    for metadata in listing.map_err(|error| create_lookup_error(&prefix, "list", error))? {
        let name = metadata.location.as_ref().strip_prefix(prefix.key.as_ref()).unwrap_or_default();
        let name = name.trim_start_matches('/').to_owned();
        // A console creates an empty object to represent the directory itself.
        if !name.is_empty() {
            let location = format!("{}/{name}", prefix.url.trim_end_matches('/'));
            objects.push(create_input_info(name, location, metadata)?);
        }
    }
    objects.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(objects)
}

fn create_input_info(name: String, location: String, metadata: ObjectMeta) -> Result<InputInfo, Error> {
    let version = metadata.e_tag.ok_or_else(|| Error::bad_input(format!("{location} has no ETag")))?;
    Ok(InputInfo { name, size: metadata.size, location, version })
}

/// A wrong URL or credential is bad input. An outage is a storage error, which is retried.
fn create_lookup_error(object: &S3Object, action: &str, error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    match error {
        NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. } => {
            Error::bad_input(object.create_error(action, error))
        }
        _ => object.create_error(action, error),
    }
}

pub fn open_input(input: &InputInfo) -> Result<Box<dyn Source>, Error> {
    let (object, expected) = (S3Object::from_url(Path::new(&input.location))?, input.clone());
    let read = move |range: Range<u64>| {
        let (S3Object { bucket, key, .. }, length) = (object.clone(), range.end - range.start);
        let options =
            GetOptions { range: Some(range.into()), if_match: Some(expected.version.clone()), ..GetOptions::default() };
        match run_request(async move { bucket.get_opts(&key, options).await?.bytes().await }) {
            Ok(bytes) if bytes.len() as u64 == length => Ok(bytes),
            Ok(_) | Err(object_store::Error::Precondition { .. }) => Err(create_changed_error(&expected)),
            Err(error) => Err(object.create_error("read", error)),
        }
    };
    Ok(Box::new(CallbackSource::new(&input.name, input.size, read)))
}
