//! Finds out whether a template lets its model think, and gives its chat format.

use superslm_format::chat::{ChatFormat, ChatLayout, Role, Thinking};

use super::jinja::Jinja;
use super::layout::Probe;
use super::tools::tool_format;
use crate::Error;

const THINK: &str = "<think>";
const END_THINK: &str = "</think>";
/// What stands between that and the reply, unless a template shows otherwise.
const USUAL_GAP: &str = "\n\n";

pub(super) fn chat_format(jinja: &Jinja) -> Result<ChatFormat, Error> {
    let [untold, at_once, thinking] = [None, Some(false), Some(true)].map(|thinks| Probe { jinja, thinks });
    let (usual, other) = (at_once.gaps(&[Role::User], true)?, thinking.gaps(&[Role::User], true)?);
    let opens_a_thought = |prompt: &str| prompt.trim_end().ends_with(THINK);
    let loses_an_empty_thought = usual[1].contains(THINK) && !other[1].contains(THINK);
    let asks_for_a_thought = other[0].contains(THINK) && !usual[0].contains(THINK);
    if !(opens_a_thought(&other[1]) || loses_an_empty_thought || asks_for_a_thought) {
        // The switch may mean something else to a template that marks no thoughts.
        return Ok(ChatFormat { layout: layout_of(untold)?, thinking: None });
    }

    let mut layout = layout_of(at_once)?;
    // A template with no switch always opens a thought, so an empty one stands in for none.
    if opens_a_thought(&layout.generation_prompt) {
        layout.generation_prompt.extend(["\n", END_THINK, USUAL_GAP]);
    }
    let gap = layout.generation_prompt.rsplit_once(END_THINK).map(|(_, gap)| gap).filter(|gap| gap.trim().is_empty());
    let close = [END_THINK, gap.unwrap_or(USUAL_GAP)].concat();
    // If only the layout for thinking cannot be had, the model still replies at once.
    let thinking = layout_of(thinking).ok().map(|layout| {
        let open = if opens_a_thought(&layout.generation_prompt) { "" } else { THINK };
        Thinking { layout, open: open.to_owned(), close }
    });
    Ok(ChatFormat { layout, thinking })
}

fn layout_of(probe: Probe<'_>) -> Result<ChatLayout, Error> {
    let layout = probe.layout()?;
    Ok(ChatLayout { tools: tool_format(probe, &layout), ..layout })
}
