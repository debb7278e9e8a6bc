//! The file of an index: its passages, and the vector of each.

use std::io::{self, Cursor};

use bytemuck::{Pod, Zeroable, cast};

use crate::error::within;
use crate::vocabulary::ascending;
use crate::{Bytes, Container, Digest, FormatError, Kind, SectionId, Strings, Tag, Writer, limits};

const HEAD: SectionId = Tag(*b"XEMB").at(0);
const IDS: SectionId = Tag(*b"XIDS").at(0);
const TEXTS: SectionId = Tag(*b"XTXT").at(0);
const TAGS: SectionId = Tag(*b"XTAG").at(0);
const VECTORS: SectionId = Tag(*b"XVEC").at(0);
const SECTIONS: [SectionId; 5] = [HEAD, IDS, TEXTS, TAGS, VECTORS];

/// What an index says of itself.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IndexHead {
    /// The hash of the embedder that made its vectors.
    pub embedder: Digest,
    /// The codes in each of those.
    pub width: u32,
    /// The id that the next passage gets.
    pub next_id: u32,
}

/// One passage.
#[derive(Debug, Clone, Copy)]
pub struct StoredPassage<'a> {
    /// Its id.
    pub id: u32,
    /// Its text.
    pub text: &'a str,
    /// Its tags, each followed by a line feed.
    pub tags: &'a str,
}

/// An index whose every section has been checked.
#[derive(Debug)]
pub struct IndexFile {
    container: Container,
    head: IndexHead,
}

impl IndexFile {
    /// Checks `bytes`, whole.
    pub fn new(bytes: Bytes) -> Result<Self, FormatError> {
        let file = Container::new(bytes, Kind::Index)?;
        if let Some(stranger) = file.sections().find(|section| !SECTIONS.contains(&section.id)) {
            return Err(stranger.id.error("has no place in an index"));
        }
        let head: IndexHead = file.exactly(HEAD, 1)?[0];
        within("the width of a vector", head.width as usize, 1..=limits::HIDDEN)?;
        let texts = Strings::check(&file, TEXTS, limits::PASSAGES, limits::DOCUMENT_BYTES)?;
        let tags = Strings::check(&file, TAGS, limits::PASSAGES, limits::TAGS * (limits::TAG_BYTES + 1))?;
        within("the number of lists of tags", tags.count(), texts.count()..=texts.count())?;
        let is_tag = |tag: &str| tag.ends_with('\n') && (2..=limits::TAG_BYTES + 1).contains(&tag.len());
        let is_list =
            |list: &str| list.split_inclusive('\n').enumerate().all(|(n, tag)| n < limits::TAGS && is_tag(tag));
        if !(0..tags.count()).all(|index| is_list(tags.text(index))) {
            return Err(TAGS.error("has too many tags for one passage, or one that is empty or too long"));
        }
        let bytes = texts.iter().chain(tags.iter()).map(|text| text.len() as u64).sum();
        within("the size of an index's text in bytes", bytes, 0..=limits::INDEX_BYTES as u64)?;
        ascending(IDS, file.exactly::<u32>(IDS, texts.count() as u64)?.iter().chain([&head.next_id]))?;
        file.exactly::<i8>(VECTORS, texts.count() as u64 * u64::from(head.width))?;
        Ok(Self { container: file, head })
    }

    /// The header and the section table.
    pub fn container(&self) -> &Container {
        &self.container
    }

    /// What it says of itself.
    pub fn head(&self) -> &IndexHead {
        &self.head
    }

    /// Each passage, in order of id, with the codes of its vector.
    pub fn passages(&self) -> impl Iterator<Item = (StoredPassage<'_>, &[i8])> {
        let (file, checked) = (&self.container, crate::model::CHECKED);
        let [texts, tags] = [TEXTS, TAGS].map(|id| Strings::read(file, id).expect(checked));
        let passage = move |(index, &id)| StoredPassage { id, text: texts.text(index), tags: tags.text(index) };
        let vectors = file.values(VECTORS).expect(checked).chunks_exact(self.head.width as usize);
        file.values::<u32>(IDS).expect(checked).iter().enumerate().map(passage).zip(vectors)
    }

    /// At least the size of the file of these passages.
    pub fn size(head: &IndexHead, passages: &[StoredPassage<'_>]) -> usize {
        let size = |passage: &StoredPassage<'_>| 12 + passage.text.len() + passage.tags.len() + head.width as usize;
        passages.iter().map(size).fold(1024, usize::saturating_add)
    }

    /// Writes a file into the empty `room`. `vector` fills in the codes of each passage in turn.
    pub fn write(
        room: Vec<u8>,
        head: IndexHead,
        passages: &[StoredPassage<'_>],
        vector: &mut dyn FnMut(&mut [i8]),
    ) -> io::Result<Vec<u8>> {
        let mut writer = Writer::new(Cursor::new(room), Kind::Index, SECTIONS.len())?;
        writer.section(HEAD, &cast::<_, [u8; 40]>(head))?;
        writer.begin(IDS)?;
        passages.iter().try_for_each(|passage| writer.append(&[passage.id]))?;
        Strings::write_each(&mut writer, TEXTS, passages.len(), &|index| passages[index].text.as_bytes())?;
        Strings::write_each(&mut writer, TAGS, passages.len(), &|index| passages[index].tags.as_bytes())?;
        writer.begin(VECTORS)?;
        let mut codes = vec![0; head.width as usize];
        for _ in passages {
            vector(&mut codes);
            writer.append(&codes)?;
        }
        writer.finish().map(Cursor::into_inner)
    }
}
