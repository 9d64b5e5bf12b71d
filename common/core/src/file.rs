//! File operations whose system calls differ between Unix and Windows.

use std::fs::File;
use std::io;

/// Identifies a file or directory on this host, under any path or link. `get_file_id` follows symbolic links.
pub use file_id::{FileId, get_file_id};

/// Fills `buffer` from `offset`. Threads may share `file`, but must not also use its cursor, which Windows moves.
#[cfg(unix)]
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

/// Fills `buffer` from `offset`. Threads may share `file`, but must not also use its cursor, which Windows moves.
#[cfg(windows)]
pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_read(file, buffer, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer = &mut buffer[count..];
        offset += count as u64;
    }
    Ok(())
}
