//! Turns bytes into text, for the converter and the command alike.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

/// UTF-8, or whatever a byte-order mark says.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 text, or has a NUL: save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// The whole of a file or a pipe, which may have up to `most_bytes`.
pub fn read(file: File, most_bytes: u64) -> io::Result<String> {
    let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
    if size > most_bytes || file.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("it is too large: the limit is {most_bytes} bytes"),
        ));
    }
    decode(&bytes)
}

/// With every line ending as a line feed.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
