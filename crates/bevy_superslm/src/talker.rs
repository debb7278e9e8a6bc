use std::collections::VecDeque;
use std::mem;

use bevy::prelude::*;
use bevy::tasks::futures::check_ready;
use bevy::tasks::{AsyncComputeTaskPool, Task};
use superslm::{Error, Priority, Request, Sequence, ToolCall, Tools, Turn};

use crate::activity::Activity;
use crate::conversation::Conversation;
use crate::elsewhere::DroppedElsewhere;
use crate::error::{MOST_QUEUED, TalkError};
use crate::events::News;
use crate::persona::{Built, Files, Missing, Persona};
use crate::save::{Line, SavedLine, TalkerSave};

/// A character's conversation. It can be asked at any moment, even while its model loads, and despawned at any moment.
///
/// No method returns an error. Whatever goes wrong triggers [`Failed`](crate::Failed).
#[derive(Component, Debug)]
#[require(Activity)]
pub struct Talker {
    state: State,
    /// Its handles keep the assets loaded, or the next talker would load a second copy of the model.
    persona: Option<Persona>,
    /// What the game has called while the talker was not built, or since a load. A load waits for the plug-in's system,
    /// so that fifty of them keep to the budget.
    backlog: VecDeque<Order>,
    queue: VecDeque<Line>,
    news: Vec<News>,
}

#[derive(Debug)]
enum State {
    Waiting,
    Building(Task<Box<Built>>),
    Built(Box<Conversation>),
    Broken,
}

#[derive(Debug)]
enum Order {
    Enqueue(Line),
    ClearQueue,
    Interrupt,
    Undo,
    Prioritise(Priority),
    Load(TalkerSave),
}

impl Talker {
    /// A talker that is built in a task, once the persona's assets have loaded.
    pub fn new(persona: Persona) -> Self {
        Self::of(State::Waiting, Some(persona))
    }

