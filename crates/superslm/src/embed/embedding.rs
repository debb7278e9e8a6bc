use superslm_core::fixed::ACTIVATION_POINT;
use superslm_core::{Delivery, Saturation};
use superslm_format::{EmbedderSettings, Pooling};

use crate::probability;

/// What a text means, as a vector. Texts that mean much the same have vectors that point the same way.
///
/// ```
/// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
/// let found = embedder.embed(["Where is the forge?", "I am looking for the smithy."])?.finish()?;
/// println!("{:.2}", found[0].cosine(&found[1]));
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Embedding {
    values: Vec<i32>,
    saturation: Saturation,
}

impl Embedding {
    /// Pools the hidden states of one text. With [`Pooling::Last`], only the last has been delivered.
    pub(super) fn pool(
        settings: &EmbedderSettings,
        width: usize,
        Delivery { values, saturation }: Delivery<'_>,
    ) -> Self {
        let states = values.chunks_exact(width).take(if settings.pooling == Pooling::Mean { usize::MAX } else { 1 });
        let (count, mut sums) = (states.len() as i64, vec![0i64; width]);
        for state in states {
            sums.iter_mut().zip(state).for_each(|(sum, &value)| *sum += i64::from(value));
        }
        let (lift, divisor) = if settings.normalises { (ACTIVATION_POINT, length(&sums)) } else { (0, count) };
        let values = sums.into_iter().map(|sum| nearest(sum << lift, divisor) as i32).collect();
        Self { values, saturation: *saturation }
    }

    /// Its elements, with [`FRACTION_BITS`](crate::FRACTION_BITS).
    pub fn values(&self) -> &[i32] {
        &self.values
    }

    /// The cosine of the angle between the two, from -1 to 1. It is the same on every machine.
    ///
    /// It means something only if one embedder made both.
    pub fn cosine(&self, other: &Self) -> f64 {
        probability::real(self.fixed_cosine(other).into())
    }

    /// How many values were clamped on the way. A healthy embedder clamps nothing.
    pub fn saturation(&self) -> Saturation {
        self.saturation
    }

    fn fixed_cosine(&self, other: &Self) -> i32 {
        let dot = |a: &Self, b: &Self| -> i128 {
            a.values.iter().zip(&b.values).map(|(&a, &b)| i128::from(i64::from(a) * i64::from(b))).sum()
        };
        // The lift keeps the roots of small vectors precise.
        let [own, others] = [self, other].map(|vector| (dot(vector, vector) << 32).isqrt());
        let (cosine, one) =
            ((dot(self, other) << (32 + ACTIVATION_POINT)) / (own * others).max(1), 1 << ACTIVATION_POINT);
        cosine.clamp(-one, one) as i32
    }

    /// Its direction in 8 bits, with the largest element as 127 or -127.
    pub(crate) fn codes(&self) -> Vec<i8> {
        let peak = self.values.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0);
        self.values.iter().map(|&value| nearest(i64::from(value) * 127, peak.into()) as i8).collect()
    }
}

/// The length of a vector, rounded down.
pub(crate) fn length(values: &[i64]) -> i64 {
    values.iter().map(|&value| i128::from(value).pow(2)).sum::<i128>().isqrt() as i64
}

/// A quotient with halves rounded up. A divisor of 0 counts as 1.
fn nearest(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor / 2).div_euclid(divisor.max(1))
}
