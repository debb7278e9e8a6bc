use std::io;
use std::path::PathBuf;

use superslm_core::BackendError;
use superslm_cpu::Kernel;
use superslm_format::FormatError;
use superslm_schema::SchemaError;

/// What went wrong. Unless the GPU was lost, the object that returned it is still usable, and has lost nothing.
///
/// ```
/// use superslm::Error;
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.ask("Hello!")?;
/// assert!(matches!(mara.ask("Well?"), Err(Error::Busy)));
/// mara.cancel();
/// mara.ask("Well?")?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// Each function lists the errors that are particular to it. Besides those, whatever takes memory may give
/// [`OutOfMemory`](Self::OutOfMemory), whatever touches a GPU may give that device's errors, and whatever takes text
/// may give [`OutOfRange`](Self::OutOfRange) if there is too much.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be opened.
    #[error("cannot open {}: {cause}", path.display())]
    #[non_exhaustive]
    Open {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A file is damaged, or is not the model, adapter, embedder or index that was asked for.
    #[error(transparent)]
    Format(#[from] FormatError),
    /// A save is damaged, or is not a save of the right kind.
    #[error("the save cannot be restored: {}", save_problem(.0))]
    Save(FormatError),
    /// The chosen tier needs instructions that this CPU lacks.
    #[error("this CPU cannot run the {0} kernels; its fastest are {fastest}", fastest = Kernel::fastest())]
    KernelUnavailable(Kernel),
    /// A setting or an input's size is outside its range.
    #[error("{what} is {value}, but must be from {least} to {most}")]
    #[non_exhaustive]
    OutOfRange {
        /// The setting or input.
        what: &'static str,
        /// What it was.
        value: usize,
        /// The least that it may be.
        least: usize,
        /// The most that it may be.
        most: usize,
    },
    /// The operating system refused to start threads.
    #[error("cannot start the model's threads: {0}")]
    Threads(String),
    /// An allocation failed.
    #[error("out of memory: could not allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the allocation that failed.
        bytes: usize,
    },
    /// An allocation on the GPU failed. The model and its sequences are unharmed, and the call can be repeated.
    #[error("out of video memory: could not allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfVideoMemory {
        /// The size of the allocation that failed.
        bytes: u64,
    },
    /// A larger KV cache was asked for than [`Model::max_pool_tokens`](crate::Model::max_pool_tokens). Nothing was allocated.
    #[error("the KV cache of {tokens} tokens is too large for this GPU, which takes {most}: ask for fewer tokens")]
    #[non_exhaustive]
    PoolTooLarge {
        /// Tokens asked for, with any system turn.
        tokens: usize,
        /// The most that the device takes.
        most: usize,
    },
    /// The pool has too little room left for a prefix or a sequence. Nothing was reserved.
    #[error(
        "the pool is full: {needed} more tokens are needed, and {available} are free; drop something, or build a larger pool"
    )]
    #[non_exhaustive]
    PoolFull {
        /// Tokens needed, in whole pages.
        needed: usize,
        /// Tokens that nobody has reserved.
        available: usize,
    },
    /// A sequence was given a prefix, a schema or an adapter of another model file.
    #[error("the prefix, schema or adapter belongs to another model than the sequence")]
    OtherModel,
    /// A [draft model](crate::ModelBuilder::draft_model) does not have the same tokens as the model.
    #[error("the draft model has another tokenizer than the model: use a smaller model of the same family")]
    OtherTokenizer,
    /// An adapter was converted for another model file, even if that is of the same checkpoint.
    #[error(
        "the adapter {adapter:?} is for another model file, whose hash is {base:.16}: convert it again for this one"
    )]
    #[non_exhaustive]
    OtherBase {
        /// Its name.
        adapter: String,
        /// The hash of its base, in hexadecimal.
        base: String,
    },
    /// An index was made with another embedder, whose vectors mean nothing to this one.
    #[error("the index was made with another embedder: use that one, or `Index::rebuild` it with this one")]
    OtherEmbedder,
    /// A save is of a character that knew an index or had memories, and its restore was not given what that takes.
    #[error("the saved character was built with `{method}`: call that on the `RestoreBuilder` too")]
    #[non_exhaustive]
    MissingKnowledge {
        /// `knows` or `remembers`.
        method: &'static str,
    },
    /// A label of some intents has no examples, or comes twice.
    #[error("the label {label:?} {problem}")]
    #[non_exhaustive]
    Label {
        /// The label.
        label: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A save or a sequence needs an adapter that its model does not have alive.
    #[error("the adapter {name:?} is not loaded for this `Model`: load it with this one first, and keep it")]
    #[non_exhaustive]
    MissingAdapter {
        /// Its [name](crate::Adapter::name).
        name: String,
    },
    /// A decoder has a setting that it cannot have.
    #[error("the decoder's {setting} {problem}")]
    #[non_exhaustive]
    Decoder {
        /// The method that set it.
        setting: &'static str,
        /// What is wrong.
        problem: &'static str,
    },
    /// A schema or a list of tools does not compile.
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// The model has no schema of this name.
    #[error("the model has no schema named {name:?}; it has {}", if names.is_empty() { "none".to_owned() } else { names.join(", ") })]
    #[non_exhaustive]
    NoSuchSchema {
        /// What was asked for.
        name: String,
        /// The names that it has.
        names: Vec<String>,
    },
    /// A request's token limit is below its schema's shortest document, or the shortest call that it requires.
    #[error("the token limit is {max_tokens}, and the shortest document or call takes {needed}")]
    #[non_exhaustive]
    LimitTooLow {
        /// The limit.
        max_tokens: usize,
        /// [`Schema::min_tokens`](crate::Schema::min_tokens).
        needed: usize,
    },
    /// A request has a tool that its sequence has not declared, or requires a call of a sequence that has no tools.
    #[error("{} not declared: give the same `Tools` to `Preamble::tools` or `SequenceBuilder::tools`", tool.as_ref().map_or("tools are".to_owned(), |name| format!("the tool {name:?} is")))]
    #[non_exhaustive]
    UndeclaredTool {
        /// The first such tool's name.
        tool: Option<String>,
    },
    /// A result was given for a call that the last turn is not waiting for.
    #[error(
        "this sequence is not waiting for the result of that call of {tool:?}: it has one, or another turn has followed"
    )]
    #[non_exhaustive]
    NoSuchCall {
        /// The tool's name.
        tool: String,
    },
    /// Two settings rule each other out.
    #[error("{first} cannot be used with {second}")]
    #[non_exhaustive]
    Conflict {
        /// One of them.
        first: &'static str,
        /// The other.
        second: &'static str,
    },
    /// A reply is not JSON of the type that was asked for.
    #[error("the reply does not parse: {0}")]
    Parse(String),
    /// No GPU that can run a model was found.
    #[error("no usable GPU was found: install or update the graphics driver, or use the CPU")]
    NoGpu,
    /// The driver refused the device or the kernels.
    #[error("the GPU cannot be used ({0}): update the graphics driver, or use the CPU")]
    GpuUnusable(String),
    /// The GPU was reset or removed. This model and its sequences can do no more work, but they can still be
    /// [saved](crate::Sequence::save), and go on in a model that is opened anew.
    #[error("the GPU was lost ({0}): open the model again")]
    DeviceLost(String),
    /// A call would have to wait for the GPU, which a browser does not allow.
    #[error("a browser cannot wait for the GPU: use `step`, and the async way of opening")]
    WouldBlock,
    /// The game's parallel-for skipped or repeated a task. The step can be called again.
    #[error(
        "the parallel-for did not run each of its tasks exactly once; nothing is lost, and the step can be repeated"
    )]
    ParallelFor,
    /// The sequence is still working on a reply, or on tokens whose results were asked for.
    #[error("the sequence is busy: step it until it is finished, and take its reply")]
    Busy,
    /// The sequence has no room for what it was given.
    #[error("the prompt is too long: it needs {needed} tokens, and the sequence has room for {available}")]
    #[non_exhaustive]
    TooLong {
        /// Tokens needed, with those of the shortest reply if one was asked for.
        needed: usize,
        /// Tokens that the sequence could give it.
        available: usize,
    },
    /// The sequence would have to forget turns, and is set to [refuse](crate::WhenFull::Refuse), or those turns are
    /// [pinned](crate::Sequence::set_pinned). Nothing has changed.
    #[error("the conversation is full: it needs {needed} tokens, and has {available}; undo, unpin or reset its turns")]
    #[non_exhaustive]
    Full {
        /// Tokens of the history, the new turn and the room for its reply.
        needed: usize,
        /// Tokens that the sequence holds.
        available: usize,
    },
    /// An index is past the end of a sequence's [history](crate::Sequence::history).
    #[error("there is no turn number {index}: the history has {turns}, counted from 0")]
    #[non_exhaustive]
    NoSuchTurn {
        /// The index.
        index: usize,
        /// The turns in the history.
        turns: usize,
    },
    /// There is no token to continue from, or to give results for.
    #[error("the prompt is empty: the model needs at least one token to go on from")]
    EmptyPrompt,
    /// The model has no chat template, so it only continues raw text.
    #[error("the model has no chat template: use an instruct model, or a raw request")]
    NoChatTemplate,
    /// A request asked for a [thought](crate::Request::think), and is raw, or for a model that has no way to think.
    #[error(
        "the model cannot think here: that needs a chat template with thinking, such as Qwen3's, and no raw request"
    )]
    CannotThink,
    /// [`finish`](crate::Sequence::finish) was called with no reply under way or waiting, or a [`Job`](crate::Job)'s
    /// after its result was taken.
    #[error("there is no reply to finish: call `ask` first, or `answer_tool` for each call")]
    NothingAsked,
    /// A run did not give the digests that it must.
    #[error(
        "{part} did not match the golden digest: this machine, driver or build computes wrongly, so please report it"
    )]
    #[non_exhaustive]
    Mismatch {
        /// The first part of the run that differed.
        part: String,
    },
}

