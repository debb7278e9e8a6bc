//! 4-bit weights: each stands for an int8 code, through a table that its group chooses.

use std::io::{self, Read, Seek, Write};
use std::ops::Range;

use crate::error::{multiple, within};
use crate::{BLOCK, Container, FormatError, PANEL, QUAD, SectionId, Writer};

/// Rows that share a table. Their 16 bytes are what one byte-shuffle instruction looks up in one table.
pub const GROUP_ROWS: usize = 4;
/// Columns that share a table.
pub const GROUP_COLUMNS: usize = 2 * QUAD;
/// Groups above each other in a panel.
pub const PANEL_GROUPS: usize = PANEL / GROUP_ROWS;

/// The code that each nibble stands for, plus 128.
pub type Table = [u8; 16];
/// The tables of one matrix.
pub type Tables = [Table; 256];
/// Eight columns of a panel: for each row, four bytes with the first quad in their low nibbles and the second above.
pub type Nibbles = [u8; PANEL * QUAD];

/// The first rows of a projection, in 4 bits. They stand for the codes of a [`Matrix`](crate::Matrix).
#[derive(Debug, Clone, Copy)]
pub struct PackedMatrix<'a> {
    /// Inputs of the matmul.
    pub columns: usize,
    /// Every panel.
    pub panels: PackedPanels<'a>,
    /// One for each row.
    pub scales: &'a [u16],
    /// One for each panel.
    pub exponents: &'a [i16],
}

/// Whole panels of 4-bit weights.
#[derive(Debug, Clone, Copy)]
pub struct PackedPanels<'a> {
    /// What the choices choose from.
    pub tables: &'a Tables,
    /// For each panel, for each eight columns.
    pub nibbles: &'a [Nibbles],
    /// For each of those, the table of each four rows.
    pub choices: &'a [[u8; PANEL_GROUPS]],
}

impl PackedPanels<'_> {
    /// Writes the codes that they stand for, as panels of int8.
    pub fn expand(&self, codes: &mut [i8]) {
        let lines = codes.as_chunks_mut::<{ PANEL * QUAD }>().0.as_chunks_mut().0;
        for ((nibbles, choices), [first, second]) in self.nibbles.iter().zip(self.choices).zip(lines) {
            for (index, byte) in nibbles.iter().enumerate() {
                let table = &self.tables[usize::from(choices[index / (GROUP_ROWS * QUAD)])];
                [first[index], second[index]] =
                    [byte & 15, byte >> 4].map(|nibble| (table[usize::from(nibble)] ^ 128) as i8);
            }
        }
    }
}

impl<'a> PackedMatrix<'a> {
    /// Some of its panels.
    #[inline]
    pub fn some(&self, panels: Range<usize>) -> PackedPanels<'a> {
        let (PackedPanels { tables, nibbles, choices }, length) = (self.panels, self.columns / GROUP_COLUMNS);
        let lines = panels.start * length..panels.end * length;
        PackedPanels { tables, nibbles: &nibbles[lines.clone()], choices: &choices[lines] }
    }

    /// The bytes of a panel, with its scales and exponent.
    pub fn panel_bytes(columns: usize) -> usize {
        columns / GROUP_COLUMNS * (size_of::<Nibbles>() + PANEL_GROUPS) + 2 * (PANEL + 1)
    }

    /// Any bytes are valid, so only the length is checked. It gives the rows, which are no more than `shape` has.
    pub(crate) fn read(file: &'a Container, id: SectionId, shape: (usize, usize)) -> Result<Option<Self>, FormatError> {
        let (Some(bytes), (most_rows, columns)) = (file.get(id), shape) else { return Ok(None) };
        let (tables, rest) = bytes.split_at_checked(size_of::<Tables>()).ok_or_else(|| id.error("ends early"))?;
        let block = Self::panel_bytes(columns) * BLOCK / PANEL;
        multiple(format_args!("the length of section {id} after its tables"), rest.len() as u64, block as u64)?;
        let rows =
            within(format_args!("the number of rows in section {id}"), rest.len() / block * BLOCK, BLOCK..=most_rows)?;
        let (nibbles, rest) = rest.split_at(rows * columns / 2);
        let (choices, rest) = rest.split_at(rows * columns / (GROUP_ROWS * GROUP_COLUMNS));
        let (scales, exponents) = bytemuck::cast_slice::<u8, u16>(rest).split_at(rows);
        let panels = PackedPanels {
            tables: bytemuck::from_bytes(tables),
            nibbles: nibbles.as_chunks().0,
            choices: choices.as_chunks().0,
        };
        Ok(Some(Self { columns, panels, scales, exponents: bytemuck::cast_slice(exponents) }))
    }
}

/// Writes a packed section a panel at a time.
#[derive(Debug)]
pub struct PackedWriter<'a, W> {
    writer: &'a mut Writer<W>,
    choices: Vec<[u8; PANEL_GROUPS]>,
    scales: Vec<u16>,
    exponents: Vec<i16>,
}

impl<'a, W: Read + Write + Seek> PackedWriter<'a, W> {
    /// Begins section `id`.
    pub fn new(writer: &'a mut Writer<W>, id: SectionId, tables: &Tables) -> io::Result<Self> {
        writer.section(id, tables)?;
        Ok(Self { writer, choices: Vec::new(), scales: Vec::new(), exponents: Vec::new() })
    }

    /// Adds a panel.
    pub fn panel(
        &mut self,
        nibbles: &[Nibbles],
        choices: &[[u8; PANEL_GROUPS]],
        scales: [u16; PANEL],
        exponent: i16,
    ) -> io::Result<()> {
        self.choices.extend(choices);
        self.scales.extend(scales);
        self.exponents.push(exponent);
        self.writer.append(nibbles)
    }

    /// Ends the section.
    pub fn finish(self) -> io::Result<()> {
        self.writer.append(&self.choices)?;
        self.writer.append(&self.scales)?;
        self.writer.append(&self.exponents)
    }
}
