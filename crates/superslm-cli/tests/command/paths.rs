//! Paths and files, in the ways that Windows differs.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use superslm_tests::Checkpoint;

use crate::Desk;

#[test]
fn a_path_may_be_long_and_have_any_letters() {
    let desk = Desk::new();
    // Past Windows' old limit of 260 characters.
    let folder = PathBuf::from_iter(["Zoë's 模型 folder"; 20]);
    fs::create_dir_all(desk.folder.path().join(&folder)).unwrap();
    let [base, output] = ["base", "npc.sslm"].map(|name| folder.join(name).into_os_string().into_string().unwrap());
    fs::rename(Checkpoint::default().folder().path(), desk.path(&base)).unwrap();
    for _ in 0..2 {
        assert!(desk.stdout(&["convert", &base, "-o", &output]).contains(&output));
    }
    desk.stdout(&["verify", &output]);
    assert_eq!(fs::read_dir(desk.folder.path().join(folder)).unwrap().count(), 2);
}

/// Wine and older versions of Windows refuse to replace it.
#[test]
fn a_file_that_is_being_read_is_replaced_whole_or_not_at_all() {
    let (desk, base) = (Desk::new(), Checkpoint::default().folder());
    let (before, mut reader) = (fs::read(desk.path("m.sslm")).unwrap(), File::open(desk.path("m.sslm")).unwrap());
    let output = desk.run(&["convert", base.path().to_str().unwrap(), "-o", "m.sslm"], "");
    let is_refused = cfg!(windows) && String::from_utf8_lossy(&output.stderr).contains("cannot write m.sslm");
    assert!(output.status.success() != is_refused, "{output:?}");
    let mut read = Vec::new();
    reader.read_to_end(&mut read).unwrap();
    assert!(read == before && (fs::read(desk.path("m.sslm")).unwrap() == before) == is_refused);
    assert_eq!(fs::read_dir(desk.folder.path()).unwrap().count(), 1);
}
