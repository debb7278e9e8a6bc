//! A file in pieces, to be changed and sealed again, so that the loader must look past the hash.

use std::io::Cursor;

use bytemuck::{Pod, cast_slice};

use crate::{AdapterFile, Bytes, Container, FormatError, Kind, ModelFile, SectionId, Tag, Writer};

pub(super) type File = Writer<Cursor<Vec<u8>>>;

pub(super) fn written(kind: Kind, capacity: usize, write: impl FnOnce(&mut File)) -> Vec<u8> {
    let mut writer = Writer::new(Cursor::new(Vec::new()), kind, capacity).unwrap();
    write(&mut writer);
    writer.finish().unwrap().into_inner()
}

#[derive(Clone)]
pub(super) struct Draft(Kind, Vec<(SectionId, Vec<u8>)>, u32);

/// From a name such as `NATT.1`.
pub(super) fn id(name: &str) -> SectionId {
    Tag(name.as_bytes()[..4].try_into().unwrap()).at(name[5..].parse().unwrap())
}

impl Draft {
    pub(super) fn new(kind: Kind, bytes: Vec<u8>) -> Self {
        let file = Container::new(Bytes::new(bytes).unwrap(), kind).unwrap();
        Self(
            kind,
            file.sections().map(|section| (section.id, file.get(section.id).unwrap().to_vec())).collect(),
            file.version(),
        )
    }

    pub(super) fn version(self, version: u32) -> Self {
        Self(self.0, self.1, version)
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.1.retain(|(found, _)| *found != id(name));
        self
    }

    pub(super) fn with<T: Pod>(self, name: &str, values: &[T]) -> Self {
        let mut draft = self.without(name);
        draft.1.push((id(name), cast_slice(values).to_vec()));
        draft
    }

    pub(super) fn edit(mut self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        change(&mut self.1.iter_mut().find(|(found, _)| *found == id(name)).unwrap().1);
        self
    }

    pub(super) fn word(self, name: &str, index: usize, value: i32) -> Self {
        self.edit(name, |bytes| bytes[4 * index..][..4].copy_from_slice(&value.to_le_bytes()))
    }

    pub(super) fn length(self, name: &str, length: usize) -> Self {
        self.edit(name, |bytes| bytes.resize(length, 0))
    }

    fn bytes(&self) -> Bytes {
        let write = |file: &mut File| self.1.iter().for_each(|(id, bytes)| file.section(*id, bytes).unwrap());
        let mut file = Cursor::new(written(self.0, self.1.len(), write));
        file.get_mut()[8] = self.2 as u8;
        crate::seal(&mut file).unwrap();
        Bytes::new(file.into_inner()).unwrap()
    }

    pub(super) fn container(&self) -> Container {
        Container::new(self.bytes(), self.0).unwrap()
    }

    #[track_caller]
    pub(super) fn model(&self) -> ModelFile {
        ModelFile::new(self.bytes()).unwrap()
    }

    #[track_caller]
    pub(super) fn adapter(&self) -> AdapterFile {
        AdapterFile::new(self.bytes()).unwrap()
    }

    #[track_caller]
    pub(super) fn is_refused(&self, expected: &str) {
        match self.0 {
            Kind::Adapter => says(AdapterFile::new(self.bytes()), expected),
            _ => says(ModelFile::new(self.bytes()), expected),
        }
    }
}

#[track_caller]
pub(super) fn says<T>(outcome: Result<T, FormatError>, expected: &str) {
    let message = outcome.map_or_else(|error| error.to_string(), |_| "it was accepted".to_owned());
    assert!(message.contains(expected), "{message}");
}
