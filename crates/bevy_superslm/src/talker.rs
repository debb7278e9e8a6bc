use std::collections::VecDeque;
use std::mem;

use bevy::prelude::*;
use bevy::tasks::futures::check_ready;
use bevy::tasks::{AsyncComputeTaskPool, Task};
use superslm::{Error, Priority, Request, Sequence, ToolCall, Tools, Turn};

use crate::activity::Activity;
use crate::conversation::{Conversation, Line};
use crate::error::{MOST_QUEUED, TalkError};
use crate::events::News;
use crate::persona::{Built, Files, Missing, Persona};
use crate::save::TalkerSave;

/// A character's conversation. It can be asked at any moment, even while its model loads, and despawned at any moment.
///
/// No method returns an error. Whatever goes wrong triggers [`Failed`](crate::Failed).
#[derive(Component, Debug)]
#[require(Activity)]
pub struct Talker {
    state: State,
    /// It comes before the queue, and waits for the plug-in's system so that fifty of them keep to the budget.
    to_load: Option<TalkerSave>,
    queue: VecDeque<Line>,
    priority: Option<Priority>,
    news: Vec<News>,
}

#[derive(Debug)]
enum State {
    Waiting(Persona),
    Building(Task<Box<Built>>),
    Built(Box<Conversation>),
    Broken,
}

impl Talker {
    /// A talker that is built in a task, once the persona's assets have loaded.
    pub fn new(persona: Persona) -> Self {
        Self::of(State::Waiting(persona))
    }

    fn of(state: State) -> Self {
        Self { state, to_load: None, queue: VecDeque::new(), priority: None, news: Vec::new() }
    }

    /// Says something to it, which can come straight from a player. If it is busy, the request waits for its turn.
    pub fn ask(&mut self, request: impl Into<Request>) {
        self.enqueue(Line::Request(Box::new(request.into())));
    }

    /// Adds a turn to which it does not reply, such as a line that it overhears. That waits in the same queue.
    pub fn add_turn(&mut self, turn: Turn) {
        self.enqueue(Line::Turn(turn));
    }

    /// Gives the result of a [call](crate::Called). Once every call has its result, the talker goes on with its turn.
    pub fn answer(&mut self, call: &ToolCall, result: impl Into<String>) {
        let answered = match self.conversation() {
            Some(conversation) => conversation.answer(call, result.into()),
            // The call was made by the conversation that a load is about to replace.
            None => Ok(()),
        };
        self.report(answered);
    }

    /// Ends its turn where it stands. **What it has said stays** in its history and in its [`words`](Self::words), and
    /// calls that wait stay without a result. The next request in the queue then starts.
    pub fn interrupt(&mut self) {
        self.load_now();
        if let State::Built(conversation) = &mut self.state {
            conversation.sequence.interrupt();
            conversation.collect(&mut self.news);
            conversation.calls.clear();
        }
    }

    /// Removes its last turn, even one that is under way, as if that had never been asked. Use this for a call that the
    /// model was not sure of.
    pub fn undo(&mut self) {
        self.load_now();
        if let Some(conversation) = self.conversation() {
            conversation.undo();
        }
    }

    /// How many requests and turns wait, not counting the one under way.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Drops those.
    pub fn clear_queue(&mut self) {
        self.queue.clear();
    }

    /// All that it has said since its last request started: the text of a speech bubble.
    pub fn words(&self) -> &str {
        match (&self.to_load, &self.state) {
            (Some(save), _) => &save.words,
            (None, State::Built(conversation)) => &conversation.words,
            _ => "",
        }
    }

    /// Its share of the budget. Give [`Priority::High`] to the character whom the player faces.
    pub fn set_priority(&mut self, priority: Priority) {
        self.priority = Some(priority);
    }

    /// Its [tools](Persona::tools), to narrow for a request. They are there once it has been built.
    pub fn tools(&self) -> Option<&Tools> {
        if let State::Built(conversation) = &self.state { conversation.tools.as_ref() } else { None }
    }

    /// Its sequence, once it has been built. That has its history, its memories and its model.
    pub fn sequence(&self) -> Option<&Sequence> {
        if let State::Built(conversation) = &self.state { Some(&conversation.sequence) } else { None }
    }

    /// The same, for pinning a turn, switching an adapter and so on. Leave stepping it and taking from it to the plug-in.
    pub fn sequence_mut(&mut self) -> Option<&mut Sequence> {
        self.load_now();
        self.conversation().map(|conversation| &mut conversation.sequence)
    }

    /// A small save, of some kilobytes. It has the history, the memories and the turn under way, but not the
    /// [queue](Self::queued). After it is loaded, the model has to read the conversation again.
    pub fn save(&self) -> TalkerSave {
        match (&self.to_load, &self.state) {
            (Some(save), _) => save.clone(),
            (None, State::Built(conversation)) => conversation.save(),
            _ => TalkerSave::default(),
        }
    }

    /// Starts a full save of the talker as it stands now, which comes in [`Saved`](crate::Saved) some frames later. It
    /// takes megabytes, but after it is loaded the talker answers without a pause.
    ///
    /// A second request replaces one whose save has not come. If there can be no full save, a small one comes instead.
    pub fn request_full_save(&mut self) {
        let at_once = match self.conversation() {
            Some(conversation) => conversation.request_full_save(),
            None => Some(self.save()),
        };
        self.news.extend(at_once.map(News::Saved));
    }

