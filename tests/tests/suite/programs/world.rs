//! Applies each operation to a sequence and to its model, and compares them.

use std::time::Duration;

use superslm::{
    Adapter, Budget, Cast, Error, FinishReason, Keep, Model, Prefix, PrefixPool, Request, Sequence, Status, Turn,
};

use super::expected::{Expected, Open};
use super::operation::{LINES, Operation, PERSONAS, Place, Save, Slice, WORLDS};
use super::{full_save, gather};

pub(super) struct World {
    oracle: Model,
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
    /// The pools' models have the oracle's file, and keep adapters equal to `adapters`.
    pub(super) fn new(oracle: &Model, adapters: &[Adapter], pools: &[PrefixPool; 2]) -> Self {
        Self { oracle: oracle.clone(), adapters: adapters.to_vec(), pools: pools.clone(), cast: Vec::new() }
    }

    /// Runs a program, and then each sequence to its end.
    pub(super) fn run(mut self, program: Vec<(usize, Operation)>) {
        program.into_iter().for_each(|(member, operation)| self.apply(member, operation));
        for index in 0..self.cast.len() {
            self.apply(index, Operation::Finish);
            self.apply(index, Operation::TakeForgotten);
            self.apply(index, Operation::CompareLogits);
        }
    }

    fn prefix(&self, Place { pool, world, persona }: Place) -> Option<(Prefix, String)> {
        let prefix =
            if_there_is_room(self.pools[pool].prefix(WORLDS[world]).and_then(|world| world.extend(PERSONAS[persona])));
        prefix.map(|prefix| (prefix, [WORLDS[world], PERSONAS[persona]].concat()))
    }

