use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::error::{multiple, within};
use crate::{ARITHMETIC_VERSION, Bytes, Digest, FormatError, SectionId, hash, limits, version};

/// The high first byte and the line ending show up transfers that treated the file as text.
pub(crate) const MAGIC: [u8; 8] = *b"\x89sslm\r\n\x1a";
const CPP_MAGIC: &[u8] = b"SSLM";
pub(crate) const ALIGNMENT: u64 = 64;
pub(crate) const HASH_FIELD: Range<usize> = std::mem::offset_of!(Header, hash)..size_of::<Header>();

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A model.
    Model = 1,
    /// A saved prefix.
    Prefix = 2,
    /// A saved sequence.
    Sequence = 3,
    /// A LoRA adapter.
    Adapter = 4,
    /// A model that turns texts into vectors.
    Embedder = 5,
    /// Passages to search.
    Index = 6,
    /// A saved request.
    Request = 7,
    /// A saved turn.
    Turn = 8,
}

const KINDS: [(Kind, &str); 8] = [
    (Kind::Model, "a model"),
    (Kind::Prefix, "a saved prefix"),
    (Kind::Sequence, "a saved sequence"),
    (Kind::Adapter, "an adapter"),
    (Kind::Embedder, "an embedder"),
    (Kind::Index, "an index"),
    (Kind::Request, "a saved request"),
    (Kind::Turn, "a saved turn"),
];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) magic: [u8; 8],
    pub(crate) format: u32,
    pub(crate) arithmetic: u32,
    pub(crate) kind: u32,
    pub(crate) sections: u32,
    pub(crate) length: u64,
    pub(crate) hash: Digest,
}

/// One entry of the section table.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Section {
    /// Its name.
    pub id: SectionId,
    /// Where it starts, in bytes from the start of the file.
    pub offset: u64,
    /// Its size in bytes.
    pub length: u64,
}

pub(crate) fn table_end(sections: usize) -> usize {
    size_of::<Header>() + sections * size_of::<Section>()
}

/// Whether a file's hash is checked.
#[derive(Clone, Copy)]
pub(crate) enum Hashing {
    OnThreads(usize),
    Elsewhere,
}

/// A file whose header, section table and hash have been checked.
#[derive(Debug)]
pub struct Container {
    bytes: Bytes,
    version: u32,
    identity: Digest,
    sections: BTreeMap<SectionId, Section>,
    /// What stands in for the sections of an older version.
    migrated: Vec<(SectionId, Bytes)>,
}

impl Container {
    /// Checks `bytes`, whole.
    pub fn new(bytes: Bytes, kind: Kind) -> Result<Self, FormatError> {
        Self::open(bytes, kind, Hashing::OnThreads(1))
    }

    /// Checks all but the hash. Until the caller has compared that with [`identity`](Self::identity), any section may
    /// be damaged.
    pub fn unhashed(bytes: Bytes, kind: Kind) -> Result<Self, FormatError> {
        Self::open(bytes, kind, Hashing::Elsewhere)
    }

    /// Checks the hash of one that was opened without.
    pub fn check_hash(&self) -> Result<(), FormatError> {
        if hash::identity(self.bytes(), 1) == self.identity { Ok(()) } else { Err(FormatError::Hash) }
    }

    pub(crate) fn open(bytes: Bytes, kind: Kind, hashing: Hashing) -> Result<Self, FormatError> {
        let file = bytes.get();
        let header = read_header(file, file.len() as u64, kind)?;
        let sections = read_table(file, &header)?;
        if let Hashing::OnThreads(threads) = hashing
            && hash::identity(file, threads) != header.hash
        {
            return Err(FormatError::Hash);
        }
        let mut container =
            Self { bytes, version: header.format, identity: header.hash, sections, migrated: Vec::new() };
        for (id, section) in version::migrate(&container, kind)? {
            let aligned = Bytes::new(section).map_err(|_| id.error("does not fit in memory"))?;
            container.migrated.push((id, aligned));
        }
        Ok(container)
    }

