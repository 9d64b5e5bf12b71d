//! Compares the stores with a reference `Vec<u8>`.

use std::fs;

use spotsne_core::ErrorKind;

use super::*;

const JOB: JobId = JobId(7);

fn write_test_blob(store: &dyn OwnedStore, blob: BlobId, length: usize) -> Vec<u8> {
    let bytes: Vec<u8> = (0..length).map(|offset| (offset * 31 % 251) as u8).collect();
    store.add_job(JOB).unwrap();
    let mut writer = store.create_blob(JOB, blob).unwrap();
    bytes.chunks(3001).for_each(|chunk| writer.append_bytes(chunk).unwrap());
    assert!(store.get_blob_size(JOB, blob).is_err(), "the blob was visible before its commit");
    writer.commit_blob().unwrap();
    bytes
}

#[test]
fn read_ranges_round_trips_at_page_and_budget_boundaries() {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [file_store, overflow] = directories.each_ref().map(|directory| FileStore::new(directory.path(), false));
    let boundaries = [0, 1, 4095, 4096, 4097, 8192, 300_000];
    for store in [&file_store as &dyn OwnedStore, &MemoryStore::new(10_000, overflow)] {
        for length in boundaries {
            let blob = BlobId::for_task(1, length as u32);
            let bytes = write_test_blob(store, blob, length);
            assert_eq!(store.get_blob_size(JOB, blob), Ok(length as u64));
            for (start, end) in
                boundaries.iter().flat_map(|&start| boundaries.map(|end| (start, end))).filter(|(a, b)| a < b)
            {
                let read = store.read_ranges(JOB, &[blob.range(start as u64..end as u64)]);
                assert_eq!(read.as_ref().map(|parts| &parts[0][..]).ok(), bytes.get(start..end));
            }
        }
        store.delete_blobs(JOB, &|blob| blob.index > 1).unwrap();
        assert_eq!(
            boundaries
                .iter()
                .filter(|&&index| store.get_blob_size(JOB, BlobId::for_task(1, index as u32)).is_ok())
                .count(),
            2
        );
    }
}

#[test]
fn read_ranges_reports_altered_truncated_or_swapped_file_as_corrupt() {
    let directory = tempfile::tempdir().unwrap();
    let (store, blob, other) =
        (FileStore::new(directory.path(), false), BlobId::for_task(1, 0), BlobId::for_task(1, 1));
    let path = |blob| directory.path().join(format!("{JOB}/{blob}"));
    write_test_blob(&store, blob, 9000);
    write_test_blob(&store, other, 9000);
    let stored = fs::read(path(blob)).unwrap();
    let flip_byte = |offset: usize| [&stored[..offset], &[!stored[offset]], &stored[offset + 1..]].concat();
    let offsets = (0..stored.len()).step_by(41);
    let corrupt_contents =
        offsets.flat_map(|offset| [flip_byte(offset), stored[..offset].to_vec()]).chain(fs::read(path(other)));
    for bytes in corrupt_contents {
        fs::write(path(blob), bytes).unwrap();
        let error =
            store.get_blob_size(JOB, blob).and_then(|size| store.read_ranges(JOB, &[blob.range(0..size)])).unwrap_err();
        assert_eq!((error.kind(), error.blob), (ErrorKind::Corrupt, Some(blob)));
    }
}
