//! The options that say what is asked, for the commands that ask once.

use anyhow::{Result, bail};
use clap::Args;
use superslm::{Error, Model, Request, Sequence, Tools, WhenFull};

use crate::adapter::AdapterOption;

/// More than most chat templates put around a request.
const TEMPLATE_TOKENS: usize = 64;

#[derive(Args)]
pub(crate) struct PromptOptions {
    /// What the user says
    prompt: String,
    /// The system prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Continues the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    adapter: AdapterOption,
}

impl PromptOptions {
    /// Asks, in a sequence that is not much larger than the prompt needs with `room` after it.
    pub(crate) fn ask(
        &self,
        model: &Model,
        tools: Option<&Tools>,
        finish: impl FnOnce(Request) -> Request,
        room: usize,
    ) -> Result<Sequence> {
        let request = finish(if self.raw { Request::raw(&self.prompt) } else { Request::new(&self.prompt) });
        let builder = model.sequence().when_full(WhenFull::Refuse).adapter(self.adapter.open(model)?.as_ref());
        let builder = self.system.iter().fold(builder, |builder, text| builder.system(text));
        let builder = tools.into_iter().fold(builder, |builder, tools| builder.tools(tools));
        let ask = |tokens: usize| {
            let mut sequence = builder.clone().tokens(tokens).build()?;
            sequence.ask(request.clone()).map(|()| sequence)
        };
        let likely = (model.tokenize(&self.prompt)?.len() + TEMPLATE_TOKENS).saturating_add(room);
        let small = (likely < model.context()).then(|| ask(likely).ok()).flatten();
        match small.filter(|sequence| sequence.free_tokens() >= room).map_or_else(|| ask(model.context()), Ok) {
            Err(error @ Error::TooLong { .. }) => bail!("{error}, in a context of {}", model.context()),
            Err(error @ Error::NoChatTemplate) => bail!("{error} (--raw)"),
            asked => Ok(asked?),
        }
    }
}
