//! Quantised vectors, as the matmuls take them.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use superslm_core::{BackendError, Scale};
use superslm_format::QUAD;

use crate::aligned::Aligned;
use crate::kernels::{Kernels, LEAST_HEAD};
use crate::prefetch::{self, CACHE_LINE};

/// Values to multiply: four narrow codes a word, or two wide ones.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Codes<'a> {
    /// No narrow code is -128.
    pub(crate) words: &'a [i32],
    /// What was taken out of `words`, to be multiplied on its own.
    pub(crate) spills: &'a [Spill],
    /// The sum of the narrow codes, for instructions that need their other factor unsigned.
    pub(crate) sum: i32,
}

impl Codes<'_> {
    /// The distance between copies of so many words. A line between them keeps them out of one set of the cache.
    #[inline]
    pub(crate) const fn stride(words: usize) -> usize {
        words + CACHE_LINE / size_of::<i32>()
    }
}

/// Part of a word of codes that is too large for a tier's instructions to multiply exactly.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Spill {
    pub(crate) index: u32,
    pub(crate) word: i32,
}

/// The codes of a head of 32. What every tier reads lies in one cache line.
#[derive(Debug, Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct NarrowHead {
    pub(crate) words: [i32; LEAST_HEAD / QUAD],
    pub(crate) scale: Scale,
    /// Only a query has these three.
    pub(crate) sum: i32,
    pub(crate) spill_count: usize,
    pub(crate) spills: [Spill; LEAST_HEAD / QUAD],
}

impl NarrowHead {
    pub(crate) fn new() -> Self {
        Self { words: Zeroable::zeroed(), scale: Scale::ONE, sum: 0, spill_count: 0, spills: Zeroable::zeroed() }
    }

    #[inline]
    pub(crate) fn codes(&self) -> Codes<'_> {
        Codes { words: &self.words, spills: &self.spills[..self.spill_count], sum: self.sum }
    }
}

/// Room for one quantised vector.
#[derive(Debug)]
pub(crate) struct CodeBuffer {
    pub(crate) scale: Scale,
    words: Aligned<i32>,
    length: usize,
    spills: Aligned<Spill>,
    spill_count: usize,
    pub(crate) sum: i32,
}

impl CodeBuffer {
    /// With room for this many words.
    pub(crate) fn new(words: usize) -> Result<Self, BackendError> {
        let (words, spills) = (Aligned::new(words)?, Aligned::new(words)?);
        Ok(Self { scale: Scale::ONE, words, length: 0, spills, spill_count: 0, sum: 0 })
    }

    /// Stores 8-bit codes as they are, to be copied out.
    pub(crate) fn set_narrow(&mut self, kernels: &dyn Kernels, codes: &[i32], scale: Scale) {
        (self.sum, self.scale) = (kernels.narrow(codes, self.narrow_room(codes.len())), scale);
    }

    /// Stores 8-bit codes as the input of a matmul.
    pub(crate) fn set_input(&mut self, kernels: &dyn Kernels, codes: &[i32], scale: Scale) {
        self.set_narrow(kernels, codes, scale);
        self.spill(kernels);
    }

    /// Where so many 8-bit codes are to be stored. A matmul needs their sum and their scale too.
    #[inline(always)]
    pub(crate) fn narrow_room(&mut self, count: usize) -> &mut [i8] {
        (self.length, self.spill_count) = (count / 4, 0);
        cast_slice_mut(&mut self.words[..count / 4])
    }

    /// Asks for the room of so many 8-bit codes, ahead of writing them.
    #[inline(always)]
    pub(crate) fn prefetch(&self, count: usize) {
        self.words[..count / 4].chunks(CACHE_LINE / 4).for_each(|line| prefetch::to_write(line.as_ptr()));
    }

    /// Makes its 8-bit codes the input of a matmul.
    pub(crate) fn spill(&mut self, kernels: &dyn Kernels) {
        self.spill_count = kernels.spill(&mut self.words[..self.length], &mut self.spills);
    }

    pub(crate) fn set_wide(&mut self, kernels: &dyn Kernels, codes: &[i32], scale: Scale) {
        (self.scale, self.length, self.spill_count) = (scale, codes.len() / 2, 0);
        kernels.narrow_wide(codes, 0, cast_slice_mut(&mut self.words[..self.length]));
    }

    /// Adds the 8-bit codes to `to`, with their spills back in them.
    pub(crate) fn append_narrow(&self, to: &mut Vec<i8>) {
        let (Codes { words, spills, .. }, start) = (self.codes(), to.len());
        to.extend_from_slice(bytemuck::cast_slice(words));
        for Spill { index, word } in spills {
            let codes = to[start + 4 * *index as usize..].iter_mut();
            codes.zip(word.to_le_bytes()).for_each(|(code, part)| *code += part as i8);
        }
    }

    #[inline]
    pub(crate) fn codes(&self) -> Codes<'_> {
        Codes { words: &self.words[..self.length], spills: &self.spills[..self.spill_count], sum: self.sum }
    }
}
