//! A conversation's copy on a background thread, and what comes back from it.

use super::conversation::{Conversation, Task};
use super::feed::Kept;
use crate::chat::ToolCall;
use crate::tokenizer::TextStream;

/// All that steps can have changed in a conversation.
#[derive(Debug)]
pub(crate) struct Progress {
    task: Task,
    /// The last turn's thought and body, its calls and its text, if that is a reply.
    reply: Option<([Vec<u32>; 2], Vec<ToolCall>, TextStream)>,
    kept: Kept,
}

/// A copy with all that steps need.
pub(crate) fn replica(conversation: &Conversation) -> Conversation {
    let mut transcript = conversation.transcript.clone();
    transcript.forgotten.untaken = Default::default();
    let (task, stream) = (conversation.task.clone(), conversation.stream.clone());
    Conversation { task, stream, ..Conversation::new(transcript, conversation.decoder.clone()) }
}

impl Progress {
    /// A feed's outputs are moved, since they are large. They come from an `earlier` one that was never applied, if
    /// that has them.
    pub(crate) fn of(replica: &mut Conversation, earlier: Option<Self>) -> Self {
        let Conversation { transcript, task, stream, kept, .. } = replica;
        let reply = matches!(task, Task::Reply(_)).then(|| {
            (
                [transcript.thought().to_vec(), transcript.body().to_vec()],
                transcript.last_mut().calls.clone(),
                stream.clone(),
            )
        });
        let kept = if kept.is_filled() {
            std::mem::take(kept)
        } else {
            earlier.map(|earlier| earlier.kept).unwrap_or_default()
        };
        Self { task: task.clone(), reply, kept }
    }

    /// `original` has not changed since it was copied, but for what the game has taken from it.
    pub(crate) fn apply(self, original: &mut Conversation) {
        original.task = self.task;
        if let Some(([thought, body], calls, mut stream)) = self.reply {
            let (is_finished, turn) = (original.finish_reason().is_some(), original.transcript.last_mut());
            (turn.thought, turn.body, turn.calls, turn.is_finished) = (thought, body, calls, is_finished);
            stream.skip(original.stream.taken());
            original.stream = stream;
        }
        if self.kept.is_filled() {
            original.kept = self.kept;
        }
    }
}
