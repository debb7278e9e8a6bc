//! Brings one file into the cache, through breaks and stalls.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use super::cache;
use super::client::{About, Client, Failure};

/// The pauses before a request is made again. A download that got further than before starts the list afresh.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
/// The longest that the hub is waited for when it says how long.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Makes a request until it succeeds, or fails for a reason that will not pass, or the caller `gives_up`.
///
/// `reach` says how far it has come.
pub(super) fn with_retries<T>(
    mut request: impl FnMut() -> Result<T, Failure>,
    reach: impl Fn() -> u64,
    gives_up: impl Fn() -> bool,
) -> Result<T, Failure> {
    let (mut pauses, mut furthest) = (PAUSES.iter(), reach());
    loop {
        let (failure, asked) = match request() {
            Err(failure @ Failure::Unreachable(_)) => (failure, None),
            Err(failure @ Failure::Busy(_, asked)) => (failure, asked),
            outcome => return outcome,
        };
        if reach() > furthest {
            (pauses, furthest) = (PAUSES.iter(), reach());
        }
        let Some(&pause) = pauses.next().filter(|_| !gives_up()) else { return Err(failure) };
        std::thread::sleep(asked.map_or(pause, |asked| asked.clamp(pause, LONGEST_PAUSE)));
    }
}

pub(super) struct Transfer<'a> {
    pub(super) client: &'a Client,
    /// Where the file is on the hub.
    pub(super) path: &'a str,
    pub(super) about: &'a About,
    pub(super) most_bytes: u64,
    /// Is told the bytes that have come, and how many there are.
    pub(super) report: &'a dyn Fn(u64, u64),
}

impl Transfer<'_> {
    /// Writes `blob`, which appears only when it has the size and the hash that the hub gave.
    pub(super) fn run(&self, blob: &Path) -> Result<(), Failure> {
        let About { etag, size, .. } = self.about;
        if size.is_some_and(|size| size > self.most_bytes) {
            return Err(self.too_large());
        } else if size.is_none() && !cache::is_hash(etag) {
            return Err(Failure::Other("the hub gives neither its size nor its hash, so it cannot be checked".into()));
        }
        let partial = blob.with_extension("incomplete");
        // The damage may be in what an earlier run left, so there is one more try from the start.
        for _ in 0..2 {
            let length = || partial.metadata().map_or(0, |metadata| metadata.len());
            with_retries(|| self.resume(&partial, length()), length, || false)?;
            if cache::is_whole(&partial, etag, *size) {
                return fs::rename(&partial, blob).map_err(unwritable(blob));
            }
            fs::remove_file(&partial).map_err(unwritable(&partial))?;
        }
        Err(Failure::Other("what came does not have the size and the hash that the hub gave: try again later".into()))
    }

    fn resume(&self, partial: &Path, have: u64) -> Result<(), Failure> {
        if have > 0 && self.about.size.is_some_and(|size| have >= size) {
            return Ok(());
        }
        let ((mut done, sent, mut body), failed) = (self.client.get(self.path, have)?, unwritable(partial));
        let (total, mut buffer) = (self.about.size.or(sent), vec![0; 1 << 16]);
        let mut file = File::options().create(true).truncate(false).write(true).open(partial).map_err(failed)?;
        file.set_len(done).and_then(|()| file.seek(SeekFrom::End(0))).map_err(failed)?;
        while let length @ 1.. = body.read(&mut buffer).map_err(|error| Failure::Unreachable(error.to_string()))? {
            file.write_all(&buffer[..length]).map_err(failed)?;
            done += length as u64;
            if done > self.most_bytes {
                _ = fs::remove_file(partial);
                return Err(self.too_large());
            } else if total.is_some_and(|total| done > total) {
                break;
            }
            (self.report)(done, total.unwrap_or(done));
        }
        // With no length of its own, an answer that breaks off looks like one that ends.
        if sent.is_none() && total.is_some_and(|total| done < total) {
            return Err(Failure::Unreachable("the download broke off".into()));
        }
        file.sync_all().map_err(failed)
    }

    fn too_large(&self) -> Failure {
        Failure::Other(format!("it is too large: the limit is {} bytes", self.most_bytes))
    }
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Failure + Copy {
    move |error| Failure::Other(format!("cannot write {}: {error}", path.display()))
}