    fn of(state: State, persona: Option<Persona>) -> Self {
        Self { state, persona, backlog: VecDeque::new(), queue: VecDeque::new(), news: Vec::new() }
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
    ///
    /// It does nothing if the talker no longer waits for that call, as after an interruption.
    pub fn answer(&mut self, call: &ToolCall, result: impl Into<String>) {
        if let State::Built(conversation) = &mut self.state {
            let answered = conversation.answer(call, result.into());
            self.report(answered);
        }
    }

    /// Ends its turn where it stands. **What it has said stays** in its history and in its [`words`](Self::words), and
    /// calls that wait stay without a result. The next request in the queue then starts.
    pub fn interrupt(&mut self) {
        self.give(Order::Interrupt);
    }

    /// Removes the last turn that has started, even if that is under way, as if it had never been asked. Use this for a
    /// call that the model was not sure of. The turn's other events then do not come.
    pub fn undo(&mut self) {
        self.give(Order::Undo);
    }

    /// How many requests and turns have yet to start.
    pub fn queued(&self) -> usize {
        let (saved, own) = self.lines();
        saved.len() + own.count()
    }

    /// What the queue will hold once the backlog has been carried out: the lines of a save, and then others.
    fn lines(&self) -> (&[SavedLine], impl Iterator<Item = &Line>) {
        let last_emptying = self.backlog.iter().rposition(|order| matches!(order, Order::ClearQueue | Order::Load(_)));
        let saved = match last_emptying.map(|index| &self.backlog[index]) {
            Some(Order::Load(save)) => &save.queue[..],
            _ => &[],
        };
        let later = self.backlog.range(last_emptying.unwrap_or(0)..);
        let later = later.filter_map(|order| if let Order::Enqueue(line) = order { Some(line) } else { None });
        (saved, self.queue.range(..last_emptying.map_or(self.queue.len(), |_| 0)).chain(later))
    }

    fn saved_queue(&self) -> Vec<SavedLine> {
        let (saved, own) = self.lines();
        saved.iter().cloned().chain(own.map(Line::save)).collect()
    }

    /// Drops those.
    pub fn clear_queue(&mut self) {
        // The lines before an interruption or an undo stay, because that may be meant for one of them.
        let is_passed = |order: &Order| matches!(order, Order::Enqueue(_) | Order::Prioritise(_));
        let passed = self.backlog.iter().rev().take_while(|order| is_passed(order)).count();
        let last = self.backlog.split_off(self.backlog.len() - passed);
        self.backlog.extend(last.into_iter().rfind(|order| matches!(order, Order::Prioritise(_))));
        self.give(Order::ClearQueue);
    }

    /// All that it has said since its last request started: the text of a speech bubble.
    pub fn words(&self) -> &str {
        let own = || self.conversation().map(|conversation| &conversation.words);
        self.to_load().map(|save| &save.words).or_else(own).map_or("", String::as_str)
    }

    /// Its share of the budget. Give [`Priority::High`] to the character whom the player faces. A save has the priority
    /// too, so loading one changes it.
    pub fn set_priority(&mut self, priority: Priority) {
        self.backlog.pop_back_if(|order| matches!(order, Order::Prioritise(_)));
        self.give(Order::Prioritise(priority));
    }

    /// Its [tools](Persona::tools), to narrow for a request. They are there once it has been built.
    pub fn tools(&self) -> Option<&Tools> {
        self.conversation()?.tools.as_ref()
    }

    /// Its sequence, which has its history, its memories and its model. There is none until it has been built, nor
    /// between a [`load`](Self::load) and the frame that carries that out.
    pub fn sequence(&self) -> Option<&Sequence> {
        self.conversation().filter(|_| self.to_load().is_none()).map(|conversation| &conversation.sequence)
    }

    /// The same, for pinning a turn, switching an adapter and so on. Leave stepping it and taking from it to the plug-in.
    pub fn sequence_mut(&mut self) -> Option<&mut Sequence> {
        self.present_conversation().map(|conversation| &mut conversation.sequence)
    }

    /// A small save, of some kilobytes. It has the history, the memories, the turn under way and the queue.
    /// After it is loaded, the model has to read the conversation again.
    pub fn save(&self) -> TalkerSave {
        match (self.to_load(), self.conversation()) {
            (None, Some(conversation)) => conversation.save(self.saved_queue()),
            (to_load, _) => TalkerSave { queue: self.saved_queue(), ..to_load.cloned().unwrap_or_default() },
        }
    }

    /// Starts a full save of the talker as it stands now, which comes in [`Saved`](crate::Saved) some frames later. It
    /// takes megabytes, but after it is loaded the talker answers without a pause. The save leaves out the text of a
    /// [`Setting`](crate::Setting) and of a persona in one, so such a talker must also be [prefilled](Persona::prefilled).
    ///
    /// A second request replaces one whose save has not come. If there can be no full save, a small one comes instead.
    /// So it does if the talker is despawned first, but then only an observer of the whole app gets it.
    pub fn request_full_save(&mut self) {
        let at_once = if self.sequence().is_some() {
            let queue = self.saved_queue();
            self.present_conversation().and_then(|conversation| conversation.request_full_save(queue))
        } else {
            if let State::Built(conversation) = &mut self.state {
                conversation.give_up_full_save();
            }
            Some(self.save())
        };
        self.news.extend(at_once.map(News::Saved));
    }

    /// Replaces its conversation and its queue with saved ones.
    ///
    /// It keeps its present persona's text, tools and lore. Its decoder, its adapter and its [recall](Persona::recall)
    /// become the saved ones, since a game may change those as it goes. For a new game, load `TalkerSave::default()`,
    /// which brings back those that the talker was built with.
    ///
    /// A talker that was saved in mid-sentence finishes the sentence.
    pub fn load(&mut self, save: TalkerSave) {
        if matches!(self.state, State::Broken) {
            // Only the last is kept, for `save` to give back.
            self.backlog.clear();
        }
        self.backlog.push_back(Order::Load(save));
    }

    fn to_load(&self) -> Option<&TalkerSave> {
        self.backlog.iter().rev().find_map(|order| if let Order::Load(save) = order { Some(save) } else { None })
    }

    fn conversation(&self) -> Option<&Conversation> {
        if let State::Built(conversation) = &self.state { Some(conversation) } else { None }
    }

    /// Unless a load is about to replace it.
    fn present_conversation(&mut self) -> Option<&mut Conversation> {
        match (self.to_load().is_none(), &mut self.state) {
            (true, State::Built(conversation)) => Some(conversation),
            _ => None,
        }
    }

    fn report(&mut self, outcome: Result<(), impl Into<TalkError>>) {
        self.news.extend(outcome.err().map(|error| News::Failed(error.into())));
    }

    fn enqueue(&mut self, line: Line) {
        if matches!(self.state, State::Broken) {
            self.report(Err(TalkError::NotBuilt));
        } else if self.queued() >= MOST_QUEUED {
            self.report(Err(TalkError::QueueFull));
        } else {
            self.give(Order::Enqueue(line));
        }
    }

    fn give(&mut self, order: Order) {
        match self.state {
            State::Broken => {}
            State::Built(_) if self.backlog.is_empty() => self.obey(order),
            _ => self.backlog.push_back(order),
        }
    }

    fn obey(&mut self, order: Order) {
        let State::Built(conversation) = &mut self.state else { return };
        match order {
            Order::Enqueue(line) => {
                conversation.is_stalled = false;
                self.queue.push_back(line);
                // At once, so that it is in a save that is made in this frame.
                self.start_line();
            }
            Order::ClearQueue => self.queue.clear(),
            Order::Interrupt => conversation.interrupt(&mut self.news),
            Order::Undo => conversation.undo(&mut self.news),
            Order::Prioritise(priority) => conversation.sequence.set_priority(priority),
            Order::Load(save) if save.queue.len() > MOST_QUEUED => self.report(Err(TalkError::QueueFull)),
            Order::Load(mut save) => {
                let (lines, model) = (mem::take(&mut save.queue), conversation.sequence.model().clone());
                if let Err(error) = conversation.load(save, &mut self.news) {
                    return self.report(Err(error));
                }
                self.queue.clear();
                for line in lines {
                    let queued = line.restore(&model).map(|line| self.queue.push_back(line));
                    self.report(queued);
                }
            }
        }
    }

    /// Says whether the first line of the queue has left it.
    fn start_line(&mut self) -> bool {
        let (State::Built(conversation), Some(line)) = (&mut self.state, self.queue.front()) else { return false };
        conversation.collect(&mut self.news);
        let started = conversation.start(line);
        if matches!(started, Err(Error::Busy)) {
            return false;
        }
        self.queue.pop_front();
        self.news.extend(started.is_ok().then_some(News::TurnStarted));
        self.report(started);
        true
    }

    /// Does one thing that waits, if it can, and says whether it did.
    pub(crate) fn start_next(&mut self) -> bool {
        let Some(is_saving) = self.conversation().map(Conversation::is_saving) else { return false };
        if self.backlog.is_empty() {
            return self.start_line();
        }
        let next = self.backlog.pop_front_if(|order| !(is_saving && matches!(order, Order::Load(_))));
        next.map(|order| self.obey(order)).is_some()
    }

    pub(crate) fn build(&mut self, files: &Files) {
        let built = match (&mut self.state, &self.persona) {
            (State::Waiting, Some(persona)) => match persona.work(files) {
                Ok(work) => {
                    self.state = State::Building(AsyncComputeTaskPool::get().spawn(async { Box::new(work()) }));
                    return;
                }
                Err(Missing::NotYet) => return,
                Err(Missing::ForGood(error)) => Err(error),
            },
            (State::Building(task), _) => match check_ready(task) {
                Some(built) => built.map_err(TalkError::from),
                None => return,
            },
            _ => return,
        };
        match built {
            Ok((sequence, tools)) => self.state = State::Built(Box::new(Conversation::new(sequence, tools))),
            Err(error) => {
                self.state = State::Broken;
                self.backlog.retain(|order| matches!(order, Order::Load(_)));
                self.report(Err(error));
            }
        }
    }

    /// Its sequence, if that is to be stepped. It does not run ahead of the backlog, except to finish a full save.
    pub(crate) fn member(&mut self) -> Option<&mut Sequence> {
        let State::Built(conversation) = &mut self.state else { return None };
        let is_due = !conversation.is_stalled && (self.backlog.is_empty() || conversation.is_saving());
        is_due.then_some(&mut conversation.sequence)
    }

    /// Takes what its sequence has to give, and says how much news is due.
    pub(crate) fn collect(&mut self) -> usize {
        if let State::Built(conversation) = &mut self.state {
            conversation.collect(&mut self.news);
        }
        self.news.iter().filter(|news| self.is_due(news)).count()
    }

    /// While there is a backlog, the news that it may overtake is held back.
    fn is_due(&self, news: &News) -> bool {
        self.backlog.is_empty() || news.outlasts_a_load()
    }

    /// The oldest news that is due. That of a call is dropped if the call no longer waits.
    pub(crate) fn next_news(&mut self) -> Option<News> {
        let news = self.news.remove(self.news.iter().position(|news| self.is_due(news))?);
        let waits = |call| self.conversation().is_some_and(|conversation| conversation.calls.contains(call));
        (!matches!(&news, News::Called { call, .. } if !waits(call))).then_some(news)
    }

    /// What the game must still hear of a talker that is being removed.
    pub(crate) fn last_news(&mut self) -> Vec<News> {
        if let State::Built(conversation) = &mut self.state {
            self.news.extend(conversation.give_up_full_save().map(News::Saved));
        }
        self.news.extract_if(.., |news| news.outlasts_a_load()).collect()
    }

    pub(crate) fn activity(&self) -> Activity {
        match &self.state {
            State::Waiting | State::Building(_) => Activity::Loading,
            State::Broken => Activity::Failed,
            State::Built(_) if !self.backlog.is_empty() => Activity::Reading,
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
        Self::of(State::Built(Box::new(Conversation::new(sequence, None))), None)
    }
}

impl Drop for Talker {
    fn drop(&mut self) {
        // One on a prefix goes here and now, because its pool must have the room back at once.
        if let State::Built(conversation) = mem::replace(&mut self.state, State::Broken)
            && conversation.sequence.prefix().is_none()
        {
            drop(DroppedElsewhere::new(conversation));
        }
    }
}
