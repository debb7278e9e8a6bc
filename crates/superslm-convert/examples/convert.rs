//! Converts a checkpoint folder, as a build script or an asset pipeline would.

use superslm_convert::Conversion;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [folder, output] = &arguments[..] else { return Err("usage: convert CHECKPOINT_FOLDER OUT.sslm".into()) };
    println!("{} bytes", Conversion::new(folder).write(output)?.bytes);
    Ok(())
}
