//! Prints the tokens of conversations' prompts, for `scripts/tokens.py`.
//!
//! Each line of its input is one conversation in JSON, and each line of its output is a list of ids.

use std::error::Error;

use serde::Deserialize;
use superslm::{Model, Request, ToolChoice, Tools, Turn};

#[derive(Deserialize)]
struct Conversation {
    system: Option<String>,
    turns: Vec<(String, String)>,
    request: String,
    thinks: bool,
    /// With these, the model must call the first, whose arguments are constants. The call gets each result in turn.
    tools: Vec<serde_json::Value>,
    results: Vec<String>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let model = Model::open(std::env::args_os().nth(1).ok_or("usage: prompts MODEL.sslm")?)?;
    for line in std::io::stdin().lines() {
        let Conversation { system, turns, request, thinks, tools, results } = serde_json::from_str(&line?)?;
        let tools = Tools::json(&model, &serde_json::to_string(&tools)?)?;
        let builder = system.iter().fold(model.sequence(), |builder, text| builder.system(text));
        let mut sequence = if results.is_empty() { builder } else { builder.tools(&tools) }.build()?;
        for result in results {
            let call = Request::new(&request).tools(&tools.only(["first"])?).tool_choice(ToolChoice::Required);
            // The shortest reply has one call.
            let Err(superslm::Error::LimitTooLow { needed, .. }) = sequence.ask(call.clone().max_tokens(0)) else {
                unreachable!()
            };
            sequence.ask(call.max_tokens(needed))?;
            let reply = sequence.finish()?;
            sequence.answer_tool(&reply.tool_calls()[0], result)?;
            sequence.interrupt();
            sequence.finish()?;
        }
        turns.into_iter().try_for_each(|(request, reply)| sequence.add_turn(Turn::new(request, reply)))?;
        let request = Request::new(request).max_tokens(1);
        sequence.ask(if thinks && model.can_think() { request.think(4) } else { request })?;
        sequence.interrupt();
        println!("{:?}", sequence.finish()?.prompt_tokens());
    }
    Ok(())
}