    fn apply(&mut self, member: usize, operation: Operation) {
        match operation {
            Operation::Build { place, tokens } => {
                let Some((prefix, system)) = self.prefix(place) else { return };
                let expected = Expected { system, allowance: tokens, ..Expected::default() };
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
            Operation::Share(pool, share) => {
                if let Some(sequence) = if_there_is_room(self.pools[pool].sequence().tokens(1).build()) {
                    sequence.model().set_background_share(share);
                }
            }
            _ if self.cast.is_empty() => {}
            operation => self.apply_to(member % self.cast.len(), operation),
        }
        (0..self.cast.len()).for_each(|index| self.check(index));
    }

    fn apply_to(&mut self, index: usize, operation: Operation) {
        let new_home = if let Operation::Rebase(place) | Operation::Load(place, _) = operation {
            self.prefix(place)
        } else {
            None
        };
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
                let (generated, streamed) = Default::default();
                let (most, adapter) = (max_tokens.unwrap_or(expected.allowance / 4), expected.adapter.clone());
                expected.open = Some(Open { line, context, stop, max_tokens: most, generated, streamed, adapter });
                let fits_alone = expected.without(usize::MAX, 0).0.used(oracle) < expected.allowance;
                let asked = sequence.ask(max_tokens.into_iter().fold(request, Request::max_tokens));
                assert_eq!(asked.is_ok(), fits_alone, "{asked:?}");
                if fits_alone {
                    let is_as_full = |&count: &usize| {
                        expected.without(count, 0).0.used(oracle) + sequence.free_tokens() == expected.allowance
                    };
                    let displaced = (0..=expected.turns.len()).find(is_as_full).unwrap();
                    expected.displace(oracle, displaced, 0, most.max(1));
                } else {
                    *expected = before;
                }
            }
            Operation::AddTurn(line) => {
                let (turn, forgotten) = (Turn::new(LINES[line], "No."), sequence.forgotten_turns());
                expected.turns.push((turn.clone(), None, expected.adapter.clone()));
                let fits_alone = expected.without(usize::MAX, 1).0.used(oracle) <= expected.allowance;
                assert_eq!(sequence.add_turn(turn).is_ok(), fits_alone);
                if fits_alone {
                    expected.displace(oracle, sequence.forgotten_turns() - forgotten, 1, 0);
                    expected.settle(None);
                    expected.all_turns += 1;
                } else {
                    *expected = before;
                }
            }
            Operation::Pin(index) => {
                let Some((turn, ..)) = expected.turns.get_mut(index).filter(|_| before.open.is_none()) else {
                    return assert!(sequence.set_pinned(index, true).is_err());
                };
                sequence.set_pinned(index, !turn.is_pinned()).unwrap();
                let plain = Turn::new(turn.request().unwrap(), turn.reply().unwrap());
                *turn = if turn.is_pinned() { plain } else { plain.pinned() };
            }
            Operation::TakeForgotten => assert_eq!(sequence.take_forgotten(), std::mem::take(&mut expected.forgotten)),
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
                let is_open = expected.cancel();
                let has_popped = !is_open && expected.turns.pop().is_some();
                expected.all_turns -= usize::from(has_popped);
                assert_eq!(sequence.undo().is_some(), is_open || has_popped);
            }
            Operation::Reset => {
                sequence.reset();
                (expected.turns, expected.displaced, expected.forgotten, expected.open, expected.all_turns) =
                    Default::default();
            }
            Operation::Rebase(_) | Operation::Load(..) => {
                let Some((prefix, system)) = new_home else { return };
                let mut save = None;
                if let Operation::Load(_, is_full) = operation {
                    let Some(mut new) = if_there_is_room(prefix.sequence().tokens(expected.allowance).build()) else {
                        return;
                    };
                    new.ask("Hi").and_then(|()| new.step(&mut Budget::layers(3))).unwrap();
                    // A full save is of the sequence as it was asked for, though gathering it may step further.
                    save = Some((new, sequence.save(), if is_full { full_save(sequence) } else { sequence.save() }));
                }
                let small = save.as_ref().map_or_else(|| sequence.save(), |(_, small, _)| small.clone());
                let generated = expected.open.as_ref().map(|_| generated_so_far(oracle, &small, &before));
                let moved = match save {
                    Some((mut new, _, save)) => new.load(&save).map(|()| *sequence = new),
                    None => sequence.rebase(&prefix),
                };
                if if_there_is_room(moved).is_some() {
                    assert_eq!(sequence.prefix(), Some(prefix));
                    expected.system = system;
                    expected.open.iter_mut().zip(generated).for_each(|(open, generated)| open.generated = generated);
                }
            }
            Operation::Cancel => assert_eq!(sequence.cancel(), expected.cancel()),
            Operation::Interrupt => {
                let generated = expected.open.as_ref().map(|_| generated_so_far(oracle, &sequence.save(), &before));
                assert_eq!(sequence.interrupt(), generated.is_some());
                if let Some((open, generated)) = expected.open.take().zip(generated) {
                    let (reply, text) = (sequence.take_reply().unwrap(), oracle.detokenize(&generated).unwrap());
                    assert_eq!((reply.tokens(), reply.finish_reason()), (&*generated, FinishReason::Interrupted));
                    assert_eq!((reply.text(), open.streamed + &sequence.take_text()), (&*text, text.clone()));
                    let never_began = generated.is_empty();
                    let turn = (Turn::new(open.line, text), Some(generated), open.adapter);
                    if never_began {
                        expected.cancel();
                        expected.turns.push(turn);
                        expected.all_turns += 1;
                        let count = expected.turns.len() - sequence.history().len();
                        expected.forget_no_more_than_needed(oracle, count);
                    } else {
                        expected.settle(Some(turn));
                    }
                }
            }
            Operation::Drop => drop(self.cast.remove(index)),
            Operation::Restore { pool, kind, keep_original } => {
                let save = match kind {
                    Save::Small => sequence.save(),
                    Save::FullLent | Save::FullGiven => full_save(sequence),
                    Save::FullWithout(world) => {
                        let Some(world) = if_there_is_room(self.pools[pool].prefix(WORLDS[world])) else { return };
                        sequence.request_full_save_without(&world).unwrap();
                        gather(sequence)
                    }
                };
                if !keep_original {
                    self.cast.remove(index);
                }
                let builder = if let Save::FullGiven = kind {
                    self.pools[pool].restore(save)
                } else {
                    self.pools[pool].restore(&save)
                };
                self.cast.extend(if_there_is_room(builder.build()).map(|new| (new, before)));
            }
            // Tokens can stay the same through a small fault in the KV cache, and logits cannot.
            Operation::CompareLogits if expected.open.is_none() && sequence.free_tokens() > 0 => {
                sequence.feed_tokens(&[7], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
                assert!(sequence.logits().unwrap() == expected.logits_afresh(oracle, &[7]));
                assert!(sequence.undo().unwrap().is_raw());
            }
            Operation::CompareLogits | Operation::Build { .. } | Operation::Batch(..) | Operation::Share(..) => {}
        }
    }

    /// Takes what a member has generated, as a game would each frame.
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
            expected.settle(Some((Turn::new(open.line, text), Some(reply.tokens().to_vec()), open.adapter)));
        }
        let history = sequence.history();
        let turns = expected.displaced.as_ref().map_or(&expected.turns, |(all, _)| all);
        assert_eq!(history.len(), turns.len() + usize::from(expected.open.is_some()));
        assert!(history.iter().zip(turns).all(|(found, (turn, ..))| found == turn), "{history:?}");
        assert_eq!(
            history.len() + sequence.forgotten_turns(),
            expected.all_turns + usize::from(expected.open.is_some())
        );
    }
}

/// How far the open reply has come depends on the budgets, so it is asked of a copy, and then checked.
fn generated_so_far(oracle: &Model, save: &[u8], expected: &Expected) -> Vec<u32> {
    let mut copy = oracle.restore(save).build().unwrap();
    copy.interrupt();
    let generated = copy.take_reply().unwrap().tokens().to_vec();
    assert!(expected.reply(oracle).0.starts_with(&generated));
    generated
}
