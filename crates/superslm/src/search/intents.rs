//! Labels a line by its likeness to examples.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use superslm_core::fixed::ACTIVATION_POINT;

use super::query::Query;
use super::rows::Rows;
use crate::embed::{Embed, Encoder, Progress, Shared, TextKind, Work, length, ready};
use crate::error::Error;
use crate::probability;
use crate::scheduler::Meter;

const ONE: i64 = 1 << ACTIVATION_POINT;
/// The examples that are embedded before any is stored, which takes a few microseconds for each.
const AT_ONCE: usize = 32;

/// What [`Intents`](crate::Intents) made of a line.
///
/// ```
/// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
/// # let commands = superslm::Intents::new(&embedder, [("attack", ["kill it"])])?;
/// let intent = commands.classify("Cut the beast down!")?.finish()?;
/// match intent.label() {
///     Some(label) => println!("{label}, with a confidence of {:.2}", intent.confidence()),
///     None => println!("That is no command."),
/// }
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Intent {
    label: Option<Arc<str>>,
    confidence: i32,
}

impl Intent {
    /// The label that fits best, or `None` if even that is below the [threshold](crate::Intents::threshold).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// How well the best label fits, from 0 for a line on another subject to 1 for one of its own examples. It is no
    /// probability. It is the same on every machine.
    pub fn confidence(&self) -> f64 {
        probability::real(self.confidence.into())
    }
}

/// The examples of every label, which are embedded when they are first needed.
#[derive(Debug)]
pub(crate) struct Examples {
    encoder: Encoder,
    /// Each label, and where its examples are in `texts`.
    labels: Vec<(Arc<str>, Range<usize>)>,
    texts: Vec<Arc<str>>,
    work: Shared<Learn>,
    learnt: OnceLock<Learnt>,
}

#[derive(Debug)]
struct Learnt {
    rows: Rows,
    /// For each label, the length of the sum of its examples' directions.
    lengths: Vec<i64>,
}

#[derive(Debug)]
struct Learn {
    learnt: Learnt,
    next: Option<Embed>,
    /// The sum so far for the label under way.
    sums: Vec<i64>,
}

#[derive(Debug)]
pub(crate) struct Classify {
    examples: Arc<Examples>,
    query: Query,
    threshold: i32,
}

impl Examples {
    /// Each label has at least one example.
    pub(crate) fn new(encoder: &Encoder, labelled: Vec<(Arc<str>, Vec<Arc<str>>)>) -> Self {
        let (mut labels, mut texts) = (Vec::new(), Vec::new());
        for (label, examples) in labelled {
            labels.push((label, texts.len()..texts.len() + examples.len()));
            texts.extend(examples);
        }
        Self { encoder: encoder.clone(), labels, texts, work: Shared::new(), learnt: OnceLock::new() }
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().map(|(label, _)| &**label)
    }

    fn learn(&self, meter: &mut Meter<'_>) -> Progress<&Learnt> {
        if let Some(learnt) = self.learnt.get() {
            return Ok(Poll::Ready(learnt));
        }
        let (mut claim, width) = (ready!(self.work.claim()), self.encoder.width());
        let start = || Learn {
            learnt: Learnt { rows: Rows::new(width), lengths: Vec::new() },
            next: None,
            sums: vec![0; width],
        };
        let Learn { learnt: Learnt { rows, lengths }, next, sums } = claim.get_or_insert_with(start);
        while rows.len() < self.texts.len() && self.learnt.get().is_none() {
            let texts = || self.texts[rows.len()..].iter().take(AT_ONCE).cloned().collect();
            let found =
                ready!(next.get_or_insert_with(|| Embed::new(&self.encoder, TextKind::Query, texts())).advance(meter));
            *next = None;
            for embedding in found {
                rows.push(&embedding.codes())?;
                rows.add_to(rows.len() - 1, sums);
                if rows.len() == self.labels[lengths.len()].1.end {
                    lengths.push(length(sums));
                    sums.fill(0);
                }
            }
        }
        Ok(Poll::Ready(self.learnt.get_or_init(|| claim.take().expect("it was started").learnt)))
    }
}

impl Classify {
    pub(crate) fn new(examples: &Arc<Examples>, line: &str, threshold: i32) -> Self {
        Self { examples: Arc::clone(examples), query: Query::new(&examples.encoder, line), threshold }
    }
}

impl Work<Intent> for Classify {
    fn advance(&mut self, meter: &mut Meter<'_>) -> Progress<Intent> {
        let Learnt { rows, lengths } = ready!(self.examples.learn(meter));
        let cosines = rows.cosines(ready!(self.query.vector(meter)), rows.len());
        let (baseline, mut best) = (i64::from(self.examples.encoder.settings().baselines[1]), ((0, 0), None));
        for ((label, range), &length) in self.examples.labels.iter().zip(lengths) {
            let above = cosines[range.clone()].iter().map(|&cosine| i64::from(cosine) - baseline);
            let room = (length - range.len() as i64 * baseline).max(length / 50).max(1);
            let of_centre = above.clone().sum::<i64>() * ONE / room;
            // The centre is the better guide, unless the line is nearly one of the examples.
            let of_nearest = (above.fold(0, i64::max) * ONE / (ONE - baseline)).pow(2) / ONE;
            let confidence = of_centre.max(of_nearest).min(ONE) as i32;
            if best.1.is_none() || (confidence, of_centre) > best.0 {
                best = ((confidence, of_centre), Some(label));
            }
        }
        let ((confidence, _), label) = best;
        Ok(Poll::Ready(Intent { label: label.filter(|_| confidence >= self.threshold).cloned(), confidence }))
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.examples.work.wait(|learn| learn.next.as_mut()).and_then(|()| self.query.wait())
    }
}
