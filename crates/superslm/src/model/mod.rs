mod backend;
mod builder;
#[cfg(feature = "gpu")]
mod gpu;
mod selfcheck;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use backend::Backend;
pub use builder::ModelBuilder;
pub(crate) use builder::{read, take};
use superslm_core::{Backend as _, Goal};
use superslm_cpu::Cpu;
use superslm_format::{Config, Digest, Frames, ModelFile, Thinking};

use crate::adapter::Registry;
use crate::engine::{Device, Engine};
use crate::error::in_range;
use crate::schedule::Pace;
use crate::schema::SchemaCache;
use crate::sequence::Home;
use crate::text::{self, Piece, TextStream};
use crate::{Error, Kernel, RestoreBuilder, SequenceBuilder, plumbing};

/// A loaded model. Clones are cheap, and share the weights and the threads.
///
/// ```
/// # let bytes = superslm::plumbing::synthetic();
/// let model = superslm::Model::load(bytes)?; // or `open("npc.sslm")`
/// let tokens = model.tokenize("Well met!")?;
/// assert_eq!(model.detokenize(&tokens)?, "Well met!");
/// println!("512 tokens take {} bytes", 512 * model.kv_bytes_per_token());
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) pace: Arc<Pace>,
    pub(crate) schemas: Arc<SchemaCache>,
    pub(crate) adapters: Arc<Registry>,
    /// How many tokens of a reply may be guessed at once.
    pub(crate) most_guesses: usize,
    /// Holds the file, whichever backend the engine is.
    cpu: Arc<Cpu>,
    #[cfg(feature = "gpu")]
    placement: gpu::Placement,
}

impl Model {
    fn on_cpu(cpu: Cpu, most_guesses: usize) -> Self {
        let cpu = Arc::new(cpu);
        Self {
            engine: Device::engine(Arc::clone(&cpu)),
            pace: Arc::default(),
            schemas: Arc::default(),
            adapters: Arc::default(),
            most_guesses,
            cpu,
            #[cfg(feature = "gpu")]
            placement: gpu::Placement::Cpu,
        }
    }

    /// Chooses the backend and the threads before loading.
    pub fn builder() -> ModelBuilder {
        ModelBuilder::default()
    }

    /// [`ModelBuilder::open`], to run on the caller's thread.
    ///
    /// # Errors
    ///
    /// As [`ModelBuilder::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().open(path)
    }

    /// [`ModelBuilder::load`], to run on the caller's thread.
    ///
    /// # Errors
    ///
    /// As [`ModelBuilder::load`].
    pub fn load(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        Self::builder().load(bytes)
    }

    /// Starts a character, or any other run of text, with memory of its own. Characters who share a world belong in a
    /// [`PrefixPool`](crate::PrefixPool).
    pub fn sequence(&self) -> SequenceBuilder {
        SequenceBuilder::new(Home::Alone(self.clone()))
    }

    /// Brings a [saved](crate::Sequence::save) sequence back with memory of its own, in which it also keeps its prefix.
    pub fn restore(&self, save: &[u8]) -> RestoreBuilder {
        RestoreBuilder::new(Home::Alone(self.clone()), save)
    }

    /// The tokens of `text`, with nothing added. Text that spells a control token stays plain text.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the text is over 16 MiB.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>, Error> {
        text::encode_document(self.file().vocabulary(), Piece::Plain(text))
    }

    /// As [`tokenize`](Self::tokenize), but `<|im_end|>` and its like become control tokens. Not for a player's text.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the text is over 16 MiB.
    pub fn tokenize_trusted(&self, text: &str) -> Result<Vec<u32>, Error> {
        text::encode_document(self.file().vocabulary(), Piece::Trusted(text))
    }

    /// The text of `tokens`, as a reply would show it: without control tokens or an unfinished last character.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a token that the model lacks.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, Error> {
        self.check_tokens(tokens).map(|()| self.spell(tokens))
    }

    /// The most tokens that a sequence can hold, its prefix and system turn included.
    pub fn context(&self) -> usize {
        self.config().context
    }

    /// How many logits a position has.
    pub fn vocabulary_size(&self) -> usize {
        self.config().vocabulary
    }

    /// Whether a request can ask it to [think](crate::Request::think).
    pub fn can_think(&self) -> bool {
        self.thinking().is_ok()
    }

    /// The [layer units](crate::Budget::layers) that one token of a reply costs: the layers and the head's slices.
    ///
    /// A token that was [guessed](ModelBuilder::speculate) costs none.
    pub fn units_per_token(&self) -> usize {
        superslm_core::units(self.config(), Goal::Logits)
    }

    /// The bytes of K/V that each token of a sequence takes.
    pub fn kv_bytes_per_token(&self) -> usize {
        self.config().token_kv_bytes()
    }

    /// The most tokens whose K/V can be reserved in one piece, as a pool's is. On the CPU only memory limits it,
    /// and this is `usize::MAX`.
    pub fn max_pool_tokens(&self) -> usize {
        self.engine.most_pool_tokens()
    }

    /// The tier of CPU kernels in use.
    pub fn kernel(&self) -> Kernel {
        self.cpu.kernel()
    }

    /// Replays the runs that the converter stored, checks that they give the same bits here, and returns their count.
    ///
    /// This blocks for about as long as a short reply. The file's hash was checked when it was loaded.
    ///
    /// # Errors
    ///
    /// [`Error::Mismatch`] if a run differs, and those of a [step](crate::Sequence::step).
    pub fn verify(&self) -> Result<usize, Error> {
        let goldens = self.file().goldens();
        goldens.iter().try_for_each(|golden| plumbing::replay(self.sequence(), golden, usize::MAX))?;
        Ok(goldens.len())
    }

    #[doc(hidden)]
    pub fn file(&self) -> &ModelFile {
        self.cpu.file()
    }

    pub(crate) fn config(&self) -> &Config {
        self.file().config()
    }

    pub(crate) fn identity(&self) -> &Digest {
        self.file().container().identity()
    }

    /// Whether both are clones of one model, and so can share a batch.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pace, &other.pace)
    }

    pub(crate) fn frames(&self) -> Result<&Frames, Error> {
        self.file().frames().ok_or(Error::NoChatTemplate)
    }

    pub(crate) fn thinking(&self) -> Result<&Thinking, Error> {
        self.file().frames().and_then(|frames| frames.thinking.as_ref()).ok_or(Error::CannotThink)
    }

    /// The most values in one token's result.
    pub(crate) fn result_width(&self, goal: Goal) -> usize {
        match goal {
            Goal::Kv => 0,
            Goal::Logits | Goal::Listed => self.vocabulary_size(),
            Goal::Hidden => self.config().hidden,
        }
    }

    pub(crate) fn spell(&self, tokens: &[u32]) -> String {
        TextStream::of(&self.file().vocabulary(), tokens).text().to_owned()
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        let most = self.vocabulary_size() - 1;
        tokens.iter().try_for_each(|&token| in_range("a token id", token as usize, 0, most).map(drop))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("config", self.config()).field("kernel", &self.kernel()).finish_non_exhaustive()
    }
}