#[doc(hidden)]
impl From<BackendError> for Error {
    fn from(error: BackendError) -> Self {
        match error {
            BackendError::OutOfMemory(bytes) => Self::OutOfMemory { bytes },
            BackendError::OutOfVideoMemory(bytes) => Self::OutOfVideoMemory { bytes },
            BackendError::TooManySequences(most) => {
                Self::OutOfRange { what: "the number of sequences on the GPU", value: most + 1, least: 0, most }
            }
            BackendError::ParallelFor => Self::ParallelFor,
            BackendError::GpuUnusable(cause) => Self::GpuUnusable(cause),
            BackendError::DeviceLost(cause) => Self::DeviceLost(cause),
            BackendError::WouldBlock => Self::WouldBlock,
        }
    }
}

/// The format's own words, unless their remedy suits only a model.
fn save_problem(error: &FormatError) -> String {
    match error {
        FormatError::Magic | FormatError::CppFile | FormatError::Gguf => "it is not a SuperSLM save".to_owned(),
        FormatError::Version { .. } => "it was written by a newer release of superslm".to_owned(),
        error => error.to_string(),
    }
}

pub(crate) fn in_range(what: &'static str, value: usize, least: usize, most: usize) -> Result<usize, Error> {
    if (least..=most).contains(&value) { Ok(value) } else { Err(Error::OutOfRange { what, value, least, most }) }
}

/// Makes room for `length` values in all, so that a step need not allocate.
pub(crate) fn reserve<T>(values: &mut Vec<T>, length: usize) -> Result<(), Error> {
    let bytes = length.saturating_mul(size_of::<T>());
    values.try_reserve_exact(length.saturating_sub(values.len())).map_err(|_| Error::OutOfMemory { bytes })
}
