//! Presents a directory or an S3 prefix, such as a Zarr array with a file per chunk, as one input.
//!
//! The input's bytes are the length of an index, the index, and then every file in order of name. So it is versioned,
//! uploaded and relayed like any file. An input is a directory if its name ends in `/`.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use bytes::Bytes;
use spotsne_core::codec::{decode, encode};
use spotsne_core::{CallbackSource, Error, InputInfo, Result, Source};
use xxhash_rust::xxh3::Xxh3;

use crate::in_place::{create_changed_error, describe_input, open_in_place};
use crate::{is_url, s3};

const MAX_MEMBER_COUNT: usize = 5_000_000;
/// Ends a cycle of symbolic links.
const MAX_DEPTH: usize = 32;
const MAX_CACHED_MEMBER_COUNT: usize = 1 << 19;
const MAX_CACHED_LISTING_COUNT: usize = 4096;
const LENGTH_BYTES: u64 = size_of::<u64>() as u64;

/// Every task opens its inputs again, and listing a directory is slow. The newest listing is first.
static LISTINGS: Mutex<VecDeque<Arc<Listing>>> = Mutex::new(VecDeque::new());

struct Listing {
    location: String,
    version: String,
    /// The index, preceded by its length.
    header: Bytes,
    /// Sorted by name, which is relative to the directory.
    members: Vec<InputInfo>,
    /// The offset of each member, and then the size of the input.
    offsets: Vec<u64>,
}

pub fn is_directory_input(name: &str) -> bool {
    name.ends_with('/')
}

/// Returns the files that `input` serves, with their canonical locations: itself, unless it is a directory.
pub fn list_members(input: &InputInfo) -> Result<Vec<InputInfo>> {
    Ok(if is_directory_input(&input.name) { find_listing(input)?.members.clone() } else { vec![input.clone()] })
}

pub(crate) fn describe_directory(name: &str, location: &Path) -> Result<InputInfo> {
    let listing = Listing::read(name, location)?;
    let (location, version) = (listing.location.clone(), listing.version.clone());
    Ok(InputInfo { name: name.to_owned(), size: listing.get_size(), location, version })
}

/// The source holds no file descriptor between reads.
pub(crate) fn open_directory(input: &InputInfo) -> Result<Box<dyn Source>> {
    let (listing, name) = (find_listing(input)?, input.name.clone());
    Ok(Box::new(CallbackSource::new(&input.name, listing.get_size(), move |range| listing.read_range(&name, range))))
}

fn find_listing(input: &InputInfo) -> Result<Arc<Listing>> {
    let is_match = |listing: &Arc<Listing>| listing.version == input.version && listing.location == input.location;
    let cached = LISTINGS.lock().expect("the mutex is not poisoned").iter().find(|listing| is_match(listing)).cloned();
    let listing = cached.map_or_else(|| Listing::read(&input.name, Path::new(&input.location)), Ok)?;
    if is_match(&listing) { Ok(listing) } else { Err(create_changed_error(input)) }
}

impl Listing {
    fn read(name: &str, location: &Path) -> Result<Arc<Listing>> {
        let reject = |problem: &dyn std::fmt::Display| Error::bad_input(format!("cannot read {name}: {problem}"));
        let (location, mut members) = if is_url(location) {
            (location.to_string_lossy().trim_end_matches('/').to_owned(), s3::list_inputs(location)?)
        } else {
            let directory = fs::canonicalize(location).map_err(|cause| reject(&cause))?;
            let members = list_local_files(&directory).map_err(|cause| reject(&cause))?;
            (directory.into_os_string().into_string().map_err(|_| reject(&"its path is not UTF-8"))?, members)
        };
        if members.is_empty() {
            return Err(reject(&"there is no file under it"));
        }
        if members.len() > MAX_MEMBER_COUNT {
            return Err(reject(&format!("it has more than {MAX_MEMBER_COUNT} files")));
        }
        members.sort_unstable_by(|left, right| left.name.cmp(&right.name));

        let index = encode(&Vec::from_iter(members.iter().map(|member| (&member.name, member.size))));
        let header = Bytes::from([&(index.len() as u64).to_le_bytes(), &index[..]].concat());
        let (mut offsets, mut hasher) = (vec![header.len() as u64], Xxh3::new());
        for member in &members {
            offsets.push(offsets[offsets.len() - 1] + member.size);
            hasher.update(&encode(&(&member.name, member.size, &member.location, &member.version)));
        }
        let version = format!("{:032x}", hasher.digest128());
        let listing = Arc::new(Listing { location, version, header, members, offsets });
        cache_listing(&listing);
        Ok(listing)
    }

    fn get_size(&self) -> u64 {
        self.offsets[self.members.len()]
    }

