//! Moves K/V between a reader and a save.

use std::io::Cursor;
use std::task::Poll;

use superslm_core::{BackendError, MAX_EXPORT, PAGE, kv};
use superslm_format::Writer;

use super::Reader;
use crate::Error;
use crate::adapter::Mark;
use crate::engine::{Lane, Session};
use crate::text::common_length;

/// K/V on its way into the last section of a file.
#[derive(Debug)]
pub(super) struct Export {
    file: Writer<Cursor<Vec<u8>>>,
    /// Only its outbox is used, since the reader's may hold half a result.
    pub(super) lane: Box<dyn Lane>,
    piece: usize,
    done: usize,
    /// Positions that have been asked of the backend, and not collected yet.
    asked: usize,
    /// Falls if the reader forgets tokens meanwhile. A restore reads whatever is then missing.
    pub(super) end: usize,
}

/// Canonical K/V, and the tokens and adapters that gave it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SavedKv<'a> {
    pub(crate) tokens: &'a [u32],
    pub(crate) adapters: &'a [Mark],
    pub(crate) words: &'a [i32],
}

impl Reader {
    /// Has the next steps add the K/V of every token read so far to `file`, which has room for it.
    pub(crate) fn start_export(&mut self, file: Writer<Cursor<Vec<u8>>>) -> Result<(), Error> {
        // A GPU gives one piece a frame, whatever its size.
        let piece = if self.model().engine.is_remote() { MAX_EXPORT } else { PAGE };
        let mut lane = self.memory().lane();
        lane.reserve_results(piece.min(self.read) * kv::position_words(self.model().config()))?;
        self.export = Some(Export { file, lane, piece, done: 0, asked: 0, end: self.read });
        Ok(())
    }

    pub(crate) fn is_exporting(&self) -> bool {
        self.export.as_ref().is_some_and(|export| export.done < export.end)
    }

    /// The file, once all its K/V is there.
    pub(crate) fn take_export(&mut self) -> Option<Writer<Cursor<Vec<u8>>>> {
        self.export.take_if(|export| export.done >= export.end).map(|export| export.file)
    }

    pub(super) fn export_some(&mut self, session: &mut dyn Session) -> Result<Poll<()>, BackendError> {
        let words = kv::position_words(self.model().config());
        let export = self.export.as_mut().expect("it is exporting");
        if export.asked == 0 {
            let count = export.piece.min(export.end - export.done);
            session.export(&*self.lane, export.done..export.done + count, &mut *export.lane)?;
            export.asked = count;
        }
        Ok(session.collect(&mut *export.lane)?.map(|delivery| {
            export.file.append(&delivery.values[..export.asked * words]).expect("memory takes every write");
            export.done += std::mem::take(&mut export.asked);
        }))
    }

    /// Takes what it can use of `saved`, and so does each prefix beneath it. Says whether that was anything.
    pub(crate) fn import(&mut self, saved: SavedKv<'_>) -> Result<bool, BackendError> {
        let (stride, SavedKv { tokens, adapters, words }) = (kv::position_words(self.model().config()), saved);
        let usable =
            common_length(&self.tokens, tokens).min(self.adapters.agreement_with_marks(adapters.iter().copied()));
        if usable <= self.read {
            return Ok(false);
        }
        self.base.iter().try_for_each(|base| base.shared.import(saved, None))?;
        if !self.adopt_base() {
            return Ok(false);
        }
        if usable > self.read {
            let start = self.read / PAGE * PAGE;
            self.rewind(start);
            self.lane.import(&words[start * stride..usable * stride]).inspect_err(|_| self.lane.truncate(start))?;
            (self.read, self.has_stray_counts) = (usable, true);
        }
        Ok(true)
    }
}
