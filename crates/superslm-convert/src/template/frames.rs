//! Reads a template's frames from its renderings, and checks them against more of those.

use superslm_format::{Frame, Frames, Thinking};

use super::SUPPORTED;
use super::render::{Asks, Renderer, Turn};
use crate::Error;

const MARK: &str = "\u{e000}turn\u{e001}";
/// Turns in the longest test conversation, which ends with a user's.
const LONGEST_PROBE: usize = 65;
const THINK: &str = "<think>";
/// With the gap that every such template leaves before the reply.
const END_THINK: &str = "</think>\n\n";

pub(super) fn reduce(mut template: Renderer) -> Result<Frames, Error> {
    let frames = with_thinking(&template)?;
    if frames.thinking.is_some() {
        return Ok(frames);
    }
    // The switch may mean something else to a template that marks no thoughts.
    template.switches_thinking = false;
    checked(&template)
}

/// The frames, if they give what the template gives for text that templates are known to tidy, cut or escape.
fn checked(template: &Renderer) -> Result<Frames, Error> {
    let (frames, long) = (guess(template)?, "On and on. ".repeat(400));
    let asked = [" Hi,\n\"you\" & <me>. ", "", "\n\tA\n\n\nb  c\r\n\\ 'd'\n", &long, "Bye"];
    // A reply stays in the history as the model gave it, so only what changes an ordinary one matters.
    let replies = ["Héllo! ", "1\n2"].into_iter().cycle();
    let pairs = asked.into_iter().cycle().zip(replies).flat_map(|(text, reply)| [("user", text), ("assistant", reply)]);
    let turns: Vec<_> = pairs.take(LONGEST_PROBE).collect();
    for system in [Some("\nYou are\n\nMara.\n"), None] {
        for turns in [&turns[..1], &turns[..3], &turns[..5], &turns] {
            let whole = system.map(|text| ("system", text)).into_iter().chain(turns.iter().copied());
            if template.render(&whole.collect::<Vec<_>>(), Asks::Reply)? != assemble(&frames, system, turns) {
                return Err(Error::unsupported(
                    "a chat template that rewrites the text of turns, or drops some",
                    SUPPORTED,
                ));
            }
        }
    }
    Ok(frames)
}

fn with_thinking(template: &Renderer) -> Result<Frames, Error> {
    let mut frames = checked(template)?;
    let thinking_reply = after(&gaps(template, &["user"], Asks::Thought)?[1], &frames.user.close)?;
    let has_opened = |reply: &str| reply.trim_end().ends_with(THINK);
    if has_opened(&thinking_reply) || frames.reply.contains(THINK) && !thinking_reply.contains(THINK) {
        let open = if has_opened(&thinking_reply) { "" } else { THINK };
        frames.thinking = Some(Thinking { reply: thinking_reply, open: open.to_owned(), close: END_THINK.to_owned() });
    }
    // A template with no switch always opens a thought, so an empty one stands in for none.
    if has_opened(&frames.reply) {
        frames.reply.extend(["\n", END_THINK]);
    }
    Ok(frames)
}

fn misfit() -> Error {
    Error::unsupported("a chat template whose frames depend on the conversation", SUPPORTED)
}

fn after(text: &str, start: &str) -> Result<String, Error> {
    text.strip_prefix(start).map(str::to_owned).ok_or_else(misfit)
}

fn before(text: &str, end: &str) -> Result<String, Error> {
    text.strip_suffix(end).map(str::to_owned).ok_or_else(misfit)
}

/// Renders a conversation of markers, and gives what lies around them.
fn gaps(template: &Renderer, roles: &[&str], asks: Asks) -> Result<Vec<String>, Error> {
    let turns: Vec<_> = roles.iter().map(|&role| (role, MARK)).collect();
    let gaps: Vec<_> = template.render(&turns, asks)?.split(MARK).map(str::to_owned).collect();
    if gaps.len() == roles.len() + 1 { Ok(gaps) } else { Err(misfit()) }
}

fn guess(template: &Renderer) -> Result<Frames, Error> {
    const ROLES: [&str; 4] = ["system", "user", "assistant", "user"];
    let (long, alone) = (gaps(template, &ROLES, Asks::Reply)?, gaps(template, &["user"], Asks::Reply)?);
    let trims = |index: usize| {
        let (mut turns, padded) = (ROLES.map(|role| (role, MARK)), format!(" {MARK} "));
        turns[index].1 = &padded;
        template.render(&turns, Asks::Reply).map(|text| text == long.join(MARK))
    };
    let closed_by = |user_close: String, assistant_close: String| {
        let user = Frame { open: after(&long[3], &assistant_close)?, close: user_close, trims: trims(1)? };
        Ok(Frames {
            system: Frame { open: long[0].clone(), close: before(&long[1], &user.open)?, trims: trims(0)? },
            no_system: before(&alone[0], &user.open)?,
            assistant: Frame { open: after(&long[2], &user.close)?, close: assistant_close, trims: trims(2)? },
            reply: after(&alone[1], &user.close)?,
            user,
            thinking: None,
        })
    };
    let ending = |turns: usize| gaps(template, &ROLES[..turns], Asks::Nothing).map(|mut gaps| gaps.remove(turns));
    closed_by(ending(4)?, ending(3)?).or_else(|_: Error| {
        // The template adds something after the last turn, so a turn's end is what both roles' have in common.
        let common = long[2].char_indices().zip(long[3].chars()).take_while(|&((_, a), b)| a == b);
        let ends = common.filter(|&(_, letter)| letter == '>' || letter == '\n').map(|((index, _), _)| index + 1);
        let close = &long[2][..ends.last().unwrap_or(0)];
        closed_by(close.to_owned(), close.to_owned())
    })
}

/// The conversation as the frames give it, ready for a reply.
fn assemble(frames: &Frames, system: Option<&str>, turns: &[Turn<'_>]) -> String {
    let framed =
        |frame: &Frame, text: &str| [&*frame.open, if frame.trims { text.trim() } else { text }, &frame.close].concat();
    let opening = system.map_or_else(|| frames.no_system.clone(), |text| framed(&frames.system, text));
    let turns =
        turns.iter().map(|&(role, text)| framed(if role == "user" { &frames.user } else { &frames.assistant }, text));
    [opening, turns.collect(), frames.reply.clone()].concat()
}
