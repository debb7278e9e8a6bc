use crate::error::within;
use crate::{Config, Container, Digest, FormatError, Tag, limits};

/// A greedy run, and the digests that it gave when the model was converted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Golden {
    /// The tokens that are prefilled.
    pub prompt: Vec<u32>,
    /// How many tokens are then decoded greedily.
    pub steps: usize,
    /// Each layer's KV cache, then the logits, then the chosen tokens.
    pub digests: Vec<Digest>,
}

impl Golden {
    /// The bytes of a golden section.
    pub fn to_bytes(&self) -> Vec<u8> {
        let counts = [self.prompt.len() as u32, self.steps as u32];
        [bytemuck::cast_slice(&counts), bytemuck::cast_slice(&self.prompt), self.digests.as_flattened()].concat()
    }

    /// What the digest at `index` of `count` covers.
    pub fn part_name(index: usize, count: usize) -> String {
        match count - index {
            1 => "the tokens".to_owned(),
            2 => "the logits".to_owned(),
            _ => format!("the KV cache of layer {index}"),
        }
    }

    pub(crate) fn read_all(file: &Container, config: &Config) -> Result<Vec<Self>, FormatError> {
        let present = (0..limits::GOLDENS).take_while(|&index| file.get(Tag::GOLDEN.at(index)).is_some());
        present.map(|index| Self::read(file, index, config)).collect()
    }

    fn read(file: &Container, index: usize, config: &Config) -> Result<Self, FormatError> {
        let id = Tag::GOLDEN.at(index);
        let &[prompt, steps, ..] = file.values::<u32>(id)? else { return Err(id.error("ends early")) };
        let most = config.context.min(limits::GOLDEN_TOKENS);
        let prompt = within("the length of a golden prompt", prompt as usize, 1..=most)?;
        let steps = within("the length of a golden reply", steps as usize, 0..=most - prompt)?;
        let words = 2 + prompt + (config.layers.len() + 2) * size_of::<Digest>() / 4;
        let (prompt, digests) = file.exactly::<u32>(id, words as u64)?[2..].split_at(prompt);
        for &token in prompt {
            within("a token of a golden prompt", token as usize, 0..=config.vocabulary - 1)?;
        }
        Ok(Self { prompt: prompt.to_vec(), steps, digests: bytemuck::cast_slice(digests).to_vec() })
    }
}
