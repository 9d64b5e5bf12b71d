//! The blob store of a remote worker.

mod remote;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use spotsne_core::{BlobId, BlobRange, InputInfo, JobId, Result, Source};
use spotsne_proto::RegisterResponse;
use spotsne_proto::connection::Connection;
use spotsne_store::{BlobWriter, Store};
use tokio::runtime::Handle;

use self::remote::RemoteStore;

/// Accesses blobs and inputs directly if it can, and otherwise through the coordinator.
pub(crate) struct RoutingStore {
    blobs: Arc<dyn Store>,
    coordinator: RemoteStore,
}

impl RoutingStore {
    pub fn new(connection: Connection, settings: &RegisterResponse, relay_store: bool) -> Result<Self> {
        let coordinator = RemoteStore::new(connection, Handle::current());
        let directory = Path::new(&settings.blob_directory);
        let blobs: Arc<dyn Store> = match settings.store.as_str() {
            "" if !relay_store && spotsne_store::is_directory_shared(directory, &settings.blob_directory_nonce) => {
                spotsne_store::open_store(directory, settings.durable)?
            }
            "" => Arc::new(coordinator.clone()),
            location => spotsne_store::open_store(Path::new(location), settings.durable)?,
        };
        Ok(Self { blobs, coordinator })
    }
}

impl Store for RoutingStore {
    fn create_blob(&self, job: JobId, blob: BlobId) -> Result<Box<dyn BlobWriter>> {
        self.blobs.create_blob(job, blob)
    }

    fn read_ranges(&self, job: JobId, ranges: &[BlobRange]) -> Result<Vec<Bytes>> {
        self.blobs.read_ranges(job, ranges)
    }

    fn get_blob_size(&self, job: JobId, blob: BlobId) -> Result<u64> {
        self.blobs.get_blob_size(job, blob)
    }

    fn open_in_place(&self, job: JobId, index: usize, input: &InputInfo) -> Result<Box<dyn Source>> {
        spotsne_store::open_in_place(input).or_else(|_| self.coordinator.open_in_place(job, index, input))
    }
}
