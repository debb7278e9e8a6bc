use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use superslm_core::lock;
use superslm_format::{Bytes, IndexFile, Kind};

use super::embedder::Embedder;
use super::passage::{Passage, Query};
use crate::background::Job;
use crate::embed::check_text;
use crate::error::{Error, in_range};
use crate::hit::Hit;
use crate::scheduler::{Budget, Step};
use crate::search::{CatchUp, Search, Store, Tags, split};
use crate::weights::{read_file, take_bytes};

const MAX_TOP: usize = 1024;

/// Passages of text that can be searched by meaning and by words: a world's lore, say.
///
/// ```
/// use superslm::Index;
///
/// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
/// let lore = Index::new(&embedder);
/// let mine = lore.add("The Deepdelve mine flooded in the year of the red comet.")?;
/// lore.add("Queen Ysolde has ruled Emberfall for thirty years.")?;
///
/// let hits = lore.search("What happened to the Deepdelve mine?")?.finish()?;
/// assert_eq!(hits[0].id(), Some(mine));
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// A character that [knows](crate::SequenceBuilder::knows) an index searches it by itself, on each request.
///
/// Clones are cheap, and are the same index: what is added through one, all of them have. A search sees the passages
/// that were there when it was made, whatever happens afterwards.
///
/// Each passage has to be embedded once. [Steps](Self::step) do that, and a search first does whatever is left. To
/// spare players that work, [save](Self::save) the index when the game is built.
#[derive(Clone)]
pub struct Index {
    pub(super) embedder: Embedder,
    shared: Arc<Shared>,
}

struct Shared {
    store: Mutex<Store>,
    catching_up: Mutex<Option<Job<()>>>,
}

impl Index {
    /// An empty one.
    pub fn new(embedder: &Embedder) -> Self {
        Self::of(embedder, Store::new(&embedder.encoder))
    }

    /// Reads a file that holds a [saved](Self::save) index.
    ///
    /// # Errors
    ///
    /// [`Error::Open`] if the file cannot be read, and those of [`load`](Self::load).
    pub fn open(embedder: &Embedder, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::checked(embedder, read_file(path.as_ref(), Kind::Index, 1)?)
    }

    /// Brings back a [saved](Self::save) index. It does no model work, but it blocks while it lists the passages'
    /// words.
    ///
    /// # Errors
    ///
    /// [`Error::Format`] unless it is a whole index, and [`Error::OtherEmbedder`] if another file's embedder made it.
    pub fn load(embedder: &Embedder, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        Self::checked(embedder, take_bytes(bytes)?)
    }

    /// As [`load`](Self::load), but if another embedder made the index, its passages are embedded again by later steps.
    /// Use this for an index in a player's save, which may be older than a patch.
    ///
    /// # Errors
    ///
    /// [`Error::Format`] unless it is a whole index.
    pub fn rebuild(embedder: &Embedder, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        Ok(Self::of(embedder, Store::read(&embedder.encoder, &IndexFile::new(take_bytes(bytes)?)?)))
    }

    /// Adds a passage, and gives its id. Ids count up from 0, and none is used twice. It does no model work.
    ///
    /// All its words can be searched for, but its meaning is that of its first [tokens](Embedder::max_tokens). Give a
    /// long text to [`add_document`](Self::add_document).
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a tag that cannot be, a text of over 16 MiB, or an index that has 1,048,576 passages
    /// or 1 GiB of text.
    pub fn add(&self, passage: impl Into<Passage>) -> Result<u32, Error> {
        let Passage { text, tags } = passage.into();
        check_text(&text)?;
        self.push(vec![text], &tags).map(|ids| ids.start)
    }

    /// Cuts a long text into passages, adds each with the text's tags, and gives their ids.
    ///
    /// Blank lines part its paragraphs, and each becomes a passage. One of over 128 tokens is cut at the ends of
    /// sentences. Each passage starts with the Markdown headings that it stands under, as in `Dragons: Skarnath: `.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add). None of it is then added.
    pub fn add_document(&self, document: impl Into<Passage>) -> Result<Range<u32>, Error> {
        let Passage { text, tags } = document.into();
        check_text(&text)?;
        self.push(split(&self.embedder.encoder, &text), &tags)
    }

