//! What is copied from the file to the device, once.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::cast_slice;
use superslm_core::{BackendError, Patience};
use superslm_format::{Matrix, ModelFile, PANEL, PackedMatrix, SectionId, Tag};

use crate::connection::{Allocation, BindGroup, BindGroupLayout, Buffer, Connection};
use crate::layout::parts;

/// The most bytes in staging memory at once: running out of that loses the device.
const UPLOAD_CHUNK: usize = 16 << 20;

/// Some rows of a matrix, in a binding of their own.
#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) rows: Range<usize>,
    /// How many of the first are in 4 bits.
    pub(crate) packed_rows: usize,
    pub(crate) group: BindGroup,
    _buffer: Allocation,
}

#[derive(Debug)]
pub(crate) struct DeviceWeights {
    /// Every vector of 32-bit values in the file.
    pub(crate) constants: Allocation,
    /// Where each of those starts, by fours.
    starts: BTreeMap<SectionId, u32>,
    matrices: BTreeMap<SectionId, Vec<Part>>,
}

pub(crate) struct Uploader<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) layout: &'a BindGroupLayout,
    pub(crate) binding_limit: u64,
    /// How to wait for staging memory, if that can be done.
    pub(crate) patience: Option<Patience>,
    pub(crate) staged: usize,
}

impl DeviceWeights {
    /// The embedding is never uploaded as such: a token's row of it is sent with the token.
    pub(crate) async fn upload(
        file: &ModelFile,
        with_head: bool,
        mut uploader: Uploader<'_>,
    ) -> Result<Self, BackendError> {
        let config = file.config();
        let section = |id| file.container().get(id).expect("the loader found it");
        let all = config.vectors().into_iter().chain(config.gains());
        let vectors: Vec<_> = all.map(|(id, count)| (id, &section(id)[..4 * count])).collect();
        let size = vectors.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        let constants = uploader.connection.storage("constants", size)?;
        let (mut starts, mut offset) = (BTreeMap::new(), 0);
        for (id, bytes) in vectors {
            starts.insert(id, (offset / 16) as u32);
            uploader.write(&constants, offset, bytes).await?;
            offset += bytes.len();
        }

        let mut matrices = BTreeMap::new();
        for (layer, projection) in config.projections() {
            matrices.insert(projection.tag().at(layer), uploader.matrix(file.projection(layer, projection)).await?);
        }
        if with_head {
            matrices.insert(Tag::HEAD.at(0), uploader.matrix((None, file.head())).await?);
        }
        uploader.drain().await?;
        Ok(Self { constants, starts, matrices })
    }

    pub(crate) fn start(&self, id: SectionId) -> u32 {
        self.starts[&id]
    }

    pub(crate) fn parts(&self, id: SectionId) -> &[Part] {
        &self.matrices[&id]
    }
}

/// A word for each of these rows, with its exponent and its scale.
pub(crate) fn scale_words(scales: &[u16], exponents: &[i16], rows: Range<usize>) -> Vec<i32> {
    rows.map(|row| i32::from(exponents[row / PANEL]) << 16 | i32::from(scales[row])).collect()
}

impl Uploader<'_> {
    /// Uploads a matrix and the packed rows that come before it, as `matmul.wgsl` has them.
    async fn matrix(
        &mut self,
        (packed, matrix): (Option<PackedMatrix<'_>>, Matrix<'_>),
    ) -> Result<Vec<Part>, BackendError> {
        let (mut all, columns, first) = (Vec::new(), matrix.columns, packed.map_or(0, |packed| packed.scales.len()));
        for rows in parts(first + matrix.scales.len(), columns, self.binding_limit) {
            let narrow = rows.start.min(first)..rows.end.min(first);
            let plain = rows.start.saturating_sub(first)..rows.end.saturating_sub(first);
            let (mut nibbles, mut choices, mut tables, mut scales) = (&[][..], &[][..], Vec::new(), Vec::new());
            if let Some(packed) = packed.filter(|_| !narrow.is_empty()) {
                let panels = packed.some(narrow.start / PANEL..narrow.end / PANEL);
                (nibbles, choices) = (panels.nibbles.as_flattened(), panels.choices.as_flattened());
                tables.extend(panels.tables.as_flattened().iter().map(|offset_code| offset_code ^ 128));
                scales = scale_words(packed.scales, packed.exponents, narrow.clone());
            }
            scales.extend(scale_words(matrix.scales, matrix.exponents, plain.clone()));
            let codes = cast_slice(&matrix.codes[plain.start * columns..plain.end * columns]);
            all.push(self.part(rows, narrow.len(), &[nibbles, codes, cast_slice(&scales), choices, &tables]).await?);
        }
        Ok(all)
    }

    async fn part(&mut self, rows: Range<usize>, packed_rows: usize, pieces: &[&[u8]]) -> Result<Part, BackendError> {
        let buffer = self.connection.storage("weights", pieces.iter().map(|piece| piece.len() as u64).sum())?;
        let mut offset = 0;
        for piece in pieces {
            self.write(&buffer, offset, piece).await?;
            offset += piece.len();
        }
        Ok(Part { rows, packed_rows, group: self.connection.bind(self.layout, &[&buffer])?, _buffer: buffer })
    }

    async fn drain(&mut self) -> Result<(), BackendError> {
        self.staged = 0;
        let Some(patience) = self.patience else { return Ok(()) };
        self.connection.drain(patience).await
    }

    pub(crate) async fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<(), BackendError> {
        for (index, chunk) in bytes.chunks(UPLOAD_CHUNK).enumerate() {
            if self.staged + chunk.len() > UPLOAD_CHUNK {
                self.drain().await?;
            }
            let at = (offset + index * UPLOAD_CHUNK) as u64;
            self.connection.create(chunk.len() as u64, |_| self.connection.write(buffer, at, chunk))??;
            self.staged += chunk.len();
        }
        Ok(())
    }
}
