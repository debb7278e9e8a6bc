//! What a program can do next.

use proptest::prelude::*;
use superslm::Priority;

pub(super) const WORLDS: [&str; 2] = ["The mine has closed and winter is near. You are ", "Spring! You are "];
pub(super) const PERSONAS: [&str; 3] = ["Mara.", "an old man who sells rope by the river.", "old"];
pub(super) const LINES: [&str; 4] = ["Hi", " where is the mine?\n", "", "tell me all that you know of the north road"];

#[derive(Debug, Clone)]
pub(super) enum Operation {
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
        kind: Save,
        keep_original: bool,
    },
    /// Into a new sequence there, in place of the original.
    Load(Place, bool),
    /// Pins a turn, or unpins it.
    Pin(usize),
    TakeForgotten,
    CompareLogits,
    /// Gives a background thread of that pool's model this share of time.
    Share(usize, u32),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Save {
    Small,
    FullLent,
    FullGiven,
    /// Of this world, whether or not the sequence is on it.
    FullWithout(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub(super) pool: usize,
    pub(super) world: usize,
    pub(super) persona: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Slice {
    Layers(usize),
    /// Calls with no time at all, each of which does the smallest piece there is.
    Crumbs(usize),
    Microseconds(u64),
}

pub(super) fn operation() -> impl Strategy<Value = Operation> {
    use Operation::*;

    let place = || (0..2usize, 0..2usize, 0..3usize).prop_map(|(pool, world, persona)| Place { pool, world, persona });
    let slice = || {
        let time = (0..3000u64).prop_map(Slice::Microseconds);
        prop_oneof![3 => (1..14usize).prop_map(Slice::Layers), 1 => (1..60usize).prop_map(Slice::Crumbs), 1 => time]
    };
    let ask = (0..LINES.len(), any::<[bool; 2]>(), proptest::option::weighted(0.9, 0..9usize));
    let priority = proptest::sample::select(vec![Priority::Low, Priority::Normal, Priority::High]);
    let saves =
        vec![Save::Small, Save::Small, Save::FullLent, Save::FullGiven, Save::FullWithout(0), Save::FullWithout(1)];
    let save = proptest::sample::select(saves);
    prop_oneof![
        3 => (place(), 50..190usize).prop_map(|(place, tokens)| Build { place, tokens }),
        12 => ask.prop_map(|(line, [context, stop], max_tokens)| Ask { line, context, stop, max_tokens }),
        2 => (0..LINES.len()).prop_map(AddTurn),
        6 => slice().prop_map(Step),
        12 => (any::<u8>(), slice()).prop_map(|(members, slice)| Batch(members, slice)),
        4 => Just(Finish),
        1 => priority.prop_map(Prioritise),
        4 => (0..3usize).prop_map(Switch),
        3 => Just(Fork),
        2 => place().prop_map(Rebase),
        2 => (place(), any::<bool>()).prop_map(|(place, full)| Load(place, full)),
        2 => (0..9usize).prop_map(Pin),
        1 => Just(TakeForgotten),
        5 => (0..2usize, save, any::<bool>()).prop_map(|(pool, kind, keep_original)| Restore { pool, kind, keep_original }),
        1 => (0..2usize, proptest::sample::select(vec![0, 50, 100, 100])).prop_map(|(pool, share)| Share(pool, share)),
        8 => proptest::sample::select(vec![Undo, Undo, Reset, Cancel, Interrupt, Drop, CompareLogits, CompareLogits]),
    ]
}
