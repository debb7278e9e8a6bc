//! Writes the built-in model, which has random weights, for checks that need a file and no download.

fn main() -> std::io::Result<()> {
    let path = std::env::args_os().nth(1).ok_or_else(|| std::io::Error::other("usage: synthetic OUT.sslm"))?;
    std::fs::write(path, superslm_core::synthetic::synthetic())
}
