//! File system operations on Windows. `unix.rs` has the same functions.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem::{
    FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS, FileBasicInfo, GetFileInformationByHandleEx, GetFinalPathNameByHandleW,
};

/// Creates `path` and its missing ancestors. They inherit their parent's ACL, which is private in a user's profile.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// The fixed limit on a process's handles.
pub fn get_descriptor_limit() -> u64 {
    1 << 24
}

pub fn raise_descriptor_limit() {}

/// Does nothing: NTFS journals directory entries, and Windows documents no call that flushes them.
pub fn sync_parent(_path: &Path) -> io::Result<()> {
    Ok(())
}

/// Opens a canonical path, and fails if a symbolic link or junction redirected it.
pub fn open_without_symlinks(path: &Path) -> io::Result<File> {
    // The flag allows a directory to be opened, so that the caller can name it in its error.
    let file = OpenOptions::new().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?;
    let expected: Vec<u16> = std::os::windows::ffi::OsStrExt::encode_wide(path.as_os_str()).collect();
    let mut actual = vec![0; expected.len() + 1];
    // SAFETY: the handle is open, and the call writes at most `actual.len()` code units.
    let length =
        unsafe { GetFinalPathNameByHandleW(file.as_raw_handle(), actual.as_mut_ptr(), actual.len() as u32, 0) };
    match length as usize {
        0 => Err(io::Error::last_os_error()),
        length if actual.get(..length) == Some(&expected) => Ok(file),
        _ => Err(io::Error::other("its path contains a symbolic link")),
    }
}

/// Formats the last write time and the change time, which copying and editing tools do not restore.
pub fn format_version(file: &File, _metadata: &Metadata) -> io::Result<String> {
    let mut info = FILE_BASIC_INFO::default();
    let size = size_of_val(&info) as u32;
    // SAFETY: the handle is open, and `info` is the structure that `FileBasicInfo` selects.
    if unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), FileBasicInfo, (&raw mut info).cast(), size) } == 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(format!("{}/{}", info.LastWriteTime, info.ChangeTime))
}

/// Release 0.1.0 did not run on Windows.
pub fn has_legacy_version(_metadata: &Metadata, _version: &str) -> bool {
    false
}

/// A new file inherits its directory's access control list, so its owner does not matter.
pub fn has_same_owner(_left: &Metadata, _right: &Metadata) -> bool {
    true
}