    /// Removes a passage, and says whether there was one with this id.
    pub fn remove(&self, id: u32) -> bool {
        lock(&self.shared.store).remove(id)
    }

    /// The text of a passage.
    pub fn get(&self, id: u32) -> Option<String> {
        lock(&self.shared.store).get(id).map(str::to_owned)
    }

    /// How many passages it has.
    pub fn len(&self) -> usize {
        lock(&self.shared.store).len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts a search. Its result has the best passages first, and a tie goes to the lower id.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a setting of the query that cannot be, or a text of over 16 MiB.
    pub fn search(&self, query: impl Into<Query>) -> Result<Job<Vec<Hit>>, Error> {
        let Query { text, top, tags } = query.into();
        let (top, tags) =
            (in_range("the number of passages to find", top, 1, MAX_TOP)?, tags.as_deref().map(Tags::new));
        check_text(&text)?;
        Ok(self.embedder.job(Search::new(self.passages(), &text, tags.transpose()?, top)))
    }

    /// Embeds the passages that have been added, until all are done or `budget` is spent, so that no search has to.
    ///
    /// # Errors
    ///
    /// As [`Job::step`].
    pub fn step(&self, budget: &mut Budget) -> Result<Step, Error> {
        let job = &mut *lock(&self.shared.catching_up);
        while !self.is_filled() {
            let step = job.get_or_insert_with(|| self.embedder.job(self.passages())).step(budget)?;
            if step.is_working() {
                return Ok(step);
            }
            *job = None;
        }
        *job = None;
        Ok(Step::Done)
    }

    /// Embeds them all. This blocks.
    ///
    /// # Errors
    ///
    /// As [`Job::finish`].
    pub fn flush(&self) -> Result<(), Error> {
        self.embedder.job(self.passages()).finish()
    }

    /// The bytes of a file with its passages, their ids and tags, and their vectors. They are the same on every
    /// machine.
    ///
    /// This first [embeds](Self::flush) any passages that steps have not, and blocks.
    ///
    /// # Errors
    ///
    /// As [`flush`](Self::flush).
    pub fn save(&self) -> Result<Vec<u8>, Error> {
        let store = self.store();
        self.embedder.job(CatchUp::new(&self.embedder.encoder, Some(&store), None)).finish()?;
        store.write()
    }

    /// The embedder that it uses.
    pub fn embedder(&self) -> &Embedder {
        &self.embedder
    }

    pub(super) fn store(&self) -> Store {
        lock(&self.shared.store).clone()
    }

    pub(super) fn is_filled(&self) -> bool {
        lock(&self.shared.store).is_filled()
    }

    fn passages(&self) -> CatchUp {
        CatchUp::new(&self.embedder.encoder, Some(&lock(&self.shared.store)), None)
    }

    fn of(embedder: &Embedder, store: Store) -> Self {
        let shared = Shared { store: Mutex::new(store), catching_up: Mutex::new(None) };
        Self { embedder: embedder.clone(), shared: Arc::new(shared) }
    }

    fn checked(embedder: &Embedder, bytes: Bytes) -> Result<Self, Error> {
        let file = IndexFile::new(bytes)?;
        if file.head().embedder != *embedder.encoder.identity() {
            return Err(Error::OtherEmbedder);
        }
        Ok(Self::of(embedder, Store::read(&embedder.encoder, &file)))
    }

    fn push(&self, texts: Vec<String>, tags: &[String]) -> Result<Range<u32>, Error> {
        let (tags, store) = (Tags::new(tags)?, &mut *lock(&self.shared.store));
        let bytes = texts.iter().map(|text| text.len() + tags.bytes()).fold(0, usize::saturating_add);
        store.check_room(texts.len(), bytes)?;
        let first = store.next_id();
        texts.into_iter().for_each(|text| store.push(text.into(), &tags));
        Ok(first..store.next_id())
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("passages", &self.len()).finish_non_exhaustive()
    }
}
