use std::io::{self, Read, Seek, Write};

use crate::{Container, FormatError, SectionId, Tag, Writer};

/// Values that the Hadamard transform mixes. Every matrix is whole blocks high and wide.
pub const BLOCK: usize = 64;
/// Rows of a matrix that are stored together.
pub const PANEL: usize = 16;
/// Columns of a panel's row that lie side by side: one lane of a dot-product instruction.
pub const QUAD: usize = 4;

/// The matrices that layers have. Each layer has four.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Projection {
    /// Queries, then keys, then values.
    Qkv,
    /// From attention back to the residual stream.
    Output,
    /// The feed-forward gate, then its other factor.
    GateUp,
    /// From the feed-forward layer back to the residual stream.
    Down,
    /// Queries, keys and values, and then a gate for each query head, padded to whole blocks.
    GatedQkv,
    /// The gate before a convolution, the gate after it, and then its input.
    ConvolutionIn,
    /// From a convolution back to the residual stream.
    ConvolutionOut,
    /// Into a feed-forward layer that has no gate.
    Up,
}

impl Projection {
    /// Every one.
    pub const ALL: [Self; 8] = [
        Self::Qkv,
        Self::Output,
        Self::GateUp,
        Self::Down,
        Self::GatedQkv,
        Self::ConvolutionIn,
        Self::ConvolutionOut,
        Self::Up,
    ];

    /// The tag of this projection's sections.
    pub const fn tag(self) -> Tag {
        Tag(*match self {
            Self::Qkv => b"WQKV",
            Self::Output => b"WOUT",
            Self::GateUp => b"WGUP",
            Self::Down => b"WDWN",
            Self::GatedQkv => b"WQKG",
            Self::ConvolutionIn => b"WCIN",
            Self::ConvolutionOut => b"WCOU",
            Self::Up => b"WUPP",
        })
    }

    /// The tag of the sections that hold its first rows in 4 bits.
    pub const fn packed_tag(self) -> Tag {
        let Tag([_, a, b, c]) = self.tag();
        Tag([b'P', a, b, c])
    }

    /// The tag of the sections that hold its bias.
    pub const fn bias_tag(self) -> Tag {
        let Tag([_, a, b, c]) = if let Self::GatedQkv = self { Self::Qkv.tag() } else { self.tag() };
        Tag([b'B', a, b, c])
    }
}

/// Int8 weights in panels. Row `r` stands for its codes times `scales[r] * 2^exponents[r / PANEL]`.
#[derive(Debug, Clone, Copy)]
pub struct Matrix<'a> {
    /// Inputs of the matmul.
    pub columns: usize,
    /// For each panel, for each quad of columns, for each row: four codes.
    pub codes: &'a [i8],
    /// One for each row.
    pub scales: &'a [u16],
    /// One for each panel.
    pub exponents: &'a [i16],
}

impl<'a> Matrix<'a> {
    /// The code at a row and a column.
    #[inline]
    pub fn code(&self, row: usize, column: usize) -> i8 {
        self.codes[row / PANEL * PANEL * self.columns + offset_in_panel(row % PANEL, column)]
    }

    /// Any bytes are a valid matrix, so only the length is checked.
    pub(crate) fn read(file: &'a Container, id: SectionId, shape: (usize, usize)) -> Result<Self, FormatError> {
        let (rows, columns) = shape;
        let length = rows as u64 * columns as u64 + 2 * (rows + rows / PANEL) as u64;
        let (codes, rest) = file.exactly::<i8>(id, length)?.split_at(rows * columns);
        let (scales, exponents) = rest.split_at(2 * rows);
        Ok(Self { columns, codes, scales: bytemuck::cast_slice(scales), exponents: bytemuck::cast_slice(exponents) })
    }
}

/// Where the code at a row and a column of a panel lies in it.
#[inline]
pub fn offset_in_panel(row: usize, column: usize) -> usize {
    column / QUAD * QUAD * PANEL + row * QUAD + column % QUAD
}

/// Lays out a panel that is given row after row.
pub fn pack(rows: &[i8], panel: &mut [i8]) {
    for (row, codes) in rows.chunks_exact(rows.len() / PANEL).enumerate() {
        for (index, quad) in codes.as_chunks::<QUAD>().0.iter().enumerate() {
            panel[offset_in_panel(row, index * QUAD)..][..QUAD].copy_from_slice(quad);
        }
    }
}

/// Writes a matrix section a panel at a time.
#[derive(Debug)]
pub struct MatrixWriter<'a, W> {
    writer: &'a mut Writer<W>,
    packed: Vec<i8>,
    scales: Vec<u16>,
    exponents: Vec<i16>,
}

impl<'a, W: Read + Write + Seek> MatrixWriter<'a, W> {
    /// Begins section `id`.
    pub fn new(writer: &'a mut Writer<W>, id: SectionId) -> io::Result<Self> {
        writer.begin(id)?;
        Ok(Self { writer, packed: Vec::new(), scales: Vec::new(), exponents: Vec::new() })
    }

    /// Adds a panel, whose `codes` are given row after row.
    pub fn panel(&mut self, codes: &[i8], scales: [u16; PANEL], exponent: i16) -> io::Result<()> {
        self.packed.resize(codes.len(), 0);
        pack(codes, &mut self.packed);
        self.scales.extend(scales);
        self.exponents.push(exponent);
        self.writer.append(&self.packed)
    }

    /// Ends the section.
    pub fn finish(self) -> io::Result<()> {
        self.writer.append(&self.scales)?;
        self.writer.append(&self.exponents)
    }
}