    /// Replaces its conversation with a saved one, and empties its queue. It keeps its present persona.
    ///
    /// A talker that was saved in mid-sentence finishes the sentence.
    pub fn load(&mut self, save: TalkerSave) {
        self.queue.clear();
        self.to_load = Some(save);
        self.drop_old_news();
    }

    /// Words and calls from before a load belong to a game that is no longer being played.
    fn drop_old_news(&mut self) {
        self.news.retain(|news| matches!(news, News::Saved(_) | News::Failed(_)));
    }

    /// Unless a load is about to replace it.
    fn conversation(&mut self) -> Option<&mut Conversation> {
        match (&self.to_load, &mut self.state) {
            (None, State::Built(conversation)) => Some(conversation),
            _ => None,
        }
    }

    fn report(&mut self, outcome: Result<(), impl Into<TalkError>>) {
        self.news.extend(outcome.err().map(|error| News::Failed(error.into())));
    }

    fn enqueue(&mut self, line: Line) {
        if matches!(self.state, State::Broken) {
            return self.report(Err(TalkError::NotBuilt));
        } else if self.queue.len() == MOST_QUEUED {
            return self.report(Err(TalkError::QueueFull));
        }
        self.queue.push_back(line);
        if let Some(conversation) = self.conversation() {
            conversation.is_stalled = false;
            // At once, so that it is in a save that is made in this frame.
            self.start_next();
        }
    }

    /// Says whether there was a save to load.
    fn load_now(&mut self) -> bool {
        let State::Built(conversation) = &mut self.state else { return false };
        let Some(save) = self.to_load.take_if(|_| !conversation.is_saving()) else { return false };
        let loaded = conversation.load(save, &mut self.news);
        self.report(loaded);
        true
    }

    /// Does one thing that waits, if it can, and says whether it did.
    pub(crate) fn start_next(&mut self) -> bool {
        if self.to_load.is_some() {
            return self.load_now();
        }
        let (State::Built(conversation), Some(line)) = (&mut self.state, self.queue.front()) else { return false };
        conversation.collect(&mut self.news);
        let started = conversation.start(line);
        if matches!(started, Err(Error::Busy)) {
            return false;
        }
        self.queue.pop_front();
        self.report(started);
        true
    }

    pub(crate) fn build(&mut self, files: &Files) {
        let built = match &mut self.state {
            State::Waiting(persona) => match persona.work(files) {
                Ok(work) => {
                    self.state = State::Building(AsyncComputeTaskPool::get().spawn(async { Box::new(work()) }));
                    return;
                }
                Err(Missing::NotYet) => return,
                Err(Missing::ForGood(error)) => Err(error),
            },
            State::Building(task) => match check_ready(task) {
                Some(built) => built.map_err(TalkError::from),
                None => return,
            },
            State::Built(_) | State::Broken => return,
        };
        match built {
            Ok((sequence, tools)) => self.state = State::Built(Box::new(Conversation::new(sequence, tools))),
            Err(error) => {
                self.state = State::Broken;
                self.queue.clear();
                self.report(Err(error));
            }
        }
    }

    /// Its sequence, if that is to be stepped.
    pub(crate) fn member(&mut self) -> Option<&mut Sequence> {
        let State::Built(conversation) = &mut self.state else { return None };
        if self.to_load.is_some() {
            return conversation.is_saving().then_some(&mut conversation.sequence);
        }
        if let Some(priority) = self.priority.take() {
            conversation.sequence.set_priority(priority);
        }
        (!conversation.is_stalled).then_some(&mut conversation.sequence)
    }

    pub(crate) fn take_news(&mut self) -> Vec<News> {
        if let State::Built(conversation) = &mut self.state {
            conversation.collect(&mut self.news);
        }
        if self.to_load.is_some() {
            self.drop_old_news();
        }
        mem::take(&mut self.news)
    }

    pub(crate) fn activity(&self) -> Activity {
        match &self.state {
            State::Waiting(_) | State::Building(_) => Activity::Loading,
            State::Broken => Activity::Failed,
            State::Built(_) if self.to_load.is_some() => Activity::Reading,
            State::Built(conversation) => match conversation.activity() {
                Activity::Idle if !self.queue.is_empty() => Activity::Reading,
                activity => activity,
            },
        }
    }
}

/// For a sequence that the game has built itself.
impl From<Sequence> for Talker {
    fn from(sequence: Sequence) -> Self {
        Self::of(State::Built(Box::new(Conversation::new(sequence, None))))
    }
}

impl Drop for Talker {
    fn drop(&mut self) {
        // Giving memory back to the system takes milliseconds. A setting's pool must have its room back at once.
        if let State::Built(conversation) = mem::replace(&mut self.state, State::Broken)
            && conversation.sequence.prefix().is_none()
            && let Some(tasks) = AsyncComputeTaskPool::try_get()
        {
            tasks.spawn(async { drop(conversation) }).detach();
        }
    }
}
