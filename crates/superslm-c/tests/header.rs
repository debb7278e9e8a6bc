//! The committed header must be the one that cbindgen writes. `WRITE_HEADER=1` writes it anew.

use std::fs;
use std::path::Path;

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, config) = (folder.join("include/superslm.h"), cbindgen::Config::from_root_or_default(folder));
    let bindings = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate().unwrap();
    let mut current = Vec::new();
    bindings.write(&mut current);
    if std::env::var_os("WRITE_HEADER").is_some() {
        fs::write(&path, &current).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap().lines().eq(str::from_utf8(&current).unwrap().lines());
    assert!(is_current, "the header is stale: run `WRITE_HEADER=1 cargo test --workspace --test header`");
}
