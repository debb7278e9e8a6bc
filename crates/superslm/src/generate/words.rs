//! Where a reply's words end, and how much of them is sure to stay.

use std::iter;

use superslm_format::Vocabulary;

use super::generation::Generation;
use super::labels::Label;
use super::reply::FinishReason;
use crate::tokenizer::{TextStream, is_inside_word, sentence_end, stops};

/// The words so far.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    pub(super) generation: &'a Generation,
    pub(super) vocabulary: Vocabulary<'a>,
    pub(super) stream: &'a TextStream,
}

impl<'a> Words<'a> {
    /// Their length and the reason, if they end here. They do at the latest if the tokens have come to a `limit`.
    pub(super) fn end(self, limit: Option<FinishReason>) -> Option<(usize, FinishReason)> {
        let (text, shown, controls) = (self.stream.text(), self.stream.shown().len(), &self.generation.controls);
        let stop = stops::first(&text[shown..], &self.generation.ending.stops).map(|start| shown + start);
        let label = self.sentence_ends(text, false).find(|&end| self.label_at(end) == Label::Yes);
        let last = controls.max_sentences.and_then(|count| self.sentence_ends(text, limit.is_some()).nth(count - 1));
        // A call may follow the last sentence, on a line of its own.
        let may_call = |&end: &usize| self.generation.calling.is_some() && text[end..].trim().is_empty();
        let last = last.filter(|end| limit.is_some() || !may_call(end));
        let ends = [(last, FinishReason::SentenceLimit), (label, FinishReason::Stop), (stop, FinishReason::Stop)];
        ends.into_iter().filter_map(|(end, reason)| Some((end?, reason))).min_by_key(|&(end, _)| end).or_else(|| {
            let whole =
                limit.filter(|_| controls.has_whole_sentences).and_then(|_| self.sentence_ends(text, true).last());
            whole.map(|end| (end, FinishReason::SentenceLimit)).or(limit.map(|reason| (text.len(), reason)))
        })
    }

    /// How many bytes no such end can take away, if so many are `settled`.
    pub(super) fn sure(self, settled: usize) -> usize {
        let Generation { ending, controls, calling, .. } = self.generation;
        let (shown, text) = (self.stream.shown().len(), &self.stream.text()[..settled.max(self.stream.shown().len())]);
        let mut sure = shown + stops::possible_start(&text[shown..], &ending.stops);
        if self.counts_sentences() || calling.is_some() {
            sure = sure.min(text.trim_end().len());
        }
        // The first sentence stays even if it is not whole, so it need not wait.
        if let Some(end) = self.sentence_ends(text, false).last()
            && (controls.has_whole_sentences || self.label_at(end) == Label::Maybe)
        {
            sure = sure.min(end);
        }
        // The start of a word could be a banned word, and the rest of it a stop string.
        while controls.bans.is_some() && sure > shown && is_inside_word(&self.vocabulary, text, sure, true) {
            sure = text.floor_char_boundary(sure - 1);
        }
        sure
    }

    fn speakers(self) -> &'a [String] {
        self.generation.screen.as_ref().map_or(&[], |screen| &screen.speakers)
    }

    fn label_at(self, index: usize) -> Label {
        Label::of_any(&self.stream.text()[index..], self.speakers())
    }

    fn counts_sentences(self) -> bool {
        let controls = &self.generation.controls;
        controls.max_sentences.is_some() || controls.has_whole_sentences || !self.speakers().is_empty()
    }

    /// There are none unless something depends on them.
    fn sentence_ends(self, text: &'a str, is_final: bool) -> impl Iterator<Item = usize> + 'a {
        let next =
            move |&start: &usize| sentence_end(&self.vocabulary, &text[start..], is_final).map(|length| start + length);
        iter::successors(self.counts_sentences().then_some(0), next).skip(1)
    }
}
