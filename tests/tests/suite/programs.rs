//! Random programs against a model of the API, which reads each conversation afresh: alone, unsliced and unshared.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config as Settings, RngSeed, TestRunner};
use superslm::plumbing::{GpuOptions, greedy, random_adapter};
use superslm::{
    Adapter, Budget, Cast, Error, FinishReason, Keep, Model, Prefix, PrefixPool, Priority, Request, Sequence, Status,
    Turn,
};

use crate::{on_gpu, tiny};

const WORLDS: [&str; 2] = ["The mine has closed and winter is near. You are ", "Spring! You are "];
const PERSONAS: [&str; 3] = ["Mara.", "an old man who sells rope by the river.", "old"];
const LINES: [&str; 4] = ["Hi", " where is the mine?\n", "", "tell me all that you know of the north road"];
const CLOSE: &str = "<|end|>\n";

#[derive(Debug, Clone)]
enum Operation {
    Build {
        place: Place,
        tokens: usize,
    },
    Ask {
        line: usize,
        context: bool,
        stop: bool,
        max_tokens: Option<usize>,
    },
    AddTurn(usize),
    Step(Slice),
    /// Steps the members whose bits are set, backwards if the last is.
    Batch(u8, Slice),
    Finish,
    Prioritise(Priority),
    /// To no adapter, or to one of two.
    Switch(usize),
    Fork,
    Undo,
    Reset,
    Rebase(Place),
    Cancel,
    Interrupt,
    Drop,
    Restore {
        pool: usize,
        full: bool,
        keep_original: bool,
    },
    CompareLogits,
}

#[derive(Debug, Clone, Copy)]
struct Place {
    pool: usize,
    world: usize,
    persona: usize,
}

#[derive(Debug, Clone, Copy)]
enum Slice {
    Layers(usize),
    /// Calls with no time at all, each of which does the smallest piece there is.
    Crumbs(usize),
    Microseconds(u64),
}

fn operation() -> impl Strategy<Value = Operation> {
    use Operation::*;

    let place = || (0..2usize, 0..2usize, 0..3usize).prop_map(|(pool, world, persona)| Place { pool, world, persona });
    let slice = || {
        let time = (0..3000u64).prop_map(Slice::Microseconds);
        prop_oneof![3 => (1..14usize).prop_map(Slice::Layers), 1 => (1..60usize).prop_map(Slice::Crumbs), 1 => time]
    };
    let ask = (0..LINES.len(), any::<[bool; 2]>(), proptest::option::weighted(0.9, 0..9usize));
    let priority = proptest::sample::select(vec![Priority::Low, Priority::Normal, Priority::High]);
    prop_oneof![
        3 => (place(), 50..130usize).prop_map(|(place, tokens)| Build { place, tokens }),
        12 => ask.prop_map(|(line, [context, stop], max_tokens)| Ask { line, context, stop, max_tokens }),
        2 => (0..LINES.len()).prop_map(AddTurn),
        6 => slice().prop_map(Step),
        12 => (any::<u8>(), slice()).prop_map(|(members, slice)| Batch(members, slice)),
        4 => Just(Finish),
        1 => priority.prop_map(Prioritise),
        4 => (0..3usize).prop_map(Switch),
        3 => Just(Fork),
        2 => place().prop_map(Rebase),
        4 => (0..2usize, any::<[bool; 2]>()).prop_map(|(pool, [full, keep_original])| Restore { pool, full, keep_original }),
        8 => proptest::sample::select(vec![Undo, Undo, Reset, Cancel, Interrupt, Drop, CompareLogits, CompareLogits]),
    ]
}

/// What a sequence should be.
#[derive(Clone)]
struct Expected {
    system: String,
    allowance: usize,
    /// Each with the tokens of its reply, if the model gave that, and its adapter.
    turns: Vec<(Turn, Option<Vec<u32>>, Option<Adapter>)>,
    adapter: Option<Adapter>,
    open: Option<Open>,
}

