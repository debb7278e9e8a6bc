//! Runs the new file, to settle what only running it can tell.

use std::fs::File;
use std::path::Path;

use superslm::{Keep, Model, Request, Saturation, Site, verify};
use superslm_format::{Config, Golden, Tag, limits, patch, seal};

use crate::reference::Reference;
use crate::workers::Workers;
use crate::{Error, Fidelity, Progress, Stage};

const TEXT: &str = "The road to Emberfall climbs for 12 miles.\n\nAt its gate a guard asks, \"What do you carry?\" \
    - iron, salt and {\"gold\": 340}; fn main() { } Él dijo: 你好.";
/// Room above the probe's largest residual, for text that drives it higher.
const HEADROOM_BITS: u32 = 2;
/// Candidates for the binary point, as many as four halvings tell apart.
const POINTS: std::ops::Range<u32> = 8..limits::RESIDUAL_POINT;
const RUNS: u64 = 5;

/// The sections that [`Probe::settle`] fills in, with nothing in them yet.
pub(crate) fn blanks(config: &Config) -> [(Tag, Vec<u8>); 2] {
    let fidelity = superslm_format::Fidelity { tokens: 1, ..Default::default() };
    [(Tag::GOLDEN, blank_golden(config).to_bytes()), (Tag::FIDELITY, fidelity.to_bytes())]
}

/// The golden run with its tokens and digests still zero: one batch and a little more, then a few replies.
fn blank_golden(config: &Config) -> Golden {
    let prompt = config.context.min(35);
    Golden {
        prompt: vec![0; prompt],
        steps: (config.context - prompt).min(8),
        digests: vec![[0; 32]; config.layers.len() + 2],
    }
}

/// A complete file, which is changed and sealed again between runs.
pub(crate) struct Probe<'a> {
    pub(crate) file: &'a mut File,
    pub(crate) path: &'a Path,
    /// Where it is going, for messages.
    pub(crate) output: &'a Path,
    pub(crate) workers: &'a Workers,
}

impl Probe<'_> {
    /// Chooses the residual's binary point, and records the golden run and how far the model is from the `reference`.
    /// Returns that, and what the probe text clamps.
    pub(crate) fn settle(
        &mut self,
        config: Config,
        reference: &Reference,
        report: &mut dyn FnMut(Progress),
    ) -> Result<(Fidelity, Saturation), Error> {
        let mut runs = (0..=RUNS).map(|done| Progress { stage: Stage::Probe, done, total: RUNS });
        let mut advance = || runs.next().into_iter().for_each(&mut *report);
        let point = residual_point(|point| {
            advance();
            saturation(&self.open_with(config, point)?)
        })?;
        advance();
        let model = self.open_with(config, point)?;
        let mut golden = blank_golden(&config);
        golden.prompt.iter_mut().zip(model.tokenize(TEXT)?).for_each(|(to, token)| *to = token);
        golden.digests = verify::digests(model.sequence(), &golden.prompt, golden.steps, usize::MAX)?;
        let (clamps, fidelity) = (saturation(&model)?, Fidelity::measure(&model, reference, self.workers)?);
        self.replace(&[(Tag::GOLDEN, golden.to_bytes()), (Tag::FIDELITY, fidelity.0.to_bytes())])?;
        advance();
        Ok((fidelity, clamps))
    }

    fn open_with(&mut self, config: Config, residual_point: u32) -> Result<Model, Error> {
        self.replace(&[(Tag::CONFIG, Config { residual_point, ..config }.to_bytes())])?;
        Ok(self.workers.model().open(self.path)?)
    }

    pub(crate) fn replace(&mut self, sections: &[(Tag, Vec<u8>)]) -> Result<(), Error> {
        let patched = sections.iter().try_for_each(|(tag, bytes)| patch(self.file, tag.at(0), bytes));
        patched.and_then(|()| seal(self.file)).map_err(Error::writing(self.output))
    }
}

/// The binary point for the residual stream, from what some text `clamps` with each candidate.
pub(crate) fn residual_point(mut clamps: impl FnMut(u32) -> Result<Saturation, Error>) -> Result<u32, Error> {
    let (mut fits, mut overflows) = (POINTS.start, POINTS.end);
    while overflows - fits > 1 {
        let (point, sites) =
            (fits.midpoint(overflows), [Site::Embedding, Site::AttentionResidual, Site::FeedForwardResidual]);
        let clamps = clamps(point)?;
        if sites.iter().all(|&site| clamps.get(site) == 0) { fits = point } else { overflows = point }
    }
    Ok(fits - HEADROOM_BITS)
}

/// Prefills the probe text raw and a short chat: the largest residuals belong to a sequence's first tokens.
fn saturation(model: &Model) -> Result<Saturation, Error> {
    let mut chat = model.sequence().tokens(model.context().min(64)).build()?;
    let in_template = match chat.ask(Request::new("Who goes there?").max_tokens(1)) {
        Err(superslm::Error::NoChatTemplate | superslm::Error::TooLong { .. }) => Vec::new(),
        asked => asked.and_then(|()| chat.finish())?.prompt_tokens().to_vec(),
    };
    let mut clamps = Saturation::default();
    for tokens in [model.tokenize(TEXT)?, in_template].iter().filter_map(|tokens| tokens.chunks(model.context()).next())
    {
        let mut sequence = model.sequence().tokens(tokens.len()).build()?;
        // Only a token with results goes through the whole of the last layer.
        sequence.feed_tokens(tokens, Keep::AllLogits)?;
        sequence.flush()?;
        clamps.absorb(&sequence.saturation());
    }
    Ok(clamps)
}