    fn read_range(&self, name: &str, mut range: Range<u64>) -> Result<Bytes> {
        let mut parts = Vec::new();
        while !range.is_empty() {
            let next_index = self.offsets.partition_point(|&offset| offset <= range.start);
            let end = range.end.min(self.offsets[next_index]);
            parts.push(match next_index.checked_sub(1) {
                None => self.header.slice(range.start as usize..end as usize),
                Some(index) => {
                    let (member, offset) = (&self.members[index], self.offsets[index]);
                    let source =
                        open_in_place(&InputInfo { name: format!("{name}{}", member.name), ..member.clone() })?;
                    source.read_range(range.start - offset..end - offset)?
                }
            });
            range.start = end;
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }
}

fn cache_listing(listing: &Arc<Listing>) {
    let mut listings = LISTINGS.lock().expect("the mutex is not poisoned");
    listings.truncate(MAX_CACHED_LISTING_COUNT);
    let mut member_count = listing.members.len();
    listings.retain(|older| {
        let is_replaced = older.location == listing.location;
        member_count += if is_replaced { 0 } else { older.members.len() };
        !is_replaced && member_count <= MAX_CACHED_MEMBER_COUNT
    });
    listings.push_front(listing.clone());
}

/// Stops once it has found more than [`MAX_MEMBER_COUNT`] files.
fn list_local_files(root: &Path) -> io::Result<Vec<InputInfo>> {
    let (mut members, mut directories) = (Vec::new(), vec![(root.to_owned(), String::new())]);
    while let Some((directory, prefix)) = directories.pop().filter(|_| members.len() <= MAX_MEMBER_COUNT) {
        if prefix.matches('/').count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it has more than {MAX_DEPTH} levels of subdirectories")));
        }
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let (path, name) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
            if path.is_dir() {
                directories.push((path, name + "/"))
            } else {
                members.push(describe_input(&name, &path)?)
            }
        }
    }
    Ok(members)
}

/// Locates the files of a directory input within its bytes.
pub struct DirectoryIndex(Vec<(String, Range<u64>)>);

impl DirectoryIndex {
    /// `source` may have been uploaded by any client, so nothing in it is trusted.
    pub fn read(source: &dyn Source) -> Result<DirectoryIndex> {
        let read_range = |range| source.read_range(range).map_err(|cause| Error::io(source.name(), cause));
        let length = u64::from_le_bytes(read_range(0..LENGTH_BYTES)?[..].try_into().expect("the range has 8 bytes"));
        let mut offset = length.saturating_add(LENGTH_BYTES);
        let reject_index = || Error::invalid(source.name(), "its name ends in /, but it has no valid index of files");
        let sizes: Vec<(String, u64)> = decode(&read_range(LENGTH_BYTES..offset)?).map_err(|_| reject_index())?;
        let locate_member = |(name, size): (String, u64)| {
            let start = offset;
            offset = offset.saturating_add(size);
            (name, start..offset)
        };
        let ranges: Vec<_> = sizes.into_iter().map(locate_member).collect();
        let is_valid = offset == source.len() && ranges.is_sorted_by_key(|entry| &entry.0);
        if is_valid { Ok(DirectoryIndex(ranges)) } else { Err(reject_index()) }
    }

    /// `name` is relative to the directory.
    pub fn find_member(&self, name: &str) -> Option<Range<u64>> {
        self.0.binary_search_by_key(&name, |entry| entry.0.as_str()).ok().map(|index| self.0[index].1.clone())
    }
}

#[cfg(test)]
mod tests {
    use spotsne_core::BytesSource;

    use super::*;

    const FILES: [(&str, &str); 4] = [("c/0/0", "first"), ("c/0/1", ""), ("c/1/0", "third"), ("zarr.json", "{}")];

    fn create_directory() -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in FILES {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        directory
    }

    #[test]
    fn members_are_read_in_place_and_from_a_copy() {
        let directory = create_directory();
        let input = describe_input("array/", directory.path()).unwrap();
        let source = open_in_place(&input).unwrap();
        let copy = source.read_all().unwrap();
        for source in [&*source, &BytesSource::new("array/", copy.clone())] {
            let index = DirectoryIndex::read(source).unwrap();
            for (name, text) in FILES {
                assert_eq!(source.read_range(index.find_member(name).unwrap()).unwrap(), text);
            }
            assert_eq!(index.find_member("c/1"), None);
        }
        assert!(list_members(&input).unwrap().iter().map(|member| &member.name).eq(FILES.map(|file| file.0)));
        for length in 0..copy.len() {
            assert!(DirectoryIndex::read(&BytesSource::new("array/", copy.slice(..length))).is_err());
        }
    }

    #[test]
    fn changed_member_is_detected() {
        let directory = create_directory();
        let input = describe_input("array/", directory.path()).unwrap();
        let source = open_in_place(&input).unwrap();
        fs::write(directory.path().join("c/1/0"), "changed").unwrap();
        assert!(source.read_all().unwrap_err().to_string().contains("array/c/1/0 has changed"));
        assert_ne!(describe_input("array/", directory.path()).unwrap().version, input.version);
        assert!(open_in_place(&input).err().unwrap().message.contains("array/ has changed"));
    }
}
