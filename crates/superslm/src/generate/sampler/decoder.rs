use crate::error::{Error, in_range};
use crate::weights::Weights;

/// Settings have 16 fraction bits, as logits do.
pub(super) const ONE: i64 = 1 << 16;
pub(crate) const MAX_BIASES: usize = 1 << 16;
const MAX_ORDER: usize = 8;
pub(super) const MAX_DAMPED_K: usize = 64;
/// Twice the largest logit, so a token with this much taken off is below all others.
pub(super) const MAX_BIAS: i64 = 1 << 31;

/// How the next token is picked. Set it [on a sequence](crate::SequenceBuilder::decoder) or
/// [for one request](crate::Request::decoder).
///
/// ```
/// use superslm::Decoder;
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let bard = model.sequence().decoder(Decoder::sample(7).temperature(1.0).repetition_penalty(1.1)).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// | | Use it for |
/// |---|---|
/// | [`greedy`](Self::greedy), the default | schemas, lists, and anything else that should repeat itself |
/// | [`damped`](Self::damped) | the likeliest prose, without the loops that small models fall into |
/// | [`sample`](Self::sample) | a different line for each seed |
///
/// All are integer-only, and give the same tokens on every machine: a setting becomes the nearest multiple of 1/65,536
/// when it is given. One that is out of range, or belongs to another kind of decoder, is refused where the decoder is
/// used.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[must_use]
pub struct Decoder {
    pub(crate) strategy: Strategy,
    /// The repetition penalty, unless it is one.
    pub(crate) penalty: Option<i64>,
    /// The loop penalty, unless it is zero.
    pub(crate) loop_penalty: Option<i64>,
    /// In order of token.
    pub(crate) biases: Vec<(u32, i64)>,
    /// The first setting that was given to a kind that lacks it.
    stray: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Strategy {
    #[default]
    Greedy,
    Damped(Damping),
    Sample(Sampling),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Damping {
    pub(crate) alpha: i64,
    pub(crate) order: usize,
    pub(crate) top_k: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sampling {
    pub(crate) seed: u64,
    pub(crate) temperature: i64,
    pub(crate) top_k: usize,
    pub(crate) top_p: i64,
    pub(crate) min_p: i64,
}

/// The nearest multiple of 1/65,536, with halves away from zero. What is not a number is out of every range.
#[expect(clippy::float_arithmetic, reason = "multiplying by a power of two is exact")]
fn fixed(value: f32) -> i64 {
    if value.is_nan() { i64::MIN } else { ((f64::from(value) * ONE as f64).round() as i64).max(-i64::MAX) }
}

impl Decoder {
    /// Always the token with the largest logit.
    pub fn greedy() -> Self {
        Self::default()
    }

    /// Among the [`top_k`](Self::top_k) likeliest tokens, the one with the largest `p - alpha * q`: `p` is its
    /// probability among those, and `q` how well this sequence's own earlier replies predict it.
    ///
    /// That also penalises repetition that is wanted, such as a list's format or a name, so use greedy for those.
    pub fn damped() -> Self {
        Self::of(Strategy::Damped(Damping { alpha: 2 * ONE, order: 2, top_k: 6 }))
    }

    /// A random token, decided by `seed`, the turn's number and the position in the reply.
    ///
    /// So a [fork](crate::Sequence::fork) says what its parent would, and asking again after an
    /// [undo](crate::Sequence::undo) or a [reset](crate::Sequence::reset) gives the same reply: for another, give the
    /// request [a seed](crate::Request::seed). Give each character a seed of its own.
    pub fn sample(seed: u64) -> Self {
        Self::of(Strategy::Sample(Sampling {
            seed,
            temperature: fixed(0.8),
            top_k: 40,
            top_p: fixed(0.95),
            min_p: fixed(0.05),
        }))
        .loop_penalty(1.0)
    }

    pub(crate) fn of(strategy: Strategy) -> Self {
        Self { strategy, ..Self::default() }
    }

    /// For sampling: divides the logits. From 0, which is greedy, to 100; the default is 0.8.
    pub fn temperature(self, temperature: f32) -> Self {
        self.sampling("temperature", |sampling| sampling.temperature = fixed(temperature))
    }

    /// Considers only this many of the likeliest tokens.
    ///
    /// For sampling the default is 40, and 0 means all. For damped decoding it is from 1 to 64, and the default is 6.
    pub fn top_k(mut self, count: usize) -> Self {
        match &mut self.strategy {
            Strategy::Damped(Damping { top_k, .. }) | Strategy::Sample(Sampling { top_k, .. }) => *top_k = count,
            Strategy::Greedy => _ = self.stray.get_or_insert("top_k"),
        }
        self
    }

    /// For sampling: keeps the fewest likeliest tokens that have this much probability. From 0 to 1; the default is 0.95.
    pub fn top_p(self, probability: f32) -> Self {
        self.sampling("top_p", |sampling| sampling.top_p = fixed(probability))
    }

    /// For sampling: drops tokens that are less likely than this share of the likeliest. From 0 to 1; the default is 0.05.
    pub fn min_p(self, share: f32) -> Self {
        self.sampling("min_p", |sampling| sampling.min_p = fixed(share))
    }

    /// For damped decoding: how much repetition costs. From 0 to 100; the default is 2.
    pub fn alpha(self, alpha: f32) -> Self {
        self.damping("alpha", |damping| damping.alpha = fixed(alpha))
    }

    /// For damped decoding: the longest run of tokens that is counted. From 1 to 8; the default is 2.
    pub fn order(self, tokens: usize) -> Self {
        self.damping("order", |damping| damping.order = tokens)
    }

    /// For any decoder: divides the logit of each of the last 64 tokens that the sequence generated, or multiplies it
    /// if it is negative. From 0.25 to 4; the default is 1, which does nothing.
    pub fn repetition_penalty(mut self, penalty: f32) -> Self {
        self.penalty = Some(fixed(penalty)).filter(|&penalty| penalty != ONE);
        self
    }

    /// For any decoder: keeps a character from saying the same sentence again and again. From 0 to 100; the default is
    /// 1 for sampling, and otherwise 0, which does nothing.
    ///
    /// Once a reply has repeated three tokens in a row from itself or from an earlier reply, this much is taken off the
    /// logit of the word that came next there. It is taken off again for each further token that has been repeated, and
    /// for each such place. It never applies inside a word or a number, under a schema, or to a tool call.
    pub fn loop_penalty(mut self, penalty: f32) -> Self {
        self.loop_penalty = Some(fixed(penalty)).filter(|&penalty| penalty != 0);
        self
    }

    /// For any decoder: adds to the logit of one token, from [`Model::tokenize`](crate::Model::tokenize). Negative
    /// infinity rules it out, unless a schema allows nothing else. A word has many spellings in tokens, so to rule out
    /// a word, use [`Bans`](crate::Bans).
    pub fn bias(mut self, token: u32, amount: f32) -> Self {
        let amount = if amount.is_nan() { fixed(amount) } else { fixed(amount).clamp(-MAX_BIAS, MAX_BIAS) };
        match self.biases.binary_search_by_key(&token, |&(token, _)| token) {
            Ok(index) => self.biases[index].1 = amount,
            Err(index) => self.biases.insert(index, (token, amount)),
        }
        self
    }

    pub(crate) fn bias_of(&self, token: u32) -> i64 {
        self.biases.binary_search_by_key(&token, |bias| bias.0).map_or(0, |index| self.biases[index].1)
    }

    fn sampling(mut self, setting: &'static str, set: impl FnOnce(&mut Sampling)) -> Self {
        match &mut self.strategy {
            Strategy::Sample(sampling) => set(sampling),
            _ => _ = self.stray.get_or_insert(setting),
        }
        self
    }

    fn damping(mut self, setting: &'static str, set: impl FnOnce(&mut Damping)) -> Self {
        match &mut self.strategy {
            Strategy::Damped(damping) => set(damping),
            _ => _ = self.stray.get_or_insert(setting),
        }
        self
    }

    pub(crate) fn check(&self, weights: &Weights) -> Result<(), Error> {
        let within = |setting, value: i64, least, most, problem| match (least..=most).contains(&value) {
            true => Ok(()),
            false => Err(Error::Decoder { setting, problem }),
        };
        if let Some(setting) = self.stray {
            return Err(Error::Decoder { setting, problem: "belongs to another kind of decoder" });
        }
        match self.strategy {
            Strategy::Greedy => {}
            Strategy::Damped(Damping { alpha, order, top_k }) => {
                within("alpha", alpha, 0, 100 * ONE, "must be from 0 to 100")?;
                in_range("a damped decoder's order", order, 1, MAX_ORDER)?;
                in_range("a damped decoder's top_k", top_k, 1, MAX_DAMPED_K)?;
            }
            Strategy::Sample(Sampling { temperature, top_p, min_p, .. }) => {
                within("temperature", temperature, 0, 100 * ONE, "must be from 0 to 100")?;
                within("top_p", top_p, 0, ONE, "must be from 0 to 1")?;
                within("min_p", min_p, 0, ONE, "must be from 0 to 1")?;
            }
        }
        within("repetition_penalty", self.penalty.unwrap_or(ONE), ONE / 4, 4 * ONE, "must be from 0.25 to 4")?;
        within("loop_penalty", self.loop_penalty.unwrap_or(0), 0, 100 * ONE, "must be from 0 to 100")?;
        in_range("the number of biased tokens", self.biases.len(), 0, MAX_BIASES)?;
        for &(token, amount) in &self.biases {
            weights.check_tokens(&[token])?;
            within("bias", amount, -MAX_BIAS, MAX_BIAS, "must be a number")?;
        }
        Ok(())
    }
}
