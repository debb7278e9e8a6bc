use std::io::{self, Read, Seek, SeekFrom, Write};

use bytemuck::{Pod, Zeroable};

use crate::container::{ALIGNMENT, HASH_FIELD, Header, MAGIC, table_end};
use crate::hash::{self, CHUNK};
use crate::{ARITHMETIC_VERSION, Kind, Section, SectionId};

/// Writes a file a section at a time, holding none of it in memory.
#[derive(Debug, Clone)]
pub struct Writer<W> {
    out: W,
    kind: Kind,
    position: u64,
    capacity: usize,
    sections: Vec<Section>,
}

impl<W: Read + Write + Seek> Writer<W> {
    /// Starts a file in the empty `out`, with room in its table for `capacity` sections.
    pub fn new(mut out: W, kind: Kind, capacity: usize) -> io::Result<Self> {
        let position = table_end(capacity);
        out.write_all(&vec![0; position])?;
        Ok(Self { out, kind, position: position as u64, capacity, sections: Vec::new() })
    }

    /// Writes a whole section.
    pub fn section<T: Pod>(&mut self, id: SectionId, values: &[T]) -> io::Result<()> {
        self.begin(id)?;
        self.append(values)
    }

    pub(crate) fn begin(&mut self, id: SectionId) -> io::Result<()> {
        if self.sections.len() == self.capacity {
            return Err(io::Error::other(format!("the section table has no room for {id}")));
        }
        let offset = self.position.next_multiple_of(ALIGNMENT);
        self.out.write_all(&[0; ALIGNMENT as usize][..(offset - self.position) as usize])?;
        self.position = offset;
        self.sections.push(Section { id, offset, length: 0 });
        Ok(())
    }

    /// Adds to the last section.
    pub fn append<T: Pod>(&mut self, values: &[T]) -> io::Result<()> {
        self.out.write_all(bytemuck::cast_slice(values))?;
        self.position += size_of_val(values) as u64;
        let section = self.sections.last_mut().expect("a section was begun");
        section.length = self.position - section.offset;
        Ok(())
    }

    /// Writes the header, the table and the hash.
    pub fn finish(self) -> io::Result<W> {
        let mut out = self.finish_unsealed()?;
        seal(&mut out)?;
        Ok(out)
    }

    /// Writes the header and the table. The file still needs its hash, from [`seal`] or a
    /// [`FileHasher`](crate::FileHasher).
    pub fn finish_unsealed(mut self) -> io::Result<W> {
        let header = Header {
            magic: MAGIC,
            format: self.kind.format_version(),
            arithmetic: ARITHMETIC_VERSION,
            kind: self.kind as u32,
            sections: self.sections.len() as u32,
            length: self.position,
            hash: [0; 32],
        };
        self.out.rewind()?;
        self.out.write_all(bytemuck::bytes_of(&header))?;
        self.out.write_all(bytemuck::cast_slice(&self.sections))?;
        Ok(self.out)
    }
}

/// Replaces a section of a finished file with as many new bytes. The file needs [`seal`] afterwards.
pub fn patch(file: &mut (impl Read + Write + Seek), id: SectionId, bytes: &[u8]) -> io::Result<()> {
    file.rewind()?;
    let header: Header = read_value(file)?;
    for _ in 0..header.sections {
        let section: Section = read_value(file)?;
        if section.id == id && section.length == bytes.len() as u64 {
            file.seek(SeekFrom::Start(section.offset))?;
            return file.write_all(bytes);
        }
    }
    Err(io::Error::other(format!("the file has no section {id} of {} bytes", bytes.len())))
}

/// Hashes a file and stores the hash in its header.
pub fn seal(file: &mut (impl Read + Write + Seek)) -> io::Result<()> {
    let mut left = file.seek(SeekFrom::End(0))?;
    if left < size_of::<Header>() as u64 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    file.rewind()?;
    let mut digests = Vec::new();
    let mut buffer = vec![0; left.min(CHUNK as u64) as usize];
    while left > 0 {
        let chunk = &mut buffer[..left.min(CHUNK as u64) as usize];
        file.read_exact(chunk)?;
        digests.push(hash::chunk_digest(digests.len(), chunk));
        left -= chunk.len() as u64;
    }
    file.seek(SeekFrom::Start(HASH_FIELD.start as u64))?;
    file.write_all(&hash::join(digests))?;
    file.flush()
}

fn read_value<T: Pod>(file: &mut impl Read) -> io::Result<T> {
    let mut value: T = Zeroable::zeroed();
    file.read_exact(bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}