    /// The format version that it was written in.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The hash of every byte of the file.
    pub fn identity(&self) -> &Digest {
        &self.identity
    }

    /// The whole file, in the version that it was written in.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get()
    }

    /// The same, to keep.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> usize {
        self.bytes.get().len()
    }

    /// The sections, in the order of their names.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.values()
    }

    /// The bytes of a section, in the latest layout, if the file has it.
    pub fn get(&self, id: SectionId) -> Option<&[u8]> {
        if let Some((_, bytes)) = self.migrated.iter().find(|(migrated, _)| *migrated == id) {
            return Some(bytes.get());
        }
        let section = self.sections.get(&id)?;
        Some(&self.bytes.get()[section.offset as usize..][..section.length as usize])
    }

    /// A section as values of a type with an alignment of 4 at most.
    pub fn values<T: Pod>(&self, id: SectionId) -> Result<&[T], FormatError> {
        let bytes = self.get(id).ok_or_else(|| id.error("is missing"))?;
        bytemuck::try_cast_slice(bytes).map_err(|_| id.error("does not hold a whole number of entries"))
    }

    /// As [`values`](Self::values), for a section that must hold exactly `count`.
    pub(crate) fn exactly<T: Pod>(&self, id: SectionId, count: u64) -> Result<&[T], FormatError> {
        let values = self.values::<T>(id)?;
        let expected = count * size_of::<T>() as u64;
        within(format_args!("the length of section {id}"), size_of_val(values) as u64, expected..=expected)?;
        Ok(values)
    }
}

/// Checks the start of a file that has `found` bytes in all.
pub(crate) fn read_header(file: &[u8], found: u64, kind: Kind) -> Result<Header, FormatError> {
    if file.starts_with(CPP_MAGIC) {
        return Err(FormatError::CppFile);
    }
    if file.starts_with(b"GGUF") {
        return Err(FormatError::Gguf);
    }
    if file.iter().zip(MAGIC).any(|(&found, expected)| found != expected) {
        return Err(FormatError::Magic);
    }
    let Some(header) = file.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>) else {
        return Err(FormatError::Truncated { expected: size_of::<Header>() as u64, found });
    };
    let found_kind = KINDS.iter().find(|(each, _)| *each as u32 == header.kind).map_or(kind, |(found, _)| *found);
    if !(1..=found_kind.format_version()).contains(&header.format) || header.arithmetic != ARITHMETIC_VERSION {
        return Err(FormatError::Version { format: header.format, arithmetic: header.arithmetic });
    }
    within("the kind of file", header.kind, 1..=KINDS.len() as u32)?;
    if found_kind != kind {
        let name = |kind: Kind| KINDS[kind as usize - 1].1;
        return Err(FormatError::Kind { found: name(found_kind), expected: name(kind) });
    }
    within("the declared length of the file", header.length, 0..=limits::FILE_BYTES)?;
    if found < header.length {
        return Err(FormatError::Truncated { expected: header.length, found });
    }
    within("the length of the file", found, header.length..=header.length)?;
    Ok(header)
}

fn read_table(file: &[u8], header: &Header) -> Result<BTreeMap<SectionId, Section>, FormatError> {
    let room = (file.len() - size_of::<Header>()) / size_of::<Section>();
    let count = within("the number of sections", header.sections as usize, 0..=room.min(limits::SECTIONS))?;
    let mut sections = BTreeMap::new();
    let mut free = table_end(count) as u64;
    for entry in file[size_of::<Header>()..table_end(count)].chunks_exact(size_of::<Section>()) {
        let section @ Section { id, offset, length } = bytemuck::pod_read_unaligned(entry);
        within(format_args!("the offset of section {id}"), offset, 0..=header.length)?;
        multiple(format_args!("the offset of section {id}"), offset, ALIGNMENT)?;
        within(format_args!("the length of section {id}"), length, 0..=header.length - offset)?;
        if offset < free {
            return Err(id.error("overlaps what comes before it: the file is damaged"));
        }
        if sections.insert(id, section).is_some() {
            return Err(id.error("appears twice"));
        }
        free = offset + length;
    }
    Ok(sections)
}
