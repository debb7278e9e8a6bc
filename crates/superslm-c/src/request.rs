//! Asking a sequence for a reply.

use std::mem::MaybeUninit;

use superslm::{Bans, Request, ToolChoice};

use crate::arguments::{SslmString, SslmStrings, handle, result, unknown};
use crate::decoder::SslmDecoder;
use crate::options::{self, With};
use crate::schema::SslmSchema;
use crate::sequence::{SslmSequence, borrow};
use crate::status::{Result, SslmStatus, free, guard};
use crate::tools::SslmTools;

/// Words and phrases that a reply must not have.
pub struct SslmBans(Bans);

/// One of the SSLM_TOOL_CHOICE constants.
pub type SslmToolChoice = u32;
/// The model chooses whether to call a tool.
pub const SSLM_TOOL_CHOICE_AUTO: SslmToolChoice = 0;
/// The reply has calls, and no words.
pub const SSLM_TOOL_CHOICE_REQUIRED: SslmToolChoice = 1;
/// The reply has only words.
pub const SSLM_TOOL_CHOICE_NONE: SslmToolChoice = 2;

/// How a character should reply.
#[repr(C)]
pub struct SslmRequestOptions<'a> {
    /// The sizeof this struct.
    size: usize,
    /// By default the model chooses.
    tool_choice: SslmToolChoice,
    /// Drops a sentence that the token limit would cut.
    whole_sentences: bool,
    /// Also tells the model what the schema is.
    show_schema: bool,
    /// Has the reply report its probability.
    with_probability: bool,
    /// Has the model continue the text, with no chat template around it.
    raw: bool,
    /// Ends the reply after this many tokens. The default is a quarter of the sequence's, and SIZE_MAX means no limit.
    max_tokens: usize,
    /// Ends the reply after this many sentences.
    max_sentences: usize,
    /// Lets a model that can think do so first, for up to this many tokens.
    think_tokens: usize,
    /// Optional. Facts that the model sees for this turn only, such as the weather.
    context: SslmString,
    /// Optional. Who is speaking, for a scene with several.
    speaker: SslmString,
    /// Optional. What to search the lore and the memories for, instead of the request's text.
    recall_for: SslmString,
    /// Ends the reply where it would first say one of these.
    stops: SslmStrings,
    /// Unless its `data` is null, asks how likely each of these replies is, instead of for a reply. The conversation stays
    /// as it was.
    rank: SslmStrings,
    /// Optional. The default is the sequence's.
    decoder: Option<&'a SslmDecoder>,
    /// Optional. Points to a seed to sample with, instead of the decoder's own. Only a sampling decoder uses it.
    seed: Option<&'a u64>,
    /// Optional. The reply is a whole document of this schema.
    schema: Option<&'a SslmSchema>,
    /// Optional. A narrowed copy of the sequence's tools.
    tools: Option<&'a SslmTools>,
    /// Optional. The reply has none of these.
    bans: Option<&'a SslmBans>,
}

impl SslmRequestOptions<'_> {
    fn request(&self, text: &str) -> Result<Request> {
        let tool_choice = match self.tool_choice {
            SSLM_TOOL_CHOICE_AUTO => ToolChoice::Auto,
            SSLM_TOOL_CHOICE_REQUIRED => ToolChoice::Required,
            SSLM_TOOL_CHOICE_NONE => ToolChoice::None,
            other => return Err(unknown("tool_choice", other)),
        };
        let request = if self.raw { Request::raw(text) } else { Request::new(text) };
        let request = self.stops.texts("stops")?.into_iter().fold(request, Request::stop);
        Ok(request
            .tool_choice(tool_choice)
            .with_flag(self.whole_sentences, Request::whole_sentences)
            .with_flag(self.show_schema, Request::show_schema)
            .with_flag(self.with_probability, Request::with_probability)
            .with_count(self.max_tokens, Request::max_tokens)
            .with_count(self.max_sentences, Request::max_sentences)
            .with_count(self.think_tokens, Request::think)
            .with(self.context.optional("context")?, Request::context)
            .with(self.speaker.optional("speaker")?, Request::spoken_by)
            .with(self.recall_for.optional("recall_for")?, Request::recall_for)
            .with(self.rank.optional_texts("rank")?, Request::rank)
            .with(self.decoder.map(SslmDecoder::get), Request::decoder)
            .with(self.seed.copied(), Request::seed)
            .with(self.schema, |request, schema| request.schema(&schema.0))
            .with(self.tools, |request, tools| request.tools(&tools.0))
            .with(self.bans, |request, bans| request.bans(&bans.0)))
    }
}

/// Queues a turn, which the next steps answer. `text` can come straight from a player. `options` is optional.
///
/// It returns SSLM_STATUS_BUSY during a reply, and drops whatever was not taken of a finished one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_sequence_ask(
    sequence: Option<&SslmSequence>,
    text: SslmString,
    options: *const SslmRequestOptions<'_>,
) -> SslmStatus {
    guard(|| {
        // SAFETY: the caller keeps the header's rules.
        let request = unsafe { options::read(options, "options") }?.request(text.get("text")?)?;
        Ok(borrow(sequence)?.ask(request)?)
    })
}

/// Makes a list of bans. Blocks if the list is long.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_bans_new(
    phrases: SslmStrings,
    bans: Option<&mut MaybeUninit<Option<Box<SslmBans>>>>,
) -> SslmStatus {
    guard(|| {
        let bans = result(bans, "bans")?;
        *bans = handle(SslmBans(Bans::new(phrases.texts("phrases")?)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_bans_free(bans: Option<Box<SslmBans>>) {
    free(bans);
}