#[derive(Clone)]
struct Open {
    line: &'static str,
    context: &'static str,
    stop: Option<&'static str>,
    max_tokens: usize,
    /// Tokens that were said on another prefix.
    said: Vec<u32>,
    streamed: String,
    adapter: Option<Adapter>,
}

fn framed(role: &str, text: &str) -> String {
    format!("<|start|>{role}\n{text}{CLOSE}")
}

impl Expected {
    /// Every token up to the open reply, or to the end. Text is tokenised whole from one reply to the next.
    fn tokens(&self, oracle: &Model) -> Vec<u32> {
        let (mut tokens, mut text, mut close) = (Vec::new(), framed("system", &self.system), "");
        let ask = |request: &str| framed("user", request) + "<|start|>assistant\n";
        for (turn, reply, _) in &self.turns {
            text += std::mem::take(&mut close);
            match reply {
                Some(reply) => {
                    tokens.extend(oracle.tokenize_trusted(&(text + &ask(turn.request().unwrap()))).unwrap());
                    tokens.extend(reply);
                    (text, close) = (String::new(), CLOSE);
                }
                None => {
                    text += &(framed("user", turn.request().unwrap()) + &framed("assistant", turn.reply().unwrap()))
                }
            }
        }
        if let Some(Open { line, context, .. }) = &self.open {
            text = text + close + &ask(&[*context, if context.is_empty() { "" } else { "\n\n" }, line].concat());
        }
        [tokens, oracle.tokenize_trusted(&text).unwrap()].concat()
    }

    /// The logits after its tokens and `more`, each turn fed with its own adapter.
    fn logits_afresh(&self, oracle: &Model, more: &[u32]) -> Vec<i32> {
        let tokens = [&self.tokens(oracle), more].concat();
        let mut sequence = oracle.sequence().tokens(tokens.len()).build().unwrap();
        let last = self.open.as_ref().map_or(&self.adapter, |open| &open.adapter);
        let mut done = 0;
        for (count, next) in self.turns.iter().map(|(.., adapter)| adapter).chain([last]).enumerate() {
            // The system turn's last line feed goes with the first turn.
            let before = Self { turns: self.turns[..count].to_vec(), open: None, ..self.clone() };
            let end = before.tokens(oracle).len() - usize::from(count == 0);
            sequence
                .feed_tokens(&tokens[done..end], Keep::Nothing)
                .and_then(|()| sequence.set_adapter(next.as_ref()))
                .unwrap();
            done = end;
        }
        sequence.feed_tokens(&tokens[done..], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
        sequence.logits().unwrap().to_vec()
    }

    /// The tokens in use after the system turn.
    fn used(&self, oracle: &Model) -> usize {
        self.tokens(oracle).len() - oracle.tokenize_trusted(&framed("system", &self.system)).unwrap().len()
    }

    /// The open reply, to its end: its tokens, its text, and why it ends.
    fn reply(&self, oracle: &Model) -> (Vec<u32>, String, FinishReason) {
        let (open, room) = (self.open.as_ref().unwrap(), self.allowance - self.used(oracle));
        let mut said = open.said.clone();
        loop {
            let text = oracle.detokenize(&said).unwrap();
            if let Some(cut) = open.stop.and_then(|stop| text.find(stop)) {
                return (said, text[..cut].to_owned(), FinishReason::Stop);
            } else if said.len() == open.max_tokens || said.len() == room {
                let reason = if said.len() == open.max_tokens { FinishReason::TokenLimit } else { FinishReason::Full };
                return (said, text, reason);
            }
            match greedy(&self.logits_afresh(oracle, &said)[..960]) {
                959 => return (said, text, FinishReason::End),
                token => said.push(token),
            }
        }
    }

    /// Drops as many old turns as the sequence did, and checks that against the rule.
    fn forget(&mut self, oracle: &Model, remembered: usize, newest: usize, room: usize) {
        let is_full = self.used(oracle) + room > self.allowance;
        let forgotten = self.turns.len() + usize::from(self.open.is_some()) - remembered;
        self.turns.drain(..forgotten);
        assert_eq!(forgotten > 0, is_full && remembered + forgotten > 1);
        if forgotten > 0 && remembered > 1 {
            let older = Self { turns: self.turns[..self.turns.len() - newest].to_vec(), open: None, ..self.clone() };
            assert!(older.used(oracle) <= self.allowance / 2 && self.used(oracle) + room <= self.allowance);
        }
    }
}

struct World {
    oracle: Model,
    /// The oracle's. Each pool's model has the same files.
    adapters: Vec<Adapter>,
    pools: [PrefixPool; 2],
    cast: Vec<(Sequence, Expected)>,
}

/// A full pool is allowed, and nothing else.
fn if_there_is_room<T>(outcome: Result<T, Error>) -> Option<T> {
    outcome.inspect_err(|error| assert!(matches!(error, Error::PoolFull { .. }), "{error}")).ok()
}

fn budgets(slice: Slice) -> Vec<Budget> {
    match slice {
        Slice::Layers(units) => vec![Budget::layers(units)],
        Slice::Crumbs(calls) => vec![Budget::time(Duration::ZERO); calls],
        Slice::Microseconds(time) => vec![Budget::time(Duration::from_micros(time)); 2],
    }
}

impl World {
    fn prefix(&self, Place { pool, world, persona }: Place) -> Option<(Prefix, String)> {
        let prefix =
            if_there_is_room(self.pools[pool].prefix(WORLDS[world]).and_then(|world| world.extend(PERSONAS[persona])));
        prefix.map(|prefix| (prefix, [WORLDS[world], PERSONAS[persona]].concat()))
    }

