//! Damages a file, and gives it a table and a hash that match.

use std::io::Cursor;

use superslm_format::{Bytes, Container, Kind, SectionId, Writer, seal};

use super::choices::Choices;

/// The bytes of the header, and of each entry in the table after it.
const HEADER: usize = 64;
const ENTRY: usize = 24;

/// A good file, in pieces.
#[derive(Clone)]
pub(crate) struct Seed {
    kind: Kind,
    sections: Vec<(SectionId, Vec<u8>)>,
}

impl Seed {
    pub(crate) fn new(kind: Kind, bytes: Vec<u8>) -> Self {
        let file = Container::new(Bytes::new(bytes).unwrap(), kind).unwrap();
        Self {
            kind,
            sections: file.sections().map(|section| (section.id, file.get(section.id).unwrap().to_vec())).collect(),
        }
    }

    pub(crate) fn forged(&self, choices: &mut Choices<'_>) -> Vec<u8> {
        let mut bytes = self.forged_within(choices, "");
        if choices.below(16) == 15 {
            let place = choices.below((HEADER + ENTRY * self.sections.len()).min(bytes.len()) / 4);
            bytes[4 * place..][..4].copy_from_slice(&choices.word().to_le_bytes());
            seal(&mut Cursor::new(&mut bytes)).unwrap();
        }
        bytes
    }

    /// Damages only the sections whose names start with `initial`.
    pub(crate) fn forged_within(&self, choices: &mut Choices<'_>, initial: &str) -> Vec<u8> {
        let mut sections = self.sections.clone();
        let open: Vec<_> =
            (0..sections.len()).filter(|&index| sections[index].0.to_string().starts_with(initial)).collect();
        for _ in 0..choices.edits() {
            let (id, bytes) = &mut sections[*choices.pick(&open)];
            match choices.below(24) {
                22 => *id = choices.pick(&self.sections).0.tag().at(choices.below(4)),
                23 => bytes.clone_from(&choices.pick(&self.sections).1),
                _ => damage(choices, bytes),
            }
        }
        let mut writer = Writer::new(Cursor::new(Vec::new()), self.kind, sections.len()).unwrap();
        sections.iter().for_each(|(id, bytes)| writer.section(*id, bytes).unwrap());
        writer.finish().unwrap().into_inner()
    }
}

pub(crate) fn damage(choices: &mut Choices<'_>, bytes: &mut Vec<u8>) {
    let place = choices.place(bytes.len());
    let (word, aligned, rest) = (choices.word().to_le_bytes(), place / 4 * 4, bytes.len() - place);
    let fill = |to: &mut [u8], length: usize| {
        to.iter_mut().take(length).zip(word.iter().cycle()).for_each(|(to, &from)| *to = from)
    };
    match choices.below(14) {
        0..=2 => fill(&mut bytes[aligned..], 4),
        3 => fill(&mut bytes[place..], 4),
        4 | 5 => fill(&mut bytes[place..], 1),
        6 => bytes[place..].iter_mut().take(1).for_each(|byte| *byte = byte.wrapping_add(*choices.pick(&[1, 255]))),
        // One extreme value seldom overflows a sum, but a whole row or matrix of them may.
        7 | 8 => fill(&mut bytes[aligned..], 4 << choices.below(16)),
        9 => fill(bytes, aligned),
        10 => {
            let (length, to) = (choices.below(rest.min(64)), choices.place(bytes.len()));
            let to = to.min(bytes.len() - length);
            bytes.copy_within(place..place + length, to);
        }
        11 => drop(bytes.drain(place..place + rest.min(*choices.pick(&[1, 4, 8, 16, 1024, usize::MAX])))),
        12 => drop(bytes.splice(place..place, word.into_iter().cycle().take(*choices.pick(&[1, 4, 8, 16, 1024])))),
        _ => drop(bytes.splice(place..place, bytes[place..][..choices.below(rest.min(128))].to_vec())),
    }
}
