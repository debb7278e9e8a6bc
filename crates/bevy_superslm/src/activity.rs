use bevy::prelude::*;

/// What a [`Talker`](crate::Talker) is doing, for its animation. Query it with `Changed<Activity>`.
#[derive(Component, Reflect, Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[reflect(Component)]
#[non_exhaustive]
pub enum Activity {
    /// It waits for its assets, or is being built. It can be asked already.
    #[default]
    Loading,
    /// It has nothing to do.
    Idle,
    /// It is looking things up, or reading a request, a line that it heard or a save.
    Reading,
    /// It is writing something that is not spoken: a thought, a tool call, or the start of its first word.
    Thinking,
    /// Its words are coming.
    Speaking,
    /// It waits for the game to [answer](crate::Talker::answer) its tool calls.
    Acting,
    /// It could not be built, or its work has [failed](crate::Failed). In the second case, the next request or load
    /// has it try again.
    Failed,
}