    fn apply(&mut self, member: usize, operation: Operation) {
        match operation {
            Operation::Build { place, tokens } => {
                let Some((prefix, system)) = self.prefix(place) else { return };
                let expected = Expected { system, allowance: tokens, turns: Vec::new(), adapter: None, open: None };
                self.cast.extend(if_there_is_room(prefix.sequence().tokens(tokens).build()).map(|new| (new, expected)));
            }
            Operation::Batch(chosen, slice) => {
                for mut budget in budgets(slice) {
                    let all = self.cast.iter_mut().enumerate().filter(|(index, _)| chosen >> (index % 7) & 1 == 1);
                    let mut members: Vec<_> = all.map(|(_, (sequence, _))| sequence).collect();
                    members.iter_mut().for_each(|member| member.wait().unwrap());
                    if chosen >= 128 {
                        members.reverse();
                    }
                    Cast::new().step(members, &mut budget);
                }
            }
            _ if self.cast.is_empty() => {}
            operation => self.apply_to(member % self.cast.len(), operation),
        }
        (0..self.cast.len()).for_each(|index| self.check(index));
    }

    fn apply_to(&mut self, index: usize, operation: Operation) {
        let new_home = if let Operation::Rebase(place) = operation { self.prefix(place) } else { None };
        let (oracle, (sequence, expected)) = (&self.oracle, &mut self.cast[index]);
        let before = expected.clone();
        match operation {
            Operation::Ask { .. } | Operation::AddTurn(_) if expected.open.is_some() => {
                assert!(matches!(
                    [sequence.ask("Hi"), sequence.add_turn(Turn::user("Hi"))],
                    [Err(Error::Busy), Err(Error::Busy)]
                ));
            }
            Operation::Ask { line, context, stop, max_tokens } => {
                let (line, context, stop) = (LINES[line], if context { "It rains." } else { "" }, stop.then_some("e"));
                let request = stop.into_iter().fold(Request::new(line).context(context), Request::stop);
                let (said, streamed) = Default::default();
                let (most, adapter) = (max_tokens.unwrap_or(usize::MAX), expected.adapter.clone());
                expected.open = Some(Open { line, context, stop, max_tokens: most, said, streamed, adapter });
                let fits_alone = Expected { turns: Vec::new(), ..expected.clone() }.used(oracle) < expected.allowance;
                let asked = sequence.ask(max_tokens.into_iter().fold(request, Request::max_tokens));
                assert_eq!(asked.is_ok(), fits_alone, "{asked:?}");
                let room = max_tokens.unwrap_or(expected.allowance / 4).max(1);
                if fits_alone { expected.forget(oracle, sequence.history().len(), 0, room) } else { *expected = before }
            }
            Operation::AddTurn(line) => {
                let turn = Turn::new(LINES[line], "No.");
                expected.turns.push((turn.clone(), None, expected.adapter.clone()));
                match sequence.add_turn(turn) {
                    Err(Error::TooLong { .. }) => *expected = before,
                    added => added.map(|()| expected.forget(oracle, sequence.history().len(), 1, 0)).unwrap(),
                }
            }
            Operation::Step(slice) => budgets(slice).iter_mut().for_each(|budget| _ = sequence.step(budget).unwrap()),
            Operation::Finish => sequence.flush().unwrap(),
            Operation::Prioritise(priority) => sequence.set_priority(priority),
            Operation::Switch(choice) => {
                expected.adapter = self.adapters.get(choice).cloned();
                sequence.set_adapter(expected.adapter.as_ref()).unwrap();
            }
            Operation::Fork => {
                let fork = if_there_is_room(sequence.fork());
                self.cast.extend(fork.map(|fork| (fork, before)));
            }
            Operation::Undo => {
                let is_open = expected.open.take().is_some();
                assert_eq!(sequence.undo().is_some(), is_open || expected.turns.pop().is_some());
            }
            Operation::Reset => {
                sequence.reset();
                (expected.turns, expected.open) = Default::default();
            }
            Operation::Rebase(_) => {
                let Some((prefix, system)) = new_home else { return };
                let said = expected.open.as_ref().map(|_| said_so_far(oracle, sequence, &before));
                if if_there_is_room(sequence.rebase(&prefix)).is_some() {
                    expected.system = system;
                    expected.open.iter_mut().zip(said).for_each(|(open, said)| open.said = said);
                }
            }
            Operation::Cancel => assert_eq!(sequence.cancel(), expected.open.take().is_some()),
            Operation::Interrupt => {
                let said = expected.open.as_ref().map(|_| said_so_far(oracle, sequence, &before));
                assert_eq!(sequence.interrupt(), said.is_some());
                if let Some((open, said)) = expected.open.take().zip(said) {
                    let (reply, text) = (sequence.take_reply().unwrap(), oracle.detokenize(&said).unwrap());
                    assert_eq!((reply.tokens(), reply.finish_reason()), (&*said, FinishReason::Interrupted));
                    assert_eq!((reply.text(), open.streamed + &sequence.take_text()), (&*text, text.clone()));
                    expected.turns.push((Turn::new(open.line, text), Some(said), open.adapter));
                }
            }
            Operation::Drop => drop(self.cast.remove(index)),
            Operation::Restore { pool, full, keep_original } => {
                let save = if full { full_save(sequence) } else { sequence.save() };
                if !keep_original {
                    self.cast.remove(index);
                }
                self.cast.extend(if_there_is_room(self.pools[pool].restore(&save).build()).map(|new| (new, before)));
            }
            // Tokens can stay the same through a small fault in the K/V, and logits cannot.
            Operation::CompareLogits if expected.open.is_none() && sequence.free_tokens() > 0 => {
                sequence.feed_tokens(&[7], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
                assert!(sequence.logits().unwrap() == expected.logits_afresh(oracle, &[7]));
                assert!(sequence.undo().unwrap().is_raw());
            }
            Operation::CompareLogits | Operation::Build { .. } | Operation::Batch(..) => {}
        }
    }

    /// Takes what a member has said, as a game would each frame.
    fn check(&mut self, index: usize) {
        let (oracle, (sequence, expected)) = (&self.oracle, &mut self.cast[index]);
        assert_ne!(sequence.status(), Status::Failed, "{:?}", sequence.take_error());
        expected.open.iter_mut().for_each(|open| open.streamed += &sequence.take_text());
        if let Some(reply) = sequence.take_reply() {
            let (prompt, (tokens, text, reason)) = (expected.tokens(oracle), expected.reply(oracle));
            let open = expected.open.take().unwrap();
            assert_eq!((reply.prompt_tokens(), reply.finish_reason()), (&*prompt, reason));
            assert_eq!([reply.text(), &open.streamed], [&text, &text]);
            assert!(reply.tokens() == tokens || reason == FinishReason::Stop);
            expected.turns.push((Turn::new(open.line, text), Some(reply.tokens().to_vec()), open.adapter));
        }
        let history = sequence.history();
        assert_eq!(history.len(), expected.turns.len() + usize::from(expected.open.is_some()));
        assert!(history.iter().zip(&expected.turns).all(|(found, (turn, ..))| found == turn), "{history:?}");
    }
}

/// How far the open reply has come depends on the budgets, so it is asked of a copy, and then checked.
fn said_so_far(oracle: &Model, sequence: &Sequence, expected: &Expected) -> Vec<u32> {
    let mut copy = oracle.restore(&sequence.save()).build().unwrap();
    copy.interrupt();
    let said = copy.take_reply().unwrap().tokens().to_vec();
    assert!(expected.reply(oracle).0.starts_with(&said));
    said
}

pub(crate) fn full_save(sequence: &mut Sequence) -> Vec<u8> {
    sequence.request_full_save().unwrap();
    loop {
        if let Some(save) = sequence.take_full_save() {
            return save;
        }
        sequence.wait().and_then(|()| sequence.step(&mut Budget::layers(2))).unwrap();
    }
}

fn run_programs(models: [Model; 2], cases: u32, seed: u64) {
    let settings = Settings { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Settings::default() };
    // Small enough to be full at times. Their pages keep what earlier programs wrote.
    let pools = models.each_ref().map(|model| PrefixPool::builder(model).tokens(700).build().unwrap());
    let oracle = Model::load(tiny()).unwrap();
    let load = |model| ["pirate", "monk"].map(|name| Adapter::load(model, random_adapter(model, name, 16)).unwrap());
    let [adapters, _first, _second] = [&oracle, &models[0], &models[1]].map(load);
    let program = proptest::collection::vec((0..60usize, operation()), 1..120);
    let outcome = TestRunner::new(settings).run(&program, |program| {
        let mut world =
            World { oracle: oracle.clone(), adapters: adapters.to_vec(), pools: pools.clone(), cast: Vec::new() };
        program.into_iter().for_each(|(member, operation)| world.apply(member, operation));
        for index in 0..world.cast.len() {
            [Operation::Finish, Operation::CompareLogits]
                .into_iter()
                .for_each(|operation| world.apply(index, operation));
        }
        drop(world);
        for stats in pools.iter().map(PrefixPool::stats) {
            assert_eq!([stats.reserved_tokens(), stats.used_tokens(), stats.prefixes()], [0; 3]);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn on_the_cpu() {
    run_programs([1, 2].map(|threads| Model::builder().threads(threads).load(tiny()).unwrap()), 400, 1);
}

#[test]
fn across_backends() {
    let Some(device) = superslm_tests::gpu() else { return };
    let on_gpu =
        |head_on_host| on_gpu(&device, GpuOptions { head_on_host, ..GpuOptions::default() }).load(tiny()).unwrap();
    run_programs([Model::load(tiny()).unwrap(), on_gpu(false)], 40, 2);
    run_programs([on_gpu(false), on_gpu(true)], 20, 3);
}
