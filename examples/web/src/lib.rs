//! A page that chats with a model file of the visitor's, on the CPU or on WebGPU. `docs/manual/platforms.md` says how to build it.

#![cfg(target_arch = "wasm32")]
#![forbid(unsafe_code)]

mod page;

use std::cell::Cell;
use std::time::Duration;

use page::Outcome;
use superslm::{Backend, Budget, Model, ModelBuilder, Request, Sequence};
use wasm_bindgen::prelude::*;

/// Half a frame, which leaves the page lively.
const FRAME_SHARE: Duration = Duration::from_millis(8);
const SYSTEM: &str = "You are Mara, a blacksmith. Answer briefly.";

thread_local! {
    static MARA: Cell<Option<Sequence>> = const { Cell::new(None) };
}

#[wasm_bindgen(start)]
fn start() {
    page::on("file", "change", load);
    page::on("backend", "change", load);
    page::on("check", "click", check);
    page::on("form", "submit", chat);
    page::rest("Choose a model.");
}

fn builder() -> ModelBuilder {
    Model::builder().backend(if page::wants_gpu() { Backend::Gpu } else { Backend::Cpu })
}

async fn load() -> Outcome {
    // The old model goes first, since a page has 4 GiB at most.
    MARA.take();
    page::clear_log();
    let Some(bytes) = page::chosen_file().await? else { return Ok("Choose a model.".to_owned()) };
    let model = builder().load_async(bytes).await?;
    MARA.set(Some(model.sequence().system(SYSTEM).build()?));
    Ok(format!("Ready, on {}.", model.gpu().map_or(model.kernel().name(), |_| "WebGPU")))
}

async fn check() -> Outcome {
    builder().selfcheck_async().await?;
    Ok("This machine gives the pinned digests.".to_owned())
}

async fn chat() -> Outcome {
    let mut mara = MARA.take().ok_or("choose a model first")?;
    let outcome = reply(&mut mara).await;
    mara.cancel();
    MARA.set(Some(mara));
    outcome
}

async fn reply(mara: &mut Sequence) -> Outcome {
    let line = page::line().value();
    mara.ask(Request::new(&line).max_tokens(120))?;
    page::line().set_value("");
    page::add_bubble("request")(&line);
    let (say, mut steps) = (page::add_bubble("reply"), Vec::new());
    loop {
        page::next_frame().await;
        let start = page::now();
        mara.step(&mut Budget::time(FRAME_SHARE))?;
        steps.push(page::now() - start);
        say(&mara.take_text());
        if let Some(reply) = mara.take_reply() {
            steps.sort_by(f64::total_cmp);
            let (tokens, frames, most) = (reply.tokens().len(), steps.len(), steps[steps.len() * 95 / 100]);
            return Ok(format!("{tokens} tokens in {frames} frames; 95 steps in 100 took {most:.1} ms or less."));
        }
    }
}
