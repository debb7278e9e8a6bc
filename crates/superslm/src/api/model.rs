use std::fmt;
use std::sync::Arc;

use superslm_core::Output;
use superslm_cpu::Kernel;
use superslm_format::Config;
use superslm_format::chat::Piece;

use crate::background::Background;
use crate::error::Error;
use crate::generate::GrammarCache;
use crate::scheduler::Executor;
use crate::tokenizer;
use crate::weights::Weights;

/// A loaded model. Clones are cheap, and share the weights and the threads.
///
/// ```
/// # let bytes = superslm_core::synthetic::synthetic();
/// let model = superslm::Model::load(bytes)?; // or `open("npc.sslm")`
/// let tokens = model.tokenize("Well met!")?;
/// assert_eq!(model.detokenize(&tokens)?, "Well met!");
/// println!("512 tokens take {} bytes", 512 * model.kv_bytes_per_token());
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    pub(super) executor: Arc<Executor>,
    pub(super) grammars: Arc<GrammarCache>,
    pub(super) background: Option<Background>,
    #[cfg(feature = "gpu")]
    pub(super) placement: Placement,
}

/// Where a model came to be, and why.
#[cfg(feature = "gpu")]
#[derive(Debug, Clone)]
pub(super) enum Placement {
    Cpu,
    Gpu(superslm_gpu::GpuDevice),
    FellBack(Arc<Error>),
}

impl Model {
    pub(super) fn on_cpu(executor: Executor) -> Self {
        Self {
            executor: Arc::new(executor),
            grammars: Arc::default(),
            background: None,
            #[cfg(feature = "gpu")]
            placement: Placement::Cpu,
        }
    }

    /// The tokens of `text`, with nothing added. Text that looks like a control token stays plain text.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the text is over 16 MiB.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>, Error> {
        tokenizer::encode_document(self.weights().vocabulary(), Piece::Plain(text))
    }

    /// As [`tokenize`](Self::tokenize), but `<|im_end|>` and its like become control tokens. Not for a player's text.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the text is over 16 MiB.
    pub fn tokenize_trusted(&self, text: &str) -> Result<Vec<u32>, Error> {
        tokenizer::encode_document(self.weights().vocabulary(), Piece::Trusted(text))
    }

    /// The text of `tokens`, as a reply would show it: without control tokens or an unfinished last character.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a token that the model lacks.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, Error> {
        self.weights().check_tokens(tokens)?;
        Ok(tokenizer::detokenize(self.weights().vocabulary(), tokens))
    }

    /// The most tokens that a sequence can hold, its prefix and system prompt included.
    pub fn context(&self) -> usize {
        self.config().context
    }

    /// How many logits a position has.
    pub fn vocabulary_size(&self) -> usize {
        self.config().vocabulary
    }

    /// Whether it has a chat template. A base model has none, and takes only [raw](crate::Request::raw) text.
    pub fn has_chat_template(&self) -> bool {
        self.weights().chat_format().is_ok()
    }

    /// Whether a request can ask it to [think](crate::Request::think).
    pub fn can_think(&self) -> bool {
        self.weights().thinking().is_ok()
    }

    /// The [layer units](crate::Budget::layers) that one token of a reply costs: the layers and the head's slices.
    ///
    /// A token that was [drafted](crate::ModelBuilder::speculate) costs none, but the work of a
    /// [draft model](crate::ModelBuilder::draft_model) costs a few.
    pub fn units_per_token(&self) -> usize {
        superslm_core::units(self.config(), Output::AllLogits)
    }

    /// The bytes of KV cache that each token of a sequence takes.
    pub fn kv_bytes_per_token(&self) -> usize {
        self.config().token_kv_bytes()
    }

    /// The most tokens whose KV cache can be reserved in one piece, as a pool's is. On the CPU only memory limits it,
    /// and this is `usize::MAX`.
    pub fn max_pool_tokens(&self) -> usize {
        self.weights().engine.most_pool_tokens()
    }

    /// The tier of CPU kernels in use.
    pub fn kernel(&self) -> Kernel {
        self.weights().cpu.kernel()
    }

    /// Lets its [background](crate::ModelBuilder::background) threads work for this `percent` of the time, for a heavy
    /// scene. Zero pauses them, and 100 or more is the default. They follow within a few milliseconds.
    ///
    /// ```
    /// let model = superslm::Model::builder().background(1).load(superslm_core::synthetic::synthetic())?;
    /// model.set_background_share(0); // the dragon lands
    /// model.set_background_share(100);
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// A pause loses nothing. A call that blocks for a sequence, such as [`finish`](crate::Sequence::finish), still has
    /// that sequence's work done at full speed. A model that does not run in the background ignores this.
    pub fn set_background_share(&self, percent: u32) {
        self.background.iter().for_each(|background| background.set_share(percent));
    }

    /// That share, or `None` if the model does not run in the background.
    pub fn background_share(&self) -> Option<u32> {
        self.background.as_ref().map(Background::share)
    }

    pub(crate) fn weights(&self) -> &Weights {
        &self.executor.weights
    }

    fn config(&self) -> &Config {
        self.weights().config()
    }
}

/// The bytes of its file, as [`Model::load`] takes them. Loading a clone of a model therefore gives a second model,
/// perhaps on another backend, that shares those bytes.
impl AsRef<[u8]> for Model {
    fn as_ref(&self) -> &[u8] {
        self.weights().file().container().bytes()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("config", self.config()).field("kernel", &self.kernel()).finish_non_exhaustive()
    }
}
