//! The runs of tokens that a model is calibrated on. Each starts at position 0, as a real sequence does: a model treats
//! its first token like no other, and compensating without knowing of it does harm.

use superslm::{Budget, Cast, Decoder, Error, FinishReason, Model, Request, Sequence, WhenFull};
use superslm_format::ModelFile;
use superslm_format::chat::{Message, Position, Renderer, Role};

use super::prompts::{OPENINGS, PERSONAS, REQUESTS, SUBJECTS};

/// The most tokens in a run.
const LENGTH: usize = 256;
/// Runs that are written at once: one batch.
const WAVE: usize = 32;

pub(super) fn run_length(model: &Model) -> usize {
    LENGTH.min(model.context())
}

/// A run that the model is writing.
struct Writer {
    sequence: Sequence,
    index: usize,
    turns: usize,
    tokens: Vec<u32>,
}

/// Has the model write `count` runs, half of them as conversations. `report` is told how many tokens there are so far.
#[doc(hidden)]
pub fn written_by(
    model: &Model,
    count: usize,
    seed: u64,
    report: &mut dyn FnMut(u64, u64),
) -> Result<Vec<Vec<u32>>, Error> {
    let (mut runs, length) = (Vec::new(), run_length(model));
    let (file, mut cast) = (ModelFile::of_loaded(model), Cast::new());
    for first in (0..count).step_by(WAVE) {
        let writers =
            (first..count.min(first + WAVE)).map(|index| Writer::new(model, file.vocabulary().ends, index, seed));
        let mut writers = writers.collect::<Result<Vec<_>, _>>()?;
        let mut is_working = true;
        while is_working {
            let members = writers.iter_mut().map(|writer| &mut writer.sequence);
            is_working = cast.step(members, &mut Budget::layers(model.units_per_token())).is_working();
            let mut done = first * length;
            for writer in &mut writers {
                is_working |= writer.go_on(model)?;
                done += length.saturating_sub(writer.sequence.free_tokens());
            }
            report(done as u64, (count * length) as u64);
        }
        runs.extend(writers.into_iter().map(|writer| writer.tokens));
    }
    Ok(runs)
}

impl Writer {
    fn new(model: &Model, ends: &[u32], index: usize, seed: u64) -> Result<Self, Error> {
        let decoder =
            Decoder::sample(seed.wrapping_add(index as u64)).temperature(1.0).top_k(100).top_p(1.0).min_p(0.0);
        let (length, is_chat) = (run_length(model), index % 2 == 1 && model.has_chat_template());
        let builder = model.sequence().when_full(WhenFull::Refuse).tokens(length).decoder(decoder.clone());
        let persona = (is_chat && index % 4 == 1).then(|| builder.clone().system(PERSONAS[index / 4 % PERSONAS.len()]));
        let sequence = persona.and_then(|builder| builder.build().ok()).map_or_else(|| builder.build(), Ok)?;

        let ((before, after), subject) = (OPENINGS[index / 2 % OPENINGS.len()], SUBJECTS[index % SUBJECTS.len()]);
        let opening = [before, subject, after].concat();
        // If the context is too short for any prompt, a part of this one is all there is.
        let tokens = model.tokenize(&opening)?.into_iter().take(length).collect();
        let mut writer = Self { sequence, index, turns: 0, tokens };
        let endless = ends.iter().fold(decoder, |all, &end| all.bias(end, f32::NEG_INFINITY));
        writer.ask(if is_chat { writer.request() } else { Request::raw(opening).decoder(endless) })?;
        Ok(writer)
    }

    fn request(&self) -> Request {
        let (before, after) = REQUESTS[(self.index / 2 + self.turns) % REQUESTS.len()];
        Request::new([before, SUBJECTS[(self.index + 5 * self.turns) % SUBJECTS.len()], after].concat())
    }

    /// Says whether there was room.
    fn ask(&mut self, request: Request) -> Result<bool, Error> {
        self.turns += 1;
        match self.sequence.ask(request.max_tokens(usize::MAX)) {
            Err(Error::TooLong { .. } | Error::Full { .. } | Error::EmptyPrompt) => Ok(false),
            asked => asked.map(|()| true),
        }
    }

    /// Keeps a finished reply, and says whether it has asked for another.
    fn go_on(&mut self, model: &Model) -> Result<bool, Error> {
        self.sequence.take_error().map_or(Ok(()), Err)?;
        let Some(reply) = self.sequence.take_reply() else { return Ok(false) };
        self.tokens = reply.prompt_tokens().iter().chain(reply.tokens()).copied().take(run_length(model)).collect();
        let is_chat = self.index % 2 == 1 && model.has_chat_template();
        if is_chat && reply.finish_reason() == FinishReason::End { self.ask(self.request()) } else { Ok(false) }
    }
}

/// Up to `most` runs from all through `text`. Every other one is written as a reply, as a character's lines would be.
pub(super) fn cut_from(model: &Model, text: &str, most: usize) -> Result<Vec<Vec<u32>>, Error> {
    let file = ModelFile::of_loaded(model);
    let (length, start) = (run_length(model), Vec::from_iter(file.vocabulary().start));
    let prompt = file.chat_format().map(|format| {
        let mut renderer = Renderer::new(&format.layout, Position::Start);
        renderer.message(&Message::text(Role::User, "Go on."), char::is_whitespace);
        renderer.generation_prompt();
        model.tokenize_trusted(&renderer.text())
    });
    let prompt = prompt.transpose()?.filter(|prompt| prompt.len() <= length / 2).unwrap_or_else(|| start.clone());
    let tokens = model.tokenize(text)?;
    let pieces: Vec<_> = tokens.chunks(length.saturating_sub(prompt.len()).max(1)).collect();
    let count = most.min(pieces.len());
    let run = |index: usize| {
        let opening = if index % 2 == 1 { &prompt } else { &start };
        opening.iter().chain(pieces[index * pieces.len() / count]).copied().take(length).collect()
    };
    Ok((0..count).map(run).collect())
}
